package guest

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

func (a *agent) listDir(stream *wire.Stream, request wire.ListDir) error {
	return a.withPath(request.Path, func(_ account, dir string) error {
		if err := requireDir(dir); err != nil {
			return err
		}
		return newDescriber().walk(stream, dir, max(request.Depth, 1))
	})
}

func requireDir(name string) error {
	info, err := os.Stat(name)
	if err == nil && !info.IsDir() {
		return wire.Errorf(wire.CodeInvalid, "path %q is not a directory", name)
	}
	return err
}

// describer makes entries, and remembers the names of the owners that it meets.
type describer struct{ users, groups map[uint32]string }

func newDescriber() describer { return describer{map[uint32]string{}, map[uint32]string{}} }

func (d describer) walk(stream *wire.Stream, dir string, depth int) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		entry, err := d.describe(path.Join(dir, file.Name()))
		if err == nil {
			err = stream.QueueJSON(wire.KindEntry, entry)
		}
		if err == nil && file.IsDir() && depth > 1 {
			err = d.walk(stream, entry.Path, depth-1)
		}
		// What vanishes meanwhile, or may not be entered, does not fail the rest.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

func (d describer) describe(name string) (wire.Entry, error) {
	info, err := os.Lstat(name)
	if err != nil {
		return wire.Entry{}, err
	}
	owner := info.Sys().(*syscall.Stat_t)
	entry := wire.Entry{
		Path: name, Size: info.Size(), Permissions: info.Mode().String(), Modified: info.ModTime(),
		Owner: nameOf(d.users, owner.Uid, userName), Group: nameOf(d.groups, owner.Gid, groupName),
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		if entry.LinkTarget, err = filepath.EvalSymlinks(name); err != nil {
			entry.LinkTarget, _ = os.Readlink(name) // it dangles
		}
		target, err := os.Stat(name)
		if entry.Dangling = err != nil; err == nil {
			info = target
		}
	}
	entry.Metadata = readMetadata(name)
	entry.Dir, entry.Mode = info.IsDir(), uint32(info.Mode().Perm())
	return entry, nil
}

func nameOf(known map[uint32]string, id uint32, lookup func(string) string) string {
	if _, ok := known[id]; !ok {
		known[id] = lookup(strconv.FormatUint(uint64(id), 10))
	}
	return known[id]
}

func userName(id string) string {
	if found, err := user.LookupId(id); err == nil {
		return found.Username
	}
	return id
}

func groupName(id string) string {
	if found, err := user.LookupGroupId(id); err == nil {
		return found.Name
	}
	return id
}
