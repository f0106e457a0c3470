//go:build !linux

package linux

import (
	"errors"

	"golang.org/x/sys/unix"
)

const Supported = false

const (
	GetOFDLock, SetOFDLock                             = -1, -1 // which fcntl refuses
	RenameExchange, RenameNoReplace                    = 0, 0
	MemfdCloseOnExec, PidfdNonblock, SocketCloseOnExec = 0, 0, 0
	DontNeed                                           = 0
)

var errNotLinux = errors.New("this needs Linux")

func Fadvise(int, int64, int64, int) error           { return errNotLinux }
func Fallocate(int, uint32, int64, int64) error      { return errNotLinux }
func Getdents(int, []byte) (int, error)              { return 0, errNotLinux }
func MemfdCreate(string, int) (int, error)           { return -1, errNotLinux }
func PidfdOpen(int, int) (int, error)                { return -1, errNotLinux }
func Renameat2(int, string, int, string, uint) error { return errNotLinux }
func PidfdSignal(int, unix.Signal) error             { return errNotLinux }
func SetFileTimes(int, [2]unix.Timespec) error       { return errNotLinux }
