package node

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// dialTimeout bounds the wait for a server whose backlog is full.
const dialTimeout = 30 * time.Second

// ErrPortClosed has the words by which E2B's clients know that nothing listens.
var ErrPortClosed = fault.New(fault.Gone, "The sandbox is running but port is not open")

// Dial connects to a port of a sandbox. The sandbox is busy until the tunnel
// is closed, which the end of ctx, a pause or a kill also does.
func (n *Node) Dial(ctx context.Context, id string, number uint16, loopback bool) (*wire.Tunnel, error) {
	m, leave, err := n.enter(ctx, id)
	if err != nil {
		return nil, err
	}
	// The link's address comes first, so that a server does not take the client for a local one.
	port := wire.Port{Number: number, Addresses: []netip.Addr{egress.Interface.Address.Addr()}}
	if loopback {
		port.Addresses = append(port.Addresses, netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback())
	}
	dialling, cancel := context.WithTimeoutCause(ctx, dialTimeout,
		fault.New(fault.Gone, "The sandbox is running but its port took no connection within %v", dialTimeout))
	defer cancel()
	tunnel, err := m.session.Tunnel(dialling, port)
	if err != nil {
		leave()
		return nil, explainDial(err)
	}
	stop := context.AfterFunc(ctx, func() { tunnel.Close() })
	context.AfterFunc(tunnel.Context(), func() {
		stop()
		leave()
	})
	return tunnel, nil
}

// explainDial passes on none of the guest's words, since the caller may be anyone.
func explainDial(err error) error {
	refusal, refused := errors.AsType[*wire.Error](err)
	switch {
	case refused && refusal.Code == wire.CodeNotFound:
		return ErrPortClosed
	case refused && refusal.Code == wire.CodeUnsupported:
		return fault.New(fault.Unsupported, "this sandbox was started by an older Caisson, which cannot reach its ports")
	case refused && refusal.Code == wire.CodeExhausted, errors.Is(err, wire.ErrTooManyStreams):
		return fault.New(fault.Busy, "this sandbox has too many calls or files open")
	case errors.Is(err, wire.ErrClosed):
		return fault.New(fault.Gone, "The sandbox was not found")
	case refused, errors.Is(err, wire.ErrProtocol), errors.Is(err, wire.ErrReset):
		return fault.New(fault.Guest, "the sandbox's guest agent gave a bad answer")
	}
	return err
}
