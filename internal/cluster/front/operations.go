package front

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/httpio"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// reloadPatience lets a worker pause the sandboxes that a new policy forbids.
const reloadPatience = 2 * time.Minute

func (w *Worker) state() (link.Status, control.WorkerState) {
	switch status, answering := w.Status(); {
	case !answering:
		return status, control.WorkerSilent
	case status.Draining:
		return status, control.WorkerDraining
	case !status.Taking || !status.Load.Ready:
		return status, control.WorkerStarting
	default:
		return status, control.WorkerTaking
	}
}

// Roster implements control.Oversight.
func (f *Front) Roster(ctx context.Context) ([]control.WorkerStatus, error) {
	rows, err := f.Store.Workers(ctx, []int64{})
	all := []control.WorkerStatus{}
	for _, row := range rows {
		status, state := f.learn(row).state()
		all = append(all, control.WorkerStatus{
			Name: row.Name, Address: row.Address, Version: status.Version, State: state, Load: status.Load.Stats,
			HeardAt: time.Now().Add(-row.Unseen).UTC().Truncate(time.Millisecond),
		})
	}
	return all, err
}

// Census implements control.Oversight. It asks nothing of the database, since anyone may cause it.
func (f *Front) Census() control.Census {
	census := control.Census{Workers: map[control.WorkerState]int{}, Paused: int(f.paused.Load()), Ready: f.Unready() == "", Leaving: f.leaving.Load()}
	for _, w := range f.Workers() {
		_, state := w.state()
		census.Workers[state]++
	}
	return census
}

func (f *Front) countPaused(ctx context.Context) error {
	count, err := f.Store.CountPaused(ctx)
	if err == nil {
		f.paused.Store(int64(count))
	}
	return err
}

// Reload implements control.Oversight.
func (f *Front) Reload(ctx context.Context, by control.Principal) (all []control.WorkerReloaded) {
	ctx, cancel := context.WithTimeout(ctx, reloadPatience)
	defer cancel()
	for _, reply := range askEach(ctx, f.Workers(), link.Reload, func(*Worker) control.Caller { return *by.Caller() }) {
		done := control.WorkerReloaded{Name: reply.worker.Name, Digest: reply.out.Digest, Affected: reply.out.Affected}
		if refusal, refused := fault.As(reply.err); refused && !errors.Is(reply.err, errSilent) {
			done.Error = refusal.Message
		} else if reply.err != nil {
			done.Error = "it does not answer, or is starting"
		}
		all = append(all, done)
	}
	return all
}

// bill has a worker make the bill of materials, since a front has neither the runtimes nor the templates' images.
func (rt *router) bill(out http.ResponseWriter, r *http.Request, by control.Principal) {
	if !by.IsOperator() {
		rt.Local.ServeHTTP(out, r.WithContext(httpio.Counted(r.Context())))
		return
	}
	query := r.URL.Query()
	var sources []string
	var err error
	if !query.Has("template") { // which a worker cannot list
		query["template"], err = rt.control.BilledTemplates(r.Context(), by)
	}
	if err == nil {
		sources, err = rt.control.SourcesOf(r.Context(), by, query["template"]...)
	}
	if err != nil {
		rt.Errors.WriteError(out, r, err)
		return
	}
	r = r.Clone(r.Context())
	r.URL.RawQuery = query.Encode()
	l := rt.relayFor(by)
	l.body = []byte{}
	l.choose = func(context.Context) (*Worker, error) { return rt.place(want{}) }
	l.granting(by.Team, sources)
	rt.pass(out, r, l)
}
