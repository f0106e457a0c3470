package cassette

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"unicode/utf8"
)

// capture keeps a copy of what is read through it: in memory while it is small,
// and then in a nameless file.
type capture struct {
	recorder *Recorder

	mu sync.Mutex // guards the fields below, since a transport may still be reading a request
	// ends are where each piece of held stops.
	held  []byte
	ends  []int
	spill *os.File
	done  bool
}

func (c *capture) Write(p []byte) (_ int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.done {
		return len(p), nil
	}
	if c.spill == nil && len(c.held)+len(p) <= int(maxInline) {
		c.held = append(c.held, p...)
		c.ends = append(c.ends, len(c.held))
		return len(p), nil
	}
	all := append(c.held, p...)
	if c.spill == nil {
		if c.spill, err = os.CreateTemp(c.recorder.dir, ".spill-"); err == nil {
			err = os.Remove(c.spill.Name())
		}
	}
	if err = errors.Join(err, c.recorder.spendOnBlobs(len(all))); err == nil {
		_, err = c.spill.Write(all)
	}
	c.held, c.ends = nil, nil
	return len(p), c.recorder.fail(err)
}

// finish returns what has passed so far. scrub must keep its length.
func (c *capture) finish(scrub func(string) string) Body {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = true
	if c.spill != nil {
		defer c.spill.Close()
		name, err := c.keepBlob()
		_ = c.recorder.fail(err) // the next entry reports it
		return Body{Blob: name}
	}
	return inlineBody([]byte(scrub(string(c.held))), c.ends)
}

func inlineBody(whole []byte, ends []int) (body Body) {
	if !utf8.Valid(whole) || bytes.IndexByte(whole, 0) >= 0 {
		return Body{Bytes: whole}
	}
	start := 0
	for _, end := range ends {
		// A piece that stops inside a character joins the next.
		if end > start && (end == len(whole) || utf8.RuneStart(whole[end])) {
			body.Text, start = append(body.Text, string(whole[start:end])), end
		}
	}
	return body
}

func (c *capture) keepBlob() (string, error) {
	blobs := filepath.Join(c.recorder.dir, blobsDir)
	if _, err := c.spill.Seek(0, io.SeekStart); errors.Join(err, os.MkdirAll(blobs, 0o700)) != nil {
		return "", errors.New("the cassette's blobs cannot be written")
	}
	blob, err := os.CreateTemp(blobs, ".new-")
	if err != nil {
		return "", err
	}
	defer os.Remove(blob.Name())
	sum := sha256.New()
	_, err = io.Copy(io.MultiWriter(blob, sum), c.recorder.scrubber.current().Reader(c.spill))
	if err := errors.Join(err, blob.Sync(), blob.Close()); err != nil {
		return "", err
	}
	name := fmt.Sprintf("%x", sum.Sum(nil))
	return name, os.Rename(blob.Name(), filepath.Join(blobs, name))
}
