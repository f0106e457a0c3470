package client_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caisson-sandbox/caisson/client"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// through returns a client of the shared server whose requests pass a function.
func through(t *testing.T, transport roundTripper) *client.Client {
	c, err := client.New(client.Options{Transport: transport})
	must(t, err)
	return c
}

func answer(status int, body string, header ...string) roundTripper {
	return func(*http.Request) (*http.Response, error) {
		response := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
		for i := 0; i < len(header); i += 2 {
			response.Header.Set(header[i], header[i+1])
		}
		return response, nil
	}
}

func failure(op string) roundTripper {
	return func(*http.Request) (*http.Response, error) {
		return nil, &net.OpError{Op: op, Err: errors.New("failed")}
	}
}

func TestWhatIsTriedAgain(t *testing.T) {
	create := func(ctx context.Context, c *client.Client) error {
		_, err := c.Create(ctx, client.CreateOptions{})
		return err
	}
	run := func(ctx context.Context, c *client.Client) error {
		_, err := c.Sandbox("s").Run(ctx, client.Shell("true"))
		return err
	}
	fork := func(ctx context.Context, c *client.Client) error {
		_, err := c.Sandbox("s").Fork(ctx, client.ForkOptions{})
		return err
	}
	cell := func(ctx context.Context, c *client.Client) error {
		_, err := c.Sandbox("s").RunCell(ctx, client.Cell{})
		return err
	}
	busy, unreachable := []error{client.ErrCaisson, client.ErrBusy}, []error{client.ErrCaisson, client.ErrUnreachable}
	for name, c := range map[string]struct {
		call   func(context.Context, *client.Client) error
		server roundTripper
		tries  int
		gap    time.Duration
		blame  []error
	}{
		"busy":                     {create, answer(429, "", "Retry-After", "30"), 5, 30 * time.Second, busy},
		"busy until a date":        {create, answer(429, "", "Retry-After", "Sun, 02 Jan 2000 00:00:00 GMT"), 1, 0, busy},
		"asked not to":             {create, answer(429, "", "Should-Retry", "false"), 1, 0, busy},
		"a proxy's failure":        {create, answer(502, "<html>"), 5, 250 * time.Millisecond, []error{client.ErrCaisson}},
		"a damaged snapshot":       {create, answer(500, `{"message":"damaged"}`), 1, 0, []error{client.ErrCaisson}},
		"a redirect":               {create, answer(307, "", "Location", "/elsewhere"), 1, 0, nil},
		"a command never sent":     {run, failure("dial"), 5, 0, unreachable},
		"a command that may run":   {run, failure("read"), 1, 0, unreachable},
		"a stream with no end":     {run, answer(200, "\x00\x00\x00\x00\x1d"+`{"event":{"start":{"pid":7}}}`), 1, 0, unreachable},
		"a guest that says 'busy'": {run, answer(429, "", "Caisson-From-Guest", "true"), 1, 0, []error{client.ErrTask}},
		"a fork, which has a key":  {fork, failure("read"), 5, 0, unreachable},
		"a cell cut by a pause":    {cell, answer(200, `{"type":"caisson_error","code":502,"message":"The sandbox was not found running: it is paused"}`), 1, 0, []error{client.ErrPaused}},
		"a fork with no room":      {fork, answer(201, `[{"error":{"code":429,"message":"full"}}]`), 1, 0, busy},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var tries []time.Time
				err := c.call(t.Context(), through(t, func(r *http.Request) (*http.Response, error) {
					if r.Method == http.MethodGet {
						return answer(200, `{"state":"running"}`)(r)
					}
					tries = append(tries, time.Now())
					return c.server(r)
				}))
				equal(t, err != nil, true)
				matches(t, err, c.blame...)
				equal(t, len(tries), c.tries)
				for i := 1; i < len(tries); i++ {
					equal(t, tries[i].Sub(tries[i-1]) >= c.gap, true)
				}
			})
		})
	}
}

func TestACreateOrAForkWhoseAnswerIsLostIsMadeOnce(t *testing.T) {
	lost, label := map[string]bool{}, map[string]string{"test": t.Name()}
	lossy := through(t, func(r *http.Request) (*http.Response, error) {
		response, err := http.DefaultTransport.RoundTrip(r)
		if err == nil && r.Method == http.MethodPost && !lost[r.URL.Path] {
			lost[r.URL.Path] = true
			response.Body.Close()
			return failure("read")(r)
		}
		return response, err
	})
	sandbox, err := lossy.Create(t.Context(), client.CreateOptions{Metadata: label})
	must(t, err)
	killAtEnd(t, sandbox)
	forks, err := sandbox.Fork(t.Context(), client.ForkOptions{})
	must(t, err)
	killAtEnd(t, forks...)
	equal(t, len(lost), 2)
	equal(t, listed(t, caisson, client.Filter{Metadata: label}), sandbox.ID()+" "+forks[0].ID())
}

func TestTheProcessLimitIsTheTasksOwn(t *testing.T) {
	sandbox := create(t, client.CreateOptions{Profile: "strict"})
	full := make(signalOnWrite, 1)
	const fill = "import threading, time\ntry:\n  while 1: threading.Thread(target=time.sleep, args=(600,)).start()\nexcept RuntimeError: print(flush=True)"
	_, err := sandbox.Start(t.Context(), client.Command{Args: []string{"python3", "-c", fill}, Stdout: full})
	must(t, err)
	<-full
	_, err = sandbox.Run(t.Context(), client.Shell("/bin/true; /bin/true; exit"))
	matches(t, err, client.ErrTask)
}

func TestACommandOutlivesItsServer(t *testing.T) {
	ctx, own := t.Context(), new(server)
	defer func() { must(t, own.close()) }()
	must(t, own.start())
	c, err := client.New(client.Options{URL: own.env["E2B_API_URL"], APIKey: own.env["E2B_API_KEY"], Retries: -1})
	must(t, err)
	sandbox, err := c.Create(ctx, client.CreateOptions{})
	must(t, err)
	process, err := sandbox.Start(ctx, client.Command{Args: []string{"sh", "-c", "read status; exit $status"}, KeepStdin: true})
	must(t, err)

	must(t, own.process.Process.Kill())
	_ = own.process.Wait()
	_, whileDown := sandbox.Info(ctx)
	cut := process.Wait()
	must(t, own.start())
	matches(t, cut, client.ErrCaisson, client.ErrUnreachable)
	matches(t, whileDown, client.ErrCaisson, client.ErrUnreachable)

	process, err = sandbox.Attach(ctx, process.PID(), client.AttachOptions{})
	must(t, err)
	must(t, process.Input(ctx, []byte("9\n")))
	equal(t, as[*client.ExitError](t, process.Wait()).Code, 9)
}
