package control

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/audit/sink"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/store"
)

// sinkPatience is how long a process that is ending waits for its sinks.
const sinkPatience = 3 * time.Second

// AuditKey names the key that signs the audit log.
const AuditKey = "audit"

// RetentionOf returns how much of the audit log a policy keeps.
func RetentionOf(p *policy.Policy) audit.Retention {
	return audit.Retention{Age: p.Audit.Retention, Size: int64(p.Audit.MaxSize)}
}

// evidence is what control keeps for the audit log's sake.
type evidence struct {
	// sinks is empty if elsewhere, which is Config.AwaitSinks, is set.
	sinks     *sink.Set
	elsewhere func(context.Context) error
	// shared is the log, on a front.
	shared *audit.Postgres
	// mayPrune is false while another process's policy governs the log.
	mayPrune func() bool
	// own has, as keys, Caisson's tokens that are in use. customKey is an agent key of the operator's choosing.
	own       sync.Map
	customKey customKey
	// deliveries holds a *delivery for each sandbox whose end must reach the sinks before any caller.
	deliveries sync.Map

	closing    context.Context
	close      context.CancelFunc
	background sync.WaitGroup
}

func (c *Control) openAudit(ctx context.Context, config Config) (err error) {
	v := &c.evidence
	network := sink.Network{HTTP: sync.OnceValue(c.dialer.OperatorClient), TLS: c.dialer.TLSConfig}
	sinks := c.policy().Audit.Sinks
	if v.elsewhere = config.AwaitSinks; v.elsewhere != nil {
		sinks = nil
	}
	if v.sinks, err = sink.Start(c.audit, sinks, network, c.log); err != nil {
		return err
	}
	v.closing, v.close = context.WithCancel(context.Background())
	if v.elsewhere != nil {
		v.mayPrune = func() bool { return false }
		return nil
	}
	if c.isFront() {
		v.shared = c.audit.(*audit.Postgres)
	}
	isServer := c.isFront() || config.Node != nil && config.Node.SnapshotDir != ""
	v.mayPrune = func() bool { return isServer || config.HasServer == nil || !config.HasServer() }
	if isServer || c.policy().File != "" {
		c.notePolicy(isServer)
	}
	if isServer {
		if !c.isFront() {
			c.findUndelivered(ctx)
		}
		v.background.Go(c.tendAudit)
	}
	return nil
}

// notePolicy records a change against the last server's policy. A one-shot run's is only its own.
func (c *Control) notePolicy(isServer bool) {
	var profiles []string
	for _, profile := range c.policy().Profiles() {
		profiles = append(profiles, profile.Name)
	}
	c.note(audit.Event{Action: "policy.load", Details: audit.Details{
		"file": c.policy().File, "server": isServer, "profiles": profiles, "sinks": len(c.policy().Audit.Sinks),
	}})
	if !isServer {
		return
	}
	previous, err := c.audit.LastPolicy()
	if err != nil || previous == c.policy().Digest {
		return
	}
	if previous != "" && c.record(audit.Event{Action: "policy.change", Details: audit.Details{"previous": previous}}) != nil {
		return // the next start records it
	}
	c.keepLastPolicy()
}

func (c *Control) keepLastPolicy() {
	_ = c.audit.KeepLastPolicy(c.policy().Digest) // at worst it is recorded twice
}

// tendAudit seals what killed processes and an older Caisson have left, and prunes.
func (c *Control) tendAudit() {
	keep, ctx := RetentionOf(c.policy()), c.evidence.closing
	pruneEvery := time.Minute
	if keep.Age != 0 {
		pruneEvery = min(pruneEvery, keep.Age/4)
	}
	var pruned time.Time
	var prunedAt int64
	var failure string
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		checkpoint, err := c.audit.Seal(ctx)
		if err == nil && c.isFront() {
			err = c.releaseDelivered(ctx, endGrace)
		}
		// A record takes some hundred bytes, so this many are at most a fraction of a segment.
		if grown := keep.Size != 0 && checkpoint.Size-prunedAt > keep.SegmentSize()>>10; err == nil && (grown || time.Since(pruned) >= pruneEvery) {
			pruned, prunedAt, err = time.Now(), checkpoint.Size, c.prune(ctx)
		}
		if err == nil {
			failure = ""
		} else if ctx.Err() == nil && err.Error() != failure {
			failure = err.Error()
			c.log.Error("the audit log cannot be sealed or pruned", "error", err)
		}
	}
}

func (c *Control) prune(ctx context.Context) error {
	keep := RetentionOf(c.policy())
	if keep == (audit.Retention{}) || !c.evidence.mayPrune() {
		return nil
	}
	return c.audit.Prune(ctx, keep, c.evidence.sinks.Delivered())
}

// CloseAudit gives the sinks a last chance. Call it after all that records.
func (c *Control) CloseAudit() {
	v := &c.evidence
	if v.sinks == nil {
		return
	}
	v.close()
	v.background.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), sinkPatience)
	defer cancel()
	if err := c.prune(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		c.log.Warn("the audit log cannot be pruned", "error", err)
	}
	if err := v.sinks.Close(ctx); err != nil {
		c.log.Warn(err.Error())
	}
}

// complete ties an event to the policy and to its sandbox's image, and takes the secrets out of it.
func (c *Control) complete(event audit.Event) audit.Event {
	event.Policy = cmp.Or(event.Policy, c.policy().Digest)
	if found, live := c.live.Load(event.Sandbox); live {
		// Without the entry's lock, which the event's source may hold.
		e := found.(*entry)
		known := cmp.Or(e.provenance.Load(), new(store.Provenance))
		if event.Image = known.Image; event.Key == "" && event.Principal == e.record.Principal {
			event.Key = known.KeyID
		}
	}
	if len(event.Details) > 0 {
		event.Details = c.auditMask(event.Team).Scrub(event.Details)
	}
	return event
}

// setImage keeps the earlier digest if given none. It needs the entry's lock, or an entry that none other has yet.
func (e *entry) setImage(hexDigest string) {
	if hexDigest = strings.TrimPrefix(hexDigest, "sha256:"); len(hexDigest) == 64 { // the wasm tier has none
		e.record.Provenance.Image = "sha256:" + hexDigest
	}
	e.provenance.Store(new(e.record.Provenance))
}
