package front

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// answerRecords lets a worker read and write the rows of its own sandboxes. Its epoch fences each write.
func (f *Front) answerRecords() {
	obey(f, link.Leave, func(ctx context.Context, w *Worker, _ link.None) error { return f.retire(ctx, w, 0, "worker.leave") })
	answer(f, link.Sandbox, func(ctx context.Context, w *Worker, id string) (store.Sandbox, error) {
		record, err := f.owned(ctx, w, id)
		if err != nil {
			return store.Sandbox{}, err
		}
		return f.control.OpenForWorker(record)
	})
	answer(f, link.TakeOn, func(ctx context.Context, w *Worker, in link.Of[link.None]) (store.Sandbox, error) {
		record, err := f.Store.TakeOn(ctx, in.Sandbox, w.Epoch, in.Revision)
		if err != nil {
			return store.Sandbox{}, err
		}
		return f.control.OpenForWorker(record)
	})
	answer(f, link.SandboxesOfRequest, f.sandboxesOfRequest)
	obey(f, link.AddSandbox, func(ctx context.Context, w *Worker, record store.Sandbox) error {
		record.Node, record.Epoch, record.State = w.Name, w.Epoch, store.Running
		if record.TokenKey == "" {
			return fault.New(fault.Invalid, "a sandbox in a cluster needs a key of its own")
		}
		record, err := f.admit(ctx, w, record)
		if err == nil {
			err = f.addSandbox(ctx, w, record)
		}
		if err == nil {
			f.owners.note(record.ID, owner{w, record.Team})
		}
		return asRetired(err)
	})
	obey(f, link.PutState, f.putState)
	obey(f, link.SetNetwork, func(ctx context.Context, w *Worker, in link.Of[string]) error {
		record, err := f.owned(ctx, w, in.Sandbox)
		if record.Network, record.TokenKey = in.Value, ""; err == nil {
			record, err = f.admit(ctx, w, record)
		}
		if err != nil {
			return err
		}
		return f.Store.PutNetwork(ctx, writeOf(w, in), record.Network)
	})
	obey(f, link.SetDeadline, func(ctx context.Context, w *Worker, in link.Of[time.Time]) error {
		return f.Store.PutDeadline(ctx, writeOf(w, in), in.Value)
	})
	obey(f, link.SetMarks, func(ctx context.Context, w *Worker, in link.Of[policy.Marks]) error {
		return f.Store.PutMarks(ctx, writeOf(w, in), in.Value)
	})
	obey(f, link.SetHolders, func(ctx context.Context, w *Worker, in link.Of[[]string]) error {
		return f.Store.PutHolders(ctx, writeOf(w, in), in.Value)
	})
	obey(f, link.EndSandbox, func(ctx context.Context, w *Worker, in link.Of[link.End]) error {
		f.owners.drop(in.Sandbox)
		err := f.Store.EndSandbox(ctx, in.Sandbox, w.Epoch, in.Value.At, in.Value.Cause)
		if errors.Is(err, store.ErrNotFound) {
			_, err = f.owned(ctx, w, in.Sandbox) // this may be a repeat
		}
		return err
	})

	obey(f, link.AddSnapshot, f.addSnapshot)
	forTeam(f, link.SnapshotsCalled, teamOfName, func(ctx context.Context, in link.Named) ([]store.Snapshot, error) {
		return f.Store.SnapshotsCalled(ctx, in.Team, in.Name)
	})
	obey(f, link.DeleteSnapshot, func(ctx context.Context, w *Worker, id string) error {
		return f.Store.WithdrawSnapshot(ctx, id, w.Holder())
	})
}

func writeOf[T any](w *Worker, in link.Of[T]) store.Write {
	return store.Write{Sandbox: in.Sandbox, Epoch: w.Epoch, Revision: in.Revision}
}

// asRetired is for a write that finds no row only if its worker has none.
func asRetired(err error) error {
	if errors.Is(err, store.ErrNotFound) {
		return link.ErrRetired
	}
	return err
}

// owned returns store.ErrNotFound for a sandbox that is another's.
func (f *Front) owned(ctx context.Context, w *Worker, id string) (store.Sandbox, error) {
	record, err := f.Store.Sandbox(ctx, id)
	if err == nil && record.Epoch != w.Epoch {
		return store.Sandbox{}, store.ErrNotFound
	}
	return record, err
}

// admit seals a worker's record, unless it names a secret that the worker has not been given: its row would earn it that.
func (f *Front) admit(ctx context.Context, w *Worker, record store.Sandbox) (store.Sandbox, error) {
	record, err := f.control.SealFromWorker(record)
	if err != nil {
		return record, err
	}
	secrets, err := f.control.SecretsOf(record)
	if err != nil {
		return record, err
	}
	return record, w.May(ctx, record.Team, named(aSecret, secrets)...)
}

// addSandbox stores the row of one that has started, unless it names a cassette that the worker has not been given.
func (f *Front) addSandbox(ctx context.Context, w *Worker, record store.Sandbox) error {
	if err := w.May(ctx, record.Team, cassettesOf(record.Metadata)...); err != nil {
		return err
	}
	if len(record.Mounts) == 0 {
		return f.Store.AddToWorker(ctx, record)
	}
	err := f.Store.AddMounting(ctx, record)
	if errors.Is(err, store.ErrVolumeDeleted) {
		return fault.New(fault.Conflict, "a volume was deleted while the sandbox that mounts it started")
	}
	return err
}

func (f *Front) putState(ctx context.Context, w *Worker, in link.State) error {
	stored, err := f.owned(ctx, w, in.Record.ID)
	if err != nil {
		return err
	}
	record := in.Record
	if record.Profile.Name != stored.Profile.Name || record.Profile.ByOperator != stored.Profile.ByOperator ||
		record.State != store.Running && record.State != store.Paused || in.Release && record.State == store.Running && !record.Moving {
		return fault.New(fault.Forbidden, "a worker cannot make that change to a sandbox's record")
	}
	if record.Epoch = w.Epoch; in.Release {
		f.owners.drop(record.ID)
	}
	return f.Store.PutState(ctx, record, in.Revision, in.Release)
}

func (f *Front) sandboxesOfRequest(ctx context.Context, w *Worker, in link.Request) ([]store.Sandbox, error) {
	if err := w.May(ctx, in.Team); err != nil {
		return nil, err
	}
	records, err := f.Store.SandboxesOfRequest(ctx, in.Team, in.Principal, in.Key)
	for i := 0; i < len(records) && err == nil; i++ {
		if records[i].Epoch != w.Epoch { // a front answers for those, once this worker has said that nothing is under way
			return nil, fault.New(fault.Unavailable, "the sandbox that this Idempotency-Key made has just moved: call again")
		}
		records[i], err = f.control.OpenForWorker(records[i])
	}
	return records, err
}

func (f *Front) addSnapshot(ctx context.Context, w *Worker, snapshot store.Snapshot) error {
	of, err := f.owned(ctx, w, snapshot.Sandbox)
	if err != nil {
		return err
	}
	if snapshot.Profile.Name != of.Profile.Name || !control.IsSnapshotID(snapshot.ID) {
		return fault.New(fault.Forbidden, "a snapshot has its sandbox's profile, and an ID that cannot be taken for a name")
	}
	if now := time.Now(); snapshot.CreatedAt.After(now) { // or it would keep its name from later ones, and could always be withdrawn
		snapshot.CreatedAt = now
	}
	snapshot.Team, snapshot.Node = of.Team, w.Holder()
	earlier, err := f.Store.SnapshotsCalled(ctx, of.Team, snapshot.ID)
	if err != nil || slices.ContainsFunc(earlier, func(s store.Snapshot) bool { return s.ID == snapshot.ID && s.Node == snapshot.Node }) {
		return err
	}
	return f.Store.AddSnapshot(ctx, snapshot)
}
