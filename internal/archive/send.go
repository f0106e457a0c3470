package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	// window is how many parts are offered at once, since each batch repeats them all.
	window = 512
	// maxSends is how often a call sends one part.
	maxSends = 3
)

// Source is a file that does not change while it is sent.
type Source struct{ Name, Path string }

// shipment lets the calls that have a part in common send it once.
type shipment struct {
	users int
	// turn guards ticket, which is that of the latest upload.
	turn   chan struct{}
	ticket string
}

// piece is a part as one call has it.
type piece struct {
	*shipment
	content  *io.SectionReader
	reported string
	sends    int
}

// cargo is the files of one call.
type cargo struct {
	client *Client
	opened []*os.File
	set    Set
	pieces map[string]*piece
}

// Put has a name hold these files, in place of what it held. After a failure it holds either.
func (c *Client) Put(ctx context.Context, name string, about any, sources ...Source) error {
	if err := checkName(name); err != nil {
		return err
	}
	load, err := c.load(ctx, about, sources)
	defer load.close()
	if err == nil && len(load.pieces) > window {
		err = load.offer(ctx)
	}
	if err != nil {
		return err
	}
	commit := Commit{Name: name, Set: load.set, Writer: c.writer, Sequence: c.sequence.Add(1)}
	return load.deliver(ctx, func(sent []string) (Lacking, error) {
		commit.Sent = sent
		return c.index.Commit(ctx, commit)
	})
}

// Send sees to it that the bucket has these files for a Grace, so that a Put need not wait for them.
func (c *Client) Send(ctx context.Context, sources ...Source) error {
	load, err := c.load(ctx, nil, sources)
	defer load.close()
	if err != nil {
		return err
	}
	return load.offer(ctx)
}

// load returns a cargo to close, also with an error.
func (c *Client) load(ctx context.Context, about any, sources []Source) (_ *cargo, err error) {
	load := &cargo{client: c, pieces: map[string]*piece{}}
	if load.set.About, err = json.Marshal(about); err != nil {
		return load, err
	}
	for _, source := range sources {
		file, err := os.Open(source.Path)
		if err != nil {
			return load, err
		}
		load.opened = append(load.opened, file)
		parts, err := c.digests.partsOf(ctx, file)
		if err != nil {
			return load, fmt.Errorf("reading %s: %w", source.Path, err)
		}
		load.set.Files = append(load.set.Files, File{source.Name, parts})
		load.join(file, parts)
	}
	return load, load.set.check()
}

func (load *cargo) join(file *os.File, parts []Part) {
	c := load.client
	c.mu.Lock()
	defer c.mu.Unlock()
	var offset int64
	for _, part := range parts {
		if load.pieces[part.Digest] == nil {
			if c.shipments[part.Digest] == nil {
				c.shipments[part.Digest] = &shipment{turn: make(chan struct{}, 1)}
			}
			c.shipments[part.Digest].users++
			load.pieces[part.Digest] = &piece{shipment: c.shipments[part.Digest], content: io.NewSectionReader(file, offset, part.Size)}
		}
		offset += part.Size
	}
}

func (load *cargo) close() {
	for _, file := range load.opened {
		file.Close()
	}
	c := load.client
	c.mu.Lock()
	defer c.mu.Unlock()
	for digest, p := range load.pieces {
		if p.users--; p.users == 0 {
			delete(c.shipments, digest)
		}
	}
}

func (load *cargo) offer(ctx context.Context) error {
	for parts := range slices.Chunk(load.set.parts(), window) {
		if err := load.deliver(ctx, func(sent []string) (Lacking, error) { return load.client.index.Offer(ctx, Offer{parts, sent}) }); err != nil {
			return err
		}
	}
	return nil
}

// deliver makes the uploads that ask returns, until it returns none.
func (load *cargo) deliver(ctx context.Context, ask func(sent []string) (Lacking, error)) error {
	var sent []string
	for {
		lacking, err := ask(sent)
		if err != nil || len(lacking.Uploads) == 0 {
			return err
		}
		sent = make([]string, len(lacking.Uploads))
		sending, ctx := errgroup.WithContext(ctx)
		sending.SetLimit(transfersAtOnce)
		for i, upload := range lacking.Uploads {
			sending.Go(func() (err error) {
				sent[i], err = load.send(ctx, upload)
				return err
			})
		}
		if err := sending.Wait(); err != nil {
			return err
		}
	}
}

// send returns the ticket of another call's upload, if there is one that this call has not tried.
func (load *cargo) send(ctx context.Context, upload Upload) (ticket string, _ error) {
	p := load.pieces[upload.Digest]
	if p == nil {
		return "", fmt.Errorf("the catalogue asks for the part %.12s, which it was not offered", upload.Digest)
	}
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	if p.sends++; p.sends > maxSends {
		return "", fault.New(fault.Unavailable, "the object storage is unavailable: it does not keep what it is sent")
	}
	if p.ticket == p.reported {
		if err := load.client.courier.Upload(ctx, upload.Pass, p.content); errors.Is(err, bucket.ErrMismatch) {
			return "", errSpoilt
		} else if err != nil {
			return "", err
		}
		p.ticket = upload.Ticket
	}
	p.reported = p.ticket
	return p.ticket, nil
}
