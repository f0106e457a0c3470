// Package doctor finds out what a host can enforce, by trying it where it can.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/isolation/gvisor"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// Verdict is a finding's.
type Verdict string

// The verdicts. Fail means that Caisson will refuse to run, or cannot.
const (
	OK   Verdict = "ok"
	Warn Verdict = "warn"
	Fail Verdict = "FAIL"
)

// Finding is one line of the report.
type Finding struct {
	Subject string  `json:"subject"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

// lowDisk is about what the built-in templates need while they are built.
const lowDisk = 5 << 30

// Examine checks the host. It builds no template.
func Examine(ctx context.Context, options server.Options) []Finding {
	findings := []Finding{kernel(), installation(options.Dirs.Bin), runtimeInUse(options)}
	findings = append(findings, limits(options)...)
	findings = append(findings, watchdog(options.Cgroups), appArmor(options.Dirs.Bin), data(options.Dirs.Data), cache(options.Dirs.Cache))
	images := template.Cache{Dir: options.Dirs.Cache}
	var bootable string
	for _, name := range template.Names() {
		finding := Finding{"template", OK, name + " is built", ""}
		if _, built, _ := images.Lookup(name); !built {
			finding = Finding{"template", Warn, name + " is not built yet, so its first use takes minutes", "caisson template build " + name}
		} else if bootable == "" {
			bootable = name
		}
		findings = append(findings, finding)
	}
	return append(findings, sandboxes(ctx, options, bootable)...)
}

func kernel() Finding {
	var system unix.Utsname
	_ = unix.Uname(&system) // it cannot fail
	release := unix.ByteSliceToString(system.Release[:])
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err == nil && major*1000+minor < 5010 {
		return Finding{"kernel", Fail, "Linux " + release + " is too old", "use Linux 5.10 or later"}
	}
	return Finding{"kernel", OK, "Linux " + release + " on " + unix.ByteSliceToString(system.Machine[:]), ""}
}

func installation(binDir string) Finding {
	if err := node.CheckInstallation(binDir); err != nil {
		return Finding{"programs", Fail, err.Error(), "make build"}
	}
	return Finding{"programs", OK, "gVisor, the shim and the guest agent are in " + binDir, ""}
}

func runtimeInUse(options server.Options) Finding {
	installed, _, err := node.ReadRuntime(&gvisor.Driver{BinDir: options.Dirs.Bin}, options.Dirs.Bin, options.Dirs.Cache)
	if err == nil {
		err = options.Policy.Runtimes.Check(gvisor.Tier, installed.Version, installed.Digest)
	}
	if err != nil {
		return Finding{"runtime", Fail, err.Error(), "make build, or change runtimes in the policy"}
	}
	return Finding{"runtime", OK, fmt.Sprintf("gVisor %s, sha256:%s", installed.Version, installed.Digest), ""}
}

func limits(options server.Options) (findings []Finding) {
	parent := options.Cgroups
	version := "cgroup v1"
	if parent.V2 {
		version = "cgroup v2"
	}
	for _, limit := range node.CgroupLimits {
		subject := limit.Name + " limit"
		switch reason := parent.Missing[limit.Controller]; {
		case reason == nil:
			findings = append(findings, Finding{subject, OK, fmt.Sprintf("enforced by %s, below %s", version, parent.Dirs[limit.Controller]), ""})
		case options.Waive.Covers(limit.Name):
			findings = append(findings, Finding{subject, Warn, fmt.Sprint("waived, and not enforced: ", reason), cgroupFix(parent)})
		default:
			findings = append(findings, Finding{
				subject, Fail, fmt.Sprint("cannot be enforced: ", reason), cgroupFix(parent) + "; or do without it: --waive=" + limit.Name,
			})
		}
	}
	return append(findings, Finding{"other limits", OK, "disk, output and time need nothing of the host", ""})
}

func cgroupFix(parent *cgroup.Parent) string {
	_, err := os.Stat("/run/systemd/system")
	switch {
	case !parent.V2:
		return "run as root, or have root give this user a cgroup of each controller and start Caisson in those"
	case err != nil:
		return "start Caisson as the only process of a cgroup that it may write to, with cpu, memory and pids enabled above it"
	case len(parent.Dirs) > 0:
		return `add "Delegate=cpu memory pids" under [Service] with "sudo systemctl edit user@.service", and log in again`
	}
	return `log in so that systemd runs a user manager (or "sudo loginctl enable-linger $USER"), or give Caisson's service Delegate=yes`
}

func watchdog(parent *cgroup.Parent) Finding {
	if reason := parent.Missing[cgroup.Freezer]; reason != nil {
		return Finding{"watchdog", Warn, fmt.Sprint("it can only kill the sandboxes of a server that dies: ", reason), cgroupFix(parent)}
	}
	return Finding{"watchdog", OK, "it freezes the sandboxes of a server that dies, for the next one to take over", ""}
}

func readSetting(path string) string {
	value, _ := os.ReadFile(path) // one that the kernel lacks is empty
	return strings.TrimSpace(string(value))
}

// nearestExisting returns the folder that a directory would be made in.
func nearestExisting(dir string) string {
	for {
		if _, err := os.Stat(dir); !errors.Is(err, os.ErrNotExist) {
			return dir
		}
		dir = filepath.Dir(dir)
	}
}

func data(dir string) Finding {
	if err := unix.Access(nearestExisting(dir), unix.W_OK); err != nil {
		return Finding{"data", Fail, fmt.Sprintf("%s: %v", dir, err), "pass --data, or set CAISSON_DATA"}
	}
	return Finding{"data", OK, dir, ""}
}

func cache(dir string) Finding {
	const fix = "set CAISSON_CACHE to a folder on a disk with room"
	var disk unix.Statfs_t
	existing := nearestExisting(dir)
	if err := errors.Join(unix.Access(existing, unix.W_OK), unix.Statfs(existing, &disk)); err != nil {
		return Finding{"cache", Fail, fmt.Sprintf("%s: %v", dir, err), fix}
	}
	free := disk.Bavail * uint64(disk.Bsize)
	detail := fmt.Sprintf("%s, with %s free", dir, humanize.IBytes(free))
	switch {
	case disk.Type == unix.TMPFS_MAGIC:
		return Finding{"cache", Warn, detail + ", is in memory, so sandboxes' files count towards their memory limit", fix}
	case free < lowDisk:
		return Finding{"cache", Warn, detail + "; it holds the templates and sandboxes' files", fix}
	}
	return Finding{"cache", OK, detail, ""}
}

func namespaceFix() string {
	switch {
	case os.Geteuid() == 0:
		return "root needs CAP_SYS_ADMIN and CAP_NET_ADMIN; in a container, run it privileged"
	case readSetting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		return `AppArmor restricts user namespaces here: "make setup", or scripts/install-apparmor.sh of a package, installs a profile that grants them to Caisson`
	case readSetting("/proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "sudo sysctl kernel.unprivileged_userns_clone=1"
	case readSetting("/proc/sys/user/max_user_namespaces") == "0":
		return "sudo sysctl user.max_user_namespaces=65536"
	}
	return "allow this user to make user namespaces (a container's seccomp profile may forbid it), or run as root"
}
