package audit

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	sealEvery = 400 * time.Millisecond
	// maxSegmentRows is the size of a segment in the database. A query for a time reads whole ones.
	maxSegmentRows = 4 << 20
	// vacuumEvery is how many sealed records leave audit_pending between vacuums. Autovacuum comes by only once a minute.
	vacuumEvery = 20_000
)

// PostgresOptions describe a cluster's log.
type PostgresOptions struct {
	Options
	// Put and Get reach the storage that keeps checkpoints. Of a missing object Get returns nil, or fs.ErrNotExist.
	Put func(ctx context.Context, key string, data []byte) error
	Get func(ctx context.Context, key string) ([]byte, error)
	Log *slog.Logger
}

// Postgres is a front's handle on a cluster's log. Writers commit lines to a table in any order and
// with no lock in common, and whichever front comes first moves them from there into the tree.
type Postgres struct {
	*queue
	tables
	options PostgresOptions
	// writer is below zero, where no worker's is.
	writer int64

	stopTending context.CancelFunc
	tending     sync.WaitGroup
	// unvacuumed counts the records that this front has sealed since it last vacuumed.
	unvacuumed atomic.Int64
	storing    storing

	// sealing is held for a seal. It guards lastSeal, and lastSealBegan before which all is in that.
	sealing       chan struct{}
	lastSeal      Checkpoint
	lastSealBegan time.Time

	state sync.Mutex // guards the fields below
	// damaged is why nothing is signed, and so no work taken.
	damaged error
	// unsealedSince is when the oldest line of this front's that is not known to be sealed was committed.
	unsealedSince, lastCommit time.Time
}

// OpenPostgres opens the log in a database that has been migrated, which stays the caller's to close.
func OpenPostgres(ctx context.Context, db *sql.DB, options PostgresOptions) (*Postgres, error) {
	key, err := options.signer()
	if err != nil {
		return nil, err
	}
	p := &Postgres{tables: newTables(db, key, options.SegmentSize), options: options, writer: -1 - rand.Int64(), sealing: make(chan struct{}, 1)}
	// A damaged log opens, so that it can be read and verified.
	if _, err := p.sealUpTo(ctx, 0); err != nil && !isDamage(err) {
		return nil, fmt.Errorf("opening the audit log: %w", err)
	}
	p.queue = startQueue(func(ctx context.Context, batch Batch) error {
		err := p.commit(ctx, p.writer, batch)
		if err != nil && ctx.Err() == nil { // the connection may be from before a restart
			err = p.commit(ctx, p.writer, batch)
		}
		return err
	})
	ctx, p.stopTending = context.WithCancel(context.WithoutCancel(ctx))
	p.every(ctx, sealEvery, "the audit log cannot be sealed", func(ctx context.Context) error {
		_, err := p.seal(ctx)
		return err
	})
	p.every(ctx, storeEvery, "the audit log's checkpoint cannot be stored", p.storeCheckpoint)
	p.every(ctx, time.Second, "the audit log's tables cannot be tidied", p.tidy)
	return p, nil
}

// every logs a job's failure when that changes.
func (p *Postgres) every(ctx context.Context, pause time.Duration, complaint string, job func(context.Context) error) {
	p.tending.Go(func() {
		ticker, failure := time.NewTicker(pause), ""
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if err := job(ctx); err == nil {
				failure = ""
			} else if ctx.Err() == nil && err.Error() != failure {
				failure = err.Error()
				p.options.Log.Error(complaint, "error", err)
			}
		}
	})
}

func (p *Postgres) tidy(ctx context.Context) error {
	if p.unvacuumed.Load() < vacuumEvery {
		return nil
	}
	p.unvacuumed.Store(0)
	if _, err := p.db.ExecContext(ctx, `VACUUM (SKIP_LOCKED) audit_pending`); err != nil {
		return err
	}
	_, err := p.db.ExecContext(ctx, `DELETE FROM audit_writers WHERE seen_at < now() - INTERVAL '7 days'`)
	return err
}

// Record returns once the event is committed. If it fails the action must not go ahead, though the event may be in the log.
func (p *Postgres) Record(event Event) error {
	if err := p.damage(); err != nil {
		p.countRefusal()
		return err
	}
	return p.queue.Record(event)
}

func (p *Postgres) damage() error {
	p.state.Lock()
	defer p.state.Unlock()
	return p.damaged
}

// Append commits those lines of a worker's batch that no front has yet. A writer is above zero, and names one run of a worker.
func (p *Postgres) Append(ctx context.Context, writer int64, batch Batch, from Sender) error {
	if writer <= 0 {
		return fault.New(fault.Invalid, "the number of an audit writer is above zero")
	}
	if err := batch.check(); err != nil || len(batch.Lines) == 0 {
		return err
	}
	if err := p.damage(); err != nil {
		return fault.New(fault.Unavailable, "the audit log takes no records: %v", err)
	}
	admitted := Batch{make([]Line, len(batch.Lines))}
	for i, sent := range batch.Lines {
		var err error
		if admitted.Lines[i], err = from.admit(sent); err != nil {
			return err
		}
	}
	return p.commit(ctx, writer, admitted)
}

// commit is one statement. The lock on the writer's row puts two fronts that have the same batch in turn.
// The subqueries hide the arrays' lengths from the planner, which would else plan it anew for every short batch.
func (p *Postgres) commit(ctx context.Context, writer int64, batch Batch) error {
	sequences, lines := make([]int64, len(batch.Lines)), make([][]byte, len(batch.Lines))
	for i, line := range batch.Lines {
		sequences[i], lines[i] = line.Sequence, line.Event
	}
	_, err := p.db.ExecContext(ctx, `
		WITH stored AS (
			INSERT INTO audit_writers AS w (writer, highest, previous, seen_at) VALUES ($1, $2, 0, now())
			ON CONFLICT (writer) DO UPDATE SET previous = w.highest, highest = greatest(w.highest, excluded.highest), seen_at = now()
			RETURNING previous)
		INSERT INTO audit_pending (line)
		SELECT line FROM unnest((SELECT $3::BIGINT[]), (SELECT $4::BYTEA[])) AS sent (number, line)
		WHERE number > (SELECT previous FROM stored) ORDER BY number`, writer, sequences[len(sequences)-1], sequences, lines)
	if err != nil {
		return err
	}
	p.state.Lock()
	defer p.state.Unlock()
	if p.lastCommit = time.Now(); p.unsealedSince.IsZero() {
		p.unsealedSince = p.lastCommit
	}
	return nil
}

// Lag returns how long this front's oldest record has waited to be sealed, and whether the log is failing.
func (p *Postgres) Lag() (lag time.Duration, failing bool) {
	lag, failing = p.queue.Lag()
	p.state.Lock()
	defer p.state.Unlock()
	if !p.unsealedSince.IsZero() {
		lag = max(lag, time.Since(p.unsealedSince))
	}
	return lag, failing || p.damaged != nil
}

// Latest returns the latest checkpoint.
func (p *Postgres) Latest() (Checkpoint, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	h, err := readTip(ctx, p.db)
	return h.Checkpoint, err
}

// PublicKey returns the one that opens the log's checkpoints and exports.
func (p *Postgres) PublicKey() (string, error) { return p.signer.public, nil }

// LastPolicy returns the digest that any front last kept.
func (p *Postgres) LastPolicy() (digest string, err error) {
	err = p.db.QueryRowContext(context.Background(), `SELECT last_policy FROM audit_head`).Scan(&digest)
	return digest, err
}

// KeepLastPolicy keeps the digest of a front's policy for the next that starts.
func (p *Postgres) KeepLastPolicy(digest string) error {
	_, err := p.db.ExecContext(context.Background(), `UPDATE audit_head SET last_policy = $1`, digest)
	return err
}

// Close commits what waits. It also tries to seal it and to store the checkpoint, which any other front would do too.
func (p *Postgres) Close() error {
	p.stopTending()
	p.tending.Wait()
	if err := p.queue.Close(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if _, err := p.seal(ctx); err == nil {
		_ = p.storeCheckpoint(ctx)
	}
	return nil
}
