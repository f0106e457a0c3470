package isolation

import (
	"context"
	"crypto/ed25519"
	"net/netip"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// Pods makes one worker's pods. Each call may be repeated.
type Pods interface {
	// Create fails with fault.Conflict if the slot holds another pod.
	Create(ctx context.Context, order PodOrder) error
	// Status fails with fault.NotFound once the pod has gone.
	Status(ctx context.Context, pod PodID) (PodStatus, error)
	Delete(ctx context.Context, pod PodID) error
}

// PodID names one of a worker's pods.
type PodID struct {
	// Slot is below tiers.pod.per_worker, and holds one pod at a time.
	Slot int `json:"slot"`
	// WorkerKey is made for this pod, which talks only to its holder.
	WorkerKey ed25519.PublicKey `json:"workerKey"`
}

// PodOrder is all that a worker has to say of a pod.
type PodOrder struct {
	PodID
	// Seed is that of the key by which the worker knows the pod.
	Seed      []byte `json:"seed"`
	MilliCPUs int64  `json:"milliCPUs"`
	// Memory, Disk and the size of the template's Image are in bytes.
	Memory int64 `json:"memory"`
	Disk   int64 `json:"disk"`
	Image  int64 `json:"image"`
}

// PodStatus is what Kubernetes says of a pod.
type PodStatus struct {
	// Address is valid while the pod runs.
	Address netip.AddrPort `json:"address,omitzero"`
	// NodeBootID comes with it, under tiers.pod.own_kernel.
	NodeBootID string `json:"nodeBootID,omitempty"`
	Ended      bool   `json:"ended,omitempty"`
	// Reason says in a word of Kubernetes' why it does not run, and Detail in a sentence for the operator.
	Reason string `json:"reason,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Limit is set if it was ended for passing one.
	Limit wire.Limit `json:"limit,omitempty"`
}

// Remote is the part of a machine that is on another host.
type Remote interface {
	// Exceeded returns the limit for which a machine that has failed was ended, if any.
	Exceeded() wire.Limit
	// Release ends the machine.
	Release()
}
