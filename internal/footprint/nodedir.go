package footprint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// emptyDir is the one entry of the base that is not a node's.
const emptyDir = "empty"

var lockEmpty sync.Once

// Base is one user's folder of nodes. Its path is short, since it holds
// sockets, and its content need not outlive the machine.
type Base string

// OpenBase returns this user's Base, and makes it if need be.
func OpenBase() (Base, error) {
	uid := os.Geteuid()
	// Not XDG_RUNTIME_DIR: it goes at logout, and differs between a shell and a service.
	dir := "/tmp/caisson-" + strconv.Itoa(uid)
	if uid == 0 && unix.Access("/run", unix.W_OK) == nil {
		dir = "/run/caisson"
	}
	// A root server's runtime runs as nobody, which must reach the empty folder.
	if err := ensureOwnDir(dir, 0o711); err != nil {
		return "", err
	}
	if err := ensureOwnDir(Base(dir).Empty(), 0o555); err != nil {
		return "", err
	}
	lockEmpty.Do(func() { keepFromCleaners(Base(dir).Empty()) })
	return Base(dir), nil
}

// keepFromCleaners locks a folder for the life of the process. systemd-tmpfiles
// removes what has lain unchanged in /tmp for days, unless it is locked.
func keepFromCleaners(dir string) {
	if fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Flock(fd, unix.LOCK_SH|unix.LOCK_NB) // some file systems have no locks
	}
}

func ensureOwnDir(dir string, mode os.FileMode) error {
	if err := os.Mkdir(dir, mode); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	switch {
	case err != nil:
		return err
	case !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid():
		return fmt.Errorf("%s is not a folder of this user: remove it", dir)
	case info.Mode().Perm() != mode:
		return os.Chmod(dir, mode)
	}
	return nil
}

// Empty returns a folder that has nothing in it.
func (b Base) Empty() string { return filepath.Join(string(b), emptyDir) }

// Claim returns a node's folder, open and locked. It waits for the watchdog of
// that node's last run to finish.
func (b Base) Claim(node string) (*os.File, error) {
	dir := filepath.Join(string(b), node)
	for {
		if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
			return nil, err
		}
		if lock, err := lockDir(dir, unix.LOCK_EX); !errors.Is(err, os.ErrNotExist) {
			return lock, err
		}
	}
}

// Sweep releases what nodes left behind that died together with their watchdogs.
func (b Base) Sweep() error {
	entries, err := os.ReadDir(string(b))
	errs := []error{err}
	for _, entry := range entries {
		if entry.Name() == emptyDir {
			continue
		}
		if lock, err := TryLock(filepath.Join(string(b), entry.Name())); err == nil {
			_, err := Secure(lock.Name())
			errs = append(errs, err)
			lock.Close()
		}
	}
	return errors.Join(errs...)
}

// TryLock locks a node's folder, unless a server or a watchdog has it.
func TryLock(dir string) (*os.File, error) { return lockDir(dir, unix.LOCK_EX|unix.LOCK_NB) }

func lockDir(dir string, how int) (*os.File, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(lock.Fd()), how)
	}
	if err == nil {
		// The last holder may have removed the folder.
		held, _ := lock.Stat()
		if named, _ := os.Stat(dir); !os.SameFile(held, named) {
			err = os.ErrNotExist
		}
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// Secure sees to it that no guest of a node without a server runs. It freezes
// those that are kept, destroys the rest, and returns how many remain. The
// caller holds the folder's lock.
func Secure(nodeDir string) (frozen int, err error) {
	if frozen, err = SecureAll(List(nodeDir)); frozen == 0 && err == nil {
		err = os.RemoveAll(nodeDir)
	}
	return frozen, err
}

// SecureAll is Secure for some of a node's footprints.
func SecureAll(footprints []*Footprint) (frozen int, err error) {
	var doomed []*Footprint
	for _, f := range footprints {
		if _, kept := f.Kept(); kept && f.alive() && f.Cgroup.Freeze() == nil {
			frozen++
		} else {
			doomed = append(doomed, f)
		}
	}
	// Stop them all before waiting for any.
	for _, f := range doomed {
		if p, err := f.Process(); err == nil {
			p.Kill()
			p.Close()
		}
	}
	for _, f := range doomed {
		err = errors.Join(err, f.Destroy())
	}
	return frozen, err
}

func (f *Footprint) alive() bool {
	p, err := f.Process()
	if err == nil {
		p.Close()
	}
	return err == nil
}
