package cli

import "golang.org/x/sys/unix"

func foregroundGroup(tty int) (int, error) {
	group, err := unix.IoctlGetUint32(tty, unix.TIOCGPGRP)
	return int(group), err
}

func discardInput(tty int) error { return unix.IoctlSetInt(tty, unix.TCFLSH, unix.TCIFLUSH) }
