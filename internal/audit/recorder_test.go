package audit

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func logIn(dir string) string { return filepath.Join(dir, "events.jsonl") }

func open(t *testing.T, dir string) *Recorder {
	t.Helper()
	r, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

// actions returns each line's action, or "torn" for a line that is no record.
func actions(t *testing.T, dir string) (all []string) {
	t.Helper()
	log, err := os.ReadFile(logIn(dir))
	must(t, err)
	for line := range strings.Lines(string(log)) {
		var record struct {
			V      int
			Time   time.Time
			Action string
		}
		if json.Unmarshal([]byte(line), &record) != nil || record.V != formatVersion || record.Time.IsZero() {
			record.Action = "torn"
		}
		all = append(all, record.Action)
	}
	return all
}

func expectActions(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := actions(t, dir); !slices.Equal(got, want) {
		t.Errorf("the log has %q, want %q", got, want)
	}
}

func tear(t *testing.T, dir string) {
	t.Helper()
	file, err := os.OpenFile(logIn(dir), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	_, err = file.WriteString(`{"v":1,"act`)
	must(t, errors.Join(err, file.Close()))
}

func TestARecordIsOneLineOfAPrivateFileAtOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	must(t, open(t, dir).Record(Event{Action: "first", Details: Details{"code": Text("\n{\"v\":1,\"action\":\"forged\"}\n")}}))
	must(t, open(t, dir).Record(Event{Action: "second"}))
	expectActions(t, dir, "first", "second")
	if info, err := os.Stat(logIn(dir)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the log is %v, %v", info, err)
	}
}

func TestALineThatACrashToreCostsNoOtherRecord(t *testing.T) {
	dir := t.TempDir()
	must(t, open(t, dir).Record(Event{Action: "before"}))
	tear(t, dir)
	r := open(t, dir)
	must(t, r.Record(Event{Action: "after"}))
	must(t, r.Record(Event{Action: "later"}))
	expectActions(t, dir, "before", "torn", "after", "later")
}

func TestAShortWriteFailsAndCostsNoOtherRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := open(t, dir)
		log := r.file
		// A pipe whose reader leaves stands in for a disk that fills.
		reader, writer, err := os.Pipe()
		must(t, err)
		defer writer.Close()
		go func() {
			defer reader.Close()
			_, _ = io.CopyN(log, reader, 20)
		}()
		r.file = writer
		if r.Record(Event{Action: strings.Repeat("x", 2<<20)}) == nil {
			t.Error("half a record passed for a whole one")
		}
		r.file = log
		must(t, r.Record(Event{Action: "after"}))
		expectActions(t, dir, "torn", "after")
	})
}

func TestRecordsAreRefusedWhileTheLogCannotBeSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := open(t, dir)
		reader, writer, err := os.Pipe() // it takes writes, and cannot be synced
		must(t, err)
		defer reader.Close()
		defer writer.Close()
		log := r.file
		r.file = writer
		must(t, r.Record(Event{Action: "unsynced"}))
		time.Sleep(syncDelay)
		synctest.Wait()

		r.file = log
		if r.Record(Event{Action: "refused"}) == nil {
			t.Error("a record was taken after a failed sync")
		}
		time.Sleep(syncDelay)
		synctest.Wait()
		must(t, r.Record(Event{Action: "recovered"}))
		expectActions(t, dir, "recovered")
	})
}

func TestALogThatCannotBeWrittenIsAnError(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(logIn(dir), 0o700))
	if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), "opening the audit log") {
		t.Errorf("got %v", err)
	}
	r := open(t, t.TempDir())
	must(t, r.Close())
	if r.Record(Event{Action: "late"}) == nil {
		t.Error("a closed log took a record")
	}
}

func TestConcurrentWritersDoNotMixTheirLines(t *testing.T) {
	dir := t.TempDir()
	recorders := []*Recorder{open(t, dir), open(t, dir)} // as of two processes
	var want []string
	var writers sync.WaitGroup
	for i := range 100 {
		action := fmt.Sprintf("%03d", i)
		want = append(want, action)
		writers.Go(func() {
			if err := recorders[i%2].Record(Event{Action: action, Details: Details{"code": strings.Repeat("x", i*100)}}); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if got := slices.Sorted(slices.Values(actions(t, dir))); !slices.Equal(got, want) {
		t.Errorf("the log has %q", got)
	}
}

func TestLongTextIsKeptAsItsStartAndDigest(t *testing.T) {
	fits := strings.Repeat("x", MaxText)
	if Text(fits) != any(fits) {
		t.Error("text at the limit was cut")
	}
	long := fits[1:] + "€ is cut in two"
	got := Text(long).(Details)
	if got["start"] != fits[1:] || got["bytes"] != len(long) || got["sha256"] != fmt.Sprintf("%x", sha256.Sum256([]byte(long))) {
		t.Errorf("got %.80v", got)
	}
}
