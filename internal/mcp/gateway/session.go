package gateway

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// separator parts a server's name from a tool's. No prefix holds it, so no server can make another's names.
	separator     = "__"
	longestPrefix = 24
	defaultWait   = 20 * time.Second
)

// Session is one client's. It is a Conn: Write takes the client's messages, and Read gives those for it.
type Session struct {
	options Options
	servers []*server
	client  *peer
	work    sync.WaitGroup
	// entry is shared by the calls that add work, so that Close can wait for all.
	entry   sync.RWMutex
	closing sync.Once
	calls   atomic.Int64

	// greeted is closed once hello is set.
	greeted  chan struct{}
	greeting sync.Once
	hello    hello
	// waited is closed when requests wait for the servers' first start no more. Until then the client has listed nothing.
	waited chan struct{}
	// The first is set once the client may be sent notifications.
	initialized, sessionless atomic.Bool

	mu sync.Mutex // guards the fields below, which are for a sessionless client
	// parked are the calls that wait for its input.
	parked    map[string]*exchange
	listeners map[*listener]bool
}

// Open starts the servers, which are greeted once the client has said what it can do.
func Open(options Options) *Session {
	s := &Session{
		options: options, client: newPeer(context.Background()), greeted: make(chan struct{}), waited: make(chan struct{}),
		parked: map[string]*exchange{}, listeners: map[*listener]bool{},
	}
	taken := map[string]bool{}
	for _, given := range options.Servers {
		one := &server{
			Server: given, session: s, refreshing: make(chan struct{}, 1), changed: make(chan struct{}), subscriptions: map[string]string{},
			pace: rate.NewLimiter(unaskedPerSecond, unaskedBurst), reached: resourceIndex{linked: map[string]bool{}, tasks: map[string]string{}},
		}
		if len(options.Servers) > 1 {
			one.prefix = prefixOf(given.Name, taken)
		}
		if options.Lock != nil {
			one.setLock(options.Lock)
		}
		s.servers = append(s.servers, one)
	}
	for _, one := range s.servers {
		if one.Problem != "" {
			one.tell("%s", one.Problem)
			one.enter(down, nil, one.Problem)
		} else {
			s.work.Go(func() { one.keep(s.client.ctx) })
		}
	}
	return s
}

func prefixOf(name string, taken map[string]bool) string {
	words := strings.FieldsFunc(name, func(r rune) bool {
		return r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
	base := cmp.Or(strings.Join(words, "_"), "server")
	base = strings.TrimSuffix(base[:min(len(base), longestPrefix)], "_")
	prefix := base
	for n := 2; taken[prefix]; n++ {
		prefix = fmt.Sprint(base, "_", n)
	}
	taken[prefix] = true
	return prefix + separator
}

func ownInfo(version string) jsontext.Value {
	return encode(map[string]string{"name": "caisson-gateway", "version": cmp.Or(version, "unknown")})
}

func (s *Session) nextCall() int64 { return s.calls.Add(1) }

// SetLock checks every server again, against a lock file that has changed.
func (s *Session) SetLock(lock *lockfile.Lock) {
	s.entry.RLock()
	defer s.entry.RUnlock()
	for _, one := range s.servers {
		if s.client.ctx.Err() == nil {
			one.setLock(lock)
		}
	}
}

// HasOwnLock reports whether the session's caller may give it another lock file.
func (s *Session) HasOwnLock() bool { return s.options.OwnLock }

// Read returns the next message for the client, or io.EOF once the session is closed.
func (s *Session) Read() ([]byte, error) {
	select {
	case line := <-s.client.outbox:
		return s.client.taken(line), nil
	case <-s.client.ctx.Done():
	}
	select {
	case line := <-s.client.outbox:
		return s.client.taken(line), nil
	default:
		return nil, io.EOF
	}
}

// Drain closes the session once every request has been answered, or after so long.
func (s *Session) Drain(patience time.Duration) {
	defer s.Close()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && s.client.ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		s.mu.Lock()
		endless := len(s.listeners)
		s.mu.Unlock()
		s.client.mu.Lock()
		// A request to the client will get no answer any more.
		done := len(s.client.served) <= endless || len(s.client.awaited) > 0
		s.client.mu.Unlock()
		if done {
			return
		}
	}
}

// Close returns when the servers and their sandboxes have ended.
func (s *Session) Close() error {
	s.closing.Do(func() {
		s.client.end(io.EOF)
		s.entry.Lock()
		defer s.entry.Unlock()
		if s.work.Wait(); s.options.Closed != nil {
			s.options.Closed()
		}
	})
	return nil
}

// Write takes a message of the client's. A bad one is answered, and does not end the session.
func (s *Session) Write(line []byte) error {
	s.entry.RLock()
	defer s.entry.RUnlock()
	if s.client.ctx.Err() != nil {
		return io.ErrClosedPipe
	}
	switch m, err := Parse(line); {
	case err != nil && m.Method == "" && m.ID != nil && s.client.awaits(m.ID):
		s.client.settle(Failure(CodeInternal, "caisson: the client's answer is malformed").To(m.ID))
	case err != nil && !jsontext.Value(line).IsValid(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)):
		return s.client.send(s.client.ctx, Failure(CodeParse, "caisson: the message is not JSON").To(nil))
	case err != nil:
		return s.client.send(s.client.ctx, Failure(CodeInvalidRequest, "caisson: it is not one JSON-RPC 2.0 message, or has a name twice").To(m.ID))
	case m.IsRequest():
		params := objectOf(m.Params)
		// Here and not in the goroutine, since a script sends its next request without waiting.
		if m.Method == "initialize" {
			s.greet(hello{text(params["protocolVersion"]), objectOf(params["capabilities"]), params["clientInfo"]})
		}
		s.client.serve(&s.work, m, func(ctx context.Context) Message { return s.respond(ctx, m, params) })
	case m.Method == "":
		s.client.settle(m)
	default:
		s.hear(m)
	}
	return nil
}

func (s *Session) greet(said hello) {
	s.greeting.Do(func() {
		if said.Version == Sessionless || !slices.Contains(Versions, said.Version) {
			said.Version = withSession
		}
		if said.Client.Kind() != '{' {
			said.Client = ownInfo(s.options.Version)
		}
		s.hello = said
		close(s.greeted)
		s.work.Go(func() {
			defer close(s.waited)
			ctx, cancel := context.WithTimeout(s.client.ctx, cmp.Or(s.options.Wait, defaultWait))
			defer cancel()
			for _, one := range s.servers {
				_, _ = one.await(ctx) // it is announced if it comes later
			}
		})
	})
}

func (s *Session) hear(m Message) {
	switch m.Method {
	case "notifications/cancelled":
		s.client.cancel(m.Params)
	case "notifications/initialized":
		s.initialized.Store(true)
	case "notifications/roots/list_changed":
		for _, one := range s.servers {
			if l := one.current(); l != nil && one.Rules.Requests["roots"].Verdict != policy.MCPDeny && !l.isSessionless() {
				l.offer(m.Method, nil)
			}
		}
	default:
		// With more servers, it could tell one what was meant for another.
		if l := s.servers[0].current(); len(s.servers) == 1 && l != nil && strings.HasPrefix(m.Method, "notifications/") {
			l.offer(m.Method, m.Params)
		}
	}
}

// notify sends the client a notification, if it can take that one.
func (s *Session) notify(method string, params jsontext.Value) {
	switch {
	case s.sessionless.Load():
		s.notifyListeners(method, params)
	case s.initialized.Load() || method == "notifications/progress":
		s.client.notify(method, params)
	}
}

// announce tells of a server that has come or gone since the client could first list.
func (s *Session) announce() {
	select {
	case <-s.waited:
		for _, kind := range []string{"tools", "prompts", "resources"} {
			s.notify("notifications/"+kind+"/list_changed", nil)
		}
	default:
	}
}

func (s *Session) respond(ctx context.Context, request Message, params object) Message {
	for key := range params {
		// Some servers take names in any letter case, and would act on a field that no rule has seen.
		for _, known := range []string{"name", "arguments", "uri"} {
			if key != known && strings.EqualFold(key, known) {
				return Failure(codeInvalidParams, "caisson: the field %q must be spelled %q", key, known)
			}
		}
	}
	if version := Text(params["_meta"], metaVersion); version != "" && request.Method != "initialize" && !slices.Contains(Versions[1:], version) {
		return s.respondSessionless(ctx, request, version, params)
	}
	if request.Method == "ping" {
		return success(object{})
	}
	select {
	case <-s.greeted:
	default:
		return Failure(CodeInvalidRequest, "caisson: send initialize first")
	}
	if request.Method == "initialize" {
		s.sessionless.Store(false)
	}
	return s.route(ctx, request.Method, params)
}

// describe is the answer to the handshake, less the revision.
func (s *Session) describe() map[string]any {
	changing := map[string]bool{"listChanged": true}
	capabilities := map[string]any{
		"tools": changing, "prompts": changing, "resources": map[string]bool{"listChanged": true, "subscribe": true},
		"logging": object{}, "completions": object{},
	}
	var parts []string
	for _, one := range s.servers {
		one.mu.Lock()
		said := one.Note
		if !one.tools.instructionsHeld && one.state == running {
			said = strings.TrimSpace(one.tools.shownInstructions + "\n\n" + one.Note)
		}
		switch one.state {
		case held:
			said = "It is not available: " + one.problem + "."
		case down:
			said = "It could not be started. The gateway's log says why."
		}
		if one.link != nil && one.link.offers["tasks"] != nil && !s.sessionless.Load() {
			capabilities["tasks"] = objectOf([]byte(`{"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}`))
		}
		one.mu.Unlock()
		if said != "" && one.prefix != "" {
			said = fmt.Sprintf("# The server %s, whose tools and prompts start with %s\n\n%s", one.Name, one.prefix, said)
		}
		if said != "" {
			parts = append(parts, said)
		}
	}
	described := map[string]any{"capabilities": capabilities}
	if parts != nil {
		described["instructions"] = strings.Join(parts, "\n\n")
	}
	return described
}

// problems returns why no server works, or "" if one does or may yet.
func (s *Session) problems() string {
	var all []string
	for _, one := range s.servers {
		one.mu.Lock()
		if one.state == down {
			all = append(all, one.Name+": "+one.problem)
		}
		one.mu.Unlock()
	}
	if len(all) < len(s.servers) {
		return ""
	}
	return strings.Join(all, "\n")
}
