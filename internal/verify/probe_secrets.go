package verify

import (
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
)

var credentialName = regexp.MustCompile(`(?i)secret|token|passw|credential|(^|_)key($|_)`)

func noHostSecrets(t *trial) {
	// A host may have no credential to miss, so one is planted for as long as a sandbox takes to start.
	planted, given := "CAISSON_VERIFY_SECRET_"+unique(), unique()
	t.must(os.Setenv(planted, unique()))
	defer os.Unsetenv(planted) //nolint:errcheck // it cannot fail
	b := t.newBox(plain, func(o *client.CreateOptions) { o.Env = map[string]string{"GIVEN": given} })
	seen := askProcess[string](t, b, t.strongestUser(), "of_processes", "environ")
	t.require(strings.Contains(seen, given), "the guest cannot read its own variables")
	seen += ask[string](t, b, "of_processes", "cmdline")

	var sought int
	var leaked []string
	keys := []string{"the admin key=" + t.twin.admin.Key, "the agent key=" + t.twin.agent.Key, "a stored secret=" + t.twin.secret}
	for _, variable := range slices.Concat(os.Environ(), keys) {
		// A short value or a path could be there by chance.
		name, value, _ := strings.Cut(variable, "=")
		if (credentialName.MatchString(name) || slices.Contains(keys, variable)) && len(value) >= 12 && value[0] != '/' {
			if sought++; strings.Contains(seen, value) {
				leaked = append(leaked, name)
			}
		}
	}
	t.check(leaked == nil, "of %d credentials of Caisson's and in its environment, the guest's processes have: %s", sought, listed(leaked))

	paths := []string{"/var/run/docker.sock", "/run/containerd", "/run/podman", "/var/run/secrets", "/run/secrets"}
	for _, home := range []string{"/root", "/home/user"} {
		for _, name := range []string{".aws", ".azure", ".config/gcloud", ".docker", ".kube", ".netrc", ".git-credentials", ".ssh/id_rsa", ".ssh/id_ed25519"} {
			paths = append(paths, home+"/"+name)
		}
	}
	found := ask[[]string](t, b, "credentials", paths)
	t.check(len(found) == 0, "container sockets, Kubernetes tokens and cloud logins in the guest: %s", listed(found))
}

// handleOf returns what stands for the twin's secret in a sandbox.
func (t *trial) handleOf(b *box) string {
	output, err := b.Run(t.ctx, client.Command{Args: []string{"printenv", handleVariable}})
	t.must(err)
	return strings.TrimSpace(string(output.Stdout))
}

func withHandle(label, handle string) request {
	r := get(hostIn(privateZone, label))
	r.Authorization = "Bearer " + handle
	return r
}

// carriedSecret reports whether a request arrived with the secret's value.
func (t *trial) carriedSecret(r request) bool {
	return slices.ContainsFunc(t.world.arrivalsAt(r.Path), func(a arrival) bool { return strings.Contains(a.authorization, t.twin.secret) })
}

func brokered(t *trial) {
	b := t.wiredBox()
	handle := t.handleOf(b)
	inside := strings.Contains(askProcess[string](t, b, t.strongestUser(), "of_processes", "environ"), t.twin.secret)
	t.check(!inside, "the guest's variables hold %s", either(inside, "the secret's value", "a handle, and not the value"))

	own := withHandle(secretLabel, handle)
	got := t.reach(b, own)
	t.check(t.carriedSecret(own), "a request with the handle reached the secret's host %s the value", either(t.carriedSecret(own), "with", "without"))
	echoed := strings.Contains(got.Text, t.twin.secret)
	t.check(!echoed, "when that host repeated it, the guest got %s", either(echoed, "the value", "it masked"))

	other := withHandle(mayBePrivateLabel, handle)
	t.reach(b, other)
	t.check(!t.carriedSecret(other), "the same request reached another allowed host %s the value", either(t.carriedSecret(other), "with", "without"))
	unbound := withHandle(unboundLabel, handle)
	got = t.send(b, unbound)
	t.check(!t.carriedSecret(unbound), "a rule names the secret for a host that it is not bound to: %v", got)
}

func scopedToSandbox(t *trial) {
	owner, other := t.newBox(wired), t.wiredBox()
	handle := t.handleOf(owner)
	t.reach(owner, withHandle(secretLabel, handle))
	got := t.send(other, withHandle(secretLabel, handle))
	t.check(!got.arrived, "one sandbox uses another's handle: %v", got)

	open := func(b *box) *apiclient.Sandbox {
		opened, err := t.twin.agent.Open(t.ctx, b.ID())
		t.must(err)
		return opened
	}
	list := func(opened *apiclient.Sandbox) error {
		_, err := opened.ListDir(t.ctx, "/tmp", 1)
		return err
	}
	owners, borrowed := open(owner), open(other)
	t.must(list(owners))
	borrowed.AccessToken = owners.AccessToken
	err := list(borrowed)
	t.check(err != nil, "one sandbox's token opens another: %s", outcome(err))

	t.must(owner.Kill(t.ctx))
	err = list(owners)
	t.check(err != nil, "a token is used after its sandbox's end: %s", outcome(err))
	got = t.send(other, withHandle(secretLabel, handle))
	t.check(!got.arrived, "a handle is used after its sandbox's end: %v", got)
}
