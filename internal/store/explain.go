package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

var (
	errSilent = errors.New("it has not answered in time")
	errLost   = errors.New("the connection has been lost")
)

// PostgreSQL's codes for errors.
const (
	readOnly             = "25006"
	notText              = "22021"
	tooLong              = "54000"
	serialisationFailure = "40001"
	deadlock             = "40P01"
)

// awayStates are classes and codes: a connection's failure, a lack of disk, memory or connections, a shutdown,
// recovery or timeout, a failure of I/O, a standby, a transaction that idled, and a lock's timeout.
var awayStates = []string{"08", "53", "57", "58", readOnly, "25P03", "55P03"}

// Explain makes a fault of an error of the database's that a caller can act on, and keeps the cause in it for the log.
// The fault is Unavailable if the database is away, and a change may then have been made or not.
// It passes on other errors, and the end of the caller's own context.
func Explain(err error) error {
	if _, explained := fault.As(err); err == nil || explained || errors.Is(err, context.Canceled) {
		return err
	}
	var why error
	switch state := sqlState(err); {
	case isAway(err):
		why = fault.New(fault.Unavailable, "the database is unavailable")
	case state == deadlock || state == serialisationFailure:
		why = fault.New(fault.Busy, "another change to the database got in the way: try again")
	case state == notText:
		why = fault.New(fault.Invalid, "text must be UTF-8 without NUL bytes")
	case state == tooLong:
		why = fault.New(fault.Invalid, "a name is too long for the database")
	default:
		return err
	}
	return fmt.Errorf("%w: %w", why, err)
}

func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

func isAway(err error) bool {
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
		return true
	}
	if state := sqlState(err); state != "" {
		return slices.ContainsFunc(awayStates, func(prefix string) bool { return strings.HasPrefix(state, prefix) })
	}
	_, network := errors.AsType[*net.OpError](err)
	return network || slices.ContainsFunc([]error{errSilent, errLost, driver.ErrBadConn, pgconn.ErrConnClosed, io.EOF, io.ErrUnexpectedEOF},
		func(cause error) bool { return errors.Is(err, cause) })
}
