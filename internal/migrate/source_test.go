package migrate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// The move itself needs PostgreSQL and a storage, and is tested in test/cluster.

func stoppedMachine(t *testing.T) home.Dirs {
	dirs := home.Dirs{Data: t.TempDir()}
	records, err := store.Open(t.Context(), dirs.Database())
	must(t, err)
	records.Close()
	return dirs
}

func open(t *testing.T, dirs home.Dirs) (*source, error) {
	s, err := openSource(t.Context(), dirs)
	if err == nil {
		t.Cleanup(s.close)
	}
	return s, err
}

// addSecret leaves the database open.
func addSecret(t *testing.T, dirs home.Dirs) {
	records, err := store.Open(t.Context(), dirs.Database())
	must(t, err)
	t.Cleanup(func() { records.Close() })
	must(t, records.PutSecret(t.Context(), store.Secret{ID: "one", Team: control.DefaultTeam, Name: "token", Version: 1}))
}

func refused(t *testing.T, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Errorf("wanted %q, and got %v", why, err)
	}
}

func TestALostKeyIsNotReplaced(t *testing.T) {
	dirs := stoppedMachine(t)
	addSecret(t, dirs)
	_, err := open(t, dirs)
	refused(t, err, "nothing else opens the machine's secrets")

	must(t, dirs.WriteKey(control.VaultKey, "found"))
	_, err = open(t, dirs)
	must(t, err)

	must(t, os.Symlink("unmounted", dirs.KeyFile(control.AuthorityKey)))
	_, err = open(t, dirs)
	refused(t, err, control.AuthorityKey)
}

func TestNothingIsRemovedThroughALinkedFolder(t *testing.T) {
	dirs, otherDisk := stoppedMachine(t), t.TempDir()
	unneeded := filepath.Join(otherDisk, "unneeded")
	must(t, os.WriteFile(unneeded, nil, 0o600))
	must(t, os.Mkdir(dirs.Snapshots(), 0o700))
	must(t, os.Symlink(otherDisk, filepath.Join(dirs.Snapshots(), "packs")))
	_, err := open(t, dirs)
	must(t, err)
	if !exists(unneeded) {
		t.Error("the machine has lost a file")
	}
}

func TestAWriteByACommandThatStillRunsIsNoticed(t *testing.T) {
	dirs := stoppedMachine(t)
	s, err := open(t, dirs)
	must(t, err)
	must(t, s.checkUnchanged())
	addSecret(t, dirs)
	refused(t, s.checkUnchanged(), "has changed meanwhile")
}

func TestKeysGoNowhereThatOthersUse(t *testing.T) {
	dirs, shared := stoppedMachine(t), t.TempDir()
	s, err := open(t, dirs)
	must(t, err)
	plan := func(keyDir string) error {
		return (&migration{Options: Options{From: dirs, KeyDir: keyDir, VolumeDir: shared}, from: s}).planKeyFiles()
	}
	refused(t, plan(""), "must name a folder")
	refused(t, plan(filepath.Join(dirs.Data, "new")), "outside the data directory")
	refused(t, plan(filepath.Join(shared, "keys")), "outside --volumes")
	must(t, plan(t.TempDir()))
}
