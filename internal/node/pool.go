package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/template"
)

var errPreparing = errors.New("preparing the template")

// pool holds restored, unused machines of one shape. Node.mu guards it.
type pool struct {
	template template.Template
	// profile is that of the first caller. The others have the same shape.
	profile policy.Profile
	// pinned pools are kept full however long they go unused.
	pinned   bool
	warmed   bool
	lastUsed time.Time
	madeAt   time.Time

	// size is how many machines should wait, and cost the memory of the last.
	size   int
	cost   int64
	demand demand

	source    *source
	preparing *preparation
	// retryAt holds back background work after a failure.
	retryAt time.Time

	ready   []*machine
	refills []*refill // those that no caller has claimed
}

// preparation is one attempt at making a pool's source.
type preparation struct {
	done chan struct{}
	err  error
}

// Prewarm keeps a pool for each template under a profile, in place of those that it kept before.
func (n *Node) Prewarm(templateNames []string, profile policy.Profile) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var wanted []*pool
	for _, name := range templateNames {
		wanted = append(wanted, n.poolLocked(template.Template{Name: name}, profile))
	}
	// A node that was ready stays so, or a reload would take every server out of service at once.
	var wasReady bool
	for _, p := range n.pools {
		wasReady = wasReady || p.pinned && p.warmed
		if p.pinned && !slices.Contains(wanted, p) {
			p.pinned, p.lastUsed = false, time.Time{}
		}
	}
	for _, p := range wanted {
		if !p.pinned {
			p.pinned, p.warmed = true, wasReady
		}
		if p.source == nil {
			n.prepareLocked(p)
		}
	}
	n.refillSoon()
}

// pooledMemory is the step between the sizes that get a pool, where memory is part of a shape.
const pooledMemory = 256 * policy.MiB

// getsNoPool keeps callers from having a warm snapshot taken, or a pool filled, for every size that they can name.
// A remote machine has all its memory set aside while it waits, so there only the operator makes pools.
func (n *Node) getsNoPool(spec Spec) bool {
	if can := n.Abilities(spec.Profile.Tier); !can.Remote && (!can.FixedMemory || spec.Profile.Limits.Memory%pooledMemory == 0) {
		return false
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.pools[n.poolKey(spec.Template, spec.Profile)] == nil // else Prewarm made it
}

func (n *Node) poolKey(t template.Template, profile policy.Profile) string {
	key := keyOf(t, n.shapeOf(profile), profile.Trace)
	if t.Image.Path != "" {
		key += keyOf(profile.Limits) // its machines wait under them
	} else if n.config.BuiltIn != nil {
		key += n.config.BuiltIn(t.Name).Digest
	}
	return key
}

func (n *Node) poolLocked(t template.Template, profile policy.Profile) *pool {
	key := n.poolKey(t, profile)
	if n.pools[key] == nil {
		n.pools[key] = &pool{template: t, profile: profile, size: n.config.PoolSize, madeAt: time.Now()}
	}
	return n.pools[key]
}

// prepareLocked works in the background, so that a caller who gives up does
// not undo a build that the next one needs.
func (n *Node) prepareLocked(p *pool) *preparation {
	if p.preparing != nil {
		return p.preparing
	}
	attempt := &preparation{done: make(chan struct{})}
	if n.closed {
		attempt.err = errClosed
		close(attempt.done)
		return attempt
	}
	p.preparing = attempt
	n.work.Go(func() {
		defer close(attempt.done)
		s, err := n.prepare(n.closing, p.template, p.profile)
		n.mu.Lock()
		defer n.mu.Unlock()
		p.preparing = nil
		if err == nil {
			p.source = s
			n.sendAheadSoon()
			n.refillSoon()
			return
		}
		attempt.err = fmt.Errorf("%w %s: %w", errPreparing, p.template.Name, err)
		p.retryAt = time.Now().Add(prepareRetry)
		if p.pinned && !n.closed {
			n.config.Log.Error("could not prepare a template", "template", p.template.Name, "error", err)
		}
	})
	return attempt
}

// take returns a machine from the pool, one on its way there, or a new one.
func (n *Node) take(ctx context.Context, spec Spec) (*machine, error) {
	n.mu.Lock()
	p := n.poolLocked(spec.Template, spec.Profile)
	p.lastUsed = time.Now()
	p.demand.take(p.lastUsed)
	defer n.refillSoon()
	if len(p.ready) > 0 {
		m := p.ready[0]
		p.ready = slices.Delete(p.ready, 0, 1)
		n.mu.Unlock()
		n.poolHits.Add(1)
		return m, nil
	}
	n.poolMisses.Add(1)
	if len(p.refills) > 0 {
		r := p.refills[0]
		p.refills = slices.Delete(p.refills, 0, 1)
		n.mu.Unlock()
		return r.claim()
	}
	n.mu.Unlock()

	s, err := n.awaitSource(ctx, p)
	if err != nil {
		return nil, err
	}
	started, err := n.awaitStart(ctx, spec.Tenant, spec.Profile.Tier)
	if err != nil {
		return nil, err
	}
	defer started()
	place, err := n.newPlace(s.about.Shape, s.caps)
	if err != nil {
		return nil, err
	}
	return n.restore(p, s, place)
}

func (n *Node) awaitSource(ctx context.Context, p *pool) (*source, error) {
	for {
		n.mu.Lock()
		if s := p.source; s != nil {
			n.mu.Unlock()
			return s, nil
		}
		attempt := n.prepareLocked(p)
		n.mu.Unlock()
		select {
		case <-attempt.done:
			if attempt.err != nil {
				return nil, attempt.err
			}
		case <-ctx.Done():
			if err := context.Cause(ctx); !errors.As(err, new(queueTimeout)) {
				return nil, err
			}
			return nil, fault.New(fault.Busy, "the template %s is being built, which takes a few minutes the first time", p.template.Name)
		}
	}
}

// spoiltAfter is how many restores must fail in a row. One alone may have been killed, and
// others, of any server that shares the cache, may be reading the snapshot.
const spoiltAfter = 2

// restore starts a machine of a pool. The source is made again if it
// seems spoilt, since a cache can be damaged or emptied at any time.
func (n *Node) restore(p *pool, s *source, place *footprint.Footprint) (*machine, error) {
	l := s.launch()
	l.trace = p.profile.Trace
	m, err := n.start(place, l)
	if err == nil {
		s.failures.Store(0)
		return m, nil
	}
	if s.snapshot == "" || s.failures.Add(1) < spoiltAfter {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.source == s {
		p.source = nil
		err = errors.Join(err, snapshot.Discard(s.snapshot))
	}
	return nil, err
}

func (n *Node) dropFromPools(m *machine) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.pools {
		p.ready = slices.DeleteFunc(p.ready, func(other *machine) bool { return other == m })
	}
	n.refillSoon()
}
