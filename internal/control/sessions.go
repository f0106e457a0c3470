package control

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// These come before a secret in a key's form, so that the audit log masks it as one.
	sessionTokenPrefix = "session_"
	linkPrefix         = "link_"

	// maxSessions is how many a key or a person has at once. Another ends the oldest.
	maxSessions  = 32
	maxLinks     = 256
	linkLifetime = 5 * time.Minute
)

// Session is a sign-in to the console. Its token is taken wherever a key is.
type Session struct {
	ID   string `json:"id"`
	Team string `json:"team"`
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Method is key or oidc.
	Method    string    `json:"method"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt"`
	// Token is given once, at sign-in.
	Token string `json:"token,omitempty"`
}

func (c *Control) describeSession(s store.Session, by Principal) Session {
	shown := Session{ID: s.ID, Team: by.Team, Name: by.Name, Role: by.Role, Method: "key", CreatedAt: s.CreatedAt.UTC(), ExpiresAt: c.expiryOf(s).UTC()}
	if s.Key == "" {
		shown.Method = "oidc"
	}
	return shown
}

// expiryOf lets a new policy shorten the sessions that there are.
func (c *Control) expiryOf(s store.Session) time.Time {
	if byPolicy := s.CreatedAt.Add(c.policy().Console.Session); byPolicy.Before(s.ExpiresAt) {
		return byPolicy
	}
	return s.ExpiresAt
}

func isSession(secret string) bool { return strings.HasPrefix(secret, sessionTokenPrefix+keyPrefix) }

func (c *Control) authenticateSession(ctx context.Context, token string) (Principal, error) {
	s, err := c.store.SessionByHash(ctx, hashOf(token))
	if errors.Is(err, store.ErrNotFound) {
		return Principal{}, errSignedOut
	}
	if err != nil {
		return Principal{}, err
	}
	return c.resumeSession(ctx, s)
}

// resumeSession asks the key or the policy afresh, so that a session has no more than they give now.
// One that they no longer allow is ended for good.
func (c *Control) resumeSession(ctx context.Context, s store.Session) (Principal, error) {
	by, err := c.principalOfSession(ctx, s)
	if fault.Is(err, fault.Unauthenticated) || fault.Is(err, fault.Forbidden) {
		return Principal{}, cmp.Or(c.dropSession(ctx, s.Team, s.ID), errSignedOut)
	}
	return by, err
}

func (c *Control) principalOfSession(ctx context.Context, s store.Session) (Principal, error) {
	var source Principal
	var err error
	if s.Key != "" {
		source, err = c.Reauthenticate(ctx, s.Key)
	} else {
		source, err = c.principalOfPerson(ctx, s.Principal, s.Person)
		// What it has open was opened with the old ones.
		if err == nil && (string(source.Role) != s.Person.Role || !reflect.DeepEqual(source.Profiles, s.Person.Profiles)) {
			err = errSignedOut
		}
	}
	if err != nil {
		return Principal{}, err
	}
	// A team of the same name may have been made since.
	if team, err := c.team(ctx, source.Team); err != nil || source.Team != s.Team || s.Team != DefaultTeam && team.CreatedAt.After(s.CreatedAt) {
		return Principal{}, cmp.Or(err, errSignedOut)
	}
	_, seen := c.credentials.Load(credentialOfSession(s.ID))
	by, err := c.AuthenticatePerson(ctx, Person{
		Team: source.Team, Name: source.Name, Role: source.Role, Profiles: source.Profiles, Session: s.ID, ExpiresAt: c.expiryOf(s),
	})
	if err == nil && !seen && s.Key != "" {
		untie := context.AfterFunc(source.Until(), func() { c.EndSession(s.ID) })
		context.AfterFunc(by.Until(), func() { untie() })
	}
	if by.KeyID, by.ExpiresAt = source.KeyID, source.ExpiresAt; s.Key != "" {
		by.hasOwnProfiles = source.hasOwnProfiles
	}
	return by, err
}

func (c *Control) dropSession(ctx context.Context, team, id string) error {
	c.EndSession(id)
	if err := c.store.DeleteSession(context.WithoutCancel(ctx), team, id); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}

// reviewSessions ends at once those that a new policy does not allow, and with them all that they have open.
func (c *Control) reviewSessions(ctx context.Context) {
	all, err := c.store.Sessions(ctx, "")
	if err != nil {
		c.log.Error("could not hold the sessions to the new policy; each is at its next call", "error", err)
	}
	for _, s := range all {
		_, _ = c.resumeSession(ctx, s) // it has done what its error calls for
	}
}

// authenticateKey refuses a session, which could else renew itself for ever.
func (c *Control) authenticateKey(ctx context.Context, secret string) (Principal, error) {
	if isSession(secret) {
		return Principal{}, fault.New(fault.Forbidden, "signing in takes an API key, and this is a session's token")
	}
	by, err := c.Authenticate(ctx, secret)
	if err == nil {
		err = c.Throttle(ctx, by)
	}
	return by, err
}

// SignInWithKey starts a session that ends when the key does, at the latest.
func (c *Control) SignInWithKey(ctx context.Context, secret string) (Session, error) {
	by, err := c.authenticateKey(ctx, secret)
	if err != nil {
		return Session{}, err
	}
	return c.startSession(ctx, by, store.Session{Key: by.Credential}, audit.Details{"method": "key"})
}

func (c *Control) startSession(ctx context.Context, by Principal, s store.Session, details audit.Details) (Session, error) {
	token := sessionTokenPrefix + NewSecret()
	s.ID, s.Hash, s.Team, s.Principal, s.CreatedAt = "ses"+randomHex(6), hashOf(token), by.Team, by.Name, time.Now()
	s.ExpiresAt = s.CreatedAt.Add(c.policy().Console.Session)
	if !by.ExpiresAt.IsZero() && by.ExpiresAt.Before(s.ExpiresAt) {
		s.ExpiresAt = by.ExpiresAt
	}
	details["session"], details["role"] = s.ID, string(by.Role)
	if err := c.record(by.event("session.start", details)); err != nil {
		return Session{}, err
	}
	displaced, err := c.store.AddSession(ctx, s, maxSessions)
	for _, old := range displaced {
		c.EndSession(old.ID)
	}
	if err != nil {
		return Session{}, err
	}
	shown := c.describeSession(s, by)
	shown.Token = token
	return shown, nil
}

// Link is a code that signs one browser in.
type Link struct {
	Code      string    `json:"code"`
	ExpiresAt time.Time `json:"expiresAt"`
	// URL is the policy's console.url, if it has one.
	URL string `json:"url,omitempty"`
}

// NewLink returns a code that stands for a key once, so that the key itself reaches no browser.
func (c *Control) NewLink(ctx context.Context, secret string) (Link, error) {
	by, err := c.authenticateKey(ctx, secret)
	if err != nil {
		return Link{}, err
	}
	if err := c.record(by.event("session.link", nil)); err != nil {
		return Link{}, err
	}
	made := Link{linkPrefix + NewSecret(), time.Now().Add(linkLifetime).UTC(), c.policy().Console.URL}
	err = c.signIn.links.AddLink(ctx, hashOf(made.Code), by.Credential, made.ExpiresAt, maxLinks)
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New(fault.Busy, "this key has %d unused links: use one, or wait for them to expire", maxLinks)
	}
	if err != nil {
		return Link{}, err
	}
	return made, nil
}

// SignInWithLink uses a code up.
func (c *Control) SignInWithLink(ctx context.Context, code string) (Session, error) {
	key, err := c.signIn.links.TakeLink(ctx, hashOf(code))
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New(fault.Unauthenticated, "this link has been used, or has expired; \"caisson console\" prints another")
	}
	if err != nil {
		return Session{}, err
	}
	by, err := c.Reauthenticate(ctx, key)
	if err != nil {
		return Session{}, err
	}
	return c.startSession(ctx, by, store.Session{Key: key}, audit.Details{"method": "link"})
}

// Sessions lists those of the caller's team that have not ended, newest first. All but an admin see only their own.
func (c *Control) Sessions(ctx context.Context, by Principal) ([]Session, error) {
	stored, err := c.store.Sessions(ctx, by.Team)
	if err != nil {
		return nil, err
	}
	shown := []Session{}
	for _, s := range stored {
		switch whose, err := c.resumeSession(ctx, s); {
		case fault.Is(err, fault.Unauthenticated):
		case err != nil:
			return nil, err
		case by.Role == Admin || whose.KeyID == by.KeyID:
			shown = append(shown, c.describeSession(s, whose))
		}
	}
	return shown, nil
}

// SignOut ends a session that the caller can list.
func (c *Control) SignOut(ctx context.Context, by Principal, id string) error {
	sessions, err := c.Sessions(ctx, by)
	for _, s := range sessions {
		if s.ID == id {
			c.note(by.event("session.end", audit.Details{"session": id, "name": s.Name}))
			return c.dropSession(ctx, by.Team, id)
		}
	}
	return cmp.Or(err, fault.New(fault.NotFound, "there is no session %.64q", id))
}
