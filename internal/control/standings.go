package control

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// MaxStandings is how many credentials one call may ask about.
const MaxStandings = 1000

// Caller is a principal as a front tells a worker of it, in place of its key.
type Caller struct {
	Principal
	KeyID       string `json:"keyID"`
	Credential  string `json:"credential"`
	OwnProfiles bool   `json:"ownProfiles,omitempty"`
}

// Caller returns what a worker needs to act for it.
func (p Principal) Caller() *Caller { return &Caller{p, p.KeyID, p.Credential, p.hasOwnProfiles} }

// Accept is Authenticate on a worker, for one whom a front has vouched for.
func (c *Control) Accept(caller Caller) (Principal, error) {
	by := caller.Principal
	by.KeyID, by.Credential, by.hasOwnProfiles = caller.KeyID, caller.Credential, caller.OwnProfiles
	if by.Credential != "" {
		by.until = c.keepCredential(by.Credential, by.Team, by.ExpiresAt, errExpired).until
	}
	return by, context.Cause(by.Until())
}

// Standing is whether a credential still holds.
type Standing struct {
	Team      string    `json:"team,omitempty"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// Refusal is set if it has ended.
	Refusal string `json:"refusal,omitempty"`
}

// Standings come from the database, and not from what this process remembers.
func (c *Control) Standings(ctx context.Context, credentials []string) (_ map[string]Standing, err error) {
	if c.isWorker() {
		return c.worker.Fronts.Standings(ctx, credentials)
	}
	sessions := map[string]store.Session{}
	if slices.ContainsFunc(credentials, func(name string) bool { return strings.HasPrefix(name, sessionPrefix) }) {
		all, err := c.store.Sessions(ctx, "")
		if err != nil {
			return nil, err
		}
		for _, s := range all {
			sessions[credentialOfSession(s.ID)] = s
		}
	}
	ids, keys := make([]string, len(credentials)), map[string]store.Key{}
	for i, name := range credentials {
		ids[i], _, _ = strings.Cut(name, ".")
	}
	stored, err := c.store.KeysByID(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, key := range stored {
		keys[key.ID] = key
	}
	standings := map[string]Standing{}
	for i, name := range credentials {
		var by Principal
		if team, isOlder := strings.CutPrefix(name, olderPrefix); isOlder {
			c.teams.forget()
			by.Team = team
			_, err = c.untilFirstRevocation(ctx, team)
		} else if s, found := sessions[name]; found {
			by, err = c.resumeSession(ctx, s)
			by.ExpiresAt = c.expiryOf(s)
		} else if err = errSignedOut; !strings.HasPrefix(name, sessionPrefix) {
			by, err = c.acceptAgain(ctx, name, keys[ids[i]])
		}
		switch {
		case err == nil:
			standings[name] = Standing{Team: by.Team, ExpiresAt: by.ExpiresAt}
		case fault.Is(err, fault.Unauthenticated) || fault.Is(err, fault.NotFound):
			standings[name] = Standing{Refusal: outcomeOf(err)}
		default:
			return nil, err
		}
	}
	return standings, nil
}

func (s Standing) refusal() error { return fault.New(fault.Unauthenticated, "%s", s.Refusal) }

func (c *Control) askOfCredential(ctx context.Context, name string) (context.Context, error) {
	standings, err := c.Standings(ctx, []string{name})
	if err != nil {
		return nil, err
	}
	standing := standings[name]
	if standing.Team == "" {
		return nil, standing.refusal()
	}
	until := c.keepCredential(name, standing.Team, standing.ExpiresAt, errExpired).until
	return until, context.Cause(until)
}

// ReviewCredentials ends on a worker or a front those that another process has ended in the database.
func (c *Control) ReviewCredentials(ctx context.Context) {
	var names []string
	for name, found := range c.credentials.Range {
		if found.(*credential).until.Err() == nil {
			names = append(names, name.(string))
		}
	}
	for some := range slices.Chunk(names, MaxStandings) {
		standings, _ := c.Standings(ctx, some) // the next review asks again
		for name, standing := range standings {
			if standing.Team == "" {
				c.endCredential(name, standing.refusal())
			}
		}
	}
}

// Refresh has a worker or a front forget what another process may have changed: teams, secrets and credentials.
func (c *Control) Refresh(ctx context.Context) {
	c.teams.forget()
	if c.forgetRecentSecrets(); c.isWorker() {
		c.ReviewCredentials(ctx)
	}
}
