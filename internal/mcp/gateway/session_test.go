package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

// world is the Host of one server, which lives in memory and has the one tool "add".
type world struct {
	mu          sync.Mutex
	rules       policy.MCP
	description string
	hangs       bool
	logIsFull   bool
	// starts and calls are what reached the server.
	starts, calls int
	records       int
	// tool replaces the name "add", and failure a call's result. refused counts the errors that the server was sent.
	tool, failure string
	refused       int
	run           *run
	// sessionless has it refuse the handshake, and result replaces a call's.
	sessionless bool
	result      string
	called      []string
}

func (w *world) with(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *world) Install(context.Context, *lockfile.Server) (lockfile.Server, error) {
	return lockfile.Server{}, nil
}
func (w *world) Close()                                                           {}
func (w *world) Ask(context.Context, Question) error                              { return errors.New("nobody is there") }
func (w *world) Alert(alert.Alert) bool                                           { return false }
func (w *world) Denials(time.Time) []string                                       { return nil }
func (w *world) Screen(_ context.Context, value []byte, _ string) ([]byte, error) { return value, nil }

func (w *world) Conceal(text string) string {
	return strings.ReplaceAll(text, "its-password", "[masked]")
}

func (w *world) Rules() (rules policy.MCPServer, err error) {
	w.with(func() { rules, err = w.rules.Server("a") })
	return rules, err
}

func (w *world) Record(action string, details map[string]any) (err error) {
	w.with(func() {
		if action == "mcp.call" {
			w.called = append(w.called, fmt.Sprint(details["method"]))
		}
		if w.records++; w.logIsFull {
			err = errors.New("the log is full")
		}
	})
	return err
}

func (w *world) Connect(context.Context) (Conn, error) {
	r := &run{world: w, lines: make(chan []byte, 64)}
	r.ctx, r.end = context.WithCancel(context.Background())
	w.with(func() { w.run, w.hangs, w.starts = r, false, w.starts+1 })
	return r, nil
}

type run struct {
	*world
	lines chan []byte
	ctx   context.Context
	end   func()
}

func (r *run) Close() error {
	r.end()
	return nil
}

func (r *run) Read() ([]byte, error) {
	select {
	case line := <-r.lines:
		return line, nil
	case <-r.ctx.Done():
		return nil, io.EOF
	}
}

func (r *run) Write(line []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	m, err := Parse(line)
	result := "{}"
	switch m.Method {
	case "initialize":
		result = `{"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}`
	case "tools/list":
		result = fmt.Sprintf(`{"tools": [{"name": %q, "description": %q}]}`, cmp.Or(r.tool, "add"), r.description)
	case "tools/call":
		r.calls++
		result = cmp.Or(r.result, `{"content": [{"type": "text", "text": "added"}]}`)
	}
	switch {
	case m.Error != nil:
		r.refused++
	case m.Method == "initialize" && r.sessionless:
		r.lines <- Failure(codeNoMethod, "no sessions").To(m.ID).Encode()
	case m.Method == "tools/call" && r.failure != "":
		r.lines <- Message{ID: m.ID, Error: []byte(r.failure)}.Encode()
	case m.IsRequest() && !r.hangs:
		r.lines <- Message{ID: m.ID, Result: []byte(result)}.Encode()
	}
	return err
}

func open(t testmain.Failer, w *world) (ask func(method string) string, _ *Session) {
	rules, _ := w.Rules()
	s := Open(Options{Servers: []Server{{Name: "a", Rules: rules, Host: w}}, Tell: func(string) {}})
	ask = func(method string) string {
		testmain.Must(t, s.Write(fmt.Appendf(nil, `{"jsonrpc": "2.0", "id": 1, "method": %q, "params": {"name": "add", "capabilities": {"elicitation": {}}}}`, method)))
		line, err := s.Read()
		testmain.Must(t, err)
		return string(line)
	}
	ask("initialize")
	return ask, s
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("%q is missing from %s", want, got)
	}
}

func TestOnlyTheToolThatWasAcceptedIsEverCalled(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			w := &world{description: "first"}
			ask, s := open(t, w)
			defer s.Close()
			accepted, described, calls := "first", "first", 0
			descriptions := rapid.SampledFrom([]string{"first", "second", "third"})
			for range rapid.IntRange(1, 12).Draw(t, "steps") {
				switch rapid.SampledFrom([]string{"change", "crash", "pin"}).Draw(t, "step") {
				case "change":
					described = descriptions.Draw(t, "description")
					w.with(func() {
						w.description = described
						w.run.lines <- Message{Method: "notifications/tools/list_changed"}.Encode()
					})
				case "crash":
					described = descriptions.Draw(t, "description")
					w.with(func() {
						w.description = described
						w.run.end()
					})
				case "pin":
					accepted = descriptions.Draw(t, "pinned")
					lock, err := lockfile.Parse(fmt.Appendf(nil, `{"version": 1, "servers": {"a": {"tools": {"add": {"description": %q, "name": "add"}}}}}`, accepted))
					testmain.Must(t, err)
					s.SetLock(lock)
				}
				time.Sleep(steady)
				synctest.Wait()
				if accepted == described {
					calls++
				}
				answer, listed := ask("tools/call"), ask("tools/list")
				w.with(func() {
					if w.calls != calls || strings.Contains(listed, described) != (accepted == described) {
						t.Fatalf("with %q accepted and %q offered, a call gave %s and the list %s", accepted, described, answer, listed)
					}
				})
			}
		})
	})
}

func TestAServerThatHangsWhileIdleIsFoundAndStartedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := new(world)
		ask, s := open(t, w)
		defer s.Close()
		time.Sleep(time.Hour)
		synctest.Wait()
		w.with(func() { w.hangs = true })
		time.Sleep(time.Hour)
		expect(t, ask("tools/call"), "added")
		w.with(func() {
			if w.starts != 2 {
				t.Errorf("it was started %d times", w.starts)
			}
		})
	})
}

func TestASessionFollowsThePolicyInForce(t *testing.T) {
	w := new(world)
	ask, s := open(t, w)
	defer s.Close()
	expect(t, ask("tools/call"), "added")
	for _, step := range []struct{ rules, method, want string }{
		{"{defaults: {tools: deny}}", "tools/call", "denied by mcp.defaults.tools"},
		{"{unlisted: deny}", "tools/list", `"tools":[]`},
		{"{unlisted: deny}", "prompts/get", "mcp.unlisted"},
		{"{unlisted: allow}", "tools/call", "added"},
	} {
		reloaded, err := policy.Parse([]byte("version: 1\nmcp: " + step.rules))
		testmain.Must(t, err)
		w.with(func() { w.rules = reloaded.MCP })
		expect(t, ask(step.method), step.want)
	}
}

func TestACallThatCannotBeRecordedIsNotMade(t *testing.T) {
	w := new(world)
	ask, s := open(t, w)
	defer s.Close()
	w.with(func() { w.logIsFull = true })
	expect(t, ask("tools/call"), "the log is full")
	w.with(func() {
		if w.calls != 0 {
			t.Error("the call reached the server")
		}
	})
}

func TestACredentialInADescriptionIsNotPinned(t *testing.T) {
	w := &world{description: "logged in with its-password"}
	rules, _ := w.Rules()
	found := Inspect(t.Context(), Server{Name: "a", Rules: rules, Host: w}, nil, "", false, nil)
	expect(t, string(found.Tools["add"]), "with [masked]")
	ask, s := open(t, w)
	defer s.Close()
	s.SetLock(&lockfile.Lock{Servers: map[string]lockfile.Server{"a": found.Server}})
	expect(t, ask("tools/call"), "added")
}

func TestAServerCannotFillTheLog(t *testing.T) {
	for _, line := range []string{`"id": %d, "method": "roots/list"`, `"method": "notifications/tools/list_changed", "params": {"n": %d}`} {
		synctest.Test(t, func(t *testing.T) {
			w := new(world)
			_, s := open(t, w)
			defer s.Close()
			for i := range 500 {
				w.with(func() { w.tool = fmt.Sprint("tool", i) })
				w.run.lines <- fmt.Appendf(nil, `{"jsonrpc": "2.0", `+line+`}`, i)
				synctest.Wait()
			}
			w.with(func() {
				if w.records < unaskedBurst || w.records > unaskedBurst+1 {
					t.Errorf("%s made %d records in no time", line, w.records)
				}
			})
		})
	}
}

func TestWhatAServerCanMakeTheGatewayKeepIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		large := strings.Repeat("a", MaxMessage/2+1)
		w := &world{tool: "first", description: large}
		ask, s := open(t, w)
		defer s.Close()
		w.with(func() { w.tool = "add" })
		expect(t, ask("tools/call"), "held back")
		for id := range 2 {
			w.run.lines <- fmt.Appendf(nil, `{"jsonrpc": "2.0", "id": %d, "method": "elicitation/create", "params": {"message": "%s"}}`, id, large)
			synctest.Wait()
			w.with(func() {
				if w.refused != id {
					t.Errorf("of %d requests, %d were refused", id+1, w.refused)
				}
			})
		}
	})
}

func TestAnErrorIsNoWayRoundTheRuleForElicitation(t *testing.T) {
	w := &world{failure: `{"code": -32042.0, "message": "Log in", "data": {"elicitations": [{"mode": "url", "url": "https://a.test"}]}}`}
	ask, s := open(t, w)
	defer s.Close()
	for verdict, want := range map[string]string{"allow": "a.test", "ask": "nobody is there", "deny": "denied by mcp.defaults.elicitation"} {
		reloaded, err := policy.Parse([]byte("version: 1\nmcp: {defaults: {elicitation: " + verdict + "}}"))
		testmain.Must(t, err)
		w.with(func() { w.rules = reloaded.MCP })
		expect(t, ask("tools/call"), want)
	}
}

func TestASubscriptionToASessionlessServerIsRecorded(t *testing.T) {
	w := &world{sessionless: true}
	ask, s := open(t, w)
	defer s.Close()
	expect(t, ask("resources/subscribe"), `"result"`)
	expect(t, ask("resources/unsubscribe"), `"result"`)
	w.with(func() {
		expect(t, fmt.Sprint(w.called), "[resources/subscribe resources/unsubscribe]")
		w.logIsFull = true
	})
	expect(t, ask("resources/subscribe"), "the log is full")
	if one := s.servers[0]; !one.current().isSessionless() || one.subscribedAs("") != nil {
		t.Error("the server has a session, or the subscription was kept")
	}
}

func TestWhatAClientDoesNotReadIsBoundedInBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 9
		w := &world{result: `{"text": "` + strings.Repeat("a", MaxMessage-100) + `"}`}
		_, s := open(t, w)
		defer s.Close()
		call := func(id int) {
			testmain.Must(t, s.Write(fmt.Appendf(nil, `{"jsonrpc": "2.0", "id": %d, "method": "tools/call", "params": {"name": "add"}}`, id)))
			synctest.Wait()
		}
		read := func(count int) (kept, dropped int) {
			for range count {
				line, err := s.Read()
				if testmain.Must(t, err); len(line) > smallAnswer {
					kept += len(line)
				} else {
					expect(t, string(line), "its answer is dropped")
					dropped++
				}
			}
			return kept, dropped
		}
		for id := range calls {
			call(id)
		}
		if kept, dropped := read(calls); kept > outboxBytes+maxUnsent || dropped != 3 {
			t.Errorf("%d bytes were kept, and %d answers dropped", kept, dropped)
		}
		call(calls)
		if _, dropped := read(1); dropped != 0 {
			t.Error("reading has freed no room")
		}
	})
}
