package image

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

const (
	// maxZstdWindow is what the zstd program takes without being told of more.
	maxZstdWindow = 128 << 20
	// imagesPerSession is how many images of the largest size one session may add.
	imagesPerSession = 4
)

// Decompress returns the bytes of a stream that is in gzip, zstd or bzip2, or is not compressed.
func Decompress(stream io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(stream, 256<<10)
	switch start, _ := buffered.Peek(10); {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		reader, err := gzip.NewReader(buffered)
		return reader, unreadable(err)
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	case bytes.HasPrefix(start, []byte("BZh")) && bytes.HasSuffix(start, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		return nil, fault.New(fault.Unsupported, "it is compressed with xz, which is not supported: use gzip or zstd")
	}
	return io.NopCloser(buffered), nil
}

// unreadable is for the errors of reading what a caller or a registry sends.
func unreadable(err error) error {
	_, ofHost := errors.AsType[*fs.PathError](err)
	if _, known := fault.As(err); err == nil || known || ofHost || errors.Is(err, context.Canceled) {
		return err
	}
	return fault.New(fault.Invalid, "it is damaged, or did not arrive whole")
}

// budget is how many more bytes the layers of one image may have.
type budget struct {
	left  atomic.Int64
	spent error
}

func (s *Store) newBudget() *budget {
	b := &budget{spent: fault.New(fault.TooLarge, "it is larger than %v, the limit of images.max_size in the policy", s.Limits.Size)}
	b.left.Store(int64(s.Limits.Size))
	return b
}

func (b *budget) Write(p []byte) (int, error) {
	if b.left.Add(-int64(len(p))) < 0 {
		return 0, b.spent
	}
	return len(p), nil
}

// WriteLayer stores the uncompressed tar file that write makes.
func (s *Session) WriteLayer(write func(io.Writer) error) (Layer, error) {
	return s.writeLayer("", s.newBudget(), write)
}

// PutLayer stores a tar file that may be compressed. With a digest, it must have that one once it is not.
func (s *Session) PutLayer(digest string, stream io.Reader) (Layer, error) {
	return s.putLayer(digest, s.newBudget(), stream)
}

func (s *Session) putLayer(digest string, b *budget, stream io.Reader) (Layer, error) {
	// A stream can also go on for ever and yield nothing.
	plain, err := Decompress(io.TeeReader(stream, s.newBudget()))
	if err != nil {
		return Layer{}, err
	}
	defer plain.Close()
	return s.writeLayer(digest, b, func(w io.Writer) error {
		_, err := io.Copy(w, plain)
		return unreadable(err)
	})
}

func (s *Session) writeLayer(digest string, b *budget, write func(io.Writer) error) (Layer, error) {
	temp, err := s.TempFile()
	if err != nil {
		return Layer{}, err
	}
	defer temp.Close()
	defer os.Remove(temp.Name())
	hash := sha256.New()
	buffered := bufio.NewWriterSize(io.MultiWriter(b, hash, temp), 1<<20)
	if err = write(buffered); err == nil {
		err = buffered.Flush()
	}
	if err != nil {
		// The file goes, and a download that is tried again must not count twice.
		if size, err := temp.Seek(0, io.SeekCurrent); err == nil {
			b.left.Add(size)
		}
		return Layer{}, err
	}
	layer := Layer{Digest: fmt.Sprintf("%x", hash.Sum(nil))}
	if digest != "" && digest != layer.Digest {
		return Layer{}, fault.New(fault.Invalid, "its content does not match its digest")
	}
	if s.Has(layer) {
		return layer, nil
	}
	if err := s.countWritten(temp); err != nil {
		return Layer{}, err
	}
	if err := s.commit(temp, s.cachedPath(layer)); err != nil {
		return Layer{}, err
	}
	_, err = s.open(layer)
	return layer, err
}

// countWritten bounds a build of many stages or archives, none of whose layers can be evicted while it runs.
func (s *Session) countWritten(layer *os.File) error {
	info, err := layer.Stat()
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.written += info.Size(); s.written > imagesPerSession*int64(s.Limits.Size) {
		return fault.New(fault.TooLarge, "the build's images, stages and archives together are larger than %d times images.max_size in the policy", imagesPerSession)
	}
	return nil
}

// OpenLayer returns a layer's bytes, which can be read until the session ends.
func (s *Session) OpenLayer(layer Layer) (*io.SectionReader, error) {
	file, err := s.open(layer)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// CheckSize refuses layers that are too many or too large for one image.
func (s *Session) CheckSize(layers []Layer) error {
	if len(layers) > 2*MaxLayers {
		return fault.New(fault.TooLarge, "it has more than %d layers", 2*MaxLayers)
	}
	b := s.newBudget()
	for _, layer := range layers {
		content, err := s.OpenLayer(layer)
		if err != nil {
			return err
		}
		if b.left.Add(-content.Size()) < 0 {
			return b.spent
		}
	}
	return nil
}

// Tree returns the files of some layers.
func (s *Session) Tree(ctx context.Context, layers []Layer) (*rootfs.Tree, error) {
	if err := s.CheckSize(layers); err != nil {
		return nil, err
	}
	tree := rootfs.New(s.Limits.Files)
	for _, layer := range layers {
		if err := s.Apply(ctx, tree, layer); err != nil {
			return nil, About(fmt.Sprintf("layer %.12s", layer.Digest), err)
		}
	}
	return tree, nil
}

// Apply lays a layer over a tree.
func (s *Session) Apply(ctx context.Context, tree *rootfs.Tree, layer Layer) error {
	if layer.EROFS {
		file, err := s.open(layer)
		if err != nil {
			return err
		}
		return tree.Load(file)
	}
	content, err := s.OpenLayer(layer)
	if err != nil {
		return err
	}
	return tree.Apply(ctx, content)
}

// Digest returns that of a layer which is not kept.
func (s *Session) Digest(write func(io.Writer) error) (string, error) {
	hash := sha256.New()
	err := write(io.MultiWriter(s.newBudget(), hash))
	return fmt.Sprintf("%x", hash.Sum(nil)), err
}
