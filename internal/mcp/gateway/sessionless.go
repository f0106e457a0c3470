package gateway

import (
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"errors"
	"slices"
	"strings"
	"time"
)

const (
	// discoverWait is short, since a client that probes takes silence for an older server.
	discoverWait = 3 * time.Second
	// parkedFor is how long a call waits for the client to come back with its input.
	parkedFor = 10 * time.Minute
)

// exchange is one call of a sessionless client. A server cannot send such a client a request: the call is answered
// with it, and the client calls again with the input. The server's own call stays open meanwhile.
type exchange struct {
	method, name string
	logLevel     string
	ctx          context.Context
	cancel       context.CancelCauseFunc
	done         chan Message
	asks         chan *ask

	// These are set while it is parked.
	asked  *ask
	expiry *time.Timer
}

type ask struct {
	request Message
	answer  chan Message
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange {
	x, _ := ctx.Value(exchangeKey{}).(*exchange)
	return x
}

// listener is a subscriptions/listen that is open.
type listener struct {
	id     jsontext.Value
	wanted object
	uris   []string
}

func (s *Session) respondSessionless(ctx context.Context, request Message, version string, params object) Message {
	meta := objectOf(params["_meta"])
	if version != Sessionless {
		return Message{Error: encode(map[string]any{
			"code": codeNoVersion, "message": "caisson: that revision of MCP is not spoken", "data": map[string]any{"supported": Versions, "requested": version},
		})}
	}
	if meta[metaCapabilities].Kind() != '{' {
		return Failure(codeInvalidParams, "caisson: _meta needs %s", metaCapabilities)
	}
	s.sessionless.Store(!s.initialized.Load())
	s.greet(hello{withSession, objectOf(meta[metaCapabilities]), meta[metaClient]})
	var response Message
	switch method := request.Method; method {
	case "server/discover":
		select {
		case <-s.waited:
		case <-time.After(discoverWait):
		case <-ctx.Done():
		}
		result := s.describe()
		result["supportedVersions"] = Versions
		response = success(result)
	case "subscriptions/listen":
		return s.listen(ctx, request.ID, objectOf(params["notifications"]))
	case "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe":
		return Failure(codeNoMethod, "caisson: the revision %s has no %s", Sessionless, method)
	case "tools/call", "prompts/get", "resources/read":
		response = s.exchange(ctx, method, text(meta[metaLogLevel]), params)
	default:
		response = s.route(ctx, method, params)
	}
	if response.Error != nil {
		if fields := objectOf(response.Error); string(fields["code"]) == string(encode(codeNoResource)) {
			fields["code"] = encode(codeInvalidParams)
			response.Error = encode(fields)
		}
		return response
	}
	result := objectOf(response.Result)
	if meta = objectOf(result["_meta"]); result["inputRequests"] == nil {
		result["resultType"] = encode("complete")
		if request.Method == "server/discover" || request.Method == "resources/read" || strings.HasSuffix(request.Method, "/list") {
			// A tool may be held back at any moment, and no answer is for another client.
			result["ttlMs"], result["cacheScope"] = encode(0), encode("private")
		}
	}
	meta[metaServer] = ownInfo(s.options.Version)
	result["_meta"] = encode(meta)
	return success(result)
}

func (s *Session) exchange(ctx context.Context, method, logLevel string, params object) Message {
	name := text(params["name"]) + text(params["uri"])
	var x *exchange
	if state := text(params["requestState"]); state != "" {
		s.mu.Lock()
		if x = s.parked[state]; x != nil && x.method == method && x.name == name {
			delete(s.parked, state)
		} else {
			x = nil
		}
		s.mu.Unlock()
		if x == nil {
			return Failure(codeInvalidParams, "caisson: that requestState is not this call's, or has expired")
		}
		x.expiry.Stop()
		if given := Field(params["inputResponses"], "input"); given != nil {
			x.asked.answer <- Message{Result: given}
		} else {
			x.asked.answer <- Failure(codeRefused, "caisson: the client gave no input")
		}
	} else {
		x = &exchange{method: method, name: name, logLevel: logLevel, done: make(chan Message, 1), asks: make(chan *ask)}
		x.ctx, x.cancel = context.WithCancelCause(context.WithValue(s.client.ctx, exchangeKey{}, x))
		delete(params, "inputResponses")
		s.work.Go(func() { x.done <- s.route(x.ctx, method, params) })
	}
	select {
	case response := <-x.done:
		x.cancel(nil)
		return response
	case <-ctx.Done():
		x.cancel(context.Cause(ctx))
		return Failure(codeRefused, "caisson: %v", context.Cause(ctx))
	case x.asked = <-x.asks:
	}
	state := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.parked) >= maxServed {
		x.cancel(errTooMany)
		return Failure(codeRefused, "caisson: too many calls wait for input")
	}
	s.parked[state] = x
	x.expiry = time.AfterFunc(parkedFor, func() {
		x.cancel(errCancelled)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.parked, state)
	})
	asked := object{"method": encode(x.asked.request.Method), "params": x.asked.request.Params}
	return success(map[string]any{"resultType": "input_required", "requestState": state, "inputRequests": map[string]object{"input": asked}})
}

// attend makes a call the one that the server's requests and logs belong to, until leave is called.
func (s *server) attend(ctx context.Context, l *link, x *exchange) (leave func()) {
	if level := l.logLevel.Load(); x.logLevel != "" && (level == nil || slices.Index(logLevels, x.logLevel) < slices.Index(logLevels, *level)) {
		s.setLogLevel(ctx, l, x.logLevel)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open = append(s.open, x)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.open = slices.DeleteFunc(s.open, func(other *exchange) bool { return other == x })
	}
}

func (s *server) wantsLog(level string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.open, func(x *exchange) bool {
		return x.logLevel != "" && slices.Index(logLevels, level) >= slices.Index(logLevels, x.logLevel)
	})
}

// askWithinCall has an open call carry a request. A server with a session does not say which one it belongs to.
func (s *server) askWithinCall(ctx context.Context, method string, params jsontext.Value) (Message, error) {
	a := &ask{Message{Method: method, Params: params}, make(chan Message, 1)}
	for asks := chan *ask(nil); ; {
		x := exchangeOf(ctx)
		s.mu.Lock()
		if open := slices.DeleteFunc(slices.Clone(s.open), func(x *exchange) bool { return x.ctx.Err() != nil }); x == nil && len(open) > 0 {
			x = open[len(open)-1]
		}
		s.mu.Unlock()
		if x == nil {
			return Message{}, errors.New("it can only be asked during a call")
		}
		for asks = x.asks; x.ctx.Err() == nil; {
			select {
			case asks <- a:
				asks = nil
			case response := <-a.answer:
				return response, nil
			case <-x.ctx.Done():
			case <-ctx.Done():
				return Message{}, context.Cause(ctx)
			}
		}
		if asks == nil || ctx.Err() != nil {
			return Message{}, context.Cause(x.ctx)
		}
	}
}

func (s *Session) listen(ctx context.Context, id jsontext.Value, wanted object) Message {
	l := &listener{id: id, wanted: wanted}
	for _, uri := range itemsOf(wanted["resourceSubscriptions"]) {
		if s.route(ctx, "resources/subscribe", object{"uri": uri}).Error == nil {
			l.uris = append(l.uris, text(uri))
		}
	}
	if wanted["resourceSubscriptions"] != nil {
		wanted["resourceSubscriptions"] = encode(l.uris)
	}
	s.client.notify("notifications/subscriptions/acknowledged", encode(object{"notifications": encode(wanted), "_meta": encode(object{metaSubscription: id})}))
	s.mu.Lock()
	s.listeners[l] = true
	s.mu.Unlock()
	<-ctx.Done()
	s.mu.Lock()
	delete(s.listeners, l)
	unwanted := slices.Clone(l.uris)
	for other := range s.listeners {
		unwanted = slices.DeleteFunc(unwanted, func(uri string) bool { return slices.Contains(other.uris, uri) })
	}
	s.mu.Unlock()
	for _, uri := range unwanted {
		s.route(s.client.ctx, "resources/unsubscribe", object{"uri": encode(uri)})
	}
	return success(object{})
}

func (s *Session) notifyListeners(method string, raw jsontext.Value) {
	if method == "notifications/progress" || method == "notifications/message" {
		s.client.notify(method, raw)
		return
	}
	params := objectOf(raw)
	kind := strings.TrimSuffix(strings.TrimPrefix(method, "notifications/"), "/list_changed")
	var ids []jsontext.Value
	s.mu.Lock()
	for l := range s.listeners {
		isBelow := func(uri string) bool { return strings.HasPrefix(text(params["uri"]), uri) }
		if string(l.wanted[kind+"ListChanged"]) == "true" || method == "notifications/resources/updated" && slices.ContainsFunc(l.uris, isBelow) {
			ids = append(ids, l.id)
		}
	}
	s.mu.Unlock()
	for _, id := range ids {
		meta := objectOf(params["_meta"])
		meta[metaSubscription] = id
		params["_meta"] = encode(meta)
		s.client.notify(method, encode(params))
	}
}
