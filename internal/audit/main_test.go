package audit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

// writerVariable has the test binary append to the log that it names, until it is killed.
const writerVariable = "CAISSON_TEST_AUDIT_WRITER"

func TestMain(m *testing.M) {
	if dir := os.Getenv(writerVariable); dir != "" {
		writeForever(dir)
	}
	testmain.Run(m)
}

var must = testmain.Must

// tester is a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Fatalf(string, ...any)
	Cleanup(func())
}

func check(t tester, err error) {
	if t.Helper(); err != nil {
		t.Fatalf("%v", err)
	}
}

var testKey = sync.OnceValues(generateKey)

func options(segmentSize int64) Options {
	return Options{Key: func(func() ([]byte, error)) ([]byte, error) { return testKey() }, SegmentSize: segmentSize}
}

func publicKey() string {
	key, _ := testKey()
	return PublicKeyIn(key)
}

func logIn(dir string) string { return filepath.Join(dir, "events.jsonl") }

func open(t tester, dir string, segmentSize int64) *Recorder {
	t.Helper()
	r, err := Open(dir, options(segmentSize))
	check(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func seal(t tester, r Log) Checkpoint {
	t.Helper()
	checkpoint, err := r.Seal(context.Background())
	check(t, err)
	return checkpoint
}

// fill records count events, of the sandboxes a and b in turn, and seals them.
func fill(t tester, r Log, count int) Checkpoint {
	t.Helper()
	for i := range count {
		check(t, r.Record(Event{Action: fmt.Sprint("step.", i), Sandbox: string(rune('a' + i%2)), Details: Details{"text": "<é>"}}))
	}
	return seal(t, r)
}

// actions returns each record's action or flaw.
func actions(t tester, r Log, query Query) (all []string) {
	t.Helper()
	query.Flawed = true
	_, err := r.Read(context.Background(), query, func(event Stored) bool {
		all = append(all, event.Action+string(event.Flaw))
		return true
	})
	check(t, err)
	return all
}

func expectActions(t tester, r Log, want ...string) {
	t.Helper()
	if got := actions(t, r, Query{}); !slices.Equal(got, want) {
		t.Fatalf("the log has %q, want %q", got, want)
	}
}

// expectVerdict wants one problem with those words in it, or with none a good log.
func expectVerdict(t tester, dir, outside, want string) Verdict {
	t.Helper()
	verdict, err := VerifyLog(context.Background(), dir, Trust{Key: publicKey(), Checkpoint: outside})
	check(t, err)
	if got := strings.Join(verdict.Problems, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
		t.Fatalf("the problems are %q, want %q", got, want)
	}
	return verdict
}

func appendTo(t tester, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	check(t, err)
	defer file.Close()
	_, err = file.WriteString(text)
	check(t, err)
}

func rewrite(t tester, path string, change func(lines []string) []string) {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, []byte(strings.Join(change(slices.Collect(strings.Lines(string(content)))), "")), 0o600))
}
