package guest

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/wire"
)

// terminalBuffer is more than a terminal holds of unread output.
const terminalBuffer = 256 << 10

// spawnOnTerminal starts a child as the session leader of a new terminal, and
// returns the terminal's keyboard.
func (a *agent) spawnOnTerminal(l launch, size wire.TerminalSize) (_ *child, keyboard *os.File, err error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("opening a terminal: %w", err)
	}
	keyboard = pollable(master)
	if l.stdin, err = openReplica(master, l.as); err == nil {
		defer unix.Close(l.stdin)
		err = resize(keyboard, size)
	}
	// The screen has a descriptor of its own, since it outlives the keyboard.
	var screen int
	if err == nil {
		screen, err = unix.FcntlInt(uintptr(master), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		keyboard.Close()
		return nil, nil, fmt.Errorf("opening a terminal: %w", err)
	}
	l.screen = pollable(screen)
	if l.env["TERM"] == "" {
		l.env["TERM"] = "xterm"
	}
	c, err := a.spawn(l)
	if err != nil {
		keyboard.Close()
		l.screen.Close()
		return nil, nil, err
	}
	return c, keyboard, nil
}

func openReplica(master int, owner account) (int, error) {
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return -1, err
	}
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return -1, err
	}
	name := fmt.Sprint("/dev/pts/", number)
	_ = unix.Chown(name, owner.uid, owner.gid) // only opening it by name needs this
	return unix.Open(name, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
}

func resize(terminal *os.File, size wire.TerminalSize) error {
	return withDescriptor(terminal, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: size.Cols, Row: size.Rows})
	})
}

// typeInto drops unread input at a key that sends a signal, as Linux does.
// gVisor would leave Ctrl-C waiting behind a line that nothing reads.
func typeInto(ctx context.Context, keyboard *os.File, keys []byte) error {
	signalKeys := make([]byte, 0, 3)
	_ = withDescriptor(keyboard, func(fd int) error { // the write reports a closed terminal
		modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
		if err == nil && modes.Lflag&(unix.ISIG|unix.ICANON|unix.NOFLSH) == unix.ISIG|unix.ICANON {
			signalKeys = append(signalKeys, modes.Cc[unix.VINTR], modes.Cc[unix.VSUSP], modes.Cc[unix.VQUIT])
		}
		return err
	})
	for len(keys) > 0 {
		end := len(keys)
		for i, key := range keys {
			if key == 0 || bytes.IndexByte(signalKeys, key) < 0 {
				continue
			}
			if i > 0 {
				end = i
				break
			}
			_ = withDescriptor(keyboard, func(fd int) error { return unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCOFLUSH) })
		}
		if err := writeUntil(ctx, keyboard, keys[:end]); err != nil {
			return err
		}
		keys = keys[end:]
	}
	return nil
}
