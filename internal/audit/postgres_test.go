package audit

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

// cluster is a database, and a storage for checkpoints.
type cluster struct {
	testing.TB
	url         string
	db          *sql.DB
	segmentSize int64

	mu      sync.Mutex
	objects map[string]string
	away    error
}

func newCluster(t testing.TB, segmentSize int64) *cluster {
	c := &cluster{TB: t, url: storetest.Postgres(t), segmentSize: segmentSize, objects: map[string]string{}}
	c.db = c.connect()
	return c
}

func (c *cluster) connect() *sql.DB {
	s, err := store.OpenPostgres(c.Context(), c.url)
	must(c, err)
	c.Cleanup(func() { s.Close() })
	return s.DB()
}

func (c *cluster) front() *Postgres {
	p, err := OpenPostgres(c.Context(), c.connect(), PostgresOptions{Options: options(c.segmentSize), Put: c.put, Get: c.get, Log: slog.New(slog.DiscardHandler)})
	must(c, err)
	c.Cleanup(func() { p.Close() })
	return p
}

// idleFront does nothing in the background.
func (c *cluster) idleFront() *Postgres {
	p := c.front()
	p.stopTending()
	p.tending.Wait()
	return p
}

func (c *cluster) put(_ context.Context, key string, data []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.away == nil {
		c.objects[key] = string(data)
	}
	return c.away
}

func (c *cluster) get(_ context.Context, key string) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.objects[key]; !ok && c.away == nil {
		return nil, fs.ErrNotExist
	}
	return []byte(c.objects[key]), c.away
}

func (c *cluster) execute(statements ...string) {
	c.Helper()
	for _, statement := range statements {
		_, err := c.db.ExecContext(c.Context(), statement)
		must(c, err)
	}
}

// backUp returns what puts the log's tables back as they are now.
func (c *cluster) backUp() (restore func()) {
	tables := []string{"audit_head", "audit_records", "audit_segments", "audit_cursors"}
	for _, table := range tables {
		c.execute("CREATE TABLE old_" + table + " AS TABLE " + table)
	}
	return func() {
		for _, table := range tables {
			c.execute("DELETE FROM "+table, "INSERT INTO "+table+" TABLE old_"+table)
		}
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it is still not so that %s", what)
		}
	}
}

var anyone = Sender{Name: "worker-1", Check: func(*Event) error { return nil }}

// worker sends through JSON to the first front that takes its batch.
func worker(t testing.TB, writer int64, fronts ...*Postgres) *Remote {
	r := NewRemote(func(ctx context.Context, sent Batch) error {
		var batch Batch
		encoded, err := json.Marshal(sent)
		if err := errors.Join(err, json.Unmarshal(encoded, &batch)); err != nil {
			return err
		}
		for _, front := range fronts {
			if err = front.Append(ctx, writer, batch, anyone); err == nil {
				break
			}
		}
		return err
	})
	t.Cleanup(func() { r.Close() })
	return r
}

func TestALineThatCommitsLateIsSealedUnasked(t *testing.T) {
	c := newCluster(t, 0)
	p := c.front()
	slow, err := c.db.BeginTx(t.Context(), nil)
	must(t, err)
	line, _ := Event{Action: "slow"}.encode(time.Now())
	_, err = slow.Exec(`INSERT INTO audit_pending (line) VALUES ($1)`, line)
	must(t, err)
	fill(t, p, 2)
	must(t, slow.Commit())
	eventually(t, "it is sealed", func() bool { return len(actions(t, p, Query{Sealed: true})) == 3 })
	expectActions(t, p, "step.0", "step.1", "slow")
	if lag, failing := p.Lag(); lag != 0 || failing {
		t.Errorf("the lag is %v, and failing %v", lag, failing)
	}
}

func TestARestartOfTheDatabaseLosesNothingAcknowledged(t *testing.T) {
	c := newCluster(t, 0)
	one, other := c.front(), c.front()
	logs := []Log{one, other, worker(t, 1, one, other)}
	before := fill(t, one, 2)

	var running sync.WaitGroup
	var over atomic.Bool
	var recorded atomic.Int64
	acknowledged, refused := make([][]string, len(logs)), make([]int, len(logs))
	for w, log := range logs {
		running.Go(func() {
			for i := 0; !over.Load(); i++ {
				event := Event{Action: fmt.Sprint("step.", i), Sandbox: fmt.Sprint("box", w)}
				if i%2 == 0 {
					_ = log.Note(event) // it is held
				} else if log.Record(event) != nil {
					refused[w]++
					time.Sleep(10 * time.Millisecond)
					continue
				} else {
					recorded.Add(1)
				}
				acknowledged[w] = append(acknowledged[w], event.Action)
			}
		})
	}
	eventually(t, "they write", func() bool { return recorded.Load() > 50 })
	start := storetest.Stop(t)
	for w, log := range logs {
		if err := log.Record(Event{Action: "refused"}); !fault.Is(err, fault.Unavailable) {
			t.Errorf("with no database, log %d gives %v", w, err)
		}
		if _, failing := log.Lag(); !failing {
			t.Errorf("log %d does not know that it is failing", w)
		}
	}
	if _, err := one.Read(t.Context(), Query{}, func(Stored) bool { return true }); !fault.Is(err, fault.Unavailable) {
		t.Errorf("with no database, a read gives %v", err)
	}
	start()
	then := recorded.Load()
	eventually(t, "they write again", func() bool { return recorded.Load() > then+50 })
	over.Store(true)
	running.Wait()

	counted, want := 0, len(logs)
	for w, log := range logs {
		must(t, log.Flush(t.Context()))
		// A record whose commit was cut off may be there too, but nothing twice or out of order.
		got := slices.DeleteFunc(actions(t, other, Query{Sandbox: fmt.Sprint("box", w)}), func(a string) bool { return !slices.Contains(acknowledged[w], a) })
		if want += refused[w]; !slices.Equal(got, acknowledged[w]) {
			t.Errorf("log %d has %d of its %d records, or another order", w, len(got), len(acknowledged[w]))
		}
	}
	for _, outage := range events(t, one, Query{Action: outageAction}) {
		var details struct{ Refused int }
		must(t, json.Unmarshal(outage.Details, &details))
		counted += details.Refused
	}
	if counted != want {
		t.Errorf("the log counts %d refusals of %d", counted, want)
	}
	expectProblem(t, other, before.Note, "")
}

func TestChangedTablesAreFound(t *testing.T) {
	c := newCluster(t, 1000)
	p := c.idleFront()
	for range 3 {
		fill(t, p, 7)
	}
	restore := c.backUp()
	for _, change := range []struct {
		statement, problem string
		stopsSigning       bool
	}{
		{`UPDATE audit_records SET line = line || ' ' WHERE idx = 4`, "record 4 was edited", false},
		{`UPDATE audit_records SET line = line || ' ', hashes = sha256('\x00' || line || ' ') WHERE idx = 4`, "the tree has been changed at record 5", false},
		{`DELETE FROM audit_records WHERE idx IN (8, 9)`, "records 8 to 9 were removed", false},
		{`UPDATE audit_records SET sandbox = 1 WHERE idx = 2`, "what record 2 is found by", false},
		{`UPDATE audit_segments SET latest = 1 WHERE first_idx = 7`, "what record 7 is found by", false},
		{`DELETE FROM audit_segments WHERE first_idx = 7`, "lacks records 7 to 13", false},
		{`DELETE FROM audit_segments WHERE first_idx = 0`, "no record of pruning", false},
		{`DELETE FROM audit_records WHERE idx = 20`, "record 20 was removed", true},
		{`UPDATE audit_records SET line = line || ' ', hashes = sha256('\x00' || line || ' ') WHERE idx = 20`, "do not give the root", true},
		{`UPDATE audit_head SET size = 14`, "not signed with the log's key", true},
		{`DELETE FROM audit_head`, "audit_head", true},
	} {
		c.execute(change.statement)
		expectProblem(t, p, "", change.problem)
		must(t, p.Note(Event{Action: "next"}))
		_, err := p.Seal(t.Context())
		recorded, appended := p.Record(Event{Action: "work"}), p.Append(t.Context(), 1, Batch{[]Line{{1, []byte("{}")}}}, anyone)
		if isDamage(err) != change.stopsSigning || (recorded != nil) != change.stopsSigning || (appended != nil) != change.stopsSigning {
			t.Errorf("after %s, sealing gives %v, recording %v and appending %v", change.statement, err, recorded, appended)
		}
		must(t, p.Flush(t.Context()))
		restore()
		c.execute("DELETE FROM audit_pending")
		seal(t, p)
		expectProblem(t, p, "", "")
	}

	c.execute(`UPDATE audit_records SET line = line || ' ' WHERE idx = 4`)
	if got := actions(t, p, Query{Sandbox: "a"})[2]; got != string(Damaged) {
		t.Errorf("an edited record is read as %s", got)
	}
	var export strings.Builder
	if err := p.Export(t.Context(), "a", &export); !isDamage(err) || export.Len() > 0 {
		t.Errorf("an export of it has %d bytes, and gives %v", export.Len(), err)
	}
}

func TestTheStoredCheckpointShowsARollback(t *testing.T) {
	c := newCluster(t, 0)
	p := c.idleFront()
	fill(t, p, 3)
	restore := c.backUp()

	c.away = fault.New(fault.Unavailable, "the storage is away")
	if err := p.storeCheckpoint(t.Context()); !errors.Is(err, c.away) {
		t.Errorf("storing gives %v", err)
	}
	if _, err := p.Verify(t.Context(), Trust{}); !errors.Is(err, c.away) {
		t.Errorf("verifying without the storage gives %v", err)
	}
	latest := fill(t, p, 3)
	c.away = nil
	must(t, p.storeCheckpoint(t.Context()))
	if stored := slices.Collect(maps.Values(c.objects)); !slices.Equal(stored, []string{latest.Note, latest.Note}) || c.objects[CheckpointKey] == "" {
		t.Fatalf("the storage has %q", c.objects)
	}
	expectProblem(t, p, "", "")

	restore()
	expectProblem(t, p, "", "rolled back: audit/checkpoint in the storage covers 6 records, and the log has 3")
	for range 2 {
		fill(t, p, 4)
		if err := p.storeCheckpoint(t.Context()); !isDamage(err) || c.objects[CheckpointKey] != latest.Note {
			t.Fatalf("storing over the evidence gives %v", err)
		}
	}
	expectProblem(t, p, "", "its first 6 records are not those")
	if got := actions(t, p, Query{Action: "audit.rollback"}); len(got) != 1 {
		t.Errorf("it is recorded %d times", len(got))
	}

	delete(c.objects, CheckpointKey)
	latest = fill(t, p, 1)
	must(t, p.Close())
	if expectProblem(t, p, "", ""); c.objects[CheckpointKey] != latest.Note {
		t.Error("closing did not store the checkpoint")
	}
}

func TestALeaseOutlastsItsTermButNotItsHolder(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 0)
	living, dying, other := c.idleFront(), c.idleFront(), c.idleFront()
	take := func(name string) bool {
		ran, err := other.Cursor(name).Advance(t.Context(), func(context.Context, int64) (int64, error) { return 5, nil })
		must(t, err)
		return ran
	}
	_, err := living.Cursor("kept").Advance(t.Context(), func(context.Context, int64) (int64, error) {
		_, err := dying.Cursor("lost").Advance(t.Context(), func(ctx context.Context, _ int64) (int64, error) {
			dying.db.Close()
			<-ctx.Done()
			eventually(t, "the other takes over", func() bool { return take("lost") })
			return 99, nil
		})
		if at, _ := other.Cursor("lost").Position(t.Context()); err == nil || at.Next != 5 {
			t.Errorf("the first holder got %v, and the cursor is at %d", err, at.Next)
		}
		if take("kept") {
			t.Error("an older lease that is in use was taken")
		}
		return 1, nil
	})
	must(t, err)
}

func TestAFrozenSealerLosesTheLock(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 0)
	frozen, other := c.idleFront(), c.front()
	must(t, other.Record(Event{Action: "first"}))
	err := frozen.grow(t.Context(), func(g *growth) error {
		must(t, other.Record(Event{Action: "second"}))
		eventually(t, "the other seals", func() bool { return len(actions(t, other, Query{Sealed: true})) == 2 })
		return g.sign(t.Context())
	})
	if err == nil {
		t.Error("it signed after all")
	}
	expectProblem(t, other, "", "")
}

func TestImportKeepsTheTree(t *testing.T) {
	for _, pruned := range []bool{false, true} {
		t.Run(fmt.Sprint("pruned=", pruned), func(t *testing.T) {
			dir, c := t.TempDir(), newCluster(t, 1000)
			folder := open(t, dir, 1000)
			var old Checkpoint
			for range 6 {
				old = fill(t, folder, 11)
			}
			if pruned {
				must(t, folder.Prune(t.Context(), Retention{Size: 1}, 30))
			}
			appendTo(t, logIn(dir), `{"v":1,"ti`)
			must(t, folder.Record(Event{Action: "unsealed", Sandbox: "a"}))
			_, err := folder.Cursor("sink-otlp-1").Advance(t.Context(), func(context.Context, int64) (int64, error) { return 60, nil })
			must(t, err)

			c.execute(`ALTER TABLE audit_records ADD CONSTRAINT interrupt CHECK (idx < 50)`)
			if _, err := Import(t.Context(), c.db, folder); err == nil {
				t.Fatal("it was not interrupted")
			}
			p := c.front()
			if err := p.Record(Event{Action: "early"}); err == nil || !strings.Contains(err.Error(), "has not finished") {
				t.Errorf("a front on half an import gives %v", err)
			}
			c.execute(`ALTER TABLE audit_records DROP CONSTRAINT interrupt`)
			imported, err := Import(t.Context(), c.db, folder)
			must(t, err)
			if latest, _ := p.Latest(); latest != imported || imported != seal(t, folder) {
				t.Fatalf("the checkpoints are %v and %v", latest, imported)
			}
			same := func(a, b Stored) bool { return string(a.Envelope()) == string(b.Envelope()) }
			want := events(t, folder, Query{Flawed: true})
			if got := events(t, p, Query{Flawed: true}); len(got) < len(want) || !slices.EqualFunc(got[:len(want)], want, same) || pruned != (got[0].Index > 0) {
				t.Fatalf("it has other records: %d for %d", len(got), len(want))
			}
			if at, _ := p.Cursor("sink-otlp-1").Position(t.Context()); at.Next != 60 {
				t.Errorf("the sink is at %d", at.Next)
			}

			fill(t, p, 4)
			_, err = Import(t.Context(), c.db, folder)
			must(t, err)
			expectProblem(t, p, old.Note, "")
			if got, want := exported(t, p, "a").Records, exported(t, folder, "a").Records+2; got != want {
				t.Errorf("the export has %d records, want %d", got, want)
			}
			must(t, p.Prune(t.Context(), Retention{Size: 1}, 55))
			expectProblem(t, p, imported.Note, "")

			fill(t, folder, 20)
			if _, err := Import(t.Context(), c.db, folder); !fault.Is(err, fault.Conflict) {
				t.Errorf("importing a log that has gone its own way gives %v", err)
			}
			rewrite(t, folder.dir.segment(44, eventsFile), func(lines []string) []string { return lines[1:] })
			if _, err := Import(t.Context(), c.db, folder); !fault.Is(err, fault.Damaged) {
				t.Errorf("importing a damaged log gives %v", err)
			}
		})
	}
}

var typical = Event{
	Action: "cell.start", Team: "default", Principal: "agent", Key: "key_0123456789ab",
	Policy: "sha256:" + strings.Repeat("a", 64), Image: "sha256:" + strings.Repeat("b", 64),
	Details: Details{"call": "0123456789abcdef", "code": "print(sum(range(100)))", "language": "python"},
}

// BenchmarkPostgresRecord counts the time until all is sealed. "baseline" is a bare INSERT of the same line.
func BenchmarkPostgresRecord(b *testing.B) {
	b.Run("baseline", func(b *testing.B) {
		c := newCluster(b, 0)
		line, _ := typical.encode(time.Now())
		for b.Loop() {
			_, err := c.db.ExecContext(b.Context(), `INSERT INTO audit_pending (line) VALUES ($1)`, line)
			must(b, err)
		}
	})
	// A load with no rate goes as fast as it can.
	for _, load := range []struct{ workers, callers, rate int }{{0, 1, 0}, {0, 256, 0}, {8, 256, 0}, {8, 256, 10_000}} {
		b.Run(fmt.Sprintf("workers=%d/callers=%d/rate=%d", load.workers, load.callers, load.rate), func(b *testing.B) {
			c := newCluster(b, 0)
			fronts := []*Postgres{c.front(), c.front()}
			logs := []Log{fronts[0], fronts[1]}
			if load.workers > 0 {
				logs = nil
			}
			for w := range load.workers {
				logs = append(logs, worker(b, int64(w+1), fronts[w%2]))
			}
			var running sync.WaitGroup
			var taken atomic.Int64
			lags := make([]time.Duration, load.callers)
			b.ResetTimer()
			began := time.Now()
			for caller := range load.callers {
				running.Go(func() {
					event := typical
					for n := taken.Add(1); n <= int64(b.N); n = taken.Add(1) {
						if load.rate != 0 {
							time.Sleep(time.Until(began.Add(time.Duration(n) * time.Second / time.Duration(load.rate))))
						}
						event.Sandbox = fmt.Sprint("sandbox", n%20_000)
						if err := logs[caller%len(logs)].Record(event); err != nil {
							b.Error(err)
							return
						}
						lag, _ := fronts[caller%2].Lag()
						lags[caller] = max(lags[caller], lag)
					}
				})
			}
			running.Wait()
			if size := seal(b, fronts[0]).Size; size != int64(b.N) {
				b.Errorf("%d of %d are sealed", size, b.N)
			}
			b.ReportMetric(math.Round(float64(b.N)/b.Elapsed().Seconds()), "records/s")
			b.ReportMetric(slices.Max(lags).Seconds(), "most-lag-s")
		})
	}
}

// BenchmarkPostgresRead looks for a few records among 200,000. "baseline" reads them all.
func BenchmarkPostgresRead(b *testing.B) {
	const count = 200_000
	c, event := newCluster(b, 0), typical
	p := c.front()
	must(b, p.Record(Event{Action: "alert.raised"}))
	for n := range count {
		event.Sandbox = fmt.Sprint("sandbox", n%20_000)
		if must(b, p.Note(event)); n%5000 == 0 {
			seal(b, p)
		}
	}
	seal(b, p)
	c.execute("ANALYZE")
	middle := events(b, p, Query{Sandbox: "sandbox1"})[5].Time
	for name, query := range map[string]Query{
		"baseline": {}, "sandbox": {Sandbox: "sandbox7"}, "action": {Action: "alert.raised", Backward: true},
		"time": {Since: middle, Until: middle}, "tail": {From: count - 10},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if len(events(b, p, query)) == 0 {
					b.Fatal("it found nothing")
				}
			}
		})
	}
	b.Run("export", func(b *testing.B) {
		for b.Loop() {
			exported(b, p, "sandbox7")
		}
	})
}
