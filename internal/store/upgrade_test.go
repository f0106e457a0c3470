package store

import (
	"database/sql"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"testing"

	"github.com/pressly/goose/v3"
)

// upgraded returns a database that had these rows at an earlier version.
func upgraded(t *testing.T, version int64, rows string) *Store {
	t.Helper()
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "old.db")
	db, err := sql.Open("sqlite", path+"?_pragma=synchronous(OFF)")
	must(t, err)
	files, err := fs.Sub(migrations, "migrations")
	must(t, err)
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files)
	must(t, err)
	_, err = provider.UpTo(ctx, version)
	must(t, err)
	_, err = db.ExecContext(ctx, rows)
	must(t, errors.Join(err, db.Close()))
	return open(t, path)
}

func TestADatabaseOfTheFirstVersionUpgradesWhole(t *testing.T) {
	ctx, s := t.Context(), upgraded(t, 1, `INSERT INTO settings VALUES ('name', 'old');
		INSERT INTO nodes VALUES ('node', 4);
		INSERT INTO keys VALUES ('key', 'team', 'agent', 'admin', 'hash', 1);
		INSERT INTO sandboxes VALUES ('box', 'team', 'agent', 'node', 4, 'base', '{"Name":"standard"}', '{"job":"a"}', 'running', 1, 2, '')`)
	setting, err := s.Setting(ctx, "name", "new")
	must(t, err)
	epoch, err := s.NextEpoch(ctx, "node")
	must(t, err)
	key, err := s.KeyByHash(ctx, "hash")
	must(t, err)
	box, err := s.Sandbox(ctx, "box")
	must(t, err)
	if setting != "old" || epoch != 5 || key.ID != "key" || box.Metadata["job"] != "a" || box.Profile.Name != "standard" || box.Network != "" {
		t.Errorf("got %q, %d, %+v, %+v", setting, epoch, key, box)
	}
	must(t, s.SetNetwork(ctx, "box", 4, "sealed"))
	must(t, s.PutSecret(ctx, Secret{ID: "id", Team: "team", Name: "token", Version: 1}))
}

func TestADatabaseFromBeforeTeamsUpgradesWhole(t *testing.T) {
	ctx, s := t.Context(), upgraded(t, 7, `
		INSERT INTO keys VALUES ('k1', 'default', 'ann', 'admin', 'h1', 5), ('k2', 'default', 'ci', 'agent', 'h2', 9);
		INSERT INTO sandboxes (id, team, principal, node, epoch, template, profile, metadata, state, started_at, end_at, cause, lifecycle)
			VALUES ('box', 'default', 'ci', 'node', 1, 'base', '{"limits":{"cpus":1.5,"memory":1024}}', '{}', 'running', 1, 2, '', '{"keyID":"k2"}');
		INSERT INTO snapshots VALUES ('snap', 'default', 'ci', 'node', '', 'box', 'base', '{}', 'null', 1, '{}');
		INSERT INTO volumes VALUES ('vol', 'default', 'ci', 'data', 4096, 10, FALSE, 1, FALSE);
		INSERT INTO templates SELECT column1, 'default', 'ci', column1, FALSE, 1 FROM (VALUES ('ann'), ('ci'), ('operator'));
		INSERT INTO template_builds SELECT id, id, team, id, 'ready', '[]', 0, 0, '', '', '{}', 1, 1, 1 FROM templates`)

	team, err := s.Team(ctx, "default")
	must(t, err)
	key, err := s.KeyByHash(ctx, "h2")
	must(t, err)
	if team.Profiles != nil || len(team.Quotas) > 0 || key.Profiles != nil || !key.ExpiresAt.IsZero() {
		t.Errorf("the upgrade has added a limit: %+v, %+v", team, key)
	}
	templates, err := s.Templates(ctx, "default")
	must(t, err)
	for _, template := range templates {
		if builtByAdmin := template.Name != "ci"; template.Protected != builtByAdmin {
			t.Errorf("got %+v", template)
		}
	}
	inherited, err := s.ClaimSandboxes(ctx, "node", 2)
	must(t, errors.Join(err, s.Recount(ctx, "node", inherited)))
	used, err := s.Used(ctx, "default")
	must(t, err)
	want := Amounts{RunningSandboxes: 1, KeptSandboxes: 1, CPUs: 1.5, MemoryBytes: 1024, Snapshots: 1, Volumes: 1, VolumeBytes: 4096, Templates: 3, Builds: 0}
	if !maps.Equal(used, want) || inherited[0].Provenance.KeyID != "k2" {
		t.Errorf("got %v and %+v", used, inherited)
	}
}

func TestASecretIsReplacedOnlyByItsNextVersion(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		put := func(id string, version int64) error {
			return s.PutSecret(t.Context(), Secret{ID: id, Team: "team", Name: "token", Version: version})
		}
		must(t, errors.Join(put("a", 1), put("a", 2)))
		_, elsewhere := s.Secret(t.Context(), "other team", "a")
		for i, err := range []error{put("a", 2), put("a", 4), put("b", 1), put("b", 3), elsewhere} {
			if !errors.Is(err, ErrNotFound) {
				t.Errorf("case %d gave %v", i, err)
			}
		}
	})
}
