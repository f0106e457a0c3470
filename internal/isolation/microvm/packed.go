package microvm

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// A disk or a guest's memory is mostly zeros, which the store would read and
// hash. So a packed file holds only the other pages, and a map says where they go:
// the magic, the whole size, and an offset and a length for each run of pages.
const (
	pageSize  = 4096
	mapSuffix = ".map"
	mapMagic  = "caisson-pages-1\n"
)

var zeroPage [pageSize]byte

type extent struct{ Offset, Length int64 }

// packer takes pages in any order. Of two at one offset, the later counts.
type packer struct {
	size    int64
	data    *bufio.Writer
	extents []extent
	// seen has a bit for each page that is in data.
	seen []byte
	// room is how many more pages it takes.
	room int64
}

func pack(path string, size int64, fill func(*packer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	p := &packer{size: size, data: bufio.NewWriterSize(file, mebibyte), seen: make([]byte, size/pageSize/8+1), room: 2 * size / pageSize}
	if err := errors.Join(fill(p), p.data.Flush(), file.Close()); err != nil {
		return err
	}
	encoded, err := binary.Append(binary.LittleEndian.AppendUint64([]byte(mapMagic), uint64(size)), binary.LittleEndian, p.extents)
	if err != nil {
		return err
	}
	return os.WriteFile(path+mapSuffix, encoded, 0o600)
}

func (p *packer) add(offset int64, page []byte) error {
	if p.room--; offset < 0 || offset >= p.size || offset%pageSize != 0 || p.room < 0 {
		return fmt.Errorf("a page at %#x does not fit into %d bytes", offset, p.size)
	}
	word, bit := &p.seen[offset/pageSize/8], byte(1)<<(offset/pageSize%8)
	if *word&bit == 0 && bytes.Equal(page, zeroPage[:]) {
		return nil
	}
	*word |= bit
	if last := len(p.extents) - 1; last >= 0 && p.extents[last].Offset+p.extents[last].Length == offset {
		p.extents[last].Length += pageSize
	} else {
		p.extents = append(p.extents, extent{offset, pageSize})
	}
	_, err := p.data.Write(page)
	return err
}

// addFile adds a whole image, and does not read its holes.
func (p *packer) addFile(image *os.File) error {
	if info, err := image.Stat(); err != nil || info.Size() != p.size {
		return errors.Join(fmt.Errorf("an image is not of %d bytes", p.size), err)
	}
	space := make([]byte, 64*pageSize)
	for offset := int64(0); offset < p.size; {
		start, err := image.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= p.size {
			break
		} else if err != nil {
			return err
		}
		offset = start &^ (pageSize - 1)
		batch := space[:min(int64(len(space)), p.size-offset)]
		if _, err := image.ReadAt(batch, offset); err != nil {
			return err
		}
		for page := range slices.Chunk(batch, pageSize) {
			if err := p.add(offset, page); err != nil {
				return err
			}
			offset += pageSize
		}
	}
	return nil
}

func readMap(encoded []byte) (size int64, extents []extent, _ error) {
	const sizeField, extentSize = 8, 16
	damaged := fault.New(fault.Damaged, "the saved sandbox has a map of pages that this release cannot read")
	rest, ok := bytes.CutPrefix(encoded, []byte(mapMagic))
	if !ok || len(rest)%extentSize != sizeField {
		return 0, nil, damaged
	}
	size, extents = int64(binary.LittleEndian.Uint64(rest)), make([]extent, len(rest)/extentSize)
	_, err := binary.Decode(rest[sizeField:], binary.LittleEndian, extents)
	if err != nil || size < 0 || slices.ContainsFunc(extents, func(e extent) bool { return e.Offset < 0 || e.Length <= 0 || e.Length > size-e.Offset }) {
		return 0, nil, damaged
	}
	return size, extents, nil
}

// unpack makes a sparse image. It shares the blocks where the file system can.
func unpack(path, to string) error {
	encoded, err := os.ReadFile(path + mapSuffix)
	if err != nil {
		return err
	}
	size, extents, err := readMap(encoded)
	if err != nil {
		return err
	}
	data, err := os.Open(path)
	if err != nil {
		return err
	}
	defer data.Close()
	image, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer image.Close()
	for _, e := range extents {
		if _, err := image.Seek(e.Offset, io.SeekStart); err != nil {
			return err
		}
		if _, err := io.CopyN(image, data, e.Length); err != nil {
			return err
		}
	}
	return image.Truncate(size)
}
