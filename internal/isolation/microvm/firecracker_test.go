package microvm

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/isolation/microvm/channel"
	"golang.org/x/sys/unix"
)

// field checks one value of a request. A name that ends in "!" is required.
type (
	field  func(any) bool
	object map[string]field
)

func isText(v any) bool { _, ok := v.(string); return ok }
func isFlag(v any) bool { _, ok := v.(bool); return ok }

func oneOf(values ...any) field { return func(v any) bool { return slices.Contains(values, v) } }

func between(least, most float64) field {
	return func(v any) bool { n, ok := v.(float64); return ok && n == float64(int64(n)) && least <= n && n <= most }
}

func (o object) accepts(v any) bool {
	given, ok := v.(map[string]any)
	known := 0
	for name, check := range o {
		name, required := strings.CutSuffix(name, "!")
		value, present := given[name]
		if present {
			known++
		}
		ok = ok && (present && check(value) || !present && !required)
	}
	return ok && known == len(given) // Firecracker refuses a field that it does not know
}

// The states of an instance. Only a fresh one can load a snapshot.
const fresh, configured, running, paused = "fresh", "configured", "running", "paused"

type operation struct {
	body object
	from []string
}

// api is the part of Firecracker 1.16's API that the driver may use, written from its specification.
var api = map[string]operation{
	"PUT /machine-config": {object{
		"vcpu_count!":   func(v any) bool { return between(1, 32)(v) && (v == 1.0 || int(v.(float64))%2 == 0) },
		"mem_size_mib!": between(1, 1<<32), "smt": isFlag, "track_dirty_pages": isFlag,
	}, []string{fresh, configured}},
	"PUT /boot-source": {object{"kernel_image_path!": isText, "initrd_path": isText, "boot_args": isText}, []string{fresh, configured}},
	"PUT /vsock":       {object{"guest_cid!": between(3, 1<<32), "uds_path!": isText}, []string{fresh, configured}},
	"PUT /drives/": {object{
		"drive_id!": isText, "is_root_device!": isFlag, "is_read_only!": isFlag, "path_on_host!": isText, "cache_type": oneOf("Unsafe", "Writeback"),
	}, []string{fresh, configured}},
	"PUT /actions": {object{"action_type!": oneOf("InstanceStart")}, []string{configured}},
	"PATCH /vm":    {object{"state!": oneOf("Paused", "Resumed")}, []string{running, paused}},
	"PUT /snapshot/create": {
		object{"snapshot_path!": isText, "mem_file_path!": isText, "snapshot_type": oneOf("Full", "Diff")}, []string{paused},
	},
	"PUT /snapshot/load": {object{
		"snapshot_path!": isText, "resume_vm": isFlag, "track_dirty_pages": isFlag,
		"mem_backend!": object{"backend_type!": oneOf("File", "Uffd"), "backend_path!": isText}.accepts,
	}, []string{fresh}},
}

// standIn answers as the specification says, in a root that has the files which the jail would bind.
type standIn struct {
	root  string
	mu    sync.Mutex
	state string
	seen  []string
	// reset is set by a snapshot. A resume without one leaves the guest deaf.
	reset, stopped bool
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		panic(http.ErrAbortHandler)
	}
	if r.Method == http.MethodGet && r.URL.Path == "/" && r.ContentLength == 0 {
		_ = json.NewEncoder(w).Encode(map[string]any{"state": map[string]string{running: "Running", paused: "Paused"}[s.state]})
		return
	}
	s.seen = append(s.seen, r.Method+" "+r.URL.Path)
	if err := s.apply(r); err != nil {
		w.WriteHeader(http.StatusBadRequest)
		_ = json.NewEncoder(w).Encode(map[string]string{"fault_message": err.Error()})
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *standIn) apply(r *http.Request) error {
	var body map[string]any
	name := r.Method + " " + r.URL.Path
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return err
	}
	if id, ok := strings.CutPrefix(name, "PUT /drives/"); ok && id == body["drive_id"] {
		name = "PUT /drives/"
	}
	switch op, known := api[name]; {
	case !known || !op.body.accepts(body):
		return fmt.Errorf("not in the specification: %v", body)
	case !slices.Contains(op.from, s.state) || name == "PUT /actions" && !slices.Contains(s.seen, "PUT /boot-source"):
		return fmt.Errorf("not allowed when %s", s.state)
	}
	backend, _ := body["mem_backend"].(map[string]any)
	inputs := []any{body["kernel_image_path"], body["initrd_path"], body["path_on_host"], backend["backend_path"]}
	switch name {
	case "PUT /snapshot/create":
		s.reset = true
		memory := append(make([]byte, leastMemory-pageSize), slices.Repeat([]byte{7}, pageSize)...)
		if err := os.WriteFile(s.root+body["mem_file_path"].(string), memory, 0o600); err != nil {
			return err
		}
		return os.WriteFile(s.root+body["snapshot_path"].(string), []byte("devices"), 0o600)
	case "PUT /snapshot/load":
		inputs, s.state = append(inputs, body["snapshot_path"]), map[any]string{true: running, false: paused, nil: paused}[body["resume_vm"]]
	case "PUT /actions":
		s.state = running
	case "PATCH /vm":
		if body["state"] == "Resumed" && !s.reset {
			return errors.New("resumed without a snapshot")
		}
		s.reset = false
		s.state = map[any]string{"Paused": paused, "Resumed": running}[body["state"]]
	default:
		s.state = configured
	}
	for _, path := range inputs {
		if _, err := os.Stat(fmt.Sprint(s.root, path)); path != nil && err != nil {
			return err
		}
	}
	return nil
}

func (s *standIn) expect(t *testing.T, state string, requests ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state != state || !slices.Equal(s.seen, requests) {
		t.Fatalf("it is %s after %q; want %s after %q", s.state, s.seen, state, requests)
	}
	s.seen = nil
}

func startStandIn(t *testing.T, p plan) (*standIn, *vm) {
	dir := t.TempDir()
	s := &standIn{root: dir + "/root", state: fresh}
	must(t, os.MkdirAll(s.root+filepath.Dir(monitorSocket), 0o700))
	for _, bind := range (firecracker{}).jail("id", p).Binds {
		if name, inRoot := strings.CutPrefix(bind.To, "/firecracker/id/root"); inRoot {
			must(t, os.WriteFile(s.root+name, nil, 0o600))
		}
	}
	procDir, err := os.Open(dir)
	must(t, err)
	t.Cleanup(func() { procDir.Close() })
	v := &vm{monitor: firecracker{}, procDir: procDir, alive: t.Context(), patience: func(usual time.Duration) time.Duration { return usual }}
	v.signal = func(signal unix.Signal) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stopped = signal == unix.SIGSTOP
	}
	server, listener := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}, listenIn(t, v, monitorSocket)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return s, v
}

func listenIn(t *testing.T, v *vm, path string) net.Listener {
	listener, err := net.Listen("unix", descriptorPath(v.procDir)+"/root"+path)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func testPlan(cpus int) plan {
	return plan{
		tools: &toolset{kernel: "k", initrd: "i"}, disk: "d", spare: "s",
		shape: isolation.Shape{Image: "image", Agent: "agent", CPUs: cpus, Memory: leastMemory},
	}
}

func TestFirecrackerBootsAndSavesAsSpecified(t *testing.T) {
	for _, cpus := range []int{1, 3, 64} {
		p, dir := testPlan(cpus), t.TempDir()
		s, v := startStandIn(t, p)
		must(t, v.monitor.begin(t.Context(), v, p))
		s.expect(t, running, "PUT /machine-config", "PUT /boot-source", "PUT /vsock",
			"PUT /drives/image", "PUT /drives/agent", "PUT /drives/disk", "PUT /actions")

		must(t, v.save(t.Context(), p.shape, dir, false))
		must(t, v.monitor.setRunning(t.Context(), v, true))
		s.expect(t, running, "PATCH /vm", "PUT /snapshot/create", "PATCH /vm")
		for path, size := range map[string]int64{dir + "/" + memoryFile: pageSize, dir + "/" + stateFile: 7, s.root + savedMemoryPath: 0} {
			if info, err := os.Stat(path); err != nil || info.Size() != size {
				t.Errorf("%s is not of %d bytes: %v", path, size, err)
			}
		}
	}
}

func TestFirecrackerIsOnlyResumedAfterASnapshot(t *testing.T) {
	p := testPlan(1)
	p.memory, p.state = "m", "s"
	s, v := startStandIn(t, p)
	must(t, v.monitor.begin(t.Context(), v, p))
	must(t, v.save(t.Context(), p.shape, t.TempDir(), true))
	if !s.stopped {
		t.Error("it ran while its disk was copied")
	}
	must(t, v.monitor.setRunning(t.Context(), v, true))
	must(t, v.monitor.setRunning(t.Context(), v, true))
	s.expect(t, running, "PUT /snapshot/load")
}

func TestFirecrackerRestoresAsSpecified(t *testing.T) {
	p := testPlan(2)
	p.memory, p.state = "m", "s"
	s, v := startStandIn(t, p)
	must(t, v.monitor.begin(t.Context(), v, p))
	s.expect(t, running, "PUT /snapshot/load")
	if err := v.monitor.begin(t.Context(), v, p); err == nil || !strings.Contains(err.Error(), "not allowed when running") {
		t.Errorf("a second load gave %v", err)
	}
}

func TestFirecrackerDialsUntilTheGuestListens(t *testing.T) {
	_, v := startStandIn(t, testPlan(1))
	listener := listenIn(t, v, vsockSocket)
	go func() {
		for _, reply := range []string{"", "OK 1073741824\nfirst"} {
			if conn, err := listener.Accept(); err == nil {
				if line, _ := bufio.NewReader(conn).ReadString('\n'); line == "CONNECT 2\n" {
					_, _ = io.WriteString(conn, reply)
				}
				conn.Close()
			}
		}
	}()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	conn, err := v.monitor.dial(ctx, v, channel.Control)
	must(t, err)
	defer conn.Close()
	if got, _ := io.ReadAll(conn); string(got) != "first" {
		t.Errorf("the guest's bytes are %q", got)
	}
}

func TestALinkInAMonitorsRootIsNotFollowed(t *testing.T) {
	s, v := startStandIn(t, testPlan(1))
	outside := t.TempDir()
	must(t, os.WriteFile(outside+"/file", nil, 0o600))
	must(t, os.Symlink(outside+"/file", s.root+"/file"))
	must(t, os.Symlink(outside, s.root+"/folder"))
	for _, path := range []string{"/file", "/folder/file", monitorSocket} {
		if file, err := v.openFile(path, os.O_RDONLY); err == nil {
			file.Close()
			t.Errorf("%s was opened", path)
		}
	}
}
