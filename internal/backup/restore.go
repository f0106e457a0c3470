package backup

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Owner is whose the files of volumes are on this host.
type Owner struct{ UID, GID int }

// restorer fills a directory that was empty.
type restorer struct {
	root    *os.Root
	volumes Owner
	// open has the folders that are still being filled, outermost first. Each gets its time when it is left.
	open   []openFolder
	buffer []byte
}

type openFolder struct {
	name     string
	modified time.Time
}

// Restore fills an empty data directory from an archive. After an error the directory is as it was. If the process
// is killed, a mark stays, which keeps Caisson from using the directory and lets the next restore start afresh.
func Restore(ctx context.Context, from io.Reader, dirs home.Dirs, volumes Owner) (summary Summary, err error) {
	_, missing := os.Stat(dirs.Data)
	if err := os.MkdirAll(dirs.Data, 0o700); err != nil {
		return summary, err
	}
	root, err := os.OpenRoot(dirs.Data)
	if err != nil {
		return summary, err
	}
	defer root.Close()
	top, err := root.Open(".")
	if err != nil {
		return summary, err
	}
	defer top.Close()
	r := &restorer{root: root, volumes: volumes, buffer: make([]byte, 64<<10)}
	if err := r.claim(top); err != nil {
		return summary, err
	}
	if summary, err = read(ctx, from, r.add); err == nil {
		err = errors.Join(r.leaveFolders(""), adopt(ctx, dirs))
	}
	if err == nil {
		err = errors.Join(top.Chmod(0o700), unix.Syncfs(int(top.Fd())))
	}
	if err != nil {
		if left := r.empty(); left != nil {
			return summary, errors.Join(err, left)
		}
	}
	if err = errors.Join(err, root.Remove(home.RestoringFile), top.Sync()); err != nil && missing != nil {
		_ = os.Remove(dirs.Data) // it is empty
	}
	return summary, err
}

func (r *restorer) contents() ([]string, error) {
	top, err := r.root.Open(".")
	if err != nil {
		return nil, err
	}
	defer top.Close()
	names, err := top.Readdirnames(-1)
	return slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" || name == home.RestoringFile }), err
}

func (r *restorer) claim(top *os.File) error {
	if unix.Flock(int(top.Fd()), unix.LOCK_EX|unix.LOCK_NB) == unix.EWOULDBLOCK { //nolint:errorlint // it is a bare errno
		return fmt.Errorf("another restore is filling %s", r.root.Name())
	}
	if _, err := r.root.Lstat(home.RestoringFile); err == nil {
		return r.empty()
	}
	switch names, err := r.contents(); {
	case err != nil:
		return err
	case len(names) > 0:
		return fmt.Errorf("%s is not empty, and a restore replaces nothing: move it aside, or pass another --data", r.root.Name())
	}
	if err := r.root.WriteFile(home.RestoringFile, nil, 0o600); err != nil {
		return err
	}
	return top.Sync()
}

// empty leaves the mark.
func (r *restorer) empty() error {
	names, err := r.contents()
	for _, name := range names {
		err = errors.Join(err, r.root.RemoveAll(name))
	}
	return err
}

// adopt refuses a database from a newer Caisson. The copy gets a node of its own, or on the
// original's host it would take the original's running sandboxes for leftovers of its own.
func adopt(ctx context.Context, dirs home.Dirs) error {
	if _, err := os.Stat(dirs.Database()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	records, err := store.Open(ctx, dirs.Database())
	if err != nil {
		return err
	}
	var id [6]byte
	rand.Read(id[:])
	return errors.Join(records.RenameNode(ctx, fmt.Sprintf("%x", id)), records.Close())
}

func (r *restorer) add(name string, header *tar.Header, content io.Reader) error {
	err := r.leaveFolders(name)
	if err == nil {
		err = r.create(name, header, content)
	}
	switch {
	case err == nil || errors.Is(err, ErrDamaged):
		return err
	case errors.Is(err, fs.ErrExist), errors.Is(err, unix.ENOTDIR):
		return damaged("it has %.256q, or a folder above that, twice", name)
	case errors.Is(err, unix.EOPNOTSUPP):
		return fmt.Errorf("volumes need a file system with extended attributes, which that of %s lacks", r.root.Name())
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err // without its path, which may be long
	}
	return fmt.Errorf("restoring %.256q: %w", name, err)
}

func (r *restorer) leaveFolders(next string) error {
	for len(r.open) > 0 {
		last := r.open[len(r.open)-1]
		if strings.HasPrefix(next, last.name+"/") {
			break
		}
		if err := r.root.Chtimes(last.name, time.Time{}, last.modified); err != nil {
			return err
		}
		r.open = r.open[:len(r.open)-1]
	}
	return nil
}

func (r *restorer) create(name string, header *tar.Header, content io.Reader) (err error) {
	mode, flags, folder := fs.FileMode(header.Mode).Perm(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, path.Dir(name)
	if header.Typeflag == tar.TypeDir {
		mode, flags, folder = mode|0o700, os.O_RDONLY, name
		r.open = append(r.open, openFolder{name, header.ModTime})
	}
	if err := r.root.MkdirAll(folder, 0o700); err != nil {
		return err
	}
	file, err := r.root.OpenFile(name, flags, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if header.Typeflag == tar.TypeReg {
		if err := r.fill(file, content); err != nil {
			return err
		}
	}
	for attribute, value := range attributesOf(header) {
		if err := unix.Fsetxattr(int(file.Fd()), attribute, []byte(value), 0); err != nil {
			return err
		}
	}
	if strings.HasPrefix(name, volumesDir+"/") {
		err = file.Chown(r.volumes.UID, r.volumes.GID)
	}
	return errors.Join(err, file.Chmod(mode), r.root.Chtimes(name, time.Time{}, header.ModTime))
}

// fill leaves holes for runs of zeros, so that a sparse file takes no more room than it did.
func (r *restorer) fill(file *os.File, content io.Reader) error {
	for size := int64(0); ; {
		n, err := io.ReadFull(content, r.buffer)
		if block := r.buffer[:n]; bytes.Count(block, []byte{0}) < n {
			if _, err := file.WriteAt(block, size); err != nil {
				return err
			}
		}
		if size += int64(n); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) { // an archive that is cut short gives neither
			return file.Truncate(size)
		} else if err != nil {
			return err
		}
	}
}
