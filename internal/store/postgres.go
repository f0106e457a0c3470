package store

import (
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/caisson-sandbox/caisson/internal/fault"
)

const (
	// defaultConnections lets five fronts share a server that has PostgreSQL's default of 100.
	defaultConnections = 16
	// defaultPatience bounds each wait: for a connection, an answer or a commit.
	defaultPatience = 5 * time.Second
)

// sessionSettings override the server's, the role's and the URL's, but for those that are stricter.
// The last two free the locks of a front that has frozen or lost its network.
const sessionSettings = `SET client_encoding = 'UTF8';
	SET default_transaction_isolation = 'read committed';
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply';
	SET idle_in_transaction_session_timeout = '15s';
	SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3`

// OpenPostgres opens and migrates the database at a postgres:// URL, which other fronts may be opening too.
// The URL's pool_max_conns bounds the connections.
func OpenPostgres(ctx context.Context, url string) (*Store, error) {
	return openPostgres(ctx, url, defaultPatience)
}

func openPostgres(ctx context.Context, url string, patience time.Duration) (*Store, error) {
	config, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = patience
	}
	if config.ConnConfig.ValidateConnect == nil { // a standby may still know a key that has been revoked
		config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	if err := migratePostgres(ctx, config.ConnConfig); err != nil {
		return nil, fmt.Errorf("opening the database: %w", Explain(err))
	}
	c := &connector{patience: patience}
	config.ShouldPing = c.isStale
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		ctx, cancel := context.WithTimeout(ctx, patience) // the pool connects under a context that never ends
		defer cancel()
		return startSession(ctx, conn)
	}
	if c.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
		return nil, err
	}
	c.Connector = stdlib.GetPoolConnector(c.pool)
	db := sql.OpenDB(c)
	// The pool is pgx's, since nothing but the caller's context would bound a wait for one of database/sql's.
	db.SetMaxIdleConns(0)
	return &Store{db: db, postgres: true}, nil
}

// parseURL quotes no part of the URL that could be a password.
func parseURL(url string) (*pgxpool.Config, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	credentials := rest[:max(strings.LastIndexByte(rest, '@'), 0)]
	malformed := fault.New(fault.Invalid,
		"the database's URL must be like postgres://USER:PASSWORD@HOST:5432/NAME, with any of @ / ? %% and space in a part percent-encoded")
	if scheme != "postgres" && scheme != "postgresql" || strings.ContainsAny(credentials, "@/?") {
		return nil, malformed
	}
	config, err := pgxpool.ParseConfig(url)
	if parsing, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		parsing.ConnString = ""
		if reason := strings.TrimPrefix(parsing.Error(), "cannot parse ``: "); !strings.HasPrefix(reason, "failed to parse") {
			return nil, fault.New(fault.Invalid, "the database's URL cannot be used: %s", reason)
		}
	}
	if err != nil {
		return nil, malformed
	}
	if !strings.Contains(rest, "pool_max_conns=") {
		config.MaxConns = defaultConnections
	}
	if config.ConnConfig.RuntimeParams["application_name"] == "" {
		config.ConnConfig.RuntimeParams["application_name"] = "caisson"
	}
	return config, nil
}

func startSession(ctx context.Context, conn *pgx.Conn) error {
	if encoding := conn.PgConn().ParameterStatus("server_encoding"); encoding != "UTF8" {
		return errors.Join(fault.New(fault.Invalid, "the database's encoding is %s, and must be UTF8", encoding), conn.Close(ctx))
	}
	_, err := conn.Exec(ctx, sessionSettings)
	return err
}

// migratePostgres has connections of its own, on which a statement may take any time.
func migratePostgres(ctx context.Context, config *pgx.ConnConfig) error {
	db := stdlib.OpenDB(*config, stdlib.OptionAfterConnect(startSession))
	defer db.Close() // which frees the lock
	holder, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer holder.Close()
	// goose's own lock covers neither the check of the version nor both folders, and is polled for.
	if _, err := holder.ExecContext(ctx, `SELECT pg_advisory_lock(hashtextextended('caisson migrations', 0))`); err != nil {
		return err
	}
	shared, err := migrator(ctx, db, goose.DialectPostgres, "migrations")
	if err != nil {
		return err
	}
	own, err := migrator(ctx, db, goose.DialectPostgres, "migrations/cluster",
		goose.WithTableName("goose_cluster_version"), goose.WithAllowOutofOrder(true))
	if err != nil {
		return err
	}
	if _, err = shared.Up(ctx); err == nil {
		_, err = own.Up(ctx)
	}
	return err
}

// isStale keeps a call from being sent on a connection that has died in the pool. Afterwards it
// would be too late to try another, since the statement may have taken effect.
func (c *connector) isStale(ctx context.Context, idle pgxpool.ShouldPingParams) bool {
	if idle.IdleDuration < c.patience/5 && isQuiet(idle.Conn.PgConn().Conn()) {
		return false
	}
	brief, cancel := context.WithTimeout(ctx, c.patience/5)
	defer cancel()
	err := idle.Conn.Ping(brief)
	if err != nil && ctx.Err() == nil {
		c.pool.Reset() // the others lead to the same server, and there is no time to wait for each
	}
	return err != nil
}

// isQuiet reports whether the server has neither closed a connection nor sent its last words.
func isQuiet(conn net.Conn) (quiet bool) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		quiet = errors.Is(err, syscall.EAGAIN)
	}) == nil && quiet
}
