package control

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/mirror"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/store"
)

const (
	// maxAttempts bounds what is read back to draft rules from.
	maxAttempts = 100_000
	// maxLogged is about how much of the audit log one sandbox's traffic may take.
	maxLogged      = 256 * policy.MiB
	recordOverhead = 400
)

// asked is what must be known again to give a resumed sandbox its network.
type asked struct {
	Network policy.NetworkRequest `json:"network,omitzero"`
	// Scrub lists the credentials to keep out of its cassette.
	Scrub []string  `json:"scrub,omitempty"`
	MCP   mcpOption `json:"mcp,omitzero"`
	// ServesMCP is set on a worker for a sandbox that has an MCP server's rules in place of its profile's.
	ServesMCP bool `json:"servesMCP,omitempty"`
}

func askedContext(id string) string { return "sandbox " + id }

func (c *Control) sealAsked(id string, a asked) (string, error) {
	encoded, err := json.Marshal(a)
	if err != nil || string(encoded) == "{}" {
		return "", err
	}
	return c.seal(encoded, askedContext(id))
}

// replaceAsked stores it. It needs the entry's lock.
func (c *Control) replaceAsked(ctx context.Context, e *entry, next asked) error {
	sealed, err := c.sealAsked(e.record.ID, next)
	if err != nil {
		return err
	}
	if err := c.records.SetNetwork(context.WithoutCancel(ctx), e.record.ID, c.epoch, sealed); err != nil {
		return goneAsNotFound(err, e.record.ID)
	}
	e.asked, e.record.Network = next, sealed
	return nil
}

func (c *Control) openAsked(record store.Sandbox) (a asked, err error) {
	if record.Network == "" {
		return a, nil
	}
	encoded, err := c.unseal(record.Network, askedContext(record.ID))
	if err == nil {
		err = json.Unmarshal(encoded, &a)
	}
	return a, err
}

func (c *Control) seal(value []byte, context string) (string, error) {
	if c.isWorker() {
		return inTheClear(value), nil
	}
	vault, err := c.vault()
	if err != nil {
		return "", err
	}
	return base64.StdEncoding.EncodeToString(vault.Seal(value, context)), nil
}

func (c *Control) unseal(sealed, context string) ([]byte, error) {
	if c.isWorker() {
		return base64.StdEncoding.DecodeString(sealed)
	}
	vault, err := c.vault()
	if err != nil {
		return nil, err
	}
	decoded, _ := base64.StdEncoding.DecodeString(sealed) // Open refuses what is left
	return vault.Open(decoded, context)
}

// forCaller keeps the operator's grants from one who is no operator. Their hosts
// are still asked for, within the ceiling.
func forCaller(by Principal, profile policy.Profile, request policy.NetworkRequest) (policy.NetworkRequest, error) {
	grants := request.Operator
	if by.IsOperator() {
		return request, nil
	}
	if len(grants.AllowPrivate) > 0 || grants.Packages && !profile.Egress.Packages {
		return request, fault.New(fault.Forbidden,
			"private hosts and package mirrors take the operator's admin key, or a setting in profiles.%s.egress of the policy", profile.Name)
	}
	request.AllowOut, request.Operator = append(slices.Clip(request.AllowOut), grants.Allow...), policy.OperatorGrants{}
	return request, nil
}

func (c *Control) mirrorsFor(profile policy.Profile, request policy.NetworkRequest) mirror.Set {
	if !profile.UsesMirrors(request) {
		return mirror.Set{}
	}
	return c.mirrors()
}

func (c *Control) resolveNetwork(e *entry, request policy.NetworkRequest) (*policy.Network, error) {
	profile := e.record.Profile
	network, err := profile.Network(request, c.mirrorsFor(profile, request).Rules)
	if err == nil {
		network.ReadHTTP = e.recorder != nil || e.marks().Private != ""
	}
	return network, err
}

// ErrOperatorsSecret is for a caller's header that names one.
func ErrOperatorsSecret(name string) error {
	return fault.New(fault.Invalid, "network.rules: %q is an operator's secret, which only the policy's rules can use", name)
}

// checkReferences refuses a caller's header that names a secret which it may not use.
func (c *Control) checkReferences(ctx context.Context, team string, request policy.NetworkRequest) error {
	for _, headers := range request.Headers {
		for _, value := range headers {
			for _, reference := range secret.References.FindAllStringSubmatch(value, -1) {
				if reference[1] != "secrets" {
					return fault.New(fault.Invalid, "network.rules: Caisson issues no identity tokens")
				}
				switch found, err := c.openSecret(ctx, team, reference[2]); {
				case fault.Is(err, fault.NotFound):
					return fault.New(fault.Invalid, "network.rules: there is no secret %.128q", reference[2])
				case err != nil:
					return err
				case found.Binding != nil:
					return ErrOperatorsSecret(found.Name)
				}
			}
		}
	}
	return nil
}

// networkDetails is what is recorded of a request: no header's value and no password.
func networkDetails(request policy.NetworkRequest) audit.Details {
	details := audit.Details{
		"allowOut": request.AllowOut, "denyOut": request.DenyOut, "noInternet": request.NoInternet, "operator": request.Operator,
		"headersFor": slices.Sorted(maps.Keys(request.Headers)),
	}
	if request.Proxy != nil {
		details["proxy"] = request.Proxy.Address
	}
	if !request.Inbound.IsZero() {
		details["inbound"] = request.Inbound
	}
	return details
}

// SetNetwork replaces what a sandbox's creator asked of the network, at once.
func (c *Control) SetNetwork(ctx context.Context, by Principal, id string, request policy.NetworkRequest) error {
	e, err := c.liveEntry(ctx, by, id)
	if err != nil {
		return err
	}
	e.turn.Lock()
	defer e.turn.Unlock()
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.left.Load() {
		return errMoved
	}
	if err := e.asked.Network.Inbound.CheckUnchanged(request.Inbound); err != nil {
		return err
	}
	request.Operator, request.Inbound = e.asked.Network.Operator, e.asked.Network.Inbound
	network, err := c.resolveNetwork(e, request)
	if err = cmp.Or(err, c.checkReferences(ctx, by.Team, request)); err != nil {
		return err
	}
	next := e.asked
	next.Network = request
	sealed, err := c.sealAsked(id, next)
	if err != nil {
		return err
	}
	event := by.event("sandbox.network", networkDetails(request))
	event.Sandbox = id
	if err := c.record(event); err != nil {
		return err
	}
	// Stored first, so that a restart cannot bring back rules that were withdrawn.
	if err := c.records.SetNetwork(context.WithoutCancel(ctx), id, c.epoch, sealed); err != nil {
		return goneAsNotFound(err, id)
	}
	if e.asked, e.record.Network = next, sealed; e.record.State == store.Paused {
		return nil
	}
	return goneAsNotFound(c.node.SetNetwork(id, network), id)
}

// Attempts is what a sandbox asked of the network, from the audit log.
type Attempts struct {
	Profile  string           `json:"profile"`
	Attempts []policy.Attempt `json:"attempts"`
}

// Attempts reads them back for a sandbox of the caller's team, running or not.
func (c *Control) Attempts(by Principal, id string) (Attempts, error) {
	all := Attempts{Attempts: []policy.Attempt{}}
	if err := c.require(by, Agent, "using a sandbox"); err != nil {
		return all, err
	}
	seen, byOperator := map[policy.Attempt]bool{}, false
	err := c.audit.Scan(id, func(event audit.Stored) {
		var details struct {
			policy.Attempt
			Profile struct {
				Name       string
				ByOperator bool
			}
		}
		if event.Team != by.Team || json.Unmarshal(event.Details, &details) != nil {
			return
		}
		if event.Action == "sandbox.create" {
			all.Profile, byOperator = details.Profile.Name, details.Profile.ByOperator
		}
		if a := details.Attempt; strings.HasPrefix(event.Action, "egress.") && a.Host != "" && !seen[a] && len(seen) < maxAttempts {
			seen[a], all.Attempts = true, append(all.Attempts, a)
		}
	})
	if err == nil && all.Profile == "" {
		err = errNoSandbox(id)
	}
	if err = cmp.Or(err, by.checkRead(id, "requests", all.Profile, byOperator)); err != nil {
		return Attempts{}, err
	}
	return all, nil
}

// supervisor is control as one sandbox's gateway sees it.
type supervisor struct {
	control *Control
	entry   *entry
	// record is for what never changes, since the entry's lock may be held by one who waits for the gateway.
	record store.Sandbox
}

func (s *supervisor) Record(action string, details map[string]any) error {
	// The disk is everyone's: past its share, a sandbox loses its network and not the others their log.
	size := int64(recordOverhead)
	for _, value := range details {
		if text, ok := value.(string); ok {
			size += int64(min(len(text), audit.MaxText))
		}
	}
	if sql, ok := details["sql"].(string); ok {
		details["sql"] = audit.Text(sql)
	}
	if spent := s.entry.logged.Add(size); spent > int64(maxLogged) && action != "egress.close" {
		if spent-size <= int64(maxLogged) {
			s.control.note(eventOf(s.record, "egress.exhausted", nil))
		}
		if action == "egress.denied" {
			s.Counted(action, details)
		}
		return errors.New("the sandbox has used its share of the audit log")
	}
	if action == "egress.close" || action == "egress.denied" || action == "egress.flood" {
		return s.control.write(eventOf(s.record, action, details), s.control.audit.Note) // it has happened
	}
	return s.control.record(eventOf(s.record, action, details))
}

func (s *supervisor) Counted(action string, details map[string]any) {
	s.control.observe(eventOf(s.record, action, details))
}

func (s *supervisor) Denied(denial policy.Denial) { s.entry.addDenial(denial) }

func (s *supervisor) Secret(ctx context.Context, name string) (secret.Secret, error) {
	return s.control.openSecret(ctx, s.record.Team, name)
}

func (s *supervisor) Handle(name string) string {
	return secret.HandlePrefix + s.control.sandboxToken(s.record, TokenKind("handle "+name), s.record.ID)[:32]
}
