package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// SharersDir is in a folder of volumes that machines share. Each has a file there, which it keeps locked.
	SharersDir = ".workers"
	// staleSharer is longer than any takes from making its file to locking it.
	staleSharer = time.Hour
)

var (
	// ErrUnseen is for a sharer whose file is not in the folder.
	ErrUnseen = errors.New("its file is not there")
	// ErrUnlocked is for one that has ended, or whose lock does not reach this machine.
	ErrUnlocked = errors.New("its lock is not seen")
)

// Share is one process's part in a folder of volumes that is mounted on several machines.
type Share struct {
	dir  string
	held *os.File
}

// Join checks that a folder can hold volumes of an owner's, and holds a name in it until Close.
func Join(dir, name string, uid, gid int) (*Share, error) {
	s := &Share{dir: filepath.Join(dir, SharersDir)}
	if err := os.Mkdir(s.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	s.removeStale()
	if err := tryVolume(filepath.Join(s.dir, name+".trial"), uid, gid); err != nil {
		return nil, err
	}
	var err error
	if s.held, err = os.OpenFile(filepath.Join(s.dir, name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err != nil {
		return nil, err
	}
	if err = unix.Flock(int(s.held.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		err = s.Sees(name)
	}
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("the file system does not keep locks (flock): %w", err)
	}
	return s, nil
}

// tryVolume does what takes more of a file system than reading and writing.
func tryVolume(dir string, uid, gid int) error {
	err := Create(dir, Limits{Bytes: 1 << 20, Files: 8}, uid, gid)
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("files cannot be given to user %d, as on NFS that squashes root: %w", uid, err)
	}
	if err != nil {
		return err
	}
	defer Destroy(dir) //nolint:errcheck // what stays becomes stale
	if err := CheckOwner(dir, uid); err != nil {
		return err
	}
	v, err := Open(dir)
	if err != nil {
		return err
	}
	defer v.Close()
	var entry Entry
	for _, replace := range []bool{false, true} {
		if entry, err = v.Put("/file", strings.NewReader("trial"), AttrChange{UID: new(uint32(7))}, replace); err != nil {
			return fmt.Errorf("writing a file, which takes locks, renames and hard links: %w", err)
		}
	}
	if entry.UID != 7 {
		return ErrNoAttributes
	}
	if state, err := v.State(); err != nil || state.Used.Files != 1 {
		return errors.Join(errors.New("a file that was replaced is not freed, which takes locks (flock) that end with their descriptor"), err)
	}
	return nil
}

// CheckOwner fails if a volume is missing, or its files are not that user's.
func CheckOwner(dir string, uid int) error {
	info, err := os.Stat(filepath.Join(dir, filesDir))
	if err != nil {
		return err
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != uid {
		return fmt.Errorf("the files of %s belong to user %d, and must be user %d's", dir, owner, uid)
	}
	return nil
}

// Sees proves that whoever holds a name has this very folder, and that its locks hold here.
func (s *Share) Sees(name string) error {
	file, err := os.Open(filepath.Join(s.dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrUnseen
	}
	if err != nil {
		return err
	}
	defer file.Close()
	// Shared, so that two who look at once do not see each other's.
	switch err := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB); {
	case errors.Is(err, unix.EWOULDBLOCK):
		return nil
	case err != nil:
		return err
	}
	return ErrUnlocked
}

func (s *Share) removeStale() {
	entries, _ := os.ReadDir(s.dir) // they only take up room
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > staleSharer && errors.Is(s.Sees(entry.Name()), ErrUnlocked) {
			_ = os.RemoveAll(filepath.Join(s.dir, entry.Name()))
		}
	}
}

// Close leaves the file, so that one who looks for it can tell a sharer that has ended from another folder.
func (s *Share) Close() { s.held.Close() }
