//go:build cluster

package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/cluster/link"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/template"
)

var rounds = flag.Int("rounds", 60, "how many sandboxes each side of the hop's benchmark creates")

const (
	firstCell = "import pandas as pd\ndf = pd.DataFrame({'a': [1, 2, 3]})\nint(df['a'].sum())"
	// repeats is how many further cells, and commands, each round times.
	repeats = 5
	// quiet lets the kernel finish what the last step left, so that no sample pays for another.
	quiet  = 50 * time.Millisecond
	target = 5 * time.Millisecond

	firstResult = "Create and first pandas cell, pool warm"
	furtherCell = "A further cell"
	command     = "`commands.run(\"true\")`"
)

// side is a single machine, or a front and a worker.
type side struct {
	*apiclient.Client
	samples map[string][]time.Duration
	// isWarm asks the process that has the pools, since a front's knowledge is up to a second old.
	isWarm func() bool
}

// BenchmarkHop takes turns between a single machine and a cluster, both on default settings.
func BenchmarkHop(b *testing.B) {
	single, cluster := startSingle(b), startCluster(b)
	sides := []*side{single, cluster}
	settle := func() {
		await(b, "the pools to fill", func() bool { return single.isWarm() && cluster.isWarm() })
		time.Sleep(quiet)
	}
	for round := range *rounds + 1 {
		for _, s := range sides {
			if round <= 1 { // the first fills the caches
				s.samples = map[string][]time.Duration{}
			}
			s.round(b, settle)
		}
		slices.Reverse(sides)
	}

	printHead(fmt.Sprintf("The hop through a front, with real sandboxes, in %d rounds. A write and its sync take %s here.", *rounds, millis(timeSync(b))),
		"Measure", "One machine, p50", "p99", "Front and worker, p50", "p99", "Added, p50", "Target")
	for _, name := range []string{firstResult, furtherCell, command} {
		alone, through := single.samples[name], cluster.samples[name]
		added, verdict := percentile(through, 0.5)-percentile(alone, 0.5), ""
		if name == firstResult {
			verdict = fmt.Sprint(target, map[bool]string{true: ": met", false: ": **missed**"}[added <= target])
		}
		printRow(name, millis(percentile(alone, 0.5)), millis(percentile(alone, 0.99)),
			millis(percentile(through, 0.5)), millis(percentile(through, 0.99)), millis(added), verdict)
	}
}

func (s *side) round(b *testing.B, settle func()) {
	ctx := b.Context()
	timed := func(name string, step func()) {
		began := time.Now()
		step()
		s.samples[name] = append(s.samples[name], time.Since(began))
	}
	var sandbox *apiclient.Sandbox
	evaluate := func(code, want string) {
		if got, err := sandbox.Evaluate(ctx, code); err != nil || got != want {
			b.Fatalf("a cell gave %q, not %q: %v", got, want, err)
		}
	}
	settle()
	timed(firstResult, func() {
		var err error
		sandbox, err = s.Create(ctx, e2b.CreateRequest{TemplateID: template.CodeInterpreter})
		must(b, err)
		evaluate(firstCell, "6")
	})
	settle()
	for i := range repeats {
		timed(furtherCell, func() { evaluate(fmt.Sprint("len(df) + ", i), fmt.Sprint(3+i)) })
	}
	for range repeats {
		timed(command, func() {
			end, err := sandbox.Run(ctx, apiclient.Command{Argv: []string{"/bin/bash", "-l", "-c", "true"}, Timeout: time.Minute},
				func(e2b.ProcessEvent) error { return nil })
			if must(b, err); end.ExitCode != 0 {
				b.Fatal("true ended with ", end.Status)
			}
		})
	}
	must(b, s.Kill(ctx, sandbox.SandboxID))
}

func startSingle(b *testing.B) *side {
	address := freeAddress(b)
	_, data := start(b, nil, "serve", "--listen="+address)
	dirs := home.Dirs{Data: data}
	await(b, "the server", func() bool { return dirs.ServerURL(time.Second) != "" })
	key, err := dirs.ReadKey(control.AgentKey)
	must(b, err)
	client := newClient(address, key)
	return &side{Client: client, isWarm: func() bool {
		status, err := client.Status(b.Context())
		must(b, err)
		return status.Node.Warm
	}}
}

func startCluster(b *testing.B) *side {
	certificates, address, health := makeCertificates(b), freeAddress(b), freeAddress(b)
	f := startFront(b, certificates[link.Front], address)
	worker, _ := start(b, nil, "cluster", "worker", "--cluster-listen="+address, "--health-listen="+health, "--cluster-tls="+certificates[link.Worker])
	await(b, "the worker's pools", func() bool {
		status, err := f.agent.Status(b.Context())
		return err == nil && status.Node.Warm
	})
	fmt.Fprintln(os.Stderr, "Waiting until the worker has sent its templates to the storage")
	await(b, "the templates to be stored", func() bool {
		const parts, span = `SELECT count(*) FROM archive_parts`, 3 * time.Second
		stored, before := f.number(b, parts), f.cpu()+worker.cpu()
		time.Sleep(span)
		return stored > 0 && f.number(b, parts) == stored && f.cpu()+worker.cpu()-before < span/20
	})
	syscall.Sync() // or the commits would queue behind the storage's writes
	return &side{Client: f.agent, isWarm: func() bool { return gauge(b, health, "caisson_pools_full") == 1 }}
}

// timeSync says how much of a commit is the disk's.
func timeSync(b *testing.B) time.Duration {
	file, err := os.Create(filepath.Join(b.TempDir(), "synced"))
	must(b, err)
	defer file.Close()
	samples := make([]time.Duration, 100)
	for i := range samples {
		began := time.Now()
		_, err := file.WriteAt(make([]byte, 8<<10), 0)
		must(b, err)
		must(b, syscall.Fdatasync(int(file.Fd())))
		samples[i] = time.Since(began)
	}
	return percentile(samples, 0.5)
}

// gauge adds up the series of a name in a process's metrics.
func gauge(b *testing.B, address, name string) (sum float64) {
	response, err := http.Get("http://" + address + "/metrics")
	must(b, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(b, err)
	for _, series := range regexp.MustCompile(`(?m)^`+name+`(?:\{.*\})? (\S+)$`).FindAllSubmatch(text, -1) {
		value, err := strconv.ParseFloat(string(series[1]), 64)
		must(b, err)
		sum += value
	}
	return sum
}
