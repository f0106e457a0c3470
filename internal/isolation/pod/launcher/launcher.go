// Package launcher is the first process of a sandbox's pod. It takes its worker's connections, builds the
// sandbox in namespaces below the pod's, and relays between the two. When either ends it returns, which ends the pod.
//
// It alone has the pod's capabilities, network and key. The sandbox's root is an ordinary user to it, in another PID namespace.
package launcher

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/caisson-sandbox/caisson/internal/isolation/pod/protocol"
	"github.com/caisson-sandbox/caisson/internal/isolation/tun"
)

const (
	receiveBuffer = 256 << 10
	// lastWords is how long what explains an end may take to reach the worker.
	lastWords = time.Second
)

// Main always returns an error, which says why the sandbox has ended.
func Main(args []string) error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as the first process of a pod")
	}
	if len(args) == 2 && args[0] == enterArgument {
		return enter(args[1])
	}
	config, patience, err := readEnvironment()
	if err != nil {
		return err
	}
	listener, err := listen(fmt.Sprint(":", protocol.Port))
	if err != nil {
		return err
	}
	streams, err := accept(listener, config, patience)
	if err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() {
		_, err := streams[protocol.Console].Read(make([]byte, 1))
		ended <- fmt.Errorf("the worker has gone: %w", err)
	}()
	go func() {
		err := serve(streams, listener)
		// To end at once would reset the connections, and what explains the end with them.
		_ = streams[protocol.Control].CloseWrite()
		time.Sleep(lastWords)
		ended <- err
	}()
	return <-ended
}

// serve returns when the sandbox has no more to say.
func serve(streams [protocol.Streams]*tls.Conn, listener net.Listener) error {
	control := streams[protocol.Control]
	in := bufio.NewReaderSize(control, protocol.MaxLine)
	var boot protocol.Boot
	if err := protocol.ReadLine(in, &boot); err != nil {
		return err
	}
	s, err := startSandbox(boot, streams[protocol.Link])
	if err != nil {
		return errors.Join(err, protocol.WriteLine(control, protocol.Report{Error: err.Error()}))
	}
	// Each of these ends with its connection or the sandbox, as the launcher then does.
	go func() { _, _ = io.Copy(streams[protocol.Console], s.console) }()
	go func() { _ = relay(s.agent, in, control.NetConn().(*bufferedConn)) }()
	// The first byte is the report's. Until then the listener is there to be probed.
	if _, err = io.CopyN(control, s.agent, 1); err == nil {
		listener.Close()
		_, err = io.Copy(control, s.agent)
	}
	return errors.Join(errors.New("the sandbox has ended"), err)
}

// relay gathers the TLS records that have come, since each is small and a write is dear in a guest.
func relay(to io.Writer, from io.Reader, below *bufferedConn) error {
	const largestRecord = 17 << 10
	for space := make([]byte, receiveBuffer); ; {
		n, err := from.Read(space)
		for more := 0; err == nil && len(space)-n >= largestRecord && below.in.Buffered() >= largestRecord; n += more {
			more, err = from.Read(space[n:])
		}
		if err == nil {
			_, err = to.Write(space[:n])
		}
		if err != nil {
			return err
		}
	}
}

// relayPackets returns at once. Its work ends with the link.
func relayPackets(device *os.File, conn net.Conn) {
	const maxPacket = 1 << 16
	link := &protocol.Packets{Conn: conn}
	go func() {
		for space := make([]byte, maxPacket); ; {
			n, err := device.Read(space)
			if err == nil {
				_, err = link.Write(space[:n])
			}
			if err != nil {
				return
			}
		}
	}()
	go func() {
		var packet []byte
		for space := make([]byte, maxPacket); ; packet = packet[:0] {
			n, err := link.Read(space)
			if err != nil {
				return
			}
			for _, part := range tun.WithChecksum(space[:n]) {
				packet = append(packet, part...)
			}
			_, _ = device.Write(packet) // packets may be lost
		}
	}()
}
