package disk

import (
	"archive/tar"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	metadataRecord = "CAISSON.metadata"
	copySize       = 256 << 10
)

// Save writes all but libraries as a tar file. Nothing changes meanwhile.
func (d *Disk) Save(to io.Writer) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	type named struct {
		name string
		*node
	}
	var files, others []named
	walk("", d.root, func(name string, n *node) {
		if n.mode.IsRegular() {
			files = append(files, named{name, n})
		} else {
			others = append(others, named{name, n})
		}
	})
	// With the oldest first, most files are where they were in the last snapshot, whose chunks are then shared.
	slices.SortStableFunc(files, func(a, b named) int { return cmp.Compare(a.ino, b.ino) })

	archive, buffer, written := tar.NewWriter(to), make([]byte, copySize), map[*node]string{}
	for _, f := range append(files, others...) {
		header := &tar.Header{Name: f.name, Mode: int64(f.mode.Perm()), ModTime: f.modified, Format: tar.FormatPAX}
		switch {
		case f.mode.IsDir():
			header.Typeflag = tar.TypeDir
		case f.target != "":
			header.Typeflag, header.Linkname = tar.TypeSymlink, f.target
		case written[f.node] != "":
			header.Typeflag, header.Linkname = tar.TypeLink, written[f.node]
		default:
			header.Typeflag, header.Size, written[f.node] = tar.TypeReg, f.size, f.name
		}
		if len(f.metadata) > 0 {
			encoded, _ := json.Marshal(f.metadata) // it is plain data
			header.PAXRecords = map[string]string{metadataRecord: string(encoded)}
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(archive, io.NewSectionReader(contents{d, f.node}, 0, header.Size), buffer); err != nil {
			return err
		}
	}
	return archive.Close()
}

// Restore copies what Save wrote to an empty disk.
func (d *Disk) Restore(from *io.SectionReader) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.unpack(d.root, from)
}

// Lend shows a tar file's contents in a folder, in place of what was there.
// They cannot be changed, take no space, and are read from the tar file.
func (d *Disk) Lend(dir string, from *io.SectionReader) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	library := d.newNode(folderMode &^ 0o222)
	library.lent = true
	if err := d.unpack(library, from); err != nil {
		return err
	}
	parent, name, err := d.parentOf(d.root, dir)
	if err != nil {
		return err
	}
	if parent.children[name] != nil {
		d.detach(parent, name)
	}
	return d.attach(parent, name, library)
}

// parentOf makes the folders that lead to a name, whoever may write to them. It follows no link.
func (d *Disk) parentOf(dir *node, name string) (_ *node, last string, _ error) {
	parts := strings.Split(path.Clean("/" + name)[1:], "/")
	for _, part := range parts[:len(parts)-1] {
		if dir.children[part] == nil {
			made := d.newNode(dir.mode)
			if made.lent = dir.lent; d.attach(dir, part, made) != nil {
				return nil, "", unix.ENOSPC
			}
		}
		if dir = dir.children[part]; !dir.mode.IsDir() {
			return nil, "", unix.ENOTDIR
		}
	}
	if last = parts[len(parts)-1]; last == "" {
		return nil, "", unix.EINVAL
	}
	return dir, last, nil
}

func (d *Disk) unpack(root *node, from *io.SectionReader) error {
	archive, buffer, files := tar.NewReader(from), make([]byte, copySize), map[string]*node{}
	dated := map[*node]*tar.Header{}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		n, err := d.addEntry(root, header, files)
		switch {
		case err != nil, header.Typeflag != tar.TypeReg:
		case root.lent:
			at, _ := from.Seek(0, io.SeekCurrent) // the reader has no buffer
			n.source, n.size = io.NewSectionReader(from, at, header.Size), header.Size
		default:
			_, err = io.CopyBuffer(appender{d, n}, archive, buffer)
		}
		if err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
		dated[n] = header
	}
	for n, header := range dated {
		n.modified = header.ModTime
	}
	return nil
}

func (d *Disk) addEntry(root *node, header *tar.Header, files map[string]*node) (*node, error) {
	parent, name, err := d.parentOf(root, header.Name)
	if err != nil {
		return nil, err
	}
	permissions, n := fs.FileMode(header.Mode).Perm(), parent.children[name]
	if root.lent {
		permissions &^= 0o222
	}
	switch kind := header.Typeflag; {
	case n != nil && n.mode.IsDir() && kind == tar.TypeDir:
		n.mode = fs.ModeDir | permissions
		return n, nil
	case n != nil:
		return nil, unix.EEXIST
	case kind == tar.TypeDir:
		n = d.newNode(fs.ModeDir | permissions)
	case kind == tar.TypeSymlink && header.Linkname != "":
		n = d.newNode(fs.ModeSymlink | permissions)
		n.target, n.size = header.Linkname, int64(len(header.Linkname))
	case kind == tar.TypeLink && files[header.Linkname] != nil:
		n = files[header.Linkname]
	case kind == tar.TypeReg:
		n = d.newNode(permissions)
		files[header.Name] = n
	default:
		return nil, unix.EINVAL
	}
	if encoded, has := header.PAXRecords[metadataRecord]; has {
		if err := json.Unmarshal([]byte(encoded), &n.metadata); err != nil {
			return nil, err
		}
	}
	n.lent = root.lent
	return n, d.attach(parent, name, n)
}

// appender writes to a node for one who holds the lock.
type appender File

func (a appender) Write(p []byte) (int, error) {
	if _, err := a.disk.write(a.node, p, AtEnd); err != nil {
		return 0, err
	}
	return len(p), nil
}
