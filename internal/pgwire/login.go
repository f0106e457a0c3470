// Package pgwire stands between a guest's PostgreSQL client and a server. It
// logs in for the guest, and shows each statement to a reviewer before the
// server sees it.
package pgwire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	loginTimeout = time.Minute
	// maxMessage bounds a statement, its parameters, and a piece of a COPY.
	maxMessage = 4 << 20
)

// passedParameters may be set by the guest as it starts. Others, such as
// options and replication, would change what its statements mean.
var passedParameters = set("application_name DateStyle datestyle TimeZone timezone extra_float_digits statement_timeout")

// Statement is one that is about to run.
type Statement struct {
	User, Database string
	SQL            string
	// Parameters are written out for a person to read.
	Parameters []string
	IsRead     bool
}

// Broker carries one connection.
type Broker struct {
	// AcceptTLS opens TLS with the guest, on the connection that Serve was given.
	AcceptTLS func() (*tls.Conn, error)
	Dial      func(context.Context) (net.Conn, error)
	// TLS verifies the server. If it is nil, none is asked for.
	TLS *tls.Config
	// AllowCleartext accepts a server that offers no TLS.
	AllowCleartext bool
	// Login returns the credentials. If it is nil, the guest is asked for its own.
	Login func(context.Context) (user, password string, err error)
	// Review returns an error for a statement that must not run.
	Review func(context.Context, Statement) error
	// Explain turns an error of the functions above into words for the guest.
	Explain func(error) string
}

// Serve runs a connection to its end.
func (b *Broker) Serve(ctx context.Context, guest net.Conn) error {
	_ = guest.SetDeadline(time.Now().Add(loginTimeout))
	guest, client, startup, err := b.greet(ctx, guest)
	if startup == nil {
		return err
	}
	server, user, err := b.logIn(ctx, client, startup)
	if err != nil {
		refusal := &pgproto3.ErrorResponse{Severity: "FATAL", SeverityUnlocalized: "FATAL", Code: "08001"}
		if own, ok := errors.AsType[*pgconn.PgError](err); ok {
			refusal.Code, refusal.Message = own.Code, own.Message
		} else if errors.Is(err, errNoTLS) {
			refusal.Message = "caisson: " + errNoTLS.Error()
		} else {
			refusal.Message = b.Explain(err)
		}
		client.Send(refusal)
		return client.Flush()
	}
	defer server.Conn.Close()
	defer context.AfterFunc(ctx, func() { server.Conn.Close() })()

	client.Send(&pgproto3.AuthenticationOk{})
	for name, value := range server.ParameterStatuses {
		client.Send(&pgproto3.ParameterStatus{Name: name, Value: value})
	}
	client.Send(&pgproto3.BackendKeyData{ProcessID: server.PID, SecretKey: server.SecretKey})
	client.Send(&pgproto3.ReadyForQuery{TxStatus: server.TxStatus})
	if err := errors.Join(client.Flush(), guest.SetDeadline(time.Time{})); err != nil {
		return err
	}
	return newSession(b, guest, server.Conn, user, server.Config.Database).relay(ctx, client)
}

// greet returns no startup message for a connection that only cancels another's query.
func (b *Broker) greet(ctx context.Context, guest net.Conn) (net.Conn, *pgproto3.Backend, *pgproto3.StartupMessage, error) {
	for range 3 { // GSS, TLS, and then the real one
		client := pgproto3.NewBackend(guest, guest)
		client.SetMaxBodyLen(maxMessage)
		message, err := client.ReceiveStartupMessage()
		switch message := message.(type) {
		case *pgproto3.StartupMessage:
			return guest, client, message, nil
		case *pgproto3.CancelRequest:
			return nil, nil, nil, b.cancel(ctx, message)
		case *pgproto3.GSSEncRequest:
			_, err = guest.Write([]byte("N"))
		case *pgproto3.SSLRequest:
			if _, err = guest.Write([]byte("S")); err == nil {
				guest, err = b.AcceptTLS()
			}
		}
		if err != nil {
			return nil, nil, nil, err
		}
	}
	return nil, nil, nil, errors.New("the client never started a session")
}

func (b *Broker) cancel(ctx context.Context, request *pgproto3.CancelRequest) error {
	encoded, err := request.Encode(nil)
	if err != nil {
		return err
	}
	server, err := b.Dial(ctx)
	if err != nil {
		return err
	}
	defer server.Close()
	_, err = server.Write(encoded)
	return err
}

func (b *Broker) logIn(ctx context.Context, client *pgproto3.Backend, startup *pgproto3.StartupMessage) (_ *pgconn.HijackedConn, user string, err error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	if startup.ProtocolVersion != pgproto3.ProtocolVersion30 {
		client.Send(&pgproto3.NegotiateProtocolVersion{})
	}
	var password string
	if user = startup.Parameters["user"]; b.Login != nil {
		user, password, err = b.Login(ctx)
	} else {
		password, err = askPassword(client)
	}
	if err != nil {
		return nil, "", err
	}

	// The library insists on parsing a string, and fills gaps from this host's
	// environment and files. So every field that matters is then set here.
	config, err := pgconn.ParseConfig("host=server user=user password=none sslmode=disable target_session_attrs=any")
	if err != nil {
		return nil, "", err
	}
	config.User, config.Password, config.Database, config.Fallbacks = user, password, startup.Parameters["database"], nil
	// In some encodings a byte of a character looks like a quote, which IsRead would misread.
	config.RuntimeParams = map[string]string{"client_encoding": "UTF8"}
	for name, value := range startup.Parameters {
		if passedParameters[name] {
			config.RuntimeParams[name] = value
		}
	}
	config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{"server"}, nil }
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) { return b.dialSecurely(ctx) }
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, "", err
	}
	if err := conn.SyncConn(ctx); err != nil {
		return nil, "", errors.Join(err, conn.Close(ctx))
	}
	hijacked, err := conn.Hijack()
	return hijacked, user, err
}

func askPassword(client *pgproto3.Backend) (string, error) {
	client.Send(&pgproto3.AuthenticationCleartextPassword{})
	if err := errors.Join(client.SetAuthType(pgproto3.AuthTypeCleartextPassword), client.Flush()); err != nil {
		return "", err
	}
	message, err := client.Receive()
	if answer, ok := message.(*pgproto3.PasswordMessage); ok {
		return answer.Password, nil
	}
	return "", fmt.Errorf("the client sent no password: %w", err)
}

var errNoTLS = errors.New("the server offers no TLS, which only a rule with private: true can do without")

// dialSecurely never falls back from a certificate that does not verify.
func (b *Broker) dialSecurely(ctx context.Context) (_ net.Conn, err error) {
	conn, err := b.Dial(ctx)
	if err != nil || b.TLS == nil {
		return conn, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	request, _ := (&pgproto3.SSLRequest{}).Encode(nil) // it has no fields
	answer := make([]byte, 1)
	if _, err = conn.Write(request); err == nil {
		_, err = conn.Read(answer)
	}
	switch {
	case err != nil:
	case answer[0] == 'S':
		secured := tls.Client(conn, b.TLS)
		if err = secured.HandshakeContext(ctx); err == nil {
			return secured, nil
		}
	case b.AllowCleartext:
		return conn, nil
	default:
		err = errNoTLS
	}
	conn.Close()
	return nil, err
}
