package wasm

import (
	"bufio"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/shim"
)

func TestTheCacheMakesAFileOnceLendsItForReadingAndDropsTheOldest(t *testing.T) {
	const size = 8192
	c := &cache{dir: t.TempDir(), limit: 2 * size, making: map[string]chan struct{}{}}
	var made atomic.Int32
	use := func(name string) {
		file, err := c.open(t.Context(), name, false, func(file *os.File) error {
			made.Add(1)
			time.Sleep(20 * time.Millisecond) // longer than a tick of the files' clock
			_, err := file.Write(make([]byte, size))
			return err
		})
		if err != nil {
			t.Error(err)
			return
		}
		defer file.Close()
		if _, err := file.WriteString("planted"); err == nil {
			t.Error("its user could write to it")
		}
	}
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() { use("a") })
	}
	users.Wait()
	for _, name := range []string{"b", "a", "c"} {
		use(name)
	}
	kept, _ := filepath.Glob(filepath.Join(c.dir, "*"))
	if want := []string{filepath.Join(c.dir, "a"), filepath.Join(c.dir, "c")}; !slices.Equal(kept, want) || made.Load() != 3 {
		t.Errorf("it made %d files, and kept %v", made.Load(), kept)
	}
}

func TestAWorkerGetsNoFileThatThePolicyDoesNotName(t *testing.T) {
	d := New(isolation.Host{BinDir: t.TempDir(), CacheDir: t.TempDir(), ScratchDir: t.TempDir()})
	worker, file, err := shim.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		t.Fatal(err)
	}
	defer worker.Close()
	host, err := net.FileConn(file)
	if file.Close(); err != nil {
		t.Fatal(err)
	}
	go d.serve(host.(*net.UnixConn), t.TempDir())
	replies := bufio.NewReader(worker)
	for _, request := range []string{`{}`, `{"module":"../other"}`, `{"library":"/"}`} {
		_, _ = worker.Write([]byte(request + "\n"))
		if reply, _ := replies.ReadString('}'); !strings.Contains(reply, "no such interpreter") {
			t.Errorf("%s got %q", request, reply)
		}
	}
	_, _ = worker.Write([]byte(strings.Repeat(" ", 5000)))
	if reply, err := replies.ReadString('}'); err == nil {
		t.Errorf("an endless line got %q", reply)
	}
}
