//go:build cluster

package archive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/bucket"
	"github.com/caisson-sandbox/caisson/internal/bucket/buckettest"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
)

// rig is a catalogue that notes the uploads which it is told of, and a client of it.
type rig struct {
	*Catalogue
	t      *testing.T
	client *Client
	// beforeCommit, if set, is told how many uploads each one reports.
	beforeCommit func(sent int)

	mu      sync.Mutex
	tickets map[string]bool
}

func newRig(t *testing.T, b *bucket.Bucket) *rig {
	records, err := store.OpenPostgres(t.Context(), storetest.Postgres(t))
	must(t, err)
	t.Cleanup(func() { records.Close() })
	r := &rig{Catalogue: NewCatalogue(records.DB(), b), t: t, tickets: map[string]bool{}}
	r.client = NewClient(r)
	t.Cleanup(r.client.Close)
	return r
}

func (r *rig) Commit(ctx context.Context, commit Commit) (Lacking, error) {
	r.mu.Lock()
	for _, ticket := range commit.Sent {
		r.tickets[ticket] = true
	}
	r.mu.Unlock()
	if r.beforeCommit != nil {
		r.beforeCommit(len(commit.Sent))
	}
	return r.Catalogue.Commit(ctx, commit)
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func (r *rig) source(name string, content []byte) Source {
	path := filepath.Join(r.t.TempDir(), "file")
	must(r.t, os.WriteFile(path, content, 0o600))
	return Source{name, path}
}

func (r *rig) put(name, content string) error {
	return r.client.Put(r.t.Context(), name, content, r.source("f", []byte(content)))
}

func (r *rig) read(name, file string) ([]byte, error) {
	set, err := r.client.Lookup(r.t.Context(), name)
	if err != nil {
		return nil, err
	}
	f, _ := set.File(file)
	var content bytes.Buffer
	err = r.client.Stream(r.t.Context(), name, f, &content)
	return content.Bytes(), err
}

func (r *rig) expect(name, want string) {
	r.t.Helper()
	if got, err := r.read(name, "f"); err != nil || string(got) != want {
		r.t.Errorf("%s has %q (%v), want %q", name, got, err, want)
	}
}

func (r *rig) expectFault(err error, kind fault.Kind) {
	r.t.Helper()
	if !fault.Is(err, kind) {
		r.t.Errorf("got %v, want %s", err, kind)
	}
}

func (r *rig) objects() (keys []string) {
	must(r.t, r.bucket.List(r.t.Context(), "", func(o bucket.Object) error {
		keys = append(keys, o.Key)
		return nil
	}))
	return keys
}

func (r *rig) sweep(grace time.Duration, wanted Wanted) Swept {
	swept, err := r.Sweep(r.t.Context(), grace, wanted)
	must(r.t, err)
	return swept
}

func commitOf(name, content string, sequence int64) Commit {
	part := Part{fmt.Sprintf("%x", sha256.Sum256([]byte(content))), int64(len(content))}
	return Commit{Name: name, Writer: "w", Sequence: sequence, Set: Set{[]byte("{}"), []File{{"f", []Part{part}}}}}
}

func (r *rig) upload(u Upload, content string) error {
	return r.client.courier.Upload(r.t.Context(), u.Pass, io.NewSectionReader(strings.NewReader(content), 0, int64(len(content))))
}

func TestArchive(t *testing.T) {
	server := buckettest.Start(t)
	for kind, open := range map[string]func(testing.TB) *bucket.Bucket{"lax": server.Bucket, "strict": server.StrictBucket} {
		for name, test := range map[string]func(*testing.T, *rig){
			"files come back, and each part is sent once": testRoundTrip,
			"a sender cannot spoil a part":                testSpoiling,
			"a name is fenced and ordered":                testFence,
			"a name gives passes to its own parts alone":  testLocate,
			"the sweep keeps what is needed":              testSweep,
			"a sweep between offer and commit":            testSweepInBetween,
			"damage is found on the way down":             testDamage,
		} {
			t.Run(kind+"/"+name, func(t *testing.T) { test(t, newRig(t, open(t))) })
		}
	}
	t.Run("an outage is no damage", func(t *testing.T) {
		r := newRig(t, server.Bucket(t))
		must(t, r.put("a", "old"))
		r.beforeCommit = func(sent int) {
			if sent > 0 {
				server.Stop()
			}
		}
		r.expectFault(r.put("a", "new"), fault.Unavailable)
		r.expectFault(r.put("a", "newer"), fault.Unavailable)
		_, err := r.read("a", "f")
		r.expectFault(err, fault.Unavailable)
		var reading sync.WaitGroup
		reading.Go(func() { // while it starts, too
			for range 100 {
				if _, err = r.read("a", "f"); !fault.Is(err, fault.Unavailable) {
					return
				}
			}
		})
		server.Restart()
		reading.Wait()
		must(t, err)
		r.expect("a", "old")
	})
}

func testRoundTrip(t *testing.T, r *rig) {
	contents := map[string][]byte{"empty": {}, "large": noise(1, 2*PartSize+5), "whole": noise(1, PartSize)}
	for i := range 2 * batch {
		contents[fmt.Sprint("small/", i)] = noise(byte(10+i), 100)
	}
	var sources []Source
	for name, content := range contents {
		sources = append(sources, r.source(name, content))
	}
	var putting errgroup.Group
	for i := range 4 {
		putting.Go(func() error { return r.client.Put(t.Context(), fmt.Sprint("n", i), map[string]int{"i": i}, sources...) })
	}
	must(t, putting.Wait())
	// A try that stalled may land in the inbox after its repeat has been taken from there, and is left to the sweep.
	all := r.objects()
	parts := slices.DeleteFunc(slices.Clone(all), func(key string) bool { return strings.HasPrefix(key, inboxPrefix) })
	if want := 3 + 2*batch; len(r.tickets) != want || len(parts) != want || len(all) >= 2*want {
		t.Errorf("%d uploads made %d objects, of which %d are parts; want %d", len(r.tickets), len(all), len(parts), want)
	}
	set, err := r.client.Lookup(t.Context(), "n2")
	must(t, err)
	if about, err := r.About(t.Context(), "n2"); err != nil || string(about) != `{"i":2}` || len(set.Files) != len(contents) {
		t.Errorf("got %s, %v and %d files", about, err, len(set.Files))
	}
	for _, file := range set.Files {
		path := filepath.Join(t.TempDir(), "file")
		must(t, r.client.Download(t.Context(), "n2", file, path, nil))
		downloaded, _ := os.ReadFile(path)
		if streamed, err := r.read("n2", file.Name); err != nil || !bytes.Equal(streamed, contents[file.Name]) || !bytes.Equal(downloaded, streamed) {
			t.Errorf("%s has changed: %v", file.Name, err)
		}
	}
}

func testSpoiling(t *testing.T, r *rig) {
	commit := commitOf("theirs", "good", 1)
	offer := func() Upload {
		lacking, err := r.Catalogue.Commit(t.Context(), commit)
		must(t, err)
		return lacking.Uploads[0]
	}
	wrong, unsent, right := offer(), offer(), offer()
	_ = r.upload(wrong, "evil") // strict storage refuses it
	for _, upload := range []Upload{wrong, unsent, {Ticket: "made up"}} {
		commit.Sent = []string{upload.Ticket}
		if lacking, err := r.Catalogue.Commit(t.Context(), commit); err == nil && len(lacking.Uploads) == 0 {
			t.Fatal("a name was bound to bytes that are not there")
		}
	}
	must(t, r.upload(right, "good"))
	commit.Sent = []string{right.Ticket}
	for range 2 {
		if lacking, err := r.Catalogue.Commit(t.Context(), commit); err != nil || len(lacking.Uploads) > 0 {
			t.Fatalf("got %v, %v", lacking, err)
		}
	}
	must(t, r.put("mine", "good"))
	_ = r.upload(right, "evil") // its pass has not ended
	r.expect("mine", "good")
}

func testFence(t *testing.T, r *rig) {
	must(t, errors.Join(r.put("a", "first"), r.put("b", "second")))
	fenced := errors.New("fenced")
	if _, err := r.CommitFenced(t.Context(), commitOf("a", "second", 1), func(context.Context, *sql.Tx) error { return fenced }); !errors.Is(err, fenced) {
		t.Errorf("got %v", err)
	}
	r.expect("a", "first")
	_, err := r.Commit(t.Context(), commitOf("a", "second", 2))
	must(t, err)
	_, err = r.Commit(t.Context(), commitOf("a", "first", 1))
	r.expectFault(err, fault.Conflict)
	r.expect("a", "second")
}

func testLocate(t *testing.T, r *rig) {
	must(t, errors.Join(r.put("mine", "mine"), r.put("theirs", "theirs")))
	_, err := r.Locate(t.Context(), Locate{"mine", commitOf("", "theirs", 0).Set.parts()})
	r.expectFault(err, fault.Conflict)
	_, err = r.Lookup(t.Context(), Lookup{"none"})
	r.expectFault(err, fault.NotFound)
}

func testSweep(t *testing.T, r *rig) {
	must(t, errors.Join(r.put("s-kept", "shared"), r.put("s-twin", "shared"), r.put("s-ended", "own"), r.put("other", "replaced"), r.put("other", "other")))
	must(t, r.client.Send(t.Context(), r.source("f", []byte("ahead"))))
	abandoned, err := r.Offer(t.Context(), Offer{Parts: commitOf("", "abandoned", 0).Set.parts()})
	must(t, errors.Join(err, r.upload(abandoned.Uploads[0], "abandoned")))
	wanted := Wanted{"s-": func(ctx context.Context, ids []string) ([]string, error) {
		if second, err := r.Sweep(ctx, 0, nil); err != nil || second.Ran {
			t.Errorf("a second sweep ran at once: %v", err)
		}
		return slices.DeleteFunc(ids, func(id string) bool { return id != "kept" }), nil
	}}
	for range 2 {
		if swept := r.sweep(Grace, wanted); swept != (Swept{Ran: true}) || len(r.objects()) != 6 {
			t.Fatalf("within the grace: %+v, %q", swept, r.objects())
		}
	}
	if swept := r.sweep(0, wanted); swept.Names != 2 {
		t.Errorf("got %+v", swept)
	}
	if r.sweep(0, wanted); len(r.objects()) != 2 {
		t.Errorf("it has left %q", r.objects())
	}
	r.expect("s-kept", "shared")
	r.expect("other", "other")
}

func testSweepInBetween(t *testing.T, r *rig) {
	must(t, r.client.Send(t.Context(), r.source("f", []byte("ahead"))))
	r.sweep(0, nil)
	// An offer starts the grace again.
	must(t, r.client.Send(t.Context(), r.source("f", []byte("ahead"))))
	if r.sweep(0, nil); len(r.objects()) != 1 {
		t.Fatal("a part that was relied on has gone")
	}
	// A commit that is slower than the grace is asked for the part again.
	lacking, err := r.CommitFenced(t.Context(), commitOf("a", "ahead", 1), func(context.Context, *sql.Tx) error {
		r.sweep(0, nil)
		r.sweep(0, nil)
		return nil
	})
	if _, absent := r.About(t.Context(), "a"); err != nil || len(lacking.Uploads) != 1 || absent == nil {
		t.Errorf("got %v, %v, %v", lacking, err, absent)
	}
	must(t, r.put("a", "ahead"))
	r.expect("a", "ahead")
}

func testDamage(t *testing.T, r *rig) {
	must(t, r.put("a", "good"))
	key, dir := r.objects()[0], t.TempDir()
	for _, spoil := range []func() error{
		func() error { return r.bucket.Put(t.Context(), key, []byte("evil")) },
		func() error { return r.bucket.Put(t.Context(), key, []byte("go")) },
		func() error { return r.bucket.Delete(t.Context(), key) },
	} {
		must(t, spoil())
		r.expectFault(r.client.Download(t.Context(), "a", commitOf("", "good", 0).Set.Files[0], filepath.Join(dir, "f"), nil), fault.Damaged)
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("it has left %v", left)
		}
	}
}
