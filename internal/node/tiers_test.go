package node

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// unavailableDriver can start nothing, and saves a file.
type unavailableDriver struct{ isolation.Driver }

func (unavailableDriver) Abilities() isolation.Abilities {
	return isolation.Abilities{FixedMemory: true, SavesFiles: true}
}
func (unavailableDriver) Prepare(context.Context) error             { return errors.ErrUnsupported }
func (unavailableDriver) Version() string                           { return "1.0" }
func (unavailableDriver) Programs() (programs, companions []string) { return nil, nil }
func (d unavailableDriver) Using(string) isolation.Driver           { return d }

func (unavailableDriver) Snapshot(_ *footprint.Footprint, _ isolation.Shape, dir string, _ isolation.Save) error {
	return os.WriteFile(filepath.Join(dir, "files"), []byte("work"), 0o600)
}

func TestOnlySomeSizesOfMemoryGetAPool(t *testing.T) {
	n := newTestNode(t)
	n.drivers, n.pools = map[string]isolation.Driver{testTier: unavailableDriver{}}, map[string]*pool{}
	for memory, pools := range map[policy.Size]int{300 * policy.MiB: 0, policy.GiB + 1: 0, policy.GiB: 1} {
		clear(n.pools)
		spec := Spec{Profile: testProfile}
		spec.Profile.Limits.Memory = memory
		if _, err := n.Create(t.Context(), spec, nil, testTimeout); !errors.Is(err, errors.ErrUnsupported) || len(n.pools) != pools {
			t.Errorf("%v made %d pools, and gave %v", memory, len(n.pools), err)
		}
	}
}

func TestAnOrphanIsSavedThoughItsTierCanStartNoOther(t *testing.T) {
	n := newTestNode(t)
	n.drivers = map[string]isolation.Driver{testTier: unavailableDriver{}}
	var err error
	n.config.SnapshotDir = t.TempDir()
	n.snapshots, err = snapshot.OpenStore(n.config.SnapshotDir)
	must(t, err)
	shape := isolation.Shape{Tier: testTier}
	place, err := n.newPlace(shape, nil)
	must(t, err)
	state, err := json.Marshal(kept{About: description{Shape: shape}})
	must(t, err)
	must(t, n.saveOrphan(place, footprint.Keep{Sandbox: "s", State: state}))
	if !n.snapshots.Has(SandboxPrefix + "s") {
		t.Error("its files were lost")
	}
}
