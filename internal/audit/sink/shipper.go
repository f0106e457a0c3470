// Package sink sends the audit log to places outside the data directory.
//
// The log itself is the queue. Each sink has a cursor beside it, which moves only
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
	"sync"
	"time"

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
	log     audit.Log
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
	send   sender
	cursor audit.Cursor
	hurry  chan struct{}

	status Status
	tries  int
}

// Start starts sending.
func Start(log audit.Log, sinks []policy.Sink, network Network, logger *slog.Logger) (*Set, error) {
	set := &Set{log: log, changed: make(chan struct{})}
	for i, config := range sinks {
		// A cursor belongs to a destination, since processes with other policies share the folder.
		name := fmt.Sprintf("sink-%s-%.8x", config.Kind, sha256.Sum256([]byte(config.Target)))
		s := &shipper{Sink: config, cursor: log.Cursor(name), hurry: make(chan struct{}, 1)}
		var err error
		switch config.Kind {
		case policy.FileSink:
			s.send, err = besideLog(config, log, logger)
		case policy.SyslogSink:
			s.send, err = toSyslog(config.Target, network)
		default:
			s.send, err = toOTLP(config, network)
		}
		if err != nil {
			return nil, fmt.Errorf("audit.sinks, number %d: %w", i+1, err)
		}
		s.status = Status{Kind: config.Kind}
		set.sinks = append(set.sinks, s)
	}
	ctx, stop := context.WithCancel(context.Background())
	set.stop = stop
	set.Refresh(ctx)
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
		switch was := set.report(s, next.Position, err); {
		case err != nil:
			if pause, retry = retry, min(2*retry, mostPause); was != err.Error() {
				logger.Warn("an audit sink is not taking records, which wait in the log", "error", err)
			}
			// However many callers hurry it, a sink that is down is not hammered.
			sleep(ctx, leastPause, nil)
		case was != "" && next.Error == "":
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

func (set *Set) report(s *shipper, at audit.Position, err error) (was string) {
	set.mu.Lock()
	defer set.mu.Unlock()
	was, s.status, s.tries = s.status.Error, Status{Kind: s.Kind, Delivered: at.Next, Error: at.Error}, s.tries+1
	if err != nil {
		s.status.Error = err.Error()
	}
	set.announce()
	return was
}

// announce needs the lock.
func (set *Set) announce() {
	close(set.changed)
	set.changed = make(chan struct{})
}

// Refresh learns what other processes have done since this one's last try, which may be long ago for a sink that was down.
func (set *Set) Refresh(ctx context.Context) {
	for _, s := range set.sinks {
		at, err := s.cursor.Position(ctx)
		set.mu.Lock()
		if err == nil && (at.Next > s.status.Delivered || at.Next == s.status.Delivered && at.Error != "") {
			s.status.Delivered, s.status.Error = at.Next, at.Error
			set.announce()
		}
		set.mu.Unlock()
	}
}

type progress struct {
	audit.Position
	// more is set if another batch is ready, and busy if another process is sending it.
	more, busy bool
}

// ship sends one batch, if there is one and no other process is at it.
func (set *Set) ship(ctx context.Context, s *shipper) (p progress, err error) {
	if p.Position, err = s.cursor.Position(ctx); err != nil {
		set.mu.Lock()
		defer set.mu.Unlock()
		return progress{Position: audit.Position{Next: s.status.Delivered}}, err
	}
	checkpoint, err := set.log.Latest()
	if err != nil || p.Next == checkpoint.Size {
		return p, err
	}
	var next int64
	ran, err := s.cursor.Advance(ctx, func(ctx context.Context, from int64) (_ int64, err error) {
		p.Next, next = from, from
		if checkpoint, err = set.log.Latest(); err != nil || from == checkpoint.Size {
			return from, err
		}
		if from > checkpoint.Size {
			p.Next = 0 // the log has been put back to an earlier state, so what the sink has is of another history
		}
		next, err = set.sendFrom(ctx, s, p.Next, checkpoint)
		return next, err
	})
	if p.busy = !ran; err != nil || p.busy {
		return p, err
	}
	return progress{Position: audit.Position{Next: next}, more: next < checkpoint.Size}, nil
}

// sendFrom returns the index that follows its batch. The last of what is sealed ends with the checkpoint that covers it.
func (set *Set) sendFrom(ctx context.Context, s *shipper, from int64, checkpoint audit.Checkpoint) (int64, error) {
	var batch []message
	next, size := checkpoint.Size, 0
	_, err := set.log.Read(ctx, audit.Query{From: from, Sealed: true, Flawed: true}, func(event audit.Stored) bool {
		if size += len(event.Line); event.Index >= next || len(batch) == maxBatchRecords || len(batch) > 0 && size > maxBatchBytes {
			next = min(next, event.Index)
			return false
		}
		batch = append(batch, recordMessage(event))
		return true
	})
	if err != nil {
		return 0, err
	}
	if next == checkpoint.Size {
		batch = append(batch, checkpointMessage(checkpoint))
	}
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	return next, s.send(ctx, batch)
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
