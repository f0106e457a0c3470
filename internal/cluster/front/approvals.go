package front

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Approvals wait in the memory of a worker, with the connection that each holds.

// Approvals implements control.Oversight.
func (f *Front) Approvals(ctx context.Context, team string) ([]control.Approval, error) {
	workers, err := f.serving(ctx, team)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	all := []control.Approval{}
	for _, reply := range askEach(ctx, workers, link.Approvals, func(*Worker) string { return team }) {
		if reply.hasFailed() {
			return nil, errors.Join(fault.New(fault.Unavailable, "worker %s does not answer, so it is not known what waits there: "+
				"call again shortly; if it has died, it is given up within 15 seconds", reply.worker.Name), reply.err)
		}
		for _, approval := range reply.out {
			if control.EpochOfApproval(approval.ID) == reply.worker.Epoch {
				all = append(all, approval)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b control.Approval) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return all, nil
}

// toAsker passes on a request for the approval in the path. A worker that drains still takes it, since that may be what it waits for.
func (rt *router) toAsker(out http.ResponseWriter, r *http.Request, by control.Principal) {
	epoch := control.EpochOfApproval(r.PathValue("id"))
	l := &relay{front: rt.Front, hop: link.Hop{Asking: true, Caller: by.Caller(), Door: rt.Door}}
	l.choose = func(ctx context.Context) (*Worker, error) {
		workers, err := rt.serving(ctx, by.Team)
		if i := slices.IndexFunc(workers, func(w *Worker) bool { return w.Epoch == epoch }); i >= 0 && by.Role != control.Agent {
			return workers[i], nil
		}
		return nil, cmp.Or(err, errNotLive)
	}
	if rt.keep(out, r, l, maxKeyed) {
		rt.pass(out, r, l)
	}
}
