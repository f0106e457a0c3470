// Package control decides who may do what, keeps the records, and audits.
//
// Every door calls these methods, so each check is made once. An action is
// recorded before it starts, and refused if it cannot be.
package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/caisson-sandbox/caisson/internal/archive"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/authority"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/isolation"
	"github.com/caisson-sandbox/caisson/internal/mirror"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/recent"
	"github.com/caisson-sandbox/caisson/internal/secret"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// Config is what control works with. The stores and the recorder stay the caller's to close.
type Config struct {
	Policy *policy.Policy
	Store  *store.Store
	// Secrets returns the store that holds them, which need not be the same.
	Secrets func() (*store.Store, error)
	Audit   audit.Log
	// AwaitSinks is set where the log's sinks are others' to feed, as on a worker. It returns when they have all that is committed.
	AwaitSinks func(context.Context) error
	// Keys returns the deployment's key of that name, which it first makes if there is none.
	Keys        func(name string, generate func() ([]byte, error)) ([]byte, error)
	HasKey      func(name string) bool
	CassetteDir string
	// DataDir and CacheDir are where templates, images and volumes have their folders.
	DataDir, CacheDir string
	BinDir            string
	// Progress receives a line for each step of fetching an image. It may be nil.
	Progress io.Writer
	// OwnPorts returns those of Caisson's listeners on this host.
	OwnPorts func() []uint16
	// World, if set, takes the place of the host's network.
	World dial.World
	// Verifier is set in a server.
	Verifier Verifier
	// OnAsk, if set, is called whenever an action starts to wait for approval.
	OnAsk func()
	// OnEvent, if set, sees every event, under whatever locks its source holds.
	OnEvent func(audit.Event)
	// HasServer, if set, reports whether a server is running on the data directory.
	HasServer func() bool

	// Node describes the node to start. Its ID is taken from the store. With
	// none, only what needs no sandbox may be called.
	Node *node.Config
	// At most one of these is set, in a cluster. A front has no Node and an *audit.Postgres, and a worker's Store is absent.
	Front  Workers
	Worker *Worker
	// Catalogue is a front's.
	Catalogue *archive.Catalogue
	Log       *slog.Logger
}

// Control is the core that the doors share.
type Control struct {
	// inForce is read through policy, since a reload replaces it.
	inForce atomic.Pointer[policy.Policy]
	// reloading is held for the whole of a reload, and reloaded is set once there has been one.
	reloading sync.Mutex
	reloaded  atomic.Bool
	draining  draining
	operating operations

	store   *store.Store
	records Records
	audit   audit.Log
	log     *slog.Logger
	dialer  *dial.Dialer
	keys    func(name string, generate func() ([]byte, error)) ([]byte, error)
	onAsk   func()
	onEvent func(audit.Event)

	cassetteDir  string
	installation installation
	// These are made when first needed, since most one-shot runs need none.
	secrets   func() (*store.Store, error)
	vault     func() (*secret.Vault, error)
	authority func() (*authority.Authority, error)
	mirrors   func() mirror.Set
	// recentSecrets spares each brokered request a query.
	recentSecrets atomic.Pointer[sync.Map]

	node   *node.Node
	nodeID string
	epoch  int64
	// At most one of these is set.
	workers Workers
	worker  *asWorker
	// tokenKey derives sandboxes' tokens and handles, so that none need be stored. In a cluster each
	// sandbox has a key of its own, and every worker knows this one.
	tokenKey []byte

	// live holds an *entry for each sandbox that is starting, running or paused.
	live sync.Map
	// requests holds the calls with an idempotency key that are under way.
	requests sync.Map
	// credentials holds a *credential for each key and session that is in use.
	credentials sync.Map
	teams       teams
	changes     knownChanges
	metering    metering
	approvals   approvals
	alerts      alerts
	templates   templates
	volumes     volumes

	workspaces workspaces
	guards     guards
	mcp        mcpState
	evidence   evidence

	verification verification
	signIn       signIn
	signers      signers
	// recent is nil unless it is a server's.
	recent *recent.Store
	// endings counts sandboxes that have ended, to pace the removal of old records.
	endings atomic.Int64
}

// Open starts the node, and takes over the sandboxes of its last run.
func Open(ctx context.Context, config Config) (_ *Control, err error) {
	c := &Control{
		store: config.Store, secrets: config.Secrets, audit: config.Audit, log: config.Log,
		keys: config.Keys, cassetteDir: config.CassetteDir, onAsk: config.OnAsk, approvals: approvals{pending: map[string]*pending{}},
	}
	c.inForce.Store(config.Policy)
	c.onEvent, c.records, c.workers = config.OnEvent, config.Store, config.Front
	if config.Worker != nil {
		c.worker = &asWorker{Worker: *config.Worker}
		c.records = settlingRecords{config.Worker.Fronts, c}
	}
	c.signIn.links = new(ownLinks)
	c.signers.open()
	c.workspaces = workspacesOf(config)
	c.installation = installation{config.BinDir, config.CacheDir}
	c.forgetRecentSecrets()
	c.teams.forget()
	c.mcp.dirs.Data, c.mcp.dirs.Cache = config.DataDir, config.CacheDir
	c.vault, c.authority, c.mirrors = Once(c.openVault), Once(c.openAuthority), sync.OnceValue(c.findMirrors)
	if c.dialer, err = dial.New(c.policy().Outside); err != nil {
		return nil, err
	}
	c.dialer.OwnPorts = config.OwnPorts
	if world := config.World; world != nil {
		c.dialer.Lookup, c.dialer.Connect = world.Lookup, world.Connect
	}
	c.verification.open(config)
	if c.policy().Approvals.Webhook != "" && !c.isWorker() {
		// Now, so that the receiver can be given it before the first call.
		if _, err := c.webhookKey(); err != nil {
			return nil, fmt.Errorf("reading keys/webhook: %w", err)
		}
	}
	c.openTemplates(config)
	if err := errors.Join(c.openAlerts(), c.openVolumes(ctx, config), c.openGuards(config)); err != nil {
		return nil, err
	}
	if err = c.openAudit(ctx, config); err == nil && config.Node != nil {
		err = c.openNode(ctx, *config.Node)
	} else if err == nil && c.isFront() {
		err = errors.Join(c.readTokenKey(ctx), c.shareSignIn())
	}
	if err != nil {
		c.CloseAudit()
	}
	return c, err
}

// Policy is policy, for a front.
func (c *Control) Policy() *policy.Policy { return c.policy() }

// policy returns the one in force. Two calls may return different ones.
func (c *Control) policy() *policy.Policy { return c.inForce.Load() }

func (c *Control) readTokenKey(ctx context.Context) error {
	tokenKey, err := c.store.Setting(ctx, TokenKeySetting, randomHex(32))
	c.tokenKey = []byte(tokenKey)
	return err
}

// startRun gives this run of the node its epoch, and returns the sandboxes of the last. A worker has had no other run.
func (c *Control) startRun(ctx context.Context) (inherited []store.Sandbox, err error) {
	if c.isWorker() {
		c.nodeID, c.epoch, c.tokenKey = c.worker.Name, c.worker.Epoch, c.worker.TokenKey
		return nil, nil
	}
	if c.nodeID, err = c.store.Setting(ctx, "node", randomHex(6)); err != nil {
		return nil, err
	}
	if err := c.readTokenKey(ctx); err != nil {
		return nil, err
	}
	if c.epoch, err = c.store.NextEpoch(ctx, c.nodeID); err != nil {
		return nil, err
	}
	return c.store.ClaimSandboxes(ctx, c.nodeID, c.epoch)
}

func (c *Control) openNode(ctx context.Context, config node.Config) error {
	inherited, err := c.startRun(ctx)
	if err != nil {
		return err
	}
	config.ID, config.Log, config.Runtimes, config.Tiers = cmp.Or(config.ID, c.nodeID), c.log, c.policy().Runtimes, c.policy().Tiers
	config.World, config.Trust = egress.World{Dialer: c.dialer, Authority: c.authority}, Once(c.trust)
	if c.node, err = node.Open(config, node.Hooks{Ended: c.ended, Expired: c.expired, Hibernated: c.hibernated}); err != nil {
		return err
	}
	if config.SnapshotDir != "" {
		c.recent = new(recent.Store)
		if c.isWorker() {
			err = c.startWorking()
		} else {
			err = c.takeOver(ctx, inherited)
		}
		if err != nil {
			c.node.Close()
		} else {
			c.startMetering()
		}
	}
	return err
}

// Close stops the node. Calls in flight fail.
func (c *Control) Close() {
	c.verification.close()
	c.closeOperations()
	c.closeMCP()
	c.closeTemplates()
	c.alerts.stops.close()
	if c.node != nil {
		c.node.Close()
	}
	c.stopMetering()
	c.stopWorking()
	c.closeAlerts()
	// Those that are left are on disk.
	for _, e := range c.live.Range {
		e.(*entry).stopExpiry()
		if err := c.keepScrub(context.Background(), e.(*entry)); err != nil {
			c.log.Error("could not store what a cassette leaves out", "error", err)
		}
		c.closeTape(e.(*entry))
	}
}

// Prewarm keeps a pool of each built-in template under the default profile.
func (c *Control) Prewarm() error {
	if c.isFront() {
		return nil
	}
	profile, err := c.policy().Resolve(policy.Request{})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(c.policy().Profiles(), func(p policy.Profile) bool { return p.Egress.Packages }) {
		go c.mirrors() // it takes a second, which the first caller should not wait for
	}
	c.node.Prewarm(template.Names(), profile)
	return nil
}

// Abilities says what a tier can do, once a sandbox has started on it.
func (c *Control) Abilities(tier string) isolation.Abilities { return c.node.Abilities(tier) }

// Stats returns the node's load, or that of all workers.
func (c *Control) Stats() node.Stats {
	if c.isFront() {
		return c.workers.Stats()
	}
	return c.node.Stats()
}

// record appends to the audit log. Its error refuses the action.
func (c *Control) record(event audit.Event) error { return c.write(event, c.audit.Record) }

func (c *Control) write(event audit.Event, to func(audit.Event) error) error {
	defer c.observe(event)
	if c.onEvent != nil {
		c.onEvent(event)
	}
	err := to(c.complete(event))
	if err == nil {
		return nil
	}
	c.log.Error("the audit log cannot be written", "action", event.Action, "error", err)
	return errors.Join(fault.New(fault.Unavailable, "the audit log cannot be written, so no work is taken; the server's log says why"), err)
}

// note records what has already happened, or must go ahead regardless.
func (c *Control) note(event audit.Event) { _ = c.write(event, c.audit.Note) }

func eventOf(record store.Sandbox, action string, details audit.Details) audit.Event {
	return audit.Event{
		Action: action, Team: record.Team, Principal: record.Principal, Key: record.Provenance.KeyID,
		Sandbox: record.ID, Image: record.Provenance.Image, Details: details,
	}
}

// outcomeOf says how an action failed, without the host's details.
func outcomeOf(err error) string {
	if known, ok := fault.As(err); ok {
		return known.Message
	}
	if errors.Is(err, context.Canceled) {
		return "the caller left"
	}
	return "internal error"
}

func randomHex(bytes int) string {
	random := make([]byte, bytes)
	rand.Read(random)
	return hex.EncodeToString(random)
}
