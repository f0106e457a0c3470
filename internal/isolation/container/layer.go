package container

import (
	"bufio"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A saved layer is two files. The index is a gob stream: the version, and then an entry
// for each file, every folder before what it holds. The data is the entries' extents in
// that order, each padded to whole blocks. Users' snapshots are in this form, so version
// 1 of it must stay readable.
const (
	layerVersion = 1
	layerPrefix  = "fs_"
	indexFile    = layerPrefix + "index"
	dataFile     = layerPrefix + "data"
	// maxDepth bounds the descriptors that a walk holds. No path within PATH_MAX is deeper.
	maxDepth = 2048
)

var errLayer = errors.New("the saved files are not in the form that the tier container writes")

// entry is a file of the writable layer, with the guest's IDs.
type entry struct {
	// Depth is 0 for the root, and 1 for what it holds.
	Depth int
	Name  string
	// Mode includes the type. A character device is the overlay's whiteout.
	Mode, UID, GID uint32
	Seconds, Nanos int64
	Target         string
	Attributes     []attribute
	Size           int64
	Extents        []extent
	// Inode numbers the files that have several names, from 1. Again marks all names but the first.
	Inode int
	Again bool
}

func (e *entry) kind() uint32 { return e.Mode & unix.S_IFMT }

type attribute struct {
	Name  string
	Value []byte
}

// extent is a range of a file that is not a hole.
type extent struct{ Start, End int64 }

func padding(length int64) int64 { return -length & (blockSize - 1) }

func dataExtents(fd int, size int64) (extents []extent, _ error) {
	for at := int64(0); at < size; {
		start, err := unix.Seek(fd, at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		}
		if err == nil {
			at, err = unix.Seek(fd, start, unix.SEEK_HOLE)
		}
		if err != nil {
			return nil, err
		}
		extents = append(extents, extent{start, min(at, size)})
	}
	return extents, nil
}

const (
	opaqueAttribute     = "trusted.overlay.opaque"
	capabilityAttribute = "security.capability"
	aclPrefix           = "system.posix_acl_"
)

// isKept leaves out the host's labels, and the overlay's references to one mount.
func isKept(name string) bool {
	return name == opaqueAttribute || name == capabilityAttribute || strings.HasPrefix(name, "user.") || strings.HasPrefix(name, aclPrefix)
}

// withIDs returns an attribute's value with each user and group in it translated.
func (a attribute) withIDs(translate func(uint32) uint32) []byte {
	const aclHeader, aclEntry, aclUser, aclGroup, namespacedCapability = 4, 8, 0x02, 0x08, 24
	value, order := slices.Clone(a.Value), binary.LittleEndian
	change := func(id []byte) { order.PutUint32(id, translate(order.Uint32(id))) }
	switch {
	case a.Name == capabilityAttribute && len(value) == namespacedCapability:
		change(value[namespacedCapability-4:])
	case strings.HasPrefix(a.Name, aclPrefix):
		for at := aclHeader; at+aclEntry <= len(value); at += aclEntry {
			if tag := order.Uint16(value[at:]); tag == aclUser || tag == aclGroup {
				change(value[at+4:])
			}
		}
	}
	return value
}

// toGuest takes the host's root, who owns the overlay's whiteouts, for the guest's.
func (r idRange) toGuest(id uint32) uint32 {
	if id -= uint32(r); id < idsPerMachine {
		return id
	}
	return 0
}

// toHost never leaves the range.
func (r idRange) toHost(id uint32) uint32 { return uint32(r) + min(id, idsPerMachine-1) }

// layer is a saved one, read in order.
type layer interface {
	// next returns io.EOF after the last entry.
	next() (entry, error)
	// copyExtent must be called for each of the entry's, in turn.
	copyExtent(to io.Writer, part extent) error
}

type savedLayer struct {
	index, data *os.File
	entries     *gob.Decoder
}

func openSavedLayer(dir string) (_ *savedLayer, err error) {
	l := new(savedLayer)
	if l.index, err = os.Open(filepath.Join(dir, indexFile)); err == nil {
		l.data, err = os.Open(filepath.Join(dir, dataFile))
	}
	if err == nil {
		var version int
		if l.entries = gob.NewDecoder(bufio.NewReader(l.index)); l.entries.Decode(&version) != nil || version != layerVersion {
			err = fmt.Errorf("%w: version %d", errLayer, version)
		}
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func (l *savedLayer) Close() {
	l.index.Close()
	l.data.Close()
}

func (l *savedLayer) next() (e entry, err error) {
	if err = l.entries.Decode(&e); err != nil && !errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: %w", errLayer, err)
	}
	return e, err
}

func (l *savedLayer) copyExtent(to io.Writer, part extent) error {
	if err := copyExactly(to, l.data, part.End-part.Start); err != nil {
		return err
	}
	_, err := l.data.Seek(padding(part.End-part.Start), io.SeekCurrent)
	return err
}

// copyExactly never returns io.EOF, which would pass for the end of a layer.
func copyExactly(to io.Writer, from io.Reader, count int64) error {
	_, err := io.CopyN(to, from, count)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// check refuses an entry that could lead out of the layer, given how many folders are open above it.
func (e *entry) check(open int) error {
	named := e.Name != "" && e.Name != "." && e.Name != ".." && !strings.Contains(e.Name, "/")
	if e.Depth < 0 || e.Depth > min(open, maxDepth) || (e.Depth == 0) != (open == 0) || e.Depth > 0 && !named ||
		e.Depth == 0 && e.kind() != unix.S_IFDIR || e.Inode != 0 && e.kind() == unix.S_IFDIR || e.Size < 0 {
		return errLayer
	}
	var at int64
	for _, part := range e.Extents {
		if part.Start < at || part.End < part.Start || part.End > e.Size || e.kind() != unix.S_IFREG || e.Again {
			return errLayer
		}
		at = part.End
	}
	return nil
}
