package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"net/url"
	"time"
)

// PauseOptions say what a pause keeps.
type PauseOptions struct {
	// DiskOnly keeps the files alone, so that the sandbox boots afresh on resume.
	DiskOnly bool
}

// Pause saves the sandbox with its processes, and frees its memory. Calls that
// are open get [ErrPaused]. This gets [ErrConflict] if it is paused already.
func (s *Sandbox) Pause(ctx context.Context, options PauseOptions) error {
	return s.change(ctx, request{method: http.MethodPost, path: s.path("/pause"), json: object{"memory": !options.DiskOnly}}, nil)
}

// change is manage for a call that a paused sandbox is no reason to fail.
func (s *Sandbox) change(ctx context.Context, r request, answer any) error {
	err := s.client.call(ctx, r, answer)
	if found := s.explainRefusal(ctx, err); errors.Is(found, ErrEnded) {
		return found
	}
	return err
}

// ResumeOptions say how a sandbox goes on.
type ResumeOptions struct {
	// Timeout is the least that it then has left. The default is five minutes.
	Timeout time.Duration
	// DiskOnly boots a paused sandbox afresh on its files, and drops its memory.
	// For a running one it is [ErrConflict].
	DiskOnly bool
}

// Resume has the sandbox run, if it is paused. It never brings the deadline of
// a running one nearer. See [Sandbox.Notice] afterwards.
func (s *Sandbox) Resume(ctx context.Context, options ResumeOptions) error {
	body := object{"memory": !options.DiskOnly}.withTimeout(options.Timeout)
	granted := new(access)
	err := s.change(ctx, request{method: http.MethodPost, path: "/v2" + s.path("/connect"), json: body, repeatable: !options.DiskOnly}, granted)
	if err == nil {
		s.access.Store(granted)
	}
	return err
}

// Connect is [Client.Sandbox] and then [Sandbox.Resume].
func (c *Client) Connect(ctx context.Context, id string, options ResumeOptions) (*Sandbox, error) {
	s := c.Sandbox(id)
	if err := s.Resume(ctx, options); err != nil {
		return nil, err
	}
	return s, nil
}

// ForkOptions say how many forks to make.
type ForkOptions struct {
	// Count defaults to one.
	Count int
	// Timeout is each fork's. The default is five minutes.
	Timeout time.Duration
	// IdempotencyKey is as in [CreateOptions].
	IdempotencyKey string
}

// Fork makes copies of a running or paused sandbox, with its processes, files
// and variables. If only some start, it returns those along with an error, and
// they are the caller's to kill.
func (s *Sandbox) Fork(ctx context.Context, options ForkOptions) ([]*Sandbox, error) {
	var results []struct {
		Sandbox *access
		Error   struct {
			Code    int
			Message string
		}
	}
	body := object{"count": cmp.Or(options.Count, 1)}.withTimeout(options.Timeout)
	err := s.change(ctx, s.client.once(options.IdempotencyKey, s.path("/fork"), body), &results)
	var forks []*Sandbox
	for i, result := range results {
		if result.Sandbox != nil {
			forks = append(forks, s.client.opened(*result.Sandbox))
			continue
		}
		refusal := &APIError{Status: result.Error.Code, Message: result.Error.Message}
		err = errors.Join(err, fmt.Errorf("fork %d of %d: %w", i+1, len(results), refusal))
	}
	return forks, err
}

// Snapshot is a saved sandbox, which outlasts it. Its ID and each of its names
// can be a [CreateOptions.Template].
type Snapshot struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
	// Sandbox is the ID of the one that it was taken of, and Template was that one's.
	Sandbox   string    `json:"sandboxID"`
	Template  string    `json:"templateID"`
	CreatedAt time.Time `json:"createdAt"`
}

// SnapshotOptions describe a new snapshot.
type SnapshotOptions struct {
	// Name is optional. One that is in use passes to the new snapshot.
	Name string
	// DiskOnly keeps the files alone, so that sandboxes boot afresh from it.
	DiskOnly bool
}

// Snapshot saves a running or paused sandbox, and leaves it as it is.
func (s *Sandbox) Snapshot(ctx context.Context, options SnapshotOptions) (Snapshot, error) {
	body := object{"name": options.Name, "memory": !options.DiskOnly}
	var snapshot Snapshot
	err := s.change(ctx, request{method: http.MethodPost, path: s.path("/snapshots"), json: body}, &snapshot)
	return snapshot, err
}

// SnapshotFilter picks snapshots that meet all of its fields that are set.
type SnapshotFilter struct {
	// Sandbox is the ID of the sandbox that they were taken of.
	Sandbox string
	Name    string
}

// Snapshots yields snapshots. An error is the last thing that it yields.
func (c *Client) Snapshots(ctx context.Context, filter SnapshotFilter) iter.Seq2[Snapshot, error] {
	return pages[Snapshot](ctx, c, "/snapshots", url.Values{"sandboxID": {filter.Sandbox}, "name": {filter.Name}})
}

// RemoveSnapshot deletes a snapshot, by its ID or a name. Sandboxes that were
// made from it go on.
func (c *Client) RemoveSnapshot(ctx context.Context, snapshot string) error {
	if snapshot == "" {
		return &APIError{Status: http.StatusNotFound, Message: "no snapshot is named"}
	}
	// Templates share the route that deletes, and one must not go by mistake.
	for _, err := range c.Snapshots(ctx, SnapshotFilter{Name: snapshot}) {
		if err != nil {
			return err
		}
		return c.call(ctx, request{method: http.MethodDelete, path: "/templates/" + segment(snapshot)}, nil)
	}
	return &APIError{Status: http.StatusNotFound, Message: fmt.Sprintf("snapshot %q was not found", snapshot)}
}
