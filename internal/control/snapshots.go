package control

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	snapshotPrefix = "snap"
	// defaultTag is what E2B's clients may add to any name.
	defaultTag = ":default"
)

var (
	snapshotName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}(:[A-Za-z0-9][A-Za-z0-9._-]{0,127})?$`)
	snapshotID   = regexp.MustCompile(`^` + snapshotPrefix + `[0-9a-f]{20}$`)
)

// IsSnapshotID reports whether a text has the form of one.
func IsSnapshotID(text string) bool { return snapshotID.MatchString(text) }

// CreateSnapshot stores a sandbox, running or paused, as something that others can be
// created from. The sandbox stays as it is. A name that is in use passes to the new snapshot.
func (c *Control) CreateSnapshot(ctx context.Context, by Principal, id, name string, filesOnly bool) (made store.Snapshot, err error) {
	name = strings.TrimSuffix(name, defaultTag)
	err = c.withTurn(ctx, by, id, func(e *entry, record store.Sandbox) error {
		if err := cmp.Or(c.checkSnapshotName(ctx, by, name), c.checkNotHeld(record), checkCopyable(e, record)); err != nil {
			return err
		}
		if err := c.checkRoom(ctx, by, store.Snapshots); err != nil {
			return err
		}
		made = store.Snapshot{
			ID: snapshotPrefix + randomHex(10), Team: by.Team, Principal: by.Name, Node: c.nodeID, Name: name,
			Sandbox: id, Template: record.Template, Profile: record.Profile, Mounts: record.Mounts,
		}
		if err := c.record(by.eventOn(id, "snapshot.create", audit.Details{"snapshot": made.ID, "name": name, "memory": !filesOnly})); err != nil {
			return err
		}
		err := c.node.Snapshot(ctx, id, made.ID, filesOnly)
		if err == nil {
			err = c.checkStillNotHeld(record)
		}
		if made.CreatedAt, made.Marks = time.Now(), e.marks(); err == nil {
			err = c.overQuota(by, c.records.AddSnapshot(context.WithoutCancel(ctx), made))
		}
		if err != nil {
			_ = c.records.DeleteSnapshot(context.WithoutCancel(ctx), made.ID) // only its sync may have failed
			c.node.RemoveSnapshot(made.ID)
		}
		return err
	})
	return made, err
}

func (c *Control) checkSnapshotName(ctx context.Context, by Principal, name string) error {
	switch {
	case name != "" && !snapshotName.MatchString(name) || snapshotID.MatchString(name):
		return fault.New(fault.Invalid, "a snapshot's name is up to 128 letters, digits and any of . _ -, may have a :tag, and cannot look like an ID")
	case builtInNamed(name) != "":
		return fault.New(fault.Conflict, "%q is the name of a built-in template", name)
	case name != "" && c.namesTemplate(ctx, by, name):
		return fault.New(fault.Conflict, "%q is the name of a template", name)
	}
	holders, err := c.records.SnapshotsCalled(ctx, by.Team, name)
	for _, holder := range holders {
		err = cmp.Or(err, mayUse(by, holder))
	}
	return err
}

func (c *Control) namesTemplate(ctx context.Context, by Principal, name string) bool {
	_, _, _, err := c.findTemplate(ctx, by, name)
	return err == nil
}

func mayUse(by Principal, snapshot store.Snapshot) error {
	if snapshot.Profile.ByOperator && !by.IsOperator() {
		return fault.New(fault.Forbidden, "snapshot %q is of a sandbox with an operator's grants, so only an admin key of team %s can use it", snapshot.ID, DefaultTeam)
	}
	return by.checkProfile(snapshot.Profile.Name)
}

// Snapshots returns those of the caller's team, newest first, of one sandbox or name if that is given.
func (c *Control) Snapshots(ctx context.Context, by Principal, sandbox, name string) ([]store.Snapshot, error) {
	if err := c.require(by, Agent, "listing snapshots"); err != nil {
		return nil, err
	}
	all, err := c.store.Snapshots(ctx, by.Team)
	name = strings.TrimSuffix(name, defaultTag)
	return slices.DeleteFunc(all, func(s store.Snapshot) bool {
		untagged, _, _ := strings.Cut(s.Name, ":")
		return sandbox != "" && s.Sandbox != sandbox || name != "" && name != s.Name && name != untagged && name != s.ID
	}), err
}

// DeleteSnapshot removes the snapshot of an ID, or all that have a name, and
// reports whether there was one. Sandboxes that came of it are not affected.
func (c *Control) DeleteSnapshot(ctx context.Context, by Principal, idOrName string) (found bool, _ error) {
	if err := c.require(by, Agent, "deleting a snapshot"); err != nil {
		return false, err
	}
	snapshots, err := c.records.SnapshotsCalled(ctx, by.Team, strings.TrimSuffix(idOrName, defaultTag))
	for _, snapshot := range snapshots {
		if by.Role != Admin { // who can delete all that counts against the team
			err = cmp.Or(err, mayUse(by, snapshot))
		}
	}
	for _, snapshot := range snapshots {
		if err == nil {
			c.note(by.event("snapshot.delete", audit.Details{"snapshot": snapshot.ID, "name": snapshot.Name})) // it may be what frees the log's disk
			err = c.records.DeleteSnapshot(context.WithoutCancel(ctx), snapshot.ID)
		}
		if err == nil || errors.Is(err, store.ErrNotFound) {
			if err = nil; !c.isFront() { // whose sweep of the storage finds it
				c.node.RemoveSnapshot(snapshot.ID)
			}
		}
	}
	return len(snapshots) > 0, err
}

// snapshotNamed returns the snapshot that a create means by a name, if it means one.
func (c *Control) snapshotNamed(ctx context.Context, by Principal, name string) (_ store.Snapshot, found bool, _ error) {
	snapshots, err := c.records.SnapshotsCalled(ctx, by.Team, strings.TrimSuffix(name, defaultTag))
	if err != nil || len(snapshots) == 0 {
		return store.Snapshot{}, false, err
	}
	// No agent's snapshot takes the place of a template, or of an image that an admin names.
	snapshot := snapshots[0]
	mayBeImage := by.Role == Admin && strings.Contains(snapshot.Name, ":") && snapshot.Principal != by.Name
	return snapshot, strings.HasPrefix(name, snapshot.ID) || !mayBeImage && !c.namesTemplate(ctx, by, snapshot.Name), nil
}

// openSnapshot returns no capture if no snapshot is what the request names.
func (c *Control) openSnapshot(ctx context.Context, by Principal, request *CreateRequest) (from origin, err error) {
	snapshot, found, err := c.snapshotNamed(ctx, by, request.Template)
	if !found {
		return from, err
	}
	if err := mayUse(by, snapshot); err != nil {
		return from, err
	}
	mounts := mountRequests(snapshot.Mounts)
	if len(request.Mounts) > 0 && !slices.Equal(request.Mounts, mounts) {
		return from, fault.New(fault.Invalid, "a sandbox has the volumes that its snapshot had, and a restore cannot change them: leave out volumeMounts")
	}
	request.Mounts = mounts
	from.profile, from.marks, from.details = snapshot.Profile, snapshot.Marks, audit.Details{"snapshot": snapshot.ID}
	from.capture, err = c.node.OpenSnapshot(snapshot.ID)
	return from, err
}
