package cli

import "golang.org/x/sys/unix"

func foregroundGroup(tty int) (int, error) { return unix.IoctlGetInt(tty, unix.TIOCGPGRP) }

// TIOCFLUSH takes FREAD, which has the value of TCIFLUSH.
func discardInput(tty int) error { return unix.IoctlSetPointerInt(tty, unix.TIOCFLUSH, unix.TCIFLUSH) }
