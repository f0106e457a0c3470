package policy

import (
	"strings"
	"testing"
)

func TestWhichRuntimesMayRun(t *testing.T) {
	const current, newer = "v0.0.0-" + oldestGVisor + "-79e94b173005", "v0.0.0-20990101000000-0123456789ab"
	ours, other := strings.Repeat("a", 64), strings.Repeat("b", 64)
	for _, c := range []struct{ key, version, refusal string }{
		{"{}", current, ""},
		{"{}", newer, ""},
		{"{}", "v0.0.0-20220101000000-0123456789ab", "older than"},
		{"{}", "", "does not say"},
		{"{refuse: [" + current + "]}", current, "runtimes.refuse"},
		{"{refuse: [" + current + "]}", newer, ""},
		{"{refuse: ['sha256:" + strings.ToUpper(ours) + "']}", newer, "runtimes.refuse"},
		{"{pin: ['sha256:" + ours + "']}", current, ""},
		{"{pin: ['sha256:" + other + "']}", current, "runtimes.pin"},
		{"{pin: []}", current, "runtimes.pin"},
	} {
		err := parse(t, "version: 1\nruntimes: "+c.key).Runtimes.Check(DefaultTier, c.version, ours)
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s with %s gave %v, want %q", c.key, c.version, err, c.refusal)
		}
	}
	if _, err := Parse([]byte("version: 1\nruntimes: {refuse: [latest]}")); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("a name that is no runtime gave %v", err)
	}
}
