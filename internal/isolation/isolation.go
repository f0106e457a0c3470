// Package isolation is the contract between a node and a tier's runtime.
//
// A driver knows nothing of HTTP, teams or policy files. It starts a machine
// from an image or a snapshot, and hands back the machine's two openings.
package isolation

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/caisson-sandbox/caisson/internal/footprint"
)

// Shape is all that a restore cannot change. Snapshots and pools are keyed by it.
type Shape struct {
	Tier string `json:"tier"`
	// Image and Agent are EROFS files at paths that name their digests.
	Image string `json:"image"`
	Agent string `json:"agent"`

	ReadOnlyRoot bool `json:"readOnlyRoot"`
	Sudo         bool `json:"sudo"`
	ExecTmp      bool `json:"execTmp"`
	// Disk is the size of the writable layer in bytes.
	Disk int64 `json:"disk"`
	// CPUs is how many the guest sees. What it may use is the cgroup's to say.
	CPUs int `json:"cpus"`

	// Memory is the guest's, in bytes, on a tier with FixedMemory.
	Memory int64 `json:"memory,omitempty"`
	// MilliCPUs and Processes are the guest's limits, on a Remote tier.
	MilliCPUs int64 `json:"milliCPUs,omitempty"`
	Processes int   `json:"processes,omitempty"`

	Mounts []Mount `json:"mounts,omitempty"`
}

// Origin is what a machine starts with, beside its image. The zero value is a first boot.
type Origin struct {
	// Dir is a folder that Snapshot filled, under this runtime.
	Dir string
	// Memory continues Dir's processes. Without it the machine boots with Dir's files.
	Memory bool
	// Tar, in place of Dir, is what ExportFiles wrote, under any runtime. Only the
	// files of a machine that boots with it can be saved.
	Tar *os.File

	// Tracing may differ from what a snapshot was taken under.
	Tracing Tracing
}

// Save says what a snapshot holds.
type Save struct {
	// FilesOnly leaves out memory.
	FilesOnly bool
	// End ends the machine, also if the snapshot fails.
	End bool
	// Suspended says that the caller has suspended the machine, and that it is to stay so.
	Suspended bool
}

// Driver runs one tier.
type Driver interface {
	Abilities() Abilities
	// Prepare makes what the tier needs in the cache, or says why it cannot run here and what
	// would fix that. It comes before any other method but Abilities, and is quick once it has succeeded.
	Prepare(ctx context.Context) error

	// Runtime identifies all that must be the same for a snapshot to restore,
	// beside the shape.
	Runtime() string
	// Start boots or restores a machine in the footprint's cgroup. Destroying
	// the footprint ends it, also after a failure.
	Start(place *footprint.Footprint, shape Shape, from Origin) (*Machine, error)
	// Snapshot saves a machine to an empty folder. It works on one that an
	// earlier server started.
	Snapshot(place *footprint.Footprint, shape Shape, dir string, how Save) error
	// Suspend stops every task of the guest, until it is called with false.
	// Unlike a frozen cgroup, a suspended machine can be snapshotted.
	Suspend(place *footprint.Footprint, shape Shape, suspended bool) error
	// HoldsFiles reports whether a file of a snapshot is of the writable layer, and not of memory.
	HoldsFiles(name string) bool
	// ExportFiles writes a snapshot's writable layer as a tar file. It runs no
	// program, so it works on the snapshots of any build of the runtime.
	ExportFiles(dir string, to io.Writer) error

	// Programs lists the runtime's files, below its folder or by absolute path, and Version names their release.
	// The companions are Caisson's own, built on that release: they are kept with it, and do not identify it.
	Programs() (programs, companions []string)
	Version() string
	// CPUFeatures lists those of this host that a guest's memory may come to rely on.
	CPUFeatures() []string
	// Using returns a driver of another build of the runtime, whose programs are all below binDir.
	Using(binDir string) Driver

	// HostTasks is the most host tasks that a guest of so many tasks needs.
	HostTasks(guestTasks int) int
}

// Machine is a running guest.
type Machine struct {
	// Control is a byte stream to the guest agent. It ends when the machine does.
	Control net.Conn
	// Link carries one IP packet in each read and write.
	Link net.Conn
	// Console is a pipe that the runtime and the agent write to when they fail.
	Console *os.File
	// Missing is set on a tier whose kernel lacks some of Linux's system calls.
	Missing MissingCalls
	// Trace is set if it was asked for, and this build of the runtime has it. Close leaves it open.
	Trace Trace
	// Remote is set on a tier that is.
	Remote Remote
}

// MissingCalls knows of the system calls that a guest has made in vain.
type MissingCalls interface {
	// Since names the latest few from that time on.
	Since(time.Time) []string
	io.Closer
}

// Close releases the handles. It ends only a remote machine.
func (m *Machine) Close() {
	m.Control.Close()
	m.Link.Close()
	m.Console.Close()
	if m.Missing != nil {
		m.Missing.Close()
	}
	if m.Remote != nil {
		m.Remote.Release()
	}
}

// LastWords returns the start of what is on the console, for the operator's
// log. It may name host paths, and the guest may have written it.
func (m *Machine) LastWords() string { return lastWords(m.Console) }

// WithLastWords adds them to the error of a start that gave no Machine.
func WithLastWords(err error, console *os.File) error {
	return fmt.Errorf("%w: %s", err, lastWords(console))
}

func lastWords(console *os.File) string {
	_ = console.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	text, _ := io.ReadAll(io.LimitReader(console, 4096))
	return string(text)
}
