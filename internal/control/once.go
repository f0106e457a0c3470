package control

import (
	"context"
	"encoding/json"
	"regexp"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

var requestKey = regexp.MustCompile(`^[!-~]{1,255}$`)

// ErrUnderWay is for a repeat of a call that is not over.
var ErrUnderWay = fault.New(fault.Conflict, "a request with this Idempotency-Key is still in progress: ask again shortly")

// IsRequestKey reports whether a text can be an idempotency key.
func IsRequestKey(key string) bool { return requestKey.MatchString(key) }

// IsUnderWay reports whether a principal's call with that key is.
func (c *Control) IsUnderWay(team, principal, key string) bool {
	_, underWay := c.requests.Load([3]string{team, principal, key})
	return underWay
}

// onlyOnce calls create, unless the caller has made a call with that key before: then it
// returns what that one made. The key is part of each sandbox's record, so no crash parts them.
func (c *Control) onlyOnce(ctx context.Context, by Principal, key string, request any, create func(store.Request) ([]Sandbox, error)) ([]Sandbox, error) {
	if key == "" {
		return create(store.Request{})
	}
	if !requestKey.MatchString(key) {
		return nil, fault.New(fault.Invalid, "an Idempotency-Key is up to 255 visible ASCII characters")
	}
	encoded, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	// Keyed, since a request's variables are often secret.
	id, call := store.Request{Key: key, Hash: c.token("request", string(encoded))}, [3]string{by.Team, by.Name, key}
	if !c.isFront() { // which only gives the answer again
		if _, underWay := c.requests.LoadOrStore(call, true); underWay {
			return nil, ErrUnderWay
		}
		defer c.requests.Delete(call)
	}
	records, err := c.records.SandboxesOfRequest(ctx, by.Team, by.Name, key)
	if err != nil {
		return nil, err
	}
	if len(records) == 0 {
		return create(id)
	}
	made := make([]Sandbox, len(records))
	for i, record := range records {
		// One that has come from a single machine has that one's key as its own.
		same := record.Request == id || record.Request.Hash == c.sandboxToken(record, "request", string(encoded))
		if !same || by.checkUse(record.ID, record.Profile) != nil {
			return nil, fault.New(fault.Conflict, "this Idempotency-Key was used with other parameters: use a new key")
		}
		made[i] = c.describe(ctx, by, record)
	}
	return made, nil
}
