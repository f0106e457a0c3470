package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
)

// This file is for PostgreSQL alone. A cassette is in use by the workers that have it on loan, and by the
// sandboxes whose metadata names it. A team's row orders all that depends on those.

var (
	// ErrInUse is for a cassette that is being recorded, or that is to be changed and is being played.
	ErrInUse = errors.New("the cassette is in use")
	// ErrStillLent is for a sandbox whose last worker has yet to return its cassette.
	ErrStillLent = errors.New("the cassette has not been returned")
)

// Loan is a worker's hold on a cassette.
type Loan struct {
	ID, Team, Name string
	// Sandbox is empty if it is for none.
	Sandbox string
	Records bool
}

// checkUnused takes the keys of the metadata by which a sandbox would be in the way.
func checkUnused(ctx context.Context, tx *sql.Tx, l Loan, choices []string) error {
	if _, err := lockTeam(ctx, tx, l.Team); err != nil {
		return err
	}
	others, err := queryOn(ctx, tx, scanText, `SELECT sandbox FROM cassette_loans WHERE team = $1 AND name = $2 AND id <> $3 AND (records OR $4)`,
		l.Team, l.Name, l.ID, l.Records)
	switch {
	case err != nil:
		return err
	case l.Sandbox != "" && slices.Contains(others, l.Sandbox):
		return ErrStillLent
	case len(others) > 0:
		return ErrInUse
	}
	naming, err := queryOn(ctx, tx, scanSandbox, `SELECT `+sandboxColumns+` FROM sandboxes
		WHERE state IN ('running', 'paused') AND team = $1 AND id <> $2 AND strpos(metadata, $3) > 0`, l.Team, l.Sandbox, jsonText(l.Name))
	for _, b := range naming {
		if slices.ContainsFunc(choices, func(choice string) bool { return b.Metadata[choice] == l.Name }) {
			return ErrInUse
		}
	}
	return err
}

// Lend records a loan, unless another is in the way, or a sandbox that names the cassette in one of some keys of its metadata.
func (s *Store) Lend(ctx context.Context, epoch int64, l Loan, choices ...string) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		if err := checkUnused(ctx, tx, l, choices); err != nil {
			return err
		}
		return oneRow(tx.ExecContext(ctx, `INSERT INTO cassette_loans (id, epoch, team, name, sandbox, records)
			SELECT $1, epoch, $3, $4, $5, $6 FROM workers WHERE epoch = $2 FOR KEY SHARE
			ON CONFLICT (id) DO UPDATE SET id = $1 WHERE cassette_loans.epoch = $2`, l.ID, epoch, l.Team, l.Name, l.Sandbox, l.Records))
	})
}

// EndLoan ends one of a worker's.
func (s *Store) EndLoan(ctx context.Context, epoch int64, id string) error {
	_, err := s.db.ExecContext(ctx, `DELETE FROM cassette_loans WHERE id = $1 AND epoch = $2`, id, epoch)
	return err
}

const selectLoans = `SELECT id FROM cassette_loans WHERE epoch = $1 AND team = $2 AND name = $3 `

// CheckLent returns ErrNotFound unless a worker has a cassette.
func (s *Store) CheckLent(ctx context.Context, epoch int64, team, name string) error {
	_, err := one(query(ctx, s, scanText, selectLoans, epoch, team, name))
	return err
}

// LockRecording keeps a cassette with the worker that records it until a transaction ends, or returns ErrNotFound.
func LockRecording(ctx context.Context, tx *sql.Tx, epoch int64, team, name string) error {
	_, err := one(queryOn(ctx, tx, scanText, selectLoans+`AND records FOR SHARE`, epoch, team, name))
	return err
}

// Recorders returns those of some sandboxes that may yet save more of a team's cassette.
func (s *Store) Recorders(ctx context.Context, team string, sandboxes []string) ([]string, error) {
	return query(ctx, s, scanText, `SELECT sandbox FROM cassette_loans WHERE team = $1 AND sandbox = ANY ($2)
		UNION SELECT id FROM sandboxes WHERE id = ANY ($2) AND state <> 'ended'`, team, sandboxes)
}

// UnlessInUse makes a change to a cassette while Lend would lend it for recording.
func (s *Store) UnlessInUse(ctx context.Context, team, name string, choices []string, change func(*sql.Tx) error) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		if err := checkUnused(ctx, tx, Loan{Team: team, Name: name, Records: true}, choices); err != nil {
			return err
		}
		return change(tx)
	})
}
