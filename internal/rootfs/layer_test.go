package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

// member makes a header of "dir/", "link -> target", "link => target" or "file".
func member(text string) tar.Header {
	if name, target, ok := strings.Cut(text, " -> "); ok {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
	}
	if name, target, ok := strings.Cut(text, " => "); ok {
		return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
	}
	if strings.HasSuffix(text, "/") {
		return tar.Header{Typeflag: tar.TypeDir, Name: text, Mode: 0o755}
	}
	return tar.Header{Typeflag: tar.TypeReg, Name: text, Mode: 0o644, Size: 1}
}

func archiveOf(t testmain.Failer, headers ...tar.Header) []byte {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, header := range headers {
		must(t, writer.WriteHeader(&header))
		_, err := writer.Write(bytes.Repeat([]byte(header.Name), int(header.Size))[:header.Size])
		must(t, err)
	}
	must(t, writer.Close())
	return buffer.Bytes()
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// treeOf applies layers whose members are parted by commas.
func treeOf(t *testing.T, layers ...string) (*Tree, error) {
	tree := New(1000)
	for _, layer := range layers {
		var headers []tar.Header
		for text := range strings.SplitSeq(layer, ", ") {
			headers = append(headers, member(text))
		}
		if err := tree.Apply(t.Context(), section(archiveOf(t, headers...))); err != nil {
			return nil, err
		}
	}
	return tree, nil
}

func walk(dir *Node, prefix string, visit func(name string, node *Node)) {
	for _, name := range dir.Names() {
		if visit(prefix+name, dir.children[name]); dir.children[name].IsDir() {
			walk(dir.children[name], prefix+name+"/", visit)
		}
	}
}

// snapshot has all that can be seen of each file, and the first name of those that are hard links.
func snapshot(tree *Tree) map[string]string {
	all, first := map[string]string{}, map[*Node]string{}
	walk(tree.root, "", func(name string, n *Node) {
		var content []byte
		if n.IsFile() {
			if content, _ = io.ReadAll(n.Open()); first[n] == "" {
				first[n] = name
			}
		}
		all[name] = fmt.Sprintf("%o %v %d %q %q %q", n.Mode, n.Owner, n.Modified, n.Target, content, first[n])
	})
	return all
}

func TestLayersGiveTheFilesThatAContainerWouldSee(t *testing.T) {
	for want, layers := range map[string][]string{
		"a a/new":                   {"a/old, b", "a/new, a/.wh..wh..opq, .wh.b"},
		"x":                         {"x", "x, .wh.x"},
		"lib usr usr/lib usr/lib/a": {"usr/lib/, lib -> usr/lib", "lib/a"},
		"etc etc/passwd up":         {"up -> ../../../etc, up/passwd"},
		"a a/b root":                {"a/, root -> /", "/root/root/a/./b"},
		"keep keep/a l l/b":         {"keep/a, l -> keep", "l/, l/.wh..wh..opq, l/b"},
		"d":                         {"d/a", "d"},
		"l t":                       {"t, l -> t", "l"},
	} {
		tree, err := treeOf(t, layers...)
		must(t, err)
		var names []string
		walk(tree.root, "", func(name string, _ *Node) { names = append(names, name) })
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%q gave %q, not %q", layers, got, want)
		}
	}
}

func TestBadMembersAreRefused(t *testing.T) {
	for layer, cause := range map[string]string{
		"../a": "leads out", "a/../../b": "leads out", "/../a": "leads out",
		"a, b => ../a": "hard link", "d/, b => d": "hard link", "b => /etc/passwd": "hard link", "l -> /etc, b => l/passwd": "hard link",
		"a -> b, b -> a, a/c": "loop of links", "a, a/b": "not a folder", ". -> /": "the root", "a/.wh...": "whiteout of no file",
		strings.Repeat("n", 256): "255 bytes", strings.Repeat("d/", 600): "too deeply", strings.Repeat("a/.wh.b, ", 1001) + "c": "images.max_files",
	} {
		if _, err := treeOf(t, layer); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("%.40q gave %v", layer, err)
		}
	}
	whole := archiveOf(t, tar.Header{Name: "a", Size: 2000})
	if err := New(9).Apply(t.Context(), section(whole[:1500])); !fault.Is(err, fault.Invalid) {
		t.Errorf("a file that is cut short gave %v", err)
	}
}

var (
	paths = rapid.Custom(func(t *rapid.T) string {
		names := rapid.SampledFrom([]string{"a", "b", "-", "etc", "tmp", "home", "opt", "passwd", "..", ".", "", ".wh.a", OpaqueMarker})
		return strings.Join(rapid.SliceOfN(names, 1, 3).Draw(t, "names"), "/")
	})
	headers = rapid.Custom(func(t *rapid.T) tar.Header {
		header := tar.Header{
			Typeflag: rapid.SampledFrom([]byte{tar.TypeReg, tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeChar}).Draw(t, "kind"),
			Name:     "./" + strings.TrimRight(paths.Draw(t, "name"), "/") + "/.", Linkname: paths.Draw(t, "target"),
			Mode: rapid.Int64Range(0, 0o7777).Draw(t, "mode"), Uid: rapid.IntRange(0, 1<<20).Draw(t, "uid"),
			ModTime: time.Unix(rapid.Int64Range(0, 1<<33).Draw(t, "time"), 0),
		}
		if header.Typeflag == tar.TypeReg {
			header.Size = rapid.SampledFrom([]int64{0, 1, blockSize, blockSize + 1}).Draw(t, "size")
		}
		return header
	})
)

// grow applies whichever of some members the tree takes.
func grow(t *rapid.T, tree *Tree) {
	for _, header := range rapid.SliceOfN(headers, 0, 20).Draw(t, "members") {
		err := tree.Apply(context.Background(), section(archiveOf(t, header)))
		if _, known := fault.As(err); err != nil && !known {
			t.Fatalf("%v is no fault", err)
		}
	}
}

func requireSame(t testmain.Failer, got, want *Tree) {
	t.Helper()
	if got, want := snapshot(got), snapshot(want); !maps.Equal(got, want) {
		t.Fatalf("got\n%.3000v\nand not\n%.3000v", got, want)
	}
}

func load(t testmain.Failer, file *os.File) *Tree {
	tree := New(1 << 20)
	must(t, tree.Load(file))
	return tree
}

func TestAnyTreeComesBackFromItsImageAndItsLayer(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "image"))
	must(t, err)
	defer file.Close()
	rapid.Check(t, func(rt *rapid.T) {
		must(rt, file.Truncate(0))
		tree, packer := New(1000), NewPacker(file)
		for range 2 { // the second image is added to the first
			grow(rt, tree)
			must(rt, packer.Pack(t.Context(), tree))
			requireSame(rt, load(rt, file), tree)
		}
		var layer bytes.Buffer
		must(rt, tree.WriteLayer(&layer, nil, true))
		again := New(1000)
		must(rt, again.Extract(t.Context(), section(layer.Bytes())))
		requireSame(rt, again, tree)
		walk(tree.root, "/", func(name string, _ *Node) {
			if name != path.Clean(name) {
				rt.Fatalf("the tree has %q", name)
			}
		})
	})
}

func TestAnyTreeGetsRealMountPointsAndItsAccounts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tree := New(1000)
		grow(t, tree)
		if tree.Stat("/etc/passwd").IsFile() { // its bytes are a path, with no line end
			must(t, tree.Put("/etc/passwd", NewFile(0o600, "other:x:1000:1000::/:/bin/sh")))
		}
		must(t, tree.MakeBootable())
		must(t, tree.AddDefaultUser())
		for _, dir := range []string{"/mnt", "/opt/caisson", "/proc", "/sys", "/dev", "/tmp", "/home/user"} {
			if !tree.Lstat(dir).IsDir() || tree.RealPath(dir) != dir {
				t.Fatalf("%s is no real folder", dir)
			}
		}
		user, err := tree.Account("user")
		other, _ := tree.Account("other")
		if err != nil || user.UID < 1000 || user.UID == other.UID || user.Home != "/home/user" {
			t.Fatalf("the user is %+v (%v)", user, err)
		}
	})
}

func TestTheLayerOfACopyRepeatsIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, source := New(1000), New(1000)
		grow(t, before)
		grow(t, source)
		after := before.Clone()
		if after.Copy(source.root, paths.Draw(t, "to"), Changes{Owner: &Owner{7, 7}}) != nil {
			return
		}
		var layer bytes.Buffer
		if err := after.WriteLayer(&layer, before, true); strings.Contains(fmt.Sprint(err), "removes a file") {
			return
		}
		must(t, before.Apply(context.Background(), section(layer.Bytes())))
		requireSame(t, before, after)
	})
}

func TestImagesAreTheSameEachTimeAndPassFsck(t *testing.T) {
	tree := New(10_000)
	for i := range 700 { // several blocks of names, some of which sort before the dot
		must(t, tree.Put(fmt.Sprintf("/dir/%c%s%d", '!'+i%14, strings.Repeat("n", i%250), i), NewFile(0o644, fmt.Sprint(i))))
	}
	must(t, tree.Apply(t.Context(), section(archiveOf(t, member("a"), member("b => a"), member("l -> dir"), member("empty/")))))
	dir := t.TempDir()
	var images [2][]byte
	for i := range images {
		file, err := os.Create(filepath.Join(dir, "image"))
		must(t, err)
		must(t, NewPacker(file).Pack(t.Context(), tree.Clone()))
		images[i], _ = io.ReadAll(file)
		file.Close()
	}
	if !bytes.Equal(images[0], images[1]) {
		t.Error("two images of one tree differ")
	}
	output, err := exec.Command("fsck.erofs", "--extract="+filepath.Join(dir, "out"), filepath.Join(dir, "image")).CombinedOutput()
	if err != nil || len(output) > 0 {
		t.Fatalf("fsck.erofs: %v: %s", err, output)
	}
	walk(tree.root, "", func(name string, node *Node) {
		if node.IsFile() {
			want, _ := tree.ReadFile(name)
			if got, err := os.ReadFile(filepath.Join(dir, "out", name)); string(got) != want {
				t.Errorf("%s has %q (%v)", name, got, err)
			}
		}
	})
}

func FuzzApply(f *testing.F) {
	f.Add(archiveOf(f, member("a/"), member("a/b"), member("l -> a"), member("l/c => a/b"), member("a/.wh.b"), member(strings.Repeat("é", 90))))
	file, err := os.Create(filepath.Join(f.TempDir(), "image"))
	must(f, err)
	f.Cleanup(func() { file.Close() })
	f.Fuzz(func(t *testing.T, layer []byte) {
		tree := New(1000)
		if err := tree.Apply(t.Context(), section(layer)); err != nil {
			if _, known := fault.As(err); !known {
				t.Fatalf("%v is no fault", err)
			}
			return
		}
		must(t, NewPacker(file).Pack(t.Context(), tree))
		requireSame(t, load(t, file), tree)
	})
}
