package control

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// Choices travel as metadata, so that the stock SDKs can make them.
const (
	ChoiceProfile = "caisson.profile"
	ChoiceTier    = "caisson.tier"
	ChoiceCPUs    = "caisson.cpus"
	ChoiceMemory  = "caisson.memory"
	ChoiceRecord  = "caisson.record"
	ChoiceReplay  = "caisson.replay"
	// ChoiceOneShot marks the sandbox of a caisson run.
	ChoiceOneShot = "caisson.one-shot"
)

const (
	choicePrefix = "caisson."
	maxMetadata  = 64 * policy.KiB
	maxEnv       = 512 * policy.KiB
	// maxVariable is Linux's own limit on one name and value.
	maxVariable = 128*policy.KiB - 2
)

// CreateRequest asks for a sandbox.
type CreateRequest struct {
	Template string
	// Timeout runs from the hand-out. Zero is the profile's lifetime.
	Timeout  time.Duration
	Metadata map[string]string
	Env      map[string]string
	// CPUs and Memory yield to the metadata of the same meaning.
	CPUs    float64
	Memory  policy.Size
	Network policy.NetworkRequest
}

// Create gives the caller a new sandbox.
func (c *Control) Create(ctx context.Context, by Principal, request CreateRequest) (Sandbox, error) {
	if err := c.require(by, Agent, "creating a sandbox"); err != nil {
		return Sandbox{}, err
	}
	request.Template = cmp.Or(request.Template, template.Base)
	e := &entry{record: store.Sandbox{
		ID: "s" + randomHex(10)[1:], Team: by.Team, Principal: by.Name, Node: c.nodeID, Epoch: c.epoch,
		Template: request.Template, Metadata: request.Metadata, State: store.Running,
	}}
	network, err := c.prepare(ctx, by, e, request)
	if err != nil {
		c.closeTape(e)
		c.note(by.event("sandbox.refused", audit.Details{"reason": outcomeOf(err)}))
		return Sandbox{}, err
	}

	// The lock keeps the sandbox's end from being recorded before its start.
	e.mu.Lock()
	c.live.Store(e.record.ID, e)
	started, err := c.start(ctx, e, network, request)
	record := e.record
	e.mu.Unlock()
	if err == nil && ctx.Err() != nil {
		err = ctx.Err() // none would ever learn its ID
	}
	switch {
	case err == nil:
		return c.describe(record), nil
	case started:
		_ = c.node.Kill(record.ID) // it may have ended by itself
	default:
		c.live.Delete(record.ID)
		c.closeTape(e)
		c.note(eventOf(record, "sandbox.failed", audit.Details{"reason": outcomeOf(err)}))
	}
	return Sandbox{}, err
}

// prepare takes every decision on a request, and fills in the entry.
func (c *Control) prepare(ctx context.Context, by Principal, e *entry, request CreateRequest) (_ *policy.Network, err error) {
	if e.record.Profile, err = c.admit(by, request); err != nil {
		return nil, err
	}
	if e.asked.Network, err = forCaller(by, e.record.Profile, request.Network); err != nil {
		return nil, err
	}
	e.record.Profile.ByOperator = by.Role == Admin && (isOneShot(e.record) || !request.Network.Operator.IsZero())
	if err := c.openTape(e, request.Env); err != nil {
		return nil, err
	}
	network, err := c.resolveNetwork(e, e.asked.Network)
	return network, cmp.Or(err, c.checkReferences(ctx, by.Team, e.asked.Network))
}

func (c *Control) start(ctx context.Context, e *entry, network *policy.Network, request CreateRequest) (started bool, err error) {
	record := &e.record
	lifetime := record.Profile.Limits.Lifetime
	timeout := min(cmp.Or(request.Timeout, lifetime), lifetime)
	err = c.record(eventOf(*record, "sandbox.create", audit.Details{
		"template": record.Template, "profile": record.Profile, "timeout": timeout.Seconds(),
		"metadata": request.Metadata, "env": envNames(request.Env), "network": networkDetails(e.asked.Network),
	}))
	if err != nil {
		return false, err
	}
	spec := c.specOf(e, network)
	spec.Env = map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": record.ID, "E2B_TEMPLATE_ID": record.Template}
	c.configureGuest(ctx, e, &spec)
	header := c.headerFor(e, request, timeout, spec.Env)
	maps.Copy(spec.Env, request.Env)
	handedOut, err := c.node.Create(ctx, spec, timeout)
	if err != nil {
		return false, err
	}
	record.StartedAt, record.EndAt, e.image = handedOut.At, handedOut.At.Add(timeout), handedOut.Image
	if e.recorder != nil {
		header.Image = e.image
		if err := e.recorder.Begin(header); err != nil {
			return true, err
		}
		e.asked.Scrub = e.recorder.Secrets()
	}
	if record.Network, err = c.sealAsked(record.ID, e.asked); err != nil {
		return true, err
	}
	return true, c.store.AddSandbox(context.WithoutCancel(ctx), *record)
}

func isOneShot(record store.Sandbox) bool { return record.Metadata[ChoiceOneShot] == "true" }

// admit checks a request, and returns the profile that it gets.
func (c *Control) admit(by Principal, request CreateRequest) (policy.Profile, error) {
	if template.Check(request.Template) != nil {
		return policy.Profile{}, fault.New(fault.NotFound, "template %.128q not found: this server has %s",
			request.Template, strings.Join(template.Names(), " and "))
	}
	if err := checkEnv(request.Env); err != nil {
		return policy.Profile{}, err
	}
	if sizeOf(request.Metadata) > maxMetadata {
		return policy.Profile{}, fault.New(fault.TooLarge, "the metadata is larger than %v", maxMetadata)
	}
	asked := policy.Request{CPUs: request.CPUs, Memory: request.Memory, Timeout: request.Timeout, Operator: by.Role == Admin}
	for name, value := range request.Metadata {
		if err := applyChoice(&asked, name, value); err != nil {
			return policy.Profile{}, err
		}
	}
	return c.policy.Resolve(asked)
}

func applyChoice(asked *policy.Request, name, value string) (err error) {
	switch name {
	case ChoiceProfile:
		asked.Profile = value
	case ChoiceTier:
		asked.Tier = value
	case ChoiceCPUs:
		asked.CPUs, err = policy.ParseCPUs(value)
	case ChoiceMemory:
		asked.Memory, err = policy.ParseMemory(value)
	case ChoiceRecord, ChoiceReplay: // see openTape
	case ChoiceOneShot:
		asked.OneShot = value == "true"
	default:
		// A choice that is mistyped or not supported must not pass for one that was made.
		if strings.HasPrefix(name, choicePrefix) {
			return fault.New(fault.Invalid, "the metadata key %.128q is no choice that this server knows; it has %s",
				name, strings.Join([]string{ChoiceProfile, ChoiceTier, ChoiceCPUs, ChoiceMemory, ChoiceRecord, ChoiceReplay}, ", "))
		}
	}
	if err != nil {
		return fault.New(fault.Invalid, "%s: %v", name, err)
	}
	return nil
}

func checkEnv(env map[string]string) error {
	if sizeOf(env) > maxEnv {
		return fault.New(fault.TooLarge, "the environment variables are larger than %v", maxEnv)
	}
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return fault.New(fault.Invalid, "the environment variable %.128q has an empty name, an = in its name, or a NUL", name)
		}
		if policy.Size(len(name)+len(value)) > maxVariable {
			return fault.New(fault.TooLarge, "the environment variable %.128q is larger than 128KiB", name)
		}
	}
	return nil
}

func sizeOf(pairs map[string]string) (size policy.Size) {
	for name, value := range pairs {
		size += policy.Size(len(name) + len(value) + 2)
	}
	return size
}

// envNames is what is recorded of variables, whose values are often secret.
func envNames(env map[string]string) []string { return slices.Sorted(maps.Keys(env)) }
