package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func writing(name string) func(dir string) error {
	return func(dir string) error { return os.WriteFile(filepath.Join(dir, name), nil, 0o600) }
}

func expectNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("%s holds %q (%v), want %q", filepath.Base(dir), got, err, want)
	}
}

func age(t *testing.T, c Cache, names ...string) {
	t.Helper()
	for _, name := range names {
		must(t, os.Chtimes(filepath.Join(c.Dir, name), time.Time{}, time.Now().Add(-unusedFor-time.Hour)))
	}
}

func ensure(t *testing.T, c Cache, key string) {
	t.Helper()
	_, err := c.Ensure(t.Context(), key, writing("memory"))
	must(t, err)
}

func TestSaveReplacesASnapshotWhole(t *testing.T) {
	parent := t.TempDir()
	dir := filepath.Join(parent, "s")
	must(t, Save(dir, writing("old")))
	must(t, os.MkdirAll(filepath.Join(dir+partialSuffix, "left by a crash"), 0o700))
	must(t, Save(dir, func(partial string) error {
		defer expectNames(t, dir, "old")
		return writing("new")(partial)
	}))
	expectNames(t, dir, "new")
	expectNames(t, parent, "s")

	must(t, Discard(dir))
	must(t, Discard(dir))
	expectNames(t, parent)
}

func TestAFailedSaveKeepsTheOldSnapshot(t *testing.T) {
	for name, write := range map[string]func(string) error{
		"in writing": func(dir string) error { return errors.Join(writing("half")(dir), errors.New("the disk is full")) },
		"in syncing": func(dir string) error { return os.Symlink("missing", filepath.Join(dir, "memory")) },
	} {
		parent := t.TempDir()
		dir := filepath.Join(parent, "s")
		must(t, Save(dir, writing("old")))
		if Save(dir, write) == nil {
			t.Errorf("a failure %s went unreported", name)
		}
		expectNames(t, dir, "old")
		expectNames(t, parent, "s")
	}
}

func TestASnapshotIsNeverAbsentWhileItIsReplaced(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "s")
	must(t, Save(dir, writing("memory")))
	var saving sync.WaitGroup
	defer saving.Wait()
	var done atomic.Bool
	saving.Go(func() {
		defer done.Store(true)
		for range 10 {
			if err := Save(dir, writing("memory")); err != nil {
				t.Error(err)
			}
		}
	})
	for !done.Load() {
		_, err := os.Stat(dir) // what a crash at this moment would leave
		must(t, err)
	}
}

func TestEnsureMakesASnapshotOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := Cache{filepath.Join(t.TempDir(), "snapshots")}
		var made atomic.Int64
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				dir, err := c.Ensure(t.Context(), "key", func(dir string) error {
					made.Add(1)
					time.Sleep(100 * time.Millisecond)
					return writing("memory")(dir)
				})
				if err != nil {
					t.Error(err)
				}
				expectNames(t, dir, "memory")
			})
		}
		callers.Wait()
		if made.Load() != 1 {
			t.Errorf("it was made %d times", made.Load())
		}
	})
}

func TestEnsureTriesAgainAfterAFailure(t *testing.T) {
	c := Cache{t.TempDir()}
	failure := errors.New("the guest did not start")
	if _, err := c.Ensure(t.Context(), "key", func(string) error { return failure }); !errors.Is(err, failure) {
		t.Fatalf("got %v", err)
	}
	ensure(t, c, "key")
	expectNames(t, filepath.Join(c.Dir, "key"), "memory")
}

func TestOnlySnapshotsThatGoUnusedArePruned(t *testing.T) {
	c := Cache{t.TempDir()}
	ensure(t, c, "unused")
	ensure(t, c, "used")
	age(t, c, "unused", "unused.lock", "used")
	ensure(t, c, "used")
	ensure(t, c, "new")
	expectNames(t, c.Dir, "new", "new.lock", "used", "used.lock")
}

func TestPruningLeavesAnOldLockThatIsHeld(t *testing.T) {
	c := Cache{t.TempDir()}
	ensure(t, c, "spoilt")
	must(t, Discard(filepath.Join(c.Dir, "spoilt")))
	age(t, c, "spoilt.lock")
	_, err := c.Ensure(t.Context(), "spoilt", func(dir string) error {
		ensure(t, c, "other")
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
		defer cancel()
		if _, err := c.Ensure(ctx, "spoilt", writing("rival")); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a second maker of the snapshot did not wait: %v", err)
		}
		return writing("memory")(dir)
	})
	must(t, err)
}
