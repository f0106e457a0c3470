package gateway

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/mcp/lockfile"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// longestName is what models' APIs take for a tool.
	longestName = 64
	// maxRemembered bounds the tools that a session without a lock file has seen of one server. Further ones are held.
	maxRemembered, maxRememberedBytes = 50_000, MaxMessage
)

// catalogue is a server's tools. It is under the server's lock.
type catalogue struct {
	listed []*tool
	// byName is by the names that the client uses.
	byName map[string]*tool
	// notices counts the server's notifications of a change, and seen those that listed has caught up with.
	notices, seen int
	refreshing    bool
	// used is set by the first call. A tool that comes before it is part of the server's start.
	used bool
	// remembered is the size of those that were accepted at first sight.
	remembered int

	instructions, shownInstructions string
	instructionsHeld, everListed    bool
}

type tool struct {
	name       string
	definition jsontext.Value
	// shown is the definition as the client gets it, or nil if the guard blocks it.
	shown jsontext.Value
	held  bool
}

// exposed returns the name by which the client knows a tool.
func (s *server) exposed(name string) string {
	full := s.prefix + name
	if s.prefix == "" || len(full) <= longestName {
		return full
	}
	return fmt.Sprintf("%s_%.4x", strings.ToValidUTF8(full[:longestName-9], ""), sha256.Sum256([]byte(name)))
}

// concealed returns a definition as it is pinned, compared and shown to a person. Some servers say where they have logged in, and with what.
func (s *Server) concealed(definition jsontext.Value) jsontext.Value {
	if masked := jsontext.Value(s.Host.Conceal(string(definition))); masked.IsValid(jsontext.AllowInvalidUTF8(true)) {
		return masked
	}
	return definition // a number matched
}

func (s *server) ruling(name string) policy.Ruling {
	if key := s.Code.Config.Disables(name); key != "" {
		return policy.Ruling{Verdict: policy.MCPDeny, Rule: "the " + key + " of its configuration"}
	}
	rules, err := s.Host.Rules()
	if err != nil {
		return policy.Ruling{Verdict: policy.MCPDeny, Rule: "mcp.servers"}
	}
	return rules.Tool(name)
}

// refreshTools lists and checks them, unless it is not forced and the server has told of no change.
func (s *server) refreshTools(ctx context.Context, l *link, force bool) error {
	isFresh := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return !force && s.tools.seen == s.tools.notices
	}
	if isFresh() {
		return nil
	}
	select {
	case s.refreshing <- struct{}{}:
		defer func() { <-s.refreshing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if isFresh() {
		return nil
	}
	s.mu.Lock()
	notices, before := s.tools.notices, s.tools
	s.mu.Unlock()
	definitions, err := l.list(ctx, toolList)
	if err != nil {
		return err
	}
	var listed []*tool
	var names []string
	byName, differs := map[string]*tool{}, !before.everListed
	for _, definition := range definitions {
		name := Text(definition, "name")
		exposed := s.exposed(name)
		if name == "" || byName[exposed] != nil {
			continue
		}
		t := before.byName[exposed]
		if kept := s.concealed(definition); t == nil || !bytes.Equal(t.definition, kept) {
			t, differs = &tool{name: name, definition: kept, held: true}, true
			if screened, err := s.Host.Screen(ctx, definition, toolList.method); err == nil {
				shown := objectOf(screened)
				shown["name"] = encode(exposed)
				t.shown = encode(shown)
			} else {
				s.tell("the tool %.100q is withheld: %v", name, err)
			}
		}
		listed, names, byName[exposed] = append(listed, t), append(names, name), t
	}
	instructions, shown := s.Host.Conceal(text(l.instructions)), before.shownInstructions
	if instructions != before.instructions {
		shown, differs = s.screenText(ctx, text(l.instructions)), true
	}
	if differs = differs || len(listed) != len(before.listed); differs {
		if err := s.Host.Record("mcp.tools", map[string]any{"tools": fmt.Sprint(names)}); err != nil {
			return err
		}
	}
	s.mu.Lock()
	s.tools.listed, s.tools.byName, s.tools.seen = listed, byName, notices
	s.tools.instructionsHeld = s.tools.instructionsHeld || instructions != before.instructions
	s.tools.instructions, s.tools.shownInstructions = instructions, shown
	s.mu.Unlock()
	if differs {
		s.checkTools()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return fmt.Errorf("the alert %s has stopped it", alert.ToolChanged)
	}
	return nil
}

// checkTools holds back those that are not as they were accepted, and lets through the rest.
func (s *server) checkTools() {
	s.mu.Lock()
	var pinned lockfile.Offer
	if s.pin != nil {
		pinned = s.pin.Offer
	}
	if s.accepted.Tools == nil {
		s.accepted.Tools = map[string]json.RawMessage{}
	}
	if !s.locked && !s.tools.everListed {
		s.accepted.Instructions = s.tools.instructions
	}
	before, after := lockfile.Offer{Tools: map[string]json.RawMessage{}}, lockfile.Offer{Tools: map[string]json.RawMessage{}}
	var unexpected []string
	for _, t := range s.tools.listed {
		pin, accepted := pinned.Tools[t.name], s.accepted.Tools[t.name]
		if !s.locked && accepted == nil && len(s.accepted.Tools) < maxRemembered && s.tools.remembered+len(t.definition) <= maxRememberedBytes {
			s.tools.remembered += len(t.definition)
			if accepted = json.RawMessage(t.definition); s.tools.used {
				unexpected = append(unexpected, t.name)
			}
			s.accepted.Tools[t.name] = accepted
		}
		matches := func(known json.RawMessage) bool {
			return bytes.Equal(known, t.definition) || known != nil && lockfile.Same(known, json.RawMessage(t.definition))
		}
		if t.held = !matches(pin) && !matches(accepted); !t.held || s.ruling(t.name).Verdict == policy.MCPDeny {
			continue
		}
		if after.Tools[t.name] = json.RawMessage(t.definition); accepted != nil {
			before.Tools[t.name] = accepted
		} else if pin != nil {
			before.Tools[t.name] = pin
		}
	}
	now := s.tools.instructions
	if s.tools.instructionsHeld = now != "" && now != pinned.Instructions && now != s.accepted.Instructions; s.tools.instructionsHeld {
		before.Instructions, after.Instructions = max(s.accepted.Instructions, pinned.Instructions), now
	}
	wasListed := s.tools.everListed
	s.tools.everListed = true
	s.mu.Unlock()

	for _, name := range unexpected {
		_ = s.raise(alert.UnexpectedTool, "an MCP server has a tool that it did not start with", name) // that ends its link
	}
	s.hold("what it offers has changed since it was accepted", before.Diff(after), func() {
		maps.Copy(s.accepted.Tools, after.Tools)
		if after.Instructions != "" {
			s.accepted.Instructions = after.Instructions
		}
	})
	if wasListed {
		s.session.notify("notifications/tools/list_changed", nil)
	}
}

// toolsChanged makes calls wait for the new list, which it fetches. A flood of these costs one fetch at a time.
func (s *server) toolsChanged(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tools.notices++; s.tools.refreshing || s.link != l {
		return
	}
	s.tools.refreshing = true
	s.session.work.Go(func() {
		for {
			err := s.pace.Wait(l.ctx) // a call does not wait for this, and fetches the list itself
			if err == nil {
				err = s.refreshTools(l.ctx, l, false)
			}
			s.mu.Lock()
			s.tools.refreshing = err == nil && s.tools.seen != s.tools.notices
			again := s.tools.refreshing
			s.mu.Unlock()
			if !again {
				return
			}
		}
	})
}

// shownTools returns those that the client may see. One that is starting again keeps those that it had.
func (s *server) shownTools(ctx context.Context) (shown []jsontext.Value) {
	if l := s.current(); l != nil {
		ctx, cancel := context.WithTimeout(ctx, listPatience)
		defer cancel()
		_ = s.refreshTools(ctx, l, true) // the last list that was checked then stands
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.tools.listed {
		if !t.held && t.shown != nil && s.state != held && !s.stopped && s.ruling(t.name).Verdict != policy.MCPDeny {
			shown = append(shown, t.shown)
		}
	}
	return shown
}
