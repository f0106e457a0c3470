package node

import (
	"errors"
	"io/fs"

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
