package cgroup

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// inScope marks the process that EnterScope started, so that it tries only once.
const inScope = "CAISSON_IN_SCOPE"

// EnterScope starts this program again in a systemd scope that is delegated to
// it, if p lacks controllers and systemd can give one. A login shell's own
// cgroup is never delegated. It returns only if it did not.
func (p *Parent) EnterScope() {
	if !p.V2 || len(p.Missing) == 0 || os.Getenv(inScope) != "" {
		return
	}
	systemdRun, err := exec.LookPath("systemd-run")
	if err != nil {
		return
	}
	self, err := os.Executable()
	if err != nil {
		return
	}
	scope := []string{"systemd-run", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--description=Caisson"}
	if os.Geteuid() != 0 {
		scope = append(scope, "--user")
	}
	// A failure after the exec could not be taken back, or waived.
	if exec.Command(systemdRun, slices.Concat(scope[1:], []string{"--", "true"})...).Run() != nil {
		return
	}
	// The arguments travel in the environment, because some versions of systemd-run expand $ in them.
	env := append(os.Environ(), inScope+"="+strconv.Itoa(len(os.Args)-1))
	for i, arg := range os.Args[1:] {
		env = append(env, inScope+"_"+strconv.Itoa(i)+"="+arg)
	}
	_ = syscall.Exec(systemdRun, append(scope, "--", self), env)
}

// keptBySystemd reports whether dir is the cgroup of a unit that systemd has not
// delegated. Its owner can make cgroups there all the same, but systemd does not
// promise to leave them their controllers, and the limits would go with those.
func keptBySystemd(dir string) bool {
	unit := filepath.Base(dir)
	if os.Getenv(inScope) != "" || !strings.HasSuffix(unit, ".service") && !strings.HasSuffix(unit, ".scope") {
		return false
	}
	manager := "--system"
	if strings.Contains(filepath.Dir(dir), "/user@") {
		manager = "--user"
	}
	// In a container the name may be of the host's systemd, which cannot be asked.
	answer, _ := exec.Command("systemctl", manager, "show", "--property=LoadState,Delegate", "--", unit).Output()
	properties := strings.Fields(string(answer))
	return slices.Contains(properties, "LoadState=loaded") && slices.Contains(properties, "Delegate=no")
}

// Args returns the program's arguments, whether or not EnterScope started it.
func Args() []string {
	count, err := strconv.Atoi(os.Getenv(inScope))
	if err != nil || len(os.Args) > 1 {
		return os.Args[1:]
	}
	args := make([]string, max(count, 0))
	for i := range args {
		args[i] = os.Getenv(inScope + "_" + strconv.Itoa(i))
	}
	return args
}
