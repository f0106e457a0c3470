package archive

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Each object has a key that was never used before and cannot be guessed. So no
// sender can spoil another's upload, and no late removal can hit a new object.
const (
	objectsPrefix = "objects/"
	// inboxPrefix is for uploads that the storage does not check.
	inboxPrefix = "inbox/"
)

var errSpoilt = fault.New(fault.Damaged, "a file changed as it was sent to the object storage")

// Offer implements Index.
func (c *Catalogue) Offer(ctx context.Context, offer Offer) (Lacking, error) {
	if err := checkParts(offer.Parts, maxParts); err != nil {
		return Lacking{}, err
	}
	if len(offer.Sent) > batch {
		return Lacking{}, fault.New(fault.TooLarge, "a call may report %d uploads", batch)
	}
	var accepting errgroup.Group
	for _, ticket := range offer.Sent {
		accepting.Go(func() error {
			// It goes on without its caller, whose next try then has less to wait for.
			accepted := c.accepting.DoChan(ticket, func() (any, error) {
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bucket.PassLifetime)
				defer cancel()
				return nil, c.accept(ctx, ticket)
			})
			select {
			case result := <-accepted:
				return result.Err
			case <-ctx.Done():
				return errors.Join(fault.New(fault.Unavailable, "the object storage is unavailable: it has not confirmed an upload in time"), context.Cause(ctx))
			}
		})
	}
	if err := accepting.Wait(); err != nil {
		return Lacking{}, err
	}
	absent, err := relyOn(ctx, c.db, digestsOf(offer.Parts))
	if err != nil {
		return Lacking{}, err
	}
	return c.invite(ctx, offer.Parts, absent)
}

// invite signs a batch of uploads. They are drawn by chance, so that senders of the same file share the work.
func (c *Catalogue) invite(ctx context.Context, parts []Part, absent []string) (lacking Lacking, _ error) {
	if len(absent) == 0 {
		return lacking, nil
	}
	strict, err := c.bucket.Strict(ctx)
	if err != nil {
		return lacking, err
	}
	mathrand.Shuffle(len(absent), func(i, j int) { absent[i], absent[j] = absent[j], absent[i] })
	absent = absent[:min(len(absent), batch)]
	var keys []string
	var sizes []int64
	for _, digest := range absent {
		size := parts[slices.IndexFunc(parts, func(part Part) bool { return part.Digest == digest })].Size
		upload := Upload{Digest: digest}
		if strict {
			sum, _ := hex.DecodeString(digest) // it has been checked
			upload.Ticket = objectsPrefix + rand.Text()
			upload.Pass, err = c.bucket.PassToCreate(ctx, upload.Ticket, size, sum)
		} else {
			upload.Ticket = inboxPrefix + rand.Text()
			upload.Pass, err = c.bucket.PassToPut(ctx, upload.Ticket, size)
		}
		if err != nil {
			return Lacking{}, err
		}
		lacking.Uploads, keys, sizes = append(lacking.Uploads, upload), append(keys, upload.Ticket), append(sizes, size)
	}
	if _, err := c.db.ExecContext(ctx, `
		INSERT INTO archive_strays (key, digest, size, checked)
		SELECT *, CAST($4 AS BOOLEAN) FROM unnest(CAST($1 AS TEXT[]), CAST($2 AS TEXT[]), CAST($3 AS BIGINT[]))`, keys, absent, sizes, strict); err != nil {
		return Lacking{}, err
	}
	return lacking, nil
}

// accept makes an upload a part. One that is not there, or no longer needed, is passed over.
func (c *Catalogue) accept(ctx context.Context, key string) error {
	var part Part
	var checked bool
	err := c.db.QueryRowContext(ctx, `
		SELECT digest, size, checked FROM archive_strays AS stray
		WHERE key = $1 AND NOT condemned AND NOT EXISTS (SELECT FROM archive_parts WHERE digest = stray.digest)`, key).Scan(&part.Digest, &part.Size, &checked)
	switch {
	case err == nil && checked:
		if _, err = c.bucket.Head(ctx, key); err == nil {
			err = c.promote(ctx, key)
		}
	case err == nil:
		err = c.relay(ctx, key, part)
	}
	if errors.Is(err, sql.ErrNoRows) || errors.Is(err, bucket.ErrNotFound) {
		return nil
	}
	return err
}

// relay checks an upload, and stores it under a key that no pass can write. Checking it
// where it lies would not do, since its sender could replace it afterwards.
func (c *Catalogue) relay(ctx context.Context, inbox string, part Part) error {
	if err := c.relayRoom.Acquire(ctx, part.Size); err != nil {
		return err
	}
	defer c.relayRoom.Release(part.Size)
	content := bytes.NewBuffer(make([]byte, 0, part.Size+bytes.MinRead))
	pass, err := c.bucket.PassToGet(ctx, inbox)
	if err == nil {
		_, err = c.bucket.Courier.Download(ctx, pass, content, part.Size)
	}
	if err != nil {
		return err
	}
	if fmt.Sprintf("%x", sha256.Sum256(content.Bytes())) != part.Digest {
		return errSpoilt
	}
	key := objectsPrefix + rand.Text()
	if _, err := c.db.ExecContext(ctx, `INSERT INTO archive_strays (key, digest, size, checked) VALUES ($1, $2, $3, TRUE)`, key, part.Digest, content.Len()); err != nil {
		return err
	}
	if err := c.bucket.Put(ctx, key, content.Bytes()); err != nil {
		return err
	}
	if err := c.promote(ctx, key); err != nil {
		return err
	}
	_ = c.bucket.Delete(ctx, inbox) // its row stays, so the sweep does it again when its pass has ended
	return nil
}

// promote makes a stray its digest's part, unless another was first or the sweep has condemned it.
func (c *Catalogue) promote(ctx context.Context, key string) error {
	_, err := c.db.ExecContext(ctx, `
		WITH promoted AS (
			INSERT INTO archive_parts (digest, key, size)
			SELECT digest, key, size FROM archive_strays WHERE key = $1 AND NOT condemned FOR UPDATE
			ON CONFLICT DO NOTHING RETURNING key)
		DELETE FROM archive_strays WHERE key IN (SELECT key FROM promoted)`, key)
	return err
}
