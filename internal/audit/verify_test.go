package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/mod/sumdb/tlog"
	"pgregory.net/rapid"
)

func export(t tester, r *Recorder, sandbox string) []byte {
	t.Helper()
	var out bytes.Buffer
	check(t, r.Export(context.Background(), sandbox, &out))
	return out.Bytes()
}

func verified(t tester, export []byte) Exported {
	t.Helper()
	got, err := VerifyExport(bytes.NewReader(export), publicKey())
	check(t, err)
	return got
}

func TestVerifySaysWhatWasDoneToTheLogAndWhere(t *testing.T) {
	for want, change := range map[string]func([]string) []string{
		"line 3: record 2 was edited":             func(l []string) []string { l[2] = strings.Replace(l[2], "step.2", "step.7", 1); return l },
		"line 6: record 5 was edited":             func(l []string) []string { l[5] = " " + l[5]; return l },
		"line 1: record 0 was removed":            func(l []string) []string { return l[1:] },
		"line 2: records 1 to 3 were removed":     func(l []string) []string { return slices.Delete(l, 1, 4) },
		"line 2: records were reordered: 4 is in": func(l []string) []string { l[1], l[4] = l[4], l[1]; return l },
		"line 4: record 2 is repeated":            func(l []string) []string { return slices.Insert(l, 3, l[2]) },
		"line 4: a line was inserted":             func(l []string) []string { return slices.Insert(l, 3, "{}\n") },
		"line 5: records 4 to 5 were cut":         func(l []string) []string { return l[:4] },
	} {
		t.Run(want, func(t *testing.T) {
			dir := t.TempDir()
			r := open(t, dir, 0)
			fill(t, r, 6)
			must(t, r.Close())
			rewrite(t, logIn(dir), change)
			expectVerdict(t, dir, "", "events.jsonl, "+want)

			// The log goes on and says so, and what was done stays in sight.
			r = open(t, dir, 0)
			must(t, r.Record(Event{Action: "later", Sandbox: "c"}))
			must(t, r.Close())
			if verdict, err := VerifyLog(t.Context(), dir, Trust{}); err != nil || len(verdict.Problems) == 0 {
				t.Errorf("after more work it gave %+v, %v", verdict, err)
			}
			r = open(t, dir, 0)
			if got := verified(t, export(t, r, "c")); got.Records != 1 {
				t.Errorf("later work has %+v", got)
			}
			if !slices.Contains(actions(t, r, Query{}), "damaged") && !strings.Contains(want, "inserted") {
				t.Error("a query did not notice")
			}
		})
	}
}

func TestAnyChangedOrMissingFileOfTheLogIsFound(t *testing.T) {
	dir := t.TempDir()
	r := open(t, dir, 600)
	for _, count := range []int{7, 6, 3} {
		fill(t, r, count)
	}
	must(t, r.Close())
	paths, _ := filepath.Glob(filepath.Join(dir, "[0eh]*"))
	if len(paths) != 12 {
		t.Fatalf("the files are %q", paths)
	}
	found := func() bool {
		verdict, err := VerifyLog(t.Context(), dir, Trust{Key: publicKey()})
		return err != nil || len(verdict.Problems) > 0
	}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		must(t, errors.Join(err, os.Remove(path)))
		if !found() {
			t.Errorf("%s was not missed", filepath.Base(path))
		}
		for i := 5; i < len(content); i += 23 {
			changed := slices.Clone(content)
			changed[i] ^= 1
			if must(t, os.WriteFile(path, changed, 0o600)); !found() && !strings.HasSuffix(path, "head.json") {
				t.Errorf("byte %d of %s can be changed", i, filepath.Base(path))
			}
		}
		must(t, os.WriteFile(path, content, 0o600))
	}
	expectVerdict(t, dir, "", "")

	for _, kind := range []string{eventsFile, hashesFile, indexFile, summaryFile} {
		must(t, os.Remove(r.dir.segment(0, kind)))
	}
	expectVerdict(t, dir, "", "records 0 to 6 were removed, and no record of pruning")
}

func TestOnlyAnOutsideCheckpointShowsALogThatWasPutBack(t *testing.T) {
	dir, backup := t.TempDir(), t.TempDir()
	r := open(t, dir, 0)
	early := fill(t, r, 3)
	must(t, os.CopyFS(backup, os.DirFS(dir)))
	late := fill(t, r, 3)
	expectVerdict(t, dir, early.Note, "")
	expectVerdict(t, dir, late.Note, "")

	expectVerdict(t, backup, "", "")
	expectVerdict(t, backup, late.Note, "the tail has been cut: the outside checkpoint covers 6 records, and the log has 3")
	fill(t, open(t, backup, 0), 5)
	expectVerdict(t, backup, late.Note, "the first 6 records are not those")
	expectVerdict(t, dir, strings.Replace(late.Note, "\n6\n", "\n5\n", 1), "not signed with the log's key")
}

func TestAnExportFailsWithAnyByteOrLineChanged(t *testing.T) {
	r := open(t, t.TempDir(), 0)
	fill(t, r, 5)
	good := export(t, r, "a")
	if got := verified(t, good); got.Records != 3 || got.Sandbox != "a" || got.Size != 5 {
		t.Fatalf("got %+v", got)
	}
	refuse := func(what string, changed []byte) {
		t.Helper()
		// With no key, which is the harder case.
		if _, err := VerifyExport(bytes.NewReader(changed), ""); err == nil {
			t.Fatalf("it passed with %s", what)
		}
	}
	trailer := bytes.Index(good, []byte(trailerStart))
	for i := range good {
		// All before the trailer is under one digest. In the trailer, case and spare bits could hide a change.
		masks := []byte{1 << (i % 8)}
		if i >= trailer {
			masks = []byte{1, 2, 3, 0x20}
		}
		for _, mask := range masks {
			changed := slices.Clone(good)
			changed[i] ^= mask
			refuse(fmt.Sprint("a change in byte ", i), changed)
		}
	}
	lines := slices.Collect(bytes.Lines(good))
	for i := range lines {
		refuse("a line removed", bytes.Join(slices.Delete(slices.Clone(lines), i, i+1), nil))
		refuse("a line twice", bytes.Join(slices.Insert(slices.Clone(lines), i, lines[i]), nil))
		refuse("a cut", bytes.Join(lines[:i], nil))
		swapped := slices.Clone(lines)
		swapped[i], swapped[(i+1)%len(lines)] = swapped[(i+1)%len(lines)], swapped[i]
		refuse("lines swapped", bytes.Join(swapped, nil))
	}
	refuse("no last newline", good[:len(good)-1])
	refuse("a space after it", append(slices.Clone(good), ' '))

	other, _ := generateKey()
	if _, err := VerifyExport(bytes.NewReader(good), PublicKeyIn(other)); err == nil || !strings.Contains(err.Error(), "not the one given") {
		t.Errorf("another key gave %v", err)
	}
}

func TestADamagedRecordIsNotExported(t *testing.T) {
	dir := t.TempDir()
	r := open(t, dir, 0)
	fill(t, r, 4)
	rewrite(t, logIn(dir), func(l []string) []string { l[2] = strings.Replace(l[2], `"a"`, `"b"`, 1); return l })
	var out bytes.Buffer
	if err := r.Export(t.Context(), "a", &out); err == nil || out.Len() > 0 {
		t.Errorf("got %v and %q", err, out.String())
	}
}

func FuzzVerifyExport(f *testing.F) {
	r := open(f, f.TempDir(), 0)
	fill(f, r, 3)
	f.Add(export(f, r, "a"))
	f.Add([]byte(`{"format":"caisson-audit-export","v":1}` + "\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		if got, err := VerifyExport(bytes.NewReader(content), ""); err == nil && got.Records != 2 {
			t.Errorf("it passed with %+v", got)
		}
		_, _ = FindCheckpoint(content)
	})
}

// plainRoot is RFC 6962's definition.
func plainRoot(lines [][]byte) tlog.Hash {
	if len(lines) == 1 {
		return tlog.RecordHash(lines[0])
	}
	half := 1
	for 2*half < len(lines) {
		half *= 2
	}
	return tlog.NodeHash(plainRoot(lines[:half]), plainRoot(lines[half:]))
}

func TestHoweverALogIsSealedCutAndPrunedItReadsAndProvesTheSame(t *testing.T) {
	root := t.TempDir()
	if _, err := os.Stat("/dev/shm"); err == nil { // it syncs thousands of times
		root, err = os.MkdirTemp("/dev/shm", "audit")
		must(t, err)
		defer os.RemoveAll(root)
	}
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		check(t, err)
		segmentSize := rapid.Int64Range(100, 2000).Draw(t, "segment")
		r := open(t, dir, segmentSize)
		var all []Stored
		catchUp := func() {
			_, err := r.Read(context.Background(), Query{From: int64(len(all))}, func(event Stored) bool {
				all = append(all, event)
				return true
			})
			check(t, err)
		}
		for range rapid.IntRange(1, 8).Draw(t, "steps") {
			for range rapid.IntRange(1, 9).Draw(t, "events") {
				check(t, r.Record(Event{Action: fmt.Sprint("step.", len(all)), Sandbox: rapid.SampledFrom([]string{"a", "ab", ""}).Draw(t, "of")}))
				catchUp()
			}
			switch rapid.IntRange(0, 3).Draw(t, "then") {
			case 1:
				seal(t, r)
			case 2:
				seal(t, r)
				check(t, r.Prune(context.Background(), Retention{Size: 1}, rapid.Int64Range(0, int64(len(all))).Draw(t, "delivered")))
			case 3: // a process died as it closed the segment
				if h, _ := r.dir.readHead(); h.Size > h.First && !exists(r.dir.segment(h.First, eventsFile)) {
					check(t, os.Rename(logIn(dir), r.dir.segment(h.First, eventsFile)))
				}
			}
			catchUp()
		}
		var lines [][]byte
		for i, event := range all {
			if lines = append(lines, event.Line); event.Index != int64(i) {
				t.Fatalf("record %d has the index %d", i, event.Index)
			}
		}
		signed := seal(t, r)
		if tree, _ := openCheckpoint(signed.Note, publicKey()); tree.Hash != plainRoot(lines) {
			t.Fatalf("the root of %d records is wrong", tree.N)
		}
		var want []string
		for _, event := range all[expectVerdict(t, dir, signed.Note, "").PrunedBefore:] {
			if event.Sandbox == "a" {
				want = append(want, event.Action)
			}
		}
		backward := actions(t, r, Query{Sandbox: "a", Backward: true})
		slices.Reverse(backward)
		if got := actions(t, r, Query{Sandbox: "a"}); !slices.Equal(got, want) || !slices.Equal(backward, want) || verified(t, export(t, r, "a")).Records != len(want) {
			t.Fatalf("got %q and %q, want %q", got, backward, want)
		}
	})
}

func TestRecordsExpireOnceTheSinksHaveThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, keep := t.TempDir(), Retention{Age: 4 * time.Hour}
		r := open(t, dir, 0)
		old := fill(t, r, 2)
		time.Sleep(2 * time.Hour)
		fill(t, r, 1)
		must(t, r.Prune(t.Context(), keep, math.MaxInt64))
		time.Sleep(3 * time.Hour)
		must(t, r.Prune(t.Context(), keep, math.MaxInt64))
		expectActions(t, r, "step.0", "step.1", "step.0")

		time.Sleep(2 * time.Hour)
		must(t, r.Record(Event{Action: "recent"}))
		must(t, r.Prune(t.Context(), keep, 2))
		expectActions(t, r, "step.0", "step.1", "step.0", "recent")
		must(t, r.Prune(t.Context(), keep, 3))
		expectActions(t, r, "recent", "audit.prune")
		if verdict := expectVerdict(t, dir, "", ""); verdict.PrunedBefore != 3 {
			t.Errorf("got %+v", verdict)
		}
		expectVerdict(t, dir, old.Note, "it takes a later one")
	})
}

func TestOneSandboxIsReadWithoutTheSegmentsThatLackIt(t *testing.T) {
	r := open(t, t.TempDir(), 200)
	fill(t, r, 4)
	must(t, r.Record(Event{Action: "mine", Sandbox: "c"}))
	seal(t, r)
	must(t, errors.Join(os.Remove(r.dir.segment(0, eventsFile)), os.Remove(r.dir.segment(0, indexFile))))
	if got := verified(t, export(t, r, "c")); got.Records != 1 {
		t.Errorf("got %+v", got)
	}
	if err := r.Scan("a", func(Stored) {}); err == nil {
		t.Error("a missing segment passed for an empty one")
	}
}

func TestACheckpointIsFoundHoweverItWasKept(t *testing.T) {
	signed := fill(t, open(t, t.TempDir(), 0), 1)
	line := fmt.Sprintf(`{"size":1,"checkpoint":%q}`, signed.Note)
	for _, kept := range []string{
		signed.Note, "\ufeff" + strings.ReplaceAll(signed.Note, "\n", "\r\n"), strings.TrimSpace(signed.Note), line,
		"Jan 1 host caisson: " + line + "\n" + `{"index":1,"event":{"size":1,"checkpoint":"a guest's"}}` + "\n",
	} {
		if got, err := FindCheckpoint([]byte(kept)); err != nil || got != signed.Note {
			t.Errorf("%q gave %q, %v", kept, got, err)
		}
	}
	if _, err := FindCheckpoint([]byte("hello\n")); err == nil {
		t.Error("a greeting passed for a checkpoint")
	}
}
