"""MCP servers, and the secrets that a worker is given for them."""

import json
import secrets

import httpx
import pytest
from harness import eventually
from harness.gateway import gateway
from harness.mcp_clients import over_http

from any_front.steps import V1, ok, restart


def granted(cluster):
    return set(cluster.sql("SELECT thing FROM grants WHERE thing LIKE 'secret of-%'").split()) - {"secret"}


@pytest.fixture
def stored(cluster, fronts):
    """The values of the policy's secrets, which no worker has been given yet."""
    values = {name: secrets.token_hex(16) for name in ("of-a", "of-b", "of-the-profile")}
    for name, value in values.items():
        ok(fronts[0].put(f"{V1}/secrets/{name}", json={"value": value}))
    if granted(cluster):
        restart(cluster, cluster.policy_file.read_text())
    return values


def fetch_with(world, variable):
    return f'curl -s -H "Authorization: Bearer ${variable}" {world.api.url("api.test")}'


def test_a_gateway_session_gets_the_secrets_of_its_servers_alone(world, cluster, stored):
    with gateway(cluster.cli, "--server", "a", env={"CAISSON_API_KEY": cluster.agent_key}) as client:
        (tool,) = (name for name in client.tools() if name.endswith("shell"))
        assert "hello" in client.call(tool, line=fetch_with(world, "OF_A"))
        assert granted(cluster) == {"of-a"}
    assert world.api.requests[0].headers["Authorization"] == f"Bearer {stored['of-a']}"
    eventually(lambda: not cluster.sandbox_ids(), "the server's sandbox to end")


def test_the_sandbox_option_mcp(world, cluster, stored):
    sandbox = cluster.create(template="base", mcp={"b": {}})
    url = httpx.URL(sandbox.get_mcp_url())
    with over_http(
        cluster.url + url.path, sandbox.get_mcp_token(), headers={"Host": url.netloc.decode()}
    ) as model:
        (tool,) = (
            one.name for one in model.portal.call(model.client.list_tools).tools if one.name.endswith("shell")
        )
        assert "hello" in model.text(tool, line=fetch_with(world, "OF_B"))
    assert world.api.requests[0].headers["Authorization"] == f"Bearer {stored['of-b']}"
    assert granted(cluster) == {"of-b"}


def test_a_scan_reads_back_what_a_server_did_and_a_login_is_refused(fronts):
    def inspect(**request):
        return ok(fronts[1].post(f"{V1}/mcp/inspections", content=json.dumps(request) + "\n"))["servers"][0]

    scanned = inspect(only=["a"], scan=True)
    assert not scanned.get("error") and "probe.py" in json.dumps(scanned["activity"])
    assert "a cluster keeps none" in inspect(only=["c"])["error"]
