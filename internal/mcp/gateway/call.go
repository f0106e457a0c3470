package gateway

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/alert"
	"github.com/caisson-sandbox/caisson/internal/mcp/config"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

var errNoTool = errors.New("there is no such tool")

// refusal is a tool's result, since a model reads those and not errors of the protocol.
func refusal(format string, args ...any) Message {
	words := "caisson: " + fmt.Sprintf(format, args...)
	return success(map[string]any{"content": []map[string]string{{"type": "text", "text": words}}, "isError": true})
}

func (s *server) callTool(ctx context.Context, exposed string, params object) Message {
	deny := func(rule, reason string) Message {
		_ = s.Host.Record("mcp.denied", map[string]any{ // it is refused either way
			"method": "tools/call", "name": exposed, "arguments": scrubbed(params["arguments"]), "rule": rule, "reason": reason,
		})
		return refusal("%.200s is denied by %s: %s", exposed, rule, reason)
	}
	var approved *tool
	for {
		l, t, isHeld, err := s.findTool(ctx, exposed)
		if errors.Is(err, errNoTool) {
			deny("the server's list of tools", err.Error())
			_ = s.raise(alert.UnexpectedTool, "a client called an MCP tool that does not exist", exposed)
			return Failure(codeInvalidParams, "caisson: there is no tool %.200q", exposed)
		}
		if err != nil {
			deny("the server's state", s.screenText(ctx, err.Error()))
			return s.unavailable(ctx, "tools/call", err)
		}
		params["name"] = encode(t.name)
		switch ruling := s.ruling(t.name); {
		case ruling.Verdict == policy.MCPDeny:
			defer s.raise(alert.UnexpectedTool, "a client called an MCP tool that the policy denies", t.name) //nolint:errcheck // it is refused either way
			return deny(ruling.Rule, "do without it, or have the operator change that rule")
		case isHeld:
			s.checkTools() // the last question may have expired
			return deny("the lock file", "it is new or has changed, and is held back until a person accepts the difference")
		case t.shown == nil:
			return deny("the output guard", "its definition is withheld")
		case ruling.Verdict == policy.MCPAsk && approved != t:
			s.tell("a call of %.100q waits for \"caisson approvals\"", t.name)
			err := s.Host.Ask(ctx, Question{
				Rule: ruling.Rule, Summary: fmt.Sprintf("a call of the tool %.100q on the MCP server %s", t.name, s.Name),
				Scope: "tools/call " + string(t.definition), Head: "tools/call\n", Body: indented(encode(l.stamp(params))),
			})
			if err != nil {
				return deny(ruling.Rule, "it needs a person's approval, and "+err.Error())
			}
			approved = t
			continue // the tool may have changed during the wait
		}
		return s.forward(ctx, l, "tools/call", t.name, params)
	}
}

func (s *server) findTool(ctx context.Context, exposed string) (_ *link, _ *tool, isHeld bool, _ error) {
	l, err := s.await(ctx)
	for _, force := range []bool{false, true} { // a server may add one without a word
		if err == nil {
			err = s.refreshTools(ctx, l, force)
		}
		if err != nil {
			return nil, nil, false, err
		}
		s.mu.Lock()
		t := s.tools.byName[exposed]
		s.tools.used, isHeld = true, t != nil && t.held
		s.mu.Unlock()
		if t != nil {
			return l, t, isHeld, nil
		}
	}
	return nil, nil, false, errNoTool
}

func (s *server) unavailable(ctx context.Context, method string, cause error) Message {
	return failed(method, "the MCP server %s gave no answer: %s", s.Name, s.screenText(ctx, cause.Error()))
}

func failed(method, format string, args ...any) Message {
	if method == "tools/call" {
		return refusal(format, args...)
	}
	return Failure(codeRefused, "caisson: "+format, args...)
}

// relay forwards a request that has no rule of its own.
func (s *server) relay(ctx context.Context, method, name string, params object) Message {
	l, err := s.await(ctx)
	if err != nil {
		return s.unavailable(ctx, method, err)
	}
	return s.forward(ctx, l, method, name, params)
}

// beginCall counts a request and records it. With an error, it must not be made.
func (s *server) beginCall(method, name string, params object) (call int64, _ policy.MCPServer, _ error) {
	call = s.session.nextCall()
	details := map[string]any{"call": call, "method": method, "name": name}
	if arguments := params["arguments"]; arguments != nil {
		details["arguments"] = scrubbed(arguments)
	}
	rule := "mcp.servers"
	rules, err := s.Host.Rules()
	if err == nil {
		rule, err = rules.Key("per_minute"), s.count(rules, 1, len(params["arguments"]))
	}
	if err != nil {
		details["rule"], details["reason"] = rule, err.Error()
		_ = s.Host.Record("mcp.denied", details) // it is refused either way
		return call, rules, fmt.Errorf("the call is denied by %s: %w", rule, err)
	}
	return call, rules, s.Host.Record("mcp.call", details)
}

// forward counts a request, records it, makes it, and guards its answer. It is never made twice, since it may have had its effect.
func (s *server) forward(ctx context.Context, l *link, method, name string, params object) Message {
	call, rules, err := s.beginCall(method, name, params)
	if err != nil {
		return failed(method, "%v", err)
	}
	if x := exchangeOf(ctx); x != nil {
		defer s.attend(ctx, l, x)()
	}
	began := time.Now()
	response, err := l.request(ctx, method, params)
	size := len(response.Result) + len(response.Error)
	outcome := map[string]any{"call": call, "seconds": time.Since(began).Seconds(), "bytes": size}
	defer s.Host.Record("mcp.result", outcome) //nolint:errcheck // it has happened
	if err != nil {
		outcome["error"] = err.Error()
		return s.unavailable(ctx, method, err)
	}
	if response.Error != nil {
		outcome["error"] = fmt.Sprintf("the server answered with the code %.20s", Field(response.Error, "code"))
	}
	if denials := s.Host.Denials(began); len(denials) > 0 {
		s.tell("%s", strings.Join(denials, "; "))
		response = withDenials(response, denials)
	}
	if err = s.count(rules, 0, size); err == nil {
		response, err = s.screen(ctx, method, response)
	}
	if err == nil && elicits(response) {
		err = s.permit(ctx, rules.Requests["elicitation"], "elicitation/create", response.Error)
	}
	if err != nil {
		outcome["error"] = err.Error()
		return failed(method, "the answer of the MCP server %s is withheld: %v", s.Name, err)
	}
	s.noteResult(l, params, response.Result)
	return response
}

// withDenials adds to a tool's failure what the network refused meanwhile, of which the server knows only "fetch failed".
func withDenials(response Message, denials []string) Message {
	result := objectOf(response.Result)
	if string(result["isError"]) != "true" {
		return response
	}
	added := map[string]string{"type": "text", "text": "caisson: " + strings.Join(denials, "\ncaisson: ")}
	result["content"] = encode(append(itemsOf(result["content"]), encode(added)))
	return success(result)
}

// meter counts a server's traffic by the minute.
type meter struct {
	since        time.Time
	calls, bytes int
}

// count returns an error if the traffic must not pass.
func (s *server) count(rules policy.MCPServer, calls, bytes int) error {
	s.mu.Lock()
	if time.Since(s.meter.since) >= time.Minute {
		s.meter = meter{since: time.Now()}
	}
	before := s.meter
	s.meter.calls, s.meter.bytes = before.calls+calls, before.bytes+bytes
	s.mu.Unlock()
	crosses := func(had, more, bound int) bool { return bound > 0 && had <= bound && had+more > bound }
	var err error
	if crosses(before.calls, calls, rules.AlertCalls) || crosses(before.calls, calls, rules.MaxCalls) {
		err = s.raise(alert.ToolVolume, fmt.Sprintf("an MCP server had more than %d calls in a minute", before.calls), "calls")
	}
	if err == nil && crosses(before.bytes, bytes, int(rules.AlertBytes)) {
		err = s.raise(alert.ToolVolume, fmt.Sprintf("an MCP server moved more than %v in a minute", rules.AlertBytes), "bytes")
	}
	if err == nil && calls > 0 && rules.MaxCalls > 0 && before.calls >= rules.MaxCalls {
		err = fmt.Errorf("the server has had its %d calls of this minute; try again in %d s", rules.MaxCalls, 1+int((time.Minute-time.Since(before.since)).Seconds()))
	}
	return err
}

func indented(value jsontext.Value) jsontext.Value {
	const most = 64 << 10 // indenting what is deeply nested takes quadratic room
	if pretty := value.Clone(); len(value) <= most && pretty.Indent(jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true)) == nil && len(pretty) < 4*most {
		return pretty
	}
	return value
}

// scrubbed returns arguments for the audit log, without the values whose names say that they are credentials.
// The log itself masks those that it knows by their form.
func scrubbed(arguments jsontext.Value) string {
	var out strings.Builder
	decoder := jsontext.NewDecoder(strings.NewReader(string(arguments)), jsontext.AllowInvalidUTF8(true))
	copied := 0
	for {
		token, err := decoder.ReadToken()
		if err != nil {
			return out.String() + string(arguments[copied:])
		}
		if kind, length := decoder.StackIndex(decoder.StackDepth()); kind == '{' && length%2 == 1 && config.IsCredentialName(token.String()) {
			value, _ := decoder.ReadValue() // the next token fails as well
			end := int(decoder.InputOffset())
			out.Write(arguments[copied : end-len(value)])
			out.WriteString(`"[masked: by its name]"`)
			copied = end
		}
	}
}
