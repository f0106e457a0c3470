"""Choosing a tier. test/conformance has what each can do."""

import json

import pytest
from e2b import SandboxException

NO_MONITOR = "version: 1\ntiers:\n  microvm: {monitor: firecracker, firecracker: /no/such/firecracker}\n"


def test_b1_an_unavailable_tier_is_an_error_and_never_another_tier(start_server):
    server = start_server(NO_MONITOR)
    for choice in {"caisson.profile": "hostile"}, {"caisson.tier": "microvm"}:
        with pytest.raises(SandboxException, match="501: the tier microvm is not available"):
            server.create(template="base", metadata=choice)
    assert server.machines() == [] and server.sandbox_ids() == []


def test_b1_the_pod_tier_needs_a_cluster(caisson):
    refused = caisson("run", "--tier", "pod", "--", "true")
    assert refused.returncode == 125 and "the tier pod is not available" in refused.stderr
    assert "it needs a cluster" in refused.stderr


def test_b1_a_caller_gets_a_container_only_where_the_policy_names_it(server):
    with pytest.raises(SandboxException, match=r"profiles\.standard\.tiers"):
        server.create(template="base", metadata={"caisson.tier": "container"})


def test_b1_emulation_is_labelled_and_never_recommended(caisson, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\ntiers:\n  microvm: {emulate: true}\n")
    ran = caisson("run", "--policy", policy, "--profile", "hostile", "--", "true", timeout=280)
    assert ran.returncode == 0 and "no security boundary" in ran.stderr, ran.stderr
    findings = json.loads(caisson("doctor", "--json", "--policy", policy, timeout=280).stdout)
    found = {finding["subject"]: finding for finding in findings}
    assert found["tier microvm"]["verdict"] == "warn" and "ran a program" in found["tier microvm"]["detail"]
    assert found["hostile code"]["detail"].startswith("use gvisor")
