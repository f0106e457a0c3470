package alert

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/caisson-sandbox/caisson/internal/netaddr"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func hosts(t *testing.T, text string) []netaddr.Pattern {
	t.Helper()
	pattern, err := netaddr.ParsePattern(text)
	if err != nil {
		t.Fatal(err)
	}
	return []netaddr.Pattern{pattern}
}

func TestWhatAnEventRaises(t *testing.T) {
	tuned := Settings{ExpectedCalls: []string{"ptrace"}, OnlyCalls: []string{"read", "clone"}, ExpectedDenials: hosts(t, "*.telemetry.test")}
	for _, c := range []struct {
		action          string
		details         Details
		byDefault, then Kind
	}{
		{"egress.denied", Details{"host": "a.test"}, DeniedDestination, DeniedDestination},
		{"egress.denied", Details{"host": "a.telemetry.test"}, DeniedDestination, ""},
		{"egress.connect", Details{"host": "a.test"}, "", ""},
		{"trace.mount", Details{"call": "fsopen", "agent": true}, Mount, Mount},
		{"trace.syscall", Details{"call": "ptrace", "watched": true}, Syscall, ""},
		{"trace.syscall", Details{"call": "clone", "watched": true}, Syscall, Syscall},
		{"trace.syscall", Details{"call": "read"}, "", ""},
		{"trace.syscall", Details{"call": "socket"}, "", Syscall},
		{"trace.open", Details{"path": "/etc/passwd", "error": "EACCES"}, UnexpectedWrite, UnexpectedWrite},
		{"trace.open", Details{"path": "/etc/pip.conf", "agent": true}, "", ""},
		{"trace.change", Details{"op": "mkdir", "path": "/usr", "error": "EEXIST"}, "", ""},
		{"trace.change", Details{"op": "rename", "path": "/tmp/x", "from": "/etc/hosts"}, UnexpectedWrite, UnexpectedWrite},
		{"trace.change", Details{"op": "link", "path": "/tmp/x", "from": "/etc/hosts"}, UnexpectedWrite, UnexpectedWrite},
		{"trace.change", Details{"op": "symlink", "path": "/tmp/x", "from": "/usr/bin/python3"}, "", ""},
		{"guard.finding", Details{"kind": "secret", "action": "mask"}, SecretOutput, SecretOutput},
		{"guard.finding", Details{"kind": "credential", "action": "block"}, SecretOutput, SecretOutput},
		{"guard.finding", Details{"kind": "credential", "action": "record"}, "", ""},
		{"guard.finding", Details{"kind": "personal", "action": "mask"}, "", ""},
		{"guard.finding", Details{"kind": "injection", "action": "record"}, Injection, Injection},
		{"precheck.finding", Details{"severity": "high"}, RiskyCode, RiskyCode},
		{"precheck.finding", Details{"severity": "low"}, "", ""},
	} {
		for settings, want := range map[*Settings]Kind{{}: c.byDefault, &tuned: c.then} {
			if got, raised := settings.Judge(c.action, c.details); raised != (want != "") || raised && got.Kind != want {
				t.Errorf("%s %v with %+v gives %v, %v; want %q", c.action, c.details, *settings, got, raised, want)
			}
		}
	}
}

func TestNoSummaryHasAGuestsWords(t *testing.T) {
	const word = "chosen"
	details := Details{"host": word, "path": "/etc/" + word, "call": word, "rule": word, "watched": true, "kind": "secret", "action": "mask"}
	for _, action := range []string{"egress.denied", "trace.mount", "trace.syscall", "trace.open", "guard.finding", "precheck.finding"} {
		if got, raised := new(Settings).Judge(action, details); !raised || strings.Contains(got.Summary, word) || !strings.Contains(got.Subject, word) {
			t.Errorf("%s gives %+v", action, got)
		}
	}
}

func TestWhichWritesAreUnexpected(t *testing.T) {
	narrow := Settings{WatchedPaths: []PathPattern{"/", "/work/*.lock"}, ExpectedPaths: []PathPattern{"/work", "/etc/app", Folder("/mnt/[a]")}}
	for path, want := range map[string][2]bool{
		"/etc/cron.d/job": {true, true}, "/etcetera": {false, true}, "/tmp/../etc/hosts": {true, true}, "/etc/app/x": {true, false},
		"/usr/bin/ls": {true, true}, "/usr/local/bin/tool": {false, true}, "/usr/lib/python3.11/json/__pycache__/x.pyc": {false, true},
		"/home/user/.ssh/authorized_keys": {true, true}, "/home/user/.ssh/known_hosts": {false, true}, "/proc/1/mem": {true, true},
		"/work/a/b": {false, false}, "/work/a.lock": {false, true}, "/mnt/[a]/x": {false, false}, "/mnt/a/x": {false, true},
	} {
		_, byDefault := new(Settings).watches(path)
		if _, narrowed := narrow.watches(path); [2]bool{byDefault, narrowed} != want {
			t.Errorf("%s: got %v and %v, want %v", path, byDefault, narrowed, want)
		}
	}
}

func TestAPathPatternIsRefusedOrReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"/", "/", "a", "*", "**", "**/", ".", "[", `\`}), 0, 6).Draw(t, "parts"), "")
		pattern, err := ParsePathPattern(text)
		if err != nil {
			return
		}
		if again, err := ParsePathPattern(string(pattern)); err != nil || again != pattern {
			t.Fatalf("%q reads as %q, and that as %q, %v", text, pattern, again, err)
		}
		if pattern.depthIn([]string{"a", "a"}) > pattern.depthIn([]string{"a", "a", "b"}) {
			t.Fatalf("%q does not take all that is below it", pattern)
		}
	})
}

func TestRepeatsAreBoundedAndNoneIsLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var repeats Repeats
		now, told, count := epoch, 0, rapid.IntRange(1, 300).Draw(t, "count")
		var raisedAt []time.Time
		for i := range count {
			now = now.Add(time.Duration(rapid.IntRange(0, 30).Draw(t, "seconds")) * time.Second)
			raise, folded := repeats.Admit(now, Alert{Kind: DeniedDestination, Subject: rapid.StringMatching(`[a-z]`).Draw(t, "host")})
			if told += folded; raise {
				told, raisedAt = told+1, append(raisedAt, now)
			} else if i == 0 {
				t.Fatal("the first was held back")
			}
		}
		if raise, _ := repeats.Admit(now, Alert{Kind: Mount}); !raise {
			t.Fatal("one kind has crowded out another")
		}
		if told += repeats.Reset()[DeniedDestination]; told != count {
			t.Fatalf("%d of %d were told of", told, count)
		}
		if most := MostPerWindow * (1 + int(now.Sub(epoch)/Window)); len(raisedAt) > most {
			t.Fatalf("%d were raised within %v", len(raisedAt), now.Sub(epoch))
		}
	})
}

func TestALoadIsAMinersOnlyIfItIsLongAndSteady(t *testing.T) {
	for name, c := range map[string]struct {
		load   func(minute float64) float64
		limit  float64
		worked bool
		want   time.Duration
	}{
		"one thread":    {func(float64) float64 { return 1 }, 2, false, 5 * time.Minute},
		"a small limit": {func(float64) float64 { return 0.24 }, 0.25, false, 5 * time.Minute},
		"a compile":     {func(float64) float64 { return 2 }, 2, true, 30 * time.Minute},
		"a server":      {func(float64) float64 { return 0.3 }, 2, false, 0},
		"bursts":        {func(m float64) float64 { return float64(2 * min(1, int(m)%4)) }, 2, false, 0},
	} {
		var load Load
		var settings Settings
		var cpu, got time.Duration
		for passed, step := time.Duration(0), settings.SampleEvery(); passed < time.Hour && got == 0; passed += step {
			cpu += time.Duration(c.load(passed.Minutes()) * float64(step))
			if _, raised := load.Sample(&settings, epoch.Add(passed), cpu, c.limit, c.worked); raised {
				got = passed
			}
		}
		if got != c.want {
			t.Errorf("%s is flagged after %v, want %v", name, got, c.want)
		}
	}
}
