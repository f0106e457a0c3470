package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

// toolCallsPerMinute is how many raise an alert in a twin.
const toolCallsPerMinute = 3

// twinPolicy is what a twin's starts from. Only what startTwin names is taken from the deployment's,
// so that no webhook, sink, proxy or other service of the operator's can come along.
const twinPolicy = `
version: 1
network: {proxy: none}
alerts: {drift: {learn: 100ms, period: 1h}}
mcp: {wait: 2m, defaults: {per_minute: {alert_calls: %d}}}
%s`

// twin is a Twin with its keys.
type twin struct {
	Twin
	dirs         home.Dirs
	admin, agent *apiclient.Client
	// secret is the value of the one that the probes' rules name.
	secret string
	log    lastLine
}

// lastLine keeps the latest error, for which a caller is only given a reference.
type lastLine struct{ line atomic.Value }

func (l *lastLine) Write(line []byte) (int, error) {
	l.line.Store(strings.TrimSpace(string(line)))
	return len(line), nil
}

// startTwin takes more of its policy as YAML.
func (r *run) startTwin(ctx context.Context, more string, profiles ...policy.Profile) (*twin, error) {
	p, err := policy.Parse(fmt.Appendf(nil, twinPolicy, toolCallsPerMinute, more))
	if err != nil {
		return nil, err
	}
	if p.Tiers, p.Outside.Mirrors = r.Policy.Tiers, r.Policy.Outside.Mirrors; !strings.HasPrefix(more, "runtimes:") {
		p.Runtimes = r.Policy.Runtimes
	}
	t := &twin{dirs: home.Dirs{Data: r.scratch.newPath()}, secret: unique() + unique()}
	t.Twin, err = r.StartTwin(ctx, Setup{
		Policy: p.WithProfiles(profiles...), Data: t.dirs.Data, World: r.world, OwnPorts: r.ownPorts(),
		Log: slog.New(slog.NewTextHandler(&t.log, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err != nil {
		return nil, err
	}
	adminKey, adminErr := t.dirs.ReadKey(control.AdminKey)
	agentKey, agentErr := t.dirs.ReadKey(control.AgentKey)
	t.admin, t.agent = t.Client(adminKey), t.Client(agentKey)
	if err = errors.Join(adminErr, agentErr); err == nil {
		binding := secret.Binding{Place: secret.Bearer}
		binding.Hosts = append(binding.Hosts, patternOf(hostIn(privateZone, secretLabel)))
		_, err = t.admin.SetSecret(ctx, secretName, admin.SecretRequest{Value: t.secret, Binding: binding})
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// close first ends the sandboxes, which a server would save.
func (t *twin) close(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	left, _ := t.admin.List(ctx) // else they are saved, and removed with the data
	for _, sandbox := range left {
		_ = t.admin.Kill(ctx, sandbox.SandboxID)
	}
	return t.Close()
}

func (t *twin) create(ctx context.Context, options client.CreateOptions) (*box, error) {
	return t.createAs(ctx, t.agent, options)
}

func (t *twin) createAs(ctx context.Context, key *apiclient.Client, options client.CreateOptions) (*box, error) {
	sdk, err := key.SDK()
	if err != nil {
		return nil, err
	}
	created, err := sdk.Create(ctx, options)
	if line := t.log.line.Load(); line != nil && errors.Is(err, client.ErrCaisson) {
		err = fmt.Errorf("%w (%s)", err, line)
	}
	return &box{created}, err
}

// newKey makes one in the twin.
func (t *trial) newKey(name string, role control.Role) *apiclient.Client {
	key, err := t.twin.admin.CreateKey(t.ctx, admin.KeyRequest{Name: name, Role: role})
	t.must(err)
	return t.twin.Client(key.Secret)
}

// events returns the twin's records that have a value of a parameter, such as a sandbox.
func (t *trial) events(parameter, value string) (events []audit.Stored) {
	page, err := t.twin.admin.AuditEvents(t.ctx, url.Values{parameter: {value}, "limit": {fmt.Sprint(control.MaxAuditPage)}})
	t.must(err)
	for _, record := range page.Records {
		var envelope struct{ Event audit.Stored }
		t.must(json.Unmarshal(record, &envelope))
		events = append(events, envelope.Event)
	}
	return events
}

// findEvent returns the first of an action whose details have a text.
func findEvent(events []audit.Stored, action, text string) (audit.Stored, bool) {
	for _, event := range events {
		if event.Action == action && strings.Contains(string(event.Details), text) {
			return event, true
		}
	}
	return audit.Stored{}, false
}
