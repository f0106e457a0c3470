package disk

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

const testSize = 4 << 20

func must(t rapid.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func newDisk(t rapid.TB, dir string) (*Disk, *os.File) {
	file, err := os.CreateTemp(dir, "")
	must(t, errors.Join(err, file.Truncate(testSize), os.Remove(file.Name())))
	return New(file, testSize), file
}

func (d *Disk) describeAll() map[string]string {
	all := map[string]string{}
	walk("", d.root, func(name string, n *node) {
		if all[name] = n.mode.Type().String() + n.target; n.mode.IsRegular() {
			data, _ := io.ReadAll(io.NewSectionReader(contents{d, n}, 0, n.size))
			all[name] += string(data)
		}
	})
	return all
}

func describeHost(t rapid.TB, dir string) map[string]string {
	all := map[string]string{}
	must(t, filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != dir {
			data, _ := os.Readlink(name)
			if entry.Type().IsRegular() {
				content, _ := os.ReadFile(name)
				data = string(content)
			}
			all[name[len(dir)+1:]] = entry.Type().String() + data
		}
		return err
	}))
	return all
}

func TestItBehavesAsTheHostsFileSystemAndSurvivesASnapshot(t *testing.T) {
	top := t.TempDir()
	names := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 2).Draw(t, "parts"), "/")
	})
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(top, "")
		must(t, err)
		defer os.RemoveAll(dir)
		d, file := newDisk(t, top)
		defer file.Close()
		for range rapid.IntRange(1, 40).Draw(t, "steps") {
			one, other := names.Draw(t, "one"), names.Draw(t, "other")
			hostOne, hostOther := filepath.Join(dir, one), filepath.Join(dir, other)
			var ours, theirs error
			switch verb := rapid.SampledFrom([]string{"mkdir", "unlink", "rmdir", "rename", "symlink", "write", "write", "truncate"}).Draw(t, "verb"); verb {
			case "mkdir":
				ours, theirs = d.Mkdir(one), os.Mkdir(hostOne, 0o755)
			case "unlink":
				ours, theirs = d.Remove(one, NoFolder), unix.Unlink(hostOne)
			case "rmdir":
				ours, theirs = d.Remove(one, EmptyFolder), unix.Rmdir(hostOne)
			case "rename":
				ours, theirs = d.Rename(one, other), unix.Rename(hostOne, hostOther)
			case "symlink":
				ours, theirs = d.Symlink(other, one), os.Symlink(other, hostOne)
			default:
				var f *File
				var host *os.File
				f, ours = d.Open(one, os.O_RDWR|os.O_CREATE, 0o644)
				if host, theirs = os.OpenFile(hostOne, os.O_RDWR|os.O_CREATE, 0o644); ours != nil || theirs != nil {
					break
				}
				offset := rapid.Int64Range(0, 5*blockSize).Draw(t, "offset")
				if verb == "truncate" {
					ours, theirs = f.Truncate(offset), host.Truncate(offset)
				} else {
					data := bytes.Repeat([]byte(one+"-"+other), rapid.IntRange(0, blockSize).Draw(t, "length"))
					_, ours = f.Write(data, offset)
					_, theirs = host.WriteAt(data, offset)
				}
				f.Close()
				host.Close()
			}
			if (ours == nil) != (theirs == nil) {
				t.Fatalf("it gave %v, and the host %v", ours, theirs)
			}
		}
		var saved bytes.Buffer
		must(t, d.Save(&saved))
		restored, file := newDisk(t, top)
		defer file.Close()
		must(t, restored.Restore(io.NewSectionReader(bytes.NewReader(saved.Bytes()), 0, int64(saved.Len()))))
		for _, each := range []*Disk{d, restored} {
			if !maps.Equal(each.describeAll(), describeHost(t, dir)) {
				t.Fatalf("it has %.40q, and the host %.40q", each.describeAll(), describeHost(t, dir))
			}
			for _, name := range []string{"a", "b", "c"} {
				_ = each.Remove(name, Anything)
			}
			if used := each.Used(); used != 0 {
				t.Fatalf("%d bytes are used when it is empty", used)
			}
		}
	})
}

func TestAFileHoldsItsSpaceUntilItsLastNameAndHandleGo(t *testing.T) {
	d, file := newDisk(t, t.TempDir())
	defer file.Close()
	first, err := d.Open("first", os.O_CREATE|os.O_RDWR, 0o644)
	must(t, errors.Join(err, first.Truncate(testSize/2), d.Link("first", "again"), d.Remove("first", NoFolder), d.Remove("again", NoFolder)))
	second, err := d.Open("second", os.O_CREATE|os.O_RDWR, 0o644)
	must(t, err)
	if _, err := second.Write([]byte{1}, testSize/2); !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
	first.Close()
	_, err = second.Write([]byte{1}, testSize/2)
	must(t, err)
}
