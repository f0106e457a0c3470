package worker

import (
	"context"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/report"
)

// answerOversight tells fronts what only this worker's memory has. They have checked who is asking.
func (w *Worker) answerOversight() {
	serveCall(w, link.Approvals, func(_ context.Context, c *control.Control, team string) ([]control.Approval, error) {
		return c.ApprovalsOf(team), nil
	})
	serveCall(w, link.Glances, func(ctx context.Context, _ *control.Control, in link.Glancing) (map[string]control.Glance, error) {
		return w.core.Load().Observer.Glances(ctx, in.Team, in.Sandboxes, in.Measure), nil
	})
	serveCall(w, link.KeptOutput, func(_ context.Context, c *control.Control, in link.OutputAfter) (control.RecentOutput, error) {
		return c.KeptOutput(in.Team, in.Sandbox, in.Revision), nil
	})
	serveCall(w, link.FlushTrace, func(ctx context.Context, c *control.Control, id string) (link.None, error) {
		return link.None{}, c.FlushTrace(ctx, id)
	})
	serveCall(w, link.SaveUse, func(_ context.Context, c *control.Control, _ link.None) (link.None, error) {
		c.SaveUse()
		return link.None{}, nil
	})
	serveCall(w, link.Judge, func(ctx context.Context, c *control.Control, found control.Findings) (link.None, error) {
		return link.None{}, w.holding(ctx, c, found.Sandbox, func() error { return c.JudgeFindings(found) })
	})
	// The caller stands for a team that has been removed, and has no credential.
	serveCall(w, link.Kill, func(ctx context.Context, c *control.Control, in link.Of[control.Caller]) (link.None, error) {
		by, err := c.Accept(in.Value)
		if err != nil {
			return link.None{}, err
		}
		return link.None{}, w.holding(ctx, c, in.Sandbox, func() error { return c.Kill(ctx, by, in.Sandbox) })
	})
	serveCall(w, link.Reload, func(ctx context.Context, c *control.Control, caller control.Caller) (control.Reloaded, error) {
		by, err := c.Accept(caller)
		if err != nil {
			return control.Reloaded{}, err
		}
		defer w.flush(ctx)
		return c.ReloadPolicy(by)
	})
}

// holding does for a call what serve does for a request.
func (w *Worker) holding(ctx context.Context, c *control.Control, id string, act func() error) error {
	leave, err := w.enter(ctx, c, id)
	if err != nil {
		return err
	}
	defer leave()
	defer w.flush(ctx)
	return act()
}

// Notify implements control.Services.
func (f *Fronts) Notify(ctx context.Context, notice control.Notice) error {
	return link.Notify.Send(ctx, f, notice)
}

// WasVisited implements control.Services.
func (f *Fronts) WasVisited(ctx context.Context, sandbox, principal string) (bool, error) {
	return link.WasVisited.Do(ctx, f, link.Of[string]{Sandbox: sandbox, Value: principal})
}

// Activity implements control.Services.
func (f *Fronts) Activity(ctx context.Context, sandbox, first string) (report.Report, error) {
	return link.Activity.Do(ctx, f, link.Of[string]{Sandbox: sandbox, Value: first})
}

// GrantServers implements control.Services.
func (f *Fronts) GrantServers(ctx context.Context, sandbox string) error {
	return link.GrantServers.Send(ctx, f, sandbox)
}

// Reauthenticate implements control.Services.
func (f *Fronts) Reauthenticate(ctx context.Context, credential string) (control.Caller, error) {
	return link.Reauthenticate.Do(ctx, f, credential)
}
