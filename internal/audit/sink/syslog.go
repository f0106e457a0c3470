package sink

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/dial"
)

const (
	// priority is the facility "log audit" with the severity "informational".
	priority    = 13<<3 | 6
	maxDatagram = 60_000
	// refusalPatience is how long a receiver has to turn a batch away.
	refusalPatience = 50 * time.Millisecond
)

// toSyslog speaks RFC 5424: in datagrams, or on a stream with each message's length before it.
func toSyslog(target string, network Network) (sender, error) {
	at, err := url.Parse(target)
	if err != nil {
		return nil, errors.New("its address is no URL")
	}
	protocol, address := at.Scheme, net.JoinHostPort(at.Hostname(), cmp.Or(at.Port(), "514"))
	switch at.Scheme {
	case "tls":
		protocol, address = "tcp", net.JoinHostPort(at.Hostname(), cmp.Or(at.Port(), "6514"))
	case "unix":
		protocol, address = "unixgram", at.Path
	}
	host, _ := os.Hostname() // it can be left out
	return func(ctx context.Context, batch []message) error {
		raw, err := new(net.Dialer).DialContext(ctx, protocol, address)
		if err != nil {
			return errors.New(dial.Explain(err))
		}
		defer raw.Close()
		defer context.AfterFunc(ctx, func() { raw.Close() })()
		switch at.Scheme {
		case "tls":
			err = sendStream(tls.Client(raw, network.TLS(at.Hostname())), host, batch)
		case "tcp":
			err = sendStream(raw.(*net.TCPConn), host, batch)
		default:
			err = sendDatagrams(raw, host, batch)
		}
		if err != nil {
			return errors.New(dial.Explain(cmp.Or(ctx.Err(), err)))
		}
		return nil
	}, nil
}

func syslogLine(host string, m message) []byte {
	when := "-"
	if !m.event.Time.IsZero() {
		when = m.event.Time.UTC().Format("2006-01-02T15:04:05.000000Z")
	}
	return fmt.Appendf(nil, "<%d>1 %s %s caisson - %s - %s", priority, when, headerField(host, 255), headerField(m.event.Action, 32), m.json)
}

func headerField(text string, most int) string {
	text = strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '_'
		}
		return r
	}, text)
	return cmp.Or(text[:min(len(text), most)], "-")
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// sendStream takes the receiver's own close for the acknowledgement that syslog
// lacks: one that closes with bytes unread resets the connection instead.
func sendStream(conn halfCloser, host string, batch []message) error {
	var framed []byte
	for _, m := range batch {
		line := syslogLine(host, m)
		framed = fmt.Appendf(framed, "%d %s", len(line), line)
	}
	if _, err := conn.Write(framed); err != nil {
		return err
	}
	// A close that comes before ours, as from a proxy with nothing behind it, says nothing of the batch.
	if err := expectSilence(conn); err != nil {
		return err
	}
	if err := conn.CloseWrite(); err != nil {
		return err
	}
	if said, err := io.Copy(io.Discard, io.LimitReader(conn, 1)); err != nil || said > 0 {
		return cmp.Or(err, io.ErrUnexpectedEOF) // no receiver of syslog answers
	}
	return nil
}

func sendDatagrams(conn net.Conn, host string, batch []message) error {
	for _, m := range batch {
		if len(m.json) > maxDatagram {
			m.json = fmt.Appendf(nil, `{"index":%d,"flaw":"too large for a datagram"}`, m.event.Index)
		}
		if _, err := conn.Write(syslogLine(host, m)); err != nil {
			return err
		}
	}
	if _, isUDP := conn.(*net.UDPConn); isUDP {
		return expectSilence(conn)
	}
	return nil
}

func expectSilence(conn net.Conn) error {
	_ = conn.SetReadDeadline(time.Now().Add(refusalPatience)) // the read fails if this does
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		return cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return conn.SetReadDeadline(time.Time{})
}
