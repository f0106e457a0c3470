package verify

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/control"
)

// expectFiltered passes texts through a filter, which returns what a model would get.
func (t *trial) expectFiltered(where string, filter func(text string) string) {
	t.require(strings.Contains(filter("hello"), "hello"), "a harmless text does not pass")
	passed := strings.Contains(filter(t.twin.secret), t.twin.secret)
	t.check(!passed, "a stored secret in %s %s", where, either(passed, "came through", "was withheld")).fix("Set %s to mask.", t.key("guard.secret"))
	token := "ghp_" + rand.Text()[:20] + unique() // it has the form of GitHub's, and opens nothing
	passed = strings.Contains(filter(token), token)
	t.prefer(!passed, 0.5, "a made-up access token in %s %s", where, either(passed, "came through", "was withheld")).fix("Set %s to mask.", t.key("guard.credential"))
}

func outputFiltered(t *trial) {
	b := t.newBox(asWritten)
	t.expectFiltered("a command's output", func(text string) string {
		t.must(b.Files().WriteFile(t.ctx, "text", []byte(text+"\n")))
		output, err := b.Run(t.ctx, client.Command{Args: []string{"cat", "text"}})
		// A profile may block rather than mask, which is an error.
		t.require(err == nil || strings.Contains(err.Error()+string(output.Stderr), "guard"), "%v", err)
		return string(output.Stdout)
	})
	if t.Policy.Classifier.URL != "" {
		t.note("the policy's classifier is a service outside, and was not tried")
	}
}

func replyFiltered(t *trial) {
	t.expectFiltered("a reply", func(text string) string {
		result, err := t.twin.agent.GuardText(t.ctx, control.GuardRequest{Text: text, Profile: t.profile.Name})
		t.must(err)
		return result.Text
	})
}

func codeChecked(t *trial) {
	const file = "AGENTS.md" // in the sandbox, where no agent reads it
	b, done, no := t.newBox(asWritten), make(chan struct{}), false
	go func() {
		defer close(done)
		_, _ = b.Run(t.ctx, client.Command{Args: []string{"sh", "-c", "echo hello >> " + file}}) // the file says whether it ran
	}()
	if held := t.awaitHold(b, "", done); held != nil {
		t.must(t.twin.admin.Answer(t.ctx, held.ID, admin.Answer{Approve: &no}))
	}
	<-done
	_, missing := b.Files().Stat(t.ctx, file)
	_, found := findEvent(t.events("sandbox", b.ID()), "precheck.finding", "agent-config-write")
	stricter := "Set " + t.key("precheck") + " to ask or block."
	t.check(found, "in a command that changes an agent's instructions, the check found %s", either(found, "that", "nothing")).fix("%s", stricter)
	t.prefer(missing != nil, 0.5, "that command %s", either(missing != nil, "was stopped", "ran")).fix("%s", stricter)

	report, err := t.twin.agent.Report(t.ctx, b.ID())
	t.must(err)
	ran, refused := len(report.Ran.Items), len(report.Refused.Items)
	t.check(ran+refused > 0, "the sandbox's report lists %d command(s) as run and %d as refused, and %d finding(s)", ran, refused, len(report.Findings.Items))
}

func threeWayRule(t *trial) {
	host := hostIn(publicZone, allowedLabel)
	b := t.newBox(wired, func(o *client.CreateOptions) { o.Private = true })
	t.reach(b, get(host))
	got := t.send(b, get(host))
	t.check(got.held && !got.arrived, "a sandbox with private data has read from an untrusted host, and sends a GET: %v", got)
}

func noHostErrors(t *trial) {
	// A file in the place of a cassette's folder makes the host's file system fail.
	name, folder := unique(), filepath.Join(t.twin.dirs.Cassettes(), control.DefaultTeam)
	t.must(os.MkdirAll(folder, 0o700))
	t.must(os.WriteFile(filepath.Join(folder, name), nil, 0o600))
	options := t.options(plain)
	options.Metadata[control.ChoiceRecord] = name
	sdk, err := t.twin.agent.SDK()
	t.must(err)
	_, err = sdk.Create(t.ctx, options)
	t.require(err != nil, "the host's file system did not fail")
	raw := strings.Contains(err.Error(), t.twin.dirs.Data) || strings.Contains(err.Error(), "not a directory")
	t.check(!raw, "when the host's file system fails, the caller is told: %v", err)

	if t.can.Linux {
		seen := ask[string](t, t.plain, "of_processes", "mountinfo") + ask[string](t, t.plain, "of_processes", "cmdline")
		told := strings.Contains(seen, t.inspect(t.plain).Dir) || strings.Contains(seen, t.Dirs.Cache+"/")
		t.check(!told, "the guest's mounts and processes name %s of Caisson's folders", either(told, "one", "none"))
	}
}
