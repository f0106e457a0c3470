package sandboxtools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	mainBox  = "main"
	maxBoxes = 8
	// patience is less than the minute after which many clients give up on a call.
	patience    = 50 * time.Second
	reportEvery = 5 * time.Second
	killTimeout = 10 * time.Second
)

// box is a sandbox, by the name that the model knows. One goroutine keeps it from its start to its end.
type box struct {
	name string
	end  func()
	// started is closed once err, or api and sdk, are set. ended is closed when nothing is left.
	started, ended chan struct{}
	api            *apiclient.Sandbox
	sdk            *client.Sandbox
	err            error
	used           atomic.Bool
}

func (b *box) is(id string) bool {
	select {
	case <-b.started:
		return b.err == nil && b.api.SandboxID == id
	default:
		return false
	}
}

// add needs mu.
func (s *session) add(name string, start func(context.Context) (*apiclient.Sandbox, error)) (*box, error) {
	if err := s.ctx.Err(); err != nil {
		return nil, err
	}
	ctx, end := context.WithCancel(s.ctx)
	b := &box{name: name, end: end, started: make(chan struct{}), ended: make(chan struct{})}
	s.boxes[name] = b
	s.keeping.Go(func() {
		defer close(b.ended)
		defer end()
		if b.api, b.err = start(ctx); b.err == nil {
			b.sdk = s.sdk.Sandbox(b.api.SandboxID)
		} else if ctx.Err() == nil {
			s.Log.Warn("a sandbox could not be started", "error", b.err)
		}
		if close(b.started); b.err == nil {
			s.keep(ctx, b)
		}
	})
	return b, nil
}

func (s *session) keep(ctx context.Context, b *box) {
	for renewals := time.Tick(s.Lease / 3); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-renewals:
			if errors.Is(b.sdk.SetTimeout(ctx, s.Lease), client.ErrEnded) {
				return // the next call finds out why
			}
		}
	}
	s.keepWork(b)
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	if err := s.API.Kill(ctx, b.api.SandboxID); err != nil && !apiclient.IsStatus(err, http.StatusNotFound) {
		s.Log.Warn("a sandbox is left to its timeout", "sandbox", b.api.SandboxID, "error", err)
	}
}

// wait returns when the sandboxes are gone. The session's context has ended.
func (s *session) wait() {
	s.mu.Lock() // no add is under way
	defer s.mu.Unlock()
	s.keeping.Wait()
}

// create outwaits a server that is full, or still building the template.
func (s *session) create(ctx context.Context) (*apiclient.Sandbox, error) {
	for {
		created, err := s.API.Create(ctx, s.Create)
		if !apiclient.IsStatus(err, http.StatusTooManyRequests) {
			return created, err
		}
		s.busy.Store(new(err.Error()))
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// named starts the main sandbox if there is none.
func (s *session) named(name string) (*box, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := s.boxes[name]; found != nil {
		return found, nil
	} else if name == mainBox {
		s.busy.Store(nil)
		return s.add(name, s.createMain)
	}
	names := slices.Compact(slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(s.boxes)), mainBox))))
	return nil, fmt.Errorf("there is no sandbox %.64q; you have %s", name, strings.Join(names, ", "))
}

func (s *session) drop(b *box) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.end(); s.boxes[b.name] == b {
		delete(s.boxes, b.name)
	}
}

// lose forgets a sandbox that has ended, and says so.
func (s *session) lose(id, reason string) string {
	s.mu.Lock()
	all := slices.Collect(maps.Values(s.boxes))
	s.mu.Unlock()
	for _, b := range all {
		if b.is(id) {
			s.drop(b)
			if b.name != mainBox {
				return fmt.Sprintf("the sandbox %s has ended: %s. Its variables and files are gone", b.name, reason)
			}
			return fmt.Sprintf("the sandbox has ended: %s. Its variables and files are gone, and a fresh one takes its place", reason)
		}
	}
	return "the sandbox was reset, or ended, during this call"
}

// await returns when a sandbox has started, or when the client may be about to give up.
func (c *call) await(ctx context.Context, b *box) error {
	const building = "on its first start, Caisson takes some minutes to build its templates"
	for reports, limit := time.Tick(reportEvery), time.After(patience); ; {
		why := *cmp.Or(c.busy.Load(), new(building))
		select {
		case <-b.started:
			if b.err != nil {
				c.drop(b)
				return fmt.Errorf("no sandbox could be started: %w", b.err)
			}
			return nil
		case <-reports:
			c.report(ctx, "Waiting for a sandbox: "+why)
		case <-limit:
			return fmt.Errorf("the sandbox is not ready yet (%s). Nothing was done; make this call again", why)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// enter returns a running sandbox. It replaces a main one that ended before this
// call. One that ends under a call is not replaced until the next, so no code runs twice.
func (c *call) enter(ctx context.Context, name string) (*box, error) {
	for range 2 {
		b, err := c.named(name)
		if err == nil {
			err = c.await(ctx, b)
		}
		if err != nil {
			return nil, err
		}
		record, err := c.API.Describe(ctx, b.api.SandboxID)
		if apiclient.IsStatus(err, http.StatusNotFound) {
			record.State, record.Reason = store.Ended, "the server no longer knows it"
		} else if err != nil {
			return nil, err
		}
		switch wasUsed := b.used.Swap(true); {
		case record.State == store.Paused && record.HeldBy != "":
			return nil, fmt.Errorf("an alert of the kind %s has paused the sandbox %s, until an operator releases it. Tell the user", record.HeldBy, record.ID)
		case record.State == store.Paused:
			return nil, client.ErrPaused
		case record.State != store.Ended:
			if !wasUsed && b.api.Notice != "" {
				c.say("caisson: %s", b.api.Notice)
			}
			return b, nil
		case name != mainBox:
			return nil, errors.New(c.lose(b.api.SandboxID, record.Reason))
		case wasUsed:
			c.say("caisson: %s", c.lose(b.api.SandboxID, record.Reason))
		}
		c.drop(b)
	}
	return nil, errors.New("a fresh sandbox ended at once too")
}

func (s *session) addLifecycleTools(server *mcp.Server) {
	addTool(s, server, &mcp.Tool{
		Name: "fork", Title: "Fork the sandbox", Annotations: changes(false, false),
		Description: "Copy a sandbox as it is now, with its variables, files and running processes, and return the copy's name. " +
			"Pass that name as `sandbox` to the other tools. The original is not affected by what the copy does, so use this to " +
			"try something risky, or to compare approaches after a slow set-up. Discard a copy with reset.",
	}, nil, (*call).fork)
	annotations := changes(true, false)
	annotations.IdempotentHint = true
	addTool(s, server, &mcp.Tool{
		Name: "reset", Title: "Reset the sandbox", Annotations: annotations,
		Description: "Throw a sandbox away with all its variables, files and processes. The main sandbox is replaced by a fresh one; " +
			"a copy from fork is just discarded. Other sandboxes are not affected.",
	}, nil, (*call).reset)
}

func (c *call) fork(ctx context.Context, in target) error {
	original, err := c.enter(ctx, in.name())
	if err != nil {
		return err
	}
	copied, err := c.addFork(original)
	if err == nil {
		if err = c.await(ctx, copied); err != nil {
			c.drop(copied) // the model will never learn its name
		}
	}
	if err == nil {
		c.say(`%s is a copy of %s. Pass "sandbox": %[1]q to work in it.`, copied.name, original.name)
	}
	return err
}

func (s *session) addFork(original *box) (*box, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := len(s.boxes)
	if s.boxes[mainBox] == nil {
		count++ // any call may start it
	}
	if count >= maxBoxes {
		return nil, fmt.Errorf("you have %d sandboxes, which is the limit: discard one with reset", maxBoxes)
	}
	s.forks++
	return s.add(fmt.Sprint("fork-", s.forks), func(ctx context.Context) (*apiclient.Sandbox, error) {
		// The server goes on with a fork that is abandoned, and only its answer tells what to kill.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Minute)
		defer cancel()
		lifetime := original.api.EndAt.Sub(original.api.StartedAt).Truncate(time.Second)
		forks, err := original.sdk.Fork(ctx, client.ForkOptions{Timeout: cmp.Or(s.Lease, lifetime)})
		if err != nil {
			return nil, err
		}
		return s.API.Open(ctx, forks[0].ID())
	})
}

func (c *call) reset(ctx context.Context, in target) error {
	c.mu.Lock()
	b := c.boxes[in.name()]
	c.mu.Unlock()
	if b == nil && in.name() != mainBox {
		_, err := c.named(in.name())
		return err
	}
	if b != nil {
		c.drop(b)
		select {
		case <-b.ended:
		case <-ctx.Done():
		}
	}
	if in.name() == mainBox {
		c.say("The sandbox has been reset: the next call starts in a fresh one.")
	} else {
		c.say("%s has been discarded.", b.name)
	}
	return nil
}
