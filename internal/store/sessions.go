package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Session is a sign-in, without its token. It has a Person, or the Key that names a key's secret.
type Session struct {
	ID, Hash        string
	Team, Principal string
	Key             string
	Person          Person

	CreatedAt, ExpiresAt time.Time
}

// Person is who an identity provider said has signed in.
type Person struct {
	Issuer  string        `json:"issuer,omitempty"`
	Subject string        `json:"subject,omitempty"`
	Claims  policy.Claims `json:"claims,omitempty"`
	// Role and Profiles are what the policy gave them then.
	Role     string   `json:"role,omitempty"`
	Profiles []string `json:"profiles"`
}

const sessionColumns = `id, hash, team, principal, api_key, person, created_at, expires_at`

func scanSession(rows *sql.Rows) (s Session, err error) {
	var person []byte
	var created, expires int64
	if err := rows.Scan(&s.ID, &s.Hash, &s.Team, &s.Principal, &s.Key, &person, &created, &expires); err != nil {
		return s, err
	}
	s.CreatedAt, s.ExpiresAt = time.UnixMilli(created), time.UnixMilli(expires)
	return s, json.Unmarshal(person, &s.Person)
}

// AddSession removes and returns those that have expired, and all but the newest few of its key's or its person's.
func (s *Store) AddSession(ctx context.Context, n Session, most int) (removed []Session, _ error) {
	// One turn for all teams, since the sweep crosses them.
	err := s.inTurn(ctx, "sessions", func(tx *sql.Tx) (err error) {
		removed, err = queryOn(ctx, tx, scanSession, `DELETE FROM sessions WHERE expires_at <= $1 OR team = $2 AND principal = $3 AND api_key = $5 AND id NOT IN
			(SELECT id FROM sessions WHERE team = $2 AND principal = $3 AND api_key = $5 ORDER BY created_at DESC LIMIT $4) RETURNING `+sessionColumns,
			n.CreatedAt.UnixMilli(), n.Team, n.Principal, most-1, n.Key)
		if err != nil {
			return err
		}
		return oneRow(tx.ExecContext(ctx, `INSERT INTO sessions (`+sessionColumns+`) VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
			n.ID, n.Hash, n.Team, n.Principal, n.Key, jsonText(n.Person), n.CreatedAt.UnixMilli(), n.ExpiresAt.UnixMilli()))
	})
	if err != nil {
		return nil, err
	}
	return removed, nil
}

// SessionByHash returns the session that has a token, even if it has expired.
func (s *Store) SessionByHash(ctx context.Context, hash string) (Session, error) {
	return one(query(ctx, s, scanSession, `SELECT `+sessionColumns+` FROM sessions WHERE hash = $1`, hash))
}

// Sessions returns a team's, or with no team all, newest first.
func (s *Store) Sessions(ctx context.Context, team string) ([]Session, error) {
	return query(ctx, s, scanSession, `SELECT `+sessionColumns+` FROM sessions WHERE team = $1 OR $1 = '' ORDER BY created_at DESC, id`, team)
}

// DeleteSession ends one.
func (s *Store) DeleteSession(ctx context.Context, team, id string) error {
	return s.durably(ctx, s.changeOne(ctx, `DELETE FROM sessions WHERE team = $1 AND id = $2`, team, id))
}
