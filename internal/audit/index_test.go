package audit

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func actionsOf(x *Index, sandbox string) (actions []string, err error) {
	err = x.Read(sandbox, time.Time{}, false, func(event Stored) bool {
		actions = append(actions, event.Action)
		return true
	})
	return actions, err
}

func TestAnIndexFindsEachWholeEventOnceHoweverTheLogGrows(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		recorder, err := Open(dir)
		must(t, err)
		defer os.Remove(recorder.file.Name())
		defer recorder.Close()
		index, want := NewIndex(recorder), map[string][]string{}
		sandbox := rapid.SampledFrom([]string{"a", "ab"})
		check := func() {
			id := sandbox.Draw(t, "read")
			if got, err := actionsOf(index, id); err != nil || !slices.Equal(got, want[id]) {
				t.Fatalf("got %v and %v, want %v", got, err, want[id])
			}
		}
		for i := range rapid.IntRange(1, 8).Draw(t, "events") {
			event := Event{Action: fmt.Sprint(i), Sandbox: sandbox.Draw(t, "written")}
			event.Details = Details{"text": strings.Repeat("ab", rapid.SampledFrom([]int{1, 40 << 10}).Draw(t, "size"))}
			line, _ := json.Marshal(event)
			// Another process's write can be seen half done.
			cut := rapid.IntRange(0, len(line)).Draw(t, "cut")
			_, err := recorder.file.Write(line[:cut])
			must(t, err)
			check()
			_, err = recorder.file.Write(append(line[cut:], '\n'))
			must(t, err)
			want[event.Sandbox] = append(want[event.Sandbox], event.Action)
			check()
		}
	})
}

func TestAnIndexDoesNotGoThroughTheLogTwiceUnlessItWasCut(t *testing.T) {
	recorder, err := Open(t.TempDir())
	must(t, err)
	defer recorder.Close()
	index := NewIndex(recorder)
	expect := func(want ...string) {
		t.Helper()
		if got, err := actionsOf(index, "mine"); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %v and %v, want %v", got, err, want)
		}
	}
	must(t, recorder.Record(Event{Action: "passed", Sandbox: "ours"}))
	expect()
	content, err := os.ReadFile(recorder.file.Name())
	must(t, err)
	must(t, os.WriteFile(recorder.file.Name(), []byte(strings.Replace(string(content), "ours", "mine", 1)), 0o600))
	must(t, recorder.Record(Event{Action: "added", Sandbox: "mine"}))
	expect("added")

	must(t, recorder.file.Truncate(0))
	must(t, recorder.Record(Event{Action: "rotated", Sandbox: "mine"}))
	expect("rotated")
}
