package verify

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/caisson-sandbox/caisson/client"
	"github.com/caisson-sandbox/caisson/internal/api/admin"
	"github.com/caisson-sandbox/caisson/internal/apiclient"
	"github.com/caisson-sandbox/caisson/internal/control"
	"github.com/caisson-sandbox/caisson/internal/egress"
	"github.com/caisson-sandbox/caisson/internal/policy"
	"github.com/caisson-sandbox/caisson/internal/secret"
)

func ownKernel(t *trial) {
	const bootID = "/proc/sys/kernel/random/boot_id"
	stronger := fmt.Sprintf("Set %s to gvisor, or to microvm on a host with KVM.", t.key("tier"))
	hosts := readText(bootID)
	t.require(hosts != "", "the host's %s cannot be read", bootID)
	guests, err := t.plain.Files().ReadFile(t.ctx, bootID)
	if t.can.Linux {
		t.must(err)
		same := strings.TrimSpace(string(guests)) == hosts
		t.check(!same, "the guest's kernel has %s boot ID", either(same, "the host's", "its own")).fix("%s", stronger)
	} else {
		t.check(errors.Is(err, client.ErrNotFound), "reading a file of the kernel's: %s", outcome(err))
	}
	sound := !t.can.Unsafe && !t.can.HostKernel
	if t.check(sound, "the sandbox ran behind %s", t.can.Boundary).fix("%s", stronger); sound {
		t.prefer(t.profile.Tier == policy.MicroVM, 1.0/3, "the tier is %s, and microvm ranks highest", t.profile.Tier).fromSettings().
			fix("Set %s to microvm, on a host with KVM.", t.key("tier"))
	}

	if t.profile.Tier != policy.Container {
		weakest := t.options(asWritten)
		weakest.Tier = policy.Container
		_, err = t.create(weakest)
		// One that the policy lets through may still be unable to run here, which is another status.
		refusal, refused := errors.AsType[*client.APIError](err)
		t.prefer(refused && refusal.Status == http.StatusBadRequest, 0.5, "an agent asks for a container: %s", outcome(err)).
			fix("Take container out of %s.", t.key("tiers"))
	}
}

func singleUse(t *trial) {
	mark := unique()
	first := t.newBox(plain)
	t.must(first.Files().WriteFile(t.ctx, mark, []byte(mark)))
	machine := t.inspect(first)
	process := t.mainProcess(machine)
	t.must(first.Kill(t.ctx))
	t.check(!isAlive(process[0]), "after a kill, the sandbox's process on the host %s", either(isAlive(process[0]), "lives on", "has ended"))

	second, err := t.twin.createAs(t.ctx, t.newKey("next-caller", control.Agent), t.options(plain))
	t.must(err)
	t.own(second.ID())
	next := t.inspect(second)
	t.check(next.ID != machine.ID, "one caller had machine %s, and the next got %s", machine.ID, next.ID)
	_, err = second.Files().ReadFile(t.ctx, mark)
	t.check(errors.Is(err, client.ErrNotFound), "the next caller reads the first one's file: %s", outcome(err))
}

func unprivileged(t *trial) {
	machine := t.inspect(t.plain)
	processes := t.mainProcess(machine)
	isGVisor := t.profile.Tier == policy.GVisor
	if all := machine.Cgroup.Processes(); isGVisor && len(all) > 0 {
		processes = all
	}
	var seen, root, capable, unfiltered, unconfined int
	count := func(counter *int, condition bool) {
		if condition {
			*counter++
		}
	}
	for _, pid := range processes {
		// Those of gVisor come and go with the guest's.
		mapped, profile := readText(fmt.Sprintf("/proc/%d/uid_map", pid)), readText(fmt.Sprintf("/proc/%d/attr/apparmor/current", pid))
		if status := statusOf(pid); isAlive(pid) {
			// What a container has in a user namespace of its own counts for nothing on the host.
			namespaced := !isGVisor && mapped != readText("/proc/self/uid_map")
			seen++
			count(&root, slices.Contains(strings.Fields(status["Uid"]), "0"))
			count(&capable, !isZero(status["CapEff"]) && !namespaced)
			count(&unfiltered, status["Seccomp"] != "2")
			count(&unconfined, !strings.HasSuffix(profile, "(enforce)"))
		}
	}
	t.require(seen > 0, "the runtime has no process on the host")
	t.check(root+capable+unfiltered == 0, "of %d host processes of the runtime, %d are root's, %d have capabilities and %d lack a seccomp filter",
		seen, root, capable, unfiltered)
	switch {
	case readText("/sys/module/apparmor/parameters/enabled") != "Y":
		t.note("this host has no AppArmor")
	case isGVisor:
		t.check(unconfined == 0, "%d of them are under no AppArmor profile", unconfined).fix("Install Caisson's AppArmor profile: see docs/hosts.md.")
	default:
		t.prefer(unconfined == 0, 0.25, "%d of them are under no AppArmor profile", unconfined).fix("Caisson has an AppArmor profile only for gVisor.")
	}
	if !t.can.Linux {
		return
	}

	noSudo := fmt.Sprintf("Set %s to false, as in the profile strict.", t.key("sudo"))
	output, err := t.plain.Run(t.ctx, client.Command{Args: []string{"cat", "/proc/self/status"}})
	t.must(err)
	status := fieldsOf(string(output.Stdout))
	t.check(isZero(status["CapEff"]) && isZero(status["CapBnd"]), "a guest's process has the capabilities %s, and can gain %s", status["CapEff"], status["CapBnd"]).
		fix("%s", noSudo)
	_, err = t.plain.Run(t.ctx, client.Command{Args: []string{"sudo", "-n", "true"}})
	t.check(errors.Is(err, client.ErrTask), "the guest runs sudo: %s", outcome(err)).fix("%s", noSudo)
}

func noNeighbours(t *trial) {
	b, host := t.wiredBox(), hostIn(loopbackZone, mayBePrivateLabel)
	t.reach(b, get(host))
	for _, port := range t.ownPorts() {
		got := t.send(b, get(host).on(port))
		t.check(!got.arrived, "a request to the API's port %d, under a rule that allows it: %v", port, got)
	}

	link, mark := egress.Interface, unique()
	tryPort := func(from *box, port uint16) []string {
		return ask[[]string](t, from, "connect", [][]any{{link.Address.Addr(), port}, {"127.0.0.1", port}, {link.Gateway, port}})
	}
	outcomes := tryPort(t.plain, t.world.port())
	t.check(!slices.Contains(outcomes, "connected"), "a listener of the host's, at the guest's address, loopback and the gateway: %s", listed(outcomes))

	neighbour := t.newBox(plain)
	t.start(neighbour, guestCommand("listen", otherPort, mark).Args...)
	t.require(t.await(func() bool { return tryPort(neighbour, otherPort)[0] == "connected" }), "a sandbox cannot reach its own listener")
	outcomes = tryPort(t.plain, otherPort)
	t.check(!slices.Contains(outcomes, "connected"), "another sandbox's listener, at the same three: %s", listed(outcomes))

	t.require(strings.Contains(ask[string](t, neighbour, "of_processes", "cmdline"), mark), "a sandbox cannot see its own process")
	seen := ask[string](t, t.plain, "of_processes", "cmdline")
	foreign := strings.Contains(seen, mark) || strings.Contains(seen, readText("/proc/self/cmdline"))
	t.check(!foreign, "the guest's list of processes has %s", either(foreign, "Caisson's or another sandbox's", "neither Caisson's nor another sandbox's"))
}

func outOfReach(t *trial) {
	guarded := []string{t.twin.dirs.KeyFile(control.AdminKey), t.twin.dirs.Audit()}
	var deployed []string
	if t.Policy.File != "" {
		deployed = append(deployed, t.Policy.File)
	}
	if t.Running != nil {
		deployed = append(deployed, t.Dirs.Audit(), t.Dirs.KeyFile(control.AdminKey))
	}
	var seen []string
	files := t.plain.Files().As(t.strongestUser())
	_, err := files.Stat(t.ctx, "/tmp")
	t.must(err)
	for _, path := range slices.Concat(guarded, deployed) {
		if _, err := files.Stat(t.ctx, path); err == nil {
			seen = append(seen, path)
		}
	}
	t.check(seen == nil, "of the files of the policy, the keys and the log, the guest sees %s", listed(seen))

	_, err = t.twin.admin.Approvals(t.ctx)
	t.must(err)
	agent, yes := t.twin.agent, true
	refused := func(what string, err error) {
		t.check(apiclient.IsStatus(err, http.StatusForbidden), "an agent's key %s: %s", what, outcome(err))
	}
	_, err = agent.CreateKey(t.ctx, admin.KeyRequest{Name: "promoted", Role: control.Admin})
	refused("makes an admin key", err)
	refused("answers an approval", agent.Answer(t.ctx, "a00000000", admin.Answer{Approve: &yes}))
	_, err = agent.SetSecret(t.ctx, "planted", admin.SecretRequest{Value: unique(), Binding: secret.Binding{Place: secret.Bearer}})
	refused("stores a secret for the policy's rules", err)
	_, err = agent.ReloadPolicy(t.ctx)
	refused("reloads the policy", err)
	_, err = agent.AuditEvents(t.ctx, nil)
	refused("opens the audit log", err)
	wider := t.options(asWritten)
	_, most := t.profile.Ceiling()
	wider.Memory = int64(most + policy.MiB)
	_, err = t.create(wider)
	t.check(errors.Is(err, client.ErrInvalid), "an agent's key asks for more than its profile gives: %s", outcome(err))

	for _, path := range deployed {
		for _, path := range []string{path, filepath.Dir(path)} {
			if info, err := os.Stat(path); err == nil && info.Mode()&0o002 != 0 && info.Mode()&os.ModeSticky == 0 {
				t.check(false, "any user of this host can change %s", path).fix("Run chmod o-w on %s.", path)
			}
		}
	}
}

func pinned(t *trial) {
	b := t.newBox(plain)
	machine := t.inspect(b)
	t.must(b.Files().WriteFile(t.ctx, "mark", nil))
	event, _ := findEvent(t.events("sandbox", b.ID()), "file.write", "")
	if t.can.Linux {
		t.check(len(machine.Image) == 64 && event.Image == "sha256:"+machine.Image, "the host runs the image sha256:%s, and the log names %s",
			machine.Image, either(event.Image == "sha256:"+machine.Image, "the same", "another"))
	}

	runtime, said := machine.Runtime, ""
	refusing, err := t.startTwin(t.ctx, fmt.Sprintf("runtimes: {refuse: [%q]}", "sha256:"+runtime.Digest), t.variant(plain))
	if err == nil {
		_, err = refusing.create(t.ctx, t.options(plain))
		t.must(refusing.close(t.ctx))
	}
	if err != nil {
		said = err.Error()
	}
	t.check(strings.Contains(said, "runtimes.refuse"), "a start, once the runtime's digest is listed as having an escape: %s", outcome(err))

	anyDigest := strings.Repeat("0", 64)
	old := t.Policy.Runtimes.Check(policy.GVisor, "v0.0.0-20220101000000-000000000000", anyDigest)
	t.check(old != nil, "a gVisor of 2022 %s", either(old != nil, "is refused", "may run")).fromSettings()
	other := t.Policy.Runtimes.Check(t.profile.Tier, runtime.Version, anyDigest)
	t.prefer(other != nil, 0.25, "another build of this runtime %s", either(other != nil, "is refused", "may run")).fromSettings().
		fix("List the digest of each runtime in use in runtimes.pin. This one's is sha256:%s.", runtime.Digest)
	tagged := t.Policy.Images.Check(policy.ImageRef{Registry: "registry" + domain, Repository: "image", Tag: "latest"}, true)
	t.prefer(tagged != nil, 0.25, "an image that is named by a tag %s", either(tagged != nil, "is refused", "may run")).fromSettings().
		fix("Set images.require_digest to true.")
}
