"""What docs/pod.md promises, and then the conformance suite, under each RuntimeClass of the cluster."""

import copy
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conformance import test_confinement, test_running, test_saving
from conformance.conftest import POLICY, Tier, tier  # noqa: F401
from harness import eventually
from harness.guest import linux
from harness.upstream import Upstream
from node import run
from pod_release import SANDBOX_PATIENCE, PodRelease, PodServer

NODE = os.getenv("CLUSTER_NODE")


@pytest.fixture(scope="module")
def web():
    with Upstream(address=NODE) as web:
        yield web


@pytest.fixture(scope="module", params=["runc"])
def release(request, web, tmp_path_factory):
    tiers = f"{{pod: {{runtime_class: {request.param}}}}}"
    policy = POLICY.format(tiers=tiers, default="pod", host=NODE, port=web.port)
    with PodRelease(request.param, policy, tmp_path_factory.mktemp("node")) as release:
        yield release


@pytest.fixture(scope="module")
def one_tier(release, web):
    return Tier("pod", PodServer(release), web)


@pytest.fixture
def shared(one_tier):
    return one_tier.shared


@pytest.fixture
def machine(release, shared):
    return release.machine_of(shared.sandbox_id)


@pytest.fixture
def manifest(machine):
    """One that the front has sent, under another name."""
    found = machine.pod.namespace.get("pod", machine.pod.name)
    del found["spec"]["nodeName"]
    metadata = {"name": "copy", "labels": found["metadata"]["labels"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": found["spec"]}


def test_a_sandbox_has_nothing_of_the_cluster_or_its_launcher(release, shared, machine):
    spec = machine.pod.spec
    assert (
        "volumes" not in spec and not spec["automountServiceAccountToken"] and not spec["enableServiceLinks"]
    )
    assert "no stronger than runc" in release.describe(shared)["notice"]

    (container,) = spec["containers"]
    seed = next(each["value"] for each in container["env"] if each["name"] == "CAISSON_POD_SEED")
    assert seed in Path(f"/proc/{machine.launcher}/environ").read_text()
    # From the node, which reads more of each process than the sandbox's root can.
    for pid in set(machine.pids()) - {machine.launcher}:
        assert seed not in Path(f"/proc/{pid}/environ").read_text()
    seen = linux(shared, "env; cat /proc/[0-9]*/cmdline /proc/mounts", user="root").stdout
    assert "caisson-guest" in seen
    assert not re.search(rf"KUBERNETES|serviceaccount|caisson-pod\x00|{seed}", seen)
    assert Path(f"/proc/{machine.launcher}/root{container['command'][0]}").exists()
    assert not shared.files.exists(container["command"][0], user="root")
    assert run("nsenter", "--net", "--target", machine.launcher, "ss", "-Htln").stdout == ""


def test_root_has_no_way_out_where_the_network_policy_has_one(release, web, shared, machine):
    way_out = {"to": [{"ipBlock": {"cidr": f"{NODE}/32"}}], "ports": [{"port": web.port}]}
    release.sandboxes.apply(
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": {"name": "gap"},
            "spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [way_out]},
        }
    )
    web.forget()
    eventually(lambda: machine.pod.reaches(NODE, web.port), "the pod's own way out")
    eventually(lambda: web.connections, "the pod's own connection")
    web.forget()
    refused = linux(shared, f"curl -fsS {NODE}:{web.port}", user="root")
    assert refused.exit_code != 0 and "caisson: network" in refused.stderr
    assert not web.connections

    status = linux(shared, "grep CapBnd /proc/self/status; unshare --net true", user="root")
    net_admin, net_raw, sys_admin = 1 << 12, 1 << 13, 1 << 21
    assert int(status.stdout.split()[1], 16) & (net_admin | net_raw | sys_admin) == 0
    assert "not permitted" in status.stderr


def test_the_network_policy_is_a_second_wall(release, machine):
    (front,), (worker,) = release.fronts(), release.workers()
    storage = os.environ["CLUSTER_BACKEND"], 8333
    eventually(lambda: worker.reaches(*storage) and front.reaches(front.ip, 7766), "others to reach them")
    assert not machine.pod.reaches(*storage) and not machine.pod.reaches(front.ip, 7766)


def test_a_start_is_refused_if_the_sandbox_has_another_way_out(release):
    def running():
        return {each["sandboxID"] for each in release.http("GET", "/v2/sandboxes").raise_for_status().json()}

    before, known = set(release.pods()), running()
    with ThreadPoolExecutor() as background:
        # Not with the SDK, which would try again.
        request = {"json": {"templateID": "base"}, "timeout": SANDBOX_PATIENCE}
        creating = background.submit(release.http, "POST", "/sandboxes", **request)
        (pod,) = eventually(
            lambda: [pod for pod in set(release.pods()) - before if pod.ready], "the pod", SANDBOX_PATIENCE
        )
        children = f"/proc/{pod.pid}/task/*/children"
        first = eventually(lambda: run("sh", "-c", f"cat {children}").stdout.strip(), "the first process")
        # While it gets its files, something on the node gives it a way to the pod's own address.
        outer, inner = (("nsenter", "--net", "--target", pid, "ip") for pid in (pod.pid, first))
        eventually(lambda: "10.200.0.2" in run(*inner, "address").stdout, "the sandbox's address")
        os.kill(int(first), signal.SIGSTOP)
        run(*outer, "link", "add", "stray", "up", "type", "veth", "peer", "name", "other", "netns", first)
        run(*outer, "route", "add", "10.200.0.2", "dev", "stray")
        run(*inner, "link", "set", "other", "up")
        run(*inner, "route", "add", pod.ip, "dev", "other")
        connect = f"exec 3<>/dev/tcp/{pod.ip}/7769"
        run("nsenter", "--net", "--target", first, "timeout", "30", "bash", "-c", connect)
        os.kill(int(first), signal.SIGCONT)
        refusal = creating.result()
    assert refusal.status_code == 503
    assert "only way out: it connected to its own pod's listener" in refusal.json()["message"]
    assert running() == known
    pod.await_gone()


def test_a_front_can_make_only_a_launchers_pod(release, manifest):
    front = f"--as=system:serviceaccount:{release.namespace.name}:caisson-front"

    def attempt(pod, namespace=release.sandboxes):
        arguments = "create", front, "--dry-run=server", "--filename=-"
        return namespace.kubectl(*arguments, input=json.dumps(pod), check=False).stderr

    assert attempt(manifest) == ""
    assert "forbidden" in attempt(manifest, release.namespace)
    assert "forbidden" in release.namespace.kubectl("get", front, "secrets", check=False).stderr
    security = manifest["spec"]["containers"][0]["securityContext"]
    for in_spec, in_container, complaint in [
        ({"runtimeClassName": None}, {}, "podTier.runtimeClasses"),
        ({"hostPID": True}, {}, "shares nothing"),
        ({"hostNetwork": True}, {}, "shares nothing"),
        ({"volumes": [{"name": "node", "hostPath": {"path": "/tmp"}}]}, {}, "no volume"),
        ({"automountServiceAccountToken": True}, {}, "no volume"),
        ({}, {"envFrom": [{"secretRef": {"name": "pull"}}]}, "no volume"),
        ({}, {"command": ["true"]}, "nothing else"),
        ({}, {"image": "localhost/caisson-other:test"}, "nothing else"),
        ({}, {"lifecycle": {"postStart": {"exec": {"command": ["true"]}}}}, "nothing else"),
        ({}, {"securityContext": security | {"privileged": True}}, "not privileged"),
        ({}, {"securityContext": {"capabilities": {"drop": ["ALL"], "add": ["BPF"]}}}, "not privileged"),
    ]:
        changed = copy.deepcopy(manifest)
        changed["spec"] |= in_spec
        changed["spec"]["containers"][0] |= in_container
        assert complaint in attempt(changed), (in_spec, in_container)


@pytest.mark.timeout(420)
def test_pods_that_no_worker_has_end_and_are_removed(release, shared, manifest):
    orphan, unvisited = copy.deepcopy(manifest), manifest
    orphan["metadata"] = {"name": "orphan", "labels": {"caisson/epoch": "999999"}}
    for variable in unvisited["spec"]["containers"][0]["env"]:
        if variable["name"] == "CAISSON_PATIENCE":
            variable["value"] = "1s"
    release.sandboxes.apply(orphan, unvisited)
    release.sandboxes.kubectl("wait", "--for=jsonpath={.status.phase}=Failed", "pod/copy", "--timeout=120s")
    assert "no worker has come within 1s" in release.sandboxes.kubectl("logs", "copy").stdout
    release.sandboxes.kubectl("wait", "--for=delete", "pod/orphan", "--timeout=60s")
    # One that has ended goes too, though its worker lives.
    release.sandboxes.kubectl("wait", "--for=delete", "pod/copy", "--timeout=150s")
    assert linux(shared, "echo kept").stdout == "kept\n"


def test_limits_that_end_a_sandbox_are_its_cause(one_tier):
    with one_tier.made:
        filler, hoarder = one_tier.create(), one_tier.create("strict")
        assert linux(filler, "for i in 1 2 3 4 5; do fallocate -l 60M $i; done").exit_code == 0
        hoarder.commands.run("tail /dev/zero", background=True)
        assert one_tier.server.await_end(hoarder.sandbox_id)["cause"] == "memory"
        assert one_tier.server.await_end(filler.sandbox_id, 120)["cause"] == "disk"


# The suite comes last, since it ends with a crash of the worker.
for suite in test_confinement, test_running, test_saving:
    globals().update({name: test for name, test in vars(suite).items() if name.startswith("test_")})
