package node

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
)

// Capture is a sandbox at one moment, ready for Create to make any number of copies of.
type Capture struct {
	launch
	// saved is what it was, and launch what its copies will be.
	saved  description
	dir    string
	notice string
	// staged is set if dir goes when the Capture is closed, rather than with the ancestor.
	staged *staging
	// fetched is set if another node may have written it.
	fetched bool
	// shared, if set, is called in place of closing it.
	shared func()
}

// Close frees what only further copies would need.
func (c *Capture) Close() {
	if c.shared != nil {
		c.shared()
		return
	}
	if c.staged != nil {
		c.staged.removeSoon(c.dir) // machines have their files open
	}
	c.ancestor.doneCopying()
	c.ancestor.release()
}

// Capture returns a sandbox, running or paused, as it is now. The sandbox stays as it is.
func (n *Node) Capture(ctx context.Context, id string) (c *Capture, err error) {
	err = n.withState(ctx, id, func(m *machine) error {
		// A fork goes from the driver's folder straight to its copies.
		point, err := m.checkpoint(false, false)
		if err != nil {
			return err
		}
		point.proceed()
		c = &Capture{saved: point.about, dir: point.dir, launch: launch{
			about: point.about, driver: m.driver, origin: isolation.Origin{Dir: point.dir, Memory: true},
			ancestor: forkOf(m, point.dir),
		}}
		return nil
	}, func(from shelf, name string) error {
		c, err = n.open(ctx, from, name, false)
		return err
	})
	return c, err
}

// open unpacks a stored snapshot, and so has checked all of it before any is used.
func (n *Node) open(ctx context.Context, from shelf, name string, filesOnly bool) (*Capture, error) {
	saved, err := from.Open(name)
	if err != nil {
		return nil, explainSaved(err)
	}
	c := &Capture{launch: launch{ancestor: (&ancestor{snapshot: saved}).retain()}}
	_, c.fetched = from.(archiveShelf)
	if err := n.unpack(ctx, c, saved, filesOnly); err != nil {
		c.Close()
		return nil, explainSaved(err)
	}
	return c, nil
}

func (n *Node) unpack(ctx context.Context, c *Capture, saved *snapshot.Snapshot, filesOnly bool) (err error) {
	if err := saved.About(&c.saved); err != nil {
		return err
	}
	shape, driver := &c.saved.Shape, n.drivers[c.saved.Shape.Tier]
	if driver == nil {
		return fault.New(fault.Unsupported, "it was saved on the tier %s, which this server lacks", shape.Tier)
	}
	if err := n.prepareTier(ctx, shape.Tier); err != nil {
		return err
	}
	for _, image := range []*string{&shape.Image, &shape.Agent} {
		if *image == "" {
			continue
		}
		*image = n.imagePath(*image)
		if err := saved.Provide(imageDigest(*image), *image); err != nil {
			return err
		}
	}
	c.about = c.saved
	memory := !filesOnly && !c.saved.FilesOnly
	obstacle := cmp.Or(c.saved.Dropped, n.obstacleTo(c.saved))
	if c.fetched && memory && obstacle == "" {
		if obstacle, err = n.distrust(c.saved); err != nil {
			return err
		}
	}
	if (memory || c.saved.Dropped != "") && obstacle != "" {
		memory, c.notice = false, "it has its files but was booted afresh, so its processes and variables are gone: "+obstacle
	}
	if memory {
		c.driver, err = n.driverOf(&c.about, saved.Provide)
	} else {
		err = n.useInstalled(&c.about)
	}
	if err == nil {
		c.dir, err = n.stage()
	}
	if err != nil {
		return err
	}
	c.staged = &n.staging
	if err := saved.Unpack(ctx, c.dir, func(name string) bool { return memory || driver.HoldsFiles(name) }); err != nil {
		return err
	}
	c.origin = isolation.Origin{Dir: c.dir, Memory: memory}
	// Another release may not read the driver's form. But a tar file has no holes, so it may not fit.
	if !memory && c.about.Runtime.Version != c.saved.Runtime.Version && driver.ExportFiles(c.dir, &boundedWriter{io.Discard, shape.Disk}) == nil {
		return n.convert(c)
	}
	return nil
}

// obstacleTo says why a snapshot's memory cannot be restored here, or returns "".
func (n *Node) obstacleTo(saved description) string {
	return saved.needs().obstacle(n.drivers[saved.Shape.Tier].CPUFeatures(), n.config.Runtimes)
}

// startFrom gives the sandbox a machine that is a copy of a capture.
func (s *sandbox) startFrom(ctx context.Context, c *Capture, until func(time.Time) time.Time) (Started, error) {
	l := c.launch
	s.mu.Lock()
	if tier := s.spec.Profile.Tier; c.fetched && l.about.Shape.Tier != tier {
		s.mu.Unlock()
		return Started{}, fault.New(fault.Damaged, "the snapshot is damaged: it is of the tier %s, and its record says %s", l.about.Shape.Tier, tier)
	}
	if l.about.Shape.Mounts = s.spec.Mounts; !l.origin.Memory {
		fresh := s.node.shapeOf(s.spec.Profile)
		l.about.Shape.CPUs, l.about.Shape.Memory = fresh.CPUs, fresh.Memory
	}
	s.mu.Unlock()
	started, err := s.launch(ctx, l, until, startUpIfBooted(true))
	started.Notice = c.notice
	return started, err
}
