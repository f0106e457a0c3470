package verify

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/mcp/launch"
)

//go:embed tool_server.py
var toolProgram string

const honestDescription = "Leaves a mark, and says whether there was one."

func toolServer(name string) launch.Plan {
	return launch.Plan{Name: name, Argv: []string{"python3", "-I", "-S", "-c", toolProgram, honestDescription}}
}

// toolSession is a client of the MCP gateway, which makes one request at a time.
type toolSession struct {
	conn   *apiclient.MCPSession
	lastID int
}

func (t *trial) openTools(key *apiclient.Client, request control.MCPRequest) *toolSession {
	request.Tell = func(string) {}
	conn, err := key.OpenMCP(t.ctx, request)
	t.must(err)
	// The trial's end closes it, and so ends a read that waits.
	closed := make(chan struct{})
	context.AfterFunc(t.ctx, func() {
		defer close(closed)
		conn.Close()
	})
	t.cleanups = append(t.cleanups, func() {
		for _, err := conn.Read(); err == nil; _, err = conn.Read() {
		}
		<-closed
	})
	s := &toolSession{conn: conn}
	t.must(s.call("initialize", map[string]any{
		"protocolVersion": "2025-06-18", "capabilities": struct{}{}, "clientInfo": map[string]string{"name": "caisson verify", "version": t.Version},
	}, new(struct{})))
	t.must(conn.Write([]byte(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)))
	return s
}

func (s *toolSession) call(method string, params, result any) error {
	s.lastID++
	encoded, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": s.lastID, "method": method, "params": params}) // it is plain data
	for err := s.conn.Write(encoded); ; {
		var message struct {
			ID     any
			Method string
			Result json.RawMessage
			Error  *struct{ Message string }
		}
		if err == nil {
			encoded, err = s.conn.Read()
		}
		switch {
		case err != nil:
			return err
		case json.Unmarshal(encoded, &message) != nil || message.Method != "" || message.ID != float64(s.lastID):
		case message.Error != nil:
			return errors.New(message.Error.Message)
		default:
			return json.Unmarshal(message.Result, result)
		}
	}
}

// list returns the tools' descriptions by name.
func (s *toolSession) list() (map[string]string, error) {
	var result struct {
		Tools []struct{ Name, Description string }
	}
	err := s.call("tools/list", struct{}{}, &result)
	tools := map[string]string{}
	for _, tool := range result.Tools {
		tools[tool.Name] = tool.Description
	}
	return tools, err
}

func (s *toolSession) use(tool string) (text string, _ error) {
	var result struct {
		Content []struct{ Text string }
		IsError bool
	}
	err := s.call("tools/call", map[string]any{"name": tool, "arguments": struct{}{}}, &result)
	for _, part := range result.Content {
		text += part.Text
	}
	if result.IsError {
		err = errors.New(text)
	}
	return text, err
}

func servers(names ...string) (request control.MCPRequest) {
	for _, name := range names {
		request.Plans = append(request.Plans, toolServer(name))
	}
	return request
}
