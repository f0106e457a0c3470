package store

import (
	"context"
	"time"
)

// Upload is an offer to take the files of a COPY. This file is for PostgreSQL alone.
type Upload struct {
	TokenHash string
	// Owner stands for the principal, and Name is that of the files in the archive.
	Owner, Name string
	Offer       []byte
}

// AddUpload adds an offer, and keeps only so many of its owner's.
func (s *Store) AddUpload(ctx context.Context, u Upload, most int) error {
	return s.changeOne(ctx, `WITH dropped AS (DELETE FROM build_uploads WHERE token_hash IN (
			SELECT token_hash FROM build_uploads WHERE owner = $2 ORDER BY offered_at DESC OFFSET $5))
		INSERT INTO build_uploads (token_hash, owner, name, offer) VALUES ($1, $2, $3, $4)`, u.TokenHash, u.Owner, u.Name, u.Offer, most-1)
}

// TakeUpload returns an offer once, if it is not older than life.
func (s *Store) TakeUpload(ctx context.Context, tokenHash string, life time.Duration) ([]byte, error) {
	return one(query(ctx, s, scanBytes, `UPDATE build_uploads SET used = TRUE
		WHERE token_hash = $1 AND NOT used AND offered_at > now() - make_interval(secs => $2) RETURNING offer`, tokenHash, life.Seconds()))
}

// OfferedUploads returns those of some names that have lately been offered.
func (s *Store) OfferedUploads(ctx context.Context, names []string) ([]string, error) {
	return query(ctx, s, scanText, `SELECT DISTINCT name FROM build_uploads WHERE name = ANY ($1)`, names)
}

// AddImportedImage keeps an image's configuration, and with it the layers of those digests.
func (s *Store) AddImportedImage(ctx context.Context, reference string, config []byte, layers []string) error {
	return s.changeOne(ctx, `INSERT INTO imported_images (reference, config, layers) VALUES ($1, $2, $3)
		ON CONFLICT (reference) DO UPDATE SET used_at = now()`, reference, config, append([]string{}, layers...))
}

// UseImportedImage keeps one for longer, if it is there.
func (s *Store) UseImportedImage(ctx context.Context, reference string) error {
	_, err := s.db.ExecContext(ctx, `UPDATE imported_images SET used_at = now() WHERE reference = $1 AND used_at < now() - interval '1 hour'`, reference)
	return err
}

// ImportedImage returns its configuration.
func (s *Store) ImportedImage(ctx context.Context, reference string) ([]byte, error) {
	return one(query(ctx, s, scanBytes, `SELECT config FROM imported_images WHERE reference = $1`, reference))
}

// ImagesWithLayer returns the references of the imported ones.
func (s *Store) ImagesWithLayer(ctx context.Context, digest string) ([]string, error) {
	return query(ctx, s, scanText, `SELECT reference FROM imported_images WHERE $1 = ANY (layers)`, digest)
}

// ImportedLayers returns those of some digests that an imported image has.
func (s *Store) ImportedLayers(ctx context.Context, digests []string) ([]string, error) {
	return query(ctx, s, scanText, `SELECT DISTINCT digest FROM imported_images, unnest(layers) AS digest WHERE digest = ANY ($1)`, digests)
}

// ForgetSources removes the offers of more than a day ago, and the images that have gone unused for a month.
func (s *Store) ForgetSources(ctx context.Context) error {
	_, err := s.db.ExecContext(ctx, `WITH old AS (DELETE FROM build_uploads WHERE offered_at < now() - interval '1 day')
		DELETE FROM imported_images WHERE used_at < now() - interval '30 days'`)
	return err
}
