package control

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Workers are what a front has in place of a node.
type Workers interface {
	Oversight
	Stats() node.Stats
	Pools() []node.PoolStatus
	VolumeFolders
	CassetteShelf
}

func (c *Control) isFront() bool { return c.workers != nil }

// Shared returns what a front gives every worker: the cluster's token key, and the authority that guests trust.
func (c *Control) Shared() (tokenKey, authority []byte, err error) {
	authority, err = c.authorityFile()
	return c.tokenKey, authority, err
}

// OpenForWorker returns a stored sandbox with its sealed fields in the clear.
func (c *Control) OpenForWorker(record store.Sandbox) (store.Sandbox, error) {
	for context, field := range sealedFields(&record) {
		value, err := c.unseal(*field, context)
		if err != nil {
			return store.Sandbox{}, err
		}
		*field = inTheClear(value)
	}
	return record, nil
}

// SealFromWorker undoes OpenForWorker.
func (c *Control) SealFromWorker(record store.Sandbox) (store.Sandbox, error) {
	for context, field := range sealedFields(&record) {
		value, err := base64.StdEncoding.DecodeString(*field)
		if err == nil && field == &record.Network {
			err = json.Unmarshal(value, new(asked))
		}
		if err != nil {
			return store.Sandbox{}, fault.New(fault.Invalid, "a worker sent a sandbox's record that cannot be read")
		}
		if *field, err = c.seal(value, context); err != nil {
			return store.Sandbox{}, err
		}
	}
	return record, nil
}

func sealedFields(record *store.Sandbox) map[string]*string {
	fields := map[string]*string{}
	if record.Network != "" {
		fields[askedContext(record.ID)] = &record.Network
	}
	if record.TokenKey != "" {
		fields[TokenKeyContext(record.ID)] = &record.TokenKey
	}
	return fields
}

// SecretForWorker returns a team's secret in the clear.
func (c *Control) SecretForWorker(ctx context.Context, team, idOrName string) (store.Secret, error) {
	stored, err := c.store.Secret(ctx, team, idOrName)
	if err != nil {
		return store.Secret{}, err
	}
	value, err := c.unseal(stored.Sealed, sealContext(stored))
	if err != nil {
		// As on one machine, one that does not open must not stop all work.
		c.log.Error("a secret cannot be read", "secret", stored.Name, "error", err)
		return store.Secret{}, errors.Join(store.ErrNotFound, err)
	}
	stored.Sealed, stored.Metadata = inTheClear(value), nil
	return stored, nil
}

// PaceStart counts a worker's start against its team's rate.
func (c *Control) PaceStart(ctx context.Context, name string) error {
	team, err := c.team(ctx, name)
	if err != nil {
		return err
	}
	return c.pace(ctx, team, store.StartsPerMinute, "")
}

// NoteWorker records that one has joined or left the cluster, and the end of each sandbox that was lost with it.
func (c *Control) NoteWorker(action string, worker store.Worker, lost []store.Sandbox) {
	c.note(audit.Event{Action: action, Details: audit.Details{"worker": worker.Name, "epoch": worker.Epoch, "lost": len(lost)}})
	for _, record := range lost {
		c.note(eventOf(record, "sandbox.end", audit.Details{"cause": record.Cause, "worker": worker.Name}))
	}
}

// ForgetEnded removes the records of sandboxes that ended long ago.
func (c *Control) ForgetEnded(ctx context.Context) error {
	return c.store.ForgetSandboxes(ctx, time.Now().Add(-remembered))
}
