package doctor

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

func appArmor(binDir string) Finding {
	const fix = `"make setup", or scripts/install-apparmor.sh of a package, installs the profile, where apparmor_parser is installed`
	if readSetting("/sys/module/apparmor/parameters/enabled") != "Y" {
		return Finding{"AppArmor", OK, "not in use on this host; seccomp and namespaces confine the runtime", ""}
	}
	// This is the program that becomes the kernel. Started by hand, it ends at once.
	profile, err := profileOf(filepath.Join(binDir, "gvisor-bin", "gvisor-sentry-prewarmer"))
	switch {
	case err != nil:
		return Finding{"AppArmor", Warn, fmt.Sprint("the profile of gVisor's kernel is unknown: ", err), ""}
	case strings.HasPrefix(profile, "caisson-") && strings.HasSuffix(profile, "-kernel (enforce)"):
		return Finding{"AppArmor", OK, "gVisor's kernel runs under " + profile, ""}
	}
	return Finding{"AppArmor", Warn, "Caisson's profile for gVisor's kernel is not in force; it runs as " + profile, fix}
}

// profileOf starts a program to see which profile it gets, since only root may
// list the profiles that are loaded.
func profileOf(program string) (string, error) {
	cmd := exec.Command(program)
	if err := cmd.Start(); err != nil {
		return "", err
	}
	defer func() { _ = cmd.Wait() }() // its status says nothing here
	// A process keeps its profile until it is reaped.
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	return readSetting(fmt.Sprintf("/proc/%d/attr/apparmor/current", cmd.Process.Pid)), err
}
