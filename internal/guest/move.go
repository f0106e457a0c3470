package guest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// moveAcrossMounts does what mv does where rename cannot, as from /tmp to the
// home. The source goes only when the whole copy is in place.
func moveAcrossMounts(from, to string) error {
	staging, err := os.MkdirTemp(path.Dir(to), ".move-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	copied := path.Join(staging, "copy")
	if err := copyTree(from, copied); err != nil {
		return err
	}
	if err := os.Rename(copied, to); err != nil {
		return err
	}
	return os.RemoveAll(from)
}

func copyTree(from, to string) error {
	info, err := os.Lstat(from)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return errors.Join(os.Symlink(target, to), os.Lchown(to, int(owner.Uid), int(owner.Gid)))
	case info.IsDir():
		err = copyDir(from, to)
	case info.Mode().IsRegular():
		err = copyFile(from, to)
	default:
		err = wire.Errorf(wire.CodeInvalid, "%q is a special file, which cannot move to another file system", from)
	}
	if err != nil {
		return err
	}
	// As with mv, one who may not give a file away keeps it.
	_ = os.Lchown(to, int(owner.Uid), int(owner.Gid))
	return errors.Join(os.Chmod(to, info.Mode()), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

func copyDir(from, to string) error {
	entries, err := os.ReadDir(from)
	if err == nil {
		err = os.Mkdir(to, 0o700)
	}
	for i := 0; err == nil && i < len(entries); i++ {
		err = copyTree(path.Join(from, entries[i].Name()), path.Join(to, entries[i].Name()))
	}
	return err
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	if metadata := readMetadata(from); err == nil && metadata != nil {
		err = replaceMetadata(target, metadata)
	}
	return errors.Join(err, target.Close())
}

func (a *agent) move(request wire.Move) (wire.Entry, error) {
	return a.describeAfter(wire.Path{Path: request.To, User: request.User}, func(as account, to string) error {
		from := as.resolve(request.Path.Path)
		if _, err := os.Lstat(from); err != nil {
			return err
		}
		if err := makeDirs(path.Dir(to), as); err != nil {
			return err
		}
		err := os.Rename(from, to)
		if errors.Is(err, unix.EXDEV) {
			return moveAcrossMounts(from, to)
		}
		return err
	})
}
