package isolation

import (
	"io"

	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

// Host is what a node gives its drivers.
type Host struct {
	// BinDir holds Caisson's programs and the runtimes that come with it.
	BinDir   string
	CacheDir string
	// ScratchDir is on disk, and holds the writable layers.
	ScratchDir string
	EmptyDir   string
	// NodeID tells this node's files in ScratchDir from those of others.
	NodeID string
	Shim   *shim.Client
	// Cgroups is for a helper that needs a footprint of its own.
	Cgroups  *cgroup.Parent
	Settings policy.Tiers
	// Pods is set on a worker of a cluster.
	Pods Pods
	// Progress receives a line for each step of Prepare. It may be nil.
	Progress io.Writer
}

// Abilities says what a tier can do on this host.
type Abilities struct {
	// Boundary says in a few words what stands between the guest and the host.
	Boundary string `json:"boundary"`
	// Unsafe is set if that is no security boundary at all.
	Unsafe bool `json:"unsafe,omitempty"`
	// Linux is set if it runs the templates' images, with the guest agent. A tier
	// without it gets no Agent in its shapes, and an Image only from a template that is not built in.
	Linux   bool `json:"linux"`
	Network bool `json:"network"`
	Volumes bool `json:"volumes"`
	// SavesMemory is set if a snapshot can hold processes. A pool of a tier without it holds booted machines.
	SavesMemory bool `json:"savesMemory"`
	// SavesFiles is set if a snapshot can hold the writable layer.
	SavesFiles bool `json:"savesFiles"`
	// Traces is set if the guest's system calls are reported from outside its reach.
	Traces bool `json:"traces"`

	// FixedMemory is set if the guest is given its memory as it boots, and handles running out
	// by itself. The machine's cgroup is then capped at that and MemoryOverhead.
	FixedMemory    bool  `json:"-"`
	MemoryOverhead int64 `json:"-"`
	// HostKernel is set if the guest's processes are the host's, whose OOM killer then ends one and not the machine.
	HostKernel bool `json:"-"`
	// Remote is set if machines run on other hosts. Their cgroups here are then empty, and all their limits are in their shapes.
	Remote bool `json:"-"`
	// Slowness multiplies the time that the node allows the guest for an answer. Zero is one.
	Slowness int `json:"-"`
}
