package template

import (
	"fmt"
	"io/fs"
	"os/user"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestKeyFollowsTheFilesThatABuildReads(t *testing.T) {
	for file, affected := range map[string][]string{
		"recipes/build.sh":                             {Base, CodeInterpreter},
		"recipes/base/rootfs/etc/profile":              {Base, CodeInterpreter},
		"recipes/code-interpreter-v1/requirements.txt": {CodeInterpreter},
	} {
		files := fstest.MapFS{
			"recipes/build.sh":                             {},
			"recipes/base/rootfs/etc/profile":              {},
			"recipes/code-interpreter-v1/requirements.txt": {},
		}
		for _, r := range recipes {
			before, err := r.key(files)
			must(t, err)
			files[file].Data = append(files[file].Data, '#')
			after, err := r.key(files)
			must(t, err)
			if changed := before != after; changed != slices.Contains(affected, r.name) {
				t.Errorf("editing %s changed the key of %s: %v", file, r.name, changed)
			}
		}
	}
}

// A download address would tie the recipes to the mirror of whoever made the lock file.
func TestLockFilesHoldHashesAndNoAddresses(t *testing.T) {
	for file, marks := range map[string]struct{ hash, address string }{
		"recipes/base/node/package-lock.json":          {`"integrity": "sha512-`, `"resolved"`},
		"recipes/code-interpreter-v1/requirements.txt": {"--hash=sha256:", "://"},
	} {
		data, err := fs.ReadFile(recipeFiles, file)
		must(t, err)
		if !strings.Contains(string(data), marks.hash) || strings.Contains(string(data), marks.address) {
			t.Errorf("%s must have %s and must not have %s", file, marks.hash, marks.address)
		}
	}
}

func TestMissingToolsAreNamedTogether(t *testing.T) {
	err := checkTools(t.Context(), []tool{
		{command: []string{"sh"}, pkg: "found"},
		{command: []string{"caisson-no-such-program"}, pkg: "absent"},
		{command: []string{"sh", "-c", "true"}, pkg: "working"},
		{command: []string{"sh", "-c", "false"}, pkg: "broken"},
	})
	if err == nil || !strings.Contains(err.Error(), "`sudo apt-get install absent broken`") {
		t.Errorf("checkTools = %v", err)
	}
}

func TestBuildWithoutItsToolsSaysWhatToInstall(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := (&Cache{Dir: t.TempDir()}).Ensure(t.Context(), Base)
	if err == nil || !strings.Contains(err.Error(), "apt-get install tar mount util-linux") {
		t.Errorf("Ensure = %v", err)
	}
}

func TestBuildOutputSeparatesProgressFromTheLog(t *testing.T) {
	var steps []string
	output := &buildOutput{step: func(text string) { steps = append(steps, text) }}
	fmt.Fprint(output, "noise ==> no step\n==")
	fmt.Fprint(output, "> first\n==> second\n")
	for i := range 100 {
		fmt.Fprintln(output, i)
	}
	if !slices.Equal(steps, []string{"first", "second"}) {
		t.Errorf("steps = %q", steps)
	}
	if len(output.tail) != tailLines || output.tail[tailLines-1] != "99" {
		t.Errorf("tail = %q", output.tail)
	}
}

func TestSubordinateRange(t *testing.T) {
	ada := &user.User{Username: "ada", Uid: "1001"}
	for table, want := range map[string]string{
		"":                                      "",
		"adam:100000:65536\n":                   "",
		"ada:100000:1000\n":                     "",
		"ada:100000\nada:100000:many\n":         "",
		"bob:100000:65536\nada:165536:65536":    "165536",
		"ada:100000:1000\n1001:200000:131072\n": "200000",
	} {
		if got, ok := subordinateRange(table, ada); got != want || ok != (want != "") {
			t.Errorf("subordinateRange(%q) = %q, %v, want %q", table, got, ok, want)
		}
	}
}
