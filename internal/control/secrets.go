package control

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	secretIDPrefix = "sec_"
	// secretFreshness is how long a change by another process can go unseen.
	secretFreshness   = time.Second
	maxSecrets        = 10_000
	maxSecretMetadata = 8 * policy.KiB
)

// SecretInfo is all that can be read back of a secret.
type SecretInfo struct {
	ID       string            `json:"secretID"`
	Name     string            `json:"name"`
	Version  int64             `json:"currentVersion"`
	Metadata map[string]string `json:"metadata"`
	// Binding is set on an operator's secret.
	Binding   *secret.Binding `json:"binding,omitempty"`
	CreatedAt time.Time       `json:"createdAt"`
	UpdatedAt time.Time       `json:"updatedAt"`
}

func infoOf(stored store.Secret) SecretInfo {
	info := SecretInfo{stored.ID, stored.Name, stored.Version, stored.Metadata, nil, stored.CreatedAt.UTC(), stored.UpdatedAt.UTC()}
	if stored.Binding != "" {
		info.Binding = new(secret.Binding)
		_ = json.Unmarshal([]byte(stored.Binding), info.Binding) // if it was changed, its value no longer opens
	}
	if info.Metadata == nil {
		info.Metadata = map[string]string{}
	}
	return info
}

// sealContext ties a value to its owner, its name and where it may go.
func sealContext(stored store.Secret) string {
	return strings.Join([]string{"secret", stored.Team, stored.Name, stored.Binding}, "\x00")
}

func errNoSecret(name string) error {
	return fault.New(fault.NotFound, "there is no secret %.128q", name)
}

func (c *Control) findSecret(ctx context.Context, team, idOrName string) (store.Secret, error) {
	secrets, err := c.teamRecords()
	if err != nil {
		return store.Secret{}, err
	}
	stored, err := secrets.Secret(ctx, team, strings.ToLower(idOrName))
	if errors.Is(err, store.ErrNotFound) {
		err = errNoSecret(idOrName)
	}
	return stored, err
}

// openSecret is for the broker alone. No door leads to it.
func (c *Control) openSecret(ctx context.Context, team, name string) (secret.Secret, error) {
	// Taken before the read, so that a change meanwhile discards what is put in it.
	recent := c.recentSecrets.Load()
	if cached, ok := recent.Load(team + "/" + name); ok && time.Since(cached.(openedSecret).at) < secretFreshness {
		return cached.(openedSecret).Secret, nil
	}
	stored, err := c.findSecret(ctx, team, name)
	var value []byte
	if err == nil {
		value, err = c.unseal(stored.Sealed, sealContext(stored))
	}
	if err != nil {
		if !fault.Is(err, fault.NotFound) && ctx.Err() == nil {
			c.log.Error("a secret cannot be read", "secret", name, "error", err)
		}
		return secret.Secret{}, err
	}
	opened := secret.Secret{Name: stored.Name, Value: string(value), Binding: infoOf(stored).Binding}
	recent.Store(team+"/"+name, openedSecret{opened, time.Now()})
	return opened, nil
}

type openedSecret struct {
	secret.Secret
	at time.Time
}

func (c *Control) forgetRecentSecrets() { c.recentSecrets.Store(new(sync.Map)) }

// visibleSecret hides an operator's secrets from all but an admin.
func (c *Control) visibleSecret(ctx context.Context, by Principal, idOrName string) (store.Secret, error) {
	if err := c.require(by, Agent, "using secrets"); err != nil {
		return store.Secret{}, err
	}
	stored, err := c.findSecret(ctx, by.Team, idOrName)
	if err == nil && stored.Binding != "" && by.Role != Admin {
		return store.Secret{}, errNoSecret(idOrName)
	}
	return stored, err
}

// Secret describes one.
func (c *Control) Secret(ctx context.Context, by Principal, idOrName string) (SecretInfo, error) {
	stored, err := c.visibleSecret(ctx, by, idOrName)
	return infoOf(stored), err
}

// Secrets describes those of the caller's team, by name.
func (c *Control) Secrets(ctx context.Context, by Principal) ([]SecretInfo, error) {
	if err := c.require(by, Agent, "using secrets"); err != nil {
		return nil, err
	}
	secrets, err := c.secrets()
	if err != nil {
		return nil, err
	}
	stored, err := secrets.Secrets(ctx, by.Team)
	infos := []SecretInfo{}
	for _, one := range stored {
		if one.Binding == "" || by.Role == Admin {
			infos = append(infos, infoOf(one))
		}
	}
	return infos, err
}

// CreateSecret stores a caller's secret. One that the policy names is the
// operator's, so it takes an admin, and goes only where those rules send it.
func (c *Control) CreateSecret(ctx context.Context, by Principal, name, value string, metadata map[string]string) (SecretInfo, error) {
	s := secret.Secret{Name: strings.ToLower(name), Value: value}
	role := Agent
	if c.policyNames(s.Name) {
		role, s.Binding = Admin, &secret.Binding{Place: secret.Bearer}
	}
	if err := c.require(by, role, "making this secret"); err != nil {
		return SecretInfo{}, err
	}
	return c.putSecret(ctx, by, store.Secret{Metadata: metadata}, s)
}

func (c *Control) policyNames(name string) bool {
	names := func(rule policy.Rule) bool { return rule.Secret == name }
	return slices.ContainsFunc(c.policy().MCP.Rules(), names) || slices.ContainsFunc(c.policy().Profiles(), func(profile policy.Profile) bool {
		return slices.ContainsFunc(profile.Egress.Allow, names)
	})
}

// UpdateSecret gives a secret a new value, and new metadata unless that is nil.
func (c *Control) UpdateSecret(ctx context.Context, by Principal, idOrName, value string, metadata map[string]string) (SecretInfo, error) {
	stored, err := c.visibleSecret(ctx, by, idOrName)
	if err != nil {
		return SecretInfo{}, err
	}
	if metadata != nil {
		stored.Metadata = metadata
	}
	return c.putSecret(ctx, by, stored, secret.Secret{Name: stored.Name, Value: value, Binding: infoOf(stored).Binding})
}

// SetSecret stores an operator's secret, in place of any of that name.
func (c *Control) SetSecret(ctx context.Context, by Principal, name, value string, binding secret.Binding) (SecretInfo, error) {
	if err := c.require(by, Admin, "setting an operator's secret"); err != nil {
		return SecretInfo{}, err
	}
	if binding.TokenURL != "" { // the server calls it, outside any profile's rules
		if err := c.requireOperator(by, "setting a secret with a token URL"); err != nil {
			return SecretInfo{}, err
		}
	}
	stored, err := c.findSecret(ctx, by.Team, name)
	if err != nil && !fault.Is(err, fault.NotFound) {
		return SecretInfo{}, err
	}
	return c.putSecret(ctx, by, stored, secret.Secret{Name: strings.ToLower(name), Value: value, Binding: &binding})
}

// putSecret stores s as the version after stored, which is zero for a new one.
func (c *Control) putSecret(ctx context.Context, by Principal, stored store.Secret, s secret.Secret) (SecretInfo, error) {
	if err := s.Check(); err != nil {
		return SecretInfo{}, err
	}
	if strings.HasPrefix(s.Name, secretIDPrefix) || sizeOf(stored.Metadata) > maxSecretMetadata {
		return SecretInfo{}, fault.New(fault.Invalid, "a secret's name cannot start with %s, and its metadata is at most %v", secretIDPrefix, maxSecretMetadata)
	}
	secrets, err := c.secrets()
	if err != nil {
		return SecretInfo{}, err
	}
	stored.Team, stored.Principal, stored.Name, stored.UpdatedAt = by.Team, by.Name, s.Name, time.Now().Truncate(time.Millisecond)
	if stored.Version++; stored.ID == "" {
		if count, err := secrets.CountSecrets(ctx, by.Team); err != nil || count >= maxSecrets {
			return SecretInfo{}, errors.Join(err, fault.New(fault.Invalid, "a team has at most %d secrets", maxSecrets))
		}
		stored.ID, stored.CreatedAt = secretIDPrefix+randomHex(10), stored.UpdatedAt
	}
	if s.Binding != nil {
		binding, _ := json.Marshal(s.Binding) // it has only strings
		stored.Binding = string(binding)
	}
	if stored.Sealed, err = c.seal([]byte(s.Value), sealContext(stored)); err != nil {
		return SecretInfo{}, err
	}
	if err := c.record(by.event("secret.set", audit.Details{"name": s.Name, "version": stored.Version, "binding": s.Binding})); err != nil {
		return SecretInfo{}, err
	}
	defer c.forgetRecentSecrets()
	if err = secrets.PutSecret(ctx, stored); errors.Is(err, store.ErrNotFound) {
		err = fault.New(fault.Conflict, "a secret named %q already exists, or was changed meanwhile", s.Name)
	}
	return infoOf(stored), err
}

// DeleteSecret removes a secret. The broker stops using it at once.
func (c *Control) DeleteSecret(ctx context.Context, by Principal, idOrName string) error {
	stored, err := c.visibleSecret(ctx, by, idOrName)
	if err != nil {
		return err
	}
	secrets, err := c.secrets()
	if err != nil {
		return err
	}
	c.note(by.event("secret.delete", audit.Details{"name": stored.Name}))
	defer c.forgetRecentSecrets()
	if err = secrets.DeleteSecret(ctx, stored.ID); errors.Is(err, store.ErrNotFound) {
		return errNoSecret(idOrName)
	}
	return err
}
