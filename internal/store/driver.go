package store

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// connector is pgx's driver with three additions, which so hold for all who use the
// database: every wait is bounded, every error is explained, and any string is text.
type connector struct {
	driver.Connector
	pool     *pgxpool.Pool
	patience time.Duration
}

type patientKey struct{}

// Patiently returns a context under which PostgreSQL may take any time over a statement.
func Patiently(ctx context.Context) context.Context {
	return context.WithValue(ctx, patientKey{}, true)
}

// watch times the waits for the server within one call, and not what the caller does between them.
type watch struct {
	*connector
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (c *connector) watch(ctx context.Context) watch {
	ctx, cancel := context.WithCancelCause(ctx)
	return watch{c, ctx, cancel}
}

func (w watch) end() { w.cancel(nil) }

// wait runs a step that ends with w.ctx.
func (w watch) wait(step func() error) error {
	if w.ctx.Value(patientKey{}) == nil {
		defer time.AfterFunc(w.patience, func() { w.cancel(errSilent) }).Stop()
	}
	err := step()
	switch {
	case err == nil:
		return nil
	case errors.Is(context.Cause(w.ctx), errSilent):
		err = errSilent
	case w.ctx.Err() != nil:
		return w.ctx.Err()
	case errors.Is(err, driver.ErrBadConn): // database/sql would send the statement again
		err = errLost
	case sqlState(err) == readOnly:
		w.pool.Reset() // new connections look for the new primary
	}
	return Explain(err)
}

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	w := c.watch(ctx)
	defer w.end()
	var inner driver.Conn
	err := w.wait(func() (err error) {
		if inner, err = c.Connector.Connect(w.ctx); errors.Is(err, context.DeadlineExceeded) {
			return errSilent
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &conn{inner.(*stdlib.Conn), c}, nil
}

// Close leaves the pool to finish by itself if the server does not answer, or a connection is still in use.
func (c *connector) Close() error {
	closed := make(chan struct{})
	go func() {
		c.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(c.patience):
	}
	return nil
}

type conn struct {
	*stdlib.Conn
	from *connector
}

func (c *conn) CheckNamedValue(arg *driver.NamedValue) error {
	if texts, ok := arg.Value.([]string); ok && texts != nil {
		escaped := make([]string, len(texts))
		for i, text := range texts {
			escaped[i] = escapeText(text)
		}
		arg.Value = escaped
	} else if value := reflect.ValueOf(arg.Value); value.Kind() == reflect.String {
		arg.Value = escapeText(value.String())
	}
	return nil
}

func (c *conn) Ping(ctx context.Context) error {
	_, err := c.ExecContext(ctx, "-- ping", nil)
	return err
}

func (c *conn) ExecContext(ctx context.Context, statement string, args []driver.NamedValue) (result driver.Result, _ error) {
	w := c.from.watch(ctx)
	defer w.end()
	err := w.wait(func() (err error) {
		result, err = c.Conn.ExecContext(w.ctx, statement, args)
		return err
	})
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, statement string, args []driver.NamedValue) (driver.Rows, error) {
	r := &watchedRows{watch: c.from.watch(ctx)}
	err := r.wait(func() (err error) {
		r.Rows, err = c.Conn.QueryContext(r.ctx, statement, args)
		return err
	})
	if err != nil {
		r.end()
		return nil, err
	}
	return r, nil
}

func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	t := &watchedTx{watch: c.from.watch(ctx)}
	err := t.wait(func() (err error) {
		t.Tx, err = c.Conn.BeginTx(t.ctx, options)
		return err
	})
	if err != nil {
		t.end()
		return nil, err
	}
	return t, nil
}

// PrepareContext sends nothing, since pgx prepares each statement at its first use and keeps it.
func (c *conn) PrepareContext(_ context.Context, statement string) (driver.Stmt, error) {
	return prepared{on: c, statement: statement}, nil
}

type prepared struct {
	driver.Stmt // for the methods without a context, which database/sql does not call
	on          *conn
	statement   string
}

func (prepared) Close() error  { return nil }
func (prepared) NumInput() int { return -1 }

func (p prepared) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return p.on.ExecContext(ctx, p.statement, args)
}

func (p prepared) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return p.on.QueryContext(ctx, p.statement, args)
}

type watchedRows struct {
	driver.Rows
	watch
}

func (r *watchedRows) Next(values []driver.Value) error {
	var last bool
	err := r.wait(func() error {
		err := r.Rows.Next(values)
		if last = err == io.EOF; last { //nolint:errorlint // one that is wrapped is a lost connection
			return nil
		}
		return err
	})
	if last {
		return io.EOF
	}
	for i := 0; i < len(values) && err == nil; i++ {
		if text, ok := values[i].(string); ok {
			values[i] = unescapeText(text)
		}
	}
	return err
}

func (r *watchedRows) Close() error {
	defer r.end()
	return r.wait(r.Rows.Close)
}

type watchedTx struct {
	driver.Tx
	watch
}

func (t *watchedTx) Commit() error {
	defer t.end()
	return t.wait(t.Tx.Commit)
}

func (t *watchedTx) Rollback() error {
	defer t.end()
	return t.wait(t.Tx.Rollback)
}
