// Package audit is the one place where actions are recorded.
//
// The log is a file of JSON lines that several processes may append to. A
// record is in the file before its action starts. Within a second some process
// seals it: puts it on disk, makes it a leaf of a Merkle tree, and signs the
// tree's root. So recording neither waits for the disk nor for another process.
//
// That is Recorder. A cluster has the same records, tree and exports in a
// database: Postgres is a front's handle on those, and Remote a worker's.
package audit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

const (
	settleDelay = time.Second
	// maxHeld is how many bytes of notes wait in memory while the log cannot be written.
	maxHeld = 8 << 20
)

// Options describe a log.
type Options struct {
	// Key returns the signing key, which it first makes with generate if there is none.
	Key func(generate func() ([]byte, error)) ([]byte, error)
	// SegmentSize is the size at which the live file is closed. Zero is 64 MiB.
	SegmentSize int64
}

// Recorder appends to the log, and reads it.
type Recorder struct {
	dir     folder
	options Options

	keying sync.Mutex // guards signer
	signer *signer
	// background counts what Close must wait for.
	background sync.WaitGroup

	mu       sync.Mutex // guards the fields below
	file     *os.File
	identity os.FileInfo
	// ownEnd is where in file the last line that this process wrote ends.
	ownEnd int64
	used   bool
	// Once closing is set no timer is started, and once closed is nothing is written.
	closing, closed bool
	// unsettled is how many bytes this process has added since it last sealed.
	unsettled int64
	settling  *time.Timer
	// unsettledSince is when the oldest of those bytes that are not known to be sealed was added.
	unsettledSince time.Time
	// failure is why the log could not be sealed when that was last tried.
	failure error
	outage  outage
}

// outage is what could not be written.
type outage struct {
	held             [][]byte
	size             int
	refused, dropped int
}

const outageAction = "audit.outage"

func outageEvent(refused, dropped int) Event {
	return Event{Action: outageAction, Details: Details{"refused": refused, "dropped": dropped}}
}

// Open opens the log in dir, and makes it if need be. It reads none of it.
func Open(dir string, options Options) (*Recorder, error) {
	r := &Recorder{dir: folder(dir), options: options}
	if r.options.SegmentSize == 0 {
		r.options.SegmentSize = defaultSegmentSize
	}
	if err := r.reopen(); err != nil {
		return nil, fmt.Errorf("opening the audit log: %w", err)
	}
	return r, nil
}

// Dir returns the log's folder.
func (r *Recorder) Dir() string { return string(r.dir) }

func (r *Recorder) reopen() error {
	if err := os.MkdirAll(string(r.dir), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(r.dir.live(), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	identity, err := file.Stat()
	if err != nil {
		return errors.Join(err, file.Close())
	}
	if r.file != nil {
		r.file.Close() // whoever closes a segment syncs it
	}
	r.file, r.identity, r.ownEnd = file, identity, 0
	return nil
}

// Record appends an event. If it fails, the action must not go ahead.
func (r *Recorder) Record(event Event) error {
	line, err := event.line()
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settleSoon()
	if err = r.failure; err == nil {
		err = r.add(line)
	}
	if err != nil {
		r.outage.refused++
	}
	return err
}

// Note appends an event that has happened regardless. If that fails, the event
// is written when the log works again, or else counted there as dropped.
func (r *Recorder) Note(event Event) error {
	line, err := event.line()
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.settleSoon()
	switch err = r.add(line); {
	case err == nil:
	case r.outage.size+len(line) <= maxHeld:
		r.outage.held, r.outage.size = append(r.outage.held, line), r.outage.size+len(line)
	default:
		r.outage.dropped++
	}
	return err
}

func (r *Recorder) add(line []byte) error {
	if err := r.endOutage(); err != nil {
		return err
	}
	return r.append(line)
}

func (r *Recorder) endOutage() error {
	o := &r.outage
	for len(o.held) > 0 {
		if err := r.append(o.held[0]); err != nil {
			return err
		}
		o.size, o.held = o.size-len(o.held[0]), o.held[1:]
	}
	if o.refused+o.dropped == 0 || r.failure != nil {
		return nil
	}
	line, err := outageEvent(o.refused, o.dropped).line()
	if err == nil {
		err = r.append(line)
	}
	if err == nil {
		*o = outage{}
	}
	return err
}

// append shares its lock with other writers, so that one who is stopped holds up none.
// The lock only keeps the file from being closed as a segment meanwhile.
func (r *Recorder) append(line []byte) error {
	if r.closed {
		return os.ErrClosed
	}
	if err := r.lockLive(); err != nil {
		return err
	}
	defer unlock(r.file)
	for {
		if _, err := r.file.Write(line); err != nil {
			return err
		}
		if r.unsettled += int64(len(line)); r.unsettledSince.IsZero() {
			r.unsettledSince = time.Now()
		}
		end, err := r.file.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		start, lastEnd := end-int64(len(line)), r.ownEnd
		if r.ownEnd = end; start <= 0 || start == lastEnd {
			return nil
		}
		// A writer that died may have left half a line, which this one has now only ended.
		var before [1]byte
		if _, err := r.file.ReadAt(before[:], start-1); err != nil || before[0] == '\n' {
			return err
		}
	}
}

func (r *Recorder) lockLive() error {
	for {
		if err := lock(r.file, unix.LOCK_SH); err != nil {
			return err
		}
		if live, err := os.Stat(r.dir.live()); err == nil && os.SameFile(live, r.identity) {
			return nil
		}
		unlock(r.file)
		if err := r.reopen(); err != nil {
			return err
		}
	}
}

func (r *Recorder) settleSoon() {
	if r.settling != nil || r.closing {
		return
	}
	if !r.used {
		// The first signature takes milliseconds, which the end of a one-shot run should not wait for.
		r.used = true
		r.background.Go(func() { _, _ = r.loadSigner() }) // sealing tries again
	}
	r.background.Add(1)
	r.settling = time.AfterFunc(settleDelay, func() {
		defer r.background.Done()
		_ = r.settle() // Record returns it
	})
}

// settle seals what this process has added, and a bounded amount more: a
// one-shot run is not the one to take in a large old log.
func (r *Recorder) settle() error {
	r.mu.Lock()
	unwritten := r.endOutage()
	budget := minBudget + 2*r.unsettled
	r.settling, r.unsettled = nil, 0
	began := time.Now()
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	whole, err := r.seal(ctx, budget, true)
	if errors.Is(err, context.DeadlineExceeded) { // another process is at it
		err = nil
	}
	if !whole {
		err = errors.Join(err, durable.Sync(r.dir.live()))
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if whole && err == nil {
		if r.unsettledSince = began; r.unsettled == 0 {
			r.unsettledSince = time.Time{}
		}
	}
	if r.failure = err; err == nil {
		unwritten = r.endOutage()
	}
	if err = errors.Join(err, unwritten); err != nil || !whole || r.unsettled > 0 {
		r.settleSoon()
	}
	return err
}

// Lag returns how long this process's oldest record has waited to be sealed, and whether the log is failing.
func (r *Recorder) Lag() (lag time.Duration, failing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.unsettledSince.IsZero() {
		lag = time.Since(r.unsettledSince)
	}
	return lag, r.failure != nil || len(r.outage.held)+r.outage.refused+r.outage.dropped > 0
}

// Close seals what this process has recorded, and closes the log.
func (r *Recorder) Close() (err error) {
	r.mu.Lock()
	again, used := r.closing, r.used
	if r.closing = true; r.settling != nil && r.settling.Stop() {
		r.background.Done()
	}
	r.mu.Unlock()
	if again {
		return nil
	}
	if r.background.Wait(); used {
		err = r.settle()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if err = errors.Join(err, r.file.Close()); err != nil {
		return fmt.Errorf("closing the audit log: %w", err)
	}
	return nil
}
