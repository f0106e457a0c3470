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
