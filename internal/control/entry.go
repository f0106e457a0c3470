package control

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/cassette"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// keptDenials is how many different refusals a result can show.
const keptDenials = 16

// entry is a sandbox that has not ended.
type entry struct {
	// turn is held for the whole of a change of state or of deadline, and of a snapshot. Take it before mu.
	turn sync.Mutex
	// pausing has new calls wait for the turn.
	pausing atomic.Bool
	// paused is the record's state, for those who cannot take the lock.
	paused atomic.Bool
	// arriving is set while a worker takes it on, and left once that has given it up.
	arriving, left atomic.Bool
	// wakeFailure, which needs the turn, is why traffic last failed to resume it.
	wakeFailure  error
	wakeFailedAt time.Time

	// mu orders changes to the store, and guards the fields below. The record's
	// ID, Team and Mounts never change.
	mu     sync.Mutex
	record store.Sandbox
	asked  asked
	// expiry removes it once it has been paused for too long.
	expiry *time.Timer

	// proof is what its ID was derived from, if it started here.
	proof string
	// image is the digest of the one that it started from.
	image string
	// deadline is the record's once it has started, for those who cannot take the lock.
	deadline atomic.Pointer[time.Time]
	// provenance is the record's, for those who cannot take the lock.
	provenance atomic.Pointer[store.Provenance]
	// holders have its tokens, once it has started.
	holders atomic.Pointer[[]holder]
	// guard is the profile's since the last reload, for those who hold an older record.
	guard atomic.Pointer[policy.Guard]
	// adopted is set, before any call finds it, if a worker has taken it on from the database.
	adopted bool
	// ownEgress is set, before it starts, if its network rules are an MCP server's and not its profile's.
	ownEgress bool
	// At most one of these is set, before the sandbox starts.
	recorder *cassette.Recorder
	player   *cassette.Player
	// loan is where a worker has their cassette.
	loan *loan

	// marking orders changes to marked, and comes after mu.
	marking sync.Mutex
	marked  atomic.Pointer[policy.Marks]

	// contexts are the interpreters as the guest last listed them.
	contexts atomic.Pointer[[]wire.Context]

	// asksNoMore is set at its end, under the lock of the approvals.
	asksNoMore bool

	stay stay

	// logged is about how much its traffic has added to the audit log.
	logged atomic.Int64
	traced traceShares

	// notes guards the fields below. The gateway takes it, so it is never held for long.
	notes   sync.Mutex
	denials []timedDenial
	// approved holds when each approval for a time ends, by its scope.
	approved map[string]time.Time
	asks     *rate.Limiter
	findings map[hostFinding]bool
	// visitors are the principals who have had a terminal in it.
	visitors map[string]bool
}

type timedDenial struct {
	policy.Denial
	at time.Time
}

func (e *entry) read() store.Sandbox {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.record
}

func (e *entry) stopExpiry() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.expiry != nil {
		e.expiry.Stop()
	}
}

func (e *entry) tape() egress.Tape {
	switch {
	case e.recorder != nil:
		return e.recorder
	case e.player != nil:
		return e.player
	}
	return nil
}

func (c *Control) closeTape(e *entry) {
	if closer, ok := e.tape().(io.Closer); ok {
		if err := closer.Close(); err != nil {
			c.log.Error("could not close a cassette", "error", err)
		}
	}
	c.endLoan(e.loan)
}

func (e *entry) addDenial(denial policy.Denial) {
	e.notes.Lock()
	defer e.notes.Unlock()
	e.denials = slices.DeleteFunc(e.denials, func(other timedDenial) bool { return other.Denial == denial })
	e.denials = append(slices.Delete(e.denials, 0, max(0, len(e.denials)-keptDenials+1)), timedDenial{denial, time.Now()})
}

func (e *entry) denialsSince(since time.Time) (denials []policy.Denial) {
	e.notes.Lock()
	defer e.notes.Unlock()
	for _, denial := range e.denials {
		if !denial.at.Before(since) {
			denials = append(denials, denial.Denial)
		}
	}
	return denials
}
