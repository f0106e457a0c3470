package control

import (
	"context"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Records is the part of the store that running sandboxes takes. A worker has a front keep them.
type Records interface {
	Sandbox(ctx context.Context, id string) (store.Sandbox, error)
	SandboxesOfRequest(ctx context.Context, team, principal, key string) ([]store.Sandbox, error)
	AddSandbox(ctx context.Context, record store.Sandbox) error
	SetState(ctx context.Context, record store.Sandbox) error
	SetDeadline(ctx context.Context, id string, epoch int64, deadline time.Time) error
	SetNetwork(ctx context.Context, id string, epoch int64, network string) error
	SetMarks(ctx context.Context, id string, epoch int64, marks policy.Marks) error
	SetHolders(ctx context.Context, id string, epoch int64, holders []string) error
	EndSandbox(ctx context.Context, id string, epoch int64, at time.Time, cause string) error
	Sync(ctx context.Context) error

	AddSnapshot(ctx context.Context, snapshot store.Snapshot) error
	SnapshotsCalled(ctx context.Context, team, idOrName string) ([]store.Snapshot, error)
	DeleteSnapshot(ctx context.Context, id string) error

	Team(ctx context.Context, name string) (store.Team, error)
	Used(ctx context.Context, team string) (store.Amounts, error)
	Reserve(ctx context.Context, record store.Sandbox) error
	Unreserve(ctx context.Context, id string) error
	AddUse(ctx context.Context, all []store.UseBy) error
}

// TeamRecords are as Records, but are the data directory's even in a run that keeps its sandboxes' in memory.
type TeamRecords interface {
	Secret(ctx context.Context, team, idOrName string) (store.Secret, error)
	SecretsSince(ctx context.Context, team string, known store.SecretsVersion) (store.SecretsVersion, []store.Secret, error)
	Baseline(ctx context.Context, team, principal string) (store.Baseline, error)
	PutBaseline(ctx context.Context, baseline store.Baseline) error
}

func (c *Control) teamRecords() (TeamRecords, error) {
	if c.isWorker() {
		return c.worker.Fronts, nil
	}
	return c.secrets()
}
