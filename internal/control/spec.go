package control

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// specOf returns a sandbox as its node needs it. It needs the entry's lock.
func (c *Control) specOf(ctx context.Context, e *entry) (node.Spec, error) {
	record := e.record
	mounts, err := c.resolveMounts(ctx, record.Team, record.Profile, mountRequests(record.Mounts))
	if err != nil {
		return node.Spec{}, err
	}
	for i, mount := range mounts {
		if mount.Volume != record.Mounts[i].Volume {
			return node.Spec{}, fault.New(fault.Conflict, "the volume %q is no longer the one that the sandbox had", record.Mounts[i].Name)
		}
	}
	marks, err := c.marksOf(ctx, record)
	if err = cmp.Or(err, c.mark(e, record, record.Marks.With(marks))); err != nil {
		return node.Spec{}, err
	}
	network, err := c.resolveNetwork(e, e.asked.Network)
	if err != nil {
		return node.Spec{}, err
	}
	// A team's admin can make any number of names, and must not gain turns by that.
	tenant := record.Team
	if tenant == DefaultTeam {
		tenant += "/" + record.Principal
	}
	return node.Spec{
		ID: record.ID, Tenant: tenant, Account: node.Account{Team: record.Team, Principal: record.Principal}, Profile: record.Profile, Mounts: mounts,
		OneShot: isOneShot(record), PauseAtDeadline: record.Lifecycle.PauseAtDeadline, TraceLog: c.traceLog(e, record),
		Egress: egress.Spec{Network: network, Supervisor: &supervisor{c, e, record}, Tape: e.tape()},
	}, nil
}

func mountRequests(mounts []store.Mount) (requests []MountRequest) {
	for _, mount := range mounts {
		requests = append(requests, MountRequest{Name: mount.Name, Path: mount.Path, ReadOnly: mount.ReadOnly})
	}
	return requests
}

// usersOfVolume returns the IDs of the sandboxes and snapshots that mount a volume, given its name or ID.
func (c *Control) usersOfVolume(ctx context.Context, team, volume string) (users []string, _ error) {
	mounts := func(all []store.Mount) bool {
		return slices.ContainsFunc(all, func(m store.Mount) bool { return m.Name == volume || m.Volume == volume })
	}
	for _, found := range c.live.Range {
		if record := &found.(*entry).record; record.Team == team && mounts(record.Mounts) {
			users = append(users, record.ID)
		}
	}
	if c.isFront() {
		live, err := c.store.LiveSandboxes(ctx, team)
		if err != nil {
			return nil, err
		}
		for _, record := range live {
			if mounts(record.Mounts) {
				users = append(users, record.ID)
			}
		}
	}
	snapshots, err := c.store.Snapshots(ctx, team)
	for _, snapshot := range snapshots {
		if mounts(snapshot.Mounts) {
			users = append(users, snapshot.ID)
		}
	}
	return users, err
}

// configureGuest tells a new guest of its handles and its mirrors.
func (c *Control) configureGuest(ctx context.Context, e *entry, spec *node.Spec) {
	rules := spec.Egress.Network.Rules()
	// One that can never have a network is spared the certificates.
	spec.Trust = !spec.OneShot || len(rules) > 0 || e.player != nil
	for _, rule := range rules {
		if rule.Secret != "" {
			found, _ := c.openSecret(ctx, e.record.Team, rule.Secret) // its first use says what is wrong
			for _, name := range cmp.Or(found.Binding, new(secret.Binding)).Variables(rule.Secret) {
				spec.Env[name] = spec.Egress.Supervisor.Handle(rule.Secret)
			}
		}
	}
	if spec.Template.Name == "" && !e.asked.Network.Operator.Packages {
		return // a copy has its original's settings
	}
	mirrors := c.mirrorsFor(e.record.Profile, e.asked.Network)
	if e.player != nil && e.player.Header.Packages {
		mirrors = c.mirrors()
	}
	if maps.Copy(spec.Env, mirrors.Env); mirrors.Env == nil {
		spec.Env["PIP_RETRIES"] = "1" // else it takes eight seconds to report a denial
	}
	switch t := spec.Template; {
	case t.Image.Path != "":
		spec.Files = mirrors.FilesFor(t.Suite)
	case t.Name != "" || template.Check(e.record.Template) == nil:
		spec.Files = mirrors.FilesFor(template.DebianSuite)
	default: // a copy of a sandbox whose release is not known here
		spec.Files = mirrors.FilesFor("")
	}
}
