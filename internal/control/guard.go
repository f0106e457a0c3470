package control

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/guard"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/screen"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// channel is a way out of a sandbox, as the audit log and the classifier name it.
type channel string

// These two have actions of their own. Every other has those of output.
const (
	requestChannel  channel = "request"
	downloadChannel channel = "download"
)

var errNoGuard = fault.New(fault.Unavailable, "the stored secrets cannot be read, so nothing can be checked for them; the server's log says why")

// guards keeps each team's, since a guard's tables are dear to build.
type guards struct {
	teams      sync.Map
	classifier *screen.Classifier
	// mayHaveSecrets spares a one-shot run from opening the database.
	mayHaveSecrets func() bool
}

type teamGuards struct {
	mu sync.Mutex // guards the fields below
	// They are fresh for a while after checkedAt, unless this process changes a secret, which replaces recent.
	checkedAt time.Time
	recent    *sync.Map
	version   store.SecretsVersion
	known     []guard.Known
	byActions map[policy.GuardActions]*guard.Guard
}

func (c *Control) openGuards(config Config) error {
	c.guards.mayHaveSecrets = func() bool { return config.HasKey(VaultKey) }
	settings := c.policy().Classifier
	if settings.URL == "" {
		return nil
	}
	client := c.dialer.OperatorClient()
	transport := client.Transport.(*http.Transport)
	transport.DisableKeepAlives, transport.MaxIdleConnsPerHost, transport.IdleConnTimeout, client.Timeout = false, 16, 30*time.Second, 0
	c.guards.classifier = &screen.Classifier{URL: settings.URL, Timeout: settings.Timeout, FailOpen: settings.FailOpen, Client: client, Log: c.log}
	if settings.TokenFile != "" {
		token, err := os.ReadFile(settings.TokenFile)
		if err != nil {
			return fmt.Errorf("reading classifier.token_file: %w", err)
		}
		c.guards.classifier.Token = strings.TrimSpace(string(token))
	}
	return nil
}

// guardFor returns a guard that knows a team's secrets, and whether it has any. With an error, it knows those last read.
func (c *Control) guardFor(team string, actions policy.GuardActions) (_ *guard.Guard, hasSecrets bool, err error) {
	found, ok := c.guards.teams.Load(team)
	if !ok {
		found, _ = c.guards.teams.LoadOrStore(team, &teamGuards{byActions: map[policy.GuardActions]*guard.Guard{}})
	}
	t := found.(*teamGuards)
	t.mu.Lock()
	defer t.mu.Unlock()
	trusted := secretFreshness
	if !t.version.Partial {
		trusted = c.trustedFor(secretFreshness)
	}
	if recent := c.recentSecrets.Load(); recent != t.recent || time.Since(t.checkedAt) >= trusted {
		if err = c.readKnown(team, t); err == nil {
			t.recent, t.checkedAt = recent, time.Now()
		} else {
			c.log.Error("the stored secrets cannot be read", "error", err)
			err = errNoGuard
		}
	}
	if t.byActions[actions] == nil {
		t.byActions[actions] = guard.New(byKind(actions), t.known)
	}
	return t.byActions[actions], len(t.known) > 0, err
}

func byKind(a policy.GuardActions) guard.Actions {
	return guard.Actions{
		guard.Secret: guard.Action(a.Secret), guard.Credential: guard.Action(a.Credential),
		guard.Personal: guard.Action(a.Personal), guard.Injection: guard.Action(a.Injection),
	}
}

func (c *Control) readKnown(team string, t *teamGuards) error {
	if !c.guards.mayHaveSecrets() {
		return nil
	}
	ctx := context.Background()
	secrets, err := c.teamRecords()
	if err != nil {
		return err
	}
	version, all, err := secrets.SecretsSince(ctx, team, t.version)
	if err != nil || version == t.version {
		return err
	}
	t.version, t.known = version, nil
	for _, stored := range all {
		// One that does not open is of no use to the broker either, and must not stop all work.
		if value, err := c.unseal(stored.Sealed, sealContext(stored)); err == nil {
			t.known = append(t.known, guard.Known{Name: stored.Name, Value: string(value)})
		}
	}
	clear(t.byActions)
	return nil
}

var scrubbed = policy.GuardActions{Secret: policy.GuardMask, Credential: policy.GuardMask, Personal: policy.GuardOff, Injection: policy.GuardOff}

// scrubber masks a team's stored secrets, and all credentials.
func (c *Control) scrubber(team string) *guard.Guard {
	g, _, _ := c.guardFor(team, scrubbed) // a kill must be recorded even then
	return g
}

// guardOf follows a reload, which the record of a long call or of a gateway does not.
func (c *Control) guardOf(of store.Sandbox) policy.Guard {
	if found, live := c.live.Load(of.ID); live {
		if reloaded := found.(*entry).guard.Load(); reloaded != nil {
			return *reloaded
		}
	}
	return of.Profile.Guard
}

// classifierOf returns nil if there is none, or the profile does not ask it.
func (c *Control) classifierOf(profile policy.Profile) *screen.Classifier {
	if profile.Guard.Classifier == policy.GuardOff {
		return nil
	}
	return c.guards.classifier
}

// screenRules are those of a channel, under the profile that a sandbox has.
func (c *Control) screenRules(of store.Sandbox, through channel) (rules screen.Rules, err error) {
	settings := c.guardOf(of)
	actions := settings.Output
	rules.Setting = "profiles." + of.Profile.Name + ".guard"
	switch through {
	case requestChannel:
		actions, rules.Setting = settings.Requests, rules.Setting+".requests"
	case downloadChannel:
		actions, rules.Setting = settings.Downloads, rules.Setting+".downloads"
	default:
		rules.Classifier, rules.ClassifierAction = c.classifierOf(of.Profile), guard.Action(settings.Classifier)
	}
	var hasSecrets bool
	rules.Guard, hasSecrets, err = c.guardFor(of.Team, actions)
	for kind, action := range byKind(actions) {
		rules.Hides = rules.Hides || action.Hides() && (kind != guard.Secret || hasSecrets)
	}
	return rules, err
}

// newScreen returns one for a call, to be closed after it. Of the sandbox it needs the team, the principal and the
// profile; there need be no ID. Each finding is recorded with the details of where.
func (c *Control) newScreen(ctx context.Context, of store.Sandbox, through channel, where audit.Details) (*screen.Screen, error) {
	return c.newScreenFor(ctx, of, through, c.findingsTo(of, through, where))
}

func (c *Control) findingsTo(of store.Sandbox, through channel, where audit.Details) func(guard.Finding, int) {
	return func(finding guard.Finding, count int) {
		c.noteFinding(of, findingDetails(finding, count, through, where))
	}
}

// newScreenFor leaves it to report to record the findings.
func (c *Control) newScreenFor(ctx context.Context, of store.Sandbox, through channel, report func(guard.Finding, int)) (*screen.Screen, error) {
	rules, err := c.screenRules(of, through)
	about := screen.About{Channel: string(through), Sandbox: of.ID}
	if rules.Classifier != nil {
		about.Scrubber = c.scrubber(of.Team)
	}
	return rules.New(ctx, about, report), err
}

func (c *Control) noteFinding(of store.Sandbox, details audit.Details) {
	c.note(c.findingEvent(of, details))
}

func (c *Control) findingEvent(of store.Sandbox, details audit.Details) audit.Event {
	if c.watchOf(of.ID) == nil {
		details["profile"] = of.Profile.Name // with no sandbox, this says whose alerts apply
	}
	return eventOf(of, "guard.finding", details)
}

func findingDetails(finding guard.Finding, count int, through channel, where audit.Details) audit.Details {
	details := audit.Details{
		"kind": string(finding.Kind), "rule": finding.Rule, "action": string(finding.Action), "channel": string(through), "count": count,
	}
	maps.Copy(details, where)
	return details
}

// outsideSandbox stands for a caller whose text or file is in none.
func (c *Control) outsideSandbox(by Principal, profileName string) (store.Sandbox, error) {
	profile, err := c.policy().Resolve(policy.Request{Profile: profileName})
	return store.Sandbox{Team: by.Team, Principal: by.Name, Profile: profile, Provenance: store.Provenance{KeyID: by.KeyID}}, err
}
