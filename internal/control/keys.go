package control

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// DefaultTeam owns the keys that the first start makes.
const DefaultTeam = "default"

// Role is what a key may do.
type Role string

// The roles.
const (
	// Agent uses sandboxes.
	Agent Role = "agent"
	// Approver answers requests for approval, and can run nothing.
	Approver Role = "approver"
	// Admin configures, and may also use sandboxes.
	Admin Role = "admin"
)

var principalName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,62}$`)

// Principal is who is calling. Only Authenticate and the process's own
// operator make one.
type Principal struct {
	Team string `json:"team"`
	Name string `json:"name"`
	Role Role   `json:"role"`
	// KeyID tells apart the keys of one name.
	KeyID string `json:"-"`
}

func (p Principal) event(action string, details audit.Details) audit.Event {
	return audit.Event{Action: action, Team: p.Team, Principal: p.Name, Key: p.KeyID, Details: details}
}

// require lets in the role, and an admin.
func (c *Control) require(p Principal, role Role, action string) error {
	if p.Role == role || p.Role == Admin {
		return nil
	}
	c.note(p.event("access.denied", audit.Details{"wanted": action}))
	return fault.New(fault.Forbidden, "this is an %s key, and %s takes an %s key", p.Role, action, role)
}

// NewSecret returns a key's secret, in the form that older E2B clients insist on.
func NewSecret() string { return "e2b_" + randomHex(20) }

// hashOf needs no salt or stretching for the random secrets that NewSecret makes.
func hashOf(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

// Authenticate returns whose key a secret is.
func (c *Control) Authenticate(ctx context.Context, secret string) (Principal, error) {
	if secret == "" {
		return Principal{}, fault.New(fault.Unauthenticated, "an API key is required in the X-API-Key header; \"caisson env\" prints one")
	}
	key, err := c.store.KeyByHash(ctx, hashOf(secret))
	if errors.Is(err, store.ErrNotFound) {
		return Principal{}, fault.New(fault.Unauthenticated, "the API key is not one of this server's; \"caisson env\" prints one")
	}
	return Principal{key.Team, key.Principal, Role(key.Role), key.ID}, err
}

// Key describes an API key.
type Key struct {
	ID string `json:"id"`
	Principal
	CreatedAt time.Time `json:"createdAt"`
	// Secret is given once, when the key is made.
	Secret string `json:"secret,omitempty"`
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
	AdminKey:    {DefaultTeam, AdminKey, Admin, AdminKey},
	AgentKey:    {DefaultTeam, AgentKey, Agent, AgentKey},
	OperatorKey: {DefaultTeam, OperatorKey, Admin, OperatorKey},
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
	return c.putKey(ctx, BuiltIn[name], Key{name, BuiltIn[name], time.Now(), secret})
}

// CreateKey makes a key in the caller's team.
func (c *Control) CreateKey(ctx context.Context, by Principal, name string, role Role) (Key, error) {
	if err := c.require(by, Admin, "making a key"); err != nil {
		return Key{}, err
	}
	if role != Agent && role != Approver && role != Admin {
		return Key{}, fault.New(fault.Invalid, "the role %.64q is none of %s, %s and %s", role, Agent, Approver, Admin)
	}
	if !principalName.MatchString(name) {
		return Key{}, fault.New(fault.Invalid, "a key's name is up to 63 letters, digits and any of . _ @ -")
	}
	key := Key{"key" + randomHex(6), Principal{Team: by.Team, Name: name, Role: role}, time.Now(), NewSecret()}
	return key, c.putKey(ctx, by, key)
}

func (c *Control) putKey(ctx context.Context, by Principal, key Key) error {
	if err := c.record(by.event("key.create", audit.Details{"key": key.ID, "name": key.Name, "role": key.Role})); err != nil {
		return err
	}
	return c.store.PutKey(ctx, store.Key{
		ID: key.ID, Team: key.Team, Principal: key.Name, Role: string(key.Role), Hash: hashOf(key.Secret), CreatedAt: key.CreatedAt,
	})
}

// Keys lists the keys of the caller's team.
func (c *Control) Keys(ctx context.Context, by Principal) ([]Key, error) {
	if err := c.require(by, Admin, "listing keys"); err != nil {
		return nil, err
	}
	stored, err := c.store.Keys(ctx, by.Team)
	keys := make([]Key, len(stored))
	for i, key := range stored {
		keys[i] = Key{ID: key.ID, Principal: Principal{key.Team, key.Principal, Role(key.Role), key.ID}, CreatedAt: key.CreatedAt}
	}
	return keys, err
}

// RevokeKey ends a key at once.
func (c *Control) RevokeKey(ctx context.Context, by Principal, id string) error {
	if err := c.require(by, Admin, "revoking a key"); err != nil {
		return err
	}
	if _, builtIn := BuiltIn[id]; builtIn {
		return fault.New(fault.Invalid, "a built-in key is replaced, not revoked: delete keys/%s in the data directory, and restart the server", id)
	}
	c.note(by.event("key.revoke", audit.Details{"key": audit.Text(id)}))
	err := c.store.DeleteKey(ctx, by.Team, id)
	if errors.Is(err, store.ErrNotFound) {
		return fault.New(fault.NotFound, "there is no key %.64q", id)
	}
	return err
}
