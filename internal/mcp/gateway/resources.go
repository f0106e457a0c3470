package gateway

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// listPatience is how long one server may hold up a list of all.
	listPatience = 10 * time.Second
	// ownScheme starts the URI of a resource that two servers have: caisson://SERVER/URI.
	ownScheme                  = "caisson://"
	maxLinks, maxSubscriptions = 10_000, 1000
)

// resourceIndex is how a URI finds its server. It is under the server's lock.
type resourceIndex struct {
	fresh  bool
	listed map[string]bool
	// starts are those of its templates, up to their first variable.
	starts []string
	// linked are the URIs that its results have held, and tasks its tasks, with their tokens for progress.
	linked map[string]bool
	tasks  map[string]string
}

// each runs a function for all servers at once, and returns the results in their order.
func each[T any](s *Session, do func(*server) T) []T {
	results := make([]T, len(s.servers))
	var all sync.WaitGroup
	for i, one := range s.servers {
		all.Go(func() { results[i] = do(one) })
	}
	all.Wait()
	return results
}

// fetch returns a list as the guard leaves it. A server that fails has none.
func (s *server) fetch(ctx context.Context, kind listKind) (items []object) {
	l := s.current()
	if _, err := s.Host.Rules(); l == nil || err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	raw, err := l.list(ctx, kind)
	var screened []byte
	if err == nil {
		screened, err = s.Host.Screen(ctx, encode(raw), kind.method)
	}
	if err != nil {
		s.tell("its %s are left out: %v", kind.field, err)
		return nil
	}
	listed, starts := map[string]bool{}, []string{}
	for _, item := range itemsOf(screened) {
		fields := objectOf(item)
		if key := text(fields[kind.key]); key != "" {
			start, _, _ := strings.Cut(key, "{")
			items, listed[key], starts = append(items, fields), true, append(starts, start)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch kind {
	case resourceList:
		s.reached.listed = listed
	case templateList:
		s.reached.starts = starts
	}
	return items
}

// list merges one of the lists other than that of tools.
func (s *Session) list(ctx context.Context, kind listKind) Message {
	lists := each(s, func(one *server) []object { return one.fetch(ctx, kind) })
	holders := map[string]map[int]bool{}
	for i, items := range lists {
		for _, item := range items {
			key := text(item[kind.key])
			if holders[key] == nil {
				holders[key] = map[int]bool{}
			}
			holders[key][i] = true
		}
	}
	merged := []object{}
	for i, items := range lists {
		for _, item := range items {
			switch one, key := s.servers[i], text(item[kind.key]); {
			case kind == promptList:
				item["name"] = encode(one.prefix + key)
			case one.prefix != "" && (len(holders[key]) > 1 || strings.HasPrefix(key, ownScheme)):
				item[kind.key] = encode(one.wrap(key))
			}
			merged = append(merged, item)
		}
	}
	return success(map[string]any{kind.field: merged})
}

func (s *server) wrap(uri string) string {
	return ownScheme + strings.TrimSuffix(s.prefix, separator) + "/" + uri
}

// claim says how surely a URI, or a template, is the server's: not at all if it is zero.
func (s *server) claim(ctx context.Context, uri string, refetch bool) int {
	s.mu.Lock()
	stale := !s.reached.fresh || refetch
	s.reached.fresh = true
	s.mu.Unlock()
	if stale {
		s.fetch(ctx, resourceList)
		s.fetch(ctx, templateList)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.reached.listed[uri]:
		return 3
	case slices.ContainsFunc(s.reached.starts, func(start string) bool { return start != "" && strings.HasPrefix(uri, start) }):
		return 2
	case s.reached.linked[uri]:
		return 1
	}
	return 0
}

// locate returns the server of a URI, and the URI as that server has it. Where two could have it, neither gets it,
// so that no server can answer in another's place.
func (s *Session) locate(ctx context.Context, uri string) (*server, string, Message) {
	if len(s.servers) == 1 {
		return s.servers[0], uri, Message{}
	}
	var offering []*server
	for _, one := range s.servers {
		if own, wrapped := strings.CutPrefix(uri, one.wrap("")); wrapped {
			return one, own, Message{}
		}
		if l := one.current(); l != nil && l.offers["resources"] != nil {
			offering = append(offering, one)
		}
	}
	if len(offering) == 1 {
		return offering[0], uri, Message{}
	}
	for _, refetch := range []bool{false, true} {
		claims := each(s, func(one *server) int { return one.claim(ctx, uri, refetch) })
		var found *server
		var forms []string
		for i, claim := range claims {
			if claim > 0 && claim == slices.Max(claims) {
				found, forms = s.servers[i], append(forms, s.servers[i].wrap(uri))
			}
		}
		if len(forms) == 1 {
			return found, uri, Message{}
		}
		if len(forms) > 1 {
			return nil, "", Failure(codeInvalidParams, "caisson: more than one server has that resource: ask for %.2000s", strings.Join(forms, " or "))
		}
	}
	return nil, "", Failure(codeNoResource, "caisson: no server has the resource %.500q", uri)
}

func (s *Session) readResource(ctx context.Context, params object) Message {
	asked := text(params["uri"])
	one, uri, refused := s.locate(ctx, asked)
	if one == nil {
		return refused
	}
	params["uri"] = encode(uri)
	response := one.relay(ctx, "resources/read", uri, params)
	if uri == asked || response.Error != nil {
		return response
	}
	result := objectOf(response.Result)
	contents := itemsOf(result["contents"])
	for i, content := range contents {
		fields := objectOf(content)
		fields["uri"] = encode(one.wrap(text(fields["uri"])))
		contents[i] = encode(fields)
	}
	result["contents"] = encode(contents)
	return success(result)
}

func (s *Session) subscribe(ctx context.Context, method string, params object) Message {
	asked := text(params["uri"])
	one, uri, refused := s.locate(ctx, asked)
	if one == nil {
		return refused
	}
	l, err := one.await(ctx)
	if err != nil {
		return one.unavailable(ctx, method, err)
	}
	one.mu.Lock()
	full := len(one.subscriptions) >= maxSubscriptions
	if method == "resources/unsubscribe" {
		delete(one.subscriptions, uri)
	} else if !full {
		one.subscriptions[uri] = asked // first, since an update may come before the answer
	}
	one.mu.Unlock()
	var response Message
	switch params["uri"] = encode(uri); {
	case full && method == "resources/subscribe":
		return Failure(codeRefused, "caisson: a server has at most %d subscriptions", maxSubscriptions)
	case l.isSessionless():
		response = one.resubscribe(l, method, uri)
	default:
		response = one.forward(ctx, l, method, uri, params)
	}
	if response.Error != nil {
		one.mu.Lock()
		defer one.mu.Unlock()
		delete(one.subscriptions, uri)
	}
	return response
}

// resubscribe stands in for forward with a sessionless server, which takes all its subscriptions in one request.
func (s *server) resubscribe(l *link, method, uri string) Message {
	call, _, err := s.beginCall(method, uri, nil)
	if err != nil {
		return failed(method, "%v", err)
	}
	s.listen(l)
	_ = s.Host.Record("mcp.result", map[string]any{"call": call}) // it has happened
	return success(object{})
}

// subscribedAs returns the client's form of a URI that is subscribed to or lies below one, and else nil.
func (s *server) subscribedAs(uri string) jsontext.Value {
	s.mu.Lock()
	defer s.mu.Unlock()
	if asked, exact := s.subscriptions[uri]; exact {
		return encode(asked)
	}
	for own, asked := range s.subscriptions {
		if below, isBelow := strings.CutPrefix(uri, own); isBelow {
			return encode(asked + below)
		}
	}
	return nil
}

// noteResult remembers what a later request may name: a task, or a resource that no list has.
func (s *server) noteResult(l *link, params object, result jsontext.Value) {
	var uris []string
	if s.prefix != "" && l.offers["resources"] != nil && bytes.Contains(result, []byte(`"uri"`)) {
		for _, content := range itemsOf(Field(result, "content")) {
			uris = append(uris, Text(content, "uri")+Text(content, "resource", "uri"))
		}
	}
	var task string
	if params["task"] != nil {
		task = Text(result, "task", "taskId")
	}
	if uris == nil && task == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.reached.linked)+len(s.reached.tasks) >= maxLinks {
		clear(s.reached.linked)
	}
	for _, uri := range uris[:min(len(uris), maxLinks)] {
		if len(uri) <= 4096 {
			s.reached.linked[uri] = true
		}
	}
	if task != "" && len(task) <= 4096 && len(s.reached.tasks) < maxLinks {
		s.reached.tasks[task] = Key(Field(params["_meta"], "progressToken"))
	}
}

func (s *server) hasTaskToken(token jsontext.Value) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return token != nil && slices.Contains(slices.Collect(maps.Values(s.reached.tasks)), Key(token))
}

// taskOwner returns the one server that has a task, or nil.
func (s *Session) taskOwner(id string) (owner *server) {
	for _, one := range s.servers {
		one.mu.Lock()
		_, has := one.reached.tasks[id]
		one.mu.Unlock()
		if has && owner != nil {
			return nil
		}
		if has || len(s.servers) == 1 {
			owner = one
		}
	}
	return owner
}
