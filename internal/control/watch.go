package control

import (
	"context"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// WatchDir calls started once the watch is in place, and then emit with each change until ctx ends.
func (g *Guest) WatchDir(ctx context.Context, watch wire.Watch, started func() error, emit func(wire.Change) error) error {
	begun := false
	return g.onPath(ctx, "file.watch", watch.Path, audit.Details{"recursive": watch.Recursive}, wire.Call{
		Request: wire.Request{WatchDir: &watch},
		OnMessage: func(message wire.Message) error {
			if message.Kind == wire.KindStarted && !begun {
				begun = true
				return started()
			}
			change, err := decodeChange(message)
			if err != nil || !begun {
				return message.Unexpected()
			}
			return emit(change)
		},
	})
}

func decodeChange(message wire.Message) (change wire.Change, err error) {
	if message.Kind == wire.KindChange && message.Decode(&change) == nil {
		switch change.Type {
		case wire.ChangeCreate, wire.ChangeWrite, wire.ChangeRemove, wire.ChangeRename, wire.ChangeChmod:
			return change, nil
		}
	}
	return change, message.Unexpected()
}

// CreateWatcher starts a watch whose changes wait in the guest, and so outlast a pause.
func (g *Guest) CreateWatcher(ctx context.Context, watch wire.Watch) (id string, err error) {
	err = g.onPath(ctx, "watcher.create", watch.Path, audit.Details{"recursive": watch.Recursive},
		wire.Call{Request: wire.Request{CreateWatcher: &watch}, Reply: &id})
	return id, err
}

// PollWatcher returns a watcher's changes since the last poll.
func (g *Guest) PollWatcher(ctx context.Context, id string) (changes []wire.Change, err error) {
	var size policy.Size
	err = g.do(ctx, "watcher.poll", audit.Details{"watcher": audit.Text(id)}, wire.Call{
		Request: wire.Request{PollWatcher: &id},
		OnMessage: func(message wire.Message) error {
			change, err := decodeChange(message)
			if err != nil || len(changes) == wire.MaxChanges {
				return message.Unexpected()
			}
			if size += policy.Size(len(message.Payload)); size > maxListing {
				return fault.New(fault.TooLarge, "the changes are larger than %v, and are lost: poll more often", maxListing)
			}
			changes = append(changes, change)
			return nil
		},
	})
	return changes, err
}

// RemoveWatcher ends a watcher.
func (g *Guest) RemoveWatcher(ctx context.Context, id string) error {
	return g.do(ctx, "watcher.remove", audit.Details{"watcher": audit.Text(id)}, wire.Call{Request: wire.Request{RemoveWatcher: &id}})
}
