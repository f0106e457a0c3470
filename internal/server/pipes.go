package server

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/apiclient"
)

// pipeListener takes connections from its own process alone.
type pipeListener struct {
	accepted chan net.Conn
	closed   chan struct{}
	closing  sync.Once
}

func newPipeListener() *pipeListener {
	return &pipeListener{accepted: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *pipeListener) client(host, key string) *apiclient.Client {
	return &apiclient.Client{URL: "http://" + host, Key: key, Transport: &http.Transport{DialContext: l.dial, DisableCompression: true}}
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
