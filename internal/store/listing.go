package store

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"
)

const (
	// maxPage is how many rows a listing reads at once.
	maxPage = 2000
	// maxHints and maxHint bound what the database is asked to look for.
	maxHints, maxHint = 8, 256
	// profileStart is how much of a profile's JSON holds its name.
	profileStart = 80
)

// Position is a sandbox's in the order of lists.
type Position struct {
	StartedAt time.Time
	ID        string
}

// Listing selects a team's running and paused sandboxes.
type Listing struct {
	Team        string
	NewestFirst bool
	// State, Template, StartedFrom and After may be zero.
	State       State
	Template    string
	StartedFrom time.Time
	After       Position

	// Metadata and Mentions are hints: some that lack them may be listed, so the caller must look too.
	Metadata map[string]string
	// Mentions is in lower case, and is part of the ID, the template, the principal, the profile's name or the metadata.
	Mentions string
}

// isPlain reports whether a text is sure to be the same in JSON.
func isPlain(text string) bool {
	return len(text) <= maxHint && !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || strings.ContainsRune(`"\<>&`, r) })
}

var likeEscapes = strings.NewReplacer(`%`, `\%`, `_`, `\_`)

// statement reads each state along the index, and both at one moment.
func (l Listing) statement(most int) (_ string, args []any) {
	arg := func(value any) string {
		args = append(args, value)
		return fmt.Sprint("$", len(args))
	}
	like := func(text string) string { return ` LIKE ` + arg("%"+likeEscapes.Replace(text)+"%") + ` ESCAPE '\'` }
	beyond, order := ">", ` ORDER BY started_at, id LIMIT `+arg(most)
	if l.NewestFirst {
		beyond, order = "<", ` ORDER BY started_at DESC, id DESC LIMIT $1`
	}
	where := `team = ` + arg(l.Team)
	if l.Template != "" {
		where += ` AND template = ` + arg(l.Template)
	}
	if !l.StartedFrom.IsZero() {
		where += ` AND started_at >= ` + arg(l.StartedFrom.UnixMilli())
	}
	if l.After.ID != "" {
		where += ` AND (started_at, id) ` + beyond + ` (` + arg(l.After.StartedAt.UnixMilli()) + `, ` + arg(l.After.ID) + `)`
	}
	hints := 0
	for name, value := range l.Metadata {
		if hints < maxHints && isPlain(name) && isPlain(value) {
			where, hints = where+` AND metadata`+like(`"`+name+`":"`+value+`"`), hints+1
		}
	}
	if l.Mentions != "" && isPlain(l.Mentions) {
		// The ID's collation is that of bytes, under which no locale changes what lower does to ASCII.
		where += fmt.Sprintf(` AND lower(id || ' ' || template || ' ' || principal || substr(profile, 1, %d) || metadata)`, profileStart) + like(l.Mentions)
	}
	var parts []string
	for _, state := range []State{Running, Paused} {
		if l.State == "" || l.State == state {
			parts = append(parts, fmt.Sprintf(`SELECT * FROM (SELECT %s FROM sandboxes WHERE state = '%s' AND %s%s) AS %[2]s`, sandboxColumns, state, where, order))
		}
	}
	return `SELECT * FROM (` + strings.Join(parts, ` UNION ALL `) + `) AS live` + order, args
}

// ListSandboxes reads a page at a time, and the first has as many as the caller expects to need.
func (s *Store) ListSandboxes(ctx context.Context, l Listing, expected int) iter.Seq2[Sandbox, error] {
	return func(yield func(Sandbox, error) bool) {
		for rest, most := l, min(max(expected, 1), maxPage); ; most = min(4*most, maxPage) {
			statement, args := rest.statement(most)
			page, err := query(ctx, s, scanSandbox, statement, args...)
			if err != nil {
				yield(Sandbox{}, err)
				return
			}
			for _, b := range page {
				if rest.After = (Position{b.StartedAt, b.ID}); !yield(b, nil) {
					return
				}
			}
			if len(page) < most {
				return
			}
		}
	}
}

// CountSandboxes returns how many of a team's are running, and how many paused.
func (s *Store) CountSandboxes(ctx context.Context, team string) (running, paused int, err error) {
	statement := `SELECT count(*) FILTER (WHERE state = 'running'), count(*) FILTER (WHERE state = 'paused') FROM sandboxes
		WHERE state IN ('running', 'paused') AND team = $1`
	if s.postgres {
		statement = `SELECT coalesce(sum(running), 0), coalesce(sum(kept - running), 0) FROM sandbox_counts WHERE team = $1`
	}
	err = s.db.QueryRowContext(ctx, statement, team).Scan(&running, &paused)
	return running, paused, err
}
