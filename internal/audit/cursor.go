package audit

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// Cursor is how far a reader of the log has got. All processes that share the log share it.
type Cursor interface {
	Position(context.Context) (Position, error)
	// Advance runs step, unless another process is in a step of its own, and moves to the index that it returns.
	Advance(ctx context.Context, step Step) (ran bool, err error)
}

// Step does a reader's work from an index on. It must stop when ctx ends, since another process may then take over.
type Step func(ctx context.Context, from int64) (next int64, err error)

// Position is where a cursor is.
type Position struct {
	Next int64
	// Error is why the last step failed. A folder does not keep it.
	Error string
}

// Cursor returns the one of that name, which starts at zero.
func (r *Recorder) Cursor(name string) Cursor { return fileCursor(r.dir.path(name)) }

// fileCursor is the path of a cursor's files, without their extension.
type fileCursor string

type storedCursor struct {
	Version int   `json:"v"`
	Next    int64 `json:"next"`
}

// read starts over if the file cannot be read: a record twice is better than none.
func (c fileCursor) read() int64 {
	var at storedCursor
	if encoded, err := os.ReadFile(string(c) + ".json"); err != nil || json.Unmarshal(encoded, &at) != nil || at.Version != 1 {
		return 0
	}
	return max(at.Next, 0)
}

func (c fileCursor) Position(context.Context) (Position, error) { return Position{Next: c.read()}, nil }

func (c fileCursor) Advance(ctx context.Context, step Step) (bool, error) {
	lock := flock.New(string(c)+".lock", flock.SetPermissions(0o600))
	if locked, err := lock.TryLock(); !locked {
		return false, err
	}
	defer lock.Close()
	from := c.read()
	next, err := step(ctx, from)
	if err != nil || next == from {
		return true, err
	}
	encoded, _ := json.Marshal(storedCursor{1, next}) // it is plain data
	return true, renameio.WriteFile(string(c)+".json", encoded, 0o600, renameio.WithTempDir(filepath.Dir(string(c))))
}
