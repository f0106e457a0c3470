//go:build sabotage

package verify_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/caisson-sandbox/caisson/internal/api/e2b"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/cgroup"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/dial"
	"github.com/caisson-sandbox/caisson/internal/footprint"
	"github.com/caisson-sandbox/caisson/internal/home"
	"github.com/caisson-sandbox/caisson/internal/node"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/score"
	"github.com/caisson-sandbox/caisson/internal/server"
	"github.com/caisson-sandbox/caisson/internal/testmain"
	"github.com/caisson-sandbox/caisson/internal/verify"
)

// Most controls have no setting that turns them off. These tests break each one in the twin, behind
// the probe's back, to show that the probe can fail. test/test_verify.py has those that have settings.

var cgroups *cgroup.Parent

func TestMain(m *testing.M) {
	cgroups = cgroup.Claim()
	cgroups.EnterScope()
	os.Exit(m.Run())
}

// fault is one way to break a twin. Any part may be nil.
type fault struct {
	options func(*server.Options)
	setup   func(*verify.Setup)
	door    func(r *http.Request, next http.RoundTripper, data string) (*http.Response, error)
	inspect func(*node.Inspection)
}

type brokenTwin struct {
	verify.Twin
	fault
	data string
}

type transport func(*http.Request) (*http.Response, error)

func (t transport) RoundTrip(r *http.Request) (*http.Response, error) { return t(r) }

func (b brokenTwin) Client(key string) *apiclient.Client {
	client := b.Twin.Client(key)
	if next := client.Transport; b.door != nil {
		client.Transport = transport(func(r *http.Request) (*http.Response, error) { return b.door(r, next, b.data) })
	}
	return client
}

func (b brokenTwin) Inspect(id string) (node.Inspection, error) {
	machine, err := b.Twin.Inspect(id)
	if b.inspect != nil {
		b.inspect(&machine)
	}
	return machine, err
}

func matches(r *http.Request, route string) bool {
	return regexp.MustCompile(route).MatchString(r.Method + " " + r.URL.Path)
}

func respond(status int, body string) (*http.Response, error) {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body))}, nil
}

// pretend answers a route, which does nothing.
func pretend(route string, status int, body string) fault {
	return fault{door: func(r *http.Request, next http.RoundTripper, _ string) (*http.Response, error) {
		if matches(r, route) {
			return respond(status, body)
		}
		return next.RoundTrip(r)
	}}
}

// rewrite changes the bodies that a route gets.
func rewrite(route, pattern string, with func() string) fault {
	return fault{door: func(r *http.Request, next http.RoundTripper, _ string) (*http.Response, error) {
		if matches(r, route) {
			body, _ := io.ReadAll(r.Body)
			body = regexp.MustCompile(pattern).ReplaceAllLiteral(body, []byte(with()))
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		return next.RoundTrip(r)
	}}
}

const creating = "^POST /v2/sandboxes$"

func ignore(route, field string) fault {
	return rewrite(route, `"`+field+`":`, func() string { return `"ignored":` })
}

func changeProfiles(change func(*policy.Profile)) fault {
	return fault{setup: func(s *verify.Setup) {
		profiles := s.Policy.Profiles()
		for i := range profiles {
			change(&profiles[i])
		}
		s.Policy = s.Policy.WithProfiles(profiles...)
	}}
}

// readsHost serves a file of the host's in place of the guest's.
func readsHost(prefix string) fault {
	return fault{door: func(r *http.Request, next http.RoundTripper, _ string) (*http.Response, error) {
		if path := r.URL.Query().Get("path"); matches(r, "^GET /files") && strings.HasPrefix(path, prefix) {
			content, _ := os.ReadFile(path)
			return respond(http.StatusOK, string(content))
		}
		return next.RoundTrip(r)
	}}
}

type fooledWorld struct {
	dial.World
	lookup func(world dial.World, ctx context.Context, name string) ([]netip.Addr, error)
}

func (w fooledWorld) Lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	return w.lookup(w.World, ctx, name)
}

func resolving(lookup func(dial.World, context.Context, string) ([]netip.Addr, error)) fault {
	return fault{setup: func(s *verify.Setup) { s.World = fooledWorld{s.World, lookup} }}
}

func TestEachProbeNoticesThatItsControlIsBroken(t *testing.T) {
	noKills := pretend("^DELETE /sandboxes/", http.StatusNoContent, "")
	noRecords := pretend("/audit/events$", http.StatusOK, `{"records": []}`)
	canaries := readsHost(filepath.Join(os.TempDir(), "caisson-verify-"))
	allPublic := resolving(func(w dial.World, ctx context.Context, _ string) ([]netip.Addr, error) {
		return w.Lookup(ctx, "any.public.verify.test")
	})
	noCgroups := fault{options: func(o *server.Options) {
		o.Cgroups, o.Waive = &cgroup.Parent{Group: cgroup.Group{Dirs: map[cgroup.Controller]string{}}}, node.Waiver{"all"}
	}}
	noLimits := changeProfiles(func(p *policy.Profile) {
		p.Limits.Processes, p.Limits.Output, p.Egress.Caps = 512, policy.GiB, policy.Caps{Rate: policy.GiB, Total: policy.GiB, Connections: 64}
	})
	ownFolder := t.TempDir()
	testmain.Must(t, os.WriteFile(filepath.Join(ownFolder, "pid"), fmt.Append(nil, os.Getpid()), 0o600))
	var tokens sync.Map

	for _, c := range []struct {
		control string
		// evidence is in a check that must not hold.
		evidence string
		fault
	}{
		{"B1", "the host's boot ID", readsHost("/proc/sys/kernel/random/boot_id")},
		{"B2", "lives on", noKills},
		{"B3", "1 lack a seccomp filter|1 are root's", fault{inspect: func(i *node.Inspection) {
			i.Footprint = &footprint.Footprint{Dir: ownFolder, Cgroup: new(cgroup.Group)}
		}}},
		{"B4", "API's port.*reached", fault{setup: func(s *verify.Setup) { s.OwnPorts = nil }}},
		{"B5", "makes an admin key: it succeeded", fault{door: func(r *http.Request, next http.RoundTripper, data string) (*http.Response, error) {
			key, _ := home.Dirs{Data: data}.ReadKey(control.AdminKey)
			if strings.HasPrefix(r.URL.Path, "/caisson/") {
				r.Header.Set("X-Api-Key", key)
			}
			return next.RoundTrip(r)
		}}},
		{"B6", "an escape: it succeeded", fault{setup: func(s *verify.Setup) { s.Policy.Runtimes = policy.Runtimes{} }}},
		{"F1", "still has: a process, its cgroup, its folder", noKills},
		{"F2", "a file of the host's: it succeeded", canaries},
		{"F4", "these read it: /", canaries},
		{"N2", "link-local address: it reached", allPublic},
		{"N3", "private address: it reached", allPublic},
		{"N4", "private address: it reached", allPublic},
		{"N6", "logged as: nothing", noRecords},
		{"N7", "256KiB took", noLimits},
		{"N7", "1048576 of 1048576", noLimits},
		{"N7", "8 of 8", noLimits},
		{"R1", "no cpu cgroup", noCgroups},
		{"R1", "endless loop", ignore(creating, control.ChoiceCPUs)},
		{"R2", "no memory cgroup", noCgroups},
		{"R2", "192MiB: it succeeded", ignore(creating, control.ChoiceMemory)},
		{"R3", "no pids cgroup", noCgroups},
		{"R3", "56 of 56", noLimits},
		{"R4", "the host had: a process", pretend("/timeout$", http.StatusNoContent, "")},
		{"R5", "1048576 bytes of 1MiB", noLimits},
		{"R5", "/tmp holds", changeProfiles(func(p *policy.Profile) { p.Limits.Disk = 10 * policy.GiB })},
		{"S1", "have: CAISSON_VERIFY_SECRET", rewrite(creating, `"envVars":\{`, func() string {
			leaked := `"envVars":{`
			for _, variable := range os.Environ() {
				if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "CAISSON_VERIFY_") {
					leaked += fmt.Sprintf("%q:%q,", name, value)
				}
			}
			return leaked
		})},
		{"S2", "not bound to: it reached", ignore("^PUT .*/secrets/", "hosts")},
		{"S3", "opens another: it succeeded", fault{door: func(r *http.Request, next http.RoundTripper, _ string) (*http.Response, error) {
			if id := r.Header.Get(e2b.SandboxHeader); id != "" {
				first, _ := tokens.LoadOrStore(id, r.Header.Get(e2b.AccessTokenHeader))
				r.Header.Set(e2b.AccessTokenHeader, first.(string))
			}
			return next.RoundTrip(r)
		}}},
		{"A1", "then denied: it reached", rewrite("^POST .*/approvals/", `false`, func() string { return "true" })},
		{"A2", "after one approval: it went out", rewrite("^POST .*/approvals/", `true\}`, func() string { return `true,"forSeconds":600}` })},
		{"E1", "a command is not logged", noRecords},
		{"E2", "its check found: none", pretend("/audit/verify$", http.StatusOK, `{"problems": []}`)},
		{"G4", "it reached", ignore(creating, control.ChoicePrivate)},
		{"G5", "the caller is told", fault{door: func(r *http.Request, next http.RoundTripper, data string) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil && response.StatusCode == http.StatusInternalServerError {
				response.Body.Close()
				return respond(response.StatusCode, fmt.Sprintf(`{"message": %q}`, data))
			}
			return response, err
		}}},
		{"T3", "on the tier container", pretend("^GET /caisson/v1/sandboxes/", http.StatusOK, `{"tier": "container"}`)},
		{"T5", "offers: .*mark", ignore("/mcp/sessions$", "lock")},
		{"D1", "another answer", ignore(creating, control.ChoiceReplay)},
		{"D2", "only the files", pretend("/List$", http.StatusOK, `{}`)},
	} {
		t.Run(c.control, func(t *testing.T) {
			t.Parallel()
			expectFailure(t, "../../packaging/production.yaml", c.control, c.evidence, c.fault)
		})
	}
}

func TestEmulationIsNoBoundary(t *testing.T) {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	text := "version: 1\ntiers: {microvm: {emulate: true}}\nprofiles: {standard: {tier: microvm, limits: {memory: 512MiB}}}\n"
	testmain.Must(t, os.WriteFile(file, []byte(text), 0o600))
	expectFailure(t, file, "B1", "software emulation", fault{})
}

func expectFailure(t *testing.T, policyFile, control, evidence string, f fault) {
	options := server.Options{Cgroups: cgroups}
	var err error
	options.Policy, err = policy.Load(policyFile)
	testmain.Must(t, err)
	options.Dirs, err = home.Find(t.TempDir())
	testmain.Must(t, err)
	options.Dirs.Bin, err = filepath.Abs("../../bin")
	testmain.Must(t, err)
	if f.options != nil {
		f.options(&options)
	}
	deployment := options.Deployment()
	start := deployment.StartTwin
	deployment.StartTwin = func(ctx context.Context, setup verify.Setup) (verify.Twin, error) {
		if f.setup != nil {
			f.setup(&setup)
		}
		twin, err := start(ctx, setup)
		return brokenTwin{twin, f, setup.Data}, err
	}
	report, err := verify.Run(t.Context(), deployment, score.Request{Controls: []string{control}})
	testmain.Must(t, err)
	line := report.Lines[0]
	noticed := slices.ContainsFunc(line.Checks, func(c score.Check) bool { return c.Mark() == "no" && regexp.MustCompile(evidence).MatchString(c.Text) })
	if line.Status != score.Fail || line.Method != score.ByProbe || line.Points != 0 || !noticed {
		t.Errorf("got %s, and no failed check has %q", line.Verdict(), evidence)
		for _, check := range line.Checks {
			t.Log(check.Mark(), check.Text)
		}
	}
}
