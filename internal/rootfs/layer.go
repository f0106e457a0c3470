package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// The names by which a layer removes what the layers below it have.
const (
	WhiteoutPrefix = ".wh."
	OpaqueMarker   = ".wh..wh..opq"
)

// Apply lays an uncompressed OCI layer over the tree.
func (t *Tree) Apply(ctx context.Context, layer *io.SectionReader) error {
	// Removals come first, since they are not meant for the layer's own files, wherever those are in it.
	err := t.eachEntry(ctx, layer, func(name string, _ *tar.Header, _ int64) error { return t.whiteout(name) })
	if err != nil {
		return err
	}
	return t.eachEntry(ctx, layer, func(name string, header *tar.Header, offset int64) error {
		if strings.Contains(name, "/"+WhiteoutPrefix) {
			return nil
		}
		return t.add(name, header, extent{layer, offset, header.Size})
	})
}

// Extract adds the files of an uncompressed tar file, in which no name is special.
func (t *Tree) Extract(ctx context.Context, archive *io.SectionReader) error {
	return t.eachEntry(ctx, archive, func(name string, header *tar.Header, offset int64) error {
		return t.add(name, header, extent{archive, offset, header.Size})
	})
}

func (t *Tree) eachEntry(ctx context.Context, archive *io.SectionReader, visit func(name string, header *tar.Header, offset int64) error) error {
	position := io.NewSectionReader(archive, 0, archive.Size())
	reader := tar.NewReader(position)
	for count := 0; ctx.Err() == nil; count++ {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if _, ofHost := errors.AsType[*fs.PathError](err); ofHost {
			return err
		}
		if err != nil {
			return fault.New(fault.Invalid, "it is not a tar file, or is damaged or cut short (%v)", err)
		}
		if count > t.maxFiles {
			t.spent = count // entries that add nothing still take time
			return t.spend(t.root)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		if climbs(header.Name) {
			return badPath(header.Name, "leads out of the archive")
		}
		offset, _ := position.Seek(0, io.SeekCurrent)
		if err := visit(path.Clean("/"+header.Name), header, offset); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func climbs(name string) bool {
	return strings.HasPrefix(path.Clean(strings.TrimLeft(name, "/"))+"/", "../")
}

func (t *Tree) whiteout(name string) error {
	parent, base := path.Split(name)
	removed, isWhiteout := strings.CutPrefix(base, WhiteoutPrefix)
	if !isWhiteout {
		return nil
	}
	if removed == "" || removed == "." || removed == ".." {
		return badPath(name, "is a whiteout of no file")
	}
	// No link is followed: the layer may be replacing it with a folder, and means that one.
	dir := t.root
	for part := range strings.FieldsFuncSeq(parent, func(r rune) bool { return r == '/' }) {
		if dir = dir.children[part]; !dir.IsDir() {
			return nil
		}
	}
	if base == OpaqueMarker {
		clear(dir.children)
	}
	delete(dir.children, removed)
	return nil
}

func (t *Tree) add(name string, header *tar.Header, content extent) error {
	if header.Uid < 0 || header.Uid >= math.MaxUint32 || header.Gid < 0 || header.Gid >= math.MaxUint32 {
		return badPath(name, "has an owner that Linux has no number for")
	}
	node := &Node{
		Mode: uint32(header.Mode & 0o7777), Owner: Owner{uint32(header.Uid), uint32(header.Gid)}, Modified: max(header.ModTime.Unix(), 0),
	}
	switch kind := header.Typeflag; {
	case isSparse(header):
		return badPath(name, "is stored as a sparse file, which is not supported: make the archive without --sparse")
	case kind == tar.TypeReg || kind == tar.TypeCont:
		node.Mode, node.content = node.Mode|unix.S_IFREG, content
	case kind == tar.TypeDir:
		node.Mode, node.children = node.Mode|unix.S_IFDIR, map[string]*Node{}
	case kind == tar.TypeSymlink:
		if header.Linkname == "" || len(header.Linkname) > maxPath || strings.Contains(header.Linkname, "\x00") {
			return badPath(name, "is a link whose target is empty or too long")
		}
		// A header's strings may be parts of a far larger one.
		node.Mode, node.Target = unix.S_IFLNK|0o777, strings.Clone(header.Linkname)
	case kind == tar.TypeLink:
		if node = t.Lstat(path.Clean("/" + header.Linkname)); node == nil || node.IsDir() || climbs(header.Linkname) {
			return badPath(name, "is a hard link to something that is not a file of the image")
		}
	case kind == tar.TypeChar || kind == tar.TypeBlock || kind == tar.TypeFifo:
		node.Mode = unix.S_IFCHR // see Names
	default:
		return badPath(name, "is of a kind of file that is not known")
	}
	return t.Put(name, node)
}

func isSparse(header *tar.Header) bool {
	for key := range header.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return header.Typeflag == tar.TypeGNUSparse
}

// WriteLayer writes what the tree has that before, of which it is a clone, lacks. Nothing may have
// been removed. With a nil before it writes the whole tree. Without times, the result depends only
// on names, owners, modes and bytes.
func (t *Tree) WriteLayer(w io.Writer, before *Tree, times bool) error {
	l := layerWriter{tar: tar.NewWriter(w), times: times, written: map[*Node]string{}, buffer: make([]byte, 256<<10)}
	var old *Node
	if before != nil {
		old, l.isLayer = before.root, true
	}
	if err := l.writeDir("", t.root, old); err != nil {
		return err
	}
	return l.tar.Close()
}

// CheckName refuses a file that a layer cannot hold.
func CheckName(name string) error {
	if strings.HasPrefix(path.Base(name), WhiteoutPrefix) {
		return badPath(name, "cannot be in an image, where a name that starts with .wh. removes a file")
	}
	return nil
}

type layerWriter struct {
	tar            *tar.Writer
	times, isLayer bool
	written        map[*Node]string
	buffer         []byte
}

func differs(node, old *Node) bool {
	if !node.IsDir() || !old.IsDir() {
		return node != old
	}
	for name, child := range node.children {
		if differs(child, old.children[name]) {
			return true
		}
	}
	return node.Mode != old.Mode || node.Owner != old.Owner
}

func (l *layerWriter) writeDir(prefix string, dir, oldDir *Node) error {
	for _, name := range dir.Names() {
		node, old := dir.children[name], (*Node)(nil)
		if oldDir != nil {
			old = oldDir.children[name]
		}
		if !differs(node, old) {
			continue
		}
		if err := CheckName(prefix + name); err != nil && l.isLayer {
			return err
		}
		err := l.write(prefix+name, node)
		if err == nil && node.IsDir() {
			err = l.writeDir(prefix+name+"/", node, old)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *layerWriter) write(name string, node *Node) error {
	header := &tar.Header{Name: name, Mode: int64(node.Mode & 0o7777), Uid: int(node.UID), Gid: int(node.GID)}
	if l.times {
		header.ModTime = time.Unix(node.Modified, 0)
	}
	switch first, linked := l.written[node]; {
	case node.IsDir():
		header.Typeflag = tar.TypeDir
	case node.IsLink():
		header.Typeflag, header.Linkname = tar.TypeSymlink, node.Target
	case linked:
		header.Typeflag, header.Linkname = tar.TypeLink, first
	default:
		header.Typeflag, header.Size, l.written[node] = tar.TypeReg, node.content.size, name
	}
	err := l.tar.WriteHeader(header)
	if err == nil && header.Size > 0 {
		_, err = io.CopyBuffer(l.tar, node.Open(), l.buffer)
	}
	return err
}
