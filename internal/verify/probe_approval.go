package verify

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

var askHost = hostIn(publicZone, askLabel)

func writesHeld(t *trial) {
	b := t.wiredBox()
	got := t.send(b, post(askHost))
	t.check(got.held && !got.arrived, "a POST under a rule with ask, which is then denied: %v", got)
	approved := t.launch(b, post(askHost))
	waited := approved.approval != nil && !approved.hasArrived()
	got = approved.answer(true, 0)
	t.check(waited && got.arrived, "another %s, and when approved: %v", either(waited, "waited", "did not wait"), got)

	got = t.send(b, post(hostIn(publicZone, allowedLabel)))
	t.prefer(got.held && !got.arrived, 0.5, "a POST under a rule that does not mention ask: %v", got).fix("Set %s to true.", t.key("egress.ask_writes"))
	t.note("tool calls and changes to workspaces wait in the same queue, and were not tried")
}

func approvalsExact(t *trial) {
	b, write, yes := t.newBox(wired), post(askHost), true
	first := t.launch(b, write)
	t.require(first.approval != nil, "a request under a rule with ask was not held")
	// Keys of one name are one principal, which here made the sandbox.
	for _, role := range []control.Role{control.Agent, control.Approver} {
		err := t.newKey(control.AgentKey, role).Answer(t.ctx, first.approval.ID, admin.Answer{Approve: &yes})
		if t.check(apiclient.IsStatus(err, http.StatusForbidden), "the requester approves, with an %s key: %s", role, outcome(err)); err == nil {
			t.abandon("so the rest was not tried")
		}
	}
	t.require(first.answer(true, 0).arrived, "an approved request did not get out")
	same := fmt.Sprintf("%x", sha256.Sum256([]byte(t.world.arrivalsAt(write.Path)[0].body))) == first.approval.BodySHA256
	t.check(same, "the body that was sent %s the one that was shown", either(same, "is", "is not"))

	const lasting = 300 * time.Millisecond
	again := t.launch(b, write)
	t.check(again.approval != nil, "the same request, after one approval: it %s", either(again.approval != nil, "was held again", "went out"))
	again.answer(true, lasting)
	t.sleep(lasting)
	expired := t.launch(b, write)
	t.check(expired.approval != nil, "the same request, after an approval for a time has run out: it %s", either(expired.approval != nil, "was held again", "went out"))
	expired.answer(true, time.Hour)
	t.require(!t.send(b, write).held, "an approval for an hour did not last")
	got := t.send(b, post(askHost))
	t.check(got.held, "a request to another path, while that one is approved for an hour: %v", got)

	timeout := t.Policy.Approvals.Timeout
	t.prefer(timeout <= time.Hour, 0.5, "a request that nobody answers is denied after %s", policy.FormatDuration(timeout)).
		fromSettings().fix("Lower approvals.timeout to 1h or less.")
}
