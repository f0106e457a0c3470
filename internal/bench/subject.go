package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
)

// subject is a caisson serve in a process of its own, as users run it.
type subject struct {
	*apiclient.Client
	cmd  *exec.Cmd
	dirs home.Dirs
}

func startSubject(ctx context.Context, dirs home.Dirs, env []string, flags ...string) (*subject, error) {
	cmd := exec.Command(filepath.Join(dirs.Bin, "caisson"), append([]string{"serve", "--listen=127.0.0.1:0", "--data=" + dirs.Data}, flags...)...)
	var log bytes.Buffer
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), &log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s := &subject{&apiclient.Client{URL: dirs.ServerURL(10 * time.Second), Transport: &http.Transport{DisableCompression: true}}, cmd, dirs}
	var err error
	if s.Key, err = dirs.ReadKey(control.AgentKey); err == nil {
		err = s.awaitWarm(ctx)
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("starting a server: %w: %s", err, log.String())
	}
	return s, nil
}

// admin returns a client with the operator's key.
func (s *subject) admin() (_ *apiclient.Client, err error) {
	operator := *s.Client
	operator.Key, err = s.dirs.ReadKey(control.AdminKey)
	return &operator, err
}

func (s *subject) awaitWarm(ctx context.Context) error { return s.awaitAwake(ctx, math.MaxInt) }

// awaitAwake waits until the pools are full, and at most so many sandboxes have a machine.
func (s *subject) awaitAwake(ctx context.Context, most int) error {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if status, err := s.Status(ctx); err != nil || status.Node.Warm && status.Node.Running-status.Node.Hibernating <= most {
			return err
		}
	}
	return errors.New("the pools did not fill, or the sandboxes did not hibernate")
}

func (s *subject) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	left, _ := s.List(ctx)
	for _, sandbox := range left {
		_ = s.Kill(ctx, sandbox.SandboxID) // else the server saves it, to a folder that is about to go
	}
	_ = s.cmd.Process.Signal(unix.SIGTERM)
	_ = s.cmd.Wait()
}

func (s *subject) sdk() (*client.Client, error) {
	return client.New(client.Options{URL: s.URL, APIKey: s.Key})
}

// peakMemory is in MiB.
func (s *subject) peakMemory() float64 {
	return mebibytesIn(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid), "VmHWM")
}
