package build

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/image"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/rootfs"
	"github.com/caisson-sandbox/caisson/internal/testmain"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// A bench builds with sandboxes that only note what they were to run.
type bench struct {
	Builder
	ran []wire.Command
}

func treeOf(t testmain.Failer, files map[string]string) *rootfs.Tree {
	tree := rootfs.New(1000)
	for name, text := range files {
		must(t, tree.Put(name, rootfs.NewFile(0o644, text)))
	}
	return tree
}

func newBench(t testing.TB) *bench {
	limits := policy.ImageLimits{Size: 16 * policy.MiB, Files: 1000, Cache: policy.GiB}
	session, err := (&image.Store{Cache: t.TempDir(), Limits: limits}).Begin(func(string) {})
	must(t, err)
	t.Cleanup(session.Close)
	files := treeOf(t, map[string]string{"a.txt": "a", "b.txt": "b", "dir/c": "c", "dir/sub/d": "d", "with space": "e"})
	folder, err := session.WriteLayer(func(w io.Writer) error { return files.WriteLayer(w, nil, true) })
	must(t, err)
	b := new(bench)
	b.Builder = Builder{
		Session: session, Force: true, Log: func(string) {},
		Upload: func(string) (image.Layer, error) { return folder, nil },
		From: func(_ context.Context, name string) (image.Manifest, error) {
			return image.Manifest{Config: image.Config{Env: map[string]string{"FROM": name}, OnBuild: name == "onbuild"}}, nil
		},
		Run: func(_ context.Context, job Job) error {
			b.ran = append(b.ran, job.Command)
			return job.Export(strings.NewReader(""), Settings{})
		},
	}
	return b
}

func (b *bench) build(text string, args map[string]string) (image.Manifest, error) {
	b.ran = nil
	return b.Dockerfile(context.Background(), DockerfileRequest{Text: text, Args: args})
}

func TestCommandsAreRunAsDockerWouldRunThem(t *testing.T) {
	b := newBench(t)
	for text, want := range map[string]string{
		"FROM x\nRUN a \\\n# note\n  b":                           `["/bin/sh" "-c" "a   b"] root / FROM=x`,
		"\ufefffrom x\r\nrun [\"a\", \"$b\"]\r\n":                 `["a" "$b"] root / FROM=x`,
		"# escape=`\nFROM x\nENV A=c:\\d\nRUN a `\nb":             `["/bin/sh" "-c" "a b"] root / A=c:\d FROM=x`,
		"ARG V=1\nFROM x:$V\nRUN a":                               `["/bin/sh" "-c" "a"] root / FROM=x:1`,
		"ARG V=1 GIVEN\nFROM x\nARG V GIVEN=no UNSET\nRUN a":      `["/bin/sh" "-c" "a"] root / FROM=x GIVEN=yes V=1`,
		"FROM x\nENV A=1\nENV A=2 B=$A C=${D:-e}\nARG A=3\nRUN a": `["/bin/sh" "-c" "a"] root / A=2 B=1 C=e FROM=x`,
		"FROM x\nENV A one 'two'\nRUN a":                          `["/bin/sh" "-c" "a"] root / A=one two FROM=x`,
		"FROM x\nWORKDIR a\nWORKDIR ../b/\nUSER 5:6\nRUN a":       `["/bin/sh" "-c" "a"] 5:6 /b FROM=x`,
		"FROM x AS one\nSHELL [\"s\", \"-e\"]\nFROM ONE\nRUN a":   `["s" "-e" "a"] root / FROM=x`,
		"FROM x\r\nRUN <<-E\r\n\ta\r\n\tE\r\n":                    `["/bin/sh" "-c" "a\n"] root / FROM=x`,
		"FROM x\nRUN cat <<A <<B\n1\nA\n2\nB":                     `["/bin/sh" "-c" "cat <<A <<B\n1\nA\n2\nB"] root / FROM=x`,
		"FROM x/y.z\nENV A=${FROM//\\//-} B=${FROM//./}\nRUN a":   `["/bin/sh" "-c" "a"] root / A=x-y.z B=x/yz FROM=x/y.z`,
		"FROM node AS node\nRUN a":                                `["/bin/sh" "-c" "a"] root / FROM=node`,
	} {
		_, err := b.build(text, map[string]string{"GIVEN": "yes"})
		if err != nil || len(b.ran) != 1 {
			t.Fatalf("%q ran %v (%v)", text, b.ran, err)
		}
		got := fmt.Sprintf("%q %s %s", b.ran[0].Argv, b.ran[0].User, b.ran[0].Dir)
		for _, name := range slices.Sorted(maps.Keys(b.ran[0].Env)) {
			if name != "PATH" {
				got += " " + name + "=" + b.ran[0].Env[name]
			}
		}
		if got != want {
			t.Errorf("%q ran\n%s, not\n%s", text, got, want)
		}
	}
}

func TestFilesAreCopiedAsDockerWouldCopyThem(t *testing.T) {
	b := newBench(t)
	for text, want := range map[string]string{
		"COPY a.txt x": "/x=a", "COPY a.txt x/": "/x/a.txt=a", "WORKDIR /w\nCOPY *.txt .": "/w/b.txt=b", "COPY dir x": "/x/sub/d=d",
		"COPY dir/* x/": "/x/d=d", `COPY ["with space", "x"]`: "/x=e", "WORKDIR /x\nCOPY ../../a.txt /x": "/x/a.txt=a",
		"COPY a.txt none* x/": "/x/a.txt=a", "ADD a.txt x": "/x=a", "ARG V=1\nCOPY <<E x\n'$V'\nE": "/x='1'\n", "ARG V=1\nCOPY <<'E' x/\n$V\nE": "/x/E=$V\n",
		"COPY . one\nFROM scratch\nCOPY --from=0 one/dir/c x": "/x=c",
	} {
		built, err := b.build("FROM scratch\n"+text, nil)
		must(t, err)
		tree, err := b.Session.Tree(t.Context(), built.Layers)
		must(t, err)
		name, content, _ := strings.Cut(want, "=")
		if got, _ := tree.ReadFile(name); got != content {
			t.Errorf("%q left %q in %s", text, got, name)
		}
	}
}

func TestWhatCannotBeBuiltIsRefusedWithItsCause(t *testing.T) {
	b := newBench(t)
	for text, cause := range map[string]string{
		"": "no instructions", "ARG A": "no FROM", "RUN a": "line 1", "FROM x\nRUNN a": "no instruction", "FROM x y": "FROM IMAGE AS NAME",
		"FROM x\nONBUILD RUN a": "ONBUILD is not supported", "FROM x\nADD https://a.test/b /": "from a URL", "FROM x\nCOPY --parents a b": "--parents",
		"FROM x\nRUN --mount=type=secret,id=a b": "--mount", "FROM --platform=windows/amd64 x": "builds only for", "FROM $UNSET": "is empty",
		"FROM x\nCOPY *.txt x": "end with /", "FROM x\nCOPY --chown=absent a.txt x": "absent", "FROM x\nCOPY --chmod=u+x a.txt x": "octal",
		"FROM x AS a\nCOPY --from=a b c": "not an earlier stage", "FROM x\nRUN <<E\na": "heredoc", "FROM x\nSHELL bash": "JSON list",
		"FROM x\nENV A=${B:?needed}": "needed", "FROM x\rRUN a\r": "carriage return", "FROM onbuild": "has ONBUILD", "\xff\xfeF\x00": "UTF-8",
		"FROM x\nENV A=aaaa" + strings.Repeat("\nENV A=$A$A", 20):      "128KiB",
		"FROM x\nENV A=" + strings.Repeat("${B:-", 2000):               "too many",
		"FROM x\nENV A=aaaa" + strings.Repeat("\nENV A=${A//a/$A}", 9): "plain text",
		"FROM x\nENV A=}}\nENV A=${A//}/$A}":                           "plain text",
	} {
		if _, err := b.build(text, nil); !strings.Contains(fmt.Sprint(err), cause) || len(b.ran) > 0 {
			t.Errorf("%.60q gave %v", text, err)
		}
	}
}

func TestAStepIsReusedOnlyWhileAllThatLedToItIsTheSame(t *testing.T) {
	b := newBench(t)
	b.Force = false
	lines := rapid.SliceOfN(rapid.SampledFrom([]string{"ENV A=1", "ENV A=2", "ARG B=1", "USER 1", "USER 2", "COPY a.txt /x", "COPY b.txt /x"}), 0, 3)
	seen := map[string]bool{}
	rapid.Check(t, func(t *rapid.T) {
		state, chosen := map[string]string{}, lines.Draw(t, "lines")
		for _, line := range chosen {
			if keyword := line[:4]; keyword != "COPY" {
				state[keyword] = line
			} else {
				state[keyword] += line
			}
		}
		_, err := b.build("FROM x\n"+strings.Join(chosen, "\n")+"\nRUN a", nil)
		must(t, err)
		if key := fmt.Sprint(state); seen[key] != (len(b.ran) == 0) {
			t.Fatalf("after %q it ran %d times", chosen, len(b.ran))
		} else {
			seen[key] = true
		}
	})
}

func TestALayerHoldsNothingThatCaissonWrote(t *testing.T) {
	given := Settings{Files: map[string]string{"/etc/mirror": "MIRROR\n"}, Added: "HOST\nCA\n", Authority: "CA\n"}
	for exported, want := range map[string]string{
		"OWN\n\nHOST\nCA\n": "OWN\n", "OWN\n\nHOST\nCA\nMORE\n": "OWN\nMORE\n", "NEW\nHOST\nHOST\nCA\n": "NEW\nHOST\n", "CA\nSORTED\n": "SORTED\n",
	} {
		tree := treeOf(t, map[string]string{systemBundle: "OWN\n", "/etc/mirror": "own\n"})
		var upper, layer bytes.Buffer
		writer := tar.NewWriter(&upper)
		for name, text := range map[string]string{systemBundle: exported, AddedBundle: given.Added, "/etc/mirror": "MIRROR\n"} {
			must(t, writer.WriteHeader(&tar.Header{Name: "." + name, Size: int64(len(text))}))
			_, _ = writer.Write([]byte(text))
		}
		for name, target := range map[string]string{"etc/ssl/certs/caisson.pem": AddedBundle, "etc/ssl/certs/1234.0": "caisson.pem"} {
			must(t, writer.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}))
		}
		must(t, newExport(tree, given, nil).convert(&layer, &upper))
		must(t, tree.Apply(t.Context(), io.NewSectionReader(bytes.NewReader(layer.Bytes()), 0, int64(layer.Len()))))
		bundle, _ := tree.ReadFile(systemBundle)
		mirror, _ := tree.ReadFile("/etc/mirror")
		if bundle != want || mirror != "own\n" || tree.Stat(AddedBundle) != nil || len(tree.Stat("/etc/ssl/certs").Names()) != 1 {
			t.Errorf("%q left %q, %q and %q", exported, bundle, mirror, tree.Stat("/etc/ssl/certs").Names())
		}
	}
}

func TestOnlyAnImageWithTheInterpretersLibrariesIsWarmed(t *testing.T) {
	files := map[string]string{}
	for _, library := range interpreterLibraries {
		if Warm(treeOf(t, files)) != nil {
			t.Errorf("%v is enough", files)
		}
		files["/usr/local/lib/python3.13/site-packages/"+library+"/__init__.py"] = ""
	}
	if Warm(treeOf(t, files)) == nil {
		t.Errorf("%v is not enough", files)
	}
}

func FuzzDockerfile(f *testing.F) {
	f.Add("ARG A=x\nFROM $A AS one\nENV B=${A#x} C=\"d e\"\nWORKDIR $B\nCOPY --chown=1:2 --chmod=7 dir/* <<E ./\n$C\nE\nUSER 1")
	f.Add("FROM x\nRUN --mount=type=cache,target=/a <<E\n#!b\nE\nADD . /\nFROM y\nCOPY --from=0 / /\nSHELL [\"a\"]\nCMD []\nENTRYPOINT a\nRUN [\"a\"]")
	b := newBench(f)
	f.Fuzz(func(t *testing.T, text string) {
		_, err := b.build(text, nil)
		if _, known := fault.As(err); err != nil && !known {
			t.Fatalf("%v is no fault", err)
		}
		for _, command := range b.ran {
			if len(command.Argv) == 0 {
				t.Fatal("it ran an empty command")
			}
		}
	})
}
