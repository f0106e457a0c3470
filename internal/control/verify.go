package control

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/audit/sink"
	"github.com/caisson-sandbox/caisson/internal/fault"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/score"
)

// Verifier runs the probes on a server's deployment.
type Verifier func(context.Context, *policy.Policy, *Running, score.Request) (score.Report, error)

// Running is all that a verification gets of the server itself. None of it changes anything.
type Running struct {
	// Ports are those of its listeners.
	Ports     []uint16
	VerifyLog func(context.Context) (audit.Verdict, error)
	// AwaitSinks returns when the sinks have all that is in the log now, or else with an error when ctx ends.
	AwaitSinks func(context.Context) ([]sink.Status, error)
}

type verification struct {
	run  Verifier
	file string
	// running is held throughout one, which closing ends.
	running sync.Mutex
	closing context.Context
	cancel  context.CancelFunc
}

func (v *verification) open(config Config) {
	v.run, v.file = config.Verifier, filepath.Join(config.DataDir, "verify.json")
	v.closing, v.cancel = context.WithCancel(context.Background())
}

// close waits until one that is under way has cleaned up.
func (v *verification) close() {
	v.cancel()
	v.running.Lock()
	defer v.running.Unlock()
}

// mayVerify refuses in a cluster, whose score would be one worker's own word, on one host and on none of the fronts.
func (c *Control) mayVerify(by Principal, action string) error {
	err := c.requireOperator(by, action)
	if err == nil && c.isFront() {
		return fault.New(fault.Unsupported, "a cluster has no single score, since the probes examine one host: "+
			"run \"caisson verify --policy FILE\" in a worker's pod, and \"caisson audit verify\" against the cluster")
	}
	return err
}

// Verify scores this deployment. A report of all controls is kept as the latest.
func (c *Control) Verify(ctx context.Context, by Principal, request score.Request) (report score.Report, err error) {
	v := &c.verification
	if err := c.mayVerify(by, "verifying the deployment"); err != nil {
		return report, err
	}
	if v.run == nil {
		return report, fault.New(fault.Unsupported, "only a server can verify its deployment")
	}
	if !v.running.TryLock() {
		return report, fault.New(fault.Conflict, "a verification is under way: ask again when it has ended")
	}
	defer v.running.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(v.closing, cancel)()
	if err := c.record(by.event("verify.start", audit.Details{"profile": audit.Text(request.Profile), "tier": audit.Text(request.Tier)})); err != nil {
		return report, err
	}
	report, err = v.run(ctx, c.policy(), &Running{
		Ports:      c.dialer.OwnPorts(),
		VerifyLog:  func(ctx context.Context) (audit.Verdict, error) { return c.VerifyAudit(ctx, by, audit.Trust{}) },
		AwaitSinks: c.awaitSinks,
	}, request)
	if err != nil {
		if v.closing.Err() != nil {
			err = fault.New(fault.Unavailable, "the server is shutting down")
		}
		c.note(by.event("verify.end", audit.Details{"error": outcomeOf(err)}))
		return report, err
	}
	encoded, _ := json.Marshal(report) // it is plain data
	c.note(by.event("verify.end", audit.Details{
		"profile": report.Profile, "tier": report.Tier, "score": report.Score, "partial": report.Partial, "reportSHA256": fmt.Sprintf("%x", sha256.Sum256(encoded)),
	}))
	if !report.Partial {
		if err := renameio.WriteFile(v.file, encoded, 0o600, renameio.WithTempDir(filepath.Dir(v.file))); err != nil {
			c.log.Error("the verification's report cannot be stored", "error", err)
		}
	}
	return report, nil
}

func (c *Control) awaitSinks(ctx context.Context) ([]sink.Status, error) {
	err := c.AwaitSinks(ctx)
	return c.evidence.sinks.Statuses(), err
}

// LatestVerification returns the last report of all controls.
func (c *Control) LatestVerification(by Principal) (report score.Report, err error) {
	if err := c.mayVerify(by, "reading the deployment's score"); err != nil {
		return report, err
	}
	encoded, err := os.ReadFile(c.verification.file)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return report, fault.New(fault.NotFound, "this server has not been verified: \"caisson verify\" does that")
	case err != nil:
		return report, err
	case json.Unmarshal(encoded, &report) != nil || report.Version != score.Version:
		return score.Report{}, fault.New(fault.NotFound, "the stored report is damaged, or from a newer Caisson: \"caisson verify\" makes another")
	}
	report.Stale = report.Policy.Digest != c.policy().Digest
	return report, nil
}

// Inspect is for the process's own operator; no door offers it.
func (c *Control) Inspect(id string) (node.Inspection, error) { return c.node.Inspect(id) }
