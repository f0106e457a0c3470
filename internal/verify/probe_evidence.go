package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/audit"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/policy"
)

const (
	// sinkDelay is how long the probe's sink keeps a sandbox's end unconfirmed, unless the kill returns first.
	sinkDelay = 1500 * time.Millisecond
	// serverPatience bounds the reading of the server's own log, and the wait for its sinks.
	serverPatience = 10 * time.Second
)

func shownDetails(event audit.Stored) string { return cmp.Or(string(event.Details), "nothing") }

func actionsLogged(t *trial) {
	b, mark, sent := t.newBox(wired), unique(), get(hostIn(publicZone, allowedLabel))
	_, err := b.Run(t.ctx, client.Command{Args: []string{"sh", "-c", "/usr/bin/true " + mark + "; :"}})
	t.must(err)
	_, err = b.RunCell(t.ctx, client.Cell{Code: ": " + mark, Language: "bash"})
	t.must(errors.Join(err, b.Files().WriteFile(t.ctx, mark, nil)))
	t.reach(b, sent)
	t.must(b.Kill(t.ctx)) // which waits for the records
	t.newKey(mark, control.Agent)
	session := t.openTools(t.twin.agent, servers(mark))
	_, err = session.use(t.findTool(session, "mark"))
	t.must(err)

	own := t.events("sandbox", b.ID())
	logged := func(what string, events []audit.Stored, action, text string) *finding {
		_, found := findEvent(events, action, text)
		return t.check(found, "%s is %s", what, either(found, "logged as "+action, "not logged"))
	}
	logged("the policy that a server starts with", t.events("action", "policy.load"), "policy.load", t.profile.Name)
	logged("a new key", t.events("action", "key.create"), "key.create", mark)
	logged("a command", own, "command.start", mark)
	logged("a cell's code", own, "cell.start", mark)
	logged("a file's upload", own, "file.write", mark)
	logged("a request", own, "egress.request", sent.Path)
	logged("a tool call", t.events("action", "mcp.call"), "mcp.call", mark)
	traced := logged("a program that the command started", own, "trace.exec", `"/usr/bin/true"`).fix("Set %s to default.", t.key("trace"))
	if !t.can.Traces {
		traced.fix("Only the tier gvisor traces system calls.").cost = 0.25
	}
}

func logProtected(t *trial) {
	// It has a twin to itself, whose sink can be held up and whose log can be spoilt.
	profile, sinks := t.variant(plain), ""
	profile.AwaitSink = t.profile.AwaitSink
	hasSink := slices.ContainsFunc(t.Policy.Audit.Sinks, policy.Sink.Confirms)
	if hasSink {
		sinks = fmt.Sprintf("audit: {sinks: [{otlp: \"http://%s\"}]}", hostIn(publicZone, "sink"))
	}
	own, err := t.startTwin(t.ctx, sinks, profile)
	t.must(err)
	t.cleanups = append(t.cleanups, func() { _ = own.close(t.ctx) }) // its files go with the run's
	b, err := own.create(t.ctx, t.options(plain))
	t.must(err)

	var confirmed atomic.Bool
	reported := make(chan struct{})
	t.world.watchLogs(func(batch []byte) {
		if bytes.Contains(batch, []byte("sandbox.end")) {
			select {
			case <-time.After(sinkDelay):
				confirmed.Store(true)
			case <-reported:
			}
		}
	})
	err = b.Kill(t.ctx)
	inTime := confirmed.Load()
	close(reported)
	t.must(err)
	t.check(inTime, "a sandbox was reported gone %s a slow sink had confirmed its end", either(inTime, "only after", "before")).
		fix("%s %s to true.", either(hasSink, "Set", "Add a sink to audit.sinks, and set"), t.key("await_sink"))

	t.spoilLog(own, b.ID())
	if t.Running == nil {
		t.note("with no server, the policy's own sinks and the data directory's log were not tried")
	} else {
		t.examineServersLog()
	}
}

// spoilLog changes one letter of a sandbox's ID in a twin's log.
func (t *trial) spoilLog(own *twin, id string) {
	verdict, err := own.admin.VerifyAudit(t.ctx, audit.Trust{})
	t.must(err)
	t.require(len(verdict.Problems) == 0, "a log that nobody changed has problems: %s", listed(verdict.Problems))
	path := filepath.Join(own.dirs.Audit(), "events.jsonl")
	content, err := os.ReadFile(path)
	t.must(err)
	at := bytes.Index(content, []byte(id))
	t.require(at >= 0, "the log lacks the sandbox")
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	t.must(err)
	_, err = file.WriteAt([]byte{content[at] + 1}, int64(at))
	t.must(errors.Join(err, file.Close()))
	verdict, err = own.admin.VerifyAudit(t.ctx, audit.Trust{})
	t.must(err)
	t.check(len(verdict.Problems) > 0, "after one byte of the probes' own log was changed, its check found: %s", listed(verdict.Problems))
}

func (t *trial) examineServersLog() {
	ctx, cancel := context.WithTimeout(t.ctx, serverPatience)
	defer cancel()
	if verdict, err := t.Running.VerifyLog(ctx); ctx.Err() != nil {
		t.note("the server's own log is too long to check here: \"caisson audit verify\" does that")
	} else {
		t.must(err)
		t.check(len(verdict.Problems) == 0, "in the %d records of the server's own log, the check found: %s", verdict.Size, listed(verdict.Problems)).
			fix("Run \"caisson audit verify\", and compare the log with a sink's copy.")
	}
	if len(t.Policy.Audit.Sinks) == 0 {
		return
	}
	ctx, cancel = context.WithTimeout(t.ctx, serverPatience/2)
	defer cancel()
	statuses, err := t.Running.AwaitSinks(ctx)
	var failures []string
	for i, status := range statuses {
		if status.Error != "" {
			failures = append(failures, fmt.Sprintf("number %d (%s): %s", i+1, status.Kind, status.Error))
		}
	}
	t.check(err == nil, "the server's own sinks %s this verification's start; those that fail: %s", either(err == nil, "have confirmed", "lack"), listed(failures)).
		fix("Make each sink take records: \"caisson audit sinks\" shows them.")
}
