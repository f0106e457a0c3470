package container

import (
	"fmt"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/mounts"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	openFiles = 65536
	// agentOOMScore puts the agent after what it starts, and before the server.
	agentOOMScore = 500
	// noCore is the one limit that also keeps a core from a program that the host pipes them to.
	noCore = 1
)

// bootCapabilities count only in the guest's user namespace. The agent drops
// SYS_ADMIN once it has made its mounts and installed the seccomp filter.
var bootCapabilities = []string{
	"CAP_SYS_ADMIN", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_FOWNER", "CAP_FSETID",
	"CAP_SETPCAP", "CAP_SETFCAP", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT", "CAP_AUDIT_WRITE",
}

var readOnlyPaths = []string{"/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}

func (d *Driver) spec(id string, shape isolation.Shape, ids idRange) *specs.Spec {
	sharedMemory := []string{"nosuid", "nodev", "mode=1777"}
	if !shape.ExecTmp {
		sharedMemory = append(sharedMemory, "noexec")
	}
	readOnly := []string{"rbind", "ro", "nosuid", "nodev", "noexec"}
	var files unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files) // it fails only for a bad address
	files.Max = min(files.Max, openFiles)
	mapping := []specs.LinuxIDMapping{{HostID: uint32(ids), Size: idsPerMachine}}
	return &specs.Spec{
		Version:  specs.Version,
		Hostname: "sandbox",
		Root:     &specs.Root{Path: filepath.Join(d.stage, rootDir)},
		Process: &specs.Process{
			Args: []string{
				wire.AgentDir + "/caisson-guest", "--container=" + id,
				fmt.Sprint("--read-only-root=", shape.ReadOnlyRoot),
				fmt.Sprint("--sudo=", shape.Sudo),
				fmt.Sprint("--exec-tmp=", shape.ExecTmp),
			},
			// Without HOME, runc would read the guest's /etc/passwd.
			Env: []string{"HOME=/", "GOMAXPROCS=1"},
			Cwd: "/",
			Capabilities: &specs.LinuxCapabilities{
				Bounding: bootCapabilities, Effective: bootCapabilities, Permitted: bootCapabilities,
			},
			NoNewPrivileges: !shape.Sudo,
			OOMScoreAdj:     new(agentOOMScore),
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NOFILE", Soft: files.Max, Hard: files.Max},
				{Type: "RLIMIT_CORE", Soft: noCore, Hard: noCore},
			},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "nodev", "noexec"}},
			{Destination: "/dev", Type: "tmpfs", Source: "dev", Options: []string{"nosuid", "noexec", "mode=755", "size=1m"}},
			{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{
				"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5", "max=256",
			}},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: sharedMemory},
			{Destination: wire.AgentDir, Type: "bind", Source: filepath.Join(d.stage, agentDir), Options: []string{"bind"}},
			// Of the host's /sys, the guest sees only what describes the CPUs.
			{Destination: "/sys", Type: "bind", Source: filepath.Join(d.stage, sysDir), Options: readOnly},
			{Destination: cpusDir, Type: "bind", Source: cpusDir, Options: readOnly},
		},
		Linux: &specs.Linux{
			// The network namespace is the one that runc is started in.
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.UserNamespace}, {Type: specs.MountNamespace}, {Type: specs.PIDNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.CgroupNamespace},
			},
			UIDMappings: mapping, GIDMappings: mapping,
			// Seccomp cannot read the flags of clone3. Each other namespace needs a capability that only a new user namespace would give.
			Sysctl:      map[string]string{"user.max_user_namespaces": "0"},
			MaskedPaths: mounts.Masked, ReadonlyPaths: readOnlyPaths,
		},
	}
}
