package control

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/dial"
)

const webhookKeyPrefix = "whsec_"

// webhookKey is in the form that libraries for Standard Webhooks take.
func (c *Control) webhookKey() ([]byte, error) {
	stored, err := c.keys("webhook", func() ([]byte, error) {
		key := make([]byte, 32)
		rand.Read(key)
		return []byte(webhookKeyPrefix + base64.StdEncoding.EncodeToString(key) + "\n"), nil
	})
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(string(stored)), webhookKeyPrefix))
}

// announce tells people of an approval, and tries again for as long as it waits.
func (c *Control) announce(waiting context.Context, approval Approval) {
	if c.onAsk != nil {
		c.onAsk()
	}
	url := c.policy().Approvals.Webhook
	if url == "" {
		return
	}
	approval.Head = nil // it is for those with a key
	body, _ := json.Marshal(map[string]any{"type": "approval.requested", "timestamp": approval.CreatedAt, "data": approval})
	// A first try is not cut short by a quick answer.
	_ = c.deliver(context.WithoutCancel(waiting), waiting, "approvals", url, approval.ID, body) // each failure is logged
}

// deliver posts a body within ctx, and tries again until retrying ends. It returns the last failure.
func (c *Control) deliver(ctx, retrying context.Context, name, url, id string, body []byte) error {
	for pause := time.Second / 2; ; pause = min(2*pause, time.Minute) {
		err := c.postWebhook(ctx, url, id, body)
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
		return errors.New(dial.Explain(err)) // the error has the URL, which is often a credential
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered with status %d", response.StatusCode)
	}
	return nil
}
