// Package volume keeps a tree of files under a quota, for several processes at
// once: the server, and the file server of each sandbox that mounts it.
//
// On the host a volume holds only plain files and folders of one user. The
// guest's owners and modes are in an extended attribute, and its symbolic links
// are files that hold their targets. So there is no link for the host to follow,
// and every path is opened one name at a time, without following any.
//
// Every change is made under a lock on the ledger, which has the limits and
// what is used of them. Errors about files are bare errnos.
package volume

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/durable"
)

const (
	ledgerFile = "ledger"
	filesDir   = "files"
	// trashDir holds files that have no name but are open, by inode number. They still count.
	trashDir = "trash"

	openFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
)

// The owner of what nobody has given one: the default user of the built-in templates.
const (
	DefaultUID = 1000
	DefaultGID = 1000
)

// ErrNoAttributes means that the host's file system cannot hold a volume.
var ErrNoAttributes = errors.New("the file system has no extended attributes")

// Volume is one process's handle on a volume.
type Volume struct {
	// Patience bounds the wait for the lock, after which a change fails with EBUSY. Zero is no bound.
	Patience time.Duration
	// Descriptors, if not zero, is /proc/self/fd, for a process that has no /proc.
	Descriptors int

	files, trash, ledger int
	// Who owns its files on the host.
	uid, gid int
	// mu comes before the lock on the ledger, which does not keep threads apart.
	mu sync.Mutex
}

// Create makes an empty volume, whose files on the host belong to uid and gid.
func Create(dir string, limits Limits, uid, gid int) (err error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			os.RemoveAll(dir)
		}
	}()
	files, trash, ledgerPath := filepath.Join(dir, filesDir), filepath.Join(dir, trashDir), filepath.Join(dir, ledgerFile)
	empty := ledger{Version: formatVersion, State: State{Limits: limits}}
	if err := errors.Join(os.Mkdir(files, 0o700), os.Mkdir(trash, 0o700), os.WriteFile(ledgerPath, empty.encode(), 0o600)); err != nil {
		return err
	}
	// Open to all, since an image's user need not be the default one.
	err = unix.Setxattr(files, attribute, Attrs{unix.S_IFDIR | 0o777, DefaultUID, DefaultGID}.encode(), 0)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return ErrNoAttributes
	}
	for _, path := range []string{files, trash, ledgerPath, dir} {
		err = errors.Join(err, os.Lchown(path, uid, gid), durable.Sync(path))
	}
	return errors.Join(err, durable.Sync(filepath.Dir(dir)))
}

// Open opens a volume. On a read-only mount of the host, it can only be read.
func Open(dir string) (*Volume, error) {
	v := new(Volume)
	var errs [3]error
	v.files, errs[0] = unix.Open(filepath.Join(dir, filesDir), openFlags|unix.O_DIRECTORY, 0)
	v.trash, errs[1] = unix.Open(filepath.Join(dir, trashDir), openFlags|unix.O_DIRECTORY, 0)
	if v.ledger, errs[2] = unix.Open(filepath.Join(dir, ledgerFile), openFlags|unix.O_RDWR, 0); errors.Is(errs[2], unix.EROFS) {
		v.ledger, errs[2] = unix.Open(filepath.Join(dir, ledgerFile), openFlags, 0)
	}
	var stat unix.Stat_t
	err := errors.Join(errs[:]...)
	if err == nil {
		err = unix.Fstat(v.files, &stat)
	}
	if err != nil {
		v.Close()
		return nil, fmt.Errorf("opening the volume %s: %v", dir, err) //nolint:errorlint // its errno is not about a caller's file
	}
	v.uid, v.gid = int(stat.Uid), int(stat.Gid)
	return v, nil
}

// Close releases the handle. Close its files first.
func (v *Volume) Close() {
	for _, fd := range []int{v.files, v.trash, v.ledger} {
		if fd >= 0 {
			unix.Close(fd)
		}
	}
}

// Root opens the top folder.
func (v *Volume) Root() (*File, error) { return v.open(v.files, ".") }

// Destroy removes a volume, or what is left of one.
func Destroy(dir string) error {
	fd, err := unix.Open(dir, openFlags|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	err = walk(fd, func(parent int, name string, stat *unix.Stat_t) error {
		if isDir(stat) {
			return unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		}
		return unix.Unlinkat(parent, name, 0)
	})
	if err != nil {
		return err
	}
	return os.Remove(dir)
}
