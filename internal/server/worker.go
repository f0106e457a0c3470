package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cluster/builtin"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/cluster/worker"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// WorkerOptions describe a worker.
type WorkerOptions struct {
	Options
	Capacity
	Link
	HealthListen string
	// VolumeDir is a folder that all workers share. Without it there are no volumes.
	VolumeDir string
	// DrainTimeout is how long open calls, and sandboxes that cannot be saved, may hold up a drain.
	DrainTimeout time.Duration
}

// workerCore is a worker's core, with the doors that fronts have asked for.
type workerCore struct {
	core
	worker   *worker.Worker
	images   *builtin.Images
	requests telemetry.Requests
	observer *control.Observer
	// metrics is nil until control has opened.
	metrics atomic.Pointer[http.Handler]

	doorsMu sync.Mutex // guards the fields below
	doors   map[link.Door]http.Handler
	// inbound has the way in to ports, by whether it demands a token.
	inbound map[bool]*control.Ports
}

// ServeWorker runs a worker until ctx ends, and then moves its sandboxes to others.
func ServeWorker(ctx context.Context, options WorkerOptions) error {
	options.Log = limitOutages(options.Log)
	identity, err := link.LoadIdentity(options.ClusterTLS, link.Worker, options.Log)
	if err != nil {
		return fmt.Errorf("--cluster-tls: %w", err)
	}
	if err := checkScratch(options.Dirs); err != nil {
		return err
	}
	if options.VolumeDir, err = existingFolder(options.VolumeDir); err != nil {
		return fmt.Errorf("--volumes must be a folder that all workers have mounted: %w", err)
	}
	lock, err := options.Dirs.Lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	within, err := identity.Listen(ctx, options.ClusterListen)
	if err != nil {
		return fmt.Errorf("%w; pass another --cluster-listen", err)
	}
	defer within.Close()
	health, err := net.Listen("tcp", options.HealthListen)
	if err != nil {
		return fmt.Errorf("%w; pass another --health-listen", err)
	}
	c := &workerCore{worker: worker.New(identity, options.Version, options.Log), doors: map[link.Door]http.Handler{}, inbound: map[bool]*control.Ports{}}
	var stopTelemetry func()
	c.options = options.Options
	c.requests, stopTelemetry = startTelemetry(options.Options)
	defer stopTelemetry()
	watchExpiry(c.requests.Metrics, "cluster", identity.Certificate())

	service, probes := c.httpServer(c.worker), c.httpServer(c.probes())
	service.MaxHeaderBytes *= 2 // a front adds its own
	defer shutDown(time.Second, service, probes)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() { stop(service.Serve(within)) }()
	go func() { stop(probes.Serve(health)) }()

	options.Log.Info("waiting for a front to enrol this worker", "listen", within.Addr())
	enrolment, err := c.worker.AwaitEnrolment(ctx)
	if err != nil {
		return nil //nolint:nilerr // it was asked to stop, and has nothing
	}
	if options.VolumeDir != "" {
		share, err := c.worker.ShareVolumes(ctx, options.VolumeDir)
		if err != nil {
			return errors.Join(fmt.Errorf("--volumes %s: %w", options.VolumeDir, err), c.worker.Leave())
		}
		defer share.Close()
	}
	c.images = &builtin.Images{
		Cache: &template.Cache{Dir: options.Dirs.Cache, Progress: options.Progress}, Fronts: c.worker.Fronts, Archive: archive.NewClient(c.worker.Fronts), Log: options.Log,
	}
	// Before it takes sandboxes, since only a worker that has had none may provide them.
	ready, changed := c.images.Follow(ctx)
	defer c.images.Wait()
	defer stop(nil)
	select {
	case <-ready:
	case <-ctx.Done():
		return c.worker.Leave()
	case <-c.worker.Retired():
		return worker.ErrRetired
	}
	if err := c.open(ctx, options, enrolment, []uint16{portOf(within), portOf(health)}); err != nil {
		return errors.Join(err, c.worker.Leave())
	}
	go c.renewPools(ctx, changed)
	return c.work(ctx, options.DrainTimeout)
}

// existingFolder returns a path that is absolute and has no links, or none for none.
func existingFolder(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path + "/.")
}

// checkScratch keeps a worker, which clears its folder of snapshots at each start, from a single machine's data.
func checkScratch(dirs home.Dirs) error {
	if _, err := os.Lstat(dirs.Database()); err == nil {
		return fmt.Errorf("%s has a single machine's data, and a worker's data directory is scratch: pass another --data, and see \"caisson migrate\"", dirs.Data)
	}
	return nil
}

func (c *workerCore) open(ctx context.Context, options WorkerOptions, enrolment link.Enrolment, ownPorts []uint16) error {
	fronts := c.worker.Fronts
	c.audit = audit.NewRemote(func(ctx context.Context, batch audit.Batch) error { return link.AppendAudit.Send(ctx, fronts, batch) })
	machine := options.node(options.Dirs)
	machine.Pods = link.Pods{Fronts: fronts}
	// By its folder, so that a new run clears what the last one left on this host.
	machine.ID, machine.Archive = fmt.Sprintf("%.6x", sha256.Sum256([]byte(enrolment.Name+options.Dirs.Data))), c.images.Archive
	machine.BuiltIn = c.images.Image
	err := c.openControl(ctx, control.Config{
		Store: store.Absent(), Node: machine, OnEvent: c.requests.Metrics.Count, OwnPorts: func() []uint16 { return ownPorts },
		Worker:     &control.Worker{Name: enrolment.Name, Epoch: enrolment.Epoch, TokenKey: enrolment.TokenKey, Fronts: fronts, VolumeDir: options.VolumeDir, Archive: machine.Archive},
		AwaitSinks: func(ctx context.Context) error { return link.AwaitSinks.Send(ctx, fronts, link.None{}) },
		HasKey:     func(string) bool { return true },
		Keys: func(name string, _ func() ([]byte, error)) ([]byte, error) {
			if name != control.AuthorityKey {
				return nil, fmt.Errorf("a worker does not hold the key %s", name)
			}
			return enrolment.Authority, nil
		},
	})
	if err != nil {
		return errors.Join(err, c.audit.Close())
	}
	if err := c.control.Prewarm(); err != nil {
		return errors.Join(err, c.close())
	}
	c.observer = c.control.Observe()
	c.metrics.Store(new(admin.Metrics(c.baseDoor(), options.Version)))
	options.Log.Info("serving as a worker", "name", enrolment.Name, "epoch", enrolment.Epoch)
	return nil
}

func (c *workerCore) work(ctx context.Context, drainTimeout time.Duration) error {
	go c.followPolicyFile(ctx)
	err := c.worker.Work(ctx, worker.Core{Control: c.control, Observer: c.observer, Door: c.doorFor, Flush: c.audit.(*audit.Remote).Flush})
	if err == nil {
		c.options.Log.Info("draining", "sandboxes", c.control.Stats().Running, "timeout", drainTimeout)
		err = c.worker.Drain(drainTimeout)
	}
	c.doorsMu.Lock()
	for _, inbound := range c.inbound {
		inbound.Close()
	}
	c.doorsMu.Unlock()
	if closing := c.close(); err == nil { // a worker that was given up cannot write its last records
		err = errors.Join(closing, c.worker.Leave())
	}
	return err
}

// renewPools replaces those of the built-in templates when one has a new image.
func (c *workerCore) renewPools(ctx context.Context, changed <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			if err := c.control.Prewarm(); err != nil {
				c.options.Log.Error("could not renew the pools", "error", err)
			}
		}
	}
}
