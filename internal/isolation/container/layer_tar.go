package container

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	attributePrefix = "SCHILY.xattr."
	// inodeRecord carries entry.Inode, so that a reader knows of a link's target before the link.
	inodeRecord = "CAISSON.inode"
)

// tarTypes has no socket, which is dead once its process is. A whiteout takes its place.
var tarTypes = map[uint32]byte{
	unix.S_IFDIR: tar.TypeDir, unix.S_IFREG: tar.TypeReg, unix.S_IFLNK: tar.TypeSymlink, unix.S_IFIFO: tar.TypeFifo, unix.S_IFCHR: tar.TypeChar,
}

// ExportFiles implements isolation.Driver. Whiteouts and opaque folders are as the overlay has them.
func (d *Driver) ExportFiles(dir string, to io.Writer) error {
	from, err := openSavedLayer(dir)
	if err != nil {
		return err
	}
	defer from.Close()
	archive, firstNames := tar.NewWriter(to), map[int]string{}
	for open := []string{}; ; {
		e, err := from.next()
		if errors.Is(err, io.EOF) {
			return archive.Close()
		}
		if err == nil {
			err = e.check(len(open))
		}
		if err != nil {
			return err
		}
		name := "."
		if open = open[:e.Depth]; e.Depth > 0 {
			name = strings.Join(open, "/") + "/" + e.Name
		}
		if e.kind() == unix.S_IFDIR {
			open = append(open, path.Base(name))
		}
		header := tarHeader(e, name)
		if e.Again {
			header.Typeflag, header.Linkname = tar.TypeLink, firstNames[e.Inode]
		} else if e.Inode != 0 {
			firstNames[e.Inode] = name
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if err := expand(archive, from, e); err != nil {
			return err
		}
	}
}

func tarHeader(e entry, name string) *tar.Header {
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: tarTypes[e.kind()], Name: name, Linkname: e.Target, Size: e.Size, Mode: int64(e.Mode & 0o7777),
		Uid: int(e.UID), Gid: int(e.GID), ModTime: time.Unix(e.Seconds, e.Nanos), PAXRecords: map[string]string{},
	}
	if e.kind() == unix.S_IFSOCK {
		header.Typeflag = tar.TypeChar
	}
	if e.Inode != 0 {
		header.PAXRecords[inodeRecord] = strconv.Itoa(e.Inode)
	}
	for _, a := range e.Attributes {
		if !strings.Contains(a.Name, "=") { // tar has no way to say such a name
			header.PAXRecords[attributePrefix+a.Name] = string(a.Value)
		}
	}
	return header
}

// expand writes a file's content, with zeros for its holes.
func expand(to io.Writer, from layer, e entry) error {
	var at int64
	for _, part := range e.Extents {
		if err := writeZeros(to, part.Start-at); err != nil {
			return err
		}
		if err := from.copyExtent(to, part); err != nil {
			return err
		}
		at = part.End
	}
	return writeZeros(to, e.Size-at)
}

// tarLayer reads what ExportFiles wrote.
type tarLayer struct{ archive *tar.Reader }

func newTarLayer(file io.ReaderAt) tarLayer {
	return tarLayer{tar.NewReader(bufio.NewReader(io.NewSectionReader(file, 0, math.MaxInt64)))}
}

func (l tarLayer) next() (entry, error) {
	header, err := l.archive.Next()
	if errors.Is(err, io.EOF) {
		return entry{}, err
	}
	if err != nil {
		return entry{}, fmt.Errorf("%w: %w", errLayer, err)
	}
	e := entry{
		Depth: strings.Count(header.Name, "/"), Name: path.Base(header.Name), Mode: uint32(header.Mode & 0o7777),
		UID: uint32(header.Uid), GID: uint32(header.Gid), Seconds: header.ModTime.Unix(), Nanos: int64(header.ModTime.Nanosecond()),
		Target: header.Linkname, Size: header.Size, Again: header.Typeflag == tar.TypeLink,
	}
	for kind, flag := range tarTypes {
		if flag == header.Typeflag {
			e.Mode |= kind
		}
	}
	if e.Size > 0 {
		e.Extents = []extent{{0, e.Size}}
	}
	e.Inode, _ = strconv.Atoi(header.PAXRecords[inodeRecord]) // most have none
	for _, key := range slices.Sorted(maps.Keys(header.PAXRecords)) {
		if name, found := strings.CutPrefix(key, attributePrefix); found {
			e.Attributes = append(e.Attributes, attribute{name, []byte(header.PAXRecords[key])})
		}
	}
	return e, nil
}

func (l tarLayer) copyExtent(to io.Writer, part extent) error {
	return copyExactly(to, l.archive, part.End-part.Start)
}
