package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// marks returns the sandbox's, which its record has only as they were at its start.
func (e *entry) marks() policy.Marks {
	if marks := e.marked.Load(); marks != nil {
		return *marks
	}
	return policy.Marks{}
}

// marksOf returns those that a sandbox's metadata, profile and volumes give it today.
func (c *Control) marksOf(ctx context.Context, record store.Sandbox) (marks policy.Marks, _ error) {
	if record.Metadata[ChoiceUntrusted] == "true" {
		marks.Untrusted = ChoiceUntrusted
	}
	switch {
	case record.Metadata[ChoicePrivate] == "true":
		marks.Private = ChoicePrivate
	case record.Profile.Private:
		marks.Private = fmt.Sprintf("the profile %s", record.Profile.Name)
	}
	for _, mount := range record.Mounts {
		volumes, err := c.volumeRecords()
		if err != nil {
			return marks, err
		}
		v, err := volumes.VolumeByID(ctx, mount.Volume)
		if err != nil {
			return marks, err
		}
		if v.Private {
			marks = marks.With(markOfVolume(v))
		}
	}
	return marks, nil
}

func markOfVolume(v store.Volume) policy.Marks { return policy.Marks{Private: "the volume " + v.Name} }

// mark adds to a sandbox's marks. It takes none of the entry's other locks, since the gateway calls it.
func (c *Control) mark(e *entry, of store.Sandbox, more policy.Marks) error {
	e.marking.Lock()
	defer e.marking.Unlock()
	next := e.marks().With(more)
	if next == e.marks() {
		return nil
	}
	if err := c.record(eventOf(of, "sandbox.mark", audit.Details{"private": next.Private, "untrusted": next.Untrusted})); err != nil {
		return err
	}
	// One that is starting has no row yet, and addRow will store them.
	if err := c.records.SetMarks(context.Background(), of.ID, c.epoch, next); err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	e.marked.Store(&next)
	return nil
}

// addRow stores a new sandbox. It needs the entry's lock.
func (c *Control) addRow(ctx context.Context, e *entry) error {
	e.marking.Lock()
	defer e.marking.Unlock()
	e.record.Marks = e.marks()
	return c.records.AddSandbox(ctx, e.record)
}

// markUsersOf marks the sandboxes that have a private volume mounted, and has their gateways read their requests.
func (c *Control) markUsersOf(v store.Volume) (err error) {
	for _, found := range c.live.Range {
		if e := found.(*entry); e.record.Team == v.Team && slices.ContainsFunc(e.record.Mounts, func(m store.Mount) bool { return m.Volume == v.ID }) {
			err = errors.Join(err, c.markUser(e, v))
		}
	}
	return err
}

func (c *Control) markUser(e *entry, v store.Volume) error {
	e.turn.Lock()
	defer e.turn.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := c.mark(e, e.record, markOfVolume(v)); err != nil || e.record.State != store.Running {
		return err
	}
	network, err := c.resolveNetwork(e, e.asked.Network)
	if err == nil {
		_ = c.node.SetNetwork(e.record.ID, network) // it may have ended
	}
	return err
}

// Marks implements egress.Supervisor.
func (s *supervisor) Marks() policy.Marks { return s.entry.marks() }

// MarkUntrusted implements egress.Supervisor.
func (s *supervisor) MarkUntrusted(host string) error {
	return s.control.mark(s.entry, s.record, policy.Marks{Untrusted: host})
}
