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
