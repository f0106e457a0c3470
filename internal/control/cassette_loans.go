package control

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// saveTapeEvery is how much of a recording is lost with its worker.
	saveTapeEvery  = 10 * time.Second
	tendLoansEvery = 1500 * time.Millisecond
)

// PlacingChoices are those of a cassette's header that a front needs, to choose the worker of a replay.
var PlacingChoices = []string{ChoiceProfile, ChoiceTier}

// CassetteShelf is where a front has cassettes.
type CassetteShelf interface {
	Cassettes(ctx context.Context, team string) ([]cassette.Summary, error)
	RemoveCassette(ctx context.Context, team, name string) error
}

// CassetteLender is a worker's way to them.
type CassetteLender interface {
	BorrowCassette(ctx context.Context, loan store.Loan) error
	ReturnCassette(ctx context.Context, loan string) error
}

// A loan is a worker's copy of a cassette, for one sandbox. No other can record it, or play one that this records, until it is returned.
type loan struct {
	store.Loan
	dir string
	// over is set once nothing uses the copy.
	over atomic.Bool

	mu      sync.Mutex // guards the fields below
	copy    *cassette.Copy
	savedAt time.Time
	// unsaved is set while the copy may have what the archive lacks.
	unsaved bool
}

func (l *loan) library() cassette.Library {
	return cassette.Library{Dir: filepath.Join(l.dir, "library")}
}

func (c *Control) loansDir() string { return filepath.Join(c.cassetteDir, ".loans") }

// borrowFor returns the cassette that a sandbox's metadata names, or nil. A new recording starts from nothing.
func (c *Control) borrowFor(record store.Sandbox, isNew bool) (*loan, error) {
	recorded, records := record.Metadata[ChoiceRecord]
	replayed, replays := record.Metadata[ChoiceReplay]
	if !c.isWorker() || records == replays {
		return nil, nil
	}
	return c.borrow(store.Loan{Team: record.Team, Name: recorded + replayed, Sandbox: record.ID, Records: records}, replays || !isNew)
}

func (c *Control) borrow(asked store.Loan, fetch bool) (_ *loan, err error) {
	ctx := context.Background()
	asked.ID = randomHex(12)
	l := &loan{Loan: asked, dir: filepath.Join(c.loansDir(), asked.ID), savedAt: time.Now()}
	if l.copy, err = l.library().Copy(l.Team, l.Name, l.dir, c.worker.Archive); err != nil {
		return nil, err
	}
	c.worker.loans.Store(l, nil)
	if err = errors.Join(os.MkdirAll(l.dir, 0o700), c.worker.Fronts.BorrowCassette(ctx, l.Loan)); err == nil && fetch {
		err = l.copy.Fetch(ctx)
	}
	if err == nil && l.Records {
		l.mu.Lock()
		l.unsaved = true
		l.mu.Unlock()
		err = l.save() // which says that there may be more from now on
	}
	if err != nil {
		c.endLoan(l) // it may have been made all the same
		return nil, err
	}
	return l, nil
}

// save puts all that has been recorded so far in the archive. The loan may be nil.
func (l *loan) save() error {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.saveLocked(false)
}

func (l *loan) saveLocked(last bool) error {
	if !l.unsaved {
		return nil
	}
	recorder := l.Sandbox
	if last {
		recorder = ""
	}
	err := l.copy.Save(context.Background(), recorder, PlacingChoices...)
	l.savedAt, l.unsaved = time.Now(), err != nil || !last
	return err
}

// endLoan saves the last of a recording and returns the cassette, now or else once an outage is over. The loan may be nil.
func (c *Control) endLoan(l *loan) {
	if l != nil && !l.over.Swap(true) {
		l.mu.Lock()
		defer l.mu.Unlock()
		c.returnLoan(l)
	}
}

// returnLoan needs its lock.
func (c *Control) returnLoan(l *loan) {
	err := l.saveLocked(true)
	if fault.Is(err, fault.Unavailable) {
		return
	}
	if l.unsaved = false; err != nil {
		c.log.Error("the end of a recording could not be stored, and its cassette is listed as cut", "sandbox", l.Sandbox, "error", err)
	}
	if c.worker.Fronts.ReturnCassette(context.Background(), l.ID) == nil {
		_ = os.RemoveAll(l.dir) // it is scratch
		c.worker.loans.Delete(l)
	}
}

// tendLoans does not wait, so that a large recording holds up no other.
func (c *Control) tendLoans(context.Context) {
	for found := range c.worker.loans.Range {
		l := found.(*loan)
		if !l.mu.TryLock() {
			continue
		}
		c.worker.stopped.Go(func() {
			defer l.mu.Unlock()
			if l.over.Load() {
				c.returnLoan(l)
			} else if time.Since(l.savedAt) >= saveTapeEvery {
				if err := l.saveLocked(false); err != nil {
					c.log.Warn("a recording could not be stored, which is tried again", "sandbox", l.Sandbox, "error", err)
				}
			}
		})
	}
}

// owesCassettes reports whether a worker has one that nothing uses, and that it has yet to return.
func (c *Control) owesCassettes() bool {
	for found := range c.worker.loans.Range {
		if found.(*loan).over.Load() {
			return true
		}
	}
	return false
}

// isLasting reports whether another try at a cassette would fail as well.
func isLasting(err error) bool {
	return fault.Is(err, fault.NotFound) || fault.Is(err, fault.Damaged) || fault.Is(err, fault.TooLarge) || fault.Is(err, fault.Conflict)
}
