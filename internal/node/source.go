package node

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

func keyOf(values ...any) string {
	encoded, _ := json.Marshal(values) // all are plain data
	return fmt.Sprintf("%.16x", sha256.Sum256(encoded))
}

// source is what a pool's machines are restored from.
type source struct {
	about description
	// snapshot is empty on a tier that saves no memory, whose machines are booted.
	snapshot string
	// caps is set if a template's own commands run before any caller has the machine.
	caps *policy.Profile
	// failures counts the restores that have failed since one last worked.
	failures atomic.Int32
}

func (s *source) launch() launch {
	if s.snapshot == "" {
		return launch{about: s.about}
	}
	return launch{about: s.about, origin: isolation.Origin{Dir: s.snapshot, Memory: true}, ancestor: &ancestor{warm: s.snapshot}}
}

// Source returns a built-in template's shape under a profile and its warm
// snapshot, so that a benchmark can give the bare runtime the same work.
func (n *Node) Source(ctx context.Context, templateName string, profile policy.Profile) (isolation.Shape, string, error) {
	s, err := n.prepare(ctx, template.Template{Name: templateName}, profile)
	if err != nil {
		return isolation.Shape{}, "", err
	}
	return s.about.Shape, s.snapshot, nil
}

// prepare builds the image and takes the snapshot, unless the cache has them.
func (n *Node) prepare(ctx context.Context, t template.Template, profile policy.Profile) (_ *source, err error) {
	s := new(source)
	if s.about, err = n.describe(ctx, t, profile); err != nil {
		return nil, err
	}
	if t.Image.Path != "" {
		s.caps = &profile
	}
	if !n.Abilities(profile.Tier).SavesMemory {
		return s, nil
	}
	key := keyOf(n.drivers[profile.Tier].Runtime(), s.about)
	s.snapshot, err = warmSnapshots(n.config.CacheDir).Ensure(ctx, key, func(dir string) error { return n.bootAndSave(s, dir) })
	return s, err
}

func (n *Node) bootAndSave(s *source, dir string) error {
	place, err := n.newPlace(s.about.Shape, s.caps)
	if err != nil {
		return err
	}
	m, err := n.start(place, launch{about: s.about, trace: policy.TraceOff})
	if err != nil {
		return err
	}
	defer n.config.World.Attach(m.guest.Link, egress.Spec{}).Close() // what start-up tries must fail, not hang
	if s.caps != nil {
		m.mu.Lock()
		m.spec.Profile = *s.caps
		m.mu.Unlock()
	}
	if err = m.call(warmTimeout, wire.Request{Warm: &s.about.Warm}, nil); err == nil {
		err = m.startUp(false)
	}
	if err == nil && s.caps != nil {
		err = place.Cgroup.LimitMemory(roomToSave(n.memoryCap(s.caps.Tier, s.caps.Limits.Memory)))
	}
	if err != nil {
		m.finish(End{Cause: Crashed})
		return fmt.Errorf("warming up: %w", err)
	}
	return m.saveAndEnd(dir, isolation.Save{})
}

// saveAndEnd is for a machine that no caller has.
func (m *machine) saveAndEnd(dir string, how isolation.Save) error {
	if !m.claim(errClosed) {
		return errors.New("the guest ended before its snapshot")
	}
	// The session stays open, so that clones wake waiting on their socket
	// rather than asleep between tries of a dead one.
	defer close(m.gone)
	defer m.release(true)
	defer m.session.Hold(holdPatience)()
	how.End = true
	return m.driver.Snapshot(m.place, m.about.Shape, dir, how)
}
