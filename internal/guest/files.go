package guest

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// withPath runs a file operation for the user, on the path as they mean it.
func (a *agent) withPath(p wire.Path, operation func(as account, name string) error) error {
	as, err := a.account(p.User)
	if err != nil {
		return err
	}
	return a.act(as, func() error { return operation(as, as.resolve(cmp.Or(p.Path, a.currentDefaults().dir))) })
}

// describeAfter is withPath for an operation that replies with the file's entry.
func (a *agent) describeAfter(p wire.Path, operation func(as account, name string) error) (entry wire.Entry, err error) {
	err = a.withPath(p, func(as account, name string) error {
		if err := operation(as, name); err != nil {
			return err
		}
		entry, err = newDescriber().describe(name)
		return err
	})
	return entry, err
}

func (a *agent) stat(p wire.Path) (wire.Entry, error) {
	return a.describeAfter(p, func(account, string) error { return nil })
}

// openRegular neither waits for a pipe's other end nor streams a device for ever.
func openRegular(name string, flags int, mode fs.FileMode) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(name, flags|unix.O_NONBLOCK|unix.O_NOCTTY, mode)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = wire.Errorf(wire.CodeInvalid, "path %q is a directory", name)
	case !info.Mode().IsRegular():
		err = wire.Errorf(wire.CodeInvalid, "path %q is not a regular file", name)
	default:
		return file, info, nil
	}
	file.Close()
	return nil, nil, err
}

func (a *agent) readFile(stream *wire.Stream, request wire.ReadRange) error {
	var file *os.File
	var entry wire.Entry
	err := a.withPath(request.Path, func(_ account, name string) (err error) {
		var info fs.FileInfo
		if file, info, err = openRegular(name, os.O_RDONLY, 0); err == nil {
			entry = wire.Entry{Path: name, Size: info.Size(), Mode: uint32(info.Mode().Perm()), Modified: info.ModTime()}
		}
		return err
	})
	if err != nil {
		return err
	}
	defer file.Close()
	entry.Sized = knowsItsSize(file)
	if err := stream.SendJSON(wire.KindEntry, entry); err != nil {
		return err
	}
	if !entry.Sized {
		return stream.SendAll(file)
	}
	start, length := request.Within(entry.Size)
	if _, err := file.Seek(start, io.SeekStart); err != nil {
		return err
	}
	rest := &io.LimitedReader{R: quietFile{file}, N: length}
	if err := stream.SendAll(rest); err != nil || rest.N == 0 {
		return err
	}
	return wire.Errorf(wire.CodeFailed, "%q became shorter while it was read", entry.Path)
}

func knowsItsSize(file *os.File) bool {
	var mount unix.Statfs_t
	return withDescriptor(file, func(fd int) error { return unix.Fstatfs(fd, &mount) }) == nil &&
		mount.Type != unix.PROC_SUPER_MAGIC && mount.Type != unix.SYSFS_MAGIC
}

func (a *agent) writeFile(stream *wire.Stream, request wire.WriteFile) (wire.Entry, error) {
	var file *os.File
	var created bool
	err := stream.ReceiveAll(func(piece []byte) (err error) {
		// Opened only now, so that an upload that fails at once leaves the file as it was.
		if file == nil {
			if file, created, err = a.openForUpload(request); err != nil {
				return err
			}
		}
		return quietFile{file}.writeAll(piece)
	})
	file.Close()
	if err != nil {
		if created {
			_ = a.remove(request.Path) // half a file would pass for a whole one
		}
		return wire.Entry{}, err
	}
	return a.stat(request.Path)
}

// openForUpload may return a file with an error.
func (a *agent) openForUpload(request wire.WriteFile) (file *os.File, created bool, err error) {
	mode := fs.FileMode(0o644)
	if request.Executable {
		mode = 0o755
	}
	err = a.withPath(request.Path, func(as account, name string) (err error) {
		if err := makeDirs(path.Dir(name), as); err != nil {
			return err
		}
		file, _, err = openRegular(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
		if created = err == nil; created {
			if err := file.Chown(as.uid, as.gid); err != nil || len(request.Metadata) == 0 {
				return err
			}
			return replaceMetadata(file, request.Metadata)
		}
		if errors.Is(err, fs.ErrExist) && !request.ReadOnly {
			file, err = reopen(name, mode, request.Metadata)
		}
		return err
	})
	if err == nil && request.ReadOnly {
		err = errors.Join(file.Chown(0, 0), file.Chmod(mode&^0o222))
	}
	return file, created, err
}

// reopen empties a file that exists, unless it cannot take the metadata.
func reopen(name string, mode fs.FileMode, metadata map[string]string) (*os.File, error) {
	flags := os.O_WRONLY | os.O_CREATE
	if len(metadata) == 0 {
		flags |= os.O_TRUNC // spares a copy of the image's version
	}
	file, _, err := openRegular(name, flags, mode)
	if err == nil {
		err = replaceMetadata(file, metadata)
	}
	if err == nil && len(metadata) > 0 {
		err = file.Truncate(0)
	}
	return file, err
}

// makeDirs is mkdir -p, with each new folder given to the user.
func makeDirs(dir string, owner account) error {
	info, err := os.Stat(dir)
	if err == nil && !info.IsDir() {
		return wire.Errorf(wire.CodeInvalid, "path %q is a file, not a directory", dir)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDirs(path.Dir(dir), owner); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		if errors.Is(err, fs.ErrExist) {
			return nil // another call made it
		}
		return err
	}
	return os.Lchown(dir, owner.uid, owner.gid)
}

func (a *agent) makeDir(p wire.Path) (wire.Entry, error) {
	return a.describeAfter(p, func(as account, name string) error {
		if info, err := os.Stat(name); err == nil && info.IsDir() {
			return wire.Errorf(wire.CodeExists, "directory %q already exists", name)
		}
		return makeDirs(name, as)
	})
}

func (a *agent) remove(p wire.Path) error {
	return a.withPath(p, func(_ account, name string) error {
		if p.Path == "" || name == "/" {
			return wire.Errorf(wire.CodeInvalid, "name the file or directory to remove; %q would remove %s", p.Path, name)
		}
		return os.RemoveAll(name)
	})
}
