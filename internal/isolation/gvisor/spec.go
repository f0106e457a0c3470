package gvisor

import (
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// GoferMount is a bind mount of an empty folder. runsc puts the writable
	// layer on disk only if some mount brings a gofer; the agent unmounts it.
	GoferMount = "/mnt"
	openFiles  = 65536
)

// A restore refuses a path that has changed. So runsc is given these as
// descriptors, and a snapshot does not depend on where the cache is.
const (
	imageFD = iota + 3
	agentFD
	scratchFD
	tarFD
)

// tarAnnotation names a tar file that fills the writable layer at boot.
const tarAnnotation = "dev.gvisor.tar.rootfs.upper"

func descriptorPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

// bootCapabilities are the agent's until it has made its mounts and dropped them.
var bootCapabilities = []string{
	"CAP_SYS_ADMIN", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_KILL", "CAP_SETGID", "CAP_SETUID", "CAP_FOWNER", "CAP_FSETID",
	"CAP_SETPCAP", "CAP_SETFCAP", "CAP_NET_BIND_SERVICE", "CAP_SYS_CHROOT", "CAP_AUDIT_WRITE",
}

// Spec returns the OCI spec of a shape. A restore compares it with the one
// that the snapshot was taken under, so nothing in it may differ by machine.
func (d *Driver) Spec(shape isolation.Shape) *specs.Spec {
	sharedMemory := []string{"nosuid", "nodev", "mode=1777"}
	if !shape.ExecTmp {
		sharedMemory = append(sharedMemory, "noexec")
	}
	// The gofer is root only in a user namespace, and nobody outside it.
	uid, gid := isolation.VolumeOwner()
	spec := &specs.Spec{
		Version:  specs.Version,
		Hostname: "sandbox",
		Root:     &specs.Root{Path: d.EmptyDir},
		Process: &specs.Process{
			Args: []string{
				wire.AgentDir + "/caisson-guest", "--unmount=" + GoferMount,
				fmt.Sprint("--read-only-root=", shape.ReadOnlyRoot),
				fmt.Sprint("--sudo=", shape.Sudo),
				fmt.Sprint("--exec-tmp=", shape.ExecTmp),
			},
			Cwd: "/",
			Capabilities: &specs.LinuxCapabilities{
				Bounding: bootCapabilities, Effective: bootCapabilities, Permitted: bootCapabilities,
			},
			NoNewPrivileges: !shape.Sudo,
			Rlimits: []specs.POSIXRlimit{
				{Type: "RLIMIT_NOFILE", Soft: openFiles, Hard: openFiles},
				{Type: "RLIMIT_CORE"},
			},
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc"},
			{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"ro"}},
			{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup"},
			{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: sharedMemory},
			{Destination: wire.AgentDir, Type: "erofs", Source: descriptorPath(agentFD), Options: []string{"ro"}},
			{Destination: GoferMount, Type: "bind", Source: d.EmptyDir, Options: []string{"ro", "bind"}},
		},
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.source":  descriptorPath(imageFD),
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.overlay": "dir=" + descriptorPath(scratchFD),
			"dev.gvisor.spec.rootfs.options": fmt.Sprint("size=", shape.Disk),
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.NetworkNamespace, Path: "/proc/self/ns/net"}, // the shim's
				{Type: specs.UserNamespace},
			},
			UIDMappings: []specs.LinuxIDMapping{{ContainerID: 0, HostID: uint32(uid), Size: 1}},
			GIDMappings: []specs.LinuxIDMapping{{ContainerID: 0, HostID: uint32(gid), Size: 1}},
		},
	}
	if len(shape.Mounts) > 0 {
		addVolumes(spec, shape.Mounts)
	}
	return spec
}
