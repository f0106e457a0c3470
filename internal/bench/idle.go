package bench

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/template"
)

const (
	idleSandboxes = 8
	idleWindow    = 5 * time.Second

	idleMemory = "idle base sandbox, memory"
	idleCPU    = "idle base sandbox, CPU"
)

func idleMeasures() []Measure {
	const needs = "this host has no cgroups for it"
	return []Measure{
		Measure{Name: idleMemory, Unit: "MiB", needs: needs}.atMost(25),
		{Name: idleCPU, Unit: "%", Note: "of one core; the target is none", needs: needs},
	}
}

func (r *run) measureIdle(ctx context.Context) error {
	before := map[string]time.Duration{}
	for range idleSandboxes {
		sandbox, err := r.pooled.Create(ctx, e2b.CreateRequest{TemplateID: template.Base})
		if err = errors.Join(err, r.settle(ctx)); err != nil {
			return err
		}
		before[sandbox.SandboxID] = 0
	}
	time.Sleep(time.Second)
	for id := range before {
		usage, err := r.pooled.Usage(ctx, id)
		if apiclient.IsStatus(err, http.StatusNotImplemented) {
			return nil // there are no cgroups to measure with
		}
		if before[id] = usage.CPUTime; err != nil {
			return err
		}
	}
	time.Sleep(idleWindow)
	for id, used := range before {
		usage, err := r.pooled.Usage(ctx, id)
		if err != nil {
			return err
		}
		r.add(idleMemory, float64(usage.Memory)/(1<<20))
		r.add(idleCPU, 100*float64(usage.CPUTime-used)/float64(idleWindow))
	}
	return nil
}
