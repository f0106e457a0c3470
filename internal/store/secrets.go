package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"
)

// Secret is the record of one. Its value is sealed before it comes here.
type Secret struct {
	ID        string
	Team      string
	Principal string
	Name      string
	// Binding is JSON, and empty for a caller's secret.
	Binding  string
	Sealed   string
	Version  int64
	Metadata map[string]string

	CreatedAt, UpdatedAt time.Time
}

const secretColumns = `id, team, principal, name, binding, sealed, version, metadata, created_at, updated_at`

func scanSecret(rows *sql.Rows) (s Secret, err error) {
	var metadata []byte
	var created, updated int64
	if err := rows.Scan(&s.ID, &s.Team, &s.Principal, &s.Name, &s.Binding, &s.Sealed, &s.Version, &metadata, &created, &updated); err != nil {
		return s, err
	}
	s.CreatedAt, s.UpdatedAt = time.UnixMilli(created), time.UnixMilli(updated)
	return s, json.Unmarshal(metadata, &s.Metadata)
}

// PutSecret adds version 1 of a secret, or replaces the version before. It
// returns ErrNotFound if another has got there first.
func (s *Store) PutSecret(ctx context.Context, secret Secret) error {
	metadata, err := json.Marshal(secret.Metadata)
	if err != nil {
		return err
	}
	return s.durably(ctx, s.changeOne(ctx, `INSERT INTO secrets (`+secretColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
		ON CONFLICT (team, name) DO UPDATE SET principal = $3, binding = $5, sealed = $6, version = $7, metadata = $8, updated_at = $10
		WHERE secrets.version = $7 - 1 AND secrets.id = $1`,
		secret.ID, secret.Team, secret.Principal, secret.Name, secret.Binding, secret.Sealed, secret.Version, string(metadata),
		secret.CreatedAt.UnixMilli(), secret.UpdatedAt.UnixMilli()))
}

// Secret returns a team's secret by its ID or its name.
func (s *Store) Secret(ctx context.Context, team, idOrName string) (Secret, error) {
	return one(query(ctx, s, scanSecret, `SELECT `+secretColumns+` FROM secrets WHERE team = $1 AND (name = $2 OR id = $2)`, team, idOrName))
}

// Secrets returns a team's secrets by name.
func (s *Store) Secrets(ctx context.Context, team string) ([]Secret, error) {
	return query(ctx, s, scanSecret, `SELECT `+secretColumns+` FROM secrets WHERE team = $1 ORDER BY name`, team)
}

// CountSecrets returns how many a team has.
func (s *Store) CountSecrets(ctx context.Context, team string) (count int, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT count(*) FROM secrets WHERE team = $1`, team).Scan(&count)
	return count, err
}

// DeleteSecret removes a secret.
func (s *Store) DeleteSecret(ctx context.Context, id string) error {
	return s.durably(ctx, s.changeOne(ctx, `DELETE FROM secrets WHERE id = $1`, id))
}

// SecretsVersion differs whenever a team's secrets do. It is zero for a team with none.
type SecretsVersion struct {
	count, versions, times int64
	// Partial is set if it is that of only some, to which others may come without any change to the secrets.
	Partial bool
}

// SecretsVersion is cheaper than reading them. It adds up their times, since the last change may have been made by a slower clock.
func (s *Store) SecretsVersion(ctx context.Context, team string) (v SecretsVersion, err error) {
	err = s.db.QueryRowContext(ctx, `SELECT COUNT(*), COALESCE(SUM(version), 0), COALESCE(SUM(updated_at), 0) FROM secrets WHERE team = $1`,
		team).Scan(&v.count, &v.versions, &v.times)
	return v, err
}

// SecretsSince returns the version of a team's secrets, and also them unless that is the one which is known.
func (s *Store) SecretsSince(ctx context.Context, team string, known SecretsVersion) (SecretsVersion, []Secret, error) {
	version, err := s.SecretsVersion(ctx, team)
	if err != nil || version == known {
		return version, nil, err
	}
	all, err := s.Secrets(ctx, team)
	return version, all, err
}

// VersionOf is SecretsVersion for some that have been read.
func VersionOf(secrets []Secret) (v SecretsVersion) {
	for _, secret := range secrets {
		v.count, v.versions, v.times = v.count+1, v.versions+secret.Version, v.times+secret.UpdatedAt.UnixMilli()
	}
	return v
}
