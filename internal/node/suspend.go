package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

const (
	manifestFile    = "caisson.json"
	manifestVersion = 1
)

// manifest describes a suspended sandbox, beside the runtime's own files.
type manifest struct {
	Version int             `json:"version"`
	Shape   isolation.Shape `json:"shape"`
}

// keeps reports whether a sandbox is to outlive this run of the node.
func (n *Node) keeps(spec Spec) bool { return n.config.SnapshotDir != "" && !spec.OneShot }

// suspend saves a running sandbox that the node keeps for its next run, and
// reports whether the machine was one.
func (m *machine) suspend() bool {
	m.mu.Lock()
	ours := m.state == running && m.node.keeps(m.spec) && m.state.become(suspending)
	m.mu.Unlock()
	if !ours {
		return false
	}
	// Ending the session first interrupts cells, whose callers are about to be cut off.
	m.session.Close()
	m.gateway.Update(new(policy.Network))
	var end *End
	if err := m.node.save(m.spec.ID, m.place, m.shape); err != nil {
		m.node.config.Log.Error("could not suspend a sandbox", "sandbox", m.spec.ID, "error", err)
		end = &End{Lost, time.Now()}
	}
	m.release(true, end)
	return true
}

func (n *Node) save(id string, place *footprint.Footprint, shape isolation.Shape) error {
	return snapshot.Save(filepath.Join(n.config.SnapshotDir, id), func(dir string) error {
		encoded, err := json.Marshal(manifest{manifestVersion, shape})
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, manifestFile), encoded, 0o600); err != nil {
			return err
		}
		return n.drivers[shape.Tier].Snapshot(place, shape, dir, isolation.Save{End: true})
	})
}

// Recover suspends the machines that the node's last run left for the wanted
// sandboxes, and removes all else that it left. Call it before any other method.
//
// A machine cannot simply be reconnected: its sockets died with that server,
// and only a restore can bind new ones.
func (n *Node) Recover(wanted []string) {
	for _, place := range footprint.List(n.dir.Name()) {
		var err error
		if keep, kept := place.Kept(); kept && slices.Contains(wanted, keep.Sandbox) {
			var shape isolation.Shape
			if err = errors.Join(json.Unmarshal(keep.State, &shape), place.Cgroup.Thaw()); err == nil {
				err = n.save(keep.Sandbox, place, shape)
			}
		}
		if err := errors.Join(err, place.Destroy()); err != nil {
			n.config.Log.Error("could not take over a machine", "machine", place.ID, "error", err)
		}
	}
	saved, _ := os.ReadDir(n.config.SnapshotDir) // it is made by the first save
	for _, entry := range saved {
		if !slices.Contains(wanted, entry.Name()) {
			_ = os.RemoveAll(filepath.Join(n.config.SnapshotDir, entry.Name())) // the next start tries again
		}
	}
}

// Resume continues a sandbox that Close or Recover suspended.
func (n *Node) Resume(spec Spec, deadline time.Time) error {
	dir := filepath.Join(n.config.SnapshotDir, spec.ID)
	encoded, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return err
	}
	var saved manifest
	if err := json.Unmarshal(encoded, &saved); err != nil {
		return err
	}
	if saved.Version != manifestVersion || n.drivers[saved.Shape.Tier] == nil {
		return fmt.Errorf("it was saved by a newer Caisson, in format %d on tier %s", saved.Version, saved.Shape.Tier)
	}

	place, err := n.newPlace(saved.Shape)
	if err != nil {
		return err
	}
	// A caller's processes run from the first moment, so the caps come first.
	if err := n.limit(place, saved.Shape, spec.Profile); err != nil {
		return errors.Join(err, place.Destroy())
	}
	m, err := n.start(place, saved.Shape, dir)
	if err != nil {
		return err
	}
	n.room.force()
	if _, err := m.handOut(spec, func(time.Time) time.Time { return deadline }); err != nil {
		m.finish(End{Cause: Crashed})
		n.room.release()
		return err
	}
	if err := snapshot.Discard(dir); err != nil {
		n.config.Log.Warn("could not remove a resumed snapshot", "sandbox", spec.ID, "error", err)
	}
	return nil
}
