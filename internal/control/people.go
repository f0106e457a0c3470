package control

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/oidc"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// ConsolePath is where a server has the console, and where a provider sends people back to.
const ConsolePath = "/console/"

// personName is wider than a key's, since a provider chooses it.
var personName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+'|-]{0,253}$`)

// SignInOptions are all that is told before a sign-in.
type SignInOptions struct {
	OIDC bool `json:"oidc"`
	// URL is the only origin at which a sign-in with OIDC can finish.
	URL string `json:"url,omitempty"`
}

// SignInOptions says what there is beside keys.
func (c *Control) SignInOptions() SignInOptions {
	if settings := c.policy().Console; settings.OIDC != nil {
		return SignInOptions{true, settings.URL}
	}
	return SignInOptions{}
}

func (c *Control) oidcConfig() (oidc.Config, error) {
	settings := c.policy().Console
	if settings.OIDC == nil {
		return oidc.Config{}, fault.New(fault.Unsupported, "this server has no identity provider: sign in with a key, or set console.oidc in the policy")
	}
	return oidc.Config{OIDC: *settings.OIDC, RedirectURL: settings.URL + ConsolePath, Client: c.dialer.OperatorClient()}, nil
}

// BeginSignIn returns the provider's page, and what the browser must bring back with the provider's answer.
func (c *Control) BeginSignIn(ctx context.Context) (page, attempt string, err error) {
	config, err := c.oidcConfig()
	if err != nil {
		return "", "", err
	}
	page, attempt, err = c.signIn.party.Begin(ctx, config)
	return page, attempt, c.logSignInFailure(err)
}

// logSignInFailure logs one that has a cause beside its message. Those are as few as the calls to the provider.
func (c *Control) logSignInFailure(err error) error {
	if known, ok := fault.As(err); ok && known.Error() != err.Error() {
		c.log.Warn("a sign-in failed", "error", err)
	}
	return err
}

// FinishSignIn starts the session of a person whom the provider vouches for, and the policy lets in.
func (c *Control) FinishSignIn(ctx context.Context, attempt, state, code string) (Session, error) {
	config, err := c.oidcConfig()
	if err != nil {
		return Session{}, err
	}
	vouched, err := c.signIn.party.Finish(ctx, config, attempt, state, code)
	if err != nil {
		return Session{}, c.logSignInFailure(err)
	}
	name := strings.Join(vouched.Claims[config.NameClaim], " ")
	person := store.Person{Issuer: config.Issuer, Subject: vouched.Subject, Claims: config.Relevant(vouched.Claims)}
	details := audit.Details{"method": "oidc", "issuer": person.Issuer, "subject": audit.Text(person.Subject)}
	by, err := c.principalOfPerson(ctx, name, person)
	if _, builtIn := BuiltIn[strings.ToLower(name)]; builtIn || !personName.MatchString(name) {
		err = fault.New(fault.Forbidden, "the provider's claim %q is missing, is not verified, or cannot be a principal's name: "+
			"an admin can choose another as console.oidc.name_claim", config.NameClaim)
	}
	if err != nil {
		details["name"], details["reason"] = audit.Text(name), outcomeOf(err)
		c.note(audit.Event{Action: "session.denied", Details: details})
		return Session{}, err
	}
	person.Role, person.Profiles = string(by.Role), by.Profiles
	return c.startSession(ctx, by, store.Session{Person: person}, details)
}

// principalOfPerson gives the team and the role that today's policy has for some claims.
func (c *Control) principalOfPerson(ctx context.Context, name string, person store.Person) (Principal, error) {
	settings := cmp.Or(c.policy().Console.OIDC, new(policy.OIDC))
	entry, found := settings.Match(person.Claims)
	if !found || settings.Issuer != person.Issuer {
		return Principal{}, fault.New(fault.Forbidden, "%.254q is in no entry of console.oidc.people in the policy: ask an admin for access", name)
	}
	_, err := c.team(ctx, entry.Team)
	if fault.Is(err, fault.NotFound) {
		err = fault.New(fault.Forbidden, "the policy puts %.254q in the team %q, which does not exist: the operator can make it", name, entry.Team)
	}
	return Principal{Team: entry.Team, Name: name, Role: Role(entry.Role), Profiles: entry.Profiles, KeyID: "oidc:" + person.Subject}, err
}
