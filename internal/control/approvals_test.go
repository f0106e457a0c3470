package control

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

// auditedControl has a log and a policy, and nothing else.
func auditedControl(t *testing.T) *Control {
	t.Helper()
	log, err := audit.Open(t.TempDir(), audit.Options{Key: func(generate func() ([]byte, error)) ([]byte, error) { return generate() }})
	testmain.Must(t, err)
	t.Cleanup(func() { log.Close() })
	c := &Control{audit: log, log: slog.New(slog.DiscardHandler), approvals: approvals{pending: map[string]*pending{}}}
	c.inForce.Store(policy.Default())
	c.guards.mayHaveSecrets = func() bool { return false }
	return c
}

// A copy's processes run, and may ask, while its create still holds the lock.
func TestAskingDoesNotWaitForTheSandboxsLock(t *testing.T) {
	ctx, leave := context.WithCancel(t.Context())
	c := auditedControl(t)
	c.onAsk = leave

	e := new(entry)
	e.mu.Lock()
	defer e.mu.Unlock()
	asked := make(chan error, 1)
	go func() { asked <- (&supervisor{control: c, entry: e}).Ask(ctx, egress.Action{Summary: "a request"}) }()
	select {
	case err := <-asked:
		if err == nil || ctx.Err() == nil {
			t.Errorf("got %v, and people were told: %v", err, ctx.Err() != nil)
		}
	case <-time.After(time.Minute):
		t.Error("it is still waiting")
	}
}
