package gateway

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

const howToAllow = "the operator can set it to allow or ask"

var logLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// requestKind returns the key that a request to the client has in the policy and in the client's capabilities.
func requestKind(method string) string {
	return map[string]string{"sampling/createMessage": "sampling", "elicitation/create": "elicitation", "roots/list": "roots"}[method]
}

// answer takes a server's request to the client, if the rules allow it.
func (s *server) answer(ctx context.Context, method string, raw jsontext.Value) Message {
	kind := requestKind(method)
	if kind == "" {
		return Failure(codeNoMethod, "caisson: the gateway does not pass on %.100q", method)
	}
	if err := s.pace.Wait(ctx); err != nil {
		return Failure(codeRefused, "caisson: %v", err)
	}
	deny := func(rule, reason string) Message {
		return Failure(codeRefused, "caisson: %v", s.denyRequest(method, rule, reason))
	}
	rules, err := s.Host.Rules()
	if err != nil {
		return deny("mcp.servers", err.Error())
	}
	if err := s.count(rules, 1, len(raw)); err != nil {
		return Failure(codeRefused, "caisson: %s is denied by %s: %v", method, rules.Key("per_minute"), err)
	}
	ruling := rules.Requests[kind]
	if ruling.Verdict == policy.MCPDeny {
		return deny(ruling.Rule, howToAllow)
	}
	select {
	case <-s.session.greeted:
	default:
		return Failure(CodeInvalidRequest, "caisson: no client has come yet")
	}
	if s.session.hello.Capabilities[kind] == nil {
		return Failure(codeNoMethod, "caisson: the client does not offer %s", kind)
	}
	params := objectOf(raw)
	// To the client all servers are one, so this would show one of them what the others have said.
	delete(params, "includeContext")
	delete(params, "task")
	if kind == "elicitation" && s.prefix != "" {
		params["message"] = encode(fmt.Sprintf("%s asks: %s", s.Name, text(params["message"])))
	}
	screened, err := s.Host.Screen(ctx, encode(params), method)
	if err != nil {
		return deny("the output guard", err.Error())
	}
	if err := s.permit(ctx, ruling, method, screened); err != nil {
		return Failure(codeRefused, "caisson: %v", err)
	}
	var response Message
	if s.session.sessionless.Load() {
		response, err = s.askWithinCall(ctx, method, screened)
	} else {
		response, err = s.session.client.call(ctx, method, screened)
	}
	if err != nil {
		return Failure(codeRefused, "caisson: the client gave no answer: %v", err)
	}
	return response
}

func (s *server) denyRequest(method, rule, reason string) error {
	_ = s.Host.Record("mcp.denied", map[string]any{"method": method, "rule": rule, "reason": reason}) // it is refused either way
	return fmt.Errorf("%s is denied by %s: %s", method, rule, reason)
}

// permit returns nil once a request may go to the client, and has been recorded.
func (s *server) permit(ctx context.Context, ruling policy.Ruling, method string, screened jsontext.Value) error {
	switch kind := requestKind(method); ruling.Verdict {
	case policy.MCPDeny:
		return s.denyRequest(method, ruling.Rule, howToAllow)
	case policy.MCPAsk:
		s.tell("its request for %s waits for \"caisson approvals\"", kind)
		err := s.Host.Ask(ctx, Question{
			Rule: ruling.Rule, Summary: fmt.Sprintf("a request for %s by the MCP server %s", kind, s.Name), Scope: method, Head: method + "\n", Body: indented(screened),
		})
		if err != nil {
			return s.denyRequest(method, ruling.Rule, "it needs a person's approval, and "+err.Error())
		}
	}
	return s.Host.Record("mcp.request", map[string]any{"method": method, "arguments": scrubbed(screened)})
}

// elicits reports whether a response is the error that has a client send its user to a URL, as elicitation/create would.
func elicits(response Message) bool {
	if response.Error == nil {
		return false
	}
	code, _ := strconv.ParseFloat(string(Field(response.Error, "code")), 64) // JavaScript reads -32042.0 as the same
	return code == codeVisitURL
}

// hear takes a server's notification. It runs in the order of the server's messages, so none is overtaken by a later answer.
func (s *server) hear(l *link, method string, raw jsontext.Value) {
	params := objectOf(raw)
	if meta := objectOf(params["_meta"]); meta[metaSubscription] != nil {
		delete(meta, metaSubscription)
		params["_meta"] = encode(meta)
	}
	switch method {
	case "notifications/tools/list_changed":
		s.toolsChanged(l)
		return
	case "notifications/resources/list_changed":
		s.mu.Lock()
		s.reached.fresh = false
		s.mu.Unlock()
	case "notifications/progress":
		if !l.progressed(params["progressToken"]) && !s.hasTaskToken(params["progressToken"]) {
			return
		}
	case "notifications/message":
		if level := l.logLevel.Load(); level != nil && slices.Index(logLevels, text(params["level"])) < slices.Index(logLevels, *level) {
			return
		}
		if s.session.sessionless.Load() && !s.wantsLog(text(params["level"])) {
			return
		}
		if s.prefix != "" {
			params["logger"] = encode(strings.TrimSuffix(s.Name+"/"+text(params["logger"]), "/"))
		}
	case "notifications/resources/updated":
		if params["uri"] = s.subscribedAs(text(params["uri"])); params["uri"] == nil {
			return
		}
	case "notifications/tasks/status":
		if s.session.taskOwner(text(params["taskId"])) != s {
			return
		}
	default:
		if !strings.HasPrefix(method, "notifications/") || strings.HasPrefix(method, "notifications/subscriptions/") {
			return
		}
	}
	rules, err := s.Host.Rules()
	if err != nil {
		return
	}
	if len(params) == 0 {
		s.session.notify(method, nil)
	} else if screened, err := s.Host.Screen(l.ctx, encode(params), method); err == nil && s.count(rules, 0, len(raw)) == nil {
		s.session.notify(method, screened)
	}
}
