package gateway

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"strconv"
	"sync"
)

const (
	outboxSize = 64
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
	ctx    context.Context
	end    context.CancelCauseFunc
	outbox chan []byte

	mu     sync.Mutex // guards the fields below
	lastID int64
	// awaited are our requests, and served theirs.
	awaited map[string]chan Message
	served  map[string]context.CancelCauseFunc
}

func newPeer(ctx context.Context) *peer {
	p := &peer{outbox: make(chan []byte, outboxSize), awaited: map[string]chan Message{}, served: map[string]context.CancelCauseFunc{}}
	p.ctx, p.end = context.WithCancelCause(ctx)
	return p
}

func (p *peer) send(ctx context.Context, m Message) error {
	select {
	case p.outbox <- m.Encode():
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-p.ctx.Done():
		return context.Cause(p.ctx)
	}
}

// notify waits only for room, and for no longer than the conversation lasts.
func (p *peer) notify(method string, params jsontext.Value) {
	_ = p.send(p.ctx, Message{Method: method, Params: params})
}

// offer drops a notification if the other side does not read.
func (p *peer) offer(method string, params jsontext.Value) {
	select {
	case p.outbox <- Message{Method: method, Params: params}.Encode():
	default:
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
			_ = p.send(ctx, response)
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
