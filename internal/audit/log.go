package audit

import (
	"context"
	"io"
	"os"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// Log is an audit log, wherever it is kept. Recorder's methods say what each does.
type Log interface {
	Record(Event) error
	Note(Event) error
	Flush(context.Context) error
	Lag() (lag time.Duration, failing bool)

	Seal(context.Context) (Checkpoint, error)
	Latest() (Checkpoint, error)
	PublicKey() (string, error)
	Read(ctx context.Context, query Query, visit func(Stored) bool) (end int64, err error)
	Scan(sandbox string, visit func(Stored)) error
	Export(ctx context.Context, sandbox string, to io.Writer) error
	Verify(context.Context, Trust) (Verdict, error)

	Prune(ctx context.Context, keep Retention, keepFrom int64) error
	Cursor(name string) Cursor
	LastPolicy() (digest string, err error)
	KeepLastPolicy(digest string) error
}

// Flush returns when all that has been recorded or noted so far would survive a power cut.
func (r *Recorder) Flush(ctx context.Context) error {
	_, err := r.Seal(ctx)
	return err
}

// Verify reads all of the log, and changes nothing.
func (r *Recorder) Verify(ctx context.Context, trust Trust) (Verdict, error) {
	return VerifyLog(ctx, r.Dir(), trust)
}

const lastPolicyFile = "last-policy"

// LastPolicy returns the digest that was last kept, if any.
func (r *Recorder) LastPolicy() (string, error) {
	last, _ := os.ReadFile(r.dir.path(lastPolicyFile)) // the first server has none
	return strings.TrimSpace(string(last)), nil
}

// KeepLastPolicy keeps the digest of a server's policy for the next server.
func (r *Recorder) KeepLastPolicy(digest string) error {
	return renameio.WriteFile(r.dir.path(lastPolicyFile), []byte(digest+"\n"), 0o600, renameio.WithTempDir(r.Dir()))
}
