package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// MaxBatchBytes bounds the lines of a batch together.
	MaxBatchBytes = 2 << 20
	maxBatchLines = 1024
	// maxSentLine bounds a line of a cluster's log, as its writer sends it.
	maxSentLine = 1 << 20

	sendPatience = 5 * time.Second
	leastRetry   = 50 * time.Millisecond
	mostRetry    = time.Second
)

// Batch is lines of one writer, in order. It may be sent any number of times.
type Batch struct {
	Lines []Line `json:"lines"`
}

// Line is an event as it is recorded. Sequence numbers rise, with gaps where a record was refused.
type Line struct {
	Sequence int64           `json:"sequence"`
	Event    json.RawMessage `json:"event"`
}

// queue is the writing end of a log that is kept elsewhere. It sends one batch at a time, which starts with the oldest line
// that is not known to be stored, so the other end need only remember the highest sequence number that it has.
type queue struct {
	send    func(context.Context, Batch) error
	wake    chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex // guards the fields below
	waiting []queued
	// sequence is the last that was given out, and outageSequence that of the last record of an outage.
	sequence, outageSequence int64
	// held is how many bytes of notes wait.
	held             int
	refused, dropped int
	// failure is why the last try failed.
	failure error
	// tried is closed and replaced after each try.
	tried  chan struct{}
	closed bool
}

type queued struct {
	Line
	since time.Time
	// outcome is nil for a note.
	outcome chan error
}

func startQueue(send func(context.Context, Batch) error) *queue {
	ctx, stop := context.WithCancel(context.Background())
	q := &queue{send: send, wake: make(chan struct{}, 1), stop: stop, tried: make(chan struct{})}
	q.running.Go(func() { q.run(ctx) })
	return q
}

// Record returns once the event is committed. If it fails the action must not go ahead, though the event may be in the log.
func (q *queue) Record(event Event) error {
	line, err := event.encode(time.Now())
	if err != nil {
		return err
	}
	if len(line) > maxSentLine {
		return fmt.Errorf("the record of %s has %d bytes, and the most is %d", event.Action, len(line), maxSentLine)
	}
	outcome := make(chan error, 1)
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return os.ErrClosed
	}
	q.push(line, outcome)
	q.mu.Unlock()
	q.hurry()
	return <-outcome
}

// Note appends an event that has happened regardless, and does not wait. In an outage, whose
// error it returns, the event is written when the log works again, or else counted there as dropped.
func (q *queue) Note(event Event) error {
	line, err := event.encode(time.Now())
	if len(line) > maxSentLine {
		event.Details = Details{"omittedBytes": len(line)}
		line, err = event.encode(time.Now())
	}
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		return os.ErrClosed
	case q.held+len(line) > maxHeld || len(line) > maxSentLine:
		q.dropped++
		return errors.Join(errors.New("too much waits to be written"), q.failure)
	}
	if q.push(line, nil); q.failure == nil {
		q.hurry()
	}
	return q.failure
}

// push needs the lock.
func (q *queue) push(line []byte, outcome chan error) {
	q.sequence++
	q.waiting = append(q.waiting, queued{Line{q.sequence, line}, time.Now(), outcome})
	if outcome == nil {
		q.held += len(line)
	}
}

func (q *queue) countRefusal() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refused++
}

func (q *queue) hurry() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *queue) run(ctx context.Context) {
	for retry := leastRetry; ctx.Err() == nil; {
		var again <-chan time.Time
		switch more, err := q.try(ctx); {
		case err != nil:
			again, retry = time.After(retry), min(2*retry, mostRetry)
		case more:
			retry = leastRetry
			continue
		default:
			retry = leastRetry
		}
		select {
		case <-ctx.Done():
		case <-q.wake:
		case <-again:
		}
	}
}

// try sends all that waits, up to a batch.
func (q *queue) try(ctx context.Context) (more bool, err error) {
	q.mu.Lock()
	if len(q.waiting) == 0 {
		q.noteOutage() // which is how it learns that the outage is over
	}
	batch, size := Batch{make([]Line, 0, min(len(q.waiting), maxBatchLines))}, 0
	for _, one := range q.waiting {
		if size += len(one.Event); size > MaxBatchBytes || len(batch.Lines) == maxBatchLines {
			break
		}
		batch.Lines = append(batch.Lines, one.Line)
	}
	doomed, began := q.sequence, time.Now()
	q.mu.Unlock()
	if len(batch.Lines) == 0 {
		return false, nil
	}

	ctx, cancel := context.WithTimeout(ctx, sendPatience)
	err = q.send(ctx, batch)
	cancel()

	q.mu.Lock()
	defer q.mu.Unlock()
	close(q.tried)
	if q.failure, q.tried = err, make(chan struct{}); err != nil {
		// Records that came meanwhile get a try of their own, unless tries are slow to fail.
		if time.Since(began) > time.Second {
			doomed = q.sequence
		}
		q.refuseUpTo(doomed, err)
		return false, err
	}
	for _, one := range q.waiting[:len(batch.Lines)] {
		if one.outcome != nil {
			one.outcome <- nil
		} else {
			q.held -= len(one.Event)
		}
	}
	q.waiting = slices.Delete(q.waiting, 0, len(batch.Lines))
	q.noteOutage()
	return len(q.waiting) > 0, nil
}

// refuseUpTo fails the records that wait, and keeps the notes. It needs the lock.
func (q *queue) refuseUpTo(sequence int64, err error) {
	q.waiting = slices.DeleteFunc(q.waiting, func(one queued) bool {
		refused := one.outcome != nil && one.Sequence <= sequence
		if refused {
			one.outcome <- err
			q.refused++
		}
		return refused
	})
}

// noteOutage needs the lock.
func (q *queue) noteOutage() {
	if q.refused+q.dropped == 0 {
		return
	}
	line, _ := outageEvent(q.refused, q.dropped).encode(time.Now()) // it is plain data
	q.push(line, nil)
	q.refused, q.dropped, q.outageSequence = 0, 0, q.sequence
}

// Flush returns when all so far is committed, with the record of an outage that it has waited through.
func (q *queue) Flush(ctx context.Context) error { return q.flush(ctx, true) }

// flush gives up when a try fails, unless it is patient.
func (q *queue) flush(ctx context.Context, patient bool) error {
	q.mu.Lock()
	target := q.sequence
	q.mu.Unlock()
	if err := q.await(ctx, target, patient); err != nil {
		return err
	}
	q.mu.Lock()
	target = q.outageSequence
	q.mu.Unlock()
	return q.await(ctx, target, patient)
}

func (q *queue) await(ctx context.Context, sequence int64, patient bool) error {
	for tries := 0; ; tries++ {
		q.mu.Lock()
		done, closed, failure, tried := len(q.waiting) == 0 || q.waiting[0].Sequence > sequence, q.closed, q.failure, q.tried
		q.mu.Unlock()
		switch {
		case done:
			return nil
		case closed:
			return os.ErrClosed
		case failure != nil && !patient && tries > 0:
			return failure
		case tries == 0:
			q.hurry()
		}
		select {
		case <-tried:
		case <-ctx.Done():
			return errors.Join(ctx.Err(), failure)
		}
	}
}

// Lag returns how long the oldest line has waited to be committed, and whether the log is failing.
func (q *queue) Lag() (lag time.Duration, failing bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) > 0 {
		lag = time.Since(q.waiting[0].since)
	}
	return lag, q.failure != nil
}

// Close gives what waits a few seconds to be committed, and says how much was not.
func (q *queue) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), sendPatience)
	defer cancel()
	err := q.Flush(ctx)
	q.stop()
	q.running.Wait()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil
	}
	q.closed = true
	close(q.tried)
	if q.refuseUpTo(q.sequence, os.ErrClosed); len(q.waiting) > 0 {
		return errors.Join(fmt.Errorf("closing the audit log: %d records could not be written", len(q.waiting)+q.dropped), err)
	}
	return nil
}
