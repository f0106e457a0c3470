package cli

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/wire"
)

// outcome is how a task ended. Its JSON is that of run --json.
type outcome struct {
	Status int `json:"exit_code"`
	// Limit is the limit that ended the code, and Reason says so in words.
	Limit  wire.Limit `json:"limit,omitempty"`
	Reason string     `json:"reason,omitempty"`
	// Error is set when Caisson failed or refused, rather than the code.
	Error string `json:"error,omitempty"`
	// Denials are what the code was refused on the network.
	Denials []policy.Denial `json:"denials,omitempty"`
	// MissingCalls are the system calls that failed code made, and that gVisor lacks.
	MissingCalls []string `json:"missing_calls,omitempty"`
	Sandbox      string   `json:"sandbox,omitempty"`
}

func failure(err error) outcome { return outcome{Status: statusRefused, Error: err.Error()} }

func limited(limit wire.Limit, reason string, otherwise int) outcome {
	switch limit {
	case wire.LimitTime:
		otherwise = statusTimeout
	case wire.LimitMemory:
		otherwise = statusMemory
	}
	return outcome{Status: otherwise, Limit: limit, Reason: reason}
}

func (t *task) conclude(end *e2b.ProcessEnd, err error) outcome {
	o := t.ending(end, err)
	if o.Denials, o.MissingCalls = t.denials, t.missing; t.sandbox != nil {
		o.Sandbox = t.sandbox.SandboxID
	}
	return o
}

func (t *task) ending(end *e2b.ProcessEnd, err error) outcome {
	if err == nil {
		if end.Signal != 0 {
			return limited(end.Limit, end.Reason, statusSignal+end.Signal)
		}
		return limited(end.Limit, end.Reason, end.ExitCode)
	}
	if number, ok := errors.AsType[signalled](errors.Join(context.Cause(t.ctx), err)); ok {
		return outcome{Status: statusSignal + int(number)}
	}
	if refusal, ok := errors.AsType[*apiclient.Error](err); ok && refusal.Code == "deadline_exceeded" {
		return limited(wire.LimitTime, "it reached its timeout", 0)
	}
	if t.sandbox != nil {
		ctx, cancel := cleanupContext()
		defer cancel()
		if record, _ := t.client.Describe(ctx, t.sandbox.SandboxID); record.Limit != "" {
			return limited(record.Limit, record.Reason, statusSignal+int(unix.SIGKILL))
		}
	}
	return failure(err)
}

// blameAlert is for a task whose sandbox had gone before it was killed. Code may end ahead of the alert that it set off.
func (t *task) blameAlert(o outcome) outcome {
	ctx, cancel := cleanupContext()
	defer cancel()
	if record, _ := t.client.Describe(ctx, t.sandbox.SandboxID); record.Cause == node.Alerted {
		o.Status, o.Limit, o.Reason, o.Error = statusSignal+int(unix.SIGKILL), "", record.Reason, ""
	}
	return o
}

// report tells the user what the guest's own output cannot, and returns the exit status.
func (o outcome) report() error {
	lacksRule := false
	for _, denial := range o.Denials {
		warn("network: %s", strings.TrimSpace(denial.Error()))
		lacksRule = lacksRule || strings.HasSuffix(denial.Rule, ".egress.allow")
	}
	if lacksRule {
		warn("caisson run takes --allow HOST and --allow-packages, and \"caisson policy suggest %s\" drafts rules", o.Sandbox)
	}
	if o.MissingCalls != nil {
		warn("%s", e2b.ExplainMissing(o.MissingCalls))
	}
	if o.Reason != "" {
		warn("the code failed: %s", o.Reason)
	}
	if o.Error != "" {
		warn("%s", o.Error)
	}
	return exitStatus(o.Status)
}
