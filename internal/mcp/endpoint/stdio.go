package endpoint

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sys/unix"
)

// lastAnswers is how long calls may go on after the input has ended, for the
// sake of a script that pipes its requests in.
const lastAnswers = 1500 * time.Millisecond

// ServeStdio serves the process that started this one, until it closes the
// input or ctx ends. Whatever else writes to stdout goes to stderr from now on.
func ServeStdio(ctx context.Context, open Open) error {
	protocol, err := unix.FcntlInt(1, unix.F_DUPFD_CLOEXEC, 3)
	if err == nil {
		err = unix.Dup2(2, 1)
	}
	if err != nil {
		return fmt.Errorf("taking over stdout: %w", err)
	}
	// A client that has died takes stderr with it, and there is still cleaning up to do.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	return serveLines(ctx, os.Stdin, os.NewFile(uintptr(protocol), "stdout"), open)
}

func serveLines(ctx context.Context, in io.Reader, out io.Writer, open Open) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	server, release, err := open(ctx, Caller{Subject: "stdio"})
	if err != nil {
		return err
	}
	server.AddReceivingMiddleware(endingWith(ctx))
	lines := &lineConn{out: out, incoming: make(chan jsonrpc.Message), gone: ctx.Done(), leave: leave, unanswered: map[jsonrpc.ID]bool{}}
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

	writing sync.Mutex
	out     io.Writer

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
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.out.Write(append(line, '\n'))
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
	for lines, err := bufio.NewReaderSize(in, 64<<10), error(nil); err == nil; {
		var line []byte
		line, err = readLine(lines, MaxMessage)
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
	var refusal []byte
	switch {
	case len(line) > MaxMessage:
		refusal = encodeRefusal(jsonrpc.CodeInvalidRequest, "a message is at most 16MiB")
	case len(bytes.TrimSpace(line)) == 0:
		return nil
	case !json.Valid(line):
		refusal = encodeRefusal(jsonrpc.CodeParseError, "the line is not JSON")
	default:
		message, err := jsonrpc.DecodeMessage(line)
		if err == nil {
			return message
		}
		refusal = encodeRefusal(jsonrpc.CodeInvalidRequest, "the line is not one JSON-RPC 2.0 message")
	}
	_ = c.writeLine(refusal) // a failure ends the session
	return nil
}

// readLine keeps little more than limit bytes of a line, and skips the rest.
func readLine(lines *bufio.Reader, limit int) (line []byte, err error) {
	for {
		part, err := lines.ReadSlice('\n')
		if len(line) <= limit {
			line = append(line, bytes.TrimSuffix(part, []byte("\n"))...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}

// encodeRefusal answers a message whose ID is not known.
func encodeRefusal(code int64, message string) []byte {
	encoded, _ := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": nil, "error": jsonrpc.Error{Code: code, Message: message}})
	return encoded
}
