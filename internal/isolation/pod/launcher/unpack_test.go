package launcher

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

// archiveOf gives each file its own name for content, over and over.
func archiveOf(t testmain.Failer, headers ...tar.Header) *bytes.Buffer {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, header := range headers {
		if header.Uid == 0 {
			header.Uid, header.Gid = os.Geteuid(), os.Getegid()
		}
		must(t, out.WriteHeader(&header))
		_, err := out.Write([]byte(strings.Repeat(header.Name, int(header.Size))[:header.Size]))
		must(t, err)
	}
	must(t, out.Close())
	return &archive
}

func TestFilesKeepTheirBytesModesTimesAndLinks(t *testing.T) {
	root, then := filepath.Join(t.TempDir(), "root"), time.Unix(1e9, 0)
	const size = 2*receiveBuffer + 1
	must(t, unpack(archiveOf(t,
		tar.Header{Name: "bin", Typeflag: tar.TypeDir, Mode: 0o2755},
		tar.Header{Name: "bin/sub", Typeflag: tar.TypeDir, Mode: 0o700},
		tar.Header{Name: "bin/sudo", Mode: 0o4755, Size: size, ModTime: then},
		tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "bin/sudo"},
		tar.Header{Name: "soft", Typeflag: tar.TypeSymlink, Linkname: "hard"},
	), root))
	content, err := os.ReadFile(root + "/soft")
	must(t, err)
	file, err := os.Stat(root + "/soft")
	must(t, err)
	sub, err := os.Stat(root + "/bin/sub")
	must(t, err)
	if string(content) != strings.Repeat("bin/sudo", size)[:size] || file.Mode() != fs.ModeSetuid|0o755 || !file.ModTime().Equal(then) || sub.Mode() != fs.ModeDir|0o700 {
		t.Errorf("got %d bytes, %v of %v, and %v", len(content), file.Mode(), file.ModTime(), sub.Mode())
	}
}

func TestABadArchiveIsRefused(t *testing.T) {
	short := archiveOf(t, tar.Header{Name: "a", Size: 2000})
	short.Truncate(1024)
	for complaint, archive := range map[string]*bytes.Buffer{
		"is no folder, file or link": archiveOf(t, tar.Header{Name: "a", Typeflag: tar.TypeChar}),
		"above 65535":                archiveOf(t, tar.Header{Name: "a", Uid: idCount}),
		"does not follow its folder": archiveOf(t, tar.Header{Name: "a/b"}),
		"exists":                     archiveOf(t, tar.Header{Name: "a"}, tar.Header{Name: "a"}),
		"unexpected EOF":             short,
	} {
		if err := unpack(archive, filepath.Join(t.TempDir(), "root")); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("wanted %q, and got %v", complaint, err)
		}
	}
}

func TestNoArchiveChangesAnythingBesideItsRoot(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(base, "")
		must(t, err)
		beside := filepath.Join(dir, "beside")
		must(t, os.WriteFile(beside, []byte("kept"), 0o600))
		before, err := os.Stat(beside)
		must(t, err)
		names := rapid.SampledFrom([]string{"a", "b", "a/b", "a/beside", "b/new", ".", "..", "../beside", "../new", dir, beside})
		entry := rapid.Custom(func(t *rapid.T) tar.Header {
			kind := rapid.SampledFrom([]byte{tar.TypeDir, tar.TypeReg, tar.TypeSymlink, tar.TypeLink}).Draw(t, "kind")
			return tar.Header{Typeflag: kind, Name: names.Draw(t, "name"), Linkname: names.Draw(t, "target"), Mode: 0o1777}
		})
		root := filepath.Join(dir, "root")
		_ = unpack(archiveOf(t, rapid.SliceOfN(entry, 1, 4).Draw(t, "entries")...), root) // most are refused
		after, err := os.Stat(beside)
		must(t, err)
		if entries, _ := os.ReadDir(dir); len(entries) != 2 || after.Mode() != before.Mode() || after.ModTime() != before.ModTime() {
			t.Fatalf("there are %v, and the file is %v", entries, after)
		}
		for _, name := range []string{"a", "b", "a/b"} {
			if inside, err := os.Lstat(filepath.Join(root, name)); err == nil && os.SameFile(inside, after) {
				t.Fatalf("%s is a link to the file", name)
			}
		}
	})
}

func TestThePidsCgroupIsFoundInEitherVersion(t *testing.T) {
	for membership, want := range map[string][2]string{
		"0::/pod\n":                           {"/pod", ""},
		"3:cpu:/a\n2:pids:/b\n0::/c\n":        {"/b", "pids"},
		"0::/c\n2:hugetlb,pids:/with:colon\n": {"/with:colon", "hugetlb,pids"},
	} {
		if dir, controllers := pidsCgroup(membership); [2]string{dir, controllers} != want {
			t.Errorf("%q gave %q, %q", membership, dir, controllers)
		}
	}
}
