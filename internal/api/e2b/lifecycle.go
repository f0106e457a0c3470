package e2b

import (
	"math"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// IdempotencyHeader makes a create or a fork safe to repeat.
const IdempotencyHeader = "Idempotency-Key"

func (d door) registerLifecycle(mux *http.ServeMux) {
	mux.Handle("POST /sandboxes/{id}/connect", d.Keyed(http.StatusOK, d.connect(false)))
	mux.Handle("POST /v2/sandboxes/{id}/connect", d.Keyed(http.StatusOK, d.connect(false)))
	mux.Handle("POST /sandboxes/{id}/resume", d.Keyed(http.StatusCreated, d.connect(true)))
	mux.Handle("POST /sandboxes/{id}/pause", d.Keyed(http.StatusNoContent, d.pause))
	mux.Handle("PUT /sandboxes/{id}/paused-retention", d.Keyed(http.StatusNoContent, d.setRetention))
	mux.Handle("POST /sandboxes/{id}/fork", d.Keyed(http.StatusCreated, d.fork))
	mux.Handle("POST /sandboxes/{id}/snapshots", d.Keyed(http.StatusCreated, d.createSnapshot))
	mux.Handle("GET /snapshots", d.Keyed(http.StatusOK, d.listSnapshots))
	mux.Handle("DELETE /templates/{id}", d.Keyed(http.StatusNoContent, d.deleteSnapshotOrTemplate))
}

func isFalse(value *bool) bool { return value != nil && !*value }

// connect with mustResume is the older route, which refuses a sandbox that runs.
func (d door) connect(mustResume bool) httpio.KeyedFunc {
	return func(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
		var body struct {
			Timeout   *float64 `json:"timeout"`
			Memory    *bool    `json:"memory"`
			CPUCount  float64  `json:"cpuCount"`
			MemoryMB  int32    `json:"memoryMB"`
			AutoPause bool     `json:"autoPause"`
		}
		if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
			return nil, err
		}
		timeout, err := seconds(body.Timeout, defaultTimeout)
		if err != nil {
			return nil, err
		}
		id := r.PathValue("id")
		if mustResume {
			switch found, err := d.Control.Get(r.Context(), by, id); {
			case err != nil:
				return nil, err
			case found.State == store.Running:
				return nil, fault.New(fault.Conflict, "sandbox %q is already running", id)
			case body.AutoPause && !found.Lifecycle.PauseAtDeadline:
				return nil, fault.New(fault.Invalid, "autoPause can be chosen only when a sandbox is created")
			}
		}
		sandbox, resumed, err := d.Control.Connect(r.Context(), by, id, control.ConnectRequest{
			Timeout: timeout, FilesOnly: isFalse(body.Memory), CPUs: body.CPUCount, Memory: policy.Size(body.MemoryMB) * policy.MiB,
		})
		if resumed {
			return httpio.WithStatus{Status: http.StatusCreated, Answer: d.withTokens(sandbox)}, err
		}
		return d.withTokens(sandbox), err
	}
}

func (d door) pause(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body struct {
		Memory *bool `json:"memory"`
	}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	return nil, d.Control.Pause(r.Context(), by, r.PathValue("id"), isFalse(body.Memory))
}

func retention(value *float64) (time.Duration, error) {
	if value != nil && (*value < 1 || *value > math.MaxInt32) {
		return 0, fault.New(fault.Invalid, "pausedRetentionSeconds must be from 1 to %d, or null to keep the sandbox for ever", math.MaxInt32)
	}
	return seconds(value, 0)
}

func (d door) setRetention(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	var body struct {
		Seconds *float64 `json:"pausedRetentionSeconds"`
	}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	keep, err := retention(body.Seconds)
	if err != nil {
		return nil, err
	}
	return nil, d.Control.SetRetention(r.Context(), by, r.PathValue("id"), keep)
}

func (d door) fork(w http.ResponseWriter, r *http.Request, by control.Principal) (any, error) {
	body := struct {
		Count   int      `json:"count"`
		Timeout *float64 `json:"timeout"`
	}{Count: 1}
	if err := httpio.ReadJSON(w, r, maxControlBody, &body); err != nil {
		return nil, err
	}
	timeout, err := seconds(body.Timeout, defaultTimeout)
	if err != nil {
		return nil, err
	}
	forks, err := d.Control.Fork(r.Context(), by, control.ForkRequest{
		Sandbox: r.PathValue("id"), Count: body.Count, Timeout: timeout, Key: r.Header.Get(IdempotencyHeader),
	})
	results := make([]map[string]any, len(forks))
	for i, fork := range forks {
		if fork.Err == nil {
			results[i] = map[string]any{"sandbox": d.withTokens(fork.Sandbox)}
			continue
		}
		failure := d.Public(r, fork.Err)
		results[i] = map[string]any{"error": map[string]any{"code": httpio.StatusOf(failure), "message": failure.Message}}
	}
	return results, err
}
