package container

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const program = "runc"

// Abilities implements isolation.Driver.
func (d *Driver) Abilities() isolation.Abilities {
	return isolation.Abilities{
		Boundary: "namespaces and seccomp on the host's kernel", Linux: true, Network: true, SavesFiles: true, HostKernel: true,
	}
}

func lacking(format string, args ...any) error { return fault.New(fault.Unsupported, format, args...) }

// Prepare implements isolation.Driver.
func (d *Driver) Prepare(context.Context) (err error) {
	d.preparing.Lock()
	defer d.preparing.Unlock()
	if d.stage != "" {
		return nil
	}
	if os.Geteuid() != 0 {
		return lacking("it needs a server that runs as root, to mount images")
	}
	if _, err := os.Stat(filepath.Join(d.host.BinDir, program)); err != nil {
		return errors.Join(lacking("runc is not built: run make container"), err)
	}
	if d.nsenter, err = findTool("nsenter", "util-linux"); err != nil {
		return err
	}
	if d.mkfs, err = findTool("mkfs.ext4", "e2fsprogs"); err != nil {
		return err
	}
	if err := checkKernel(); err != nil {
		return err
	}
	// The node has claimed them already, so this only looks.
	missing := cgroup.Claim().Missing
	for _, needed := range []cgroup.Controller{cgroup.PIDs, cgroup.Freezer} {
		if err := missing[needed]; err != nil {
			return errors.Join(lacking("it needs the %s cgroup, which cannot be waived here", needed), err)
		}
	}
	d.stage, err = filepath.EvalSymlinks(d.host.EmptyDir) // runc refuses a root behind a link
	return err
}

func findTool(name, pkg string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", lacking("it needs %s: install the package %s", name, pkg)
}

func checkKernel() error {
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system) // it fails only for a bad address
	if _, err := fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor); err == nil && major*1000+minor < 5019 {
		return lacking("it needs Linux 5.19 or later, for an overlay of an idmapped mount")
	}
	if most, err := os.ReadFile("/proc/sys/user/max_user_namespaces"); err != nil || strings.TrimSpace(string(most)) == "0" {
		return errors.Join(lacking("it needs user namespaces: raise the sysctl user.max_user_namespaces"), err)
	}
	for _, kind := range []string{"erofs", "ext4", "overlay"} {
		fd, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
		if errors.Is(err, unix.EPERM) {
			return errors.Join(lacking("it needs CAP_SYS_ADMIN on the host, to mount images"), err)
		}
		if err != nil {
			return errors.Join(lacking("it needs the file system %s: run modprobe %[1]s", kind), err)
		}
		unix.Close(fd)
	}
	for _, device := range []struct{ module, path string }{{"loop", loopControl}, {"tun", tunDevice}} {
		fd, err := unix.Open(device.path, unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return errors.Join(lacking("it needs %s devices: run modprobe %[1]s, and let the server open them", device.module), err)
		}
		unix.Close(fd)
	}
	return nil
}

// Runtime implements isolation.Driver. Saved files depend on nothing of runc or of the host.
func (d *Driver) Runtime() string { return fmt.Sprint(policy.Container, "-", layerVersion) }

// Programs implements isolation.Driver.
func (d *Driver) Programs() (programs, companions []string) { return []string{program}, nil }

// Version returns that of the module that runc was built from, or "".
func (d *Driver) Version() string {
	build, err := buildinfo.ReadFile(filepath.Join(d.host.BinDir, program))
	if err != nil {
		return ""
	}
	return build.Main.Version
}

// CPUFeatures implements isolation.Driver. No memory is saved that could rely on any.
func (d *Driver) CPUFeatures() []string { return nil }

// Using implements isolation.Driver.
func (d *Driver) Using(binDir string) isolation.Driver {
	other := *d
	other.host.BinDir = binDir
	return &other
}
