package gateway

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

const (
	outboxSize, outboxBytes = 64, 2 * MaxMessage
	// maxUnsent bounds the answers that wait for room in the outbox. A small one is always kept.
	maxUnsent, smallAnswer = 4 * MaxMessage, 4 << 10
	// maxServed bounds the requests of one side that are open at once.
	maxServed = 256
)

var (
	errCancelled = errors.New("it was cancelled")
	errTooMany   = errors.New("too many requests are open, or one with this id is")
)

// peer is the gateway's end of a JSON-RPC conversation, with the client or with one server.
type peer struct {
	// ctx ends with the conversation, and its cause says why.
	ctx context.Context
	end context.CancelCauseFunc
	// Each line in the outbox holds its weight of room, until it is taken.
	outbox chan []byte
	room   *semaphore.Weighted
	unsent atomic.Int64

	mu     sync.Mutex // guards the fields below
	lastID int64
	// awaited are our requests, and served theirs.
	awaited map[string]chan Message
	served  map[string]context.CancelCauseFunc
}

func newPeer(ctx context.Context) *peer {
	p := &peer{outbox: make(chan []byte, outboxSize), awaited: map[string]chan Message{}, served: map[string]context.CancelCauseFunc{}}
	p.room = semaphore.NewWeighted(outboxBytes)
	p.ctx, p.end = context.WithCancelCause(ctx)
	return p
}

// weight lets a merged list that is larger than the outbox pass by itself.
func weight(size int) int64 { return int64(min(size, outboxBytes)) }

// taken frees the room of a line that has left the outbox, or never entered it.
func (p *peer) taken(line []byte) []byte {
	p.room.Release(weight(len(line)))
	return line
}

func (p *peer) send(ctx context.Context, m Message) error {
	line := m.Encode()
	if err := p.awaitRoom(ctx, weight(len(line))); err != nil {
		return err
	}
	select {
	case p.outbox <- line:
		return nil
	case <-ctx.Done():
		p.taken(line)
		return context.Cause(ctx)
	case <-p.ctx.Done():
		return context.Cause(p.ctx)
	}
}

func (p *peer) awaitRoom(ctx context.Context, size int64) error {
	if p.room.TryAcquire(size) {
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.ctx, func() { cancel(context.Cause(p.ctx)) })()
	if p.room.Acquire(ctx, size) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// reply sends an error in place of an answer that there is no room to keep.
func (p *peer) reply(ctx context.Context, response Message) {
	if size := weight(len(response.Result) + len(response.Error)); size > smallAnswer {
		if p.unsent.Add(size) <= maxUnsent {
			defer p.unsent.Add(-size)
		} else {
			p.unsent.Add(-size)
			response = Failure(codeRefused, "caisson: the request was carried out, but its answer is dropped, since 64MiB of earlier ones wait to be read").To(response.ID)
		}
	}
	_ = p.send(ctx, response) // it was cancelled, or the conversation has ended
}

// notify waits only for room, and for no longer than the conversation lasts.
func (p *peer) notify(method string, params jsontext.Value) {
	_ = p.send(p.ctx, Message{Method: method, Params: params})
}

// offer drops a notification if the other side does not read.
func (p *peer) offer(method string, params jsontext.Value) {
	line := Message{Method: method, Params: params}.Encode()
	if !p.room.TryAcquire(weight(len(line))) {
		return
	}
	select {
	case p.outbox <- line:
	default:
		p.taken(line)
	}
}

// call sends a request under an ID of ours, and withdraws it if ctx ends.
func (p *peer) call(ctx context.Context, method string, params jsontext.Value) (Message, error) {
	answer := make(chan Message, 1)
	p.mu.Lock()
	p.lastID++
	id := strconv.FormatInt(p.lastID, 10)
	p.awaited[id] = answer
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.awaited, id)
	}()
	if ctx.Err() != nil {
		return Message{}, context.Cause(ctx)
	}
	if err := p.send(ctx, Message{ID: jsontext.Value(id), Method: method, Params: params}); err != nil {
		return Message{}, err
	}
	select {
	case response := <-answer:
		return response, nil
	case <-p.ctx.Done():
		if len(answer) > 0 { // it answered, and then ended
			return <-answer, nil
		}
		return Message{}, context.Cause(p.ctx)
	case <-ctx.Done():
		if method != "initialize" {
			p.offer("notifications/cancelled", encode(object{"requestId": jsontext.Value(id), "reason": encode(context.Cause(ctx).Error())}))
		}
		return Message{}, context.Cause(ctx)
	}
}

// settle hands a response to its call, if that still waits.
func (p *peer) settle(response Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := Key(response.ID)
	if answer := p.awaited[id]; answer != nil {
		delete(p.awaited, id)
		answer <- Message{Result: response.Result, Error: response.Error}
	}
}

// serve answers a request in a goroutine, unless it is cancelled first.
func (p *peer) serve(work *sync.WaitGroup, request Message, answer func(context.Context) Message) {
	ctx, cancel := context.WithCancelCause(p.ctx)
	id := Key(request.ID)
	p.mu.Lock()
	admitted := len(p.served) < maxServed && p.served[id] == nil
	if admitted {
		p.served[id] = cancel
	}
	p.mu.Unlock()
	if !admitted {
		cancel(nil)
		_ = p.send(p.ctx, Failure(CodeInvalidRequest, "%v", errTooMany).To(request.ID))
		return
	}
	work.Go(func() {
		defer cancel(nil)
		response := answer(ctx).To(request.ID)
		if response.Error != nil {
			response.Result = nil
		}
		// Its ID is free before it is answered, but it counts until then, or one that never reads could pile up answers.
		p.mu.Lock()
		delete(p.served, id)
		p.lastID++
		leaving := "leaving " + strconv.FormatInt(p.lastID, 10)
		p.served[leaving] = cancel
		p.mu.Unlock()
		if ctx.Err() == nil {
			p.reply(ctx, response)
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.served, leaving)
	})
}

// cancel takes the params of notifications/cancelled.
func (p *peer) cancel(params jsontext.Value) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cancel := p.served[Key(Field(params, "requestId"))]; cancel != nil {
		cancel(errCancelled)
	}
}

func (p *peer) awaits(id jsontext.Value) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.awaited[Key(id)] != nil
}
