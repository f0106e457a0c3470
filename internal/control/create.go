package control

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/telemetry"
	"github.com/caisson-sandbox/caisson/internal/template"
	"github.com/caisson-sandbox/caisson/internal/wire"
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
	Mounts  []MountRequest
	// MCP names servers of the operator's.
	MCP []string `json:",omitempty"`
	// Lifecycle's WakeFor need only be above zero: the timeout takes its place.
	Lifecycle store.Lifecycle
	// Key, if set, makes the call safe to repeat.
	Key string `json:"-"`

	forBuild bool
}

// origin is what a new sandbox starts from: a template, or else a copy of a sandbox.
type origin struct {
	template template.Template
	capture  *node.Capture
	// profile, marks and details are those of what was captured.
	profile policy.Profile
	marks   policy.Marks
	details audit.Details
	request store.Request
}

// Create gives the caller a new sandbox.
func (c *Control) Create(ctx context.Context, by Principal, request CreateRequest) (Sandbox, error) {
	if err := c.require(by, Agent, "creating a sandbox"); err != nil {
		return Sandbox{}, err
	}
	request.Template = cmp.Or(request.Template, template.Base)
	made, err := c.onlyOnce(ctx, by, request.Key, request, func(id store.Request) ([]Sandbox, error) {
		from, err := c.findOrigin(ctx, by, &request)
		if err != nil {
			c.note(by.event("sandbox.refused", audit.Details{"reason": outcomeOf(err)}))
			return nil, err
		}
		if from.request = id; from.capture != nil {
			defer from.capture.Close()
		}
		created, err := c.createFrom(ctx, by, request, from)
		return []Sandbox{created}, c.explainLostVolume(ctx, by.Team, request.Mounts, err)
	})
	if err != nil {
		return Sandbox{}, err
	}
	return made[0], nil
}

// findOrigin takes a name for that of a snapshot, if one has it.
func (c *Control) findOrigin(ctx context.Context, by Principal, request *CreateRequest) (from origin, err error) {
	if c.isFront() {
		return from, fault.New(fault.Unsupported, "a front starts no sandbox by itself, so this does not work in a cluster")
	}
	if err := c.checkNotDraining(); err != nil {
		return from, err
	}
	// Before an image is fetched or a snapshot unpacked for a request that would be refused.
	if _, err := c.admit(by, *request, origin{}); err != nil {
		return from, err
	}
	if template.Check(request.Template) != nil {
		if from, err = c.openSnapshot(ctx, by, request); err != nil || from.capture != nil {
			return from, err
		}
	}
	resolved := telemetry.Step(ctx, "template.resolve")
	from.template, err = c.resolveTemplate(ctx, by, request.Template)
	resolved(err)
	if fault.Is(err, fault.NotFound) && c.wrapsInterpreter(request.Template) {
		from.template, err = interpreterTemplate(request)
	}
	if fault.Is(err, fault.NotFound) && request.Template == mcpProgram {
		from.template, err = c.mcpTemplate(by, *request)
	}
	return from, err
}

// create makes a sandbox of a template that has been resolved, for a caller who may have one.
func (c *Control) create(ctx context.Context, by Principal, request CreateRequest, t template.Template) (Sandbox, error) {
	request.Template = cmp.Or(request.Template, t.Name)
	return c.createFrom(ctx, by, request, origin{template: t})
}

func (c *Control) newEntry(by Principal, request CreateRequest, from origin) *entry {
	var tokenKey string
	if c.isWorker() {
		tokenKey = inTheClear([]byte(randomHex(32)))
	}
	proof := randomHex(16)
	return &entry{proof: proof, record: store.Sandbox{
		ID: SandboxID(by.Team, proof), Team: by.Team, Principal: by.Name, Node: c.nodeID, Epoch: c.epoch,
		Template: request.Template, Metadata: request.Metadata, Lifecycle: request.Lifecycle, Request: from.request, State: store.Running,
		TokenKey: tokenKey, Marks: from.marks, Provenance: store.Provenance{KeyID: by.KeyID, Credential: by.Credential},
	}}
}

func (c *Control) createFrom(ctx context.Context, by Principal, request CreateRequest, from origin) (Sandbox, error) {
	e := c.newEntry(by, request, from)
	if err := c.prepare(ctx, by, e, request, from); err != nil {
		c.closeTape(e)
		c.note(by.event("sandbox.refused", audit.Details{"reason": outcomeOf(err)}))
		return Sandbox{}, err
	}
	return c.launch(ctx, e, request, from)
}

// launch starts the sandbox of an entry that has been filled in.
func (c *Control) launch(ctx context.Context, e *entry, request CreateRequest, from origin) (Sandbox, error) {
	if from.request.Key != "" {
		ctx = context.WithoutCancel(ctx) // its caller will ask again
	}
	release, err := c.reserve(ctx, e.record, true)
	if err != nil {
		c.closeTape(e)
		refusal := eventOf(e.record, "sandbox.refused", audit.Details{"reason": outcomeOf(err)})
		refusal.Sandbox = ""
		c.note(refusal)
		return Sandbox{}, err
	}
	// The lock keeps the sandbox's end from being recorded before its start.
	e.mu.Lock()
	c.watchSandbox(e, request.forBuild)
	e.setImage(from.template.Image.Digest)
	c.live.Store(e.record.ID, e)
	started, err := c.start(ctx, e, request, from)
	release()
	record := e.record
	if started {
		c.watchEnd(e)
	}
	e.mu.Unlock()
	if err == nil && ctx.Err() != nil {
		err = ctx.Err() // none would ever learn its ID
	}
	// A removal of its team that has not yet seen its row has missed it.
	if _, missing := c.team(ctx, record.Team); err == nil && fault.Is(missing, fault.NotFound) {
		err = errTeamRemoved(record.Team)
	}
	switch {
	case err == nil:
		c.watchUntil(record.ID, record.EndAt)
		creator := e.tokenHolders()[0]
		return Sandbox{Sandbox: record, AccessToken: creator.access, TrafficToken: creator.traffic}, nil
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
func (c *Control) prepare(ctx context.Context, by Principal, e *entry, request CreateRequest, from origin) (err error) {
	record := &e.record
	if record.Profile, err = c.admit(by, request, from); err != nil {
		return err
	}
	if record.Metadata[ChoiceDeterministic] == "true" && record.Profile.Tier != policy.Wasm {
		return fault.New(fault.Unsupported, "the tier %s cannot fix clocks and randomness: %s needs the tier %s", record.Profile.Tier, ChoiceDeterministic, policy.Wasm)
	}
	if e.asked.Network, err = forCaller(by, record.Profile, request.Network); err != nil {
		return err
	}
	if e.asked.MCP, err = c.chooseMCP(by, request.MCP); err != nil {
		return err
	}
	record.Profile.ByOperator = record.Profile.ByOperator || by.IsOperator() && (isOneShot(*record) || !request.Network.Operator.IsZero())
	mounts, err := c.resolveMounts(ctx, by.Team, record.Profile, request.Mounts)
	if err != nil {
		return err
	}
	for i, asked := range request.Mounts {
		record.Mounts = append(record.Mounts, store.Mount{Name: asked.Name, Path: asked.Path, ReadOnly: asked.ReadOnly, Volume: mounts[i].Volume})
	}
	if e.loan, err = c.borrowFor(*record, true); err != nil {
		return err
	}
	if err := c.openTape(e, request.Env); err != nil {
		return err
	}
	_, err = c.resolveNetwork(e, e.asked.Network)
	return cmp.Or(err, c.checkReferences(ctx, by.Team, e.asked.Network))
}

func (c *Control) start(ctx context.Context, e *entry, request CreateRequest, from origin) (started bool, err error) {
	record := &e.record
	// The entry is live, so a drain or a reload that these miss will find it.
	if drain := c.draining.state.Load(); drain != nil && (!request.forBuild || time.Now().After(drain.Deadline)) {
		return false, errDraining
	}
	if c.isWorker() && c.worker.isPastDrain() {
		return false, errDrained
	}
	if c.reloaded.Load() {
		if err := c.policy().Permits(record.Profile); err != nil {
			return false, err
		}
		c.setProfile(e, c.policy().Current(record.Profile))
	}
	lifetime := record.Profile.Limits.Lifetime
	timeout := min(cmp.Or(request.Timeout, lifetime), lifetime)
	if record.Lifecycle.WakeFor > 0 {
		record.Lifecycle.WakeFor = max(timeout, shortestWake)
	}
	details := audit.Details{
		"template": record.Template, "profile": record.Profile, "timeout": timeout.Seconds(),
		"metadata": request.Metadata, "env": envNames(request.Env), "network": networkDetails(e.asked.Network),
	}
	if servers := e.asked.MCP.Servers; servers != nil {
		details["mcp"] = servers
	}
	if image := from.template.Image; image.Digest != "" {
		details["resolved"], details["image"] = from.template.Name, image.Digest
	}
	if maps.Copy(details, from.details); record.Mounts != nil {
		details["volumes"] = record.Mounts
	}
	if c.isWorker() {
		details[proofDetail] = e.proof
	}
	recorded, err := c.recordCreation(ctx, e, from, details)
	if err != nil {
		return false, err
	}
	defer func() { err = cmp.Or(recorded(), err) }()
	spec, err := c.specOf(ctx, e)
	if err != nil {
		return false, err
	}
	spec.Template = from.template
	spec.Env = map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": record.ID, "E2B_TEMPLATE_ID": record.Template}
	c.configureGuest(ctx, e, &spec)
	header := c.headerFor(e, request, timeout, spec.Env)
	maps.Copy(spec.Env, request.Env)
	// A snapshot has its original's variables, and must not fix the randomness of one who did not ask.
	if choice := record.Metadata[ChoiceDeterministic]; record.Profile.Tier == policy.Wasm && (choice != "" || from.capture != nil) {
		spec.Env[wire.DeterministicVariable] = cmp.Or(choice, "false")
	}
	end := spanOf(ctx, "sandbox.start", *record)
	handedOut, err := c.node.Create(ctx, spec, from.capture, timeout)
	end(err)
	if err != nil {
		return false, err
	}
	setUp := sync.OnceValue(handedOut.AwaitGuest)
	defer func() { err = cmp.Or(err, setUp()) }()
	record.StartedAt, record.EndAt, e.image = handedOut.At, handedOut.At.Add(timeout), handedOut.Image
	record.Notice = handedOut.Notice
	e.setImage(handedOut.Image)
	if can := c.node.Abilities(record.Profile.Tier); can.Unsafe || can.Remote && can.HostKernel {
		record.Notice = strings.TrimPrefix(record.Notice+"; it runs behind "+can.Boundary, "; ")
	}
	if e.recorder != nil {
		header.Image = e.image
		if err := e.recorder.Begin(header); err != nil {
			return true, err
		}
		if err := e.loan.save(); err != nil {
			return true, err
		}
		e.asked.Scrub = e.recorder.Secrets()
	}
	if record.Network, err = c.sealAsked(record.ID, e.asked); err != nil {
		return true, err
	}
	if from.request.Key != "" { // a repeat is answered from the row, so there must be none of a start that fails
		if err := cmp.Or(recorded(), setUp()); err != nil {
			return true, err
		}
	}
	return true, c.addRow(context.WithoutCancel(ctx), e)
}

// recordCreation returns what waits for the record. A worker's takes a commit, which overlaps the start
// where that runs nothing of the caller's. The entry's lock keeps callers out until its outcome is known.
func (c *Control) recordCreation(ctx context.Context, e *entry, from origin, details audit.Details) (recorded func() error, _ error) {
	event := eventOf(e.record, "sandbox.create", details)
	overlaps := c.isWorker() && from.capture == nil && from.template.Image.Path == "" && len(e.record.Mounts) == 0
	if overlaps {
		marks, _ := c.marksOf(ctx, e.record) // only a volume can fail it
		overlaps = marks == policy.Marks{}   // their record must come second
	}
	if !overlaps {
		return func() error { return nil }, c.record(event)
	}
	outcome := make(chan error, 1)
	go func() { outcome <- c.record(event) }()
	return sync.OnceValue(func() error { return <-outcome }), nil
}

func isOneShot(record store.Sandbox) bool { return record.Metadata[ChoiceOneShot] == "true" }
