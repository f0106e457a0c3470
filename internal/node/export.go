package node

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
)

// ExportFiles writes a running sandbox's writable layer as a tar file.
func (n *Node) ExportFiles(ctx context.Context, id string, to io.Writer) error {
	m, leave, err := n.enter(ctx, id)
	if err != nil {
		return err
	}
	defer leave()
	var c checkpoint
	err = n.withTurn(ctx, id, func(*sandbox, *machine) (err error) {
		if c, err = m.checkpoint(true, false); err == nil {
			c.proceed()
		}
		return err
	})
	if err != nil {
		return err
	}
	defer os.RemoveAll(c.dir)
	return m.driver.ExportFiles(c.dir, &boundedWriter{to, 2 * m.about.Shape.Disk})
}

// convert has the installed runtime save a capture's files again. It gets them as a
// tar file, in a machine that runs nothing but the guest agent.
func (n *Node) convert(c *Capture) error {
	about := c.about
	about.Shape.Mounts = nil
	tar, err := os.Create(filepath.Join(c.dir, "files.tar"))
	if err != nil {
		return err
	}
	defer tar.Close()
	if err := n.drivers[about.Shape.Tier].ExportFiles(c.dir, tar); err != nil {
		return err
	}
	place, err := n.newPlace(about.Shape, nil)
	if err != nil {
		return err
	}
	m, err := n.start(place, launch{about: about, origin: isolation.Origin{Tar: tar}})
	if err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(c.dir), os.Mkdir(c.dir, 0o700)); err != nil {
		m.finish(End{Cause: Crashed})
		return err
	}
	return m.saveAndEnd(c.dir, isolation.Save{FilesOnly: true})
}

// boundedWriter keeps a guest's sparse files from filling the host's disk.
type boundedWriter struct {
	to   io.Writer
	left int64
}

func (w *boundedWriter) Write(p []byte) (int, error) {
	if w.left -= int64(len(p)); w.left < 0 {
		return 0, fault.New(fault.TooLarge, "the sandbox's files, with the holes of sparse ones filled, are far larger than its disk")
	}
	return w.to.Write(p)
}
