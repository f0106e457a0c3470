// Package node runs the sandboxes of one machine: pools, lifecycle, limits and
// the calls into guests.
//
// It has no database and takes no policy decision. It is given resolved
// profiles through calls that could cross a network, and reports each ending.
//
// Lock order: a sandbox's turn, Node.mu, a sandbox's mu, then a machine's mu.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/cleanup"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/shim"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// Node is one machine's sandboxes.
type Node struct {
	config  Config
	dir     *os.File
	shim    *shim.Client
	drivers map[string]isolation.Driver
	hooks   Hooks
	// snapshots is nil if the node keeps none.
	snapshots *snapshot.Store
	staging   staging
	// roomIsMemory is set if the capacity was taken from the host's memory.
	roomIsMemory  bool
	memory        hostMemory
	memoryIsShort func() bool

	// room admits callers up to MaxSandboxes, and starts as many as the CPUs can start at once.
	room, starts *fairQueue
	// saves bounds the pauses under way, each of which has a whole copy in the cache.
	saves      *fairQueue
	opened     openedSnapshots
	wakeRefill chan struct{}
	wakeAhead  chan struct{}
	poolHits   atomic.Int64
	poolMisses atomic.Int64
	accounts   accounts

	// closing ends background work, which work counts.
	closing context.Context
	cancel  context.CancelFunc
	work    sync.WaitGroup

	mu        sync.Mutex // guards the fields below, and every pool's
	sandboxes map[string]*sandbox
	pools     map[string]*pool
	closed    bool
}

// Open starts a node.
func Open(config Config, hooks Hooks) (*Node, error) {
	if err := errors.Join(CheckInstallation(config.BinDir), config.Waive.check(config.Cgroups)); err != nil {
		return nil, err
	}
	base, err := footprint.OpenBase()
	if err != nil {
		return nil, err
	}
	dir, err := base.Claim(config.ID)
	if err != nil {
		return nil, err
	}
	undo := cleanup.Make(func() {
		_, _ = footprint.Secure(dir.Name()) // a later sweep tries again
		dir.Close()
	})
	defer undo.Clean()
	helper, err := shim.Start(config.BinDir, dir, egress.Interface)
	if err != nil {
		return nil, err
	}
	undo.Add(helper.Close)

	memory, roomIsMemory := findHostMemory(config.Cgroups), config.MaxSandboxes == 0
	if roomIsMemory {
		config.MaxSandboxes = memory.defaultMaxSandboxes()
	}
	config.World.SpoolDir, config.World.Log = config.ScratchDir(), config.Log
	n := &Node{
		config: config, dir: dir, shim: helper, hooks: hooks, roomIsMemory: roomIsMemory, memory: memory, memoryIsShort: memory.isShort,
		drivers: NewDrivers(isolation.Host{
			BinDir: config.BinDir, CacheDir: config.CacheDir, ScratchDir: config.ScratchDir(), EmptyDir: base.Empty(),
			NodeID: config.ID, Shim: helper, Cgroups: config.Cgroups, Settings: config.Tiers, Progress: config.Progress, Pods: config.Pods,
		}),
		room: newFairQueue(config.MaxSandboxes), starts: newFairQueue(runtime.NumCPU() + 1), saves: newFairQueue(runtime.NumCPU() + 1),
		wakeRefill: make(chan struct{}, 1),
		sandboxes:  map[string]*sandbox{}, pools: map[string]*pool{},
	}
	if _, _, err := n.installedRuntime(policy.GVisor); err != nil {
		return nil, err
	}
	if config.SnapshotDir != "" {
		if n.snapshots, err = snapshot.OpenStore(config.SnapshotDir); err != nil {
			return nil, fmt.Errorf("opening the snapshots: %w", err)
		}
		n.sweepStaging() // its own last run's must go before this one has any
	}
	undo.Release()
	n.closing, n.cancel = context.WithCancel(context.Background())
	n.work.Go(func() {
		n.sweepStaging()
		if err := base.Sweep(); err != nil {
			config.Log.Warn("could not release all that dead servers left", "error", err)
		}
	})
	if n.snapshots != nil {
		n.work.Go(n.hibernateIdle)
	}
	if n.snapshots != nil && config.Archive != nil {
		n.snapshots.CacheUpTo(cmp.Or(config.ArchiveCache, defaultArchiveCache))
		n.wakeAhead = make(chan struct{}, 1)
		n.work.Go(n.sendAhead)
	}
	for range max(1, runtime.NumCPU()/4) {
		n.work.Go(n.refillPools)
	}
	return n, nil
}

// Close saves the running sandboxes that it keeps, and ends the rest.
func (n *Node) Close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.cancel()
	n.work.Wait()

	n.mu.Lock()
	sandboxes := slices.Collect(maps.Values(n.sandboxes))
	var pooled []*machine
	for _, p := range n.pools {
		pooled = append(pooled, p.ready...)
	}
	n.mu.Unlock()
	inParallel(pooled, func(m *machine) { m.finish(End{Cause: Shutdown}) })
	inParallel(sandboxes, (*sandbox).shutDown)
	if n.snapshots != nil {
		n.snapshots.Close()
	}
	n.staging.close()
	n.shim.Close()
	n.dir.Close()
}

var errClosed = fault.New(fault.Unavailable, "the server is shutting down")

// begin counts a piece of work that Close must wait for. Call n.work.Done after it.
func (n *Node) begin() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return errClosed
	}
	n.work.Add(1)
	return nil
}

// awake returns the machines that run now, by sandbox. Using one does not keep it awake.
func (n *Node) awake() map[string]*machine {
	n.mu.Lock()
	defer n.mu.Unlock()
	machines := make(map[string]*machine, len(n.sandboxes))
	for id, s := range n.sandboxes {
		if m := s.current(); m != nil {
			machines[id] = m
		}
	}
	return machines
}

func (n *Node) find(id string) (*sandbox, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.sandboxes[id]; s != nil {
		return s, nil
	}
	if n.closed {
		return nil, errClosed
	}
	return nil, fault.New(fault.Gone, "The sandbox was not found")
}
