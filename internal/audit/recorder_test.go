package audit

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func TestARecordIsOneLineOfAPrivateFileAtOnce(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "audit")
	r := open(t, dir, 0)
	must(t, r.Record(Event{Action: "first", Details: Details{"code": Text("\n{\"v\":1,\"action\":\"forged\"}\n")}}))
	must(t, open(t, dir, 0).Record(Event{Action: "second"}))
	expectActions(t, r, "first", "second")
	seal(t, r)
	files, err := os.ReadDir(dir)
	must(t, err)
	for _, file := range files {
		if info, err := file.Info(); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s is %v, %v", file.Name(), info.Mode(), err)
		}
	}
}

func TestALineThatAnotherProcessToreCostsNoOtherRecord(t *testing.T) {
	dir := t.TempDir()
	r := open(t, dir, 0)
	must(t, r.Record(Event{Action: "before"}))
	appendTo(t, logIn(dir), `{"v":1,"act`)
	seal(t, r)
	must(t, r.Record(Event{Action: "after"}))
	seal(t, r)
	expectActions(t, r, "before", "torn", "after")
	expectVerdict(t, dir, "", "")
}

// fillDisk has this process's files stop growing at the log's size and a little.
func fillDisk(t *testing.T, dir string) (free func()) {
	info, err := os.Stat(logIn(dir))
	must(t, err)
	var was unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &was))
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(info.Size()) + 20, Max: was.Max}))
	return func() { must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &was)) }
}

func TestAFullDiskRefusesWorkAndLosesNoNoteUncounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := open(t, dir, 0)
		// The limit also binds the file in which "go test" lists what tests open, so it must be above that one's size.
		must(t, r.Record(Event{Action: "before", Details: Details{"text": strings.Repeat("x", 1<<20)}}))
		free := fillDisk(t, dir)
		refused, held := r.Record(Event{Action: "refused"}), r.Note(Event{Action: "killed"})
		dropped := r.Note(Event{Action: "large", Details: Details{"text": strings.Repeat("x", maxHeld)}})
		_, unsealed := r.Seal(t.Context())
		time.Sleep(3 * settleDelay)
		synctest.Wait()
		free()
		if refused == nil || held == nil || dropped == nil || unsealed == nil {
			t.Errorf("a full disk gave %v, %v, %v and %v", refused, held, dropped, unsealed)
		}

		time.Sleep(3 * settleDelay) // with no call to prompt it
		synctest.Wait()
		expectActions(t, r, "before", "torn", "killed", "audit.outage")
		if log, _ := os.ReadFile(logIn(dir)); !strings.Contains(string(log), `{"dropped":1,"refused":1}`) {
			t.Errorf("the log is %s", log)
		}
		if verdict := expectVerdict(t, dir, "", ""); verdict.Size != 4 {
			t.Errorf("got %+v", verdict)
		}
		must(t, r.Record(Event{Action: "after"}))
	})
}

func TestRecordsAreRefusedWhileTheLogCannotBeSealed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := open(t, dir, 0)
		must(t, os.Mkdir(filepath.Join(dir, "head.new"), 0o700))
		must(t, r.Record(Event{Action: "unsealed"}))
		time.Sleep(settleDelay)
		synctest.Wait()
		if r.Record(Event{Action: "refused"}) == nil {
			t.Error("a record was taken after a failed seal")
		}
		must(t, r.Note(Event{Action: "killed"}))

		must(t, os.Remove(filepath.Join(dir, "head.new")))
		time.Sleep(settleDelay)
		synctest.Wait()
		must(t, r.Record(Event{Action: "recovered"}))
		expectActions(t, r, "unsealed", "killed", "audit.outage", "recovered")
	})
}

func TestALogThatCannotBeWrittenIsAnError(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(logIn(dir), 0o700))
	if _, err := Open(dir, options(0)); err == nil || !strings.Contains(err.Error(), "opening the audit log") {
		t.Errorf("got %v", err)
	}
	r := open(t, t.TempDir(), 0)
	must(t, r.Close())
	if r.Record(Event{Action: "late"}) == nil {
		t.Error("a closed log took a record")
	}
}

func TestAnotherKeyDoesNotSignOn(t *testing.T) {
	dir := t.TempDir()
	fill(t, open(t, dir, 0), 2)
	other, err := Open(dir, Options{Key: func(generate func() ([]byte, error)) ([]byte, error) { return generate() }})
	must(t, err)
	must(t, other.Record(Event{Action: "late"}))
	if err := other.Close(); err == nil || !strings.Contains(err.Error(), "another key") {
		t.Errorf("got %v", err)
	}
}

func TestConcurrentWritersLoseNothingAcrossSegments(t *testing.T) {
	dir := t.TempDir()
	recorders := []*Recorder{open(t, dir, 8<<10), open(t, dir, 8<<10)} // as of two processes
	var want []string
	var writers sync.WaitGroup
	for i := range 100 {
		r, action := recorders[i%2], fmt.Sprintf("%03d", i)
		want = append(want, action)
		writers.Go(func() {
			time.Sleep(time.Duration(i) * time.Millisecond)
			err := r.Record(Event{Action: action, Sandbox: action, Details: Details{"code": strings.Repeat("x", i*100)}})
			if i%10 == 0 && err == nil {
				_, err = r.Seal(t.Context())
			}
			seen := 0
			if err = errors.Join(err, r.Scan(action, func(Stored) { seen++ })); err != nil || seen != 1 {
				t.Errorf("a record was read back %d times: %v", seen, err)
			}
		})
	}
	writers.Wait()
	seal(t, recorders[0])
	if got := slices.Sorted(slices.Values(actions(t, recorders[0], Query{}))); !slices.Equal(got, want) {
		t.Errorf("the log has %q", got)
	}
	expectVerdict(t, dir, "", "")
}

// writeForever prints each action once it has been recorded, and each checkpoint.
func writeForever(dir string) {
	key := os.Getenv(writerVariable + "_KEY")
	r, err := Open(dir, Options{Key: func(func() ([]byte, error)) ([]byte, error) { return []byte(key), nil }, SegmentSize: 256 << 10})
	for i := 0; err == nil; i++ {
		action := fmt.Sprintf("%d.%d", os.Getpid(), i)
		if err = r.Record(Event{Action: action, Details: Details{"code": strings.Repeat("x", i%7*9000)}}); err == nil {
			fmt.Println(action)
		}
		if i%3 == 0 && err == nil {
			var signed Checkpoint
			if signed, err = r.Seal(context.Background()); err == nil {
				fmt.Println("checkpoint", strings.ReplaceAll(signed.Note, "\n", "|"))
			}
		}
	}
	fmt.Println("failed:", err)
	os.Exit(1)
}

func TestProcessesThatAreKilledAtAnyMomentLoseNoRecordAndForkNoTree(t *testing.T) {
	dir := t.TempDir()
	key, _ := testKey()
	var mu sync.Mutex
	var said []string
	var writers sync.WaitGroup
	for lane := range 3 {
		writers.Go(func() {
			for round := range 5 {
				writer := exec.Command(os.Args[0])
				writer.Env = append(os.Environ(), writerVariable+"="+dir, writerVariable+"_KEY="+string(key))
				out, _ := writer.StdoutPipe()
				if err := writer.Start(); err != nil {
					t.Error(err)
					return
				}
				lines := wholeLines(out)
				for n := 0; lines.Scan(); n++ {
					if n == 3+lane+2*round {
						time.AfterFunc(time.Duration(round*700)*time.Microsecond, func() { _ = writer.Process.Kill() })
					}
					mu.Lock()
					said = append(said, lines.Text())
					mu.Unlock()
				}
				_ = writer.Wait()
			}
		})
	}
	writers.Wait()
	r := open(t, dir, 256<<10)
	seal(t, r)
	recorded, checked := actions(t, r, Query{}), 0
	for i, line := range said {
		if note, ok := strings.CutPrefix(line, "checkpoint "); !ok && !slices.Contains(recorded, line) {
			t.Errorf("the log lacks %q", line)
		} else if ok && i%3 == 0 {
			expectVerdict(t, dir, strings.ReplaceAll(note, "|", "\n"), "")
			checked++
		}
	}
	if checked == 0 {
		t.Error("no checkpoint was signed")
	}
}

// oldLog writes one as it was before it had a tree, with a line that a crash tore.
func oldLog(t testing.TB, dir string, count int) []byte {
	file, err := os.Create(logIn(dir))
	check(t, err)
	defer file.Close()
	out := bufio.NewWriter(file)
	for i := range count {
		fmt.Fprintf(out, `{"v":1,"time":"2026-01-02T03:04:05.678Z","action":"cell.start","team":"default","principal":"agent","sandbox":"s%d","details":{"code":"%0200d"}}`+"\n", i/10, i)
		if i == 3 {
			fmt.Fprintln(out, `{"v":1,"ti`)
		}
	}
	check(t, out.Flush())
	content, err := io.ReadAll(io.NewSectionReader(file, 0, 4<<20))
	check(t, err)
	return content
}

func TestAnOldLogIsTakenIntoTheTreeWholeButNotByOneShortRun(t *testing.T) {
	const count = 5000
	dir := t.TempDir()
	old := oldLog(t, dir, count)
	run := open(t, dir, 0)
	must(t, run.Record(Event{Action: "new"}))
	must(t, run.Close())
	if verdict := expectVerdict(t, dir, "", ""); verdict.Size == 0 || verdict.Size > count/2 {
		t.Errorf("a short run sealed %d records", verdict.Size)
	}

	r := open(t, dir, 0)
	if got := actions(t, r, Query{Sandbox: "s499"}); len(got) != 10 {
		t.Errorf("before it is sealed, a sandbox has %q", got)
	}
	seal(t, r)
	if got := actions(t, r, Query{From: count}); !slices.Equal(got, []string{"cell.start", "new", "audit.adopt"}) {
		t.Errorf("it ends with %q", got)
	}
	if now, _ := os.ReadFile(logIn(dir)); !strings.HasPrefix(string(now), string(old)) {
		t.Error("the old lines were changed")
	}
	if verdict := expectVerdict(t, dir, "", ""); verdict.Unsealed != 0 || verdict.AdoptedBefore <= count {
		t.Errorf("got %+v", verdict)
	}
	if got := verified(t, export(t, r, "s0")); got.Records != 10 {
		t.Errorf("an old sandbox's export is %+v", got)
	}
}

func BenchmarkRecord(b *testing.B) {
	r := open(b, b.TempDir(), 0)
	event := Event{Action: "cell.start", Team: "default", Principal: "agent", Sandbox: "s0123456789abcdef012", Details: Details{"call": "01234567", "code": "print(6 * 7)"}}
	for b.Loop() {
		check(b, r.Record(event))
	}
}

func BenchmarkALogOfAMillion(b *testing.B) {
	dir := b.TempDir()
	oldLog(b, dir, 1_000_000)
	r := open(b, dir, 0)
	began := time.Now()
	seal(b, r)
	b.Logf("sealed in %v", time.Since(began))
	b.Run("export", func(b *testing.B) {
		for b.Loop() {
			export(b, r, "s5000")
		}
	})
	b.Run("verify", func(b *testing.B) {
		for b.Loop() {
			expectVerdict(b, dir, "", "")
		}
	})
}
