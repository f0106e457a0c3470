package screen

import (
	"errors"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// patience is how long output that might need more of itself to be judged waits for it.
const patience = 40 * time.Millisecond

// Output screens the messages of a command or a cell. Once one is blocked, the rest are dropped.
type Output struct {
	screen *Screen
	emit   func(wire.Message) error

	mu    sync.Mutex // is held while emit runs, and guards the fields below
	lanes []*lane
	// idle is set while something waits.
	idle *time.Timer
	// err is emit's, or a *Blocked.
	err    error
	closed bool
}

// lane is stdout, stderr or the terminal.
type lane struct {
	kind   wire.Kind
	stream *guard.Stream
	// fresh is set if the stream has had bytes since it was last told of a silence.
	fresh bool
	// batch is for the classifier, which has seen the first judged bytes of it.
	batch  []byte
	judged int
}

// Output returns one that calls emit, one call at a time, until it is closed.
func (s *Screen) Output(emit func(wire.Message) error) *Output { return &Output{screen: s, emit: emit} }

// Pass takes the guest's next message.
func (o *Output) Pass(message wire.Message) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.err != nil:
	case message.IsOutput():
		l := o.laneOf(message.Kind)
		l.fresh = true
		out, findings := l.stream.Write(message.Payload)
		o.forward(l, out, findings, false)
		if o.idle == nil && (l.stream.Holding() || o.holdsBatches()) {
			o.idle = time.AfterFunc(patience, o.onSilence)
		}
	case message.Kind == wire.KindResult || message.Kind == wire.KindRaised:
		if o.settle(); o.err == nil {
			o.passJSON(message)
		}
	default:
		o.err = o.emit(message)
	}
	if _, blocked := errors.AsType[*Blocked](o.err); blocked {
		return nil // the code runs on, and its end is still told
	}
	return o.err
}

func (o *Output) passJSON(message wire.Message) {
	switch payload, err := o.screen.JSON(message.Payload); {
	case errors.Is(err, ErrNotJSON):
		o.err = message.Unexpected()
	case err != nil:
		o.err = err
	default:
		o.err = o.emit(wire.Message{Kind: message.Kind, Payload: payload})
	}
}

func (o *Output) laneOf(kind wire.Kind) *lane {
	for _, l := range o.lanes {
		if l.kind == kind {
			return l
		}
	}
	l := &lane{kind: kind, stream: o.screen.Guard.Stream()}
	o.lanes = append(o.lanes, l)
	return l
}

func (o *Output) holdsBatches() bool {
	return o.screen.Classifier != nil && o.screen.ClassifierAction == guard.Block
}

// forward passes on what the guard has let go. With flush, the classifier is asked even about a little.
func (o *Output) forward(l *lane, out []byte, findings []guard.Finding, flush bool) {
	if err := o.screen.take(findings); o.err == nil {
		o.err = err
	}
	if o.err == nil && o.screen.Classifier != nil {
		if l.batch = append(l.batch, out...); o.holdsBatches() {
			out = nil
		}
		if len(l.batch) > l.judged && (flush || len(l.batch) >= window) {
			if o.err = o.screen.take(o.screen.classify(l.batch)); o.holdsBatches() {
				out = l.batch[l.judged:]
			}
			l.batch = append([]byte(nil), l.batch[runeBorder(l.batch, max(0, len(l.batch)-overlap)):]...)
			l.judged = len(l.batch)
		}
	}
	if o.err == nil && len(out) > 0 {
		o.err = o.emit(wire.Message{Kind: l.kind, Payload: out})
	}
}

func (o *Output) onSilence() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.idle = nil; !o.closed {
		o.settle()
	}
}

// settle lets go of what can be, such as a prompt.
func (o *Output) settle() {
	for _, l := range o.lanes {
		var out []byte
		if l.fresh {
			out = l.stream.Idle()
		}
		l.fresh = false
		o.forward(l, out, nil, o.holdsBatches())
	}
}

// Blocked returns why output is being withheld, if it is.
func (o *Output) Blocked() *Blocked {
	o.mu.Lock()
	defer o.mu.Unlock()
	blocked, _ := errors.AsType[*Blocked](o.err)
	return blocked
}

// Close passes on what was held, unless the output was cut short and may end inside a secret.
// It returns why output was withheld, if any was.
func (o *Output) Close(whole bool) *Blocked {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed = true; o.idle != nil {
		o.idle.Stop()
	}
	if !whole {
		o.settle()
	}
	for _, l := range o.lanes {
		out, findings := l.stream.Close()
		if !whole {
			out = nil
		}
		o.forward(l, out, findings, true)
	}
	o.screen.Close()
	blocked, _ := errors.AsType[*Blocked](o.err)
	return blocked
}
