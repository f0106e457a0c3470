package archive

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/bucket"
)

const (
	// Grace is how long what nothing needs is kept. It must outlast a pass and any transaction.
	Grace = time.Hour
	// sweepLease is how long a sweep may take, and so how long one that has died keeps others out.
	sweepLease = 10 * time.Minute
	sweepPage  = 500
)

// Wanted has, for each prefix of names, a function that picks those which are still
// needed. It gets them without the prefix. Names with none of the prefixes are kept.
type Wanted map[string]func(ctx context.Context, ids []string) (wanted []string, _ error)

// Swept counts what a sweep has removed.
type Swept struct {
	// Ran is false if another was under way.
	Ran            bool
	Names, Objects int64
}

// Sweep removes the names that are older than grace and not wanted, and the objects
// that no name or offer has needed since a sweep at least that long ago.
func (c *Catalogue) Sweep(ctx context.Context, grace time.Duration, wanted Wanted) (swept Swept, err error) {
	ctx, cancel := context.WithTimeout(ctx, sweepLease)
	defer cancel()
	holder := rand.Text()
	leased, err := change(ctx, c.db, `
		UPDATE archive_sweep SET holder = $1, until = now() + make_interval(secs => $2) WHERE until <= now()`, holder, sweepLease.Seconds())
	if swept.Ran = leased > 0; !swept.Ran {
		return swept, err
	}
	defer func() {
		_, releasing := c.db.ExecContext(context.WithoutCancel(ctx), `UPDATE archive_sweep SET until = now() WHERE holder = $1`, holder)
		err = errors.Join(err, releasing)
	}()
	for prefix, pick := range wanted {
		if err := c.sweepNames(ctx, grace, prefix, pick, &swept); err != nil {
			return swept, err
		}
	}
	if err := c.sweepParts(ctx, grace); err != nil {
		return swept, err
	}
	if err := c.sweepStrays(ctx, grace, &swept); err != nil {
		return swept, err
	}
	return swept, c.bucket.List(ctx, bucket.ProbesPrefix, func(probe bucket.Object) error {
		if time.Since(probe.Modified) < Grace {
			return nil
		}
		return c.bucket.Delete(ctx, probe.Key)
	})
}

func (c *Catalogue) sweepNames(ctx context.Context, grace time.Duration, prefix string, pick func(context.Context, []string) ([]string, error), swept *Swept) error {
	var before time.Time // a name that is written after it was judged must stay
	if err := c.db.QueryRowContext(ctx, `SELECT now() - make_interval(secs => $1)`, grace.Seconds()).Scan(&before); err != nil {
		return err
	}
	for after := ""; ; {
		names, err := column(ctx, c.db, `
			SELECT name FROM archive_names WHERE name > $1 AND starts_with(name, $2) AND committed_at < $3 ORDER BY name LIMIT $4`,
			after, prefix, before, sweepPage)
		if err != nil || len(names) == 0 {
			return err
		}
		after = names[len(names)-1]
		ids := make([]string, len(names))
		for i, name := range names {
			ids[i] = strings.TrimPrefix(name, prefix)
		}
		kept, err := pick(ctx, ids)
		if err != nil {
			return err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(kept, strings.TrimPrefix(name, prefix)) })
		removed, err := change(ctx, c.db, `DELETE FROM archive_names WHERE name = ANY($1) AND committed_at < $2`, names, before)
		if swept.Names += removed; err != nil {
			return err
		}
	}
}

// sweepParts turns those that have gone unneeded into strays. A commit clears the marks on its
// parts, under their rows' locks, so it either saves a part or finds it gone. A mark that is
// set while a commit is under way is cleared by the next sweep, before it is old enough to count.
func (c *Catalogue) sweepParts(ctx context.Context, grace time.Duration) error {
	const (
		withNeeded = `WITH needed AS MATERIALIZED (SELECT DISTINCT unnest(parts) AS digest FROM archive_names)`
		isNeeded   = `EXISTS (SELECT FROM needed WHERE needed.digest = part.digest)`
	)
	if _, err := c.db.ExecContext(ctx, withNeeded+`, removed AS (
		DELETE FROM archive_parts WHERE digest IN (
			SELECT digest FROM archive_parts AS part
			WHERE unneeded_since < now() - make_interval(secs => $1) AND NOT `+isNeeded+` FOR UPDATE SKIP LOCKED)
		RETURNING key, digest, size)
		INSERT INTO archive_strays (key, digest, size, checked, condemned) SELECT *, TRUE, TRUE FROM removed`, grace.Seconds()); err != nil {
		return err
	}
	_, err := c.db.ExecContext(ctx, withNeeded+`
		UPDATE archive_parts SET unneeded_since = CASE WHEN unneeded_since IS NULL THEN now() END WHERE digest IN (
			SELECT part.digest FROM archive_parts AS part LEFT JOIN needed ON needed.digest = part.digest
			WHERE (needed.digest IS NULL) = (unneeded_since IS NULL) FOR UPDATE OF part SKIP LOCKED)`)
	return err
}

// sweepStrays condemns each before it removes the object, and forgets it only afterwards.
func (c *Catalogue) sweepStrays(ctx context.Context, grace time.Duration, swept *Swept) error {
	if _, err := c.db.ExecContext(ctx, `
		UPDATE archive_strays SET condemned = TRUE WHERE NOT condemned AND since < now() - make_interval(secs => $1)`, grace.Seconds()); err != nil {
		return err
	}
	for {
		keys, err := column(ctx, c.db, `SELECT key FROM archive_strays WHERE condemned LIMIT $1`, sweepPage)
		if err != nil || len(keys) == 0 {
			return err
		}
		removing, removingCtx := errgroup.WithContext(ctx)
		removing.SetLimit(batch)
		for _, key := range keys {
			removing.Go(func() error { return c.bucket.Delete(removingCtx, key) })
		}
		if err := removing.Wait(); err != nil {
			return err
		}
		removed, err := change(ctx, c.db, `DELETE FROM archive_strays WHERE key = ANY($1)`, keys)
		if swept.Objects += removed; err != nil {
			return err
		}
	}
}
