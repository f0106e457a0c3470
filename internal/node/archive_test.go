//go:build cluster

package node

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/bucket/buckettest"
	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/snapshot"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/store/storetest"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// watchedIndex counts the parts that commits ask for and that are fetched, and the offers that are complete.
type watchedIndex struct {
	*archive.Catalogue
	asked, located, offered atomic.Int64
	// onAsk, if set, runs once, between a commit's answer and its uploads.
	onAsk atomic.Pointer[func()]
}

func (w *watchedIndex) Offer(ctx context.Context, offer archive.Offer) (archive.Lacking, error) {
	lacking, err := w.Catalogue.Offer(ctx, offer)
	if err == nil && len(lacking.Uploads) == 0 {
		w.offered.Add(1)
	}
	return lacking, err
}

func (w *watchedIndex) Commit(ctx context.Context, commit archive.Commit) (archive.Lacking, error) {
	lacking, err := w.Catalogue.Commit(ctx, commit)
	w.asked.Add(int64(len(lacking.Uploads)))
	if do := w.onAsk.Swap(nil); do != nil {
		(*do)()
	}
	return lacking, err
}

func (w *watchedIndex) Locate(ctx context.Context, locate archive.Locate) (archive.Located, error) {
	w.located.Add(int64(len(locate.Parts)))
	return w.Catalogue.Locate(ctx, locate)
}

// realNode runs gVisor. Its sandboxes have a shell that counts in memory how often it was asked.
type realNode struct {
	*Node
	t       *testing.T
	profile policy.Profile
}

func openRealNode(t *testing.T, config Config) realNode {
	config.ID, config.Log, config.Waive = strings.ToLower(rand.Text()[:12]), slog.New(slog.NewTextHandler(t.Output(), nil)), Waiver{"all"}
	n, err := Open(config, Hooks{Ended: func(string, End) {}, Hibernated: func(string, bool) {}})
	must(t, err)
	profile, err := policy.Default().Resolve(policy.Request{})
	must(t, err)
	return realNode{n, t, profile}
}

func (n realNode) spec(id string) Spec {
	return Spec{ID: id, Template: template.Template{Name: "base"}, Profile: n.profile}
}

func (n realNode) shell(id, script string) string {
	n.t.Helper()
	var output strings.Builder
	_, err := n.Watch(n.t.Context(), id, wire.Request{Start: &wire.Command{Argv: []string{"/bin/bash", "-c", script}}}, Watcher{
		Started: func(int) error { return nil },
		Output: func(m wire.Message) error {
			output.Write(m.Payload)
			return nil
		},
	})
	must(n.t, err)
	return strings.TrimSpace(output.String())
}

func (n realNode) create(id string) {
	_, err := n.Create(n.t.Context(), n.spec(id), nil, time.Hour)
	must(n.t, err)
	n.shell(id, `cd; echo kept >file; mkfifo count; setsid bash -c 'while echo $((++n)) >count; do read <count; done' &>/dev/null </dev/null &`)
}

func (n realNode) expectCount(id, want string) {
	n.t.Helper()
	if got := n.shell(id, `cd; read n <count; echo >count; echo $n $(<file)`); got != want+" kept" {
		n.t.Fatalf("%s says %q, want %s", id, got, want)
	}
}

func (n realNode) resume(id string, how Resumption) (Started, error) {
	how.Until = func(now time.Time) time.Time { return now.Add(time.Hour) }
	return n.Resume(n.t.Context(), n.spec(id), how)
}

func (n realNode) mustResume(id string) {
	n.t.Helper()
	if started, err := n.resume(id, Resumption{}); err != nil || started.Notice != "" {
		n.t.Fatalf("resuming %s: %v, %q", id, err, started.Notice)
	}
}

func (n realNode) sleep(id string) {
	must(n.t, n.withTurn(n.t.Context(), id, func(s *sandbox, m *machine) error { return s.putAway(m, n.snapshots, errHibernated, false) }))
}

func expectFault(t *testing.T, err error, kind fault.Kind) {
	t.Helper()
	if !fault.Is(err, kind) {
		t.Fatalf("got %v, want %s", err, kind)
	}
}

func TestSandboxesMoveThroughTheArchive(t *testing.T) {
	cgroups := cgroup.Claim() // before any other process is started
	ctx, storage := t.Context(), buckettest.Start(t)
	records, err := store.OpenPostgres(ctx, storetest.Postgres(t))
	must(t, err)
	defer records.Close()
	index := &watchedIndex{Catalogue: archive.NewCatalogue(records.DB(), storage.Bucket(t))}
	dirs, err := home.Find("")
	must(t, err)
	bin, err := filepath.Abs("../../bin")
	must(t, err)

	worker := func(bin, cache string) Config {
		client := archive.NewClient(index)
		t.Cleanup(client.Close)
		// Beside the cache, so that images are linked and not copied.
		must(t, os.MkdirAll(cache, 0o700))
		snapshots, err := os.MkdirTemp(cache, "test-")
		must(t, err)
		t.Cleanup(func() { os.RemoveAll(snapshots) })
		return Config{BinDir: bin, CacheDir: cache, SnapshotDir: snapshots, Archive: client, Cgroups: cgroups}
	}
	a, b := openRealNode(t, worker(bin, dirs.Cache)), openRealNode(t, worker(bin, t.TempDir()))
	defer a.Close()
	defer b.Close()

	t.Log("a template is sent ahead, so that a pause sends a pack and a manifest")
	a.create("one")
	a.expectCount("one", "1")
	for deadline := time.Now().Add(10 * time.Minute); index.offered.Load() < 2; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the template was not sent ahead")
		}
	}
	must(t, a.Pause(ctx, "one", false))
	if asked := index.asked.Load(); asked != 2 {
		t.Errorf("the pause sent %d parts", asked)
	}
	var needs Needs
	about, err := index.About(ctx, SandboxPrefix+"one")
	if must(t, errors.Join(err, json.Unmarshal(about, &needs))); len(needs.CPUFeatures) == 0 || needs.obstacle(b.Capabilities().Tiers[needs.Tier].CPUFeatures, policy.Runtimes{}) != "" {
		t.Errorf("it needs %s, and the node has %+v", about, b.Capabilities())
	}

	t.Log("a node with an empty cache resumes it, once that is confirmed")
	refused := errors.New("it is another node's")
	for _, filesOnly := range []bool{false, true} {
		_, err = b.resume("one", Resumption{FilesOnly: filesOnly, Confirm: func(time.Time) error {
			_, err := b.find("one")
			expectFault(t, err, fault.Gone)
			return refused
		}})
		if !errors.Is(err, refused) || b.Stats().Running != 0 {
			t.Fatalf("got %v and %+v", err, b.Stats())
		}
	}
	index.located.Store(0)
	b.mustResume("one")
	if b.expectCount("one", "2"); index.located.Load() != 1 {
		t.Errorf("%d parts were fetched again", index.located.Load())
	}

	t.Log("it runs on when the storage goes in mid-pause, awake or hibernating")
	stop := storage.Stop
	index.onAsk.Store(&stop)
	expectFault(t, b.Pause(ctx, "one", false), fault.Unavailable)
	b.expectCount("one", "3")
	expectFault(t, b.Snapshot(ctx, "one", "s", false), fault.Unavailable)
	b.sleep("one")
	expectFault(t, b.Pause(ctx, "one", true), fault.Unavailable)
	b.expectCount("one", "4")
	_, err = a.resume("one", Resumption{})
	expectFault(t, err, fault.Unavailable)
	storage.Restart()

	t.Log("back on the first node, it has its latest state")
	b.sleep("one")
	must(t, b.Pause(ctx, "one", false))
	if names := b.snapshots.Names(); len(names) > 0 {
		t.Errorf("the node still has %q", names)
	}
	must(t, a.Snapshot(ctx, "one", "paused", false))
	a.mustResume("one")
	a.expectCount("one", "5")
	must(t, a.Snapshot(ctx, "one", "live", false))
	for name, count := range map[string]string{"paused": "5", "live": "6"} {
		from, err := b.OpenSnapshot(name)
		must(t, err)
		_, err = b.Create(ctx, b.spec(name), from, time.Hour)
		from.Close()
		must(t, err)
		b.expectCount(name, count)
	}
	must(t, b.Pause(ctx, "live", true))
	if a.mustResume("live"); a.shell("live", "cd; cat file; pgrep -f 'read <coun[t]'") != "kept" {
		t.Error("a pause of files alone has kept more or less")
	}
	_, err = a.resume("unknown", Resumption{})
	expectFault(t, err, fault.Damaged)

	t.Log("a node with another runtime runs the saved one only if it is vouched for")
	must(t, a.Pause(ctx, "one", false))
	upgraded := t.TempDir()
	helpers, _ := filepath.Glob(filepath.Join(bin, "gvisor-bin/*"))
	for _, path := range append(helpers, bin+"/runsc", bin+"/caisson-runsc", bin+"/caisson-shim", bin+"/"+agentImage) {
		must(t, snapshot.LinkOrCopy(path, upgraded+strings.TrimPrefix(path, bin)))
	}
	must(t, os.WriteFile(filepath.Join(upgraded, "gvisor-bin/new"), nil, 0o600))
	c := openRealNode(t, worker(upgraded, b.config.CacheDir))
	defer c.Close()
	if started, err := c.resume("one", Resumption{}); err != nil || !strings.Contains(started.Notice, "no front of this cluster") {
		t.Errorf("got %v, %q", err, started.Notice)
	}
	ofFronts, err := Fingerprint(bin)
	must(t, errors.Join(err, c.Kill("one"), index.Vouch(ctx, ofFronts)))
	c.mustResume("one")
	c.expectCount("one", "6")

	t.Log("a single machine's sandbox migrates, also from the snapshot that it last resumed from")
	config := worker(bin, dirs.Cache)
	client := config.Archive
	config.Archive = nil
	single := openRealNode(t, config)
	defer single.Close()
	single.create("old")
	must(t, single.Pause(ctx, "old", false))
	if _, err := single.resume("old", Resumption{Confirm: func(time.Time) error { return refused }}); !errors.Is(err, refused) || !single.snapshots.Has(SandboxPrefix+"old") {
		t.Fatalf("got %v and %q", err, single.snapshots.Names())
	}
	single.mustResume("old")
	must(t, Migrate(ctx, single.snapshots, index.Catalogue, client, SandboxPrefix+"old"))
	b.mustResume("old")
	b.expectCount("old", "1")

	if b.Close(); len(b.snapshots.Names()) > 0 {
		t.Errorf("closing has saved %q", b.snapshots.Names())
	}
}
