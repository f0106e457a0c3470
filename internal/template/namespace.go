package template

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
)

// subordinateIDs is how many IDs a Debian root needs besides root's own.
const subordinateIDs = 65535

// supervisor is PID 1 of a build. It waits for a line, which says that its IDs are mapped, and ends
// when either the command or its input does. So a caller that is killed takes the whole build with it.
const supervisor = `read -r || exit; cat <&0 >/dev/null & "$@" </dev/null & wait -n`

func namespaceTools() []tool {
	if os.Geteuid() == 0 {
		return nil
	}
	return []tool{{command: []string{"newuidmap"}, pkg: "uidmap"}}
}

// runAsRoot runs a command in new mount and PID namespaces, as root. For an ordinary user, that is the
// root of a new user namespace. This process makes the namespace itself, and not through unshare(1),
// because AppArmor grants the right by program, and older releases of unshare map only one ID.
func runAsRoot(ctx context.Context, output io.Writer, command ...string) error {
	rootless := os.Geteuid() != 0
	cmd := exec.CommandContext(ctx, "bash", append([]string{"-c", supervisor, "supervisor"}, command...)...)
	cmd.Dir = "/"
	cmd.Stdout, cmd.Stderr = output, output
	// In a session of its own, so that Ctrl-C reaches only the caller, which then cleans up.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID, Setsid: true}
	if rootless {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
	}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start the build in new namespaces (`caisson doctor` says what this host allows): %w", err)
	}
	if rootless {
		err = mapIDs(cmd.Process.Pid)
	}
	if err == nil {
		_, err = io.WriteString(lifeline, "\n")
	}
	if err != nil {
		lifeline.Close()
		_ = cmd.Wait() // it ends for want of its line, and err says why
		return err
	}
	if err := cmd.Wait(); err != nil {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	}
	return nil
}

// mapIDs makes the caller root in pid's user namespace, and its subordinate IDs everybody else.
func mapIDs(pid int) error {
	self, err := user.Current()
	if err != nil {
		return err
	}
	for _, m := range []struct {
		program, file string
		id            int
	}{
		{"newuidmap", "/etc/subuid", os.Getuid()},
		{"newgidmap", "/etc/subgid", os.Getgid()},
	} {
		table, err := os.ReadFile(m.file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		first, ok := subordinateRange(string(table), self)
		if !ok {
			return fmt.Errorf("%s gives %s no range of %d IDs: `make setup` adds one",
				m.file, self.Username, subordinateIDs)
		}
		out, err := exec.Command(m.program, strconv.Itoa(pid),
			"0", strconv.Itoa(m.id), "1",
			"1", first, strconv.Itoa(subordinateIDs)).CombinedOutput()
		if err != nil {
			return fmt.Errorf("%s: %w: %s", m.program, err, bytes.TrimSpace(out))
		}
	}
	return nil
}

// subordinateRange finds the start of a large enough range for u in a table like /etc/subuid.
func subordinateRange(table string, u *user.User) (first string, ok bool) {
	for line := range strings.Lines(table) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 3 || (fields[0] != u.Username && fields[0] != u.Uid) {
			continue
		}
		if count, err := strconv.Atoi(fields[2]); err == nil && count >= subordinateIDs {
			return fields[1], true
		}
	}
	return "", false
}
