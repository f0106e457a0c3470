package guest

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An ordinary system call wakes the Go runtime's monitor thread, which then
// polls with a dozen more. In a guest those are a third of a small cell's
// time. Calls that cannot block are therefore made without telling the runtime.

func quietIO(call uintptr, fd int, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), 0, 0, 0)
	if errno == unix.EINTR {
		return quietIO(call, fd, p)
	}
	if errno != 0 {
		return -1, errno
	}
	return int(n), nil
}

func quietCall(call uintptr, fd int, a, b uintptr) {
	_, _, _ = unix.RawSyscall(call, uintptr(fd), a, b)
}

func quietClose(fd int) { quietCall(unix.SYS_CLOSE, fd, 0, 0) }

// quietAt makes a call that takes a folder, a name in it, and a number.
func quietAt(call uintptr, dir int, name string, argument uintptr) (int, error) {
	text, err := unix.BytePtrFromString(name)
	if err != nil {
		return -1, err
	}
	result, _, errno := unix.RawSyscall6(call, uintptr(dir), uintptr(unsafe.Pointer(text)), argument, 0, 0, 0)
	if errno == unix.EINTR {
		return quietAt(call, dir, name, argument)
	}
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}

// quietStat returns the zero value for a file that cannot be reached.
func quietStat(name string) (stat unix.Stat_t) {
	text, err := unix.BytePtrFromString(name)
	for here := unix.AT_FDCWD; err == nil; {
		_, _, errno := unix.RawSyscall6(unix.SYS_NEWFSTATAT, uintptr(here), uintptr(unsafe.Pointer(text)), uintptr(unsafe.Pointer(&stat)), 0, 0, 0)
		if errno != unix.EINTR {
			break
		}
	}
	return stat
}

// pendingBytes returns how much a pipe holds.
func pendingBytes(fd uintptr) int {
	var pending int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, fd, unix.TIOCINQ, uintptr(unsafe.Pointer(&pending))) // else it stays zero
	return int(pending)
}

// quietSocket is a non-blocking socket whose reads and writes are quiet.
type quietSocket struct {
	file *os.File
	raw  syscall.RawConn
}

func newQuietSocket(fd int) quietSocket {
	file := pollable(fd)
	raw, _ := file.SyscallConn() // fails only for a nil file
	return quietSocket{file, raw}
}

func mustWait(err error) bool { return errors.Is(err, unix.EAGAIN) }

func (s quietSocket) Read(p []byte) (n int, err error) {
	closed := s.raw.Read(func(fd uintptr) bool {
		n, err = quietIO(unix.SYS_READ, int(fd), p)
		return !mustWait(err)
	})
	if n == 0 && closed == nil && len(p) > 0 {
		return 0, io.EOF
	}
	return max(n, 0), cmp.Or(closed, err)
}

// eagerSocket lets what a read has brought be acted on, before the next one finds that there is no more.
type eagerSocket struct {
	quietSocket
	// reads counts them, and drained says that the last left room.
	reads   int
	drained bool
}

func (s *eagerSocket) Read(p []byte) (int, error) {
	if s.drained {
		runtime.Gosched()
	}
	n, err := s.quietSocket.Read(p)
	s.reads, s.drained = s.reads+1, n < len(p)
	return n, err
}

func (s quietSocket) Write(p []byte) (written int, err error) {
	closed := s.raw.Write(func(fd uintptr) bool {
		for err = nil; err == nil && written < len(p); {
			var n int
			n, err = quietIO(unix.SYS_WRITE, int(fd), p[written:])
			written += max(n, 0)
		}
		return !mustWait(err)
	})
	return written, cmp.Or(closed, err)
}

func (s quietSocket) Close() error { return s.file.Close() }

// quietFile is a regular file whose reads and writes are quiet. They may wait
// for the disk, but for no other process.
type quietFile struct{ *os.File }

func (f quietFile) Read(p []byte) (n int, err error) {
	err = withDescriptor(f.File, func(fd int) (err error) {
		n, err = quietIO(unix.SYS_READ, fd, p)
		return err
	})
	if err != nil {
		return 0, &os.PathError{Op: "read", Path: f.Name(), Err: err}
	}
	if n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (f quietFile) writeAll(p []byte) error {
	return withDescriptor(f.File, func(fd int) error {
		for len(p) > 0 {
			n, err := quietIO(unix.SYS_WRITE, fd, p)
			if n <= 0 {
				return &os.PathError{Op: "write", Path: f.Name(), Err: cmp.Or(err, io.ErrShortWrite)}
			}
			p = p[n:]
		}
		return nil
	})
}

// withDescriptor avoids File.Fd, which races with Close.
func withDescriptor(file *os.File, use func(fd int) error) (err error) {
	raw, _ := file.SyscallConn() // fails only for a nil file
	if raw.Control(func(fd uintptr) { err = use(int(fd)) }) != nil {
		return os.ErrClosed
	}
	return err
}
