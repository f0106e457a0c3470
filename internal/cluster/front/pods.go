package front

import (
	"context"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const sweepPodsEvery = 10 * time.Second

var errNoPods = fault.New(fault.Unsupported, "the tier %s is not available in this cluster: set podTier.runtimeClasses in the chart's values", policy.Pod)

// keepPods makes workers' pods for them, and removes those that no worker will.
func (f *Front) keepPods() {
	forPod(f, link.CreatePod, func(ctx context.Context, epoch int64, order isolation.PodOrder) (link.None, error) {
		err := f.Pods.Create(ctx, f.control.Policy(), epoch, order)
		if fault.Is(err, fault.Unavailable) {
			f.Log.Error("could not make a pod", "epoch", epoch, "error", err)
		}
		return link.None{}, err
	})
	forPod(f, link.PodStatus, func(ctx context.Context, epoch int64, pod isolation.PodID) (isolation.PodStatus, error) {
		return f.Pods.Status(ctx, f.control.Policy(), epoch, pod)
	})
	forPod(f, link.DeletePod, func(ctx context.Context, epoch int64, pod isolation.PodID) (link.None, error) {
		return link.None{}, f.Pods.Delete(ctx, epoch, pod)
	})
	if f.Pods != nil {
		f.every(sweepPodsEvery, "removing pods that are left over", func(ctx context.Context) error {
			return f.Pods.Sweep(ctx, f.control.Policy().Tiers.Pod.StartTimeout(), f.liveEpochs)
		})
	}
}

// forPod is answer for a call about one of the caller's own pods.
func forPod[In, Out any](f *Front, call link.Call[In, Out], do func(ctx context.Context, epoch int64, in In) (Out, error)) {
	answer(f, call, func(ctx context.Context, w *Worker, in In) (out Out, _ error) {
		if f.Pods == nil {
			return out, errNoPods
		}
		return do(ctx, w.Epoch, in)
	})
}

// liveEpochs asks the database, since the roster may not have a new worker yet.
func (f *Front) liveEpochs(ctx context.Context) (epochs []int64, _ error) {
	rows, err := f.Store.Workers(ctx, []int64{})
	for _, row := range rows {
		epochs = append(epochs, row.Epoch)
	}
	return epochs, err
}
