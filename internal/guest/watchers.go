package guest

import (
	"crypto/rand"
	"encoding/json"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const maxWatches = 64

// watchTable holds the watches, streamed and polled alike, by their IDs.
type watchTable struct {
	mu   sync.Mutex
	byID map[string]*watch
}

func (a *agent) createWatcher(request wire.Watch) (id string, err error) {
	var owner account
	var root string
	err = a.withPath(request.Path, func(as account, dir string) error {
		owner, root = as, dir
		return checkWatchable(dir, request.AllowShared)
	})
	if err != nil {
		return "", err
	}
	t := &a.watches
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byID) >= maxWatches {
		return "", wire.Errorf(wire.CodeExhausted, "a sandbox has at most %d watches: stop one first", maxWatches)
	}
	w, err := startWatch(request, root, func(step func() error) error { return a.act(owner, step) })
	if err != nil {
		return "", err
	}
	if t.byID == nil {
		t.byID = map[string]*watch{}
	}
	id = rand.Text()
	t.byID[id] = w
	return id, nil
}

func checkWatchable(dir string, allowShared bool) error {
	if err := requireDir(dir); err != nil {
		return err
	}
	var mount unix.Statfs_t
	if !allowShared && unix.Statfs(dir, &mount) == nil && (mount.Type == unix.V9FS_MAGIC || mount.Type == unix.FUSE_SUPER_MAGIC) {
		return wire.Errorf(wire.CodeInvalid,
			"path %q is on a network mount, where changes from outside this sandbox are not seen: set allowNetworkMounts to watch it", dir)
	}
	return nil
}

func (t *watchTable) find(id string) (*watch, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w := t.byID[id]; w != nil {
		return w, nil
	}
	return nil, wire.Errorf(wire.CodeNotFound, "watcher %.64q not found", id)
}

func (t *watchTable) remove(id string) error {
	w, err := t.find(id)
	if err != nil {
		return err
	}
	w.close()
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
	return nil
}

func (t *watchTable) poll(stream *wire.Stream, id string) error {
	w, err := t.find(id)
	if err == nil {
		_, err = w.sendChanges(stream)
	}
	return err
}

func (w *watch) sendChanges(stream *wire.Stream) (sent int, err error) {
	changes, err := w.take()
	if err != nil {
		return 0, err
	}
	for _, change := range changes {
		encoded, _ := json.Marshal(change) // else the host finds it broken
		if err := stream.Queue(wire.KindChange, encoded); err != nil {
			return 0, err
		}
	}
	return len(changes), stream.Flush()
}

func (a *agent) watchDir(stream *wire.Stream, request wire.Watch) error {
	id, err := a.createWatcher(request)
	if err != nil {
		return err
	}
	defer func() { _ = a.watches.remove(id) }() // no caller knows the ID
	w, err := a.watches.find(id)
	if err == nil {
		err = stream.SendJSON(wire.KindStarted, wire.Started{})
	}
	for err == nil {
		var sent int
		if sent, err = w.sendChanges(stream); err != nil || sent > 0 {
			continue
		}
		select {
		case <-w.ready:
		case <-stream.Context().Done():
			err = stream.Context().Err()
		}
	}
	return err
}
