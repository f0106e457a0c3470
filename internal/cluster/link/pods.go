package link

import (
	"context"

	"github.com/caisson-sandbox/caisson/internal/isolation"
)

// The calls by which a worker has any front make its pods.
const (
	CreatePod Call[isolation.PodOrder, None]             = "create-pod"
	PodStatus Call[isolation.PodID, isolation.PodStatus] = "pod-status"
	DeletePod Call[isolation.PodID, None]                = "delete-pod"
)

// Pods makes them. It implements isolation.Pods.
type Pods struct{ Fronts Sender }

func (p Pods) Create(ctx context.Context, order isolation.PodOrder) error {
	return CreatePod.Send(ctx, p.Fronts, order)
}

func (p Pods) Status(ctx context.Context, pod isolation.PodID) (isolation.PodStatus, error) {
	return PodStatus.Do(ctx, p.Fronts, pod)
}

func (p Pods) Delete(ctx context.Context, pod isolation.PodID) error {
	return DeletePod.Send(ctx, p.Fronts, pod)
}
