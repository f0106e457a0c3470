package snapshot

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// A pack is a file of chunks that never changes. It is laid out as
//
//	blocks | an entry for each block | a hash for each chunk | blocks, chunks, magic
//
// and is named by the SHA-256 of all that follows its blocks.
const (
	// chunkSize is a page, since an interpreter's writes are scattered that finely.
	chunkSize      = 4096
	chunksPerBlock = 64
	blockSize      = chunksPerBlock * chunkSize

	entrySize  = 9 // the stored size, its CRC, and the codec
	packMagic  = "caisson-pack-1\n"
	footerSize = 8 + len(packMagic)
)

// hash is the first half of a chunk's SHA-256. A guest that made two collide
// would spoil only its own snapshot.
type hash [16]byte

func hashOf(chunk []byte) hash {
	sum := sha256.Sum256(chunk)
	return hash(sum[:len(hash{})])
}

type codec uint8

const (
	plain codec = iota
	// quick decodes several times faster than dense.
	quick
	dense
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// These fail only for a bad option.
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), zstd.WithWindowSize(blockSize))
		return encoder
	})
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(blockSize), zstd.WithDecoderConcurrency(0))
		return decoder
	})
)

// ErrDamaged is wrapped by the errors of a snapshot that is not as it was written.
var ErrDamaged = errors.New("the snapshot is damaged")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

type block struct {
	offset    int64
	size, crc uint32
	codec     codec
}

// pack is an open one, whose index has been checked.
type pack struct {
	name   string
	file   *os.File
	blocks []block
	hashes []byte
}

func (p *pack) chunks() int { return len(p.hashes) / len(hash{}) }

func (p *pack) hash(chunk int) hash { return hash(p.hashes[chunk*len(hash{}):]) }

func openPack(path, name string) (*pack, error) {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, damaged("the pack %.12s is missing", name)
	}
	if err != nil {
		return nil, err
	}
	p := &pack{name: name, file: file}
	if err := p.readIndex(); err != nil {
		file.Close()
		return nil, err
	}
	return p, nil
}

func (p *pack) readIndex() error {
	info, err := p.file.Stat()
	if err != nil {
		return err
	}
	footer := make([]byte, footerSize)
	if _, err := p.file.ReadAt(footer, info.Size()-int64(footerSize)); err != nil || string(footer[8:]) != packMagic {
		return damaged("the pack %.12s is cut short", p.name)
	}
	blocks, chunks := int64(binary.LittleEndian.Uint32(footer)), int64(binary.LittleEndian.Uint32(footer[4:]))
	size := blocks*entrySize + chunks*int64(len(hash{})) + int64(footerSize)
	if size > info.Size() || blocks != (chunks+chunksPerBlock-1)/chunksPerBlock {
		return damaged("the index of the pack %.12s has changed", p.name)
	}
	index := make([]byte, size)
	if _, err := p.file.ReadAt(index, info.Size()-size); err != nil {
		return err
	}
	if fmt.Sprintf("%x", sha256.Sum256(index)) != p.name {
		return damaged("the index of the pack %.12s has changed", p.name)
	}
	var offset int64
	for ; int64(len(p.blocks)) < blocks; index = index[entrySize:] {
		b := block{offset, binary.LittleEndian.Uint32(index), binary.LittleEndian.Uint32(index[4:]), codec(index[8])}
		if offset += int64(b.size); b.size > blockSize || offset > info.Size()-size {
			return damaged("the pack %.12s is cut short", p.name)
		}
		p.blocks = append(p.blocks, b)
	}
	p.hashes = index[:len(index)-footerSize]
	return nil
}

// blockBuffer has room for a block as it is stored, and as it is used.
type blockBuffer struct{ stored, decoded [blockSize + 64]byte }

var blockBuffers = sync.Pool{New: func() any { return new(blockBuffer) }}

func (p *pack) readStored(i int, buffer *blockBuffer) ([]byte, error) {
	b := p.blocks[i]
	stored := buffer.stored[:b.size]
	if _, err := p.file.ReadAt(stored, b.offset); err != nil {
		return nil, err
	}
	if crc32.Checksum(stored, castagnoli) != b.crc {
		return nil, damaged("block %d of the pack %.12s has changed", i, p.name)
	}
	return stored, nil
}

func (p *pack) readBlock(i int, buffer *blockBuffer) ([]byte, error) {
	data, err := p.readStored(i, buffer)
	if err != nil {
		return nil, err
	}
	switch p.blocks[i].codec {
	case quick:
		if size, _ := s2.DecodedLen(data); size > blockSize { // Decode would allocate it
			return nil, damaged("block %d of the pack %.12s is too long", i, p.name)
		}
		data, err = s2.Decode(buffer.decoded[:], data)
	case dense:
		data, err = zstdDecoder().DecodeAll(data, buffer.decoded[:0])
	}
	if err != nil || len(data) != min(p.chunks()-i*chunksPerBlock, chunksPerBlock)*chunkSize {
		return nil, damaged("block %d of the pack %.12s cannot be read", i, p.name)
	}
	return data, nil
}

func (p *pack) verify() error {
	return inParallel(len(p.blocks), func(i int) error {
		buffer := blockBuffers.Get().(*blockBuffer)
		defer blockBuffers.Put(buffer)
		_, err := p.readStored(i, buffer)
		return err
	})
}

// prove checks each chunk against the index, which the pack's name covers. A CRC finds only accidents.
func (p *pack) prove() error {
	return inParallel(len(p.blocks), func(i int) error {
		buffer := blockBuffers.Get().(*blockBuffer)
		defer blockBuffers.Put(buffer)
		data, err := p.readBlock(i, buffer)
		for chunk := range len(data) / chunkSize {
			if hashOf(data[chunk*chunkSize:][:chunkSize]) != p.hash(i*chunksPerBlock+chunk) {
				return damaged("block %d of the pack %.12s is not what its index says", i, p.name)
			}
		}
		return err
	})
}

// maxWorkers leaves a large machine's other cores to its sandboxes.
const maxWorkers = 4

// inParallel calls work for each number below count, up to the first error.
func inParallel(count int, work func(i int) error) error {
	var next atomic.Int64
	var workers sync.WaitGroup
	errs := make([]error, min(count, runtime.GOMAXPROCS(0), maxWorkers))
	for w := range errs {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				if errs[w] = work(i); errs[w] != nil {
					next.Store(int64(count))
					return
				}
			}
		})
	}
	workers.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// lead is the codec of a pack's first blocks, and how many. The others are quick.
type lead struct {
	codec  codec
	blocks int
}

// packWriter fills a temporary file.
type packWriter struct {
	file *os.File
	out  *bufio.Writer
	lead lead

	pending         []byte
	encoded         [][]byte
	entries, hashes []byte
}

func (w *packWriter) chunks() int { return len(w.hashes) / len(hash{}) }

// add returns the chunk's number in the pack.
func (w *packWriter) add(chunk []byte, sum hash) int {
	w.pending, w.hashes = append(w.pending, chunk...), append(w.hashes, sum[:]...)
	return w.chunks() - 1
}

// flush writes the blocks that are full, and the rest too if it is the last.
func (w *packWriter) flush(last bool) error {
	count := len(w.pending) / blockSize
	if last && len(w.pending)%blockSize > 0 {
		count++
	}
	for len(w.encoded) < count {
		w.encoded = append(w.encoded, make([]byte, s2.MaxEncodedLen(blockSize)))
	}
	stored, codecs := make([][]byte, count), make([]codec, count)
	_ = inParallel(count, func(i int) error {
		data := w.pending[i*blockSize : min((i+1)*blockSize, len(w.pending))]
		if i >= w.lead.blocks {
			stored[i], codecs[i] = s2.Encode(w.encoded[i], data), quick
		} else if w.lead.codec == dense {
			stored[i], codecs[i] = zstdEncoder().EncodeAll(data, w.encoded[i][:0]), dense
		}
		if stored[i] == nil || len(stored[i]) >= len(data) {
			stored[i], codecs[i] = data, plain
		}
		return nil
	})
	for i, data := range stored {
		if _, err := w.out.Write(data); err != nil {
			return err
		}
		w.entries = binary.LittleEndian.AppendUint32(w.entries, uint32(len(data)))
		w.entries = append(binary.LittleEndian.AppendUint32(w.entries, crc32.Checksum(data, castagnoli)), byte(codecs[i]))
	}
	w.lead.blocks -= count
	w.pending = append(w.pending[:0], w.pending[min(count*blockSize, len(w.pending)):]...)
	return nil
}

// finish puts the pack on disk, and returns its name.
func (w *packWriter) finish() (string, error) {
	if err := w.flush(true); err != nil {
		return "", err
	}
	counts := binary.LittleEndian.AppendUint32(nil, uint32(len(w.entries)/entrySize))
	index := bytes.Join([][]byte{w.entries, w.hashes, binary.LittleEndian.AppendUint32(counts, uint32(w.chunks())), []byte(packMagic)}, nil)
	_, _ = w.out.Write(index) // Flush reports it
	if err := w.out.Flush(); err != nil {
		return "", err
	}
	return fmt.Sprintf("%x", sha256.Sum256(index)), w.file.Sync()
}
