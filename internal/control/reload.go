package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// Reloaded is what a reload of the policy has done.
type Reloaded struct {
	File     string `json:"file"`
	Digest   string `json:"digest"`
	Previous string `json:"previous"`
	// NeedRestart has the keys whose changes are not in force.
	NeedRestart []string `json:"needRestart,omitempty"`
	Warnings    []string `json:"warnings,omitempty"`
	// Affected has the sandboxes that lost something, or could not follow.
	Affected []Affected `json:"affected,omitempty"`
	// Workers are a cluster's.
	Workers []WorkerReloaded `json:"workers,omitempty"`
}

// WorkerReloaded has the digest of the policy that a worker has read, or else why it has not.
type WorkerReloaded struct {
	Name   string `json:"name"`
	Digest string `json:"digest,omitempty"`
	Error  string `json:"error,omitempty"`
	// Affected is listed with that of the others.
	Affected []Affected `json:"-"`
}

// ReloadEverywhere is ReloadPolicy, and on a front also has every worker read its own file. Other fronts follow theirs by themselves.
func (c *Control) ReloadEverywhere(ctx context.Context, by Principal) (Reloaded, error) {
	done, err := c.ReloadPolicy(by)
	if err != nil || !c.isFront() {
		return done, err
	}
	done.Workers = c.workers.Reload(ctx, by)
	for _, w := range done.Workers {
		if done.Affected = append(done.Affected, w.Affected...); w.Error != "" {
			done.Warnings = append(done.Warnings, fmt.Sprintf("worker %s has not reloaded: %s", w.Name, w.Error))
		} else if w.Digest != done.Digest {
			done.Warnings = append(done.Warnings, fmt.Sprintf("worker %s has another file (%s), and reloads by itself when that changes", w.Name, w.Digest))
		}
	}
	return done, nil
}

// Affected is a sandbox, and what has become of it.
type Affected struct {
	Sandbox string `json:"sandbox"`
	Outcome string `json:"outcome"`
}

// ReloadPolicy reads the policy's file again. After an error the old policy is still in force.
func (c *Control) ReloadPolicy(by Principal) (Reloaded, error) {
	if err := c.requireOperator(by, "reloading the policy"); err != nil {
		return Reloaded{}, err
	}
	if !c.operating.start() {
		return Reloaded{}, errStopping
	}
	defer c.operating.done()
	c.reloading.Lock()
	defer c.reloading.Unlock()
	done, err := c.replacePolicy(by)
	if err != nil {
		c.note(by.event("policy.reload_failed", audit.Details{"error": outcomeOf(err)}))
		c.log.Error("the policy was not reloaded", "error", err)
		return Reloaded{}, err
	}
	for _, found := range c.alerts.watches.Range {
		if w := found.(*watch); w.entry == nil {
			_, settings := c.policy().AlertsOf(w.profile)
			w.current.Store(&settings)
		}
	}
	if !c.isWorker() {
		c.reviewSessions(context.Background())
	}
	c.trimOutput()
	done.Affected = c.forEachLive(c.followPolicy)
	if err := c.Prewarm(); err != nil {
		done.Warnings = append(done.Warnings, "the pools stay as they were: "+outcomeOf(err))
	}
	c.log.Info("reloaded the policy", "file", done.File, "digest", done.Digest, "sandboxes_affected", len(done.Affected))
	if done.NeedRestart != nil {
		c.log.Warn("some changes to the policy are not in force until a restart", "keys", done.NeedRestart)
	}
	return done, nil
}

func (c *Control) replacePolicy(by Principal) (Reloaded, error) {
	running := c.policy()
	if running.File == "" {
		return Reloaded{}, fault.New(fault.Conflict, "the server has the built-in policy, and no file to read again: restart it with --policy")
	}
	var needRestart []string
	next, err := policy.Load(running.File)
	if err == nil {
		next, needRestart, err = next.Replacing(running)
	}
	if err == nil && cmp.Or(next.Approvals.Webhook, next.Alerts.Webhook) != "" && !c.isWorker() {
		_, err = c.webhookKey()
	}
	if err != nil {
		return Reloaded{}, fault.New(fault.Invalid, "the old policy stays in force: %v", err)
	}
	event := by.event("policy.reload", audit.Details{"file": next.File, "previous": running.Digest, "needRestart": needRestart})
	event.Policy = next.Digest
	if err := c.record(event); err != nil {
		return Reloaded{}, err
	}
	c.inForce.Store(next)
	c.reloaded.Store(true)
	c.keepLastPolicy()
	return Reloaded{File: next.File, Digest: next.Digest, Previous: running.Digest, NeedRestart: needRestart, Warnings: next.Warnings()}, nil
}

// forEachLive gives each sandbox's turn to work, a few at a time, and gathers the outcomes that are not empty.
func (c *Control) forEachLive(work func(*entry) string) (affected []Affected) {
	var mu sync.Mutex
	var working errgroup.Group
	working.SetLimit(4 * runtime.NumCPU()) // most only wait for a turn
	for _, found := range c.live.Range {
		working.Go(func() error {
			e := found.(*entry)
			e.turn.Lock()
			defer e.turn.Unlock()
			record := e.read() // which waits until it has started
			if _, live := c.live.Load(record.ID); !live || record.State == store.Ended {
				return nil
			}
			if outcome := work(e); outcome != "" {
				mu.Lock()
				defer mu.Unlock()
				affected = append(affected, Affected{record.ID, outcome})
			}
			return nil
		})
	}
	_ = working.Wait() // none fails
	slices.SortFunc(affected, func(a, b Affected) int { return cmp.Compare(a.Sandbox, b.Sandbox) })
	return affected
}

// followPolicy brings a sandbox under the policy in force, and says what it has lost. It needs the turn.
func (c *Control) followPolicy(e *entry) (outcome string) {
	e.mu.Lock()
	c.setProfile(e, c.policy().Running(e.record.Profile))
	outcome, err := c.followNetwork(e)
	record := e.record
	e.mu.Unlock()
	if record.State == store.Running {
		c.watchUntil(record.ID, record.EndAt)
		if err = cmp.Or(c.policy().Permits(record.Profile), err); err != nil {
			outcome = c.stopForPolicy(e, err)
		}
	}
	if outcome == "" && e.ownEgress {
		outcome = "it runs an MCP server, which keeps its rules until its client connects again"
	}
	if outcome != "" {
		c.note(eventOf(record, "sandbox.notice", audit.Details{"notice": "after a reload of the policy, " + outcome}))
	}
	return outcome
}

// setProfile needs the entry's lock.
func (c *Control) setProfile(e *entry, next policy.Profile) {
	was := e.record.Profile
	if e.ownEgress {
		next.Egress, next.Limits, next.HibernateAfter = was.Egress, was.Limits, was.HibernateAfter
	}
	e.record.Profile = next
	e.guard.Store(&next.Guard)
	if w := c.watchOf(e.record.ID); w != nil {
		w.follow(e.record)
	}
	if next.AwaitSink && !was.AwaitSink && !e.record.StartedAt.IsZero() { // else its launch sees to it
		c.expectDelivery(e.record)
	}
}

// followNetwork starts from what was last asked, so that a policy which allows a host again gives it back.
// It needs the entry's lock.
func (c *Control) followNetwork(e *entry) (outcome string, _ error) {
	marks, err := c.marksOf(context.Background(), e.record)
	if err == nil {
		err = c.mark(e, e.record, marks)
	}
	stored, unsealing := c.openAsked(e.record)
	if err = errors.Join(err, unsealing); err != nil {
		return "", err
	}
	request := stored.Network
	network, refusal := c.resolveNetwork(e, request)
	if refusal != nil {
		outcome = "it has lost hosts that it asked for: " + outcomeOf(refusal)
		request.AllowOut = slices.DeleteFunc(request.AllowOut, func(host string) bool {
			_, err := c.resolveNetwork(e, policy.NetworkRequest{AllowOut: []string{host}, Operator: request.Operator})
			return err != nil
		})
		network, refusal = c.resolveNetwork(e, request)
	}
	if refusal != nil { // such as its proxy, which its traffic must not go round
		outcome = "it has no network: " + outcomeOf(refusal)
		request = policy.NetworkRequest{NoInternet: true, Inbound: request.Inbound}
		if network, err = c.resolveNetwork(e, request); err != nil {
			return "", err
		}
	}
	if e.asked.Network = request; e.record.State == store.Running {
		_ = c.node.SetNetwork(e.record.ID, network) // it may have ended
	}
	return outcome, nil
}

// stopForPolicy keeps the state of a sandbox that may not run on, if it can. It needs the turn.
func (c *Control) stopForPolicy(e *entry, reason error) string {
	if c.pauseFor(e, string(node.PolicyChange), "a reload of the policy paused it: "+outcomeOf(reason)) == nil {
		return "it is paused: " + outcomeOf(reason)
	}
	_ = c.node.End(e.record.ID, node.PolicyChange) // it may have ended by itself
	return "it has ended, since it cannot be paused: " + outcomeOf(reason)
}

// pauseFor pauses a sandbox unasked, with a notice for its owner. It needs the turn.
func (c *Control) pauseFor(e *entry, cause, notice string) error {
	record := e.read()
	if isOneShot(record) {
		return errOneShot
	}
	c.note(eventOf(record, "sandbox.pause", audit.Details{"memory": true, "cause": cause}))
	err := c.pause(e, false)
	if fault.Is(err, fault.Conflict) {
		notice += "; only its files are kept: " + outcomeOf(err)
		err = c.pause(e, true)
	}
	if err != nil {
		return err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record.Notice = notice
	_ = c.records.SetState(context.Background(), e.record) // this run still shows the notice
	return nil
}
