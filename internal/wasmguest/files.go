package wasmguest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wasmguest/disk"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// resolve makes a caller's path absolute. Those that are relative or start with ~ are below the home.
func resolve(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	return within(wire.Home, name)
}

func within(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

func (w *worker) withPath(p wire.Path, operation func(name string) error) error {
	if err := w.checkUser(p.User); err != nil {
		return err
	}
	name := resolve(p.Path)
	if err := operation(name); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// describeAfter is withPath for an operation that replies with the file's entry.
func (w *worker) describeAfter(p wire.Path, operation func(name string) error) (entry wire.Entry, err error) {
	err = w.withPath(p, func(name string) error {
		if err := operation(name); err != nil {
			return err
		}
		info, err := w.disk.Stat(name, false)
		entry = w.describe(name, info)
		return err
	})
	return entry, err
}

func (w *worker) describe(name string, info disk.Info) wire.Entry {
	entry := wire.Entry{
		Path: name, Size: info.Size, Permissions: info.Mode.String(), Modified: info.Modified, Owner: wire.DefaultUser, Group: wire.DefaultUser,
	}
	if info.Target != "" {
		entry.LinkTarget = within(path.Dir(name), info.Target)
		target, err := w.disk.Stat(name, true)
		if entry.Dangling = err != nil; err == nil {
			info = target
		}
	}
	entry.Dir, entry.Mode, entry.Metadata = info.Mode.IsDir(), uint32(info.Mode.Perm()), info.Metadata
	return entry
}

func (w *worker) readFile(stream *wire.Stream, request wire.ReadRange) error {
	return w.withPath(request.Path, func(name string) error {
		file, err := w.disk.Open(name, os.O_RDONLY, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		info := file.Stat()
		if info.Mode.IsDir() {
			return wire.Errorf(wire.CodeInvalid, "path %q is a directory", name)
		}
		entry := wire.Entry{Path: name, Size: info.Size, Mode: uint32(info.Mode.Perm()), Modified: info.Modified, Sized: true}
		if err := stream.SendJSON(wire.KindEntry, entry); err != nil {
			return err
		}
		start, length := request.Within(info.Size)
		rest := &io.LimitedReader{R: io.NewSectionReader(file, start, length), N: length}
		if err := stream.SendAll(rest); err != nil || rest.N == 0 {
			return err
		}
		return wire.Errorf(wire.CodeFailed, "%q became shorter while it was read", name)
	})
}

func (w *worker) writeFile(stream *wire.Stream, request wire.WriteFile) (wire.Entry, error) {
	return w.describeAfter(request.Path, func(name string) error {
		var file *disk.File
		var created bool
		err := stream.ReceiveAll(func(piece []byte) (err error) {
			// Opened only now, so that an upload that fails at once leaves the file as it was.
			if file == nil {
				if file, created, err = w.openForUpload(name, request); err != nil {
					return err
				}
				file.SetMetadata(request.Metadata)
			}
			_, err = file.Write(piece, disk.AtEnd)
			return err
		})
		if file != nil {
			file.Close()
		}
		if err != nil && created {
			_ = w.disk.Remove(name, disk.NoFolder) // half a file would pass for a whole one
		}
		return err
	})
}

func (w *worker) openForUpload(name string, request wire.WriteFile) (file *disk.File, created bool, err error) {
	mode := fs.FileMode(0o644)
	if request.Executable {
		mode = 0o755
	}
	if request.ReadOnly {
		mode &^= 0o222
	}
	if err := w.disk.MkdirAll(path.Dir(name)); err != nil {
		return nil, false, err
	}
	file, err = w.disk.Open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if created = err == nil; errors.Is(err, unix.EEXIST) && !request.ReadOnly {
		file, err = w.disk.Open(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	}
	return file, created, err
}

func (w *worker) listDir(stream *wire.Stream, request wire.ListDir) error {
	return w.withPath(request.Path, func(dir string) error { return w.walk(stream, dir, max(request.Depth, 1)) })
}

func (w *worker) list(dir string) ([]disk.Info, error) {
	folder, err := w.disk.Open(dir, unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.List(), nil
}

func (w *worker) walk(stream *wire.Stream, dir string, depth int) error {
	entries, err := w.list(dir)
	for _, info := range entries {
		name := path.Join(dir, info.Name)
		err := stream.QueueJSON(wire.KindEntry, w.describe(name, info))
		if err == nil && info.Mode.IsDir() && depth > 1 {
			err = w.walk(stream, name, depth-1)
		}
		// What vanishes meanwhile does not fail the rest.
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return err
}

func (w *worker) isDir(name string) bool {
	info, err := w.disk.Stat(name, true)
	return err == nil && info.Mode.IsDir()
}

func (w *worker) makeDir(name string) error {
	if w.isDir(name) {
		return wire.Errorf(wire.CodeExists, "directory %q already exists", name)
	}
	return w.disk.MkdirAll(name)
}

func (w *worker) move(request wire.Move) (wire.Entry, error) {
	err := w.withPath(request.Path, func(from string) error {
		_, err := w.disk.Stat(from, false)
		return err
	})
	if err != nil {
		return wire.Entry{}, err
	}
	return w.describeAfter(wire.Path{Path: request.To}, func(to string) error {
		if err := w.disk.MkdirAll(path.Dir(to)); err != nil {
			return err
		}
		return w.disk.Rename(resolve(request.Path.Path), to)
	})
}

func (w *worker) remove(p wire.Path) error {
	return w.withPath(p, func(name string) error {
		if p.Path == "" || name == "/" {
			return wire.Errorf(wire.CodeInvalid, "name the file or directory to remove; %q would remove %s", p.Path, name)
		}
		if err := w.disk.Remove(name, disk.Anything); !errors.Is(err, unix.ENOENT) {
			return err
		}
		return nil
	})
}
