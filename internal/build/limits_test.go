package build

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
)

func TestTheArchivesOfOneAddShareTheLimitOnFiles(t *testing.T) {
	b := newBench(t)
	var archive strings.Builder
	must(t, treeOf(t, map[string]string{strings.Repeat("d/", 300) + "f": ""}).WriteLayer(&archive, nil, false))
	folder, err := b.Session.WriteLayer(func(w io.Writer) error {
		files := rootfs.New(10)
		must(t, files.Put("a.tar", rootfs.NewFile(0o644, archive.String())))
		return files.WriteLayer(w, nil, false)
	})
	must(t, err)
	b.Upload = func(string) (image.Layer, error) { return folder, nil }
	_, err = b.build("FROM scratch\n"+strings.Repeat("ADD a.tar a.tar /\n", 2), nil)
	must(t, err)
	if _, err = b.build("FROM scratch\nADD a.tar a.tar a.tar a.tar /", nil); !strings.Contains(fmt.Sprint(err), "archives together") {
		t.Errorf("it gave %v", err)
	}
}

func TestAStageThatWaitsForAnotherHoldsNoImage(t *testing.T) {
	b := newBench(t)
	b.Run = func(_ context.Context, job Job) error {
		if images, _ := os.ReadDir(filepath.Dir(job.Image.Path)); len(images) != 1 {
			t.Errorf("%d images are held", len(images))
		}
		return job.Export(strings.NewReader(""), Settings{})
	}
	built, err := b.build("FROM scratch AS a\nCOPY a.txt /\nRUN x\n"+
		"FROM scratch\nCOPY b.txt /\nRUN x\nCOPY --from=a / /\nRUN x\n"+
		"FROM scratch\nCOPY dir /\nRUN x\nCOPY --from=1 / /\nRUN x", nil)
	must(t, err)
	tree, err := b.Session.Tree(t.Context(), built.Layers)
	must(t, err)
	if names := fmt.Sprint(tree.Stat("/").Names()); names != "[a.txt b.txt c sub]" {
		t.Errorf("it has %s", names)
	}
}
