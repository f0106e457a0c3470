package linux

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Supported reports whether sandboxes can run on this system.
const Supported = true

// As in package unix.
const (
	DontNeed          = unix.FADV_DONTNEED
	GetOFDLock        = unix.F_OFD_GETLK
	SetOFDLock        = unix.F_OFD_SETLK
	RenameExchange    = unix.RENAME_EXCHANGE
	RenameNoReplace   = unix.RENAME_NOREPLACE
	MemfdCloseOnExec  = unix.MFD_CLOEXEC
	PidfdNonblock     = unix.PIDFD_NONBLOCK
	SocketCloseOnExec = unix.SOCK_CLOEXEC
)

// As in package unix.
var (
	Fadvise     = unix.Fadvise
	Fallocate   = unix.Fallocate
	Getdents    = unix.Getdents
	MemfdCreate = unix.MemfdCreate
	PidfdOpen   = unix.PidfdOpen
	Renameat2   = unix.Renameat2
)

// PidfdSignal sends a signal to the process of a pidfd.
func PidfdSignal(fd int, signal unix.Signal) error { return unix.PidfdSendSignal(fd, signal, nil, 0) }

// SetFileTimes is futimens.
func SetFileTimes(fd int, times [2]unix.Timespec) error {
	if _, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
