package egress

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"

	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// download returns the server's end of a connection, once the guest has the first chunk of its answer.
func (g *guest) download(version string) net.Conn {
	g.t.Helper()
	upstream, server := net.Pipe()
	g.t.Cleanup(func() { server.Close() })
	g.gateway.world.Dialer.Connect = func(context.Context, string) (net.Conn, error) { return upstream, nil }
	go func() {
		if _, err := http.ReadRequest(bufio.NewReader(server)); err == nil {
			_, _ = io.WriteString(server, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ntick\r\n")
		}
	}()

	g.askUntilTick(80, "GET / "+version+"\r\nHost: allowed.test\r\n\r\n")
	return server
}

// askUntilTick connects to a port, sends a text, and reads until the answer has a tick.
func (g *guest) askUntilTick(port uint16, text string) {
	g.t.Helper()
	to := g.lookUp(allowedName)
	accepted := header.TCP(g.exchange(synPacket(to, port), header.TCPProtocolNumber))
	request := header.TCP(append(make([]byte, header.TCPMinimumSize), text...))
	request.Encode(&header.TCPFields{
		SrcPort: accepted.DestinationPort(), DstPort: accepted.SourcePort(), SeqNum: accepted.AckNumber(), AckNum: accepted.SequenceNumber() + 1,
		DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagAck, WindowSize: 1 << 15,
	})
	g.send(ipPacket(header.TCPProtocolNumber, to, request))
	for answer := []byte(nil); !bytes.Contains(answer, []byte("tick")); {
		answer = append(answer, g.nextSegment().Payload()...)
	}
}

func (g *guest) nextSegment() header.TCP { return g.exchange(nil, header.TCPProtocolNumber) }

// ending returns the first FIN or RST that the guest is sent.
func (g *guest) ending() (flags header.TCPFlags) {
	for flags == 0 {
		flags = g.nextSegment().Flags() & (header.TCPFlagFin | header.TCPFlagRst)
	}
	return flags
}

// stalledContext stays in the moment at which a context is done, but has not yet started its functions.
type stalledContext struct{ context.Context }

func (stalledContext) Value(any) any                { return nil }
func (stalledContext) AfterFunc(func()) func() bool { return func() bool { return true } }

// stalling gives each flow such a context, before anything waits on it.
type stalling struct{ *guest }

func (s stalling) Record(action string, details map[string]any) error {
	if action == "egress.connect" {
		s.gateway.mu.Lock()
		defer s.gateway.mu.Unlock()
		for f := range s.gateway.flows {
			f.ctx = stalledContext{f.ctx}
		}
	}
	return s.guest.Record(action, details)
}

func TestADownloadThatIsCutIsResetHoweverSlowTheCutIs(t *testing.T) {
	g := attach(t)
	g.gateway.supervisor = stalling{g}
	g.download("HTTP/1.1")
	g.gateway.Update(new(policy.Network))
	if got := g.ending(); got != header.TCPFlagRst {
		t.Errorf("it ended with %v", got)
	}
}

func TestAnAnswerWithNoChunksEndsInOrderOnlyIfItIsWhole(t *testing.T) {
	for rest, want := range map[string]header.TCPFlags{"0\r\n\r\n": header.TCPFlagFin, "4\r\nto": header.TCPFlagRst} {
		g := attach(t)
		server := g.download("HTTP/1.0")
		_, err := io.WriteString(server, rest)
		must(t, err)
		must(t, server.Close())
		if got := g.ending(); got != want {
			t.Errorf("after %q it ended with %v, want %v", rest, got, want)
		}
	}
}

// writesFirst is read only once a write has failed, and so has taken the kernel's one report of a reset.
type writesFirst struct {
	net.Conn
	failed chan struct{}
}

func (c writesFirst) Write(p []byte) (int, error) {
	defer close(c.failed)
	for {
		if n, err := c.Conn.Write(p); err != nil {
			return n, err
		}
	}
}

func (c writesFirst) Read(p []byte) (int, error) {
	<-c.failed
	return c.Conn.Read(p)
}

func TestATunnelEndsAsItsServerEndedItThoughTheGuestWasWriting(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(t, err)
	defer listener.Close()
	for _, want := range []header.TCPFlags{header.TCPFlagFin, header.TCPFlagRst} {
		upstream, err := net.Dial("tcp", listener.Addr().String())
		must(t, err)
		server, err := listener.AcceptTCP()
		must(t, err)
		_, err = io.WriteString(server, "tick")
		must(t, err)
		if want == header.TCPFlagRst {
			must(t, server.SetLinger(0))
		}
		must(t, server.Close())

		g := attach(t)
		g.gateway.Update(allowing(t, "allowed.test:5000"))
		g.gateway.world.Dialer.Connect = func(context.Context, string) (net.Conn, error) {
			return writesFirst{upstream, make(chan struct{})}, nil
		}
		g.askUntilTick(5000, "more")
		if got := g.ending(); got != want {
			t.Errorf("it ended with %v, want %v", got, want)
		}
	}
}

// deaf is a server that has sent all that it will, and reads nothing.
type deaf struct{ net.Conn }

func (deaf) Read([]byte) (int, error) { return 0, io.EOF }

func TestAServersEndIsPassedOnWhileAWriteToItIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer far.Close()
		conn := &serverConn{Conn: deaf{near}, writing: make(chan struct{}, 1)}
		go func() { _, _ = io.WriteString(conn, "more") }()
		synctest.Wait()
		if _, err := io.ReadAll(conn); err != nil {
			t.Errorf("it ended with %v", err)
		}
	})
}
