package audit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"golang.org/x/mod/sumdb/tlog"
)

const (
	storeEvery    = 5 * time.Second
	historyEvery  = 10 * time.Minute
	storePatience = 20 * time.Second

	// CheckpointKey is that of the latest in the storage.
	CheckpointKey = "audit/checkpoint"
	historyPrefix = "audit/checkpoints/"
)

// storing is what a front remembers of the checkpoints that it has stored.
type storing struct {
	sync.Mutex
	lastHistory time.Time
	// contradicted is the stored checkpoint that it last recorded the log to be at odds with.
	contradicted string
}

// storedCheckpoint is empty if there is none.
func (p *Postgres) storedCheckpoint(ctx context.Context) (string, error) {
	stored, err := p.options.Get(ctx, CheckpointKey)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(stored), err
}

// checkStored says if the log does not continue a checkpoint from the storage. One from before all that is kept cannot be checked.
func (t tables) checkStored(ctx context.Context, stored string) error {
	if stored == "" {
		return nil
	}
	tree, signed := openCheckpoint(stored, t.signer.public)
	if !signed {
		return damage("%s in the storage is not signed with the log's key: it is another log's, or one of the two has been replaced", CheckpointKey)
	}
	at, err := readTip(ctx, t.db)
	if err != nil || tree.N < at.first {
		return err
	}
	if tree.N > at.Size {
		return damage("the database has been rolled back: %s in the storage covers %d records, and the log has %d", CheckpointKey, tree.N, at.Size)
	}
	root, err := tlog.TreeHash(tree.N, at.hashReader(ctx, t.db))
	if isDamage(err) {
		if now, err := readTip(ctx, t.db); err != nil || now.first > at.first {
			return errors.Join(err, t.checkStored(ctx, stored))
		}
	}
	if err == nil && root != tree.Hash {
		return damage("the database has been rolled back or rewritten: its first %d records are not those that %s in the storage covers", tree.N, CheckpointKey)
	}
	return err
}

// storeCheckpoint never replaces one that the log does not continue, since that is the evidence of a rollback.
func (p *Postgres) storeCheckpoint(ctx context.Context) error {
	p.storing.Lock()
	defer p.storing.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	cursor := p.Cursor("storage")
	done, err := cursor.Position(ctx)
	if err != nil {
		return err
	}
	if at, err := readTip(ctx, p.db); err != nil || at.Size == done.Next || at.importing {
		return err
	}
	var conflict error
	_, err = cursor.Advance(ctx, func(ctx context.Context, _ int64) (int64, error) {
		stored, err := p.storedCheckpoint(ctx)
		if err != nil {
			return 0, err
		}
		at, err := readTip(ctx, p.db)
		if err != nil {
			return 0, err
		}
		if _, signed := openCheckpoint(at.Note, p.signer.public); !signed {
			return 0, damage("the audit log's checkpoint is not signed with its key")
		}
		switch err = p.checkStored(ctx, stored); {
		case isDamage(err):
			if conflict, err = err, nil; p.storing.contradicted != stored {
				p.storing.contradicted = stored
				_ = p.Note(Event{Action: "audit.rollback", Details: Details{"reason": conflict.Error()}}) // it is held
			}
		case err == nil:
			err = p.options.Put(ctx, CheckpointKey, []byte(at.Note))
		}
		if now := time.Now(); err == nil && now.Sub(p.storing.lastHistory) >= historyEvery {
			key := fmt.Sprintf("%s%s-%d", historyPrefix, now.UTC().Format("2006-01-02/150405"), at.Size)
			if err = p.options.Put(ctx, key, []byte(at.Note)); err == nil {
				p.storing.lastHistory = now
			}
		}
		return at.Size, err
	})
	return errors.Join(err, conflict)
}
