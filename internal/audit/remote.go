package audit

import (
	"context"
	"io"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// ErrOnFront is what a worker gets for anything but writing.
var ErrOnFront error = &fault.Error{Kind: fault.Unsupported, Message: "a worker only writes to the audit log: ask a front"}

// Remote is a cluster's log as a worker has it.
type Remote struct{ *queue }

// NewRemote returns a log whose lines send carries to a front's Append. It makes one call at a time.
func NewRemote(send func(context.Context, Batch) error) *Remote { return &Remote{startQueue(send)} }

// Seal is a front's to do.
func (*Remote) Seal(context.Context) (Checkpoint, error) { return Checkpoint{}, ErrOnFront }

// Latest is a front's to give.
func (*Remote) Latest() (Checkpoint, error) { return Checkpoint{}, ErrOnFront }

// PublicKey is a front's to give.
func (*Remote) PublicKey() (string, error) { return "", ErrOnFront }

// Read is a front's to do.
func (*Remote) Read(context.Context, Query, func(Stored) bool) (int64, error) { return 0, ErrOnFront }

// Scan is a front's to do.
func (*Remote) Scan(string, func(Stored)) error { return ErrOnFront }

// Export is a front's to do.
func (*Remote) Export(context.Context, string, io.Writer) error { return ErrOnFront }

// Verify is a front's to do.
func (*Remote) Verify(context.Context, Trust) (Verdict, error) { return Verdict{}, ErrOnFront }

// Prune is a front's to do.
func (*Remote) Prune(context.Context, Retention, int64) error { return ErrOnFront }

// LastPolicy is a front's to give.
func (*Remote) LastPolicy() (string, error) { return "", ErrOnFront }

// KeepLastPolicy is a front's to do.
func (*Remote) KeepLastPolicy(string) error { return ErrOnFront }

// Cursor returns one that only fails.
func (*Remote) Cursor(string) Cursor { return noCursor{} }

type noCursor struct{}

func (noCursor) Position(context.Context) (Position, error)  { return Position{}, ErrOnFront }
func (noCursor) Advance(context.Context, Step) (bool, error) { return false, ErrOnFront }
