package store

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

var start = time.UnixMilli(1_800_000_000_123)

func open(t *testing.T, path string) *Store {
	t.Helper()
	s, err := Open(t.Context(), path)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func connect(t *testing.T, url string) *Store {
	t.Helper()
	s, err := OpenPostgres(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func onBoth(t *testing.T, test func(*testing.T, *Store)) {
	t.Run("sqlite", func(t *testing.T) { test(t, open(t, "")) })
	t.Run("postgres", func(t *testing.T) { test(t, connect(t, storetest.Postgres(t))) })
}

// outcome is what a call returned.
type outcome[T any] struct {
	value T
	err   error
}

func of[T any](value T, err error) outcome[T] { return outcome[T]{value, err} }

func (o outcome[T]) must(t *testing.T) T {
	t.Helper()
	must(t, o.err)
	return o.value
}

func (o outcome[T]) is(t *testing.T, want T) {
	t.Helper()
	if o.err != nil || !reflect.DeepEqual(o.value, want) {
		t.Errorf("got %+v, %v; want %+v", o.value, o.err, want)
	}
}

func add(t *testing.T, s *Store, id, team, node string, epoch int64) Sandbox {
	t.Helper()
	b := Sandbox{
		ID: id, Team: team, Principal: "agent", Node: node, Epoch: epoch, Template: "base",
		Profile:  policy.Profile{Name: "p", Sudo: true, Limits: policy.Limits{CPUs: 0.5, Memory: policy.GiB, Lifetime: time.Hour}},
		Metadata: map[string]string{"job": "é'\x00"}, State: Running, StartedAt: start, EndAt: start.Add(time.Hour),
	}
	must(t, s.AddSandbox(t.Context(), b))
	return b
}

func expectIDs(t *testing.T, records []Sandbox, err error, want ...string) {
	t.Helper()
	var got []string
	for _, record := range records {
		got = append(got, record.ID)
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func expectNotFound(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrNotFound) {
		t.Errorf("got %v, want ErrNotFound", err)
	}
}

func TestRecordsSurviveReopening(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "odd name?#%20.db")
		checkReopening(t, func() *Store { return open(t, path) })
		_, err := os.Stat(path)
		must(t, err)
	})
	t.Run("postgres", func(t *testing.T) {
		url := storetest.Postgres(t)
		checkReopening(t, func() *Store { return connect(t, url) })
	})
}

func checkReopening(t *testing.T, reopen func() *Store) {
	ctx, s := t.Context(), reopen()
	sandbox := add(t, s, "s", "team", "node", 1)
	key := Key{ID: "k", Team: "team", Principal: "agent", Role: "agent", Hash: "hash", CreatedAt: start}
	must(t, s.PutKey(ctx, key))
	_, err := s.Setting(ctx, "name", "first")
	must(t, err)
	_, err = s.NextEpoch(ctx, "node")
	must(t, errors.Join(err, s.Close()))

	s = reopen()
	if got, err := s.Sandbox(ctx, "s"); err != nil || !reflect.DeepEqual(got, sandbox) {
		t.Errorf("got %+v, %v; want %+v", got, err, sandbox)
	}
	if got, err := s.KeyByHash(ctx, "hash"); err != nil || !reflect.DeepEqual(got, key) {
		t.Errorf("got %+v, %v; want %+v", got, err, key)
	}
	if got, err := s.Setting(ctx, "name", "second"); err != nil || got != "first" {
		t.Errorf("the setting is %q, %v", got, err)
	}
	if got, err := s.NextEpoch(ctx, "node"); err != nil || got != 2 {
		t.Errorf("the epoch is %d, %v", got, err)
	}
}

func TestADatabaseOfANewerVersionIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state.db")
	s := open(t, path)
	_, err := s.db.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, 1)`)
	must(t, errors.Join(err, s.Close()))
	if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), "a newer Caisson has taken it to version 9999") {
		t.Errorf("got %v", err)
	}
}

func TestAFileThatIsNoDatabaseIsRefusedAndKept(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "state.db"), strings.Repeat("not a database\n", 100)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	if _, err := Open(t.Context(), path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v, want an error that names the file", err)
	}
	if after, _ := os.ReadFile(path); string(after) != content {
		t.Error("the file was changed")
	}
}

func TestAClaimFencesTheEarlierEpoch(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		add(t, s, "running", "team", "node", 1)
		add(t, s, "elsewhere", "team", "other node", 1)
		add(t, s, "over", "team", "node", 1)
		must(t, s.EndSandbox(ctx, "over", 1, start, "killed"))

		claimed, err := s.ClaimSandboxes(ctx, "node", 2)
		expectIDs(t, claimed, err, "running")
		claimed, err = s.ClaimSandboxes(ctx, "node", 1)
		expectIDs(t, claimed, err)
		expectNotFound(t, s.SetDeadline(ctx, "running", 1, start))
		expectNotFound(t, s.EndSandbox(ctx, "running", 1, start, "lost"))
		must(t, s.SetDeadline(ctx, "elsewhere", 1, start))

		// The first end stands.
		must(t, s.EndSandbox(ctx, "running", 2, start, "time"))
		expectNotFound(t, s.EndSandbox(ctx, "running", 2, start, "killed"))
		expectNotFound(t, s.SetDeadline(ctx, "running", 2, start.Add(time.Hour)))
		if got, err := s.Sandbox(ctx, "running"); err != nil || got.State != Ended || got.Cause != "time" || !got.EndAt.Equal(start) {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestATeamListsItsRunningSandboxesAndOnlyOldEndsAreForgotten(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		for _, id := range []string{"b", "a", "old", "recent"} {
			add(t, s, id, "team", "node", 1)
		}
		add(t, s, "theirs", "other team", "node", 1)
		must(t, s.EndSandbox(ctx, "old", 1, start, "killed"))
		must(t, s.EndSandbox(ctx, "recent", 1, start.Add(3*time.Hour), "killed"))
		must(t, s.ForgetSandboxes(ctx, start.Add(2*time.Hour)))

		running, err := s.LiveSandboxes(ctx, "team")
		expectIDs(t, running, err, "a", "b")
		_, err = s.Sandbox(ctx, "recent")
		must(t, err)
		_, err = s.Sandbox(ctx, "old")
		expectNotFound(t, err)
	})
}

func TestAKeyIsRotatedAndRevokedByItsOwnTeam(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		must(t, s.PutKey(ctx, Key{ID: "k", Team: "team", Hash: "old"}))
		must(t, s.PutKey(ctx, Key{ID: "k", Team: "team", Hash: "new"}))
		_, err := s.KeyByHash(ctx, "old")
		expectNotFound(t, err)
		expectNotFound(t, s.DeleteKey(ctx, "other team", "k"))
		must(t, s.DeleteKey(ctx, "team", "k"))
		_, err = s.KeyByHash(ctx, "new")
		expectNotFound(t, err)
	})
}

func TestAKeysSessionsDisplaceNoneOfThePersonOfItsName(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		var displaced []string
		for i, key := range []string{"", "other", "key", "key", "key"} {
			id, at := string(rune('a'+i)), start.Add(time.Duration(i)*time.Second)
			removed, err := s.AddSession(t.Context(), Session{ID: id, Hash: id, Team: "team", Principal: "ann", Key: key, CreatedAt: at, ExpiresAt: at.Add(time.Hour)}, 2)
			must(t, err)
			for _, old := range removed {
				displaced = append(displaced, old.ID)
			}
		}
		if !slices.Equal(displaced, []string{"c"}) {
			t.Errorf("displaced %v", displaced)
		}
	})
}
