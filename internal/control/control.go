// Package control decides who may do what, keeps the records, and audits.
//
// Every door calls these methods, so each check is made once. An action is
// recorded before it starts, and refused if it cannot be.
package control

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
	"github.com/caisson-sandbox/caisson/internal/template"
)

// Config is what control works with. The store and the recorder stay the caller's to close.
type Config struct {
	Policy *policy.Policy
	Store  *store.Store
	Audit  *audit.Recorder
	// Node describes the node to start. Its ID is taken from the store.
	Node node.Config
	Log  *slog.Logger
}

// Control is the core that the doors share.
type Control struct {
	policy *policy.Policy
	store  *store.Store
	audit  *audit.Recorder
	log    *slog.Logger

	node   *node.Node
	nodeID string
	epoch  int64
	// tokenKey derives sandboxes' tokens, so that none need be stored.
	tokenKey []byte

	// live holds an *entry for each sandbox that is starting or running.
	live sync.Map
	// endings counts sandboxes that have ended, to pace the removal of old records.
	endings atomic.Int64
}

// Open starts the node, and takes over the sandboxes of its last run.
func Open(ctx context.Context, config Config) (*Control, error) {
	c := &Control{policy: config.Policy, store: config.Store, audit: config.Audit, log: config.Log}
	var err error
	if c.nodeID, err = c.store.Setting(ctx, "node", randomHex(6)); err != nil {
		return nil, err
	}
	tokenKey, err := c.store.Setting(ctx, "token_key", randomHex(32))
	if err != nil {
		return nil, err
	}
	c.tokenKey = []byte(tokenKey)
	if c.epoch, err = c.store.NextEpoch(ctx, c.nodeID); err != nil {
		return nil, err
	}
	inherited, err := c.store.ClaimSandboxes(ctx, c.nodeID, c.epoch)
	if err != nil {
		return nil, err
	}

	config.Node.ID, config.Node.Log = c.nodeID, c.log
	if c.node, err = node.Open(config.Node, c.ended); err != nil {
		return nil, err
	}
	if config.Node.SuspendDir != "" {
		c.takeOver(inherited)
	}
	return c, nil
}

// Close stops the node. Calls in flight fail.
func (c *Control) Close() { c.node.Close() }

// Prewarm keeps a pool of each built-in template under the default profile.
func (c *Control) Prewarm() error {
	profile, err := c.policy.Resolve(policy.Request{})
	if err != nil {
		return err
	}
	for _, name := range template.Names() {
		c.node.Prewarm(name, profile)
	}
	return nil
}

// Stats returns the node's load.
func (c *Control) Stats() node.Stats { return c.node.Stats() }

func (c *Control) takeOver(inherited []store.Sandbox) {
	var wanted []store.Sandbox
	var ids []string
	for _, record := range inherited {
		c.live.Store(record.ID, &entry{record: record})
		if !time.Now().Before(record.EndAt) {
			c.ended(record.ID, node.End{Cause: node.OutOfTime, At: record.EndAt})
		} else if isOneShot(record) {
			c.ended(record.ID, node.End{Cause: node.Shutdown, At: time.Now()}) // the watchdog has ended it
		} else if err := c.policy.Permits(record.Profile); err != nil {
			c.log.Warn("a sandbox does not resume", "sandbox", record.ID, "reason", err)
			c.ended(record.ID, node.End{Cause: node.PolicyChange, At: time.Now()})
		} else {
			wanted, ids = append(wanted, record), append(ids, record.ID)
		}
	}
	c.node.Recover(ids)

	var resuming sync.WaitGroup
	slots := make(chan struct{}, runtime.NumCPU())
	for _, record := range wanted {
		slots <- struct{}{}
		resuming.Go(func() {
			defer func() { <-slots }()
			err := c.record(eventOf(record, "sandbox.resume", audit.Details{"epoch": c.epoch}))
			if err == nil {
				err = c.node.Resume(specOf(record), record.EndAt)
			}
			if err != nil {
				c.log.Error("a sandbox was lost", "sandbox", record.ID, "error", err)
				c.ended(record.ID, node.End{Cause: node.Lost, At: time.Now()})
			}
		})
	}
	resuming.Wait()
}

// record appends to the audit log. Its error refuses the action.
func (c *Control) record(event audit.Event) error {
	err := c.audit.Record(event)
	if err == nil {
		return nil
	}
	c.log.Error("the audit log cannot be written", "action", event.Action, "error", err)
	return errors.Join(fault.New(fault.Unavailable, "the audit log cannot be written, so no work is taken; the server's log says why"), err)
}

// note records what has already happened, or must go ahead regardless.
func (c *Control) note(event audit.Event) { _ = c.record(event) }

func eventOf(record store.Sandbox, action string, details audit.Details) audit.Event {
	return audit.Event{Action: action, Team: record.Team, Principal: record.Principal, Sandbox: record.ID, Details: details}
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
