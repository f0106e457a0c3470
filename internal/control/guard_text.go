package control

import (
	"cmp"
	"context"
	"regexp"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// MaxGuardText is the most that GuardText takes.
	MaxGuardText = 16 * policy.MiB
	// maxListedFindings bounds an answer. Those past it are still masked and counted.
	maxListedFindings = 10_000
)

var channelName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`)

// GuardRequest is a text that is on its way to or from a model.
type GuardRequest struct {
	Text string `json:"text"`
	// The actions are those of the sandbox, or else of the profile, or else of the default one.
	Sandbox string `json:"sandbox,omitempty"`
	Profile string `json:"profile,omitempty"`
	// Channel names the text's source for the audit log and the classifier.
	Channel string `json:"channel,omitempty"`
}

// GuardResult is what may be passed on.
type GuardResult struct {
	// Text is empty if Blocked.
	Text     string          `json:"text"`
	Blocked  bool            `json:"blocked"`
	Reason   string          `json:"reason,omitempty"`
	Findings []guard.Finding `json:"findings"`
	// Unlisted counts the findings past the limit of the list.
	Unlisted int `json:"unlisted,omitempty"`
}

// GuardText treats a text as a sandbox's output is treated.
func (c *Control) GuardText(ctx context.Context, by Principal, request GuardRequest) (result GuardResult, err error) {
	if err := c.require(by, Agent, "guarding a text"); err != nil {
		return result, err
	}
	through := channel(cmp.Or(request.Channel, "reply"))
	switch {
	case policy.Size(len(request.Text)) > MaxGuardText:
		return result, fault.New(fault.TooLarge, "the text is larger than %v", MaxGuardText)
	case !channelName.MatchString(string(through)) || through == requestChannel || through == downloadChannel:
		return result, fault.New(fault.Invalid, "a channel is up to 32 small letters, digits, dashes and underscores, and neither %s nor %s",
			requestChannel, downloadChannel)
	case request.Sandbox != "" && request.Profile != "":
		return result, fault.New(fault.Invalid, "give a sandbox or a profile, not both")
	}
	of, err := c.ownerOfText(ctx, by, request)
	if err != nil {
		return result, err
	}
	found, note := Findings{Team: of.Team, Sandbox: of.ID, Channel: string(through)}, c.findingsTo(of, through, nil)
	if c.isFront() && of.ID != "" {
		defer func() { c.passOnFindings(ctx, of, found) }()
	}
	s, err := c.newScreenFor(ctx, of, through, func(finding guard.Finding, count int) {
		note(finding, count)
		found.Counts = append(found.Counts, FindingCount{finding, count})
	})
	if err != nil {
		return result, err
	}
	defer s.Close()
	out, findings, blocked := s.Text([]byte(request.Text))
	listed := min(len(findings), maxListedFindings)
	result = GuardResult{Text: string(out), Findings: append([]guard.Finding{}, findings[:listed]...), Unlisted: len(findings) - listed}
	if blocked != nil {
		result.Blocked, result.Reason = true, blocked.Error()
	}
	return result, nil
}

func (c *Control) ownerOfText(ctx context.Context, by Principal, request GuardRequest) (store.Sandbox, error) {
	if request.Sandbox == "" {
		return c.outsideSandbox(by, request.Profile)
	}
	sandbox, err := c.Lookup(ctx, by, request.Sandbox)
	if err != nil {
		return store.Sandbox{}, err
	}
	of, err := c.outsideSandbox(by, sandbox.Profile.Name)
	of.ID = sandbox.ID
	return of, err
}

// Findings are those in a text that names a sandbox. A front finds them, since only it knows all of a team's secrets.
type Findings struct {
	Team    string         `json:"team"`
	Sandbox string         `json:"sandbox"`
	Channel string         `json:"channel"`
	Counts  []FindingCount `json:"counts"`
}

// FindingCount is how often one was found.
type FindingCount struct {
	Finding guard.Finding `json:"finding"`
	Count   int           `json:"count"`
}

// passOnFindings has the sandbox's worker raise their alerts, which may stop it. Failing that, they are raised for the caller.
func (c *Control) passOnFindings(ctx context.Context, of store.Sandbox, found Findings) {
	if len(found.Counts) == 0 || c.workers.JudgeFindings(context.WithoutCancel(ctx), found) == nil {
		return
	}
	of.ID = ""
	c.judge(of, found)
}

// JudgeFindings raises on a worker the alerts of findings that a front has recorded.
func (c *Control) JudgeFindings(found Findings) error {
	if c.watchOf(found.Sandbox) == nil {
		return ErrElsewhere
	}
	c.judge(store.Sandbox{ID: found.Sandbox, Team: found.Team}, found)
	return nil
}

func (c *Control) judge(of store.Sandbox, found Findings) {
	for _, one := range found.Counts {
		c.observe(c.findingEvent(of, findingDetails(one.Finding, one.Count, channel(found.Channel), nil)))
	}
}
