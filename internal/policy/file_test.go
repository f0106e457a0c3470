package policy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

const example = `version: 1
default_profile: standard
profiles:
  standard:                      # changes the built-in profile of this name
    tier: gvisor
    limits: {cpus: 2, memory: 1GiB, disk: 10GiB, processes: 1024, lifetime: 24h}
    max: {cpus: 8, memory: 8GiB} # what a caller may ask for; paused time is not lifetime
    egress:
      open: false                # true: allow_internet_access opens the public internet
      packages: true             # read-only access to this host's package mirrors
      callers_may_allow: ["*.example.com"]   # public hosts that a caller's allowOut may name
      allow:
        - host: api.example.com
          methods: [GET, POST]
          paths: [/v1/*]
          ask: [POST]            # held until a person approves
          secret: example-token  # added by the broker; never inside the sandbox
        - host: mirror.corp.example
          ports: [8080]          # default: 80 and 443
          private: true          # may resolve to a private or loopback address
`

const everyKey = `version: 1
default_profile: analysis
profiles:
  strict: {disabled: true}
  analysis:
    extends: strict
    root: writable
    sudo: yes
    exec_tmp: True
    out_of_memory: kill-process
    limits:
      cpus: 0.5
      memory: 1.5 GiB
      disk: 2GB
      processes: 2_000
      lifetime: 7d
      output: 1MiB
    max:
      cpus: 4
      memory: 4GiB
`

const merged = `version: 1
profiles:
  small: &small
    sudo: false
    limits: &limits {cpus: 1, memory: 256MiB}
  other: &other
    sudo: true
    exec_tmp: false
  same: *small
  larger:
    limits: {memory: 2GiB, <<: *limits}
    <<: *small
  both:
    <<: [*small, *other]
`

func parse(t failer, source string) *Policy {
	t.Helper()
	p, err := Parse([]byte(source))
	must(t, err)
	return p
}

func resolve(t failer, p *Policy, request Request) Profile {
	t.Helper()
	profile, err := p.Resolve(request)
	must(t, err)
	return profile
}

// withProfile returns a file whose profile p starts on line 4.
func withProfile(lines ...string) string {
	return "version: 1\nprofiles:\n  p:\n    " + strings.Join(lines, "\n    ") + "\n"
}

func TestTheExampleAddsOnlyEgressToTheStandardProfile(t *testing.T) {
	want := Default().profiles[Standard]
	want.inFile = true
	got := resolve(t, parse(t, example), Request{OneShot: true})
	want.Egress.Packages, want.Egress.CallersMayAllow, want.Egress.Allow = true, got.Egress.CallersMayAllow, got.Egress.Allow
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEveryKeyIsRead(t *testing.T) {
	p := parse(t, everyKey)
	got := resolve(t, p, Request{})
	want := Limits{CPUs: 0.5, Memory: 1536 * MiB, Disk: 2e9, Processes: 2000, Lifetime: 7 * 24 * time.Hour, Output: MiB}
	if got.Name != "analysis" || got.Limits != want || got.maxCPUs != 4 || got.maxMemory != 4*GiB ||
		got.ReadOnlyRoot || !got.Sudo || !got.ExecTmp || got.OOMKillsSandbox {
		t.Errorf("got %+v", got)
	}
	if names := p.names(); names != "analysis, hostile, standard" {
		t.Errorf("the policy has %s", names)
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	p := parse(t, merged)
	for name, want := range map[string]string{
		"same":   "1 CPUs, 256MiB, sudo false, exec_tmp true",
		"larger": "1 CPUs, 2GiB, sudo false, exec_tmp true",    // its own keys win, wherever they stand
		"both":   "1 CPUs, 256MiB, sudo false, exec_tmp false", // the earlier of a list wins
	} {
		profile := resolve(t, p, Request{Profile: name})
		got := fmt.Sprintf("%v CPUs, %v, sudo %v, exec_tmp %v", profile.Limits.CPUs, profile.Limits.Memory, profile.Sudo, profile.ExecTmp)
		if got != want {
			t.Errorf("%s has %s, want %s", name, got, want)
		}
	}
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestAFileMeansTheSameHoweverItWasSaved(t *testing.T) {
	crlf := func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }
	for name, save := range map[string]func(string) string{
		"BOM":            func(text string) string { return "\uFEFF" + text },
		"CRLF":           crlf,
		"UTF-16LE":       func(text string) string { return inUTF16(binary.LittleEndian, crlf(text)) },
		"UTF-16BE":       func(text string) string { return inUTF16(binary.BigEndian, text) },
		"no last break":  strings.TrimSpace,
		"empty document": func(text string) string { return text + "---\n# the end\n" },
	} {
		t.Run(name, func(t *testing.T) {
			if got, want := parse(t, save(everyKey)), parse(t, everyKey); !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, want %+v", got, want)
			}
			if _, err := Parse([]byte(save(withProfile("sudoo: true")))); err == nil || !strings.HasPrefix(err.Error(), "line 4: ") {
				t.Errorf("a mistake on line 4 gave %v", err)
			}
		})
	}
}

var mistakes = []struct{ source, want string }{
	{"", "the file is empty"},
	{"# only a comment\n", "the file is empty"},
	{"- version: 1\n", "line 1: expected keys with values"},
	{"profiles: {}\n", `line 1: the file needs the line "version: 1"`},
	{"\nversion: 2\n", `line 2: version: this Caisson reads version 1, not "2"`},
	{"version: 1\n---\nversion: 1\n", "line 2: a second document"},
	{"version: 1\nprofile: {}\n", `line 2: unknown key "profile" (the keys here are alerts, approvals, `},
	{"version: 1\nprofiles:\n\tp: {}\n", "(line 3 is indented with a tab: use spaces)"},
	{"version: 1\ndefault_profile:\u00a0strict\nprofiles: {}\n", "(line 2 has a no-break space: use a plain one)"},
	{"```yaml\nversion: 1\n```\n", "(line 1 is a Markdown fence: remove it)"},
	{"version: 1\ndefault_profile: fast\n", `line 2: default_profile: there is no profile "fast": the policy has hostile, standard, strict`},
	{"version: 1\nprofiles:\n  standard: {disabled: true}\n", "needs a default_profile"},
	{"version: 1\nprofiles:\n  ../p: {}\n", `line 3: profiles: "../p" is not a profile name`},
	{"version: 1\nprofiles:\n  p: &p {<<: *p}\n", "line 3: profiles.p: expected keys with values"},
	{"version: 1\nprofiles:\n  p: &p {<<: [*p]}\n", "line 3: profiles.p: expected keys with values"},
	{withProfile("limits:", "  memroy: 1GiB"), `line 5: profiles.p.limits: unknown key "memroy"`},
	{withProfile("sudo: false", "sudo: true"), `line 5: profiles.p: the key "sudo" is also on line 4`},
	{withProfile("sudo: maybe"), `line 4: profiles.p.sudo: "maybe" is neither true nor false`},
	{withProfile("sudo:"), "line 4: profiles.p.sudo: expected a single value"},
	{withProfile("sudo: [false]"), "line 4: profiles.p.sudo: expected a single value"},
	{withProfile("tier: &sudo gvisor", "*sudo : true"), "line 5: profiles.p: a key must be a plain name"},
	{withProfile("root: readonly"), `line 4: profiles.p.root: "readonly" is neither writable nor read-only`},
	{withProfile("tier: docker"), `line 4: profiles.p.tier: there is no tier "docker"`},
	{withProfile("extends: p"), `line 4: profiles.p.extends: "p" is none of standard, strict and hostile`},
	{withProfile("limits: 2"), "line 4: profiles.p.limits: expected keys with values"},
	{withProfile("limits: {memory: 512}"), "line 4: profiles.p.limits.memory: 512B is outside the range of 32MiB to 16TiB"},
	{withProfile("limits:", "  memory: 1,5GiB"), `line 5: profiles.p.limits.memory: "1,5GiB" is not a size`},
	{withProfile("limits: {cpus: 0}"), "line 4: profiles.p.limits.cpus: 0 is outside"},
	{withProfile("limits: {cpus: NaN}"), `line 4: profiles.p.limits.cpus: "NaN" is not a number`},
	{withProfile("limits: {processes: 10.5}"), `line 4: profiles.p.limits.processes: "10.5" is not a whole number`},
	{withProfile("limits: {lifetime: -1h}"), "line 4: profiles.p.limits.lifetime: -1h0m0s is outside"},
	{withProfile("limits: {cpus: 4}", "max: {cpus: 3}"), "line 5: profiles.p.max: cpus is 3, below the 4 of limits.cpus"},
	// These state the limits that they would have inherited.
	{withProfile("limits: {cpus: 2}", "max: {cpus: 1}"), "line 5: profiles.p.max: cpus is 1, below the 2 of limits.cpus"},
	{withProfile("max: {memory: 512MiB}", "limits: {memory: 1GiB}"), "line 4: profiles.p.max: memory is 512MiB, below the 1GiB"},
}

func TestAMistakeIsNamedWithItsLine(t *testing.T) {
	for _, c := range mistakes {
		if _, err := Parse([]byte(c.source)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q\n got %v\nwant %s", c.source, err, c.want)
		}
	}
}

func TestAliasesCannotExpandWithoutBound(t *testing.T) {
	source := "version: 1\nprofiles:\n  p0: &p0 {sudo: false}\n"
	for i := 1; i < 40; i++ {
		source += fmt.Sprintf("  p%d: &p%[1]d {<<: [*p%d, *p%[2]d]}\n", i, i-1)
	}
	root, err := parseDocument([]byte(source))
	must(t, err)
	*root.budget = 5000 // the real one takes seconds to spend under the race detector
	err = fields(map[string]reader{"version": scalar(new(string), text), "profiles": Default().readProfiles})(root)
	if err == nil || !strings.Contains(err.Error(), "the file expands to more than") {
		t.Errorf("got %v", err)
	}
}

func TestLoad(t *testing.T) {
	p, err := Load("")
	if err != nil || !reflect.DeepEqual(p, Default()) {
		t.Errorf("no path gave %+v, %v", p, err)
	}
	file := filepath.Join(t.TempDir(), "policy.yaml")
	if _, err := Load(file); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	for source, want := range map[string]string{
		withProfile("sudoo: true"):                              ": line 4: profiles.p: unknown key",
		"version: 1\nprofiles:\n\tp: {}\n":                      ": line 3: ",
		"version: 1\n#" + strings.Repeat("x", int(maxFileSize)): ": the file is larger than 1MiB",
	} {
		must(t, os.WriteFile(file, []byte(source), 0o600))
		if _, err := Load(file); err == nil || !strings.HasPrefix(err.Error(), file+want) {
			t.Errorf("got %v, want %s", err, file+want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, source := range []string{example, everyKey, merged, inUTF16(binary.LittleEndian, example)} {
		f.Add([]byte(source))
	}
	for _, c := range mistakes {
		f.Add([]byte(c.source))
	}
	f.Fuzz(func(t *testing.T, source []byte) {
		p, err := Parse(source)
		if err != nil {
			if at, ok := errors.AsType[*lineError](err); ok && at.line < 1 {
				t.Fatalf("an error has no line: %v", err)
			}
			return
		}
		resolve(t, p, Request{})
		for name := range p.profiles {
			profile := resolve(t, p, Request{Profile: name})
			l := profile.Limits
			must(t, errors.Join(cpuRange.check(l.CPUs), memoryRange.check(l.Memory), diskRange.check(l.Disk),
				outputRange.check(l.Output), processRange.check(l.Processes), lifetimeRange.check(l.Lifetime), p.Permits(profile)))
		}
	})
}
