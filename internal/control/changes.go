package control

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// CountChangesEvery leaves most of teamFreshness and secretFreshness for the request that carries the count.
	CountChangesEvery = 250 * time.Millisecond
	// longestUnchanged is how long anything is kept on that count alone, so that a worker drops the secrets that it may no longer have.
	longestUnchanged = time.Minute
)

// Changes is how often the cluster's teams and secrets had changed, as of a moment ago. While it stays
// the same, what a process has read of them still holds. Zero says nothing.
type Changes struct {
	Count int64         `json:"count"`
	Age   time.Duration `json:"age"`
}

type changesAt struct {
	count int64
	at    time.Time
}

type knownChanges struct {
	mu     sync.Mutex // orders the writers of latest
	latest atomic.Pointer[changesAt]
}

// CountChanges has a front read the count.
func (c *Control) CountChanges(ctx context.Context) error {
	began := time.Now()
	count, err := c.store.Changes(ctx)
	if err == nil {
		c.NoteChanges(Changes{count, time.Since(began)})
	}
	return err
}

// Changes returns the count that a front last read.
func (c *Control) Changes() Changes {
	if latest := c.changes.latest.Load(); latest != nil {
		return Changes{latest.count, time.Since(latest.at)}
	}
	return Changes{}
}

// NoteChanges forgets all that was read under another count. It may be a lower one, after a restore of the database.
func (c *Control) NoteChanges(told Changes) {
	if told.Count == 0 {
		return
	}
	next := &changesAt{told.Count, time.Now().Add(-told.Age)}
	c.changes.mu.Lock()
	defer c.changes.mu.Unlock()
	switch latest := c.changes.latest.Load(); {
	case latest != nil && next.at.Before(latest.at): // another front has looked since
		return
	case latest == nil || latest.count != next.count:
		c.teams.forget()
		c.forgetRecentSecrets()
	}
	c.changes.latest.Store(next)
}

// trustedFor returns how old a reading may be that is to be no further out of date than freshness.
// Call it before looking at the reading, which a change meanwhile then discards.
func (c *Control) trustedFor(freshness time.Duration) time.Duration {
	if latest := c.changes.latest.Load(); latest != nil && time.Since(latest.at) < freshness {
		return longestUnchanged
	}
	return freshness
}
