package node

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// InstalledRuntimes returns them by tier. That of microVMs is only known to a node that has chosen one. The node may be nil.
func InstalledRuntimes(n *Node, binDir, cacheDir string) (map[string]snapshot.Runtime, error) {
	drivers := NewDrivers(isolation.Host{BinDir: binDir, CacheDir: cacheDir})
	if n != nil {
		drivers = n.drivers
	}
	all := map[string]snapshot.Runtime{}
	for tier, driver := range drivers {
		if programs, _ := driver.Programs(); len(programs) == 0 {
			continue
		}
		if installed, _, err := ReadRuntime(driver, binDir, cacheDir); err == nil {
			all[tier] = installed
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return all, nil
}

// Fingerprint is that of the gVisor in a folder, for archive.Catalogue.Vouch. No other tier
// both saves memory and has its programs there.
func Fingerprint(binDir string) (string, error) {
	runtime, err := installedIn(binDir, NewDrivers(isolation.Host{BinDir: binDir})[policy.GVisor]).Identify()
	return fingerprint(policy.GVisor, runtime), err
}

// fingerprint covers all the programs of a runtime, by their names.
func fingerprint(tier string, runtime snapshot.Runtime) string {
	encoded, _ := json.Marshal([]any{tier, runtime}) // it is plain data
	return fmt.Sprintf("%x", sha256.Sum256(encoded))
}

// distrust says why the programs that came with another node's snapshot may not run here, or returns "".
func (n *Node) distrust(saved description) (string, error) {
	if installed, _, _ := n.installedRuntime(saved.Shape.Tier); installed.Digest == saved.Runtime.Digest {
		return "", nil
	}
	vouched, err := n.config.Archive.Vouched(n.closing, fingerprint(saved.Shape.Tier, saved.Runtime))
	if vouched || err != nil {
		return "", err
	}
	return "its memory needs the runtime that saved it, which no front of this cluster has had installed", nil
}

// ReadRuntime identifies the one that is installed, and returns the folder of the cache that has a copy.
func ReadRuntime(driver isolation.Driver, binDir, cacheDir string) (snapshot.Runtime, string, error) {
	return warmSnapshots(cacheDir).KeepRuntime(context.Background(), installedIn(binDir, driver))
}

func installedIn(binDir string, driver isolation.Driver) snapshot.Installed {
	installed := snapshot.Installed{Dir: binDir, Version: driver.Version}
	installed.Programs, installed.Companions = driver.Programs()
	return installed
}

// installedRuntime fails if the policy refuses it.
func (n *Node) installedRuntime(tier string) (_ snapshot.Runtime, programs map[string]string, _ error) {
	installed, dir, err := ReadRuntime(n.drivers[tier], n.config.BinDir, n.config.CacheDir)
	if err != nil {
		return installed, nil, fmt.Errorf("reading the %s runtime: %w", tier, err)
	}
	programs = map[string]string{}
	for _, digest := range installed.Programs {
		programs[digest] = filepath.Join(dir, digest)
	}
	return installed, programs, n.config.Runtimes.Check(tier, installed.Version, installed.Digest)
}

// driverOf returns one for the runtime that a machine ran on. If that is no
// longer installed, provide puts each of its programs in the cache.
func (n *Node) driverOf(about *description, provide func(digest, path string) error) (isolation.Driver, error) {
	driver := n.drivers[about.Shape.Tier]
	installed, programs, _ := n.installedRuntime(about.Shape.Tier) // if it cannot be read, it is not the one
	if installed.Digest == about.Runtime.Digest {
		about.Runtime, about.programs = installed, programs
		return driver, nil
	}
	dir := filepath.Join(n.config.CacheDir, "runtimes", filepath.Base(about.Runtime.Digest))
	programs = map[string]string{}
	for name, digest := range about.Runtime.Programs {
		programs[digest] = filepath.Join(dir, filepath.Clean("/"+name))
		if err := provide(digest, programs[digest]); err != nil {
			return nil, err
		}
	}
	about.programs = programs
	return driver.Using(dir), nil
}
