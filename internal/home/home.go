// Package home knows where Caisson keeps things on a machine, and how one
// process finds the server that runs on a data directory.
package home

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
)

// The directories of the systemd service. The first is also its account's home,
// by which that account's commands find both.
const (
	ServiceData  = "/var/lib/caisson"
	serviceCache = "/var/cache/caisson"
)

// Dirs are absolute paths, which need not exist yet.
type Dirs struct {
	// Data holds what must not be lost, and Cache what can be rebuilt.
	Data, Cache string
	// Bin holds this program and those that come with it.
	Bin string
}

// Find returns the directories that a flag, the environment or XDG names.
func Find(dataFlag string) (d Dirs, err error) {
	if d.Data, err = locate(cmp.Or(dataFlag, os.Getenv("CAISSON_DATA")), "XDG_DATA_HOME", ".local/share", ServiceData); err != nil {
		return d, fmt.Errorf("finding the data directory (set CAISSON_DATA): %w", err)
	}
	if d.Cache, err = locate(os.Getenv("CAISSON_CACHE"), "XDG_CACHE_HOME", ".cache", serviceCache); err != nil {
		return d, fmt.Errorf("finding the cache directory (set CAISSON_CACHE): %w", err)
	}
	if strings.ContainsAny(d.Cache, ",:") {
		return d, fmt.Errorf("gVisor cannot use the cache directory %q, which has a comma or a colon: set CAISSON_CACHE", d.Cache)
	}
	program, err := os.Executable()
	d.Bin = filepath.Dir(program)
	return d, err
}

func locate(named, xdgVariable, belowHome, ofService string) (string, error) {
	if named != "" {
		return filepath.Abs(named)
	}
	if base := os.Getenv(xdgVariable); filepath.IsAbs(base) {
		return filepath.Join(base, "caisson"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil { // as under an init system or cron
		if account, unknown := user.LookupId(strconv.Itoa(os.Geteuid())); unknown == nil && account.HomeDir != "" {
			home, err = account.HomeDir, nil
		}
	}
	if home == ServiceData {
		return ofService, nil
	}
	return filepath.Join(home, belowHome, "caisson"), err
}

// Database is the file of control's records.
func (d Dirs) Database() string { return filepath.Join(d.Data, "state.db") }

// Audit is the folder of the audit log.
func (d Dirs) Audit() string { return filepath.Join(d.Data, "audit") }

// Snapshots is the folder of all that is saved of sandboxes.
func (d Dirs) Snapshots() string { return filepath.Join(d.Data, "snapshots") }

// Cassettes is the folder of recordings, with a folder for each team.
func (d Dirs) Cassettes() string { return filepath.Join(d.Data, "cassettes") }

// RestoringFile is in a data directory for as long as a restore has not finished it.
const RestoringFile = "restore.unfinished"

// CheckWhole refuses a data directory that a restore has not finished.
func (d Dirs) CheckWhole() error {
	if _, err := os.Lstat(filepath.Join(d.Data, RestoringFile)); err == nil {
		return fmt.Errorf("a restore has not finished %s: wait for it, or run \"caisson restore\" again", d.Data)
	}
	return nil
}
