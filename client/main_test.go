package client_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/testmain"
)

const (
	program = "../bin/caisson"
	// patience is a limit that a loaded machine does not reach.
	patience = 2 * time.Minute
)

var (
	must = testmain.Must
	// shared is the server of the tests and the examples, and caisson reaches it.
	shared  server
	caisson *client.Client
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.nofailfile", "true")
	_ = flag.Set("rapid.seed", cmp.Or(os.Getenv("RAPID_SEED"), "7766"))
	// The examples find the shared server as "caisson env" says to, and no other.
	err := errors.Join(os.Unsetenv("CAISSON_URL"), os.Unsetenv("CAISSON_API_KEY"))
	if err == nil {
		err = shared.start()
	}
	for name, value := range shared.env {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err == nil {
		caisson, err = client.New(client.Options{})
	}
	status := 1
	if err == nil {
		status = m.Run()
	}
	if err = errors.Join(err, shared.close()); err != nil || status != 0 {
		fmt.Fprintf(os.Stderr, "%v\nThe server's log:\n%s", err, &shared.log)
		status = 1
	}
	os.Exit(status)
}

// server is a caisson serve of the tests' own.
type server struct {
	data    string
	process *exec.Cmd
	log     bytes.Buffer
	// env is what "caisson env" prints.
	env map[string]string
}

// start keeps the data and the address, if it has run before.
func (s *server) start() (err error) {
	if s.data == "" {
		if s.data, err = os.MkdirTemp("", "caisson-client-"); err != nil {
			return err
		}
	}
	listen := cmp.Or(strings.TrimPrefix(s.env["E2B_API_URL"], "http://"), "127.0.0.1:0")
	s.process = exec.Command(program, "serve", "--listen", listen, "--pool", "0", "--data", s.data)
	s.process.Stdout, s.process.Stderr = &s.log, &s.log
	s.process.WaitDelay = time.Second                                        // its watchdog keeps the pipe open
	s.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} // for a test that panics
	if err := s.process.Start(); err != nil {
		return fmt.Errorf("these tests need \"make build\": %w", err)
	}
	var exports []byte
	for range 5 { // each waits three seconds
		if exports, err = exec.Command(program, "env", "--data", s.data).Output(); err == nil {
			break
		}
	}
	s.env = map[string]string{}
	for line := range strings.Lines(string(exports)) {
		name, value, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, "export ")), "=")
		s.env[name] = value
	}
	return err
}

func (s *server) close() (err error) {
	if s.process != nil && s.process.Process != nil {
		err = errors.Join(exec.Command(program, "kill", "--all", "--data", s.data).Run(), s.process.Process.Signal(syscall.SIGTERM))
		if ended := s.process.Wait(); !errors.Is(ended, exec.ErrWaitDelay) {
			err = errors.Join(err, ended)
		}
	}
	return errors.Join(err, os.RemoveAll(s.data))
}

func create(t *testing.T, options client.CreateOptions) *client.Sandbox {
	t.Helper()
	// The test cache notes this, and so runs the tests again for a new server.
	_, err := os.Stat(program)
	must(t, err)
	sandbox, err := caisson.Create(t.Context(), options)
	must(t, err)
	killAtEnd(t, sandbox)
	return sandbox
}

func killAtEnd(t *testing.T, sandboxes ...*client.Sandbox) {
	t.Cleanup(func() {
		for _, sandbox := range sandboxes {
			must(t, sandbox.Kill(context.Background()))
		}
	})
}

func shell(t *testing.T, sandbox *client.Sandbox, script string) string {
	t.Helper()
	output, err := sandbox.Run(t.Context(), client.Shell(script))
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output.Stderr)
	}
	return strings.TrimSpace(string(output.Stdout))
}

func equal[Value comparable](t *testing.T, got, want Value) {
	t.Helper()
	if got != want {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

// matches checks that err matches these of the package's errors, and no others.
func matches(t *testing.T, err error, wanted ...error) {
	t.Helper()
	for _, one := range []error{
		client.ErrCaisson, client.ErrUnreachable, client.ErrBusy, client.ErrTask, client.ErrTimeout, client.ErrOutOfMemory, client.ErrEnded,
		client.ErrPaused, client.ErrNotFound, client.ErrDenied, client.ErrInvalid, client.ErrConflict, client.ErrNoSpace, context.Canceled,
	} {
		if want := errors.Is(errors.Join(wanted...), one); errors.Is(err, one) != want {
			t.Fatalf("the error %q: matching %q is %v", fmt.Sprint(err), one, !want)
		}
	}
}

func as[Error error](t *testing.T, err error) Error {
	t.Helper()
	found, ok := errors.AsType[Error](err)
	if !ok {
		t.Fatalf("got %v, want a %T", err, found)
	}
	return found
}

func eventually(t *testing.T, what string, check func() bool) {
	t.Helper()
	for began := time.Now(); !check(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// crash kills the runtime of one of this server's sandboxes, which it finds as the watchdog does.
func crash(t *testing.T, id string) {
	t.Helper()
	for _, nodes := range []string{"/run/caisson", fmt.Sprint("/tmp/caisson-", os.Geteuid())} {
		records, _ := filepath.Glob(nodes + "/*/*/keep.json")
		for _, record := range records {
			var kept struct{ Sandbox string }
			if encoded, err := os.ReadFile(record); err != nil || json.Unmarshal(encoded, &kept) != nil || kept.Sandbox != id {
				continue
			}
			text, err := os.ReadFile(filepath.Join(filepath.Dir(record), "pid"))
			must(t, err)
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			must(t, err)
			must(t, syscall.Kill(pid, syscall.SIGKILL))
			return
		}
	}
	t.Fatalf("sandbox %s has no runtime", id)
}

// signalOnWrite is a writer that tells of the first output.
type signalOnWrite chan struct{}

func (s signalOnWrite) Write(p []byte) (int, error) {
	select {
	case s <- struct{}{}:
	default:
	}
	return len(p), nil
}

func TestOnlyTheStandardLibraryIsImported(t *testing.T) {
	const shared = "internal/cafile"
	own, err := build.ImportDir(".", 0)
	must(t, err)
	helper, err := build.ImportDir("../"+shared, 0)
	must(t, err)
	for _, name := range append(own.Imports, helper.Imports...) {
		if first, _, _ := strings.Cut(name, "/"); strings.Contains(first, ".") && !strings.HasSuffix(name, "/caisson/"+shared) {
			t.Errorf("it imports %s", name)
		}
	}
}
