package server

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
)

// operator is whoever runs a command that embeds Caisson.
var operator = control.Principal{Team: control.DefaultTeam, Name: "operator", Role: control.Admin}

// Embedded is Caisson inside one command. It listens on nothing, keeps no pool,
// and shares only the audit log and the cache, so any number can run at once.
// Its sandboxes end with it.
type Embedded struct {
	core  *core
	doors *http.Server
	pipes *pipeListener
}

// Embed starts one.
func Embed(ctx context.Context, options Options) (*Embedded, error) {
	c, err := openCore(ctx, options, "", node.Config{})
	if err != nil {
		return nil, err
	}
	e := &Embedded{
		core:  c,
		doors: c.doors(func(context.Context, string) (control.Principal, error) { return operator, nil }),
		pipes: &pipeListener{accepted: make(chan net.Conn), closed: make(chan struct{})},
	}
	go func() { _ = e.doors.Serve(e.pipes) }() // it ends with Close
	return e, nil
}

// Transport reaches the same doors that a server has.
func (e *Embedded) Transport() http.RoundTripper {
	return &http.Transport{DialContext: e.pipes.dial, DisableCompression: true}
}

// Close ends the sandboxes.
func (e *Embedded) Close() error {
	e.doors.Close()
	return e.core.close(nil)
}

type pipeListener struct {
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.accepted <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }
