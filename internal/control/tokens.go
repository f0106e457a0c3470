package control

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// manyHolders is how many a sandbox has before those that have ended are dropped.
const manyHolders = 16

// TokenKeySetting names the deployment's key of tokens in the store.
const TokenKeySetting = "token_key"

// TokenKind is one of a sandbox's two tokens.
type TokenKind string

// E2B's clients send the access token to the daemon, and on some interpreter
// routes only the traffic token.
const (
	AccessToken  TokenKind = "access"
	TrafficToken TokenKind = "traffic"
)

func (c *Control) token(kind TokenKind, id string) string { return deriveToken(c.tokenKey, kind, id) }

// sandboxToken is token under the sandbox's own key, if it has one.
func (c *Control) sandboxToken(of store.Sandbox, kind TokenKind, id string) string {
	if of.TokenKey == "" {
		return c.token(kind, id)
	}
	key, err := c.unseal(of.TokenKey, TokenKeyContext(of.ID))
	if err != nil {
		c.log.Error("a sandbox's key cannot be read, so no token opens it", "sandbox", of.ID, "error", err)
		key = []byte(randomHex(32))
	}
	return deriveToken(key, kind, id)
}

// TokenKeyContext is what a sandbox's key is sealed with.
func TokenKeyContext(id string) string { return "tokens " + id }

func deriveToken(key []byte, kind TokenKind, id string) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(string(kind) + ":" + id))
	return hex.EncodeToString(mac.Sum(nil))
}

// A holder is a credential that has been given a sandbox's tokens. Each has its own, which end with it.
type holder struct{ credential, access, traffic string }

func (h holder) has(kind TokenKind, token string) bool {
	if kind == TrafficToken {
		return hmac.Equal([]byte(token), []byte(h.traffic))
	}
	return hmac.Equal([]byte(token), []byte(h.access))
}

// holderOf derives the creator's tokens from the ID alone, as those are that older servers gave out.
func (c *Control) holderOf(record store.Sandbox, credential string) holder {
	subject := record.ID
	if credential != record.Provenance.Credential {
		subject += "/" + credential
	}
	return holder{credential, c.sandboxToken(record, AccessToken, subject), c.sandboxToken(record, TrafficToken, subject)}
}

// holdersOf has the creator first.
func (c *Control) holdersOf(record store.Sandbox) []holder {
	all := []holder{c.holderOf(record, record.Provenance.Credential)}
	for _, credential := range record.Holders {
		all = append(all, c.holderOf(record, credential))
	}
	return all
}

// issueTokens lets in the holders that the record names, and keeps their tokens out of the
// audit log. It needs the entry's lock, or an entry that none other has yet.
func (c *Control) issueTokens(e *entry) {
	all := c.holdersOf(e.record)
	for _, h := range all {
		c.evidence.own.Store(h.access, nil)
		c.evidence.own.Store(h.traffic, nil)
	}
	e.holders.Store(&all)
}

func (c *Control) retireTokens(holders ...holder) {
	for _, h := range holders {
		c.evidence.own.Delete(h.access)
		c.evidence.own.Delete(h.traffic)
	}
}

func (e *entry) tokenHolders() []holder {
	if all := e.holders.Load(); all != nil {
		return *all
	}
	return nil
}

func (e *entry) findHolder(is func(holder) bool) (holder, bool) {
	all := e.tokenHolders()
	if i := slices.IndexFunc(all, is); i >= 0 {
		return all[i], true
	}
	return holder{}, false
}

// describe returns a sandbox with the caller's own tokens, for one who may use it.
func (c *Control) describe(ctx context.Context, by Principal, record store.Sandbox) Sandbox {
	h, known := holder{}, false
	if found, live := c.live.Load(record.ID); live {
		e := found.(*entry)
		if h, known = e.findHolder(func(h holder) bool { return h.credential == by.Credential }); !known {
			c.addHolder(context.WithoutCancel(ctx), e, by.Credential)
		}
	}
	if !known {
		h = c.holderOf(record, by.Credential)
	}
	return Sandbox{Sandbox: record, AccessToken: h.access, TrafficToken: h.traffic}
}

func (c *Control) addHolder(ctx context.Context, e *entry, credential string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	record := &e.record
	if record.State == store.Ended || credential == record.Provenance.Credential || slices.Contains(record.Holders, credential) {
		return
	}
	holders := slices.Clone(record.Holders)
	if len(holders) >= manyHolders {
		holders = slices.DeleteFunc(holders, func(other string) bool {
			_, err := c.lasting(ctx, other)
			ended := fault.Is(err, fault.Unauthenticated)
			if ended {
				c.retireTokens(c.holderOf(e.record, other))
			}
			return ended
		})
	}
	record.Holders = append(holders, credential)
	c.issueTokens(e)
	if err := c.records.SetHolders(ctx, record.ID, c.epoch, record.Holders); err != nil {
		c.log.Error("a sandbox's tokens for another key will not outlast a restart", "sandbox", e.record.ID, "error", err)
	}
}

// enterAs opens a sandbox for as long as a holder's credential lasts.
func (c *Control) enterAs(ctx context.Context, e *entry, h holder) (*Guest, error) {
	until, err := c.lasting(ctx, h.credential)
	if err != nil {
		return nil, err
	}
	guest, err := c.enter(ctx, e)
	if err == nil {
		guest.credential, guest.until = h.credential, until
	}
	return guest, err
}
