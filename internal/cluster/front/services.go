package front

import (
	"cmp"
	"context"
	"regexp"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/report"
	"github.com/caisson-sandbox/caisson/internal/store"
)

var alertID = regexp.MustCompile(`^al[0-9a-f]{12}$`)

// answerServices does for a worker what takes the audit log, or a key that no worker holds.
func (f *Front) answerServices() {
	obey(f, link.Notify, f.notify)
	answer(f, link.WasVisited, func(ctx context.Context, w *Worker, in link.Of[string]) (bool, error) {
		if _, err := f.owned(ctx, w, in.Sandbox); err != nil {
			return false, err
		}
		return f.control.WasVisited(ctx, in.Sandbox, in.Value)
	})
	answer(f, link.Activity, func(ctx context.Context, w *Worker, in link.Of[string]) (none report.Report, _ error) {
		// Only of a sandbox that cannot have run on another worker.
		record, err := f.owned(ctx, w, in.Sandbox)
		if err != nil || record.Metadata[control.ChoiceOneShot] != "true" {
			return none, cmp.Or(err, store.ErrNotFound)
		}
		return f.control.Activity(ctx, in.Sandbox, in.Value)
	})
	obey(f, link.GrantServers, f.grantServers)
	answer(f, link.Reauthenticate, func(ctx context.Context, w *Worker, credential string) (control.Caller, error) {
		by, err := f.control.Reauthenticate(ctx, credential)
		if err == nil {
			err = w.May(ctx, by.Team)
		}
		if err != nil {
			return control.Caller{}, err
		}
		return *by.Caller(), nil
	})
}

// notify signs only a message of its own making, under an ID that is not another worker's approval's, for its own policy's URL.
func (f *Front) notify(ctx context.Context, w *Worker, notice control.Notice) error {
	switch approval, alert := notice.Approval, notice.Alert; {
	case approval != nil && control.EpochOfApproval(approval.ID) == w.Epoch:
		approval.Head = nil
	case approval == nil && alert != nil && alertID.MatchString(alert.ID):
		alert.Subject = ""
	default:
		return fault.New(fault.Invalid, "a notice has an approval or an alert of the worker's own")
	}
	if err := w.May(ctx, notice.Team); err != nil {
		return err
	}
	return f.control.Notify(ctx, notice)
}
