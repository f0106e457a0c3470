//go:build cluster

package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/internal/testmain"
)

const (
	program = "../../../bin/caisson"
	// tick is the unit of the times in /proc.
	tick     = 10 * time.Millisecond
	patience = 5 * time.Minute
)

var must = testmain.Must

func await(b *testing.B, what string, done func() bool) {
	b.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatal("gave up waiting for ", what)
		}
	}
}

func freeAddress(b *testing.B) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	defer listener.Close()
	return listener.Addr().String()
}

// process is one's ID.
type process int

// start runs Caisson until the benchmark ends, with a data directory of its own.
func start(b *testing.B, env []string, args ...string) (_ process, data string) {
	folder := b.TempDir()
	log, err := os.Create(filepath.Join(folder, "log"))
	must(b, err)
	defer log.Close()
	data = filepath.Join(folder, "data")
	cmd := exec.Command(program, append(args, "--data="+data)...)
	cmd.Env, cmd.Stderr = append(append(os.Environ(), "CAISSON_URL=", "CAISSON_API_KEY="), env...), log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	must(b, cmd.Start())
	b.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended
		defer time.AfterFunc(30*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); err != nil || b.Failed() {
			said, _ := os.ReadFile(log.Name())
			b.Errorf("caisson %s %s: %v\n%s", args[0], args[1], err, said[max(0, len(said)-4096):])
		}
	})
	return process(cmd.Process.Pid), data
}

// stat returns the numbers of its line in /proc, as proc(5) counts them. They are zero once it has gone.
func (p process) stat() (fields [25]int64) {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p))
	for i, field := range strings.Fields(string(line[strings.LastIndexByte(string(line), ')')+1:])) {
		if i+3 < len(fields) {
			fields[i+3], _ = strconv.ParseInt(field, 10, 64) // its state is a letter
		}
	}
	return fields
}

func (p process) cpu() time.Duration {
	fields := p.stat()
	return time.Duration(fields[14]+fields[15]) * tick
}

// familyCPU includes its children, living and dead.
func (p process) familyCPU() time.Duration {
	own := p.stat()
	ticks := own[14] + own[15] + own[16] + own[17]
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			if fields := process(id).stat(); fields[4] == int64(p) {
				ticks += fields[14] + fields[15]
			}
		}
	}
	return time.Duration(ticks) * tick
}

func (p process) residentMiB() float64 {
	return float64(p.stat()[24]*int64(os.Getpagesize())) / (1 << 20)
}
