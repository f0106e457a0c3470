package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// repeating is an endless stream of bytes that do not compress.
type repeating struct {
	piece []byte
	at    int
}

func (r *repeating) Read(p []byte) (int, error) {
	n := copy(p, r.piece[r.at:])
	r.at = (r.at + n) % len(r.piece)
	return n, nil
}

// transferRound uses the server that has saved no sandbox, whose peak memory is still low.
func (r *run) transferRound(ctx context.Context) (err error) {
	sdk, err := r.unpooled.sdk()
	if err != nil {
		return err
	}
	sandbox, err := sdk.Create(ctx, client.CreateOptions{Template: template.Base})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Kill(ctx)) }()
	content := &repeating{piece: make([]byte, 1<<20)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(content.piece) // it never fails
	rate := func(name string, began time.Time) {
		r.add(name, largeFile/1e6/time.Since(began).Seconds())
	}

	peak, began := r.unpooled.peakMemory(), time.Now()
	if err := sandbox.Files().Write(ctx, "large", io.LimitReader(content, largeFile), client.WriteOptions{}); err != nil {
		return err
	}
	rate(upload, began)
	began = time.Now()
	file, err := sandbox.Files().Open(ctx, "large")
	if err != nil {
		return err
	}
	defer file.Close()
	if size, err := io.Copy(io.Discard, file); err != nil || size != largeFile {
		return errors.Join(fmt.Errorf("a download ended after %d bytes", size), err)
	}
	rate(download, began)
	// Only the first round can show it, since a peak stays.
	if len(r.samples[fileMemory]) == 0 {
		r.add(fileMemory, r.unpooled.peakMemory()-peak)
	}
	return nil
}
