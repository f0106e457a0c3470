package pods

import (
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"sync"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/kube"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

func servedBy(t *testing.T, answer http.HandlerFunc) *Namespace {
	server := httptest.NewTLSServer(answer)
	t.Cleanup(server.Close)
	dir := t.TempDir()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for _, name := range []string{"ca.crt", "namespace", "token"} {
		must(t, os.WriteFile(filepath.Join(dir, name), authority, 0o600))
		authority = []byte("test")
	}
	client, err := kube.New(server.URL, dir)
	must(t, err)
	return &Namespace{Kube: client, Name: "pods"}
}

// newNamespace is served by a stand-in that only keeps pods by name. test/cluster has the real API.
func newNamespace(t *testing.T) (*Namespace, *policy.Policy, *sync.Map) {
	kept := new(sync.Map)
	n := servedBy(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		found, exists := kept.Load(path.Base(r.URL.Path))
		var sent pod
		switch {
		case r.Method == http.MethodPost && json.Unmarshal(body, &sent) == nil:
			if _, taken := kept.LoadOrStore(sent.Metadata.Name, body); taken {
				w.WriteHeader(http.StatusConflict)
			}
		case !exists:
			w.WriteHeader(http.StatusNotFound)
		case r.Method == http.MethodDelete:
			kept.Delete(path.Base(r.URL.Path))
		default:
			_, _ = w.Write(found.([]byte)) // the client tells
		}
	})
	p, err := policy.Parse([]byte("version: 1\ntiers: {pod: {runtime_class: kata, per_worker: 2}}"))
	must(t, err)
	return n, p, kept
}

func newOrder() isolation.PodOrder {
	key, private, _ := ed25519.GenerateKey(nil)
	return isolation.PodOrder{PodID: isolation.PodID{Slot: 1, WorkerKey: key}, Seed: private.Seed(), MilliCPUs: 8000, Memory: 8 << 30, Disk: 10 << 30, Image: 1 << 30}
}

func TestAWorkerGetsNoMoreThanThePolicyAllows(t *testing.T) {
	n, p, kept := newNamespace(t)
	for what, change := range map[string]func(*isolation.PodOrder){
		"a third slot":    func(o *isolation.PodOrder) { o.Slot++ },
		"a negative slot": func(o *isolation.PodOrder) { o.Slot = -1 },
		"more CPUs":       func(o *isolation.PodOrder) { o.MilliCPUs++ },
		"no limit on CPU": func(o *isolation.PodOrder) { o.MilliCPUs = 0 },
		"more memory":     func(o *isolation.PodOrder) { o.Memory++ },
		"more disk":       func(o *isolation.PodOrder) { o.Disk++ },
		"a vast template": func(o *isolation.PodOrder) { o.Image = 1 << 62 },
		"a long seed":     func(o *isolation.PodOrder) { o.Seed = make([]byte, 1<<20) },
	} {
		order := newOrder()
		change(&order)
		if err := n.Create(t.Context(), p, 7, order); !fault.Is(err, fault.Invalid) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	for name := range kept.Range {
		t.Errorf("%s was made", name)
	}
	must(t, n.Create(t.Context(), p, 7, newOrder()))
}

func TestAPodIsOnlyItsOwnOrdersAndWorkers(t *testing.T) {
	n, p, _ := newNamespace(t)
	ctx, own, later := t.Context(), newOrder(), newOrder()
	must(t, n.Create(ctx, p, 7, own))
	must(t, n.Create(ctx, p, 7, own))
	if err := n.Create(ctx, p, 7, later); !fault.Is(err, fault.Conflict) {
		t.Errorf("a second pod in the slot gave %v", err)
	}
	for epoch, id := range map[int64]isolation.PodID{8: own.PodID, 7: later.PodID} {
		if _, err := n.Status(ctx, p, epoch, id); !fault.Is(err, fault.NotFound) {
			t.Errorf("another's status gave %v", err)
		}
		must(t, n.Delete(ctx, epoch, id))
	}
	_, err := n.Status(ctx, p, 7, own.PodID)
	must(t, err)
	must(t, n.Delete(ctx, 7, own.PodID))
	must(t, n.Create(ctx, p, 7, later))
}

func TestAnEndIsPutDownToALimitOnlyIfItWasOne(t *testing.T) {
	for status, want := range map[string]wire.Limit{
		`"containerStatuses": [{"state": {"terminated": {"reason": "OOMKilled", "startedAt": null}}}]`:                    wire.LimitMemory,
		`"reason": "Evicted", "message": "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. "`: wire.LimitDisk,
		`"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage. "`:                             "",
		`"containerStatuses": [{"state": {"terminated": {"reason": "Error", "message": "storage limit"}}}]`:               "",
	} {
		var p pod
		must(t, json.Unmarshal([]byte(`{"status": {"phase": "Failed", "podIP": "192.0.2.1", `+status+`}}`), &p))
		if got := p.status(); got.Limit != want || !got.Ended || got.Address.IsValid() {
			t.Errorf("%s gave %+v", status, got)
		}
	}
}
