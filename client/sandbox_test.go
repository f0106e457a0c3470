package client_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caisson-sandbox/caisson/client"
)

func listed(t *testing.T, c *client.Client, filter client.Filter) string {
	t.Helper()
	var ids []string
	for info, err := range c.List(t.Context(), filter) {
		must(t, err)
		ids = append(ids, info.ID)
	}
	return strings.Join(ids, " ")
}

func stateOf(t *testing.T, sandbox *client.Sandbox) client.State {
	t.Helper()
	info, err := sandbox.Info(t.Context())
	must(t, err)
	return info.State
}

func TestCreateAndList(t *testing.T) {
	ctx, odd := t.Context(), map[string]string{"a b=%41": "c&d+%2F é"}
	first := create(t, client.CreateOptions{Metadata: odd, Timeout: time.Hour, CPUs: 0.5, Memory: 300 << 20})
	second := create(t, client.CreateOptions{Metadata: odd, Profile: "strict"})
	create(t, client.CreateOptions{Metadata: map[string]string{"a b=%41": "other"}})
	equal(t, len(odd), 1)

	info, err := first.Info(ctx)
	must(t, err)
	equal(t, fmt.Sprint(info.Template, info.State, info.CPUs, info.MemoryMiB, info.Deadline.Sub(info.StartedAt)), fmt.Sprint("base", client.Running, 1, 300, time.Hour))
	must(t, first.SetTimeout(ctx, 10*time.Minute))
	_, err = caisson.Connect(ctx, first.ID(), client.ResumeOptions{Timeout: 20 * time.Minute})
	must(t, err)
	info, err = first.Info(ctx)
	must(t, err)
	equal(t, time.Until(info.Deadline).Round(5*time.Minute), 20*time.Minute)
	shell(t, second, "! sudo true")

	onePerPage := through(t, func(r *http.Request) (*http.Response, error) {
		r.URL.RawQuery += "&limit=1"
		return http.DefaultTransport.RoundTrip(r)
	})
	equal(t, listed(t, onePerPage, client.Filter{Metadata: odd}), first.ID()+" "+second.ID())
	equal(t, listed(t, caisson, client.Filter{Metadata: odd, Template: "code-interpreter-v1"}), "")

	for _, id := range []string{"none", "", ".", "..", "a/b?c"} {
		matches(t, caisson.Sandbox(id).Kill(ctx), client.ErrNotFound)
		_, err = caisson.Sandbox(id).Info(ctx)
		matches(t, err, client.ErrNotFound)
	}
	_, err = caisson.Create(ctx, client.CreateOptions{Memory: 1 << 50})
	matches(t, err, client.ErrInvalid)
	stranger, err := client.New(client.Options{APIKey: "e2b_00"})
	must(t, err)
	_, err = stranger.Create(ctx, client.CreateOptions{})
	matches(t, err, client.ErrDenied)
}

func TestTheNetworkOptionsReachThePolicy(t *testing.T) {
	for _, network := range []client.Network{{Allow: []string{"not a host"}}, {Deny: []string{"not a range"}}, {Headers: map[string]map[string]string{"not a host": {"A": "b"}}}} {
		_, err := caisson.Create(t.Context(), client.CreateOptions{Network: network})
		matches(t, err, client.ErrInvalid)
		equal(t, strings.Contains(err.Error(), "not a"), true)
	}
}

func TestPauseAndResume(t *testing.T) {
	ctx, label := t.Context(), map[string]string{"test": t.Name()}
	sandbox := create(t, client.CreateOptions{Metadata: label})
	shell(t, sandbox, "echo kept >file")
	process, err := sandbox.Start(ctx, client.Command{Args: []string{"cat"}, KeepStdin: true})
	must(t, err)

	must(t, sandbox.Pause(ctx, client.PauseOptions{}))
	matches(t, process.Wait(), client.ErrPaused)
	_, err = sandbox.Files().ReadFile(ctx, "file")
	matches(t, err, client.ErrPaused)
	matches(t, sandbox.Pause(ctx, client.PauseOptions{}), client.ErrConflict)
	equal(t, listed(t, caisson, client.Filter{Metadata: label, State: client.Paused}), sandbox.ID())
	equal(t, listed(t, caisson, client.Filter{Metadata: label, State: client.Running}), "")

	must(t, sandbox.Resume(ctx, client.ResumeOptions{}))
	var echoed strings.Builder
	process, err = sandbox.Attach(ctx, process.PID(), client.AttachOptions{Stdout: &echoed})
	must(t, err)
	must(t, process.Input(ctx, []byte("alive")))
	must(t, process.CloseInput(ctx))
	must(t, process.Wait())
	equal(t, echoed.String(), "alive")

	for _, atPause := range []bool{true, false} {
		_, err = sandbox.Start(ctx, client.Command{Args: []string{"sleep", "600"}})
		must(t, err)
		must(t, sandbox.Pause(ctx, client.PauseOptions{DiskOnly: atPause}))
		must(t, sandbox.Resume(ctx, client.ResumeOptions{DiskOnly: !atPause}))
		processes, err := sandbox.Processes(ctx)
		must(t, err)
		equal(t, len(processes), 0)
		equal(t, shell(t, sandbox, "cat file"), "kept")
	}
}

func TestPauseAtTheDeadlineAndWakeOnTraffic(t *testing.T) {
	sandbox := create(t, client.CreateOptions{PauseAtDeadline: true, WakeOnTraffic: true})
	shell(t, sandbox, "echo kept >file")
	must(t, sandbox.SetTimeout(t.Context(), time.Millisecond))
	eventually(t, "the pause", func() bool { return stateOf(t, sandbox) == client.Paused })
	equal(t, shell(t, sandbox, "cat file"), "kept")
}

func TestForksAndSnapshots(t *testing.T) {
	ctx, parent := t.Context(), create(t, client.CreateOptions{})
	shell(t, parent, "echo parent >file")
	forks, err := parent.Fork(ctx, client.ForkOptions{Count: 2})
	killAtEnd(t, forks...)
	must(t, err)
	equal(t, len(forks), 2)
	for _, fork := range forks {
		equal(t, shell(t, fork, "echo $E2B_SANDBOX_ID >>file; cat file"), "parent\n"+fork.ID())
	}

	snapshot, err := parent.Snapshot(ctx, client.SnapshotOptions{Name: "set-up"})
	must(t, err)
	must(t, parent.Kill(ctx))
	_, err = parent.Fork(ctx, client.ForkOptions{})
	matches(t, err, client.ErrEnded)
	var found []string
	for one, err := range caisson.Snapshots(ctx, client.SnapshotFilter{Sandbox: parent.ID()}) {
		must(t, err)
		found = append(found, one.ID)
	}
	equal(t, slices.Equal(found, []string{snapshot.ID}) && snapshot.Sandbox == parent.ID(), true)
	child := create(t, client.CreateOptions{Template: snapshot.ID})

	must(t, caisson.RemoveSnapshot(ctx, snapshot.ID))
	equal(t, shell(t, child, "cat file"), "parent")
	for _, name := range []string{"set-up", "base", ""} {
		matches(t, caisson.RemoveSnapshot(ctx, name), client.ErrNotFound)
	}
}

func TestPorts(t *testing.T) {
	ctx, sandbox := t.Context(), create(t, client.CreateOptions{Network: client.Network{PrivatePorts: true}})
	shell(t, sandbox, "printf served >page")
	_, err := sandbox.Start(ctx, client.Shell("exec python3 -m http.server 8000"))
	must(t, err)
	port, err := sandbox.Port(ctx, 8000)
	must(t, err)

	// Not every resolver knows the names below localhost.
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		_, number, _ := net.SplitHostPort(address)
		return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+number)
	}}
	get := func(header http.Header) (int, string) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+port.Host+"/page", nil)
		must(t, err)
		request.Header = header
		response, err := transport.RoundTrip(request)
		must(t, err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
	eventually(t, "the page", func() bool { _, body := get(port.Header); return body == "served" })
	status, _ := get(http.Header{})
	equal(t, status, http.StatusForbidden)
}

func TestMetricsAndLogs(t *testing.T) {
	ctx, sandbox := t.Context(), create(t, client.CreateOptions{Memory: 256 << 20})
	var metrics []client.Metric
	eventually(t, "a sample", func() bool {
		var err error
		metrics, err = sandbox.Metrics(ctx, time.Time{})
		must(t, err)
		return len(metrics) > 0
	})
	equal(t, metrics[0].MemoryTotal == 256<<20 && metrics[0].MemoryUsed > 0 && time.Since(metrics[0].Time) < time.Hour, true)

	// It gets what happens after its first page, and ends with the sandbox.
	var followed []string
	for entry, err := range sandbox.Logs(ctx, client.LogOptions{Follow: true}) {
		must(t, err)
		if followed = append(followed, fmt.Sprint(entry)); len(followed) == 1 {
			shell(t, sandbox, "echo marker")
			must(t, sandbox.Kill(ctx))
		}
	}
	var whole []string
	for entry, err := range sandbox.Logs(ctx, client.LogOptions{}) {
		must(t, err)
		whole = append(whole, fmt.Sprint(entry))
	}
	equal(t, strings.Join(followed, "\n"), strings.Join(whole, "\n"))
	equal(t, strings.Contains(strings.Join(followed, "\n"), "echo marker"), true)
}

func TestAKeyGoesOnlyToItsOwnServer(t *testing.T) {
	url, key := os.Getenv("E2B_API_URL"), os.Getenv("E2B_API_KEY")
	t.Setenv("CAISSON_URL", url)
	_, err := client.New(client.Options{})
	equal(t, fmt.Sprint(err), "there is no API key for "+url+": set CAISSON_API_KEY")

	t.Setenv("CAISSON_API_KEY", key)
	t.Setenv("E2B_API_URL", "not a URL")
	c, err := client.New(client.Options{})
	must(t, err)
	listed(t, c, client.Filter{})

	t.Setenv("CAISSON_URL", "")
	for _, text := range []string{"not a URL", ""} {
		t.Setenv("E2B_API_URL", text)
		_, err = client.New(client.Options{})
		equal(t, err != nil, true)
	}
}
