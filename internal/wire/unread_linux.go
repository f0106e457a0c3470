package wire

import (
	"syscall"

	"golang.org/x/sys/unix"
)

func unreadBytes(conn syscall.Conn) (unread int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { unread, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) }) // a closed socket has none
	}
	return unread
}
