package node

import (
	"io"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// Config describes a node.
type Config struct {
	// ID names the node on this machine. A node that restarts under the same ID
	// can take over its sandboxes.
	ID string
	// BinDir holds the shim, the guest agent's image and the runtimes.
	BinDir   string
	CacheDir string
	// SnapshotDir keeps what is saved of sandboxes. If it is empty, they end
	// with this process.
	SnapshotDir string
	// Archive, if set, holds paused sandboxes and named snapshots, for any node to
	// restore. SnapshotDir is then scratch, and no sandbox outlives this process.
	Archive *archive.Client
	// BuiltIn, if set, says which image each built-in template has. After a change, call Prewarm.
	BuiltIn func(name string) template.Image
	// ArchiveCache bounds the bytes that SnapshotDir keeps for a later fetch; zero takes a default.
	ArchiveCache int64
	// Runtimes says which may run.
	Runtimes policy.Runtimes
	Tiers    policy.Tiers
	// Pods is set on a worker of a cluster.
	Pods isolation.Pods

	// Cgroups is where limits are enforced. Waive lists those that need not be.
	Cgroups *cgroup.Parent
	Waive   Waiver

	// PoolSize is how many machines of each shape wait to be handed out. With PoolsFollowDemand
	// more do after a burst, and fewer when memory is short.
	PoolSize          int
	PoolsFollowDemand bool
	// MaxSandboxes is how many may run; zero takes it from the host's memory.
	MaxSandboxes int
	// QueueTimeout bounds a caller's wait for a sandbox; zero does not.
	QueueTimeout time.Duration
	// BurstGrace is added to it for a caller who waits only for others to start.
	BurstGrace time.Duration

	// World is the way out. Trust returns the certificates that guests are to accept.
	World egress.World
	Trust func() (string, error)

	// Progress receives a line for each step of building a template.
	Progress io.Writer
	Log      *slog.Logger
}

// ScratchDir holds the writable layers.
func (c Config) ScratchDir() string { return filepath.Join(c.CacheDir, "scratch") }

// Hooks are how a node tells control of what no call has caused.
type Hooks struct {
	// Ended is called once for each sandbox that ends on the node, when all that it held is released.
	Ended func(id string, end End)
	// Expired is to pause a sandbox whose deadline has come.
	Expired func(id string) error
	// Hibernated is called when a sandbox falls asleep, and when it wakes.
	Hibernated func(id string, asleep bool)
}
