package client_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caisson-sandbox/caisson/client"
)

func buildExample(t *testing.T, name string) string {
	t.Helper()
	source, built := "../examples/"+name, filepath.Join(t.TempDir(), name)
	files, err := filepath.Glob(source + "/*")
	must(t, err)
	for _, file := range files { // for the test cache
		_, err := os.Stat(file)
		must(t, err)
	}
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", built, source).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return built
}

func expectOutput(t *testing.T, cmd *exec.Cmd, status int, lines ...string) {
	t.Helper()
	output, _ := cmd.CombinedOutput()
	for _, line := range lines {
		if !strings.Contains(string(output), line) || cmd.ProcessState.ExitCode() != status {
			t.Fatalf("want status %d and %q, got %v and:\n%s", status, line, cmd.ProcessState, output)
		}
	}
}

func TestTheHelloExample(t *testing.T) {
	expectOutput(t, exec.Command(buildExample(t, "go-hello")), 0, `"42" units, and "84" in the fork`)
}

// waiter returns the sandbox whose task waits for a file, other than one.
func waiter(t *testing.T, not string) (found *client.Sandbox) {
	t.Helper()
	eventually(t, "the task that waits", func() bool {
		for info, err := range caisson.List(t.Context(), client.Filter{}) {
			must(t, err)
			if found = caisson.Sandbox(info.ID); info.ID != not && info.Metadata["batch"] != "" {
				if _, err := found.Files().Stat(t.Context(), "waiting"); err == nil {
					return true
				}
			}
		}
		return false
	})
	return found
}

func TestTheBatchExample(t *testing.T) {
	built := buildExample(t, "go-batch")
	batch := func(folder, results string, flags ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), built, append(flags, "-results", results)...)
		cmd.Dir = folder
		return cmd
	}

	t.Run("as shipped", func(t *testing.T) {
		expectOutput(t, batch("../examples/go-batch", filepath.Join(t.TempDir(), "results")), 0,
			"6 tasks: 4 passed, 2 failed by themselves, 0 failed by Caisson, 0 not run")
	})

	t.Run("after kill -9 and a crash", func(t *testing.T) {
		folder := t.TempDir()
		results := filepath.Join(folder, "results")
		must(t, os.WriteFile(folder+"/setup.sh", []byte("date +%s.%N >made"), 0o600))
		must(t, os.WriteFile(folder+"/tasks.jsonl", []byte(`{"id": "fails", "script": "cat made; exit 3"}
			{"id": "waits", "script": "touch waiting; until test -e go; do sleep 0.1; done; cat made", "timeoutSeconds": 240}`), 0o600))

		first := batch(folder, results, "-parallel", "1")
		must(t, first.Start())
		left := waiter(t, "")
		made := shell(t, left, "cat made")
		expectOutput(t, batch(folder, results), 1, "another run has it")
		must(t, first.Process.Kill())
		_ = first.Wait()
		file, err := os.OpenFile(results, os.O_APPEND|os.O_WRONLY, 0)
		must(t, err)
		fmt.Fprint(file, `{"id":"waits","outcome":"pas`)
		must(t, file.Close())

		var summary strings.Builder
		second := batch(folder, results, "-tries", "1")
		second.Stdout = &summary
		must(t, second.Start())
		crashed := waiter(t, left.ID())
		_, err = left.Info(t.Context())
		matches(t, err, client.ErrEnded)
		crash(t, crashed.ID())
		equal(t, fmt.Sprint(second.Wait()), "exit status 1")
		equal(t, summary.String(), "2 tasks: 0 passed, 1 failed by themselves, 1 failed by Caisson, 0 not run\nCaisson failed 1 tries in all\n")

		summary.Reset()
		third := batch(folder, results)
		third.Stdout = &summary
		must(t, third.Start())
		crashed = waiter(t, crashed.ID())
		crash(t, crashed.ID())
		// The task may end, and its sandbox with it, before this is answered.
		_ = waiter(t, crashed.ID()).Files().WriteFile(t.Context(), "go", nil)
		must(t, third.Wait())
		equal(t, summary.String(), "2 tasks: 1 passed, 1 failed by themselves, 0 failed by Caisson, 0 not run\nCaisson failed 2 tries in all\n")

		// The failing task ran once, both saw one set-up, and nothing is left.
		written, err := os.ReadFile(results)
		must(t, err)
		equal(t, strings.Count(string(written), `"id":"fails"`), 1)
		equal(t, strings.Count(string(written), made), 2)
		equal(t, listed(t, caisson, client.Filter{}), "")
		for snapshot, err := range caisson.Snapshots(t.Context(), client.SnapshotFilter{}) {
			t.Fatalf("%v is left (%v)", snapshot, err)
		}
	})
}
