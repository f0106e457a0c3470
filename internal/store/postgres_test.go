package store

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

func expectAway(t *testing.T, err error) {
	t.Helper()
	if f, ok := fault.As(err); !ok || f.Kind != fault.Unavailable || f.Message != "the database is unavailable" {
		t.Errorf("got %v, want the database to be unavailable", err)
	}
}

// callAll calls every method that takes a context, all at once.
func callAll(t *testing.T, s *Store, check func(*testing.T, error)) {
	var all sync.WaitGroup
	for method, call := range reflect.ValueOf(s).Methods() {
		if call.Type().NumIn() == 0 || method.Name == "Sync" && s.postgres { // which has nothing to do
			continue
		}
		args := []reflect.Value{reflect.ValueOf(t.Context())}
		for i := 1; i < call.Type().NumIn(); i++ {
			arg := reflect.New(call.Type().In(i)).Elem()
			if arg.CanFloat() {
				arg.SetFloat(1)
			}
			args = append(args, arg)
		}
		all.Go(func() {
			invoke := call.Call
			if call.Type().IsVariadic() {
				invoke = call.CallSlice
			}
			results := invoke(args)
			last := results[len(results)-1].Interface()
			err, _ := last.(error)
			if listed, isList := last.(iter.Seq2[Sandbox, error]); isList {
				for _, failure := range listed {
					err = failure
				}
			}
			check(t, fmt.Errorf("%s: %w", method.Name, err))
		})
	}
	all.Wait()
}

func fillPool(t *testing.T, s *Store) {
	fronts{s, s}.race(t, 8, func(s *Store, _ int) error {
		return of(s.DB().ExecContext(Patiently(t.Context()), `SELECT pg_sleep(0.05)`)).err
	})
}

// impatient waits for a second at most.
func impatient(t *testing.T, url string) *Store {
	s := of(openPostgres(t.Context(), url+"&connect_timeout=60", time.Second)).must(t)
	t.Cleanup(func() { s.Close() })
	return s
}

func TestEveryCallOnAWorkersStoreFails(t *testing.T) {
	s := Absent()
	defer s.Close()
	callAll(t, s, func(t *testing.T, err error) {
		if !errors.Is(err, ErrAbsent) {
			t.Error(err)
		}
	})
}

func TestFrontsMigrateAtOnce(t *testing.T) {
	url := storetest.Postgres(t) + "&pool_max_conns=1"
	fronts{}.race(t, 4, func(*Store, int) error {
		s, err := OpenPostgres(t.Context(), url)
		if err != nil {
			return err
		}
		return errors.Join(of(s.Take(t.Context(), "default", StartsPerMinute, "", 1)).err, s.Close())
	})
}

func TestANewerSchemaIsRefused(t *testing.T) {
	url := storetest.Postgres(t)
	db := connect(t, url).DB()
	for _, table := range []string{"goose_db_version", "goose_cluster_version"} {
		of(db.Exec(`INSERT INTO ` + table + ` (version_id, is_applied) VALUES (9999, TRUE)`)).must(t)
		if _, err := OpenPostgres(t.Context(), url); err == nil || !strings.Contains(err.Error(), "a newer Caisson has taken it to version 9999") {
			t.Errorf("got %v", err)
		}
		of(db.Exec(`DELETE FROM ` + table + ` WHERE version_id = 9999`)).must(t)
	}
}

func TestCommitsAreDurableWhateverIsAsked(t *testing.T) {
	url := storetest.Postgres(t)
	for asked, want := range map[string]string{"off": "on", "local": "on", "remote_apply": "remote_apply"} {
		of(query(t.Context(), connect(t, url+"&synchronous_commit="+asked), scanText, `SHOW synchronous_commit`)).is(t, []string{want})
	}
}

func TestNoErrorHoldsThePassword(t *testing.T) {
	nowhere := "/name?host=" + t.TempDir()
	for url, want := range map[string]string{
		"postgres://ann:hunter2@" + nowhere:                       "unavailable",
		"postgres://ann@" + nowhere + "&password=hunter2":         "unavailable",
		"postgres://ann:hunter2@" + nowhere + "&pool_max_conns=0": "pool_max_conns",
		"postgres://ann:hunter2/x@" + nowhere:                     "percent-encoded",
		"postgres://ann:x@hunter2@" + nowhere:                     "percent-encoded",
		"postgres://ann:hunter2%zz@" + nowhere:                    "percent-encoded",
		"password=hunter2":                                        "postgres://",
	} {
		if _, err := OpenPostgres(t.Context(), url); err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", url, err)
		}
	}
}

func TestAStoppedServerIsUnavailableAndARestartFailsNoCall(t *testing.T) {
	ctx, url := t.Context(), storetest.Postgres(t)
	busy := connect(t, url)
	// With this much patience no connection is old enough to be pinged for that alone.
	idle := of(openPostgres(ctx, url, time.Hour)).must(t)
	defer idle.Close()
	fillPool(t, idle)
	tx := of(busy.DB().BeginTx(ctx, nil)).must(t)
	start := storetest.Stop(t)
	expectAway(t, of(tx.Exec(`DELETE FROM keys`)).err)
	expectAway(t, tx.Commit())
	callAll(t, busy, expectAway)
	expectAway(t, of(OpenPostgres(ctx, url)).err)
	start()
	fronts{busy, idle}.race(t, 16, func(s *Store, _ int) error { return of(s.NextEpoch(ctx, "node")).err })
	of(idle.NextEpoch(ctx, "node")).is(t, 17)
}

func TestNoCallHangsOnAFrozenServer(t *testing.T) {
	ctx, url := t.Context(), storetest.Postgres(t)
	s := impatient(t, url)
	fillPool(t, s)
	tx := of(s.DB().BeginTx(ctx, nil)).must(t)
	rows := of(s.DB().QueryContext(ctx, `SELECT generate_series(1, 100000000)`)).must(t)
	defer rows.Close()
	thaw := storetest.Freeze(t)
	var all sync.WaitGroup
	all.Go(func() { expectAway(t, tx.Commit()) })
	all.Go(func() { expectAway(t, s.DB().PingContext(ctx)) })
	all.Go(func() { expectAway(t, of(openPostgres(ctx, url, time.Second)).err) })
	all.Go(func() {
		for rows.Next() { // what was sent before
		}
		expectAway(t, rows.Err())
	})
	all.Go(func() {
		brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
		defer cancel()
		if _, err := s.Teams(brief); !errors.Is(err, context.DeadlineExceeded) || fault.Is(err, fault.Unavailable) {
			t.Errorf("the caller's own deadline gave %v", err)
		}
	})
	callAll(t, s, expectAway) // there are more of them than connections
	all.Wait()
	thaw()
	of(s.Teams(Patiently(ctx))).must(t)
}

// relay returns another URL for a database, and what makes its connections so far swallow all that they are sent.
func relay(t *testing.T, database string) (_ string, blackHole func()) {
	const socket = ".s.PGSQL.5432"
	to, folder := of(url.Parse(database)).must(t).Query().Get("host"), t.TempDir()
	listener := of(net.Listen("unix", filepath.Join(folder, socket))).must(t)
	t.Cleanup(func() { listener.Close() })
	var era atomic.Int64
	pass := func(from, to net.Conn, born int64) {
		defer to.Close()
		for buffer := make([]byte, 1<<16); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if era.Load() == born {
				_, _ = to.Write(buffer[:n]) // the other direction sees a failure
			}
		}
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("unix", filepath.Join(to, socket))
			if err != nil {
				client.Close()
				continue
			}
			go pass(client, server, era.Load())
			go pass(server, client, era.Load())
		}
	}()
	return strings.Replace(database, url.QueryEscape(to), url.QueryEscape(folder), 1), func() { era.Add(1) }
}

func TestASilentFailoverFailsNoCall(t *testing.T) {
	url, blackHole := relay(t, storetest.Postgres(t))
	s := connect(t, url)
	fillPool(t, s)
	blackHole()
	time.Sleep(defaultPatience / 5)
	of(s.NextEpoch(t.Context(), "node")).is(t, 1)
	// Close would wait for the lost ones.
	of(s.DB().Exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`)).must(t)
}

func TestAClosedConnectionIsSeenThroughTLS(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	conn := of(tls.Dial("tcp", server.Listener.Addr().String(), server.Client().Transport.(*http.Transport).TLSClientConfig)).must(t)
	defer conn.Close()
	of(io.WriteString(conn, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")).must(t)
	of(conn.Read(make([]byte, 4096))).must(t)
	if !isQuiet(conn) {
		t.Error("an idle connection is not quiet")
	}
	server.CloseClientConnections()
	of(io.ReadAll(conn)).must(t)
	if isQuiet(conn) {
		t.Error("a closed connection is quiet")
	}
}

func TestOnlyTheWaitsForTheServerAreBounded(t *testing.T) {
	ctx, s := t.Context(), impatient(t, storetest.Postgres(t)+"&pool_max_conns=2")
	rows := of(s.DB().QueryContext(ctx, `SELECT generate_series(1, 100000)`)).must(t)
	defer rows.Close()
	slow := of(s.DB().BeginTx(ctx, nil)).must(t)
	var third sync.WaitGroup
	third.Go(func() { expectAway(t, s.DB().PingContext(ctx)) })
	of(slow.ExecContext(Patiently(ctx), `SELECT pg_sleep(1.1)`)).must(t)
	third.Wait()
	must(t, slow.Commit())
	for rows.Next() { // a slow reader gets them all
	}
	must(t, rows.Err())
}

func TestAPrimaryThatTurnsReadOnlyIsLeft(t *testing.T) {
	ctx, s := t.Context(), connect(t, storetest.Postgres(t)+"&pool_max_conns=1")
	of(s.DB().Exec(`SET default_transaction_read_only = on`)).must(t)
	expectAway(t, s.AddTeam(ctx, Team{Name: "a"}))
	must(t, s.AddTeam(ctx, Team{Name: "a"}))
}

func TestOthersTablesGetTheSameDriver(t *testing.T) {
	ctx, s := t.Context(), connect(t, storetest.Postgres(t))
	of(query(ctx, s, scanText, `SELECT unnest(CAST($1 AS TEXT[]))`, oddTexts)).is(t, oddTexts)
	statement := of(s.DB().PrepareContext(ctx, `SELECT CAST($1 AS TEXT)`)).must(t)
	defer statement.Close()
	var text string
	if err := statement.QueryRow("\x00").Scan(&text); err != nil || text != "\x00" {
		t.Errorf("got %q, %v", text, err)
	}
	var name string
	for range 200 {
		name += rand.Text()
	}
	for _, err := range []error{of(statement.Exec([]byte{0})).err, s.AddTeam(ctx, Team{Name: name})} {
		if !fault.Is(err, fault.Invalid) {
			t.Errorf("got %v", err)
		}
	}
}

func TestExplainTellsAnAbsentDatabaseFromOtherErrors(t *testing.T) {
	state := func(code string) error { return &pgconn.PgError{Code: code} }
	for _, cause := range []error{state("57P01"), state("57P03"), state("53300"), state("25006"), io.ErrUnexpectedEOF, &net.OpError{Err: io.ErrClosedPipe}} {
		err := Explain(cause)
		if expectAway(t, err); !errors.Is(err, cause) || Explain(err).Error() != err.Error() {
			t.Errorf("%v became %v", cause, Explain(err))
		}
	}
	for _, cause := range []error{nil, ErrNotFound, state("23505"), context.Canceled, context.DeadlineExceeded, &net.OpError{Err: context.Canceled}} {
		if err := Explain(cause); !errors.Is(cause, err) {
			t.Errorf("%v became %v", cause, err)
		}
	}
}
