package build

import (
	"archive/tar"
	"bytes"
	"context"
	"testing"
)

func TestAHardLinkToACacheMountKeepsItsContent(t *testing.T) {
	var upper bytes.Buffer
	writer := tar.NewWriter(&upper)
	for _, name := range []string{"unused", "used"} {
		must(t, writer.WriteHeader(&tar.Header{Name: "./cache/" + name, Size: int64(len(name))}))
		_, _ = writer.Write([]byte(name))
	}
	for _, name := range []string{"./cache/again", "./one", "./two"} {
		must(t, writer.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: "./cache/used"}))
	}
	b := newBench(t)
	b.Run = func(_ context.Context, job Job) error { return job.Export(&upper, Settings{}) }
	built, err := b.build("FROM scratch\nRUN --mount=type=cache,target=/cache install", nil)
	must(t, err)
	tree, err := b.Session.Tree(t.Context(), built.Layers)
	must(t, err)
	if text, _ := tree.ReadFile("/one"); text != "used" || tree.Stat("/one") != tree.Stat("/two") || tree.Stat("/cache") != nil {
		t.Errorf("/one holds %q, among %q", text, tree.Stat("/").Names())
	}
}
