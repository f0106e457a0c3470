package guest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	maxWatchedDirs = 32768
	watchMask      = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE |
		unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR
)

var errChangesLost = wire.Errorf(wire.CodeExhausted,
	"the watch has ended, since more than %d changes were waiting to be read: read them sooner, or watch less", wire.MaxChanges)

// watch collects a folder's changes. It always reads them at once, because
// gVisor's own queue has no limit.
type watch struct {
	request wire.Watch
	root    string
	// act runs a step with the rights of the user who asked.
	act     func(step func() error) error
	inotify *os.File
	// ready is signalled when there is something to take.
	ready chan struct{}

	mu      sync.Mutex // orders reads, and guards the fields below
	dirs    map[int32]string
	changes []wire.Change
	failure error
}

func startWatch(request wire.Watch, root string, act func(func() error) error) (*watch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	w := &watch{request: request, root: root, act: act, inotify: pollable(fd), ready: make(chan struct{}, 1), dirs: map[int32]string{}}
	if err := act(func() error { return w.addTree(fd, ".", nil) }); err != nil {
		w.close()
		return nil, err
	}
	go func() {
		defer w.close()
		raw, _ := w.inotify.SyscallConn() // fails only for a nil file
		_ = raw.Read(func(fd uintptr) (ended bool) { return w.collect(int(fd)) != nil })
	}()
	return w, nil
}

func (w *watch) close() { w.inotify.Close() }

// addTree watches a folder and, if asked, those below. It tells found of each file in them.
func (w *watch) addTree(fd int, dir string, found func(name string)) error {
	if len(w.dirs) >= maxWatchedDirs {
		return wire.Errorf(wire.CodeExhausted, "a watch covers at most %d directories: watch one further down", maxWatchedDirs)
	}
	var mask uint32 = watchMask
	if dir != "." {
		mask |= unix.IN_DONT_FOLLOW
	}
	// gVisor would let a folder be watched by one who may not read it.
	folder, err := os.OpenFile(path.Join(w.root, dir), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	folder.Close()
	descriptor, err := unix.InotifyAddWatch(fd, path.Join(w.root, dir), mask)
	if err != nil {
		return &fs.PathError{Op: "watch", Path: path.Join(w.root, dir), Err: err}
	}
	if w.dirs[int32(descriptor)] = dir; !w.request.Recursive {
		return nil
	}
	files, err := os.ReadDir(path.Join(w.root, dir))
	for i := 0; err == nil && i < len(files); i++ {
		name := path.Join(dir, files[i].Name())
		if found != nil {
			found(name)
		}
		if files[i].IsDir() {
			err = unlessUnreachable(w.addTree(fd, name, found))
		}
	}
	return err
}

// unlessUnreachable drops the error of a folder that has gone meanwhile, or may not be entered.
func unlessUnreachable(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return err
}

func (w *watch) dropTree(fd int, top string) {
	for descriptor, dir := range w.dirs {
		if dir == top || strings.HasPrefix(dir, top+"/") {
			_, _ = unix.InotifyRmWatch(fd, uint32(descriptor)) // it may have gone by itself
			delete(w.dirs, descriptor)
		}
	}
}

// collect reads all that the kernel has queued, and returns what has ended the watch.
func (w *watch) collect(fd int) error {
	buffer := readBuffers.Get().(*[60 << 10]byte)
	defer readBuffers.Put(buffer)
	for {
		if more, failure := w.collectBatch(fd, buffer[:]); !more {
			return failure
		}
	}
}

func (w *watch) collectBatch(fd int, buffer []byte) (more bool, failure error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, _ := quietIO(unix.SYS_READ, fd, buffer)
	if n <= 0 || w.failure != nil {
		return false, w.failure
	}
	err := w.act(func() (err error) {
		names := newDescriber()
		for events := buffer[:n]; err == nil && len(events) > 0; {
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
			name := string(bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00"))
			err = w.handle(fd, names, int32(binary.NativeEndian.Uint32(events)), binary.NativeEndian.Uint32(events[4:]), name)
			events = events[end:]
		}
		return err
	})
	if w.failure == nil {
		w.failure = err
	}
	select {
	case w.ready <- struct{}{}:
	default:
	}
	return w.failure == nil, w.failure
}

func (w *watch) handle(fd int, names describer, descriptor int32, mask uint32, name string) error {
	dir, known := w.dirs[descriptor]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return errChangesLost
	case mask&unix.IN_IGNORED != 0:
		delete(w.dirs, descriptor)
		return nil
	case !known || name == "" && dir != ".": // its parent reports a folder's own changes
		return nil
	}
	name = path.Join(dir, name)
	w.add(names, name, changeTypeOf(mask))
	if !w.request.Recursive || mask&unix.IN_ISDIR == 0 {
		return nil
	}
	switch {
	case mask&unix.IN_MOVED_FROM != 0:
		w.dropTree(fd, name)
	case mask&unix.IN_MOVED_TO != 0:
		return unlessUnreachable(w.addTree(fd, name, nil))
	case mask&unix.IN_CREATE != 0:
		// What was made in it before it was watched would otherwise be missed.
		return unlessUnreachable(w.addTree(fd, name, func(name string) { w.add(names, name, wire.ChangeCreate) }))
	}
	return nil
}

func changeTypeOf(mask uint32) wire.ChangeType {
	switch {
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		return wire.ChangeCreate
	case mask&(unix.IN_DELETE|unix.IN_DELETE_SELF|unix.IN_UNMOUNT) != 0:
		return wire.ChangeRemove
	case mask&(unix.IN_MOVED_FROM|unix.IN_MOVE_SELF) != 0:
		return wire.ChangeRename
	case mask&unix.IN_MODIFY != 0:
		return wire.ChangeWrite
	}
	return wire.ChangeChmod
}

// add merges a change with the one before if they are alike.
func (w *watch) add(names describer, name string, kind wire.ChangeType) {
	if last := len(w.changes) - 1; last >= 0 && w.changes[last].Name == name && w.changes[last].Type == kind {
		w.changes = w.changes[:last]
	}
	if len(w.changes) == wire.MaxChanges {
		w.failure = errChangesLost
		return
	}
	change := wire.Change{Name: name, Type: kind}
	if w.request.Describe && kind != wire.ChangeRemove && kind != wire.ChangeRename {
		if entry, err := names.describe(path.Join(w.root, name)); err == nil {
			change.Entry = &entry
		}
	}
	w.changes = append(w.changes, change)
}

// take returns the changes up to now. It reports the watch's end once none is left.
func (w *watch) take() ([]wire.Change, error) {
	_ = withDescriptor(w.inotify, w.collect) // a failure is kept
	w.mu.Lock()
	defer w.mu.Unlock()
	changes := w.changes
	if w.changes = nil; len(changes) > 0 {
		return changes, nil
	}
	return nil, w.failure
}
