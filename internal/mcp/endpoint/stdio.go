package endpoint

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

// lastAnswers is how long calls may go on after the input has ended, for the
// sake of a script that pipes its requests in.
const lastAnswers = 1500 * time.Millisecond

// ServeStdio serves the process that started this one, until it closes the
// input or ctx ends. Whatever else writes to stdout goes to stderr from now on.
func ServeStdio(ctx context.Context, open Open) error {
	out, err := takeStdout()
	if err != nil {
		return err
	}
	return serveLines(ctx, os.Stdin, out, open)
}

func serveLines(ctx context.Context, in io.Reader, out io.Writer, open Open) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	server, release, err := open(ctx, Caller{Subject: "stdio"})
	if err != nil {
		return err
	}
	server.AddReceivingMiddleware(endingWith(ctx))
	lines := &lineConn{out: &lineWriter{to: out}, incoming: make(chan jsonrpc.Message), gone: ctx.Done(), leave: leave, unanswered: map[jsonrpc.ID]bool{}}
	go lines.receive(in)
	session, err := server.Connect(context.WithoutCancel(ctx), lines, nil)
	if err == nil {
		<-ctx.Done()
		_ = session.Close() // it can only say that the client has gone
	}
	if leave(); release != nil {
		release()
	}
	return err
}

// lineConn has a message on each line. Unlike the SDK's, it outlives a bad
// line, which would otherwise cost the client all its state.
type lineConn struct {
	incoming chan jsonrpc.Message
	gone     <-chan struct{}
	leave    func()
	out      *lineWriter

	mu         sync.Mutex // guards what follows
	unanswered map[jsonrpc.ID]bool
	inputEnded bool
}

func (c *lineConn) Connect(context.Context) (mcp.Connection, error) { return c, nil }
func (c *lineConn) SessionID() string                               { return "" }

func (c *lineConn) Close() error {
	c.leave()
	return nil
}

func (c *lineConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message := <-c.incoming:
		return message, nil
	case <-c.gone:
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *lineConn) Write(_ context.Context, message jsonrpc.Message) error {
	encoded, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	err = c.writeLine(encoded)
	if response, ok := message.(*jsonrpc.Response); ok {
		c.update(func() { delete(c.unanswered, response.ID) })
	}
	return err
}

func (c *lineConn) writeLine(line []byte) error {
	err := c.out.write(line)
	if err != nil {
		c.leave()
	}
	return err
}

func (c *lineConn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if change(); c.inputEnded && len(c.unanswered) == 0 {
		c.leave()
	}
}

func (c *lineConn) receive(in io.Reader) {
	for line := range linesOf(in, c.out) {
		message := c.decode(line)
		if message == nil {
			continue
		}
		if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() {
			c.update(func() { c.unanswered[request.ID] = true })
		}
		select {
		case c.incoming <- message:
		case <-c.gone:
			return
		}
	}
	c.update(func() { c.inputEnded = true })
	select {
	case <-time.After(lastAnswers):
		c.leave()
	case <-c.gone:
	}
}

// decode answers a line that is no message, and returns nil for it.
func (c *lineConn) decode(line []byte) jsonrpc.Message {
	refusal := encodeRefusal(gateway.CodeParse, "the line is not JSON")
	if json.Valid(line) {
		message, err := jsonrpc.DecodeMessage(line)
		if err == nil {
			return message
		}
		refusal = encodeRefusal(gateway.CodeInvalidRequest, "the line is not one JSON-RPC 2.0 message")
	}
	_ = c.writeLine(refusal) // a failure ends the session
	return nil
}
