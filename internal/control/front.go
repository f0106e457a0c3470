package control

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// Workers are what a front has in place of a node.
type Workers interface {
	Oversight
	Stats() node.Stats
	Pools() []node.PoolStatus
	VolumeFolders
	CassetteShelf
}

func (c *Control) isFront() bool { return c.workers != nil }

// Shared returns what a front gives every worker: the cluster's token key, and the authority that guests trust.
func (c *Control) Shared() (tokenKey, authority []byte, err error) {
	authority, err = c.authorityFile()
	return c.tokenKey, authority, err
}

// Need is what a sandbox asks of a worker.
type Need struct {
	Template, Profile, Tier string
	// Snapshot is the ID of the one that it starts from, if any.
	Snapshot string
	Secrets  []string
	// Version is that of a named template's build. Sources are the templates, images and uploads that its worker must be granted.
	Version string
	Sources []string
	// Affinity is the same for work that gains from one worker's cache.
	Affinity string
	// Volumes is set if it mounts any.
	Volumes bool
}

// NeedOf decides nothing: the worker refuses a request that is wrong, and records that.
func (c *Control) NeedOf(ctx context.Context, by Principal, request CreateRequest) (Need, error) {
	name := cmp.Or(request.Template, template.Base)
	need, from := Need{Template: cmp.Or(builtInNamed(name), name)}, origin{}
	need.Volumes = len(request.Mounts) > 0
	if template.Check(name) != nil {
		snapshot, found, err := c.snapshotNamed(ctx, by, name)
		if err != nil {
			return need, err
		}
		if found && mayUse(by, snapshot) == nil {
			need.Snapshot, from.profile, from.capture = snapshot.ID, snapshot.Profile, new(node.Capture)
			need.Volumes = len(snapshot.Mounts) > 0
		}
		if !found {
			if err := c.findSource(ctx, by, name, &need); err != nil {
				return need, err
			}
		}
	}
	if profile, err := c.admit(by, request, from); err == nil {
		need.Profile, need.Tier = profile.Name, profile.Tier
		need.Secrets = c.secretsNamed(profile.Name, asked{Network: request.Network, MCP: mcpOption{Servers: request.MCP}})
	}
	return need, nil
}

// Referenced comes before the name of a secret that only a caller asks for, and which must therefore not be an operator's.
const Referenced = "$"

// SecretsReferenced returns the names of those that a caller's headers have, each after Referenced.
func SecretsReferenced(request policy.NetworkRequest) (names []string) {
	for _, headers := range request.Headers {
		for _, value := range headers {
			for _, reference := range secret.References.FindAllStringSubmatch(value, -1) {
				names = append(names, Referenced+strings.ToLower(reference[2]))
			}
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), maxSecrets)] // no team has more, so the worker refuses the request
}

// secretsNamed takes the profile's rules from the policy, since a worker can write anything into a row.
func (c *Control) secretsNamed(profile string, a asked) []string {
	if a.ServesMCP {
		return nil // its session has been given those of its server
	}
	var rules []policy.Rule
	for _, known := range c.policy().Profiles() {
		if known.Name == profile {
			rules = known.Egress.Allow
		}
	}
	names := SecretsReferenced(a.Network)
	for _, server := range a.MCP.Servers {
		names = append(names, c.secretsOfServer(Principal{}, server, true)...)
	}
	for _, rule := range rules {
		if rule.Secret != "" {
			names = append(names, rule.Secret)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// SecretsOf returns the names of the secrets that a stored sandbox's rules can use.
func (c *Control) SecretsOf(record store.Sandbox) ([]string, error) {
	a, err := c.openAsked(record)
	return c.secretsNamed(record.Profile.Name, a), err
}

// OpenForWorker returns a stored sandbox with its sealed fields in the clear.
func (c *Control) OpenForWorker(record store.Sandbox) (store.Sandbox, error) {
	for context, field := range sealedFields(&record) {
		value, err := c.unseal(*field, context)
		if err != nil {
			return store.Sandbox{}, err
		}
		*field = inTheClear(value)
	}
	return record, nil
}

// SealFromWorker undoes OpenForWorker.
func (c *Control) SealFromWorker(record store.Sandbox) (store.Sandbox, error) {
	for context, field := range sealedFields(&record) {
		value, err := base64.StdEncoding.DecodeString(*field)
		if err == nil && field == &record.Network {
			err = json.Unmarshal(value, new(asked))
		}
		if err != nil {
			return store.Sandbox{}, fault.New(fault.Invalid, "a worker sent a sandbox's record that cannot be read")
		}
		if *field, err = c.seal(value, context); err != nil {
			return store.Sandbox{}, err
		}
	}
	return record, nil
}

func sealedFields(record *store.Sandbox) map[string]*string {
	fields := map[string]*string{}
	if record.Network != "" {
		fields[askedContext(record.ID)] = &record.Network
	}
	if record.TokenKey != "" {
		fields[TokenKeyContext(record.ID)] = &record.TokenKey
	}
	return fields
}

// SecretForWorker returns a team's secret in the clear.
func (c *Control) SecretForWorker(ctx context.Context, team, idOrName string) (store.Secret, error) {
	stored, err := c.store.Secret(ctx, team, idOrName)
	if err != nil {
		return store.Secret{}, err
	}
	value, err := c.unseal(stored.Sealed, sealContext(stored))
	if err != nil {
		// As on one machine, one that does not open must not stop all work.
		c.log.Error("a secret cannot be read", "secret", stored.Name, "error", err)
		return store.Secret{}, errors.Join(store.ErrNotFound, err)
	}
	stored.Sealed, stored.Metadata = inTheClear(value), nil
	return stored, nil
}

// PaceStart counts a worker's start against its team's rate.
func (c *Control) PaceStart(ctx context.Context, name string) error {
	team, err := c.team(ctx, name)
	if err != nil {
		return err
	}
	return c.pace(ctx, team, store.StartsPerMinute, "")
}

// NoteWorker records that one has joined or left the cluster, and the end of each sandbox that was lost with it.
func (c *Control) NoteWorker(action string, worker store.Worker, lost []store.Sandbox) {
	c.note(audit.Event{Action: action, Details: audit.Details{"worker": worker.Name, "epoch": worker.Epoch, "lost": len(lost)}})
	for _, record := range lost {
		c.note(eventOf(record, "sandbox.end", audit.Details{"cause": record.Cause, "worker": worker.Name}))
	}
}

// ForgetEnded removes the records of sandboxes that ended long ago.
func (c *Control) ForgetEnded(ctx context.Context) error {
	return c.store.ForgetSandboxes(ctx, time.Now().Add(-remembered))
}
