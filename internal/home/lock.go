package home

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/linux"
)

func (d Dirs) lockFile() string { return filepath.Join(d.Data, "server.lock") }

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
