package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// never is the watchdog's deadline for a machine that is to be paused at its own.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// kept is what a later run of the node needs to save a machine. It may be a later release.
type kept struct {
	About    description       `json:"about"`
	Programs map[string]string `json:"programs"`
	Template string            `json:"template,omitempty"`
	Memory   policy.Size       `json:"memory"`
}

// keepUntil tells the watchdog that the machine holds state worth freezing.
func (m *machine) keepUntil(deadline time.Time) error {
	if !m.node.handsDown(m.spec) {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.why != nil {
		return m.why
	}
	k := kept{m.about, m.about.programs, m.ancestor.template(), m.node.memoryCap(m.about.Shape.Tier, m.spec.Profile.Limits.Memory)}
	k.About.Spent = m.gateway.Spent()
	state, err := json.Marshal(k)
	if err != nil {
		return err
	}
	if m.keptSpent = k.About.Spent; m.spec.PauseAtDeadline {
		deadline = never
	}
	return m.place.SetKeep(footprint.Keep{Sandbox: m.spec.ID, Deadline: deadline, State: state})
}

// noteSpending keeps a crash from giving a sandbox its egress total again.
func (m *machine) noteSpending(deadline time.Time) {
	m.mu.Lock()
	changed := m.keptSpent != m.gateway.Spent()
	m.mu.Unlock()
	if changed {
		_ = m.keepUntil(deadline) // the next change tries again
	}
}

// shutDown saves a sandbox for the node's next run, or ends one that is not kept.
func (s *sandbox) shutDown() {
	s.mu.Lock()
	keeps := s.node.handsDown(s.spec)
	s.mu.Unlock()
	if !keeps {
		s.end(Shutdown)
		return
	}
	if s.takeTurn(context.Background()) != nil {
		<-s.gone
		return
	}
	defer s.endTurn()
	if m := s.current(); m != nil {
		if err := s.putAway(m, s.node.snapshots, errClosed, false); err != nil && m.claim(errClosed) {
			s.node.config.Log.Error("could not save a sandbox; it stays frozen for the next start, and will not outlive a reboot",
				"sandbox", s.id, "error", err)
			m.release(false)
			close(m.gone)
		}
	}
	s.leave(errClosed, nil)
}

// Inheritance is what control knows of the node's last run.
type Inheritance struct {
	// Running and Paused hold IDs of sandboxes, and Snapshots names.
	Running, Paused, Snapshots map[string]bool
}

// needs reports whether a name in the snapshot store is still of use.
func (i Inheritance) needs(name string) bool {
	if id, named := strings.CutPrefix(name, SnapshotPrefix); named {
		return i.Snapshots[id]
	}
	_, id, _ := strings.Cut(name, "-")
	return i.Running[id] || i.Paused[id]
}

// Recovered says what there is of a sandbox that was running.
type Recovered struct {
	// Whole is set if it has all its state.
	Whole bool
	// Earlier is set if all that is left is the snapshot that it last resumed from.
	Earlier bool
}

// Recover saves the machines that the node's last run left for the sandboxes
// that are wanted, and removes all else that it left. Call it before any other method.
//
// A machine cannot simply be reconnected: its sockets died with that server,
// and only a restore can bind new ones.
func (n *Node) Recover(wanted Inheritance) (map[string]Recovered, error) {
	for _, name := range n.snapshots.Names() {
		if !wanted.needs(name) {
			n.remove(name)
		}
	}
	var obstacle error
	var mu sync.Mutex
	places := footprint.List(n.dir.Name())
	// A file server that was frozen with a volume's lock would stall the others' snapshots.
	inParallel(places, func(place *footprint.Footprint) {
		var k kept
		if keep, ok := place.Kept(); ok && json.Unmarshal(keep.State, &k) == nil && len(k.About.Shape.Mounts) > 0 {
			_ = errors.Join(place.Cgroup.Thaw(), n.drivers[k.About.Shape.Tier].Suspend(place, k.About.Shape, true)) // its snapshot reports it
		}
	})
	inParallel(places, func(place *footprint.Footprint) {
		var err error
		// A current snapshot was taken of a machine that has not run since.
		if keep, ok := place.Kept(); ok && wanted.Running[keep.Sandbox] && !n.snapshots.Has(SandboxPrefix+keep.Sandbox) {
			err = n.saveOrphan(place, keep)
		}
		if mayPass(err) {
			mu.Lock()
			defer mu.Unlock()
			obstacle = fmt.Errorf("the running sandboxes could not be taken over, and stay frozen: free some disk space or mend the cause, and start again: %w", err)
		} else if err := errors.Join(err, place.Destroy()); err != nil {
			n.config.Log.Error("could not take over a machine", "machine", place.ID, "error", err)
		}
	})
	recovered := map[string]Recovered{}
	for id := range wanted.Running {
		recovered[id] = Recovered{n.snapshots.Has(SandboxPrefix + id), n.snapshots.Has(earlierPrefix + id)}
	}
	return recovered, obstacle
}

// mayPass reports whether an error is the host's, so that a later try may save the machine.
func mayPass(err error) bool {
	return isFullDisk(err) || slices.ContainsFunc([]error{unix.EIO, unix.EROFS, unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EACCES},
		func(cause error) bool { return errors.Is(err, cause) })
}

func (n *Node) saveOrphan(place *footprint.Footprint, keep footprint.Keep) error {
	var k kept
	if err := json.Unmarshal(keep.State, &k); err != nil {
		return err
	}
	// A machine that runs can be saved even if no other could start.
	if err := n.prepareTier(n.closing, k.About.Shape.Tier); err != nil {
		n.config.Log.Warn("saving a sandbox whose tier is not available", "sandbox", keep.Sandbox, "error", err)
	}
	driver, err := n.driverOf(&k.About, func(digest, path string) error { return snapshot.LinkOrCopy(k.Programs[digest], path) })
	var dropped error
	if errors.Is(err, os.ErrNotExist) {
		driver, dropped = n.drivers[k.About.Shape.Tier], fault.New(fault.Conflict, "the runtime that it ran on was removed from the cache")
	} else if err != nil {
		return err
	}
	from := &ancestor{warm: k.Template}
	from.snapshot, _ = n.snapshots.Open(earlierPrefix + keep.Sandbox) // most have none
	defer from.retain().release()
	for _, image := range []string{k.About.Shape.Image, k.About.Shape.Agent} {
		if from.snapshot != nil && image != "" {
			_ = from.snapshot.Provide(imageDigest(image), image) // in case the cache has lost it
		}
	}
	images, err := holdImages(k.About.Shape)
	if err != nil {
		return err
	}
	defer closeAll(images)
	dir, err := n.stage()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	if err := errors.Join(place.Cgroup.LimitMemory(roomToSave(k.Memory)), place.Cgroup.Thaw()); err != nil {
		return err
	}
	suspended := len(k.About.Shape.Mounts) > 0
	k.About.Paused, k.About.Untraced = false, true
	k.About.SavedAt, k.About.FilesOnly, k.About.Hibernated, k.About.Dropped = time.Now().UTC(), false, false, ""
	if !driver.Abilities().SavesMemory {
		dropped = fault.New(fault.Conflict, "%s", savesNoMemory(k.About.Shape.Tier))
	}
	if err = dropped; err == nil {
		err = driver.Snapshot(place, k.About.Shape, dir, isolation.Save{Suspended: suspended})
	}
	if err != nil && !mayPass(err) {
		n.config.Log.Warn("could not save a sandbox's memory", "sandbox", keep.Sandbox, "error", err)
		k.About.FilesOnly, k.About.Dropped = true, whyNoMemory(err)
		_ = errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)) // the snapshot reports it
		err = driver.Snapshot(place, k.About.Shape, dir, isolation.Save{FilesOnly: true, Suspended: suspended})
	}
	if !suspended {
		_ = place.Cgroup.Freeze() // it was frozen before, so it can be
	}
	if err != nil {
		return err
	}

	saved, err := n.store(dir, k.About, images, from)
	if err != nil {
		return err
	}
	defer saved.Release()
	if err = n.snapshots.Keep(SandboxPrefix+keep.Sandbox, saved); err == nil {
		n.remove(earlierPrefix + keep.Sandbox)
	}
	return err
}
