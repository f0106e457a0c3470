package control

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// maxKeys is how many one team may have.
const maxKeys = 1000

var principalName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,62}$`)

// NewSecret returns a key's secret, in the form that older E2B clients insist on.
func NewSecret() string { return "e2b_" + randomHex(20) }

// hashOf needs no salt or stretching for the random secrets that NewSecret makes.
func hashOf(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// Key describes an API key.
type Key struct {
	ID string `json:"id"`
	Principal
	CreatedAt time.Time `json:"createdAt"`
	// Secret is given once, when the key is made.
	Secret string `json:"secret,omitempty"`
}

func principalOf(key store.Key) Principal {
	return Principal{Team: key.Team, Name: key.Principal, Role: Role(key.Role), Profiles: key.Profiles, ExpiresAt: key.ExpiresAt.UTC(), KeyID: key.ID}
}

// The built-in keys, by name. Operator is that of caisson run, so that its user
// can approve with the admin's what the code then asks.
const (
	AdminKey    = "admin"
	AgentKey    = "agent"
	OperatorKey = "operator"
)

// BuiltIn is whose each built-in key is.
var BuiltIn = map[string]Principal{
	AdminKey:    {Team: DefaultTeam, Name: AdminKey, Role: Admin, KeyID: AdminKey},
	AgentKey:    {Team: DefaultTeam, Name: AgentKey, Role: Agent, KeyID: AgentKey},
	OperatorKey: {Team: DefaultTeam, Name: OperatorKey, Role: Admin, KeyID: OperatorKey},
}

// InstallKey gives a built-in key its secret, which replaces any earlier one.
// It is for the process's own operator; no door offers it.
func (c *Control) InstallKey(ctx context.Context, name, secret string) error {
	c.evidence.customKey.keep(secret)
	existing, err := c.store.KeyByHash(ctx, hashOf(secret))
	switch {
	case err == nil && existing.ID == name:
		return nil
	case err == nil:
		return fmt.Errorf("that secret is already the key %q", existing.ID)
	case !errors.Is(err, store.ErrNotFound):
		return err
	}
	defer c.teams.forget()
	return c.putKey(ctx, BuiltIn[name], Key{name, BuiltIn[name], time.Now(), secret})
}

// KeyRequest asks for a key.
type KeyRequest struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Team is the caller's, unless the operator names another.
	Team string `json:"team,omitempty"`
	// Without Profiles or ExpiresAt, it has those of the key that makes it.
	Profiles  []string  `json:"profiles,omitempty"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

// CreateKey makes a key, which can do no more than its maker's.
func (c *Control) CreateKey(ctx context.Context, by Principal, request KeyRequest) (Key, error) {
	team, err := c.administered(ctx, by, request.Team, "making a key")
	if err = cmp.Or(err, checkRole(request.Role)); err != nil {
		return Key{}, err
	}
	if !principalName.MatchString(request.Name) {
		return Key{}, fault.New(fault.Invalid, "a key's name is up to 63 letters, digits and any of . _ @ -")
	}
	key := Key{"key" + randomHex(6), Principal{Team: team.Name, Name: request.Name, Role: request.Role}, time.Now(), NewSecret()}
	if key.Profiles, err = c.profilesOfKey(by, team, request.Profiles); err != nil {
		return Key{}, err
	}
	if key.IsOperator() && key.Profiles != nil {
		return Key{}, fault.New(fault.Invalid, "an admin of team %s is the operator, whom profiles cannot limit: make the key in another team, or an agent key", DefaultTeam)
	}
	if key.ExpiresAt, err = expiryOfKey(by, request.ExpiresAt); err != nil {
		return Key{}, err
	}
	if others, err := c.store.Keys(ctx, team.Name); err != nil || len(others) >= maxKeys {
		return Key{}, cmp.Or(err, fault.New(fault.Conflict, "a team has at most %d keys: revoke some, such as those that have expired", maxKeys))
	}
	return key, c.putKey(ctx, by, key)
}

func (c *Control) profilesOfKey(by Principal, team store.Team, asked []string) ([]string, error) {
	if len(asked) == 0 {
		// One who follows the team passes on no list, so that the key does too.
		if by.IsOperator() || !by.hasOwnProfiles {
			return nil, nil
		}
		return by.Profiles, nil
	}
	for _, name := range asked {
		if team.Profiles != nil && !slices.Contains(team.Profiles, name) {
			return nil, fault.New(fault.Forbidden, "team %s may not use the profile %.64q: it has %s", team.Name, name, strings.Join(team.Profiles, ", "))
		}
		if err := by.checkProfile(name); err != nil {
			return nil, err
		}
	}
	return c.checkProfiles(asked)
}

func expiryOfKey(by Principal, asked time.Time) (time.Time, error) {
	switch asked = asked.UTC().Truncate(time.Millisecond); {
	case asked.IsZero():
		return by.ExpiresAt, nil
	case !asked.After(time.Now()):
		return asked, fault.New(fault.Invalid, "expiresAt, %s, has passed", asked.Format(time.RFC3339))
	case asked.Year() > 9999:
		return asked, fault.New(fault.Invalid, "expiresAt is after the year 9999: leave it out for a key that never expires")
	case !by.ExpiresAt.IsZero() && asked.After(by.ExpiresAt):
		return asked, fault.New(fault.Forbidden, "this key expires at %s, and cannot make one that outlasts it", by.ExpiresAt.Format(time.RFC3339))
	}
	return asked, nil
}

func (c *Control) putKey(ctx context.Context, by Principal, key Key) error {
	details := audit.Details{"key": key.ID, "name": key.Name, "role": key.Role}
	if key.Profiles != nil {
		details["profiles"] = key.Profiles
	}
	if !key.ExpiresAt.IsZero() {
		details["expiresAt"] = key.ExpiresAt
	}
	if err := c.record(by.eventIn(key.Team, "key.create", details)); err != nil {
		return err
	}
	return c.store.PutKey(ctx, store.Key{
		ID: key.ID, Team: key.Team, Principal: key.Name, Role: string(key.Role), Hash: hashOf(key.Secret), CreatedAt: key.CreatedAt,
		Profiles: key.Profiles, ExpiresAt: key.ExpiresAt,
	})
}

// Keys lists the keys of the caller's team, or of another that the operator names.
func (c *Control) Keys(ctx context.Context, by Principal, teamName string) ([]Key, error) {
	team, err := c.administered(ctx, by, teamName, "listing keys")
	if err != nil {
		return nil, err
	}
	stored, err := c.store.Keys(ctx, team.Name)
	keys := make([]Key, len(stored))
	for i, key := range stored {
		keys[i] = Key{ID: key.ID, Principal: principalOf(key), CreatedAt: key.CreatedAt}
	}
	return keys, err
}

// RevokeKey ends a key at once, with its tokens, its open calls, its MCP sessions and its builds.
// Its sandboxes are the team's, and go on.
func (c *Control) RevokeKey(ctx context.Context, by Principal, id string) error {
	if err := c.require(by, Admin, "revoking a key"); err != nil {
		return err
	}
	missing := fault.New(fault.NotFound, "there is no key %.64q", id)
	key, err := c.store.Key(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && key.Team != by.Team && !by.IsOperator() {
		return missing
	}
	if err != nil {
		return err
	}
	if _, builtIn := BuiltIn[id]; builtIn && c.isFront() {
		return fault.New(fault.Invalid, "a built-in key is replaced, not revoked: change the file %s in the fronts' --keys, and restart them", id)
	} else if builtIn {
		return fault.New(fault.Invalid, "a built-in key is replaced, not revoked: delete keys/%s in the data directory, and restart the server", id)
	}
	c.note(by.eventIn(key.Team, "key.revoke", audit.Details{"key": id, "name": key.Principal}))
	defer c.endCredential(credentialOf(key), errRevoked)
	defer c.endCredential(olderPrefix+key.Team, errOlder)
	defer c.teams.forget()
	if err = c.store.DeleteKey(context.WithoutCancel(ctx), key.Team, id); errors.Is(err, store.ErrNotFound) {
		return missing
	}
	return err
}
