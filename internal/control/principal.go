package control

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

// Role is what a key may do.
type Role string

// The roles.
const (
	// Agent uses sandboxes.
	Agent Role = "agent"
	// Approver answers requests for approval, and can run nothing.
	Approver Role = "approver"
	// Admin configures its team, and may also use sandboxes.
	Admin Role = "admin"
)

func checkRole(role Role) error {
	if role != Agent && role != Approver && role != Admin {
		return fault.New(fault.Invalid, "the role %.64q is none of %s, %s and %s", role, Agent, Approver, Admin)
	}
	return nil
}

// Principal is who is calling. Only authentication and the process's own
// operator make one.
type Principal struct {
	Team string `json:"team"`
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Profiles are those that it may use. Nil is all, and empty is none.
	Profiles  []string  `json:"profiles,omitzero"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// KeyID tells apart the keys of one name.
	KeyID string `json:"-"`
	// Credential names the key's secret or the session that it has shown. It is empty for the process's own operator.
	Credential string `json:"-"`

	// hasOwnProfiles is set if a list of its own limits it, whatever its team is given later.
	hasOwnProfiles bool
	until          context.Context
}

// IsOperator reports whether it runs the deployment, and so may do what the host's account could.
func (p Principal) IsOperator() bool { return p.Role == Admin && p.Team == DefaultTeam }

// MayUse reports whether it may have sandboxes of a profile.
func (p Principal) MayUse(profile string) bool {
	return p.Profiles == nil || slices.Contains(p.Profiles, profile)
}

// Until returns a context that ends with the principal's key or session. Its cause is for the caller.
func (p Principal) Until() context.Context { return cmp.Or(p.until, context.Background()) }

func (p Principal) event(action string, details audit.Details) audit.Event {
	return audit.Event{Action: action, Team: p.Team, Principal: p.Name, Key: p.KeyID, Details: details}
}

// eventIn goes into the record of a team that the operator acts on, so that its admins see that too.
func (p Principal) eventIn(team, action string, details audit.Details) audit.Event {
	event := p.event(action, details)
	if team != p.Team {
		event.Team, event.Principal = team, p.Team+"/"+p.Name
	}
	return event
}

// require lets in the role, and an admin.
func (c *Control) require(p Principal, role Role, action string) error {
	if p.Role == role || p.Role == Admin {
		return nil
	}
	c.note(p.event("access.denied", audit.Details{"wanted": action}))
	return fault.New(fault.Forbidden, "this is an %s key, and %s takes an %s key", p.Role, action, role)
}

// requireOperator guards what concerns the whole deployment, or its host.
func (c *Control) requireOperator(p Principal, action string) error {
	if p.Team == DefaultTeam {
		return c.require(p, Admin, action)
	}
	c.note(p.event("access.denied", audit.Details{"wanted": action}))
	return fault.New(fault.Forbidden, "this is a key of team %s, and %s is for the operator: an admin key of team %s", p.Team, action, DefaultTeam)
}

// narrowProfiles returns those that both lists permit, in the order of the second.
func narrowProfiles(ceiling, own []string) []string {
	switch {
	case own == nil:
		return ceiling
	case ceiling == nil:
		return own
	}
	return slices.DeleteFunc(slices.Clone(own), func(name string) bool { return !slices.Contains(ceiling, name) })
}

func (p Principal) checkProfile(profile string) error {
	if p.MayUse(profile) {
		return nil
	}
	return fault.New(fault.Forbidden, "this key may not use the profile %.64q: it has %s", profile, cmp.Or(strings.Join(p.Profiles, ", "), "none"))
}

// resolveFor is the policy's Resolve within a principal's profiles. One who names
// none, and may not use the default, gets the first of their own.
func (c *Control) resolveFor(by Principal, asked policy.Request) (policy.Profile, error) {
	current := c.policy()
	if by.Profiles == nil {
		return current.Resolve(asked)
	}
	if asked.Profile == "" {
		usual, err := current.Resolve(policy.Request{OneShot: asked.OneShot})
		if err != nil {
			return usual, err
		}
		if asked.Profile = usual.Name; !by.MayUse(usual.Name) && len(by.Profiles) > 0 {
			asked.Profile = by.Profiles[0]
		}
	}
	if err := by.checkProfile(asked.Profile); err != nil {
		return policy.Profile{}, err
	}
	return current.Resolve(asked)
}

// checkProfiles returns a list to store: each name once, or nil for all.
func (c *Control) checkProfiles(names []string) (checked []string, _ error) {
	for _, name := range names {
		if name == "" {
			return nil, fault.New(fault.Invalid, "a profile's name cannot be empty")
		}
		if slices.Contains(checked, name) {
			continue
		}
		if _, err := c.policy().Resolve(policy.Request{Profile: shorten(name, maxLoggedText)}); err != nil {
			return nil, err
		}
		checked = append(checked, name)
	}
	return checked, nil
}
