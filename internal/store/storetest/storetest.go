// Package storetest gives tests databases on a real PostgreSQL server, which
// starts at the first use and ends with the test binary.
package storetest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// nobody runs the server in root's place, which it refuses.
const nobody = 65534

// janitor waits for the end of its input, so it also cleans up after a binary that panics or is killed.
const janitor = `read -r _; kill -CONT "$(head -1 data/postmaster.pid)"; "$0" -D data -m immediate stop; rm -rf "$1"`

type server struct {
	programs, folder string
	account          *syscall.Credential
	databases        atomic.Int64
	port             int
}

var shared = sync.OnceValues(func() (*server, error) {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if onPath, err := exec.LookPath("initdb"); err == nil && installed == nil {
		installed = []string{onPath}
	}
	if installed == nil {
		return nil, errors.New("PostgreSQL is not installed: run scripts/install-packages.sh test")
	}
	// A test's own folders are closed to other users, and may be too deep for a socket.
	folder, err := os.MkdirTemp("/tmp", "caisson-postgres-")
	if err != nil {
		return nil, err
	}
	s := &server{programs: filepath.Dir(installed[len(installed)-1]), folder: folder, port: 5432}
	if isBenchmark() {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		s.port = free.Addr().(*net.TCPAddr).Port
		free.Close()
	}
	if os.Geteuid() == 0 {
		s.account, err = &syscall.Credential{Uid: nobody, Gid: nobody}, os.Chown(folder, nobody, nobody)
	}
	if err = errors.Join(err, s.startJanitor()); err != nil {
		return nil, err
	}
	// It sorts by English rules, as most servers do, and unlike SQLite.
	if err := s.run("initdb", "-Ucaisson", "-Atrust", "-EUTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en", "--no-sync"); err != nil {
		return nil, err
	}
	return s, s.start()
})

func (s *server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = s.folder, []string{"PATH=" + os.Getenv("PATH"), "PGDATA=data"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.account, Setsid: true}
	return cmd
}

func (s *server) run(program string, args ...string) error {
	output, err := s.command(filepath.Join(s.programs, program), args...).CombinedOutput()
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(s.folder, "log"))
		return fmt.Errorf("%s: %w\n%s%s", program, err, output, log)
	}
	return nil
}

func (s *server) startJanitor() error {
	cmd := s.command("/bin/sh", "-c", janitor, filepath.Join(s.programs, "pg_ctl"), s.folder)
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	lifeline = input
	return cmd.Start()
}

// lifeline keeps the janitor's input from being collected, which would close it.
var lifeline any //nolint:unused // it is only held

func isBenchmark() bool {
	bench := flag.Lookup("test.bench")
	return bench != nil && bench.Value.String() != ""
}

func (s *server) start() error {
	options := fmt.Sprintf("-k %s -p %d -c max_connections=200", s.folder, s.port)
	if isBenchmark() { // which gets a server that works as a real one does
		options += " -c listen_addresses=127.0.0.1"
	} else {
		options += " -c listen_addresses= -c fsync=off -c full_page_writes=off -c autovacuum=off -c jit=off -c shared_buffers=32MB"
	}
	return s.run("pg_ctl", "start", "--log=log", "-o", options)
}

func (s *server) url(database string) string {
	return fmt.Sprintf("postgres://caisson@/%s?port=%d&host=%s", database, s.port, url.QueryEscape(s.folder))
}

func (s *server) execute(statement string) error {
	ctx := context.Background()
	conn, err := pgconn.Connect(ctx, s.url("postgres"))
	if err != nil {
		return err
	}
	return errors.Join(conn.Exec(ctx, statement).Close(), conn.Close(ctx))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func running(t testing.TB) *server {
	t.Helper()
	s, err := shared()
	must(t, err)
	return s
}

// Postgres returns the URL of an empty database that lasts as long as the test. Add options to it with "&".
func Postgres(t testing.TB) string {
	t.Helper()
	s := running(t)
	name := fmt.Sprint("test", s.databases.Add(1))
	must(t, s.execute("CREATE DATABASE "+name+" STRATEGY FILE_COPY"))
	t.Cleanup(func() { must(t, s.execute("DROP DATABASE "+name+" WITH (FORCE)")) })
	return s.url(name)
}

// PostgresOverTCP is Postgres for a benchmark, with the ID of the server's first process.
func PostgresOverTCP(b *testing.B) (_ string, postmaster int) {
	b.Helper()
	database, _, _ := strings.Cut(Postgres(b), "?")
	postmaster, err := strconv.Atoi(postmasterID(b))
	must(b, err)
	return fmt.Sprintf("%s?host=127.0.0.1&port=%d&sslmode=disable", database, running(b).port), postmaster
}

func postmasterID(t testing.TB) string {
	t.Helper()
	record, err := os.ReadFile(filepath.Join(running(t).folder, "data/postmaster.pid"))
	must(t, err)
	id, _, _ := strings.Cut(string(record), "\n")
	return id
}

// Stop shuts down the server of all databases, until start is called or the test ends. It is not for parallel tests.
func Stop(t testing.TB) (start func()) {
	t.Helper()
	s := running(t)
	must(t, s.run("pg_ctl", "stop", "--mode=fast"))
	start = sync.OnceFunc(func() { must(t, s.start()) })
	t.Cleanup(start)
	return start
}

// Freeze is like Stop, but connections stay open and get no answer.
func Freeze(t testing.TB) (thaw func()) {
	t.Helper()
	var frozen []int
	thaw = sync.OnceFunc(func() {
		for _, pid := range frozen {
			_ = syscall.Kill(pid, syscall.SIGCONT) // it may have been ending
		}
	})
	t.Cleanup(thaw)
	freeze := func(id string) {
		pid, err := strconv.Atoi(id)
		must(t, err)
		if syscall.Kill(pid, syscall.SIGSTOP) == nil {
			frozen = append(frozen, pid)
		}
	}
	postmaster := postmasterID(t)
	freeze(postmaster)
	// Each child leads a session of its own, so no signal to a group reaches them.
	statuses, err := filepath.Glob("/proc/[0-9]*/status")
	must(t, err)
	for _, path := range statuses {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), "\nPPid:\t"+postmaster+"\n") {
			freeze(filepath.Base(filepath.Dir(path)))
		}
	}
	return thaw
}
