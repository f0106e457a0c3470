package launcher

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

// unpackImage is unpack for an EROFS file, which it closes.
func unpackImage(image *os.File, to string) error {
	defer image.Close()
	tree := rootfs.New(math.MaxInt)
	if err := tree.Load(image); err != nil {
		return err
	}
	archive, sink := io.Pipe()
	defer archive.Close()
	go func() { sink.CloseWithError(tree.WriteLayer(sink, nil, true)) }()
	return unpack(archive, to)
}

// unpacker takes an archive for hostile. Each entry is new, and goes into a folder that an earlier one has made,
// so no name is ever looked up through a link.
type unpacker struct {
	root   *os.Root
	buffer []byte
	// way leads from the root to the last folder.
	way []folder
}

type folder struct {
	name   string
	fd     int
	setgid bool
}

// unpack fills a new folder from an archive in which each folder is followed by all that is in it. It needs to be root, with no umask.
func unpack(from io.Reader, to string) error {
	if err := os.Mkdir(to, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(to)
	if err != nil {
		return err
	}
	defer root.Close()
	top, err := unix.Open(to, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	u := &unpacker{root, make([]byte, receiveBuffer), []folder{{name: ".", fd: top}}}
	defer u.climbTo("")
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := u.add(header, archive); err != nil {
			return fmt.Errorf("%.200q: %w", header.Name, err)
		}
	}
}

// climbTo leaves the way empty if the folder is not on it.
func (u *unpacker) climbTo(name string) {
	for last := len(u.way) - 1; last >= 0 && u.way[last].name != name; last-- {
		unix.Close(u.way[last].fd)
		u.way = u.way[:last]
	}
}

func (u *unpacker) add(header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if u.climbTo(path.Dir(name)); len(u.way) == 0 || !filepath.IsLocal(name) {
		return errors.New("it does not follow its folder")
	}
	if min(header.Uid, header.Gid) < 0 || max(header.Uid, header.Gid) >= idCount {
		return fmt.Errorf("its owner or group is above %d", idCount-1)
	}
	if header.Typeflag == tar.TypeLink {
		return u.root.Link(header.Linkname, name)
	}
	parent := u.way[len(u.way)-1]
	dir, base, mode := parent.fd, path.Base(name), uint32(header.Mode&0o7777)
	var err error
	switch header.Typeflag {
	case tar.TypeDir:
		err = u.descend(dir, name, mode)
	case tar.TypeSymlink:
		err = unix.Symlinkat(header.Linkname, dir, base)
	case tar.TypeReg:
		err = u.write(dir, base, mode&0o777, header.Size, content)
	default:
		err = errors.New("it is no folder, file or link")
	}
	// Nearly all are root's and plain, and each call counts. A setgid folder hands down its group, and that bit.
	if err == nil && (header.Uid != 0 || header.Gid != 0 || parent.setgid) {
		err = unix.Fchownat(dir, base, header.Uid, header.Gid, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil || header.Typeflag == tar.TypeSymlink {
		return err
	}
	if mode > 0o777 || parent.setgid {
		err = unix.Fchmodat(dir, base, mode, 0) // after the owner, whose change clears setuid
	}
	// Python goes by times to trust its bytecode.
	modified := unix.Timespec{Sec: header.ModTime.Unix()}
	return errors.Join(err, unix.UtimesNanoAt(dir, base, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW))
}

func (u *unpacker) descend(dir int, name string, mode uint32) error {
	if err := unix.Mkdirat(dir, path.Base(name), mode&0o777); err != nil {
		return err
	}
	fd, err := unix.Openat(dir, path.Base(name), unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		u.way = append(u.way, folder{name, fd, mode&unix.S_ISGID != 0})
	}
	return err
}

func (u *unpacker) write(dir int, name string, mode uint32, size int64, content io.Reader) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	for size > 0 && err == nil {
		part := u.buffer[:min(size, int64(len(u.buffer)))]
		size -= int64(len(part))
		for _, err = io.ReadFull(content, part); len(part) > 0 && err == nil; {
			var n int
			n, err = unix.Write(fd, part)
			part = part[max(n, 0):]
		}
	}
	return errors.Join(err, unix.Close(fd))
}
