package front

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/cluster/link"
)

// watchedBody knows whether it can still be sent elsewhere.
type watchedBody struct {
	from    io.Reader
	touched atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.touched.Store(true)
	return b.from.Read(p)
}

// heldBody is read only once the worker has answered 100, so that until then it can go to another.
// With the header Expect, the worker's server would hold back its answer for as long as a read of the body waits.
type heldBody struct {
	from  io.Reader
	asked chan struct{}
	conn  atomic.Pointer[link.Conn]
}

// hold returns the context and the body of one try.
func hold(ctx context.Context, from io.Reader) (context.Context, io.ReadCloser) {
	b, asked := &heldBody{from: from, asked: make(chan struct{})}, false
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { b.conn.Store(got.Conn.(*link.Conn)) },
		Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
			if status != http.StatusContinue || asked { // with this hook, nothing else bounds them
				return errors.New("the worker sent an interim answer that it should not have")
			}
			asked = true
			close(b.asked)
			return nil
		},
	}), b
}

func (b *heldBody) Read(p []byte) (int, error) {
	select {
	case <-b.asked:
		return b.from.Read(p)
	case <-b.conn.Load().Closed(): // the transport waits for this read before it reports a failure
		return 0, net.ErrClosed
	}
}

func (*heldBody) Close() error { return nil }
