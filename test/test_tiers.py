"""Choosing a tier. test/conformance has what each can do."""

import pytest
from e2b import SandboxException

NO_MONITOR = "version: 1\ntiers:\n  microvm: {monitor: firecracker, firecracker: /no/such/firecracker}\n"


def test_b1_an_unavailable_tier_is_an_error_and_never_another_tier(start_server):
    server = start_server(NO_MONITOR)
    for choice in {"caisson.profile": "hostile"}, {"caisson.tier": "microvm"}:
        with pytest.raises(SandboxException, match="501: the tier microvm is not available"):
            server.create(template="base", metadata=choice)
    assert server.machines() == [] and server.sandbox_ids() == []


def test_b1_a_caller_gets_a_container_only_where_the_policy_names_it(server):
    with pytest.raises(SandboxException, match=r"profiles\.standard\.tiers"):
        server.create(template="base", metadata={"caisson.tier": "container"})
