package cli

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func makeInputs(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, errors.Join(
		os.MkdirAll("project/empty", 0o700),
		os.WriteFile("project/data.csv", nil, 0o600),
		os.WriteFile("project/run.sh", nil, 0o700),
		os.WriteFile("data.csv", nil, 0o600),
		os.Symlink("../data.csv", "project/link"),
		os.Symlink("..", "project/up"),
		unix.Mkfifo("project/pipe", 0o600),
		os.Symlink("project", "alias"),
	))
}

// expectInputs takes names as ls -F shows them.
func expectInputs(t *testing.T, in inputs, want ...string) {
	t.Helper()
	var got []string
	for _, one := range in.all {
		if one.dir {
			one.name += "/"
		} else if one.executable {
			one.name += "*"
		}
		got = append(got, one.name)
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAFolderComesBeforeItsFilesAndWithoutItsLinks(t *testing.T) {
	makeInputs(t)
	for source, name := range map[string]string{"project": "project", "project/empty/../": "project", "alias": "alias"} {
		var in inputs
		must(t, in.add(source, false))
		expectInputs(t, in, name+"/", name+"/data.csv", name+"/empty/", name+"/run.sh*")
	}
}

func TestInputsThatAreNamed(t *testing.T) {
	makeInputs(t)
	var in inputs
	must(t, errors.Join(in.add("data.csv", true), in.add("./data.csv", false), in.add("project/link", false)))
	if err := in.add("project/data.csv", false); err == nil || !strings.Contains(err.Error(), "would both be data.csv") {
		t.Errorf("two files of one name gave %v", err)
	}
	if err := in.add("missing.csv", false); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	expectInputs(t, in, "data.csv*", "link")
}
