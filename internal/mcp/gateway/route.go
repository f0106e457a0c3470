package gateway

import (
	"context"
	"encoding/json/jsontext"
	"slices"
	"strings"
)

// route answers a request of a client that has been greeted.
func (s *Session) route(ctx context.Context, method string, params object) Message {
	if method != "tools/call" && method != "prompts/get" { // these wait for their own server only
		select {
		case <-s.waited:
		case <-ctx.Done():
			return Failure(codeRefused, "caisson: %v", context.Cause(ctx))
		}
	}
	if strings.HasSuffix(method, "/list") && text(params["cursor"]) != "" {
		return Failure(codeInvalidParams, "caisson: the gateway's lists have one page, and no cursor")
	}
	switch method {
	case "initialize":
		if problems := s.problems(); problems != "" {
			return Failure(CodeInternal, "caisson: no MCP server could be started:\n%s", problems)
		}
		result := s.describe()
		result["protocolVersion"], result["serverInfo"] = s.hello.Version, ownInfo(s.options.Version)
		return success(result)
	case toolList.method:
		return success(map[string]any{"tools": slices.Concat(each(s, func(one *server) []jsontext.Value { return one.shownTools(ctx) })...)})
	case promptList.method:
		return s.list(ctx, promptList)
	case resourceList.method:
		return s.list(ctx, resourceList)
	case templateList.method:
		return s.list(ctx, templateList)
	case "tools/call", "prompts/get":
		return s.routeByName(ctx, method, params)
	case "resources/read":
		return s.readResource(ctx, params)
	case "resources/subscribe", "resources/unsubscribe":
		return s.subscribe(ctx, method, params)
	case "completion/complete":
		return s.complete(ctx, params)
	case "logging/setLevel":
		return s.setLogLevel(ctx, text(params["level"]))
	case "tasks/get", "tasks/result", "tasks/cancel":
		if one := s.taskOwner(text(params["taskId"])); one != nil {
			return one.relay(ctx, method, text(params["taskId"]), params)
		}
		return Failure(codeInvalidParams, "caisson: no one server has that task")
	case "tasks/list":
		lists := each(s, func(one *server) []object { return one.fetch(ctx, listKind{method, "tasks", "tasks", "taskId"}) })
		return success(map[string]any{"tasks": slices.Concat(lists...)})
	}
	// No rule could say what it does.
	return Failure(codeNoMethod, "caisson: the gateway does not pass on %.100q", method)
}

// named returns the server of a tool or a prompt, or nil.
func (s *Session) named(name string) *server {
	for _, one := range s.servers {
		if strings.HasPrefix(name, one.prefix) && name != "" {
			return one
		}
	}
	return nil
}

func (s *Session) routeByName(ctx context.Context, method string, params object) Message {
	name := text(params["name"])
	one := s.named(name)
	switch {
	case one == nil:
		if method == "tools/call" {
			s.options.Stray(name, scrubbed(params["arguments"]))
		}
		return Failure(codeInvalidParams, "caisson: there is no %s %.200q: each name starts with its server's, as in %sNAME",
			strings.TrimSuffix(method[:strings.Index(method, "/")], "s"), name, s.servers[0].prefix)
	case method == "tools/call":
		return one.callTool(ctx, name, params)
	}
	name = strings.TrimPrefix(name, one.prefix)
	params["name"] = encode(name)
	return one.relay(ctx, method, name, params)
}

func (s *Session) complete(ctx context.Context, params object) Message {
	ref := objectOf(params["ref"])
	key, name := "name", text(ref["name"])
	one, refused := s.named(name), Failure(codeInvalidParams, "caisson: there is no prompt %.200q", name)
	if text(ref["type"]) == "ref/resource" {
		key = "uri"
		one, name, refused = s.locate(ctx, text(ref["uri"]))
	} else if one != nil {
		name = strings.TrimPrefix(name, one.prefix)
	}
	if one == nil {
		return refused
	}
	if l := one.current(); l == nil || l.offers["completions"] == nil && l.said.Version > "2024-11-05" {
		return success(map[string]any{"completion": map[string][]string{"values": {}}})
	}
	ref[key] = encode(name)
	params["ref"] = encode(ref)
	return one.relay(ctx, "completion/complete", name, params)
}

func (s *Session) setLogLevel(ctx context.Context, level string) Message {
	if !slices.Contains(logLevels, level) {
		return Failure(codeInvalidParams, "caisson: the level is one of %s", strings.Join(logLevels, ", "))
	}
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	each(s, func(one *server) bool {
		one.mu.Lock()
		one.logLevel = level
		l := one.link
		one.mu.Unlock()
		if l != nil {
			one.setLogLevel(ctx, l, level)
		}
		return true
	})
	return success(object{})
}
