package worker

import (
	"context"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// No epoch is sent: a front takes it from the worker's token.

// Sandbox implements control.Fronts.
func (f *Fronts) Sandbox(ctx context.Context, id string) (store.Sandbox, error) {
	return link.Sandbox.Do(ctx, f, id)
}

func changeOf[T any](f *Fronts, id string, value T) link.Of[T] {
	return link.Of[T]{Sandbox: id, Value: value, Revision: f.revision.Add(1)}
}

// TakeOn implements control.Fronts.
func (f *Fronts) TakeOn(ctx context.Context, id string) (store.Sandbox, error) {
	return link.TakeOn.Do(ctx, f, changeOf(f, id, link.None{}))
}

// SandboxesOfRequest implements control.Fronts.
func (f *Fronts) SandboxesOfRequest(ctx context.Context, team, principal, key string) ([]store.Sandbox, error) {
	return link.SandboxesOfRequest.Do(ctx, f, link.Request{Team: team, Principal: principal, Key: key})
}

// AddSandbox implements control.Fronts.
func (f *Fronts) AddSandbox(ctx context.Context, record store.Sandbox) error {
	return link.AddSandbox.Send(ctx, f, record)
}

// SetState implements control.Fronts.
func (f *Fronts) SetState(ctx context.Context, record store.Sandbox) error {
	return link.PutState.Send(ctx, f, link.State{Record: record, Revision: f.revision.Add(1)})
}

// Release implements control.Fronts.
func (f *Fronts) Release(ctx context.Context, record store.Sandbox) error {
	return link.PutState.Send(ctx, f, link.State{Record: record, Revision: f.revision.Add(1), Release: true})
}

// SetDeadline implements control.Fronts.
func (f *Fronts) SetDeadline(ctx context.Context, id string, _ int64, deadline time.Time) error {
	return link.SetDeadline.Send(ctx, f, changeOf(f, id, deadline))
}

// SetNetwork implements control.Fronts.
func (f *Fronts) SetNetwork(ctx context.Context, id string, _ int64, network string) error {
	return link.SetNetwork.Send(ctx, f, changeOf(f, id, network))
}

// SetMarks implements control.Fronts.
func (f *Fronts) SetMarks(ctx context.Context, id string, _ int64, marks policy.Marks) error {
	return link.SetMarks.Send(ctx, f, changeOf(f, id, marks))
}

// SetHolders implements control.Fronts.
func (f *Fronts) SetHolders(ctx context.Context, id string, _ int64, holders []string) error {
	return link.SetHolders.Send(ctx, f, changeOf(f, id, holders))
}

// EndSandbox implements control.Fronts.
func (f *Fronts) EndSandbox(ctx context.Context, id string, _ int64, at time.Time, cause string) error {
	return link.EndSandbox.Send(ctx, f, link.Of[link.End]{Sandbox: id, Value: link.End{At: at, Cause: cause}})
}

// Sync has nothing to do, since PostgreSQL has each change on disk before it answers.
func (f *Fronts) Sync(context.Context) error { return nil }

// AddSnapshot implements control.Fronts.
func (f *Fronts) AddSnapshot(ctx context.Context, snapshot store.Snapshot) error {
	return link.AddSnapshot.Send(ctx, f, snapshot)
}

// SnapshotsCalled implements control.Fronts.
func (f *Fronts) SnapshotsCalled(ctx context.Context, team, idOrName string) ([]store.Snapshot, error) {
	if idOrName == "" {
		return nil, nil
	}
	return link.SnapshotsCalled.Do(ctx, f, link.Named{Team: team, Name: idOrName})
}

// DeleteSnapshot implements control.Fronts.
func (f *Fronts) DeleteSnapshot(ctx context.Context, id string) error {
	return link.DeleteSnapshot.Send(ctx, f, id)
}

// Team implements control.Fronts.
func (f *Fronts) Team(ctx context.Context, name string) (store.Team, error) {
	return link.Team.Do(ctx, f, name)
}

// Used implements control.Fronts.
func (f *Fronts) Used(ctx context.Context, team string) (store.Amounts, error) {
	return link.Used.Do(ctx, f, team)
}

// Reserve implements control.Fronts.
func (f *Fronts) Reserve(ctx context.Context, record store.Sandbox) error {
	return link.Reserve.Send(ctx, f, store.Sandbox{ID: record.ID, Team: record.Team, State: record.State, Profile: record.Profile})
}

// Unreserve implements control.Fronts.
func (f *Fronts) Unreserve(ctx context.Context, id string) error {
	return link.Unreserve.Send(ctx, f, id)
}

// PaceStart implements control.Fronts.
func (f *Fronts) PaceStart(ctx context.Context, team string) error {
	return link.PaceStart.Send(ctx, f, team)
}

// AddUse implements control.Fronts.
func (f *Fronts) AddUse(ctx context.Context, all []store.UseBy) error {
	return link.AddUse.Send(ctx, f, all)
}

// Secret implements control.Fronts.
func (f *Fronts) Secret(ctx context.Context, team, idOrName string) (store.Secret, error) {
	return link.Secret.Do(ctx, f, link.Named{Team: team, Name: idOrName})
}

// SecretsSince returns only those that the worker's sandboxes can use. A front sends them whether or not they have changed.
func (f *Fronts) SecretsSince(ctx context.Context, team string, _ store.SecretsVersion) (store.SecretsVersion, []store.Secret, error) {
	given, err := link.Secrets.Do(ctx, f, team)
	version := store.VersionOf(given.Secrets)
	version.Partial = given.Partial
	return version, given.Secrets, err
}

// Baseline implements control.Fronts.
func (f *Fronts) Baseline(ctx context.Context, team, principal string) (store.Baseline, error) {
	return link.Baseline.Do(ctx, f, link.Named{Team: team, Name: principal})
}

// PutBaseline implements control.Fronts.
func (f *Fronts) PutBaseline(ctx context.Context, baseline store.Baseline) error {
	return link.PutBaseline.Send(ctx, f, baseline)
}

// Standings implements control.Fronts.
func (f *Fronts) Standings(ctx context.Context, credentials []string) (map[string]control.Standing, error) {
	return link.Standings.Do(ctx, f, credentials)
}

// Offer implements archive.Index.
func (f *Fronts) Offer(ctx context.Context, in archive.Offer) (archive.Lacking, error) {
	return link.Offer.Do(ctx, f, in)
}

// Commit implements archive.Index.
func (f *Fronts) Commit(ctx context.Context, in archive.Commit) (archive.Lacking, error) {
	return link.Commit.Do(ctx, f, in)
}

// Lookup implements archive.Index.
func (f *Fronts) Lookup(ctx context.Context, in archive.Lookup) (archive.Set, error) {
	return link.Lookup.Do(ctx, f, in)
}

// Locate implements archive.Index.
func (f *Fronts) Locate(ctx context.Context, in archive.Locate) (archive.Located, error) {
	return link.Locate.Do(ctx, f, in)
}

// Vouched implements archive.Index.
func (f *Fronts) Vouched(ctx context.Context, in archive.Vouched) (bool, error) {
	return link.Vouched.Do(ctx, f, in)
}
