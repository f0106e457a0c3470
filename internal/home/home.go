// Package home knows where Caisson keeps things on a machine, and how one
// process finds the server that runs on a data directory.
package home

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/linux"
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

func (d Dirs) lockFile() string    { return filepath.Join(d.Data, "server.lock") }
func (d Dirs) addressFile() string { return filepath.Join(d.Data, "server.json") }

// RestoringFile is in a data directory for as long as a restore has not finished it.
const RestoringFile = "restore.unfinished"

// CheckWhole refuses a data directory that a restore has not finished.
func (d Dirs) CheckWhole() error {
	if _, err := os.Lstat(filepath.Join(d.Data, RestoringFile)); err == nil {
		return fmt.Errorf("a restore has not finished %s: wait for it, or run \"caisson restore\" again", d.Data)
	}
	return nil
}

// Lock makes this process the data directory's one server, until the file is closed.
func (d Dirs) Lock() (*os.File, error) {
	if err := os.MkdirAll(d.Data, 0o700); err != nil {
		return nil, fmt.Errorf("making the data directory: %w", err)
	}
	lock, err := os.OpenFile(d.lockFile(), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("opening the data directory: %w", err)
	}
	// Unlike flock, this kind of lock can be tested without being taken.
	err = unix.FcntlFlock(lock.Fd(), linux.SetOFDLock, &unix.Flock_t{Type: unix.F_WRLCK})
	if errors.Is(err, unix.EAGAIN) {
		err = fmt.Errorf("another server is running on %s: stop it, or pass another --data", d.Data)
	}
	if err == nil {
		err = d.Withdraw()
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// HoldStill keeps a server from the data directory until release is called, and writes nothing there.
func (d Dirs) HoldStill() (release func(), _ error) {
	lock, err := os.Open(d.lockFile())
	if errors.Is(err, os.ErrNotExist) { // none has run on it since a restore
		return func() {}, nil
	}
	if err != nil {
		return nil, err
	}
	if err = unix.FcntlFlock(lock.Fd(), linux.SetOFDLock, &unix.Flock_t{Type: unix.F_RDLCK}); errors.Is(err, unix.EAGAIN) {
		err = fmt.Errorf("a server is running on %s: stop it with SIGTERM, which saves its sandboxes", d.Data)
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return func() { lock.Close() }, nil
}

func (d Dirs) isLocked() bool {
	lock, err := os.Open(d.lockFile())
	if err != nil {
		return false
	}
	defer lock.Close()
	holder := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(lock.Fd(), linux.GetOFDLock, &holder) == nil && holder.Type != unix.F_UNLCK
}

// Withdraw undoes Announce.
func (d Dirs) Withdraw() error { return os.RemoveAll(d.addressFile()) }

// startTimeout is how long a server may take from its lock to its address. It
// resumes its sandboxes in between.
const startTimeout = 2 * time.Minute

// ServerURL returns where the data directory's server listens, or "" if none
// has taken the lock within patience.
func (d Dirs) ServerURL(patience time.Duration) string {
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		wait := patience
		if d.isLocked() {
			if url := d.Announced().URL; url != "" {
				return url
			}
			wait = startTimeout
		}
		if time.Since(began) >= wait {
			return ""
		}
	}
}
