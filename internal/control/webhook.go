package control

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/fault"
)

const webhookKeyPrefix = "whsec_"

// WebhookKey names the key that signs its calls.
const WebhookKey = "webhook"

// webhookKey is in the form that libraries for Standard Webhooks take.
func (c *Control) webhookKey() ([]byte, error) {
	stored, err := c.keys(WebhookKey, func() ([]byte, error) {
		key := make([]byte, 32)
		rand.Read(key)
		return []byte(webhookKeyPrefix + base64.StdEncoding.EncodeToString(key) + "\n"), nil
	})
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(string(stored)), webhookKeyPrefix))
}

// WebhookKey returns a cluster's, which is in no file that the operator could read.
func (c *Control) WebhookKey(by Principal) (string, error) {
	if err := c.requireOperator(by, "reading the webhooks' key"); err != nil {
		return "", err
	}
	if !c.isFront() {
		return "", fault.New(fault.Unsupported, "this server is a single machine, which has the key in keys/webhook of its data directory")
	}
	if err := c.record(by.event("key.read", audit.Details{"key": "webhook"})); err != nil {
		return "", err
	}
	key, err := c.webhookKey()
	return webhookKeyPrefix + base64.StdEncoding.EncodeToString(key), err
}

// Notice is what a webhook is told: an approval or an alert, of a team that it is not told.
type Notice struct {
	Team     string    `json:"team"`
	Approval *Approval `json:"approval,omitempty"`
	Alert    *Alert    `json:"alert,omitempty"`
}

// announce tells people of an approval, and tries again for as long as it waits.
func (c *Control) announce(waiting context.Context, team string, approval Approval) {
	if c.onAsk != nil {
		c.onAsk()
	}
	if c.policy().Approvals.Webhook == "" {
		return
	}
	approval.Head = nil // it is for those with a key
	// A first try is not cut short by a quick answer.
	_ = c.deliver(context.WithoutCancel(waiting), waiting, "approvals", approval.ID, Notice{Team: team, Approval: &approval}) // each failure is logged
}

// deliver posts a notice within ctx, and tries again until retrying ends. It returns the last failure.
func (c *Control) deliver(ctx, retrying context.Context, name, id string, notice Notice) error {
	for pause := time.Second / 2; ; pause = min(2*pause, time.Minute) {
		err := c.Notify(ctx, notice)
		if err == nil {
			return nil
		}
		c.log.Warn("the "+name+" webhook failed", "id", id, "error", err)
		select {
		case <-retrying.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// Notify is one try at the webhook that this process's policy has for a notice. A worker has a front do it.
func (c *Control) Notify(ctx context.Context, notice Notice) error {
	if c.isWorker() {
		return c.worker.Fronts.Notify(ctx, notice)
	}
	var url, id string
	var message map[string]any
	if a := notice.Approval; a != nil {
		url, id, message = c.policy().Approvals.Webhook, a.ID, map[string]any{"type": "approval.requested", "timestamp": a.CreatedAt, "data": a}
	} else if a := notice.Alert; a != nil {
		url, id, message = c.policy().Alerts.Webhook, a.ID, map[string]any{"type": alertRaised, "timestamp": a.Time, "data": a}
	}
	if url == "" {
		return fault.New(fault.Unavailable, "the policy no longer has the webhook, or does not have it yet")
	}
	body, _ := json.Marshal(message) // it is plain data
	return c.postWebhook(ctx, url, id, body)
}

func (c *Control) postWebhook(ctx context.Context, url, id string, body []byte) error {
	key, err := c.webhookKey()
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	now := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", id, now, body)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "Webhook-Id": {id}, "Webhook-Timestamp": {now},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}
	response, err := c.dialer.OperatorClient().Do(request)
	if err != nil {
		return fault.New(fault.Unavailable, "%s", dial.Explain(err)) // the error has the URL, which is often a credential
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fault.New(fault.Unavailable, "it answered with status %d", response.StatusCode)
	}
	return nil
}
