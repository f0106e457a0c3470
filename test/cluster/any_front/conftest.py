"""A cluster whose policy has hosts, webhooks, sign-in and MCP servers, and a client of each front."""

import contextlib
import json
import types

import httpx
import pytest
from harness import identity
from harness.gateway import probe, write_servers
from harness.upstream import Upstream

from any_front.steps import restart


@pytest.fixture(scope="package")
def world(shared_cluster, tmp_path_factory):
    """Gives the cluster a policy with hosts of its own, which takes a restart."""
    cluster, folder = shared_cluster, tmp_path_factory.mktemp("world")
    with (
        Upstream() as api,
        Upstream() as hook,
        Upstream(lambda exchange: exchange.reply(status=401)) as locked,
        identity.provider() as provider,
    ):
        client, secret = provider.register(cluster.url + "/console/")
        (folder / "client-secret").write_text(secret)

        def rule(port=api.port, **more):
            return {"egress": {"allow": [{"host": "api.test", "ports": [port], "private": True, **more}]}}

        servers = write_servers(folder, a=probe(), b=probe(), c={"url": locked.url("api.test", "/mcp")})
        policy = {
            "version": 1,
            "network": {"proxy": "none", "hosts": {"api.test": "127.0.0.1"}},
            "approvals": {"webhook": hook.url("127.0.0.1", "/approvals")},
            "alerts": {"webhook": hook.url("127.0.0.1", "/alerts")},
            "console": {
                "url": cluster.url,
                "oidc": {
                    "issuer": provider.issuer,
                    "client_id": client,
                    "client_secret_file": str(folder / "client-secret"),
                    "people": [{"claims": {"groups": "platform"}, "team": "default", "role": "admin"}],
                },
            },
            "profiles": {
                "asking": rule(ask=["POST"]),
                "wary": {"alerts": {"denied_destination": "pause", "injection": "pause"}},
                "brokering": rule(secret="of-the-profile"),
            },
            "mcp": {
                "config": str(servers),
                "wait": "2m",
                "defaults": {"profile": "brokering"},
                "servers": {"a": rule(secret="of-a"), "b": rule(secret="of-b"), "c": rule(locked.port)},
            },
        }
        before = cluster.policy_file.read_text()
        try:
            restart(cluster, json.dumps(policy))
            yield types.SimpleNamespace(api=api, hook=hook, provider=provider, policy=policy, folder=folder)
        finally:
            restart(cluster, before)


@pytest.fixture
def fronts(world, cluster):
    """A client of each, with the operator's key."""
    world.api.forget()
    world.hook.forget()
    with contextlib.ExitStack() as clients:
        headers = {"X-API-Key": cluster.admin_key}
        yield [
            clients.enter_context(
                httpx.Client(base_url=front.url, headers=headers, trust_env=False, timeout=90)
            )
            for front in cluster.fronts
        ]
