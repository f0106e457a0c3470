package control

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/audit/sink"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

// auditedCluster is a database and a sink, which takes records only while it is up.
type auditedCluster struct {
	*testing.T
	url    string
	policy *policy.Policy
	up     atomic.Bool

	mu       sync.Mutex
	key      []byte
	received strings.Builder
}

func newAuditedCluster(t *testing.T) *auditedCluster {
	a := &auditedCluster{T: t, url: storetest.Postgres(t)}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !a.up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		_, _ = io.Copy(&a.received, r.Body)
	}))
	t.Cleanup(receiver.Close)
	file := filepath.Join(t.TempDir(), "policy.yaml")
	err := os.WriteFile(file, []byte("version: 1\naudit:\n  sinks:\n    - otlp: "+receiver.URL+"\n"), 0o600)
	if err == nil {
		a.policy, err = policy.Load(file)
	}
	testmain.Must(t, err)
	return a
}

// open returns a control that has only its audit log.
func (a *auditedCluster) open(config Config) *Control {
	c := &Control{store: config.Store, records: config.Store, workers: config.Front, audit: config.Audit, log: slog.New(slog.DiscardHandler)}
	c.inForce.Store(a.policy)
	c.guards.mayHaveSecrets = func() bool { return false }
	var err error
	c.dialer, err = dial.New(a.policy.Outside)
	testmain.Must(a, err)
	testmain.Must(a, c.openAudit(a.Context(), config))
	a.Cleanup(c.CloseAudit)
	return c
}

func (a *auditedCluster) front() *Control {
	records, err := store.OpenPostgres(a.Context(), a.url)
	testmain.Must(a, err)
	a.Cleanup(func() { records.Close() })
	log, err := audit.OpenPostgres(a.Context(), records.DB(), audit.PostgresOptions{
		Options: audit.Options{Key: func(generate func() ([]byte, error)) (_ []byte, err error) {
			if a.key == nil {
				a.key, err = generate()
			}
			return a.key, err
		}},
		Put: func(context.Context, string, []byte) error { return nil },
		Get: func(context.Context, string) ([]byte, error) { return nil, nil },
		Log: slog.New(slog.DiscardHandler),
	})
	testmain.Must(a, err)
	a.Cleanup(func() { log.Close() })
	return a.open(Config{Store: records, Audit: log, Front: struct{ Workers }{}})
}

func (a *auditedCluster) expectSent(text string, times int) {
	a.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if got := strings.Count(a.received.String(), text); got != times {
		a.Errorf("the sink has %s %d times, want %d", text, got, times)
	}
}

func (a *auditedCluster) expectWithheld(c *Control, want ...string) {
	a.Helper()
	shown, err := c.withUnconfirmed(a.Context(), DefaultTeam, nil)
	testmain.Must(a, err)
	var got []string
	for _, record := range shown {
		if got = append(got, record.ID); record.State != store.Running {
			a.Errorf("%s is shown as %s", record.ID, record.State)
		}
	}
	if strings.Join(got, " ") != strings.Join(want, " ") {
		a.Fatalf("it withholds %q, want %q", got, want)
	}
}

func TestEveryFrontWithholdsAnEndUntilTheSinksHaveIt(t *testing.T) {
	a, ctx := newAuditedCluster(t), t.Context()
	one, other := a.front(), a.front()
	for i, id := range []string{"plain", "awaited", "unrecorded"} {
		record := store.Sandbox{
			ID: id, Team: DefaultTeam, Epoch: 1, State: store.Running, StartedAt: time.Unix(int64(i+1), 0), Profile: policy.Profile{AwaitSink: id != "plain"},
		}
		testmain.Must(t, one.store.AddSandbox(ctx, record))
		testmain.Must(t, one.store.EndSandbox(ctx, id, 1, time.Now(), "killed"))
		if id != "unrecorded" {
			testmain.Must(t, one.record(eventOf(record, "sandbox.end", nil)))
		}
	}
	testmain.Must(t, other.confirmGone(ctx, "plain"))
	brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if other.confirmGone(brief, "awaited") == nil {
		t.Error("it is reported gone while the sink is down")
	}
	testmain.Must(t, one.releaseDelivered(ctx, time.Hour))
	a.expectWithheld(one, "awaited", "unrecorded")
	for deadline := time.Now().Add(time.Minute); !strings.Contains(one.evidence.sinks.Statuses()[0].Error, "503"); time.Sleep(askEvery) {
		if time.Now().After(deadline) {
			t.Fatalf("the sink's status is %+v", one.evidence.sinks.Statuses())
		}
	}

	a.up.Store(true)
	testmain.Must(t, other.confirmGone(ctx, "awaited"))
	a.expectSent(`"sandbox":"awaited"`, 1)
	a.expectWithheld(one, "unrecorded")

	testmain.Must(t, one.releaseDelivered(ctx, 0))
	testmain.Must(t, other.confirmGone(ctx, "unrecorded"))
	a.expectSent(`"late":true`, 1)
	a.expectSent(`"action":"policy.load"`, 2)
	a.expectWithheld(one)
}

func TestAWorkerAwaitsTheSinksThroughAFront(t *testing.T) {
	a := newAuditedCluster(t)
	front := a.front()
	log := audit.NewRemote(func(ctx context.Context, batch audit.Batch) error {
		return front.evidence.shared.Append(ctx, 1, batch, audit.Sender{Name: "worker-1", Check: front.ScrubEvent})
	})
	t.Cleanup(func() { log.Close() })
	worker := a.open(Config{Audit: log, AwaitSinks: front.AwaitSinks})
	const known = "a key that only the front knows"
	front.evidence.customKey.keep(known)

	record := store.Sandbox{ID: "box", Team: DefaultTeam, State: store.Ended}
	worker.expectDelivery(record)
	worker.note(eventOf(record, "sandbox.end", audit.Details{"cause": known}))
	worker.sendEnd(record)
	brief, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if worker.confirmGone(brief, "box") == nil {
		t.Error("it is reported gone while the sink is down")
	}
	a.up.Store(true)
	testmain.Must(t, worker.confirmGone(t.Context(), "box"))
	a.expectSent(`"worker":"worker-1","details":{"cause":"[masked`, 1)
	a.expectSent(`"action":"policy.load"`, 1)

	if _, err := sink.Start(front.audit, []policy.Sink{{Kind: policy.FileSink, Target: filepath.Join(t.TempDir(), "sink")}}, sink.Network{}, front.log); err == nil ||
		!strings.Contains(err.Error(), "cannot have a file sink") {
		t.Errorf("a file sink on a front gives %v", err)
	}
}
