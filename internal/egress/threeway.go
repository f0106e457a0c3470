package egress

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/caisson-sandbox/caisson/internal/policy"
)

// reasonToHold returns the three-way rule's reason to hold an action under a rule, or "" if it has none. On an open
// channel, what is read could be answered unseen, so the read counts from the start.
func (f *flow) reasonToHold(rule *policy.Rule, openChannel bool) string {
	if openChannel {
		f.unheld.Add(1) // before the marks are read, so that a change of them finds it
	}
	marks := f.gateway.supervisor.Marks()
	if marks.Untrusted == "" && openChannel && !f.gateway.network.Load().Trusts(rule) {
		marks.Untrusted = f.to.Host.String()
	}
	if !marks.HoldEgress() {
		return ""
	}
	if openChannel {
		f.unheld.Add(-1)
	}
	return fmt.Sprintf("the three-way rule (private data: %s; untrusted content: %s)", marks.Private, marks.Untrusted)
}

// reasonToHoldRequest takes a body for an open channel until it has all come, since what is read meanwhile could shape its rest.
func (x *exchange) reasonToHoldRequest(request *http.Request, rule *policy.Rule) string {
	upgrades, streams := request.Header.Get("Upgrade") != "", request.Body != nil && x.body == nil
	reason := x.reasonToHold(rule, upgrades || streams)
	if reason == "" && streams && !upgrades {
		ended := sync.OnceFunc(func() { x.unheld.Add(-1) })
		request.Body, x.cleanup = endingBody{request.Body, ended}, append(x.cleanup, ended)
	}
	return reason
}

// endingBody tells when no more of it will come.
type endingBody struct {
	io.ReadCloser
	ended func()
}

func (b endingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.ended()
	}
	return n, err
}

// noteRead comes before anything is sent under a rule, since the answer is then read.
func (f *flow) noteRead(rule *policy.Rule) error {
	g := f.gateway
	if g.network.Load().Trusts(rule) || g.supervisor.Marks().Untrusted != "" {
		return nil
	}
	if g.supervisor.MarkUntrusted(f.to.Host.String()) != nil {
		return byCaisson(f.to.String(), unrecordable)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cutUnheld()
	return nil
}

// cutUnheld ends the channels that nobody was asked about, once the three-way rule applies. It needs the lock.
func (g *Gateway) cutUnheld() {
	if !g.supervisor.Marks().HoldEgress() {
		return
	}
	for f := range g.flows {
		if f.unheld.Load() > 0 {
			g.supervisor.Denied(policy.Denial{
				Target: f.to.String(), Rule: "the three-way rule", Reason: "the connection was open when the rule began to apply; open it again, to ask for approval",
			})
			f.cancel()
		}
	}
}

// ask holds an action until a person approves, and else returns a denial. The three-way rule's reason may be empty.
func (f *flow) ask(ctx context.Context, rule *policy.Rule, threeWay string, action Action) error {
	action.Rule = cmp.Or(threeWay, rule.Name)
	if err := f.gateway.supervisor.Ask(ctx, action); err != nil {
		return &policy.Denial{Target: action.Summary, Rule: action.Rule, Reason: "it needs a person's approval, and " + err.Error()}
	}
	return ctx.Err()
}
