// Package sink sends the audit log to places outside the data directory.
//
// The log itself is the queue. Each sink has a cursor on disk, which moves only
// once the sink has the records, so each record arrives at least once and in order.
package sink

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	maxBatchRecords = 512
	maxBatchBytes   = 1 << 20
	sendTimeout     = 20 * time.Second

	idlePause  = time.Second
	leastPause = 100 * time.Millisecond
	mostPause  = 30 * time.Second
)

// Network is how sinks are reached. Neither is called before there is something to send.
type Network struct {
	HTTP func() *http.Client
	TLS  func(serverName string) *tls.Config
}

// message is a record or a checkpoint.
type message struct {
	// event is a record's, and of a checkpoint has only an action and a time.
	event audit.Stored
	// json is what every kind of sink is sent.
	json []byte
}

const checkpointAction = "audit.checkpoint"

func checkpointMessage(checkpoint audit.Checkpoint) message {
	encoded, _ := json.Marshal(checkpoint) // it is plain data
	return message{audit.Stored{Action: checkpointAction, Time: time.Now(), Index: -1}, encoded}
}

func recordMessage(event audit.Stored) message {
	encoded := event.Envelope()
	if event.Flaw != "" {
		event.Action, event.Time = "audit."+string(event.Flaw), time.Now()
	}
	return message{event, encoded}
}

// sender returns nil only once the sink has all of a batch. Its errors hold no URL, which is often a credential.
type sender func(ctx context.Context, batch []message) error

// Set is the sinks of a policy, each with a goroutine that keeps it up to date.
type Set struct {
	log     *audit.Recorder
	sinks   []*shipper
	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex // guards the fields below, and each shipper's status and tries
	// changed is closed and replaced after each try.
	changed chan struct{}
}

// Status is how a sink is doing.
type Status struct {
	Kind string `json:"kind"`
	// Delivered is the index of the first record that it lacks.
	Delivered int64 `json:"delivered"`
	// Error is why the last try failed.
	Error string `json:"error,omitempty"`
}

type shipper struct {
	policy.Sink
	send sender
	// cursor is the path of its files, without their extension.
	cursor string
	hurry  chan struct{}

	status Status
	tries  int
}

// Start starts sending.
func Start(log *audit.Recorder, sinks []policy.Sink, network Network, logger *slog.Logger) (*Set, error) {
	set := &Set{log: log, changed: make(chan struct{})}
	for i, config := range sinks {
		// A cursor belongs to a destination, since processes with other policies share the folder.
		name := fmt.Sprintf("sink-%s-%.8x", config.Kind, sha256.Sum256([]byte(config.Target)))
		s := &shipper{Sink: config, cursor: filepath.Join(log.Dir(), name), hurry: make(chan struct{}, 1)}
		var err error
		switch config.Kind {
		case policy.FileSink:
			if config.MakeFolder {
				if err := os.MkdirAll(filepath.Dir(config.Target), 0o750); err != nil {
					logger.Warn("the folder of an audit sink cannot be made", "error", err)
				}
			}
			s.send, err = toFile(config.Target, log.Dir())
		case policy.SyslogSink:
			s.send, err = toSyslog(config.Target, network)
		default:
			s.send, err = toOTLP(config, network)
		}
		if err != nil {
			return nil, fmt.Errorf("audit.sinks, number %d: %w", i+1, err)
		}
		s.status = Status{Kind: config.Kind, Delivered: s.readCursor()}
		set.sinks = append(set.sinks, s)
	}
	ctx, stop := context.WithCancel(context.Background())
	set.stop = stop
	for i, s := range set.sinks {
		set.running.Go(func() { set.keepUp(ctx, s, logger.With("sink", i+1, "kind", s.Kind)) })
	}
	return set, nil
}

func (set *Set) keepUp(ctx context.Context, s *shipper, logger *slog.Logger) {
	for retry := leastPause; ctx.Err() == nil; {
		next, err := set.ship(ctx, s)
		if ctx.Err() != nil {
			return
		}
		pause := idlePause
		switch was := set.report(s, next.delivered, err); {
		case err != nil:
			if pause, retry = retry, min(2*retry, mostPause); was != err.Error() {
				logger.Warn("an audit sink is not taking records, which wait in the log", "error", err)
			}
			// However many callers hurry it, a sink that is down is not hammered.
			sleep(ctx, leastPause, nil)
		case was != "":
			logger.Info("an audit sink is taking records again")
			fallthrough
		default:
			if retry = leastPause; next.busy {
				pause = leastPause
			}
		}
		if err != nil || !next.more {
			sleep(ctx, pause, s.hurry)
		}
	}
}

func sleep(ctx context.Context, pause time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(pause):
	}
}

func (set *Set) report(s *shipper, delivered int64, err error) (was string) {
	set.mu.Lock()
	defer set.mu.Unlock()
	was, s.status, s.tries = s.status.Error, Status{Kind: s.Kind, Delivered: delivered}, s.tries+1
	if err != nil {
		s.status.Error = err.Error()
	}
	close(set.changed)
	set.changed = make(chan struct{})
	return was
}

type progress struct {
	delivered int64
	// more is set if another batch is ready, and busy if another process is sending it.
	more, busy bool
}

// ship sends one batch. The last of what is sealed ends with the checkpoint that covers it.
func (set *Set) ship(ctx context.Context, s *shipper) (p progress, err error) {
	p.delivered = s.readCursor()
	checkpoint, err := set.log.Latest()
	if err != nil || p.delivered == checkpoint.Size {
		return p, err
	}
	lock := flock.New(s.cursor+".lock", flock.SetPermissions(0o600))
	if locked, err := lock.TryLock(); !locked {
		return progress{delivered: p.delivered, busy: true}, err
	}
	defer lock.Close()
	p.delivered = s.readCursor()
	if checkpoint, err = set.log.Latest(); err != nil || p.delivered == checkpoint.Size {
		return p, err
	}
	if p.delivered > checkpoint.Size {
		p.delivered = 0 // the log has been put back to an earlier state, so what the sink has is of another history
	}

	var batch []message
	next, size := checkpoint.Size, 0
	_, err = set.log.Read(ctx, audit.Query{From: p.delivered, Sealed: true, Flawed: true}, func(event audit.Stored) bool {
		if size += len(event.Line); event.Index >= next || len(batch) == maxBatchRecords || len(batch) > 0 && size > maxBatchBytes {
			next = min(next, event.Index)
			return false
		}
		batch = append(batch, recordMessage(event))
		return true
	})
	if err != nil {
		return p, err
	}
	if next == checkpoint.Size {
		batch = append(batch, checkpointMessage(checkpoint))
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	if err = s.send(ctx, batch); err == nil {
		err = s.writeCursor(next)
	}
	if err != nil {
		return p, err
	}
	return progress{delivered: next, more: next < checkpoint.Size}, nil
}

type cursor struct {
	Version int   `json:"v"`
	Next    int64 `json:"next"`
}

// readCursor starts over if it cannot be read: a record twice is better than none.
func (s *shipper) readCursor() int64 {
	var at cursor
	if encoded, err := os.ReadFile(s.cursor + ".json"); err != nil || json.Unmarshal(encoded, &at) != nil || at.Version != 1 {
		return 0
	}
	return max(at.Next, 0)
}

func (s *shipper) writeCursor(next int64) error {
	encoded, _ := json.Marshal(cursor{1, next}) // it is plain data
	return renameio.WriteFile(s.cursor+".json", encoded, 0o600, renameio.WithTempDir(filepath.Dir(s.cursor)))
}

// Statuses returns each sink's, in the policy's order.
func (set *Set) Statuses() []Status {
	set.mu.Lock()
	defer set.mu.Unlock()
	all := []Status{}
	for _, s := range set.sinks {
		all = append(all, s.status)
	}
	return all
}

// Delivered returns the index before which every sink has every record.
func (set *Set) Delivered() int64 {
	least := int64(math.MaxInt64)
	for _, status := range set.Statuses() {
		least = min(least, status.Delivered)
	}
	return least
}

// Confirmed is Delivered among the sinks that confirm.
func (set *Set) Confirmed() int64 {
	least := int64(math.MaxInt64)
	for i, status := range set.Statuses() {
		if set.sinks[i].Confirms() {
			least = min(least, status.Delivered)
		}
	}
	return least
}

// Hurry ends the pause before each sink's next try.
func (set *Set) Hurry() {
	for _, s := range set.sinks {
		select {
		case s.hurry <- struct{}{}:
		default:
		}
	}
}

// Await returns when every sink that confirms has the records before an index.
func (set *Set) Await(ctx context.Context, end int64) error {
	return set.until(ctx, func(s *shipper) bool { return !s.Confirms() || s.status.Delivered >= end })
}

func (set *Set) until(ctx context.Context, done func(*shipper) bool) error {
	for set.Hurry(); ; {
		set.mu.Lock()
		all, changed := true, set.changed
		for _, s := range set.sinks {
			all = all && done(s)
		}
		set.mu.Unlock()
		if all {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Close gives each sink that is not failing until ctx ends to catch up, and says if any has not.
func (set *Set) Close(ctx context.Context) error {
	defer set.running.Wait()
	defer set.stop()
	if len(set.sinks) == 0 {
		return nil
	}
	checkpoint, err := set.log.Seal(ctx)
	if err == nil {
		tries := map[*shipper]int{}
		set.mu.Lock()
		for _, s := range set.sinks {
			tries[s] = s.tries
		}
		set.mu.Unlock()
		err = set.until(ctx, func(s *shipper) bool {
			return s.status.Delivered >= checkpoint.Size || s.status.Error != "" && s.tries > tries[s]
		})
	}
	if err != nil || set.Delivered() < checkpoint.Size {
		return errors.New("an audit sink lacks the latest records, and will get them from the next run or server with this policy")
	}
	return nil
}
