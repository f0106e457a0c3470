package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	sessionPrefix = "session-"
	// olderPrefix and a team name the credential of an older server's tokens. Any of the team's keys may have them, so they end with the first.
	olderPrefix = "older-"
	// keptEnded outlasts a call that read a key just before its revocation, and would else bring it back.
	keptEnded     = time.Minute
	maxPersonName = 254
)

var (
	errRevoked   = fault.New(fault.Unauthenticated, "the API key has been revoked, and with it the tokens and URLs that it was given")
	errExpired   = fault.New(fault.Unauthenticated, "the API key has expired, and with it the tokens and URLs that it was given; an admin can make another")
	errSignedOut = fault.New(fault.Unauthenticated, "the session has ended: sign in again")
	errOlder     = fault.New(fault.Unauthenticated, "this token is an older server's, and a key has been revoked since: connect again for a new one")
)

// A credential is a key or a session that has been seen in this run. All that it opened ends with it.
type credential struct {
	team   string
	until  context.Context
	end    context.CancelCauseFunc
	expiry *time.Timer
}

// credentialOf names a key's secret. A built-in key keeps its ID when it is given another.
func credentialOf(key store.Key) string {
	if _, builtIn := BuiltIn[key.ID]; builtIn {
		return fmt.Sprint(key.ID, ".", key.CreatedAt.UnixMilli())
	}
	return key.ID
}

func credentialOfSession(session string) string { return sessionPrefix + hashOf(session)[:24] }

// keepCredential returns the one of that name, which it first makes if there is none.
func (c *Control) keepCredential(name, team string, expiresAt time.Time, expired error) *credential {
	if found, ok := c.credentials.Load(name); ok {
		return found.(*credential)
	}
	made := &credential{team: team}
	made.until, made.end = context.WithCancelCause(context.Background())
	if !expiresAt.IsZero() {
		made.expiry = time.AfterFunc(time.Until(expiresAt), func() { made.end(expired) })
	}
	found, lost := c.credentials.LoadOrStore(name, made)
	if !lost {
		context.AfterFunc(made.until, func() {
			time.AfterFunc(keptEnded, func() { c.credentials.CompareAndDelete(name, made) })
		})
	} else if made.expiry != nil {
		made.expiry.Stop()
	}
	return found.(*credential)
}

// endCredential also holds against a call that is about to make it.
func (c *Control) endCredential(name string, why error) {
	ended := c.keepCredential(name, "", time.Now().Add(keptEnded), why)
	if ended.end(why); ended.expiry != nil {
		ended.expiry.Stop()
	}
}

func (c *Control) endCredentialsOf(team string) {
	for name, found := range c.credentials.Range {
		if found.(*credential).team == team {
			c.endCredential(name.(string), errTeamRemoved(team))
		}
	}
}

// lasting returns what ends with a credential, or says why it has. The empty one is the process's own.
func (c *Control) lasting(ctx context.Context, name string) (context.Context, error) {
	if name == "" {
		return context.Background(), nil
	}
	if found, ok := c.credentials.Load(name); ok {
		until := found.(*credential).until
		return until, context.Cause(until)
	}
	if c.isWorker() || c.isFront() && strings.HasPrefix(name, sessionPrefix) {
		return c.askOfCredential(ctx, name)
	}
	if strings.HasPrefix(name, sessionPrefix) {
		return nil, errSignedOut // until its next request says otherwise
	}
	if team, isOlder := strings.CutPrefix(name, olderPrefix); isOlder {
		return c.untilFirstRevocation(ctx, team)
	}
	by, err := c.Reauthenticate(ctx, name)
	return by.Until(), err
}

func (c *Control) untilFirstRevocation(ctx context.Context, name string) (context.Context, error) {
	team, err := c.team(ctx, name)
	if err != nil || !team.RevokedAt.IsZero() {
		return nil, cmp.Or(err, errOlder)
	}
	until := c.keepCredential(olderPrefix+name, name, time.Time{}, nil).until
	return until, context.Cause(until)
}

// Authenticate returns whose key a secret is.
func (c *Control) Authenticate(ctx context.Context, secret string) (Principal, error) {
	if secret == "" {
		return Principal{}, fault.New(fault.Unauthenticated, "an API key is required in the X-API-Key header; \"caisson env\" prints one")
	}
	if isSession(secret) {
		return c.authenticateSession(ctx, secret)
	}
	key, err := c.store.KeyByHash(ctx, hashOf(secret))
	if errors.Is(err, store.ErrNotFound) {
		return Principal{}, fault.New(fault.Unauthenticated, "the API key is not one of this server's, or has been revoked; \"caisson env\" prints one")
	}
	if err != nil {
		return Principal{}, err
	}
	return c.acceptKey(ctx, key)
}

// Reauthenticate returns a key's principal as it is now, given the Credential that Authenticate gave it.
// That is no secret, so a door must have it from its own records.
func (c *Control) Reauthenticate(ctx context.Context, name string) (Principal, error) {
	if c.isWorker() {
		caller, err := c.worker.Fronts.Reauthenticate(ctx, name)
		if err != nil {
			return Principal{}, err
		}
		return c.Accept(caller)
	}
	id, _, _ := strings.Cut(name, ".")
	key, err := c.store.Key(ctx, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Principal{}, err
	}
	return c.acceptAgain(ctx, name, key)
}

// acceptAgain takes the key that has a credential's ID, which is zero if none does.
func (c *Control) acceptAgain(ctx context.Context, name string, key store.Key) (Principal, error) {
	if key.ID == "" || name != key.ID && name != credentialOf(key) {
		return Principal{}, errRevoked
	}
	return c.acceptKey(ctx, key)
}

func (c *Control) acceptKey(ctx context.Context, key store.Key) (Principal, error) {
	by := principalOf(key)
	if by.Credential = credentialOf(key); !key.ExpiresAt.IsZero() && !time.Now().Before(key.ExpiresAt) {
		c.endCredential(by.Credential, errExpired) // its timer knows nothing of a clock that was set
		return Principal{}, errExpired
	}
	return c.accept(ctx, by, c.keepCredential(by.Credential, key.Team, key.ExpiresAt, errExpired))
}

// accept holds a principal to its team, and to the life of its credential.
func (c *Control) accept(ctx context.Context, by Principal, shown *credential) (Principal, error) {
	team, err := c.team(ctx, by.Team)
	if fault.Is(err, fault.NotFound) {
		return Principal{}, fault.New(fault.Unauthenticated, "%v", err)
	}
	if err != nil {
		return Principal{}, err
	}
	if err := context.Cause(shown.until); err != nil {
		return Principal{}, err
	}
	by.hasOwnProfiles = by.Profiles != nil
	by.Profiles, by.until = narrowProfiles(team.Profiles, by.Profiles), shown.until
	return by, nil
}

// Person is one who has signed in, as a door has found from the policy.
type Person struct {
	Team, Name string
	Role       Role
	// Profiles is nil for all of the team's.
	Profiles []string
	// Session tells one sign-in from another, and lasts until ExpiresAt.
	Session   string
	ExpiresAt time.Time
}

// AuthenticatePerson returns a person's principal. Call it for each request, so that changes to the team hold.
func (c *Control) AuthenticatePerson(ctx context.Context, person Person) (Principal, error) {
	by := Principal{Team: person.Team, Name: person.Name, Role: person.Role, Profiles: person.Profiles, Credential: credentialOfSession(person.Session)}
	if err := checkRole(by.Role); err != nil {
		return Principal{}, err
	}
	switch name := person.Name; {
	case name == "" || len(name) > maxPersonName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return Principal{}, fault.New(fault.Forbidden, "a person's name has 1 to %d bytes, and no control character", maxPersonName)
	case person.Session == "" || !time.Now().Before(person.ExpiresAt):
		return Principal{}, errSignedOut
	case by.IsOperator():
		by.Profiles = nil
	}
	session := c.keepCredential(by.Credential, by.Team, person.ExpiresAt, errSignedOut)
	if session.until.Err() == nil {
		session.expiry.Reset(time.Until(person.ExpiresAt)) // it may have been renewed
	}
	return c.accept(ctx, by, session)
}

// EndSession ends the tokens and the open calls of a person who has signed out.
func (c *Control) EndSession(session string) {
	c.endCredential(credentialOfSession(session), errSignedOut)
}
