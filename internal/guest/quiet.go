package guest

import (
	"cmp"
	"errors"
	"io"
	"os"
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
