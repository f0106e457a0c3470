package control

import (
	"context"
	"errors"
	"io"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/screen"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

const (
	// heldDownload is how much of a file is checked before its answer starts, where a finding can
	// block it. Up to there a refusal says why; past it, the download is cut.
	heldDownload = 4 << 20
	// rangeMargin is read on both sides of a range, so that no secret can be had in slices.
	rangeMargin = 64 << 10
)

// download is a file on its way through the guard. It is never rewritten.
type download struct {
	filter *screen.Filter
	// open is called once, when the first bytes may go.
	open func() io.Writer
	to   io.Writer
	held []byte
	// holds is how much to take in before that.
	holds int
	// skip and left cut the caller's range out of what is read. A negative left is all.
	skip, left int64
}

func (d *download) Write(chunk []byte) (int, error) {
	out, err := d.filter.Write(chunk)
	if err == nil {
		err = d.pass(out, false)
	}
	return len(chunk), err
}

func (d *download) pass(out []byte, last bool) (err error) {
	skipped := min(d.skip, int64(len(out)))
	if d.skip, out = d.skip-skipped, out[skipped:]; d.left >= 0 {
		out = out[:min(d.left, int64(len(out)))]
		d.left -= int64(len(out))
	}
	if d.to == nil {
		if d.held = append(d.held, out...); len(d.held) < d.holds && !last {
			return nil
		}
		d.to, out, d.held = d.open(), d.held, nil
	}
	if len(out) > 0 {
		_, err = d.to.Write(out)
	}
	return err
}

// end takes the error of the reading.
func (d *download) end(err error) error {
	if err == nil {
		var rest []byte
		if rest, err = d.filter.Close(); err == nil {
			err = d.pass(rest, true)
		}
	}
	if blocked, ok := errors.AsType[*screen.Blocked](err); ok {
		return fault.New(fault.Forbidden, "the file is withheld: %v", blocked)
	}
	return err
}

func newDownload(s *screen.Screen) *download {
	d := &download{filter: s.Filter(), left: -1}
	if s.Hides {
		d.holds = heldDownload
	}
	return d
}

// readGuarded reads a file, or a part of it if that is given.
func (g *Guest) readGuarded(ctx context.Context, path wire.Path, part *wire.Range, open func(wire.Entry) io.Writer) error {
	s, err := g.control.newScreen(ctx, g.record, downloadChannel, audit.Details{"path": path.Path})
	if err != nil {
		return err
	}
	defer s.Close()
	read := wire.ReadRange{Path: path}
	request, details := wire.Request{ReadFile: &path}, audit.Details{}
	if part != nil {
		if request, details["range"], read.Range = (wire.Request{ReadRange: &read}), *part, *part; s.Hides {
			read.Range = widened(*part)
		}
	}
	d := newDownload(s)
	return d.end(g.read(ctx, request, read, details, func(entry wire.Entry) io.Writer {
		if d.open = func() io.Writer { return open(entry) }; part != nil && entry.Sized {
			start, length := part.Within(entry.Size)
			readFrom, _ := read.Within(entry.Size)
			d.skip, d.left = start-readFrom, length
		}
		return d
	}))
}

func widened(part wire.Range) wire.Range {
	wide := wire.Range{Offset: part.Offset - rangeMargin}
	if part.Offset >= 0 {
		wide.Offset = max(wide.Offset, 0)
	}
	if part.Length > 0 {
		wide.Length = part.Length + 2*rangeMargin
	}
	return wide
}

// copyGuarded sends a volume's file, under the default profile's guard.
func (v *VolumeContent) copyGuarded(ctx context.Context, path string, content *io.SectionReader, open func(size int64) io.Writer) error {
	of, err := v.control.outsideSandbox(v.holder, "")
	if err != nil {
		return err
	}
	s, err := v.control.newScreen(ctx, of, downloadChannel, audit.Details{"volume": v.record.ID, "path": path})
	if err != nil {
		return err
	}
	defer s.Close()
	d := newDownload(s)
	d.open = func() io.Writer { return open(content.Size()) }
	_, err = io.CopyBuffer(d, content, make([]byte, min(content.Size()+1, 256<<10)))
	return d.end(err)
}
