package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const (
	sandboxHeader = "E2b-Sandbox-Id"
	// pausedMessage is all that E2B's protocol has to tell a pause from an end.
	pausedMessage = "The sandbox was not found running: it is paused"
)

// The ports under which the API serves a sandbox's commands and files, and its cells.
const (
	daemonPort      = "49983"
	interpreterPort = "49999"
)

// Sandbox is a handle on a sandbox. It stays good across a pause, and a restart
// of the server.
type Sandbox struct {
	client *Client
	id     string
	access atomic.Pointer[access]
}

// access is what the server hands to one who may enter a sandbox.
type access struct {
	ID           string `json:"sandboxID"`
	Token        string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
	Domain       string `json:"domain"`
	Notice       string `json:"caissonNotice"`
}

// Sandbox returns a handle on the sandbox with that ID. It makes no request, so
// it neither resumes the sandbox nor moves its deadline, as [Client.Connect] does.
func (c *Client) Sandbox(id string) *Sandbox { return &Sandbox{client: c, id: id} }

func (c *Client) opened(granted access) *Sandbox {
	s := c.Sandbox(granted.ID)
	s.access.Store(&granted)
	return s
}

// ID is the sandbox's name on its server.
func (s *Sandbox) ID() string { return s.id }

// Notice is a sentence for the user about the latest create or resume, such as
// that only the files could be restored. It is usually empty.
func (s *Sandbox) Notice() string {
	if granted := s.access.Load(); granted != nil {
		return granted.Notice
	}
	return ""
}

// State is what a sandbox that has not ended is doing.
type State string

// The states.
const (
	Running State = "running"
	Paused  State = "paused"
)

// Info describes a sandbox.
type Info struct {
	ID        string    `json:"sandboxID"`
	Template  string    `json:"templateID"`
	State     State     `json:"state"`
	StartedAt time.Time `json:"startedAt"`
	// Deadline is when a running sandbox ends or pauses.
	Deadline time.Time `json:"endAt"`
	// CPUs is rounded up.
	CPUs      int               `json:"cpuCount"`
	MemoryMiB int64             `json:"memoryMB"`
	DiskMiB   int64             `json:"diskSizeMB"`
	Metadata  map[string]string `json:"metadata"`
	Volumes   []Mount           `json:"volumeMounts,omitempty"`
}

// Info describes the sandbox, or says in an [EndedError] why it has ended.
func (s *Sandbox) Info(ctx context.Context) (Info, error) {
	var info Info
	err := s.manage(ctx, request{method: http.MethodGet, path: s.path("")}, &info)
	return info, err
}

// Filter picks sandboxes that meet all of its fields that are set.
type Filter struct {
	State    State
	Template string
	Metadata map[string]string
}

// List yields the sandboxes that are running or paused, oldest first. An error
// is the last thing that it yields.
func (c *Client) List(ctx context.Context, filter Filter) iter.Seq2[Info, error] {
	// The API has each key and value encoded three times in all.
	pairs := url.Values{}
	for name, value := range filter.Metadata {
		pairs.Set(url.PathEscape(name), url.PathEscape(value))
	}
	return pages[Info](ctx, c, "/v2/sandboxes", url.Values{
		"order": {"asc"}, "state": {string(filter.State)}, "template": {filter.Template}, "metadata": {pairs.Encode()},
	})
}

// SetTimeout moves the deadline to that long from now, within the profile's lifetime.
func (s *Sandbox) SetTimeout(ctx context.Context, timeout time.Duration) error {
	r := request{method: http.MethodPost, path: s.path("/timeout"), json: object{"timeout": timeout.Seconds()}, repeatable: true}
	return s.manage(ctx, r, nil)
}

// Kill ends the sandbox, running or paused. It is no error if it has ended already.
func (s *Sandbox) Kill(ctx context.Context) error {
	if err := s.manage(ctx, request{method: http.MethodDelete, path: s.path("")}, nil); !errors.Is(err, ErrEnded) {
		return err
	}
	return nil
}

// Port is how to reach a server that listens in a sandbox.
type Port struct {
	// Host is like 3000-ID.localhost:7766. The scheme is https if the server has
	// a certificate for its sandboxes' ports, and else http.
	Host string
	// Header has the token that [Network.PrivatePorts] demands.
	Header http.Header
}

// Port says how to reach a port of the sandbox. Nothing need listen there yet.
func (s *Sandbox) Port(ctx context.Context, number int) (Port, error) {
	if number < 1 || number > 65535 {
		return Port{}, fmt.Errorf("%w: a port is from 1 to 65535, not %d", ErrInvalid, number)
	}
	granted, err := s.enter(ctx)
	if err != nil {
		return Port{}, err
	}
	if granted.Domain == "" {
		return Port{}, fmt.Errorf("%w: this server has no domain for its sandboxes' ports", ErrInvalid)
	}
	port := Port{Host: fmt.Sprintf("%d-%s.%s", number, s.id, granted.Domain), Header: http.Header{}}
	port.Header.Set("E2B-Traffic-Access-Token", granted.TrafficToken)
	return port, nil
}

func (s *Sandbox) path(operation string) string { return "/sandboxes/" + segment(s.id) + operation }

// manage makes a call about the sandbox, with the API key.
func (s *Sandbox) manage(ctx context.Context, r request, answer any) error {
	return s.explainRefusal(ctx, s.client.call(ctx, r, answer))
}

// explainRefusal is explain for a call with the API key, to which a sandbox that has ended is not found.
func (s *Sandbox) explainRefusal(ctx context.Context, err error) error {
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) {
		return s.diagnose(ctx, err)
	}
	return s.explain(ctx, err)
}

func (s *Sandbox) enter(ctx context.Context) (*access, error) {
	if s.access.Load() == nil {
		granted := new(access)
		if err := s.manage(ctx, request{method: http.MethodGet, path: s.path("")}, granted); err != nil {
			return nil, err
		}
		s.access.CompareAndSwap(nil, granted)
	}
	return s.access.Load(), nil
}

// send makes a call into the sandbox, with its token.
func (s *Sandbox) send(ctx context.Context, port string, r request) (*http.Response, error) {
	granted, err := s.enter(ctx)
	if err != nil {
		return nil, err
	}
	if r.header == nil {
		r.header = http.Header{}
	}
	r.header.Set(sandboxHeader, s.id)
	r.header.Set("E2b-Sandbox-Port", port)
	r.header.Set("X-Access-Token", granted.Token)
	response, err := s.client.send(ctx, r)
	return response, s.explain(ctx, err)
}

func (s *Sandbox) call(ctx context.Context, port string, r request, answer any) error {
	response, err := s.send(ctx, port, r)
	if err != nil {
		return err
	}
	return s.explain(ctx, s.client.decode(ctx, response, answer))
}

// broken names the failure of a stream from the sandbox.
func (s *Sandbox) broken(ctx context.Context, err error) error {
	return s.explain(ctx, s.client.broken(ctx, err))
}

// explain keeps Caisson from being blamed for a sandbox that ended or paused
// under a call, which looks like a failure of the server or the connection.
func (s *Sandbox) explain(ctx context.Context, err error) error {
	if !errors.Is(err, ErrCaisson) || errors.Is(err, ErrBusy) || neverSent(err) {
		return err
	}
	// The record may not have the pause yet, or may have the resume already.
	if refusal, ok := errors.AsType[*APIError](err); ok && strings.HasPrefix(refusal.Message, pausedMessage) {
		return s.paused()
	}
	return s.diagnose(ctx, err)
}

// diagnose returns what the server's record says became of the sandbox, or else
// err. The record is out of a guest's reach, as a message is not.
func (s *Sandbox) diagnose(ctx context.Context, err error) error {
	r := request{method: http.MethodGet, path: "/caisson/v1" + s.path(""), header: s.client.keyed()}
	var status int
	if refusal, ok := errors.AsType[*APIError](err); ok {
		status = refusal.Status
	}
	// These are failures that the server owns to, such as a damaged snapshot at a wake.
	owned := status == http.StatusInternalServerError || status == http.StatusInsufficientStorage
	// The record is written a moment after the calls are cut.
	for wait := 10 * time.Millisecond; wait < time.Second; wait *= 4 {
		var record struct {
			State  State
			Cause  Cause
			Reason string
		}
		response, failure := s.client.sendOnce(ctx, r)
		switch {
		case failure != nil || s.client.decode(ctx, response, &record) != nil:
			return err
		case record.State == Paused && !owned && status != http.StatusServiceUnavailable:
			return s.paused()
		case record.State == "ended":
			return &EndedError{ID: s.id, Cause: record.Cause, Reason: record.Reason}
		case owned || sleep(ctx, wait) != nil:
			return err
		}
	}
	return err
}

func (s *Sandbox) paused() error { return fmt.Errorf("%w: resume %s first", ErrPaused, s.id) }
