package archive

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// transfersAtOnce is for each call.
const transfersAtOnce = 4

// Client moves files to and from the archive.
type Client struct {
	index    Index
	courier  *bucket.Courier
	digests  digestCache
	writer   string
	sequence atomic.Int64

	mu sync.Mutex // guards shipments, and the users of each
	// shipments has the parts of the calls under way, by digest.
	shipments map[string]*shipment
}

// NewClient returns one that needs no credentials.
func NewClient(index Index) *Client {
	return &Client{index: index, courier: bucket.NewCourier(), writer: rand.Text(), shipments: map[string]*shipment{}}
}

// Close drops idle connections.
func (c *Client) Close() { c.courier.Close() }

// Lookup returns what a name holds, or a fault.NotFound.
func (c *Client) Lookup(ctx context.Context, name string) (Set, error) {
	return c.index.Lookup(ctx, Lookup{name})
}

// Vouched reports whether the programs with that fingerprint may be run.
func (c *Client) Vouched(ctx context.Context, fingerprint string) (bool, error) {
	return c.index.Vouched(ctx, Vouched{fingerprint})
}

// Stream writes a file of a name's set. After an error, what was written must not be used.
func (c *Client) Stream(ctx context.Context, name string, file File, to io.Writer) error {
	return c.receive(ctx, name, file, 1, func(int64) io.Writer { return to })
}

// Download puts a file of a name's set at a path, whole and on disk, once check has passed it. Check may be nil.
func (c *Client) Download(ctx context.Context, name string, file File, path string, check func(*os.File) error) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	err = c.receive(ctx, name, file, transfersAtOnce, func(offset int64) io.Writer { return io.NewOffsetWriter(draft, offset) })
	if err == nil && check != nil {
		err = check(draft)
	}
	if err != nil {
		return err
	}
	info, err := draft.Stat()
	if err = errors.Join(err, draft.Sync()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err == nil {
		c.digests.remember(stampOf(path, info), file.Parts)
	}
	return err
}

func (c *Client) receive(ctx context.Context, name string, file File, atOnce int, at func(offset int64) io.Writer) error {
	var offset int64
	for parts := range slices.Chunk(file.Parts, batch) {
		located, err := c.index.Locate(ctx, Locate{name, parts})
		if err != nil {
			return err
		}
		receiving, ctx := errgroup.WithContext(ctx)
		receiving.SetLimit(atOnce)
		for _, part := range parts {
			to := at(offset)
			offset += part.Size
			receiving.Go(func() error { return c.receivePart(ctx, located.Passes[part.Digest], part, to) })
		}
		if err := receiving.Wait(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) receivePart(ctx context.Context, pass bucket.Pass, part Part, to io.Writer) error {
	sum := sha256.New()
	size, err := c.courier.Download(ctx, pass, io.MultiWriter(sum, to), part.Size)
	switch {
	case errors.Is(err, bucket.ErrNotFound):
		return fault.New(fault.Damaged, "the part %.12s is missing from the object storage", part.Digest)
	case err == nil && (size != part.Size || fmt.Sprintf("%x", sum.Sum(nil)) != part.Digest):
		return fault.New(fault.Damaged, "the part %.12s has changed in the object storage", part.Digest)
	}
	return err
}
