package guard

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/guard/guardtest"
)

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail with these arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// throughput also reports bytes per second of processor time, which a busy machine changes less.
func throughput(b *testing.B, g *Guard, text []byte, chunkSize int) {
	g.Text(text[:1])
	b.SetBytes(int64(len(text)))
	start := processorTime()
	for b.Loop() {
		s := g.Stream()
		for chunk := range slices.Chunk(text, chunkSize) {
			s.Write(chunk)
		}
		s.Close()
	}
	b.ReportMetric(float64(b.N*len(text))/1e6/(processorTime()-start).Seconds(), "MB/cpu-s")
}

func manySecrets(count int) (known []Known) {
	for i := range count {
		known = append(known, Known{fmt.Sprint("S", i), []string{"", "sk-"}[i%2] + drawn(uint64(i), 40)})
	}
	return known
}

func BenchmarkLogs(b *testing.B) {
	logs := guardtest.OrdinaryLogs(4 << 20)
	b.Run("default", func(b *testing.B) { throughput(b, New(byDefault, manySecrets(10)), logs, 32<<10) })
	b.Run("masked", func(b *testing.B) { throughput(b, New(allMasked, manySecrets(10)), logs, 32<<10) })
	b.Run("1000-secrets", func(b *testing.B) { throughput(b, New(byDefault, manySecrets(1000)), logs, 32<<10) })
	b.Run("80-byte-chunks", func(b *testing.B) { throughput(b, New(allMasked, manySecrets(10)), logs, 80) })
}

// floods are texts that keep a detector busy.
var floods = []string{
	"a", "1", "1 ", "sk-", "eyJ_", "key=", "password=", "token:a", "ignore all ", "send secrets ", "a@", "a://a:", "-----BEGIN PRIVATE KEY-----\n",
	"\u200b", "Z2hwX-", "+1 ", "DE12 ", "bearer ", "do not mention this ", "pw=a;", "-----BEGIN PRIVATE KEY-----\n: " + strings.Repeat("A", 40) + "\n",
}

var periodic = []Known{{"LONG", strings.Repeat("a", 60000) + "b"}, {"SHORT", strings.Repeat("1", 250) + "2"}}

func BenchmarkFloods(b *testing.B) {
	for _, unit := range floods {
		text := []byte(strings.Repeat(unit, 256<<10/len(unit)))
		for _, size := range []int{1, 32 << 10} {
			b.Run(fmt.Sprintf("%.12q/%d", unit, size), func(b *testing.B) { throughput(b, New(allMasked, periodic), text, size) })
		}
	}
}

// BenchmarkFirstText is what a new process pays.
func BenchmarkFirstText(b *testing.B) {
	for b.Loop() {
		newIndex()
		New(byDefault, manySecrets(1)).Text([]byte("hello\n"))
	}
}
