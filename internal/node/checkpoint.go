package node

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

const (
	// holdPatience is how long a guest is given to read what it has been sent.
	holdPatience = 2 * time.Second
	lowerTries   = 5
)

// roomToSave is the cap on memory while the guest is stopped. The runtime needs
// some to save it, and the pages that it writes are charged to it too.
func roomToSave(limit policy.Size) int64 { return int64(2*limit + 256*policy.MiB) }

// freeze stops a machine, or lets it run on. One with volumes is stopped from
// within, since its file server may hold a lock that others wait for.
func (m *machine) freeze(frozen bool) error {
	switch {
	case len(m.about.Shape.Mounts) > 0:
		return m.driver.Suspend(m.place, m.about.Shape, frozen)
	case frozen:
		return m.place.Cgroup.Freeze()
	}
	return m.place.Cgroup.Thaw()
}

// checkpoint is a machine's state in its driver's form.
type checkpoint struct {
	dir   string
	about description
	// proceed lets the machine run on.
	proceed func()
	// abandon, in its place, frees the calls that wait for a machine which has ended.
	abandon func()
}

// checkpoint saves a machine that stays alive, so that a failure loses nothing.
// With stop, nothing that it does afterwards is seen outside until proceed is called.
func (m *machine) checkpoint(filesOnly, stop bool) (c checkpoint, err error) {
	switch can := m.driver.Abilities(); {
	case !can.SavesFiles:
		return c, lacks(m.about.Shape.Tier, "save a sandbox")
	case !can.SavesMemory && !filesOnly:
		return c, lacks(m.about.Shape.Tier, "save memory, which a fork needs: take a snapshot of the files alone, with memory: false")
	}
	if c.dir, err = m.node.stage(); err != nil {
		return c, explainFullDisk(err)
	}
	group, shape, limit := m.place.Cgroup, m.about.Shape, m.node.memoryCap(m.about.Shape.Tier, m.spec.Profile.Limits.Memory)
	_ = group.Thaw() // it is frozen if it has stalled; else the snapshot says what is wrong
	releaseLink, releaseAnswers := func() {}, func() {}
	if stop {
		releaseLink = m.gateway.Hold()
	}
	releaseCalls := m.session.Hold(holdPatience)
	if stop {
		releaseAnswers = m.session.HoldAnswers()
	}
	releaseSession := func() {
		releaseAnswers()
		releaseCalls()
	}
	m.saving.Store(true)
	// A cgroup is frozen only some time after the snapshot, in which a volume could be written.
	suspend := stop && len(shape.Mounts) > 0
	dir := c.dir
	c.abandon = releaseSession
	c.proceed = func() {
		m.lowerMemory(limit, dir)
		if err := m.freeze(false); err != nil && m.session.Err() == nil {
			m.node.config.Log.Error("could not let a machine run on after a snapshot", "machine", m.place.ID, "error", err)
		}
		m.saving.Store(false)
		releaseLink()
		releaseSession()
	}
	if err = group.LimitMemory(roomToSave(limit)); err == nil && suspend {
		err = m.freeze(true)
	}
	if err == nil {
		err = m.driver.Snapshot(m.place, shape, c.dir, isolation.Save{FilesOnly: filesOnly, Suspended: suspend})
	}
	if err != nil {
		_ = os.RemoveAll(c.dir)
		c.proceed()
		return checkpoint{}, m.explainSave(err)
	}
	if stop && !suspend {
		_ = m.freeze(true) // without a freezer it runs on, with its two openings held
	}
	c.about = m.about
	c.about.Dropped, c.about.Paused = "", false
	c.about.Spent, c.about.SavedAt, c.about.FilesOnly, c.about.Hibernated = m.gateway.Spent(), time.Now().UTC(), filesOnly, false
	return c, nil
}

// lowerMemory puts the cap back. If the kernel will have to drop the snapshot's
// pages for that, they are written out first, with the guest stopped.
func (m *machine) lowerMemory(limit policy.Size, dir string) {
	group := m.place.Cgroup
	if charged, _ := group.MemoryCharged(); charged > memoryThreshold(limit) {
		_ = m.freeze(true) // else it may grow meanwhile, which the tries below cover
		names, _ := filepath.Glob(filepath.Join(dir, "*"))
		for _, name := range names {
			if file, err := os.Open(name); err == nil {
				_ = file.Sync() // LimitMemory says if it was needed
				file.Close()
			}
		}
	}
	if group.LimitMemory(int64(limit)) == nil {
		return
	}
	// The memory watch has that long to bring the guest back under it.
	go func() {
		for range lowerTries {
			time.Sleep(releaseTime)
			if m.session.Err() != nil || m.saving.Load() || group.LimitMemory(int64(limit)) == nil {
				return
			}
		}
		m.finish(End{Cause: OutOfMemory})
	}()
}

// explainSave returns the machine's end, if that is why it could not be saved.
func (m *machine) explainSave(err error) error {
	if m.session.Err() == nil {
		return explainFullDisk(err)
	}
	<-m.gone
	return m.why
}

// whyNoMemory says to a caller why only a sandbox's files could be saved.
func whyNoMemory(err error) string {
	if known, ok := fault.As(err); ok {
		return known.Message
	}
	return "its runtime failed to save its memory; the server's log has more"
}

// isFullDisk also knows the error in a runtime's words.
func isFullDisk(err error) bool {
	return err != nil && (strings.Contains(err.Error(), unix.ENOSPC.Error()) || strings.Contains(err.Error(), unix.EDQUOT.Error()))
}

func explainFullDisk(err error) error {
	if isFullDisk(err) {
		return errors.Join(fault.New(fault.NoSpace,
			"the server's disk is full, so the sandbox is left as it was: remove snapshots or paused sandboxes, or free space on the server"), err)
	}
	return err
}

// keep puts a checkpoint on a shelf under a name, and removes its folder. It calls stored when that has gone.
func (m *machine) keep(c checkpoint, on shelf, name string, stored func()) (*snapshot.Snapshot, error) {
	from := m.heldAncestor()
	defer from.release()
	saved, err := m.node.store(c.dir, c.about, m.images, from)
	_ = os.RemoveAll(c.dir) // the node's next run does
	if stored(); err == nil {
		err = on.Keep(name, saved)
	}
	if err != nil {
		saved.Release()
		return nil, m.explainSave(err)
	}
	return saved, nil
}
