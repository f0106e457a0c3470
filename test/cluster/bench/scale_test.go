//go:build cluster

package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

var sandboxes = flag.Int("sandboxes", 20_000, "how many simulated sandboxes there are at once")

const (
	perWorker = 500
	// callers is how many calls are under way at once, where a rate is measured.
	callers  = 32
	idleSpan = 10 * time.Second
)

// scale is one front, and the simulated sandboxes of one team, which is the worst case for lists and quotas.
type scale struct {
	*front
	b       *testing.B
	workers []*simulated
	live    []*apiclient.Sandbox
	// others are the figures that are not of an operation.
	others [][]string
}

// BenchmarkSimulatedWorkers measures what a real front and a real database spend.
func BenchmarkSimulatedWorkers(b *testing.B) {
	s, certificates := &scale{b: b, live: make([]*apiclient.Sandbox, *sandboxes)}, makeCertificates(b)
	var addresses []string
	for range max(*sandboxes/perWorker, 2) {
		s.workers = append(s.workers, startSimulated(b, certificates[link.Worker], 2*perWorker))
		addresses = append(addresses, s.workers[len(s.workers)-1].address)
	}
	s.front = startFront(b, certificates[link.Front], addresses...)
	await(b, "the workers to be enrolled", func() bool {
		status, err := s.agent.Status(b.Context())
		return err == nil && status.Node.Capacity == len(s.workers)*2*perWorker
	})
	s.note("The front's memory, with no sandbox", "%.0f MiB", s.residentMiB())

	printHead(fmt.Sprintf("One front, %d **simulated** workers and %d **simulated** sandboxes of one team. CPU time and WAL are for each operation.", len(s.workers), *sandboxes),
		"Operation (simulated)", "Count", "At once", "A second", "p50", "p99", "Front's CPU", "PostgreSQL's CPU", "WAL")
	s.measureCreates()
	s.measureIdle()
	s.measureCells()
	s.measureLists()
	s.measureQuota()
	s.measureStreams()
	s.measure("Kill", len(s.live)/10, callers, func(ctx context.Context, i int) error { return s.agent.Kill(ctx, s.live[i].SandboxID) })
	s.measureLoss()
	printHead("With the same simulated workers:", "Measure (simulated)", "")
	for _, row := range s.others {
		printRow(row...)
	}
}

func (s *scale) note(name, format string, args ...any) {
	s.others = append(s.others, []string{name, fmt.Sprintf(format, args...)})
}

type cost struct {
	front, database time.Duration
	wal             float64
}

// costOf includes the sealing of the records that the work leaves, and all that the cluster does meanwhile by itself.
func (s *scale) costOf(work func()) cost {
	spent := func() cost {
		await(s.b, "the audit log to be sealed", func() bool {
			return s.number(s.b, `SELECT count(*) FROM (SELECT FROM audit_pending LIMIT 1) AS one`) == 0
		})
		return cost{s.cpu(), s.postgres.familyCPU(), s.number(s.b, `SELECT pg_current_wal_lsn() - '0/0'`)}
	}
	before := spent()
	work()
	after := spent()
	return cost{after.front - before.front, after.database - before.database, after.wal - before.wal}
}

func (s *scale) measure(name string, count, atOnce int, operation func(ctx context.Context, i int) error) {
	samples, all := make([]time.Duration, count), time.Duration(0)
	spent := s.costOf(func() {
		group, ctx := errgroup.WithContext(s.b.Context())
		group.SetLimit(atOnce)
		began := time.Now()
		for i := range count {
			group.Go(func() error {
				defer func(began time.Time) { samples[i] = time.Since(began) }(time.Now())
				return operation(ctx, i)
			})
		}
		must(s.b, group.Wait())
		all = time.Since(began)
	})
	each := time.Duration(count)
	printRow(name, fmt.Sprint(count), fmt.Sprint(atOnce), fmt.Sprintf("%.0f", float64(count)/all.Seconds()), millis(percentile(samples, 0.5)), millis(percentile(samples, 0.99)),
		millis(spent.front/each), millis(spent.database/each), fmt.Sprintf("%.1f KiB", spent.wal/1024/float64(count)))
}

func (s *scale) size(table string) float64 {
	return s.number(s.b, `SELECT pg_total_relation_size($1)`, table)
}

func (s *scale) create(ctx context.Context, i int) (*apiclient.Sandbox, error) {
	return s.agent.Create(ctx, e2b.CreateRequest{TemplateID: template.CodeInterpreter, Metadata: map[string]string{"job": fmt.Sprint("job-", i, ".")}})
}

func (s *scale) measureCreates() {
	s.measure("Create", len(s.live), callers, func(ctx context.Context, i int) (err error) {
		s.live[i], err = s.create(ctx, i)
		return err
	})
	if rows := s.number(s.b, `SELECT count(*) FROM sandboxes WHERE state = 'running'`); int(rows) != len(s.live) {
		s.b.Fatalf("the database has %v sandboxes", rows)
	}
	each := 1024 * float64(len(s.live))
	s.note("A sandbox's row, with its indexes", "%.1f KiB", s.size("sandboxes")/each)
	s.note("The audit log, for each create", "%.1f KiB", s.size("audit_records")/each)
}

func (s *scale) measureIdle() {
	spent := s.costOf(func() { time.Sleep(idleSpan) })
	s.note("CPU while all are idle, of one core", "front %.1f%%, PostgreSQL %.1f%%", 100*spent.front.Seconds()/idleSpan.Seconds(), 100*spent.database.Seconds()/idleSpan.Seconds())
	s.note("The front's memory, with all of them", "%.0f MiB", s.residentMiB())
}

func (s *scale) measureCells() {
	order := rand.New(rand.NewPCG(1, 2)).Perm(len(s.live))
	cell := func(ctx context.Context, i int) error {
		got, err := s.live[order[i]].Evaluate(ctx, firstCell)
		if err == nil && got != "6" {
			err = fmt.Errorf("a cell gave %q", got)
		}
		return err
	}
	before, count := s.size("audit_records"), len(s.live)/2
	s.measure("A cell", count, callers, cell)
	if ends := s.number(s.b, `SELECT count(*) FROM audit_records WHERE position('"action":"cell.end"' IN line) > 0`); int(ends) != count {
		s.b.Fatalf("the audit log has the ends of %v cells of %d", ends, count)
	}
	s.note(fmt.Sprintf("The audit log, for each cell of %d bytes", len(firstCell)), "%.1f KiB", (s.size("audit_records")-before)/1024/float64(count))
}

func (s *scale) get(ctx context.Context, path string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.admin.URL+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("X-Api-Key", s.admin.Key)
	response, err := s.admin.Transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(path + ": " + response.Status)
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

func (s *scale) measureLists() {
	list := func(query string, want int) func(context.Context, int) error {
		return func(ctx context.Context, _ int) error {
			var page []e2b.Sandbox
			if err := s.get(ctx, "/v2/sandboxes"+query, &page); err != nil || len(page) != want {
				return cmp.Or(err, fmt.Errorf("the list %s has %d", query, len(page)))
			}
			return nil
		}
	}
	overview := func(query string, want int) func(context.Context, int) error {
		return func(ctx context.Context, _ int) error {
			var found struct{ Matching, Running int }
			if err := s.get(ctx, admin.Prefix+"/sandboxes"+query, &found); err != nil || found.Matching != want || found.Running != len(s.live) {
				return cmp.Or(err, fmt.Errorf("the overview %s has %+v", query, found))
			}
			return nil
		}
	}
	s.measure("List a page of 100", 20, 1, list("", 100))
	s.measure("List by metadata that one has", 10, 1, list("?metadata=job%3Djob-7.", 1))
	s.measure("The console's overview", 20, 1, overview("", len(s.live)))
	s.measure("The same, with a search", 10, 1, overview("?search=job-7.", 1))
}

func (s *scale) measureQuota() {
	setQuota := func(quota *float64) {
		_, err := s.admin.ChangeTeam(s.b.Context(), control.DefaultTeam, control.TeamSettings{Quotas: map[store.Resource]*float64{store.RunningSandboxes: quota}})
		must(s.b, err)
		time.Sleep(freshness)
	}
	count := len(s.live) / 20
	setQuota(new(float64(len(s.live) + count)))
	s.measure("Create, under a quota of sandboxes", count, callers, func(ctx context.Context, i int) error {
		_, err := s.create(ctx, len(s.live)+i)
		return err
	})
	if _, err := s.create(s.b.Context(), -1); err == nil {
		s.b.Fatal("the quota let one more through")
	}
	setQuota(nil)
}

func (s *scale) measureStreams() {
	ctx, end := context.WithCancel(s.b.Context())
	defer end()
	// Each takes two descriptors here, and two in the front.
	before, count, opened := s.residentMiB(), min(len(s.live), 5000), make(chan error, 2)
	for _, sandbox := range s.live[:count] {
		go func() {
			_, err := sandbox.Run(ctx, apiclient.Command{Argv: []string{"sleep", "1d"}}, func(e2b.ProcessEvent) error {
				opened <- nil
				return nil
			})
			if ctx.Err() == nil {
				opened <- cmp.Or(err, errors.New("a stream ended"))
			}
		}()
		must(s.b, <-opened)
	}
	s.note(fmt.Sprintf("The front's memory, for each of %d open streams", count), "%.0f KiB", (s.residentMiB()-before)*1024/float64(count))
	end()
	time.Sleep(time.Second) // for the front to close them
}

func (s *scale) measureLoss() {
	lost := s.workers[0]
	count, records := float64(lost.running.Load()), s.number(s.b, `SELECT max(idx) FROM audit_records`)
	var took time.Duration
	spent := s.costOf(func() {
		began := time.Now()
		lost.die()
		await(s.b, "the ends of a lost worker's sandboxes", func() bool {
			time.Sleep(100 * time.Millisecond)
			return s.number(s.b, `SELECT count(*) FROM audit_records WHERE idx > $1 AND ends`, int64(records)) == count
		})
		took = time.Since(began)
	})
	s.note(fmt.Sprintf("From the death of a worker with %.0f sandboxes until all their ends are sealed in the log", count),
		"%.1f s, in which the front takes %.2f s of CPU and PostgreSQL %.2f s", took.Seconds(), spent.front.Seconds(), spent.database.Seconds())
}
