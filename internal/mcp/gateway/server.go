package gateway

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	firstPause, longestPause = 100 * time.Millisecond, 5 * time.Minute
	// A server that has run for steady starts again after the first pause.
	steady = 30 * time.Second
	// These bound its requests to the client and its new lists of tools.
	unaskedPerSecond, unaskedBurst = 2, 100
)

var errRepinned = errors.New("the lock file has changed")

type state int

const (
	// Calls wait for one that is starting, and fail at once for one that is held or down.
	starting state = iota
	running
	held
	down
)

// server is one that a session has, through all its runs.
type server struct {
	Server
	session *Session
	// prefix starts the names of its tools and prompts.
	prefix string
	// refreshing is held while its tools are listed and checked.
	refreshing chan struct{}
	// pace slows what it does unasked and is audited, so that it cannot fill the log.
	pace *rate.Limiter

	mu    sync.Mutex // guards the fields below
	state state
	// changed is closed and replaced when the state changes, or the lock.
	changed chan struct{}
	link    *link
	problem string
	// stopped is set once an alert has ended it for good.
	stopped bool

	pins
	tools   catalogue
	meter   meter
	reached resourceIndex
	// These are said again after a restart. The subscriptions lead from the server's URIs to the client's.
	logLevel      string
	subscriptions map[string]string
	stopListening context.CancelFunc
	// open are the calls of a sessionless client.
	open []*exchange
}

func (s *server) enter(next state, l *link, problem string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state, s.link, s.problem = next, l, problem
	s.wake()
}

// wake needs the lock.
func (s *server) wake() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *server) tell(format string, args ...any) {
	s.session.options.Tell(s.Name + ": " + fmt.Sprintf(format, args...))
}

// current returns its link, or nil.
func (s *server) current() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.link
}

// await returns its link once it has started, or says why it has none.
func (s *server) await(ctx context.Context) (*link, error) {
	var patience <-chan time.Time
	for {
		s.mu.Lock()
		state, l, problem, changed := s.state, s.link, s.problem, s.changed
		s.mu.Unlock()
		switch {
		case state == running && l.ctx.Err() == nil:
			return l, nil
		case state == held || state == down:
			return nil, errors.New(problem)
		case patience == nil:
			patience = time.After(s.Rules.StartTimeout)
		}
		select {
		case <-changed:
		case <-patience:
			return nil, errors.New("it is still starting")
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// keep runs the server for as long as the session lasts.
func (s *server) keep(ctx context.Context) {
	defer s.Host.Close()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		ran, err := s.run(ctx)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errRepinned) {
			s.Host.Close()
			s.enter(starting, nil, "")
			pause = firstPause / 2
			continue
		}
		problem := s.screenText(ctx, err.Error())
		s.mu.Lock()
		final := s.stopped || fault.Is(err, fault.Forbidden)
		s.mu.Unlock()
		if ran >= steady {
			pause = firstPause
		}
		_ = s.Host.Record("mcp.stop", map[string]any{"reason": problem, "restart": !final}) // it has happened
		if final {
			s.tell("%s; it is not started again", problem)
			s.enter(down, nil, problem)
			s.session.announce()
			return
		}
		s.tell("%s; starting it again in %s", problem, pause)
		if ran > 0 && pause < s.Rules.StartTimeout/2 {
			s.enter(starting, nil, "")
		} else {
			s.enter(down, nil, problem)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// run starts the server once, and returns how long it served, and why no longer.
func (s *server) run(ctx context.Context) (time.Duration, error) {
	if err := s.admit(ctx); err != nil {
		return 0, err
	}
	conn, err := s.Host.Connect(ctx)
	if err != nil {
		return 0, err
	}
	l := &link{timeout: s.Rules.Timeout, answer: s.answer, hear: s.hear}
	l.start(ctx, conn)
	select {
	case <-s.session.greeted:
	case <-l.ctx.Done():
		return 0, l.close(nil)
	}
	if err := s.introduce(l); err != nil {
		return 0, l.close(err)
	}
	began := time.Now()
	s.enter(running, l, "")
	if s.isRepinned() {
		l.end(errRepinned)
	}
	s.session.announce()
	l.watch()
	return max(time.Since(began), 1), l.close(nil)
}

// withStartTimeout bounds its handshake and its first lists.
func (s *Server) withStartTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := s.Rules.StartTimeout
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("it did not start within %s (%s)", policy.FormatDuration(limit), s.Rules.Key("start_timeout")))
}

func (s *server) introduce(l *link) error {
	ctx, cancel := s.withStartTimeout(l.ctx)
	defer cancel()
	said := s.session.hello
	said.Capabilities = allowedCapabilities(s.Rules, said.Capabilities)
	if err := l.greet(ctx, said); err != nil {
		return err
	}
	if err := s.refreshTools(ctx, l, true); err != nil {
		return err
	}
	s.mu.Lock()
	level, subscribed := s.logLevel, slices.Collect(maps.Keys(s.subscriptions))
	s.mu.Unlock()
	if level != "" {
		s.setLogLevel(ctx, l, level)
	}
	if l.isSessionless() {
		s.listen(l)
		return nil
	}
	for _, uri := range subscribed {
		_, _ = l.request(ctx, "resources/subscribe", object{"uri": encode(uri)}) // the resource may be gone
	}
	return nil
}

// allowedCapabilities keeps a server from learning of what it may not ask for, and of what the gateway does not carry.
func allowedCapabilities(rules policy.MCPServer, client object) object {
	allowed := maps.Clone(client)
	delete(allowed, "tasks")
	for kind, ruling := range rules.Requests {
		if ruling.Verdict == policy.MCPDeny {
			delete(allowed, kind)
		}
	}
	return allowed
}

func (s *server) setLogLevel(ctx context.Context, l *link, level string) {
	if l.logLevel.Store(&level); l.offers["logging"] != nil && !l.isSessionless() {
		_, _ = l.request(ctx, "logging/setLevel", object{"level": encode(level)}) // its messages are also filtered here
	}
}

// listen asks a sessionless server for its notifications, in place of any earlier request.
func (s *server) listen(l *link) {
	ctx, cancel := context.WithCancel(l.ctx)
	s.mu.Lock()
	earlier := s.stopListening
	s.stopListening = cancel
	wanted := map[string]any{
		"toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true, "resourceSubscriptions": slices.Sorted(maps.Keys(s.subscriptions)),
	}
	s.mu.Unlock()
	s.session.work.Go(func() {
		if earlier != nil {
			earlier()
		}
		for ctx.Err() == nil {
			response, _ := l.call(ctx, "subscriptions/listen", encode(l.stamp(object{"notifications": encode(wanted)})))
			if string(Field(response.Error, "code")) == fmt.Sprint(codeNoMethod) {
				return
			}
			select {
			case <-time.After(idleCheck):
			case <-ctx.Done():
			}
		}
	})
}

// raise stops the server for good if the policy says so for that alert, and then returns an error.
func (s *server) raise(kind alert.Kind, summary, subject string) error {
	if !s.Host.Alert(alert.Alert{Kind: kind, Summary: summary, Subject: s.Name + "/" + subject}) {
		return nil
	}
	err := fault.New(fault.Forbidden, "the alert %s has stopped it", kind)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped = true; s.link != nil {
		s.link.end(err)
	}
	return err
}

func (s *server) screenText(ctx context.Context, words string) string {
	screened, err := s.Host.Screen(ctx, encode(words), "error")
	if err != nil {
		return "its words are withheld: " + err.Error()
	}
	return text(screened)
}

// screen passes a response through the guard.
func (s *server) screen(ctx context.Context, method string, response Message) (_ Message, err error) {
	part := &response.Result
	if response.Error != nil {
		part, response.Result = &response.Error, nil
	}
	var screened jsontext.Value
	screened, err = s.Host.Screen(ctx, *part, method)
	*part = screened
	return response, err
}
