package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/fault"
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

// manyVariables sets them in each of the three ways.
func manyVariables(t testing.TB, count int) {
	var words strings.Builder
	var pairs []string
	for i := range count {
		if fmt.Fprintf(&words, " v%x=1", i); i%1000 == 0 {
			words.WriteString(" \\\n")
		}
		pairs = append(pairs, fmt.Sprintf("v%x", i), "1")
	}
	b := newBench(t)
	for _, keyword := range []string{"ARG", "ENV"} {
		_, err := b.build("FROM scratch\n"+keyword+words.String()+"\nRUN x", nil)
		must(t, err)
		if got := len(b.ran[0].Env); got != count+1 {
			t.Errorf("%s gave %d variables", keyword, got)
		}
	}
	built, err := b.Steps(t.Context(), image.Manifest{}, []Step{{Type: "ENV", Args: pairs}})
	must(t, err)
	if len(built.Config.Env) != count+1 {
		t.Errorf("the step gave %d variables", len(built.Config.Env))
	}
}

func TestNoneOfManyVariablesIsLost(t *testing.T) { manyVariables(t, 2000) }

// The second should take ten times as long as the first.
func BenchmarkManyVariables(b *testing.B) {
	for _, count := range []int{4000, 40_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				manyVariables(b, count)
			}
		})
	}
}

func TestAVariableThatIsSetAgainCountsOnce(t *testing.T) {
	large := strings.Repeat("x", 100<<10)
	set := setterOf(map[string]string{"A": large})
	for _, name := range []string{"A", "A", "B", "C", "D", "E", "E"} {
		must(t, set(name, large))
	}
	if err := set("F", large); !fault.Is(err, fault.TooLarge) {
		t.Errorf("a sixth gave %v", err)
	}
}

func TestACancelledCopyLooksForNoMoreSources(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b, looked := newBench(t), 0
	b.Log = func(line string) {
		if strings.HasSuffix(line, "matches no file") {
			looked++
			cancel()
		}
	}
	if _, err := b.Dockerfile(ctx, DockerfileRequest{Text: "FROM scratch\nCOPY x* y* z* /"}); !errors.Is(err, context.Canceled) || looked != 1 {
		t.Errorf("it gave %v, after %d sources", err, looked)
	}
}

func TestALongLineOfOutputIsBrokenBetweenCharacters(t *testing.T) {
	var lines []string
	w := &lineWriter{log: func(line string) { lines = append(lines, line) }}
	text := strings.Repeat("€", maxLine/2)
	fmt.Fprintln(w, text)
	if len(lines) != 2 || strings.Join(lines, "") != text {
		t.Errorf("%d lines came, with %d characters lost", len(lines), strings.Count(strings.Join(lines, ""), "?"))
	}
	fmt.Fprint(w, strings.Repeat("\x80", 3*maxLine))
	if len(w.partial) > maxLine {
		t.Errorf("%d bytes that are no text are held", len(w.partial))
	}
}
