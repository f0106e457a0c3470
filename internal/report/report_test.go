package report

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/audit"
)

func (b *Builder) tell(action string, d details) {
	encoded, _ := json.Marshal(d)
	b.Add(audit.Stored{Action: action, Source: audit.Kernel, Details: encoded})
}

func total(items []*Item) (count int64) {
	for _, item := range items {
		count += item.Count
	}
	return count
}

func TestChangesAreBoundedAndNoneIsLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b Builder
		var told int64
		for range rapid.IntRange(1, 4).Draw(t, "bursts") {
			pattern := rapid.SampledFrom([]string{"/tmp/%d/a", "/home/user/p/%d/a", "/home/user/.%d", "/usr/%d", "/var/%d/" + strings.Repeat("x", 600)}).Draw(t, "path")
			for i := range rapid.IntRange(0, 400).Draw(t, "count") {
				b.tell("trace.open", details{"path": fmt.Sprintf(pattern, i)})
				told++
			}
		}
		b.tell("trace.open", details{"path": "/etc/last"})
		changed := b.Finish(true).Changed
		if got := total(changed.Items) + changed.More; got != told+1 || len(changed.Items) > maxItems {
			t.Fatalf("%d items count %d of %d changes", len(changed.Items), got, told+1)
		}
		if !slices.ContainsFunc(changed.Items, func(item *Item) bool { return item.Subject == "/etc/last" }) {
			t.Fatal("floods elsewhere have crowded out a change to /etc")
		}
		if brief, left := changed.Brief(12); len(brief) > 12 || left == 0 && total(brief) != total(changed.Items) {
			t.Fatalf("%d brief items count %d of %d", len(brief), total(brief), total(changed.Items))
		}
	})
}

func TestWhatIsMissingIsSaid(t *testing.T) {
	var b Builder
	b.tell("trace.dropped", details{"reason": "kernel", "count": 1200})
	b.tell("trace.dropped", details{"reason": "kernel", "count": 34})
	b.tell("trace.dropped", details{"reason": "takeover"})
	r := b.Finish(false)
	for _, words := range []string{"in time: 1,234.", "Caisson crashed", "first records are no longer", "no end for it"} {
		if !strings.Contains(strings.Join(r.Notes, "\n"), words) {
			t.Errorf("no note has %q: %q", words, r.Notes)
		}
	}
	if r.State != Unknown || !b.ByOperator {
		t.Errorf("state %s, for admins only: %v", r.State, b.ByOperator)
	}
}

func TestAResumeUnderAnotherTraceIsNoted(t *testing.T) {
	for _, c := range []struct {
		created, resumed, then, want string
	}{
		{"", "off", "sandbox.end", "for part of its life"},
		{"off", "", "sandbox.end", "for part of its life"},
		{"off", "off", "sandbox.end", "NOT VISIBLE"},
		{"", "off", "sandbox.resume_failed", ""},
		{"", "all", "sandbox.end", ""},
	} {
		var b Builder
		b.tell("sandbox.create", details{"profile": details{"tier": "gvisor", "trace": c.created}})
		b.tell("sandbox.pause", nil)
		b.tell("sandbox.resume", details{"trace": c.resumed})
		b.tell(c.then, nil)
		if notes := strings.Join(b.Finish(true).Notes, "\n"); !strings.Contains(notes, c.want) || c.want == "" && notes != "" {
			t.Errorf("%+v: the notes are %q", c, notes)
		}
	}
}

func TestRefusedCodeALoginsSecretAndTheMarksAreShown(t *testing.T) {
	var b Builder
	b.tell("cell.start", details{"call": "1", "code": "stopped()"})
	b.tell("cell.start", details{"call": "2", "code": "ran()"})
	b.tell("cell.end", details{"call": "1", "error": "no", "refused": true})
	b.tell("egress.login", details{"host": "db.test", "port": 5432, "secrets": []string{"db"}})
	b.tell("sandbox.mark", details{"private": "the volume ledger", "untrusted": "web.test"})
	r := b.Finish(true)
	for want, section := range map[string]Section{"ran(): no end recorded": r.Ran, "stopped(): no": r.Refused, "db.test:5432: with the secret db": r.Connections} {
		if len(section.Items) != 1 || section.Items[0].Subject+": "+section.Items[0].Detail != want {
			t.Errorf("no %q alone in %+v", want, section.Items)
		}
	}
	if !strings.Contains(strings.Join(r.Notes, "\n"), "(the volume ledger) and untrusted content (web.test)") {
		t.Errorf("the notes are %q", r.Notes)
	}
}

// FuzzBuilder takes lines of an action and its details, whose texts a guest chooses.
func FuzzBuilder(f *testing.F) {
	f.Add(`command.start {"call":"1","argv":["/bin/sh","-c","exec \"$@\"","sh",""]}` + "\n" + `command.end {"call":"1","refused":true}`)
	f.Add(`trace.open {"path":"/tmp/a"}` + "\n" + `trace.change {"op":"rename","path":"/tmp/.b","from":"c"}` + "\n" + `trace.open {"path":""}`)
	f.Add(`trace.summary {"of":"open","count":3,"groups":{"":1,"/etc":2}}` + "\n" + `egress.close {"host":"a","port":1,"error":{"start":"x"}}`)
	f.Fuzz(func(t *testing.T, events string) {
		var b Builder
		for line := range strings.Lines(events) {
			action, encoded, _ := strings.Cut(line, " ")
			b.Add(audit.Stored{Action: action, Source: audit.Kernel, Details: []byte(encoded)})
		}
		r := b.Finish(false)
		for _, section := range []Section{r.Alerts, r.Refused, r.Findings, r.Approvals, r.Ran, r.Programs, r.Changed, r.Connections, r.Calls} {
			if brief, _ := section.Brief(2); len(brief) > 2 || len(section.Items) > maxItems {
				t.Fatalf("%d items, and %d in brief", len(section.Items), len(brief))
			}
			for _, item := range section.Items {
				if max(len(item.Subject), len(item.Detail)) > maxText+len("…") {
					t.Fatalf("%+v is too long", item)
				}
			}
		}
	})
}
