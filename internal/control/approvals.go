package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// maxPending keeps one sandbox from burying the people who answer.
	maxPending              = 16
	asksPerSecond, askBurst = 2, 100
	// maxStanding is the longest that an approval for a time can be.
	maxStanding    = 24 * time.Hour
	approvalIDSize = 10
)

var workersApproval = regexp.MustCompile(`^a[0-9a-f]{10,24}$`)

// Approval is an action that waits for a person.
type Approval struct {
	ID      string `json:"id"`
	Sandbox string `json:"sandbox"`
	// Requester made the sandbox, and cannot approve.
	Requester string          `json:"requester"`
	Kind      policy.Protocol `json:"kind"`
	Rule      string          `json:"rule"`
	Summary   string          `json:"summary"`
	// Head is the request's line and headers, or the statement, in bytes since
	// they need not be text. The body is fetched apart.
	Head       []byte    `json:"head"`
	BodySize   int64     `json:"bodySize"`
	BodySHA256 string    `json:"bodySHA256,omitempty"`
	CreatedAt  time.Time `json:"createdAt"`
	ExpiresAt  time.Time `json:"expiresAt"`
}

// Answer is a person's.
type Answer struct {
	Approve bool
	// For also approves the same action again, in the same sandbox, for this long.
	For time.Duration
	// Reason is told to the sandbox with a no.
	Reason string
}

type pending struct {
	Approval
	team, scope string
	entry       *entry
	body        *io.SectionReader
	// verdict gets one value, from whoever takes this out of the table.
	verdict chan error
	// recording is held until its request is in the audit log, which no answer may overtake.
	recording sync.Mutex
}

// approvals wait in memory: the connection that each holds ends with this process too.
type approvals struct {
	mu      sync.Mutex
	pending map[string]*pending
}

var errAskerEnded = errors.New("the sandbox ended before one came")

func (a *approvals) add(p *pending) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if p.entry.asksNoMore {
		return errAskerEnded
	}
	count := 0
	for _, other := range a.pending {
		if other.entry == p.entry {
			count++
		}
	}
	if count >= maxPending {
		return fmt.Errorf("%d actions of this sandbox are waiting already", maxPending)
	}
	a.pending[p.ID] = p
	return nil
}

// withdrawApprovals is for a sandbox that has ended. Held code has no connection to end with it. It needs the entry's lock.
func (c *Control) withdrawApprovals(e *entry) {
	var left []*pending
	c.approvals.mu.Lock()
	e.asksNoMore = true
	for id, p := range c.approvals.pending {
		if p.entry == e {
			left = append(left, p)
			delete(c.approvals.pending, id)
		}
	}
	c.approvals.mu.Unlock()
	for _, p := range left {
		c.note(eventOf(e.record, "approval.withdraw", audit.Details{"approval": p.ID}))
		p.verdict <- errAskerEnded
	}
}

// take reports whether the caller is the one to settle p.
func (a *approvals) take(p *pending) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, waiting := a.pending[p.ID]
	delete(a.pending, p.ID)
	return waiting
}

func (a *approvals) of(team string) []*pending {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := slices.SortedFunc(maps.Values(a.pending), func(a, b *pending) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return slices.DeleteFunc(all, func(p *pending) bool { return p.team != team })
}

func (e *entry) isApproved(scope string) bool {
	e.notes.Lock()
	defer e.notes.Unlock()
	return time.Now().Before(e.approved[scope])
}

// mayAsk bounds a guest that asks and leaves, and so never has many waiting.
func (e *entry) mayAsk() bool {
	e.notes.Lock()
	defer e.notes.Unlock()
	if e.asks == nil {
		e.asks = rate.NewLimiter(asksPerSecond, askBurst)
	}
	return e.asks.Allow()
}

func (e *entry) approveUntil(scope string, until time.Time) {
	e.notes.Lock()
	defer e.notes.Unlock()
	if e.approved == nil {
		e.approved = map[string]time.Time{}
	}
	e.approved[scope] = until
}

// newApprovalID ends on a worker with its epoch, so that a front knows whom to ask, and no other worker can pose as that one.
func (c *Control) newApprovalID() string {
	id := "a" + randomHex(approvalIDSize / 2)[1:]
	if c.isWorker() {
		id += strconv.FormatInt(c.epoch, 16)
	}
	return id
}

// EpochOfApproval returns that of the worker on which one waits, or zero.
func EpochOfApproval(id string) int64 {
	if !workersApproval.MatchString(id) {
		return 0
	}
	epoch, _ := strconv.ParseInt(id[approvalIDSize:], 16, 64) // it has matched
	return epoch
}

// Ask implements egress.Supervisor.
func (s *supervisor) Ask(ctx context.Context, action egress.Action) error {
	c, timeout := s.control, s.control.policy().Approvals.Timeout
	scope := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %s %s", action.Kind, action.Rule, action.Scope)))
	if s.entry.isApproved(scope) {
		return nil
	}
	if !s.entry.mayAsk() {
		return fmt.Errorf("a sandbox may ask %d times a second", asksPerSecond)
	}
	now := time.Now().UTC()
	p := &pending{team: s.record.Team, scope: scope, entry: s.entry, body: action.Body, verdict: make(chan error, 1), Approval: Approval{
		ID: c.newApprovalID(), Sandbox: s.record.ID, Requester: s.record.Principal, CreatedAt: now, ExpiresAt: now.Add(timeout),
		Kind: action.Kind, Rule: action.Rule, Summary: action.Summary, Head: []byte(action.Head),
	}}
	// Without the entry's lock: a create that fails holds it while it waits for the gateway.
	if deadline := s.entry.deadline.Load(); deadline != nil && deadline.Before(p.ExpiresAt) {
		p.ExpiresAt = deadline.UTC() // unless the sandbox is given more time
	}
	if action.Body != nil && action.Body.Size() > 0 {
		sum := sha256.New()
		if _, err := io.Copy(sum, p.openBody()); err != nil {
			return errors.New("its body could not be read back")
		}
		p.BodySize, p.BodySHA256 = action.Body.Size(), fmt.Sprintf("%x", sum.Sum(nil))
	}
	if err := s.submit(p); err != nil {
		return err
	}
	waiting, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	go c.announce(waiting, p.team, p.Approval)

	select {
	case verdict := <-p.verdict:
		return verdict
	case <-waiting.Done():
	}
	if !c.approvals.take(p) {
		return <-p.verdict // it was answered in the last moment
	}
	ending, err := "approval.expire", fmt.Errorf("none came within %s", policy.FormatDuration(timeout))
	if ctx.Err() != nil {
		ending, err = "approval.withdraw", errors.New("the client left before one came")
	}
	_ = s.Record(ending, audit.Details{"approval": p.ID}) // it is refused either way
	return err
}

func (s *supervisor) submit(p *pending) error {
	c := s.control
	p.recording.Lock()
	defer p.recording.Unlock()
	if err := c.approvals.add(p); err != nil {
		return err
	}
	digest := c.digestUnlessSecret(p.team, p.BodySHA256, p.body)
	if s.Record("approval.request", audit.Details{"approval": p.ID, "rule": p.Rule, "summary": p.Summary, "bodySHA256": digest}) != nil {
		c.approvals.take(p)
		return errors.New("the audit log cannot be written")
	}
	return nil
}

func (p *pending) openBody() io.Reader {
	if p.body == nil {
		return io.MultiReader()
	}
	return io.NewSectionReader(p.body, 0, p.body.Size())
}

// Approvals returns what waits in the caller's team, oldest first.
func (c *Control) Approvals(ctx context.Context, by Principal) ([]Approval, error) {
	if err := c.require(by, Approver, "seeing approvals"); err != nil {
		return nil, err
	}
	if c.isFront() {
		return c.workers.Approvals(ctx, by.Team)
	}
	return c.ApprovalsOf(by.Team), nil
}

// ApprovalsOf returns what waits in this process. No door offers it.
func (c *Control) ApprovalsOf(team string) []Approval {
	all := []Approval{}
	for _, p := range c.approvals.of(team) {
		all = append(all, p.Approval)
	}
	return all
}

func errNotWaiting(id string) error {
	return fault.New(fault.NotFound, "no approval %.64q is waiting: it was answered, it expired, or its client left", id)
}

func (c *Control) findPending(by Principal, id, action string) (*pending, error) {
	if err := c.require(by, Approver, action); err != nil {
		return nil, err
	}
	for _, p := range c.approvals.of(by.Team) {
		if p.ID == id {
			return p, nil
		}
	}
	return nil, errNotWaiting(id)
}

// Approval returns one that waits, with its body. The body fails once it waits no more.
func (c *Control) Approval(by Principal, id string) (Approval, io.Reader, error) {
	p, err := c.findPending(by, id, "seeing approvals")
	if err != nil {
		return Approval{}, nil, err
	}
	return p.Approval, p.openBody(), nil
}

// Answer settles an approval.
func (c *Control) Answer(ctx context.Context, by Principal, id string, answer Answer) error {
	p, err := c.findPending(by, id, "answering an approval")
	visited := false
	if err == nil && answer.Approve {
		visited, err = c.hasVisited(ctx, by, p)
	}
	switch {
	case err != nil:
		return err
	case answer.For < 0 || answer.For > maxStanding || answer.For > 0 && !answer.Approve:
		return fault.New(fault.Invalid, "only a yes can be for a time, and for at most %s", policy.FormatDuration(maxStanding))
	case answer.Approve && strings.EqualFold(by.Name, p.Requester):
		c.note(by.event("access.denied", audit.Details{"wanted": "approving its own request", "approval": id}))
		return fault.New(fault.Forbidden, "%q made this sandbox, and a principal never approves its own request; use another key", by.Name)
	case visited:
		c.note(by.event("access.denied", audit.Details{"wanted": "approving its own request", "approval": id}))
		return fault.New(fault.Forbidden, "%q has had a terminal in this sandbox, so the request may be their own; another person must approve it", by.Name)
	}
	p.recording.Lock()
	defer p.recording.Unlock()
	if !c.approvals.take(p) {
		return errNotWaiting(id)
	}
	answer.Reason = fmt.Sprintf("%.500s", answer.Reason)
	event := by.event("approval.answer", audit.Details{"approval": id, "approve": answer.Approve, "seconds": answer.For.Seconds(), "reason": answer.Reason})
	event.Sandbox = p.Sandbox
	switch err = c.record(event); {
	case err != nil:
		p.verdict <- errors.New("the audit log cannot be written")
	case !answer.Approve && answer.Reason != "":
		p.verdict <- errors.New("the answer was no: " + answer.Reason)
	case !answer.Approve:
		p.verdict <- errors.New("the answer was no")
	default:
		if answer.For > 0 {
			p.entry.approveUntil(p.scope, time.Now().Add(answer.For))
		}
		p.verdict <- nil
	}
	return err
}
