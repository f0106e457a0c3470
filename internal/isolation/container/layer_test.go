package container

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// newFolder returns one that can stand for a disk, and its descriptor.
func newFolder(t *rapid.T) (string, int) {
	dir, err := os.MkdirTemp("", "layer")
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, workDir), 0o700))
	fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	must(t, err)
	t.Cleanup(func() { unix.Close(fd); os.RemoveAll(dir) })
	return dir, fd
}

// someIDs returns two machines' ranges, and how many of their IDs this user can give a file.
func someIDs() (from, to idRange, count int) {
	if uid := os.Geteuid(); uid != 0 {
		return idRange(uid), idRange(uid), 1
	}
	return idsOf(1), idsOf(2), idsPerMachine
}

func fillAtRandom(t *rapid.T, top, outside string) {
	ids, _, count := someIDs()
	must(t, os.Mkdir(top, 0o755))
	must(t, ids.giveToRoot(top))
	dirs, files := []string{top}, []string{}
	for range rapid.IntRange(0, 25).Draw(t, "files") {
		name := rapid.SampledFrom([]string{"a", "b", "c d", "\xff\n", "...", strings.Repeat("n", 120)}).Draw(t, "name")
		path := filepath.Join(rapid.SampledFrom(dirs).Draw(t, "folder"), name)
		if _, err := os.Lstat(path); err == nil {
			continue
		}
		kind := rapid.SampledFrom([]string{"folder", "file", "link", "name", "pipe", "whiteout"}).Draw(t, "kind")
		switch kind {
		case "folder":
			must(t, os.Mkdir(path, 0o700))
			dirs = append(dirs, path)
		case "file":
			file, err := os.Create(path)
			must(t, err)
			for _, at := range rapid.SliceOfN(rapid.Int64Range(0, 5*blockSize), 0, 3).Draw(t, "writes") {
				_, err := file.WriteAt([]byte(fmt.Sprint("at ", at)), at)
				must(t, err)
			}
			must(t, errors.Join(file.Truncate(rapid.Int64Range(0, 7*blockSize).Draw(t, "size")), file.Close()))
		case "link":
			must(t, os.Symlink(rapid.SampledFrom([]string{outside, "..", "a"}).Draw(t, "target"), path))
		case "name":
			if len(files) > 0 {
				must(t, os.Link(rapid.SampledFrom(files).Draw(t, "original"), path))
			}
			continue
		case "pipe":
			must(t, unix.Mkfifo(path, 0o600))
		case "whiteout":
			must(t, unix.Mknod(path, unix.S_IFCHR, 0))
		}
		if kind != "folder" && kind != "whiteout" {
			files = append(files, path)
		}
		id := rapid.IntRange(int(ids), int(ids)+count-1)
		must(t, os.Lchown(path, id.Draw(t, "user"), id.Draw(t, "group")))
		if kind == "folder" || kind == "file" {
			must(t, unix.Chmod(path, 0o700|rapid.Uint32Range(0, 0o7777).Draw(t, "mode")))
			must(t, unix.Setxattr(path, "user.note", rapid.SliceOfN(rapid.Byte(), 1, 8).Draw(t, "note"), 0))
		}
	}
}

// listing has all that a guest can see of a layer.
func listing(t *rapid.T, top string, ids idRange) (all string) {
	must(t, filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
		var stat unix.Stat_t
		must(t, errors.Join(err, unix.Lstat(path, &stat)))
		var content []byte
		if stat.Mode&unix.S_IFMT == unix.S_IFREG {
			content, err = os.ReadFile(path)
			must(t, err)
		}
		target, _ := os.Readlink(path)
		note := make([]byte, 8)
		size, _ := unix.Lgetxattr(path, "user.note", note)
		all += fmt.Sprintf("%q %o %d:%d %d %v %q %q %q\n", path[len(top):], stat.Mode, stat.Uid-uint32(ids), stat.Gid-uint32(ids),
			stat.Nlink, stat.Mtim, target, note[:max(size, 0)], bytes.ReplaceAll(content, make([]byte, 64), []byte("-")))
		return nil
	}))
	return all
}

func TestALayerComesBackAsItWasUnderOtherIDs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, to, _ := someIDs()
		original, disk := newFolder(t)
		outside, _ := newFolder(t)
		fillAtRandom(t, filepath.Join(original, upperDir), outside)
		wanted, untouched := listing(t, filepath.Join(original, upperDir), from), listing(t, outside, 0)

		dir, _ := newFolder(t)
		must(t, saveLayer(disk, smallestDisk, from, dir))
		data, err := os.Stat(filepath.Join(dir, dataFile))
		must(t, err)
		if data.Size()%blockSize != 0 {
			t.Fatalf("the data has %d bytes, which is not whole blocks", data.Size())
		}
		saved, err := openSavedLayer(dir)
		must(t, err)
		defer saved.Close()
		var archive bytes.Buffer
		must(t, new(Driver).ExportFiles(dir, &archive))

		for _, source := range []layer{saved, newTarLayer(bytes.NewReader(archive.Bytes()))} {
			copied, disk := newFolder(t)
			must(t, restoreLayer(disk, to, source))
			if got := listing(t, filepath.Join(copied, upperDir), to); got != wanted {
				t.Fatalf("from a %T came\n%s\nand not\n%s", source, got, wanted)
			}
		}
		if listing(t, outside, 0) != untouched {
			t.Fatal("a link was followed")
		}
	})
}

type listedLayer []entry

func (l *listedLayer) next() (e entry, _ error) {
	if len(*l) == 0 {
		return e, io.EOF
	}
	e, *l = (*l)[0], (*l)[1:]
	return e, nil
}

func (*listedLayer) copyExtent(to io.Writer, part extent) error {
	return writeZeros(to, part.End-part.Start)
}

func TestNoDamagedLayerReachesOutside(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ids, _, _ := someIDs()
		dir, disk := newFolder(t)
		outside, _ := newFolder(t)
		untouched := listing(t, outside, 0)
		entries := listedLayer{{Mode: unix.S_IFDIR | 0o755}}
		for range rapid.IntRange(1, 6).Draw(t, "entries") {
			entries = append(entries, entry{
				Depth: rapid.SampledFrom([]int{1, 1, 1, 2, 2, 0, 3, -1}).Draw(t, "depth"),
				Name:  rapid.SampledFrom([]string{"a", "a", "b", "a/b", "../b", "..", "", outside + "/b"}).Draw(t, "name"),
				Mode:  0o777 | rapid.SampledFrom([]uint32{unix.S_IFLNK, unix.S_IFDIR, unix.S_IFREG, unix.S_IFBLK}).Draw(t, "kind"),
				Inode: rapid.IntRange(0, 1).Draw(t, "inode"), Again: rapid.IntRange(0, 5).Draw(t, "again") == 5, Target: outside,
			})
		}
		_ = restoreLayer(disk, ids, &entries) // most are refused
		if names, _ := os.ReadDir(dir); len(names) != 2 || listing(t, outside, 0) != untouched {
			t.Fatalf("it wrote outside the layer; the disk has %v", names)
		}
	})
}

func TestASaveRefusesMoreAttributesOrNamesThanItHasRoomFor(t *testing.T) {
	dir := t.TempDir()
	upper := filepath.Join(dir, upperDir)
	if err := errors.Join(os.Mkdir(upper, 0o700), unix.Setxattr(upper, "user.note", make([]byte, 2000), 0)); err != nil {
		t.Fatal(err)
	}
	disk, err := os.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer disk.Close()
	if err := saveLayer(int(disk.Fd()), 1000, 0, t.TempDir()); !fault.Is(err, fault.TooLarge) {
		t.Errorf("attributes larger than the disk gave %v", err)
	}
	if _, err := (&saver{listed: maxListed}).list(disk); !fault.Is(err, fault.TooLarge) {
		t.Errorf("one name too many gave %v", err)
	}
}
