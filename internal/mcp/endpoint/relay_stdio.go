package endpoint

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/mcp/gateway"
)

// RelayStdio passes lines between the process that started this one and a session of the gateway, unread.
// At the end of the input it calls drain, which ends the session once its open requests are answered.
func RelayStdio(ctx context.Context, session gateway.Conn, drain func() error) error {
	stdout, err := takeStdout()
	if err != nil {
		return err
	}
	out := &lineWriter{to: stdout}
	var leaving atomic.Bool
	go func() {
		for line := range linesOf(os.Stdin, out) {
			if session.Write(line) != nil {
				return
			}
		}
		leaving.Store(true)
		_ = drain() // it has ended already
	}()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for {
			message, err := session.Read()
			if err != nil {
				return
			}
			if out.write(message) != nil && !leaving.Swap(true) {
				go session.Close()
			}
		}
	}()
	select {
	case <-ctx.Done():
		return session.Close()
	case <-ended:
	}
	if !leaving.Load() {
		return errors.New("the Caisson server has stopped, and the MCP servers with it")
	}
	return nil
}
