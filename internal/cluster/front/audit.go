package front

import (
	"context"
	"errors"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// frontsAlone are the subjects of the actions that no worker takes.
var frontsAlone = map[string]bool{"key": true, "team": true, "session": true, "secret": true, "worker": true}

func (f *Front) answerAudit() {
	obey(f, link.AwaitSinks, func(ctx context.Context, _ *Worker, _ link.None) error { return f.control.AwaitSinks(ctx) })
	obey(f, link.AppendAudit, func(ctx context.Context, w *Worker, batch audit.Batch) error {
		rows := map[string]store.Sandbox{}
		return f.Audit.Append(ctx, w.Epoch, batch, audit.Sender{Name: w.Name, Check: func(event *audit.Event) error {
			if err := f.checkEvent(ctx, w, event, rows); err != nil {
				return err
			}
			return f.control.ScrubEvent(event)
		}})
	})
}

// checkEvent keeps in rows those that it has read.
func (f *Front) checkEvent(ctx context.Context, w *Worker, event *audit.Event, rows map[string]store.Sandbox) error {
	subject, _, _ := strings.Cut(event.Action, ".")
	switch {
	case frontsAlone[subject] && event.Action != "secret.use":
		return fault.New(fault.Forbidden, "no worker takes this action")
	case event.Team == "" && event.Sandbox != "":
		return fault.New(fault.Forbidden, "a sandbox's record names its team")
	case event.Team == "" || subject == "policy" && event.Team == control.DefaultTeam && event.Sandbox == "": // which it need not serve
		return nil
	}
	if err := w.May(ctx, event.Team); err != nil || event.Sandbox == "" || control.TakeProof(event) {
		return err
	}
	// Any other record may come after the sandbox has moved, so only these are tied to its worker.
	isLast := event.Action == "sandbox.end" || event.Action == "sandbox.failed"
	if at, known := f.owners.find(event.Sandbox); known && at.team == event.Team && !isLast {
		return nil
	}
	row, read := rows[event.Sandbox]
	if !read {
		var err error
		if row, err = f.Store.Sandbox(ctx, event.Sandbox); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if rows[event.Sandbox] = row; row.Epoch == w.Epoch && row.State != store.Ended {
			f.owners.note(row.ID, owner{w, row.Team})
		}
	}
	switch {
	case row.ID == "": // it is starting, or has failed to
	case row.Team != event.Team:
		return fault.New(fault.Forbidden, "the sandbox is another team's")
	case isLast && row.Epoch != w.Epoch:
		return fault.New(fault.Forbidden, "only a sandbox's worker records its end")
	}
	return nil
}
