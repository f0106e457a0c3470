package front

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/cluster/link/linktest"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

const team = "ours"

var (
	quiet    = slog.New(slog.DiscardHandler)
	operator = control.Principal{Team: control.DefaultTeam, Name: "operator", Role: control.Admin}
)

// fixture is a front on a real database. It polls and keeps its roster only when a test does that for it.
type fixture struct {
	*Front
	t       *testing.T
	workers *link.Identity
}

func newFixture(t *testing.T) *fixture {
	ctx, authority, known := t.Context(), linktest.NewAuthority(t), new(sync.Map)
	keys := func(name string, generate func() ([]byte, error)) ([]byte, error) {
		made, err := generate()
		key, _ := known.LoadOrStore(name, made)
		return key.([]byte), err
	}
	records, err := store.OpenPostgres(ctx, storetest.Postgres(t))
	must(t, err)
	t.Cleanup(func() { records.Close() })
	config := Config{
		Store: records, Catalogue: archive.NewCatalogue(records.DB(), nil), Key: []byte(rand.Text()), Log: quiet,
		Discover: func(context.Context) (map[string]string, error) { return nil, nil },
	}
	config.Audit, err = audit.OpenPostgres(ctx, records.DB(), audit.PostgresOptions{
		Options: audit.Options{Key: func(generate func() ([]byte, error)) ([]byte, error) { return keys(control.AuditKey, generate) }},
		Put:     func(context.Context, string, []byte) error { return nil },
		Get:     func(context.Context, string) ([]byte, error) { return nil, nil },
		Log:     quiet,
	})
	must(t, err)
	t.Cleanup(func() { config.Audit.Close() })
	config.Identity, err = link.LoadIdentity(authority.Issue(string(link.Front)), link.Front, quiet)
	must(t, err)
	f := &fixture{Front: New(config), t: t}
	f.workers, err = link.LoadIdentity(authority.Issue(string(link.Worker)), link.Worker, quiet)
	must(t, err)
	c, err := control.Open(ctx, control.Config{
		Policy: policy.Default(), Store: records, Secrets: func() (*store.Store, error) { return records, nil }, Audit: config.Audit,
		Keys: keys, HasKey: func(string) bool { return true }, DataDir: t.TempDir(), CacheDir: t.TempDir(), Front: f.Front, Log: quiet,
	})
	must(t, err)
	t.Cleanup(func() {
		f.Close()
		c.Close()
		c.CloseAudit()
	})
	f.close()
	f.Start(c)
	f.work.Wait()
	f.Address = f.listen(f.Identity, f.Service())
	_, err = c.CreateTeam(ctx, operator, team, control.TeamSettings{})
	must(t, err)
	return f
}

func (f *fixture) listen(as *link.Identity, handler http.Handler) string {
	listener, err := as.Listen(f.t.Context(), "127.0.0.1:0")
	must(f.t, err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	f.t.Cleanup(func() { server.Close() })
	return listener.Addr().String()
}

// standIn speaks the link as a worker does, and has no sandboxes.
type standIn struct {
	*Worker
	fixture   *fixture
	at        string
	transport *http.Transport
	// told is the run that it is, with what fronts have told that.
	told atomic.Pointer[link.Polling]
	// door gets the requests that a front passes on.
	door atomic.Pointer[http.HandlerFunc]
}

func (f *fixture) join() *standIn {
	s, calls := &standIn{fixture: f, transport: f.workers.Transport()}, &link.Mux{Log: quiet}
	f.t.Cleanup(s.transport.CloseIdleConnections)
	link.Poll.Handle(calls, func(_ context.Context, polling link.Polling) (link.Status, error) {
		if polling.Run == s.told.Load().Run {
			s.told.Store(&polling)
		}
		told := s.told.Load()
		load := control.Load{Stats: node.Stats{Capacity: 4, Ready: true}, Room: 4}
		return link.Status{Protocol: link.Protocol, Run: told.Run, Enrolled: told.Enrolment != nil, Taking: true, Load: load}, nil
	})
	s.at = f.listen(f.workers, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(link.HopHeader) == "" {
			calls.ServeHTTP(w, r)
		} else {
			(*s.door.Load())(w, r)
		}
	}))
	f.roster.mu.Lock()
	f.roster.found[s.at] = s.at
	f.roster.mu.Unlock()
	s.start()
	return s
}

// start begins a new run at the same address.
func (s *standIn) start() {
	s.told.Store(&link.Polling{Run: rand.Text()})
	s.poll()
	s.Worker, _ = s.fixture.at(s.at)
}

func (s *standIn) poll() {
	s.fixture.t.Helper()
	must(s.fixture.t, s.fixture.poll(s.fixture.t.Context(), address{s.fixture.Front, s.at}))
}

func (s *standIn) Send(ctx context.Context, name string, body []byte) ([]byte, error) {
	return link.Post(ctx, s.transport, s.fixture.Address, name, http.Header{link.WorkerHeader: {s.told.Load().Enrolment.Token}}, body)
}

func newRow(id string) store.Sandbox {
	return store.Sandbox{ID: id, Team: team, State: store.Running, TokenKey: "a2V5", Profile: policy.Profile{Name: "standard"}}
}

// add gives it a sandbox.
func (s *standIn) add(id string, state store.State) store.Sandbox {
	t, row := s.fixture.t, newRow(id)
	must(t, s.Grant(t.Context(), team, 0))
	must(t, link.AddSandbox.Send(t.Context(), s, row))
	row.State = state
	must(t, link.PutState.Send(t.Context(), s, link.State{Record: row}))
	return row
}

func (f *fixture) row(id string) store.Sandbox {
	row, err := f.Store.Sandbox(f.t.Context(), id)
	must(f.t, err)
	return row
}

// text returns the one value of a statement.
func (f *fixture) text(statement string) (value string) {
	f.t.Helper()
	must(f.t, f.Store.DB().QueryRowContext(f.t.Context(), statement).Scan(&value))
	return value
}
