package sink

import (
	"path"
	"strings"

	"gvisor.dev/gvisor/pkg/abi/linux"
	"gvisor.dev/gvisor/pkg/errors/linuxerr"
	"gvisor.dev/gvisor/pkg/fspath"
	"gvisor.dev/gvisor/pkg/hostarch"
	"gvisor.dev/gvisor/pkg/sentry/vfs"
)

// operand says which of a call's arguments name a file. A negative index is one that it lacks.
type operand struct {
	dir, path int
	// follow is set if the call follows a final link, and literal if the text is no path.
	follow, literal bool
}

var none = operand{dir: -1, path: -1}

func cwd(path int) operand      { return operand{dir: -1, path: path} }
func at(dir int) operand        { return operand{dir: dir, path: dir + 1} }
func descriptor(fd int) operand { return operand{dir: fd, path: -1} }
func text(arg int) operand      { return operand{dir: -1, path: arg, literal: true} }
func (o operand) followed() operand {
	o.follow = true
	return o
}

func (c call) text(arg int) string {
	if arg < 0 {
		return ""
	}
	text, _ := c.CopyInString(hostarch.Addr(c.args[arg]), linux.PATH_MAX) // as much as it could read
	return text
}

func (c call) directory(o operand) int32 {
	if o.dir < 0 {
		return linux.AT_FDCWD
	}
	return int32(c.args[o.dir])
}

func (c call) resolve(o operand) string {
	if o.literal || o == none {
		return c.text(o.path)
	}
	return c.absolute(c.directory(o), c.text(o.path), o.follow)
}

// absolute resolves the links in a path, as far as its folder exists.
func (c call) absolute(dirFD int32, name string, follow bool) string {
	named := func(name string) (resolved string) {
		c.lookUp(dirFD, name, func(_ *vfs.PathOperation, found vfs.VirtualDentry) { resolved = c.pathOf(found) })
		return resolved
	}
	if follow || name == "" {
		if resolved := named(name); resolved != "" {
			return resolved
		}
	}
	if trimmed := strings.TrimRight(name, "/"); trimmed != "" {
		name = trimmed
	}
	dir, base := path.Split(name)
	if resolved := named(dir); resolved != "" {
		return path.Join(resolved, base)
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(named(""), name)
}

// lookUp calls use with the file that a path leads to, if there is one.
func (c call) lookUp(dirFD int32, name string, use func(*vfs.PathOperation, vfs.VirtualDentry)) {
	operation := vfs.PathOperation{Root: c.FSContext().RootDirectory(), Path: fspath.Parse(name), FollowFinalSymlink: true}
	defer operation.Root.DecRef(c.Task)
	switch {
	case operation.Path.Absolute:
		operation.Start = operation.Root
	case dirFD == linux.AT_FDCWD:
		operation.Start = c.FSContext().WorkingDirectory()
		defer operation.Start.DecRef(c.Task)
	default:
		dir := c.GetFile(dirFD)
		if dir == nil {
			return
		}
		defer dir.DecRef(c.Task)
		operation.Start = dir.VirtualDentry()
	}
	if !operation.Path.HasComponents() {
		use(&operation, operation.Start)
	} else if found, err := c.Kernel().VFS().GetDentryAt(c.Task, c.Credentials(), &operation, &vfs.GetDentryOptions{}); err == nil {
		defer found.DecRef(c.Task)
		use(&operation, found)
	}
}

// pathOf starts from the sandbox's root, whatever chroot the task has made.
func (c call) pathOf(file vfs.VirtualDentry) string {
	root := c.MountNamespace().Root(c.Task)
	defer root.DecRef(c.Task)
	name, _ := c.Kernel().VFS().PathnameWithDeleted(c.Task, root, file) // an empty one has the caller look further
	return name
}

func (c call) workingDirectory() string { return c.absolute(linux.AT_FDCWD, "", false) }

// describeFile returns an open file's path, and whether it is a device, a pipe or a socket.
func (c call) describeFile(fd int32) (name string, stream bool) {
	file := c.GetFile(fd)
	if file == nil {
		return "", false
	}
	defer file.DecRef(c.Task)
	stat, err := file.Stat(c.Task, vfs.StatOptions{Mask: linux.STATX_TYPE, Sync: linux.AT_STATX_DONT_SYNC})
	if kind := stat.Mode & linux.S_IFMT; err == nil && (kind == linux.S_IFCHR || kind == linux.S_IFIFO || kind == linux.S_IFSOCK) {
		return "", true
	}
	return c.pathOf(file.VirtualDentry()), false
}

func (c call) forbidsExec(program operand) (forbidden bool) {
	c.lookUp(c.directory(program), c.text(program.path), func(operation *vfs.PathOperation, found vfs.VirtualDentry) {
		forbidden = found.Mount().MountFlags()&linux.ST_NOEXEC != 0 ||
			linuxerr.Equals(linuxerr.EACCES, c.Kernel().VFS().AccessAt(c.Task, c.Credentials(), vfs.MayExec, operation))
	})
	return forbidden
}

// isJobKeeping reports whether the guest agent works on its own cgroups, as it does for every command.
func (c call) isJobKeeping(file operand) bool {
	if file.dir < 0 || c.directory(file) == linux.AT_FDCWD || !c.byAgent() || path.IsAbs(c.text(file.path)) {
		return false
	}
	dir := c.GetFile(c.directory(file))
	if dir == nil {
		return false
	}
	defer dir.DecRef(c.Task)
	return strings.HasPrefix(dir.Mount().Filesystem().FilesystemType().Name(), "cgroup")
}
