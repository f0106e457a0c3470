package bench

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const (
	directToolCall   = "direct tool call"
	embeddedToolCall = "tool call through the gateway, no server"
	servedToolCall   = "tool call through the gateway, with a server"

	toolCallsPerRound = 10
)

// echoServer does so little that what is left is the way to it.
const echoServer = `
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {}
    if asked["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": "heard " + asked["params"]["arguments"]["text"]}]}
    elif asked["method"] == "tools/list":
        result = {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}
    elif asked["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
`

// toolClient is an MCP client of a program that it has started.
type toolClient struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	answers  *bufio.Reader
	sent     int
}

func startToolClient(ctx context.Context, env []string, argv ...string) (*toolClient, error) {
	c := &toolClient{cmd: exec.CommandContext(ctx, argv[0], argv[1:]...)}
	c.cmd.Env = append(os.Environ(), env...)
	var inErr error
	c.requests, inErr = c.cmd.StdinPipe()
	answers, outErr := c.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	c.answers = bufio.NewReader(answers)
	return c, c.cmd.Start()
}

func (c *toolClient) stop() {
	c.requests.Close()
	_ = c.cmd.Wait() // all that counts has been measured
}

func (c *toolClient) request(method, params, want string) error {
	c.sent++
	if _, err := fmt.Fprintf(c.requests, `{"jsonrpc": "2.0", "id": %d, "method": %q, "params": %s}`+"\n", c.sent, method, params); err != nil {
		return err
	}
	answer, err := c.answers.ReadString('\n')
	if err == nil && !strings.Contains(answer, want) {
		return fmt.Errorf("%s was answered with %.500s", method, answer)
	}
	return err
}

func gatewayMeasures() []Measure {
	return []Measure{
		{Name: directToolCall, Unit: "ms", Note: "an MCP server on the host, over stdio"},
		Measure{Name: embeddedToolCall, Unit: "ms"}.addsAtMost(3, directToolCall),
		Measure{Name: servedToolCall, Unit: "ms"}.addsAtMost(3, directToolCall),
	}
}

// measureGateway calls one MCP server on the host and through caisson mcp gateway by turns, with the audit log and the guard as they come.
func (r *run) measureGateway(ctx context.Context) error {
	direct, servers := []string{"python3", "-c", echoServer}, filepath.Join(r.work, "servers.json")
	listed, _ := json.Marshal(map[string]any{"mcpServers": map[string]any{"echo": map[string]any{"command": direct[0], "args": direct[1:]}}}) // it has only strings
	if err := os.WriteFile(servers, listed, 0o600); err != nil {
		return err
	}
	gateway := func(data string) []string {
		return []string{filepath.Join(r.unpooled.dirs.Bin, "caisson"), "mcp", "gateway", "--data=" + data, servers}
	}
	ways := []struct {
		name string
		argv []string
		*toolClient
	}{
		{name: directToolCall, argv: direct},
		{name: embeddedToolCall, argv: gateway(filepath.Join(r.work, "gateway"))},
		{name: servedToolCall, argv: gateway(r.unpooled.dirs.Data)},
	}
	for i, way := range ways {
		client, err := startToolClient(ctx, r.env, way.argv...)
		if err == nil {
			defer client.stop()
			err = client.request("initialize", `{"protocolVersion": "2025-11-25", "capabilities": {}}`, `"result"`)
		}
		if ways[i].toolClient = client; err != nil {
			return fmt.Errorf("%s: %w", way.name, err)
		}
	}
	for round := range r.rounds + 1 {
		for _, way := range ways {
			time.Sleep(quiet)
			for call := range toolCallsPerRound {
				text := fmt.Sprintf("call %d of round %d", call, round)
				began := time.Now()
				if err := way.request("tools/call", `{"name": "echo", "arguments": {"text": "`+text+`"}}`, "heard "+text); err != nil {
					return fmt.Errorf("%s: %w", way.name, err)
				}
				if round > 0 {
					r.record(way.name, time.Since(began))
				}
			}
		}
	}
	return nil
}
