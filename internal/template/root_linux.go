package template

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// supervisor is PID 1 of a build. It waits for a line, which says that its IDs are mapped, and ends
// when either the command or its input does. So a caller that is killed takes the whole build with it.
const supervisor = `read -r || exit; cat <&0 >/dev/null & "$@" </dev/null & wait -n`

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
