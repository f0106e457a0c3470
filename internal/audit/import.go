package audit

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

// Import copies the log of a stopped machine into a database that has none, with the same key, indexes and tree, and
// returns its checkpoint. Run again, it goes on from where it was interrupted. Until it has finished, fronts take no work.
func Import(ctx context.Context, db *sql.DB, from *Recorder) (Checkpoint, error) {
	key, err := from.loadSigner()
	if err != nil {
		return Checkpoint{}, err
	}
	if err := from.checkForImport(ctx, key); err != nil {
		return Checkpoint{}, err
	}
	v, err := from.dir.view()
	if err != nil {
		return Checkpoint{}, err
	}
	defer v.close()
	spans, err := v.spans(0)
	if err != nil || len(spans) == 0 {
		return v.head.checkpoint(), err
	}
	im := importer{tables: newTables(db, key, from.options.SegmentSize), view: v, spans: spans}
	im.tree, _ = openCheckpoint(v.head.Checkpoint, key.public) // it has been verified
	done, err := im.begin(ctx)
	if err == nil && !done {
		err = im.copyRecords(ctx)
	}
	if err == nil && !done {
		err = im.finish(ctx, from)
	}
	if err != nil {
		return Checkpoint{}, fmt.Errorf("importing the audit log: %w", err)
	}
	return v.head.checkpoint(), nil
}

// CheckForImport returns the checkpoint of a log that Import would take, or says why it would not.
func (r *Recorder) CheckForImport(ctx context.Context) (Checkpoint, error) {
	key, err := r.loadSigner()
	if err == nil {
		err = r.checkForImport(ctx, key)
	}
	if err != nil {
		return Checkpoint{}, err
	}
	return r.Seal(ctx)
}

// checkForImport comes first, since each step of an import is signed.
func (r *Recorder) checkForImport(ctx context.Context, key *signer) error {
	var verdict Verdict
	_, err := r.Seal(ctx)
	if err == nil {
		verdict, err = r.Verify(ctx, Trust{Key: key.public})
	}
	if isDamage(err) {
		verdict.Problems, err = []string{err.Error()}, nil
	}
	if len(verdict.Problems) > 0 {
		return fault.New(fault.Damaged, "the audit log does not verify, so it is not imported: %s. Restore it, or move its folder aside to begin a new log", verdict.Problems[0])
	}
	return err
}

type importer struct {
	tables
	view  *view
	spans []span
	tree  tlog.Tree
	// next is the index of the first record that the database lacks.
	next int64
}

var errOtherLog = fault.New(fault.Conflict, "the database has another audit log already: migrate into one that no front has used")

// begin reports whether an earlier run has finished.
func (im *importer) begin(ctx context.Context) (done bool, err error) {
	source := newProver(im.view.dir, im.spans)
	defer source.close()
	if at, err := readTip(ctx, im.db); err != nil {
		return false, err
	} else if at.Size > 0 && at.Key != im.signer.public {
		return false, errOtherLog
	}
	first := im.spans[0].first
	err = im.grow(ctx, func(g *growth) (err error) {
		if g.Size == 0 {
			if g.edge, err = readEdge(first, source); err != nil {
				return err
			}
			if first > 0 {
				err = g.startSegment(ctx)
			}
			g.importing, im.next = true, first
			return errors.Join(err, g.sign(ctx))
		}
		// Once fronts have added to the log, nothing of the folder's can follow.
		common := min(g.Size, im.tree.N)
		if done, im.next = !g.importing && g.Size >= im.tree.N, g.Size; common < max(first, g.first) || g.importing && g.Size > common {
			return errOtherLog
		}
		ours, err := tlog.TreeHash(common, source)
		if err != nil {
			return err
		}
		switch theirs, err := tlog.TreeHash(common, g.hashReader(ctx, g.tx)); {
		case err != nil:
			return err
		case ours != theirs:
			return errOtherLog
		}
		g.importing = !done
		return g.sign(ctx)
	})
	return done, err
}

func (im *importer) copyRecords(ctx context.Context) error {
	for _, within := range im.spans {
		if within.end > im.next {
			if err := im.copySegment(ctx, within); err != nil {
				return err
			}
		}
	}
	return nil
}

func (im *importer) copySegment(ctx context.Context, within span) error {
	s, err := im.view.open(within.first)
	if err != nil {
		return err
	}
	defer s.close()
	var batch [][]byte
	var size int64
	lines := linesFrom(s.events, 0)
	for index := within.first; index < within.end; index++ {
		if !lines.Scan() {
			return errors.Join(lines.Err(), damage("the folder has lost record %d since it was verified", index))
		}
		if index < im.next {
			continue
		}
		batch, size = append(batch, bytes.Clone(lines.Bytes())), size+int64(len(lines.Bytes()))
		if len(batch) < maxSealed && size < im.segmentSize && index+1 < within.end {
			continue
		}
		err := im.grow(ctx, func(g *growth) error {
			if g.Size != im.next {
				return fault.New(fault.Conflict, "another import is under way")
			}
			if err := g.extend(ctx, batch); err != nil {
				return err
			}
			if want, err := s.hashes.edgeAt(index + 1); err != nil || want.tree() != g.edge.tree() {
				return errors.Join(err, damage("the folder has changed before record %d since it was verified", index+1))
			}
			return g.sign(ctx)
		})
		if err != nil {
			return err
		}
		im.next, batch, size = index+1, nil, 0
	}
	return nil
}

// finish brings along how far the sinks have got, so that they are not sent it all again.
func (im *importer) finish(ctx context.Context, from *Recorder) error {
	files, err := os.ReadDir(from.Dir())
	if err != nil {
		return err
	}
	lastPolicy, _ := from.LastPolicy() // a folder's cannot fail
	return im.grow(ctx, func(g *growth) error {
		if g.edge.tree() != im.tree {
			return errOtherLog
		}
		for _, file := range files {
			if name, ok := strings.CutSuffix(file.Name(), ".json"); ok && strings.HasPrefix(name, "sink-") {
				_, err := g.tx.ExecContext(ctx, `INSERT INTO audit_cursors (name, next_idx) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET next_idx = $2`,
					name, fileCursor(from.dir.path(name)).read())
				if err != nil {
					return err
				}
			}
		}
		if _, err := g.tx.ExecContext(ctx, `UPDATE audit_head SET last_policy = $1`, lastPolicy); err != nil {
			return err
		}
		g.importing = false
		return g.sign(ctx)
	})
}
