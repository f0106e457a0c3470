package store

import (
	"database/sql"
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/pressly/goose/v3"
)

func TestADatabaseOfTheFirstVersionUpgradesWhole(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "old.db")
	db, err := sql.Open("sqlite", path+"?_pragma=synchronous(OFF)")
	must(t, err)
	files, err := fs.Sub(migrations, "migrations")
	must(t, err)
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, files)
	must(t, err)
	_, err = provider.UpTo(ctx, 1)
	must(t, err)
	_, err = db.ExecContext(ctx, `INSERT INTO settings VALUES ('name', 'old');
		INSERT INTO nodes VALUES ('node', 4);
		INSERT INTO keys VALUES ('key', 'team', 'agent', 'admin', 'hash', 1);
		INSERT INTO sandboxes VALUES ('box', 'team', 'agent', 'node', 4, 'base', '{"Name":"standard"}', '{"job":"a"}', $1, 1, 2, '')`, Running)
	must(t, errors.Join(err, db.Close()))

	s := open(t, path)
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

func TestASecretIsReplacedOnlyByItsNextVersion(t *testing.T) {
	s := open(t, "")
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
}
