package egress

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// tunnel passes a connection on unread, but for the server name in its TLS.
func (f *flow) tunnel() error {
	if threeWay := f.reasonToHold(f.route.Rule, true); f.route.Ask || threeWay != "" {
		what := "a TCP connection to " + f.to.String()
		action := Action{Kind: policy.TCP, Summary: what, Scope: what, Head: "What is sent over it is not seen, and not held."}
		// Opening after the answer finds a client that has given up, before anything is dialled.
		if err := f.ask(f.ctx, f.route.Rule, threeWay, action); err != nil {
			return err
		}
		if err := f.open(); err != nil {
			return err
		}
	}
	if err := f.noteRead(f.route.Rule); err != nil {
		return err
	}
	// Dialling first lets a port that is closed look closed.
	dialled, err := f.dial(f.ctx, f.route.Rule)
	if err != nil {
		return err
	}
	upstream := &serverConn{Conn: dialled, writing: make(chan struct{}, 1)}
	defer upstream.Close()
	defer context.AfterFunc(f.ctx, func() { upstream.Close() })()
	if err := f.open(); err != nil {
		return err
	}

	sending := make(chan error, 1)
	go func() {
		defer close(sending)
		defer f.gateway.survive()
		start, err := f.checkStart()
		if err == nil {
			err = pass(upstream, io.MultiReader(bytes.NewReader(start), f.guest))
		}
		// A server may stop reading and still answer, so its refusal to read ends nothing.
		if failed, ok := errors.AsType[*net.OpError](err); err != nil && (!ok || failed.Op != "write") {
			sending <- err
			upstream.Close()
		}
	}()
	if err := pass(f.guest, upstream); err != nil {
		select {
		case cause := <-sending:
			return cmp.Or(cause, err)
		default:
			return err
		}
	}
	return <-sending
}

// checkStart reads a ClientHello if the guest starts with one, and returns all that it read.
func (f *flow) checkStart() ([]byte, error) {
	first := make([]byte, 1)
	if n, _ := f.guest.Read(first); n == 0 || first[0] != tlsHandshakeRecord || !f.to.Host.IsName() {
		return first[:n], nil // the copy meets the same error
	}
	hello, read := f.readHello(first)
	if hello == nil {
		return nil, byCaisson(f.to.String(), "it starts like TLS, but has no ClientHello that can be read")
	}
	return read, f.checkServerName(hello.ServerName)
}
