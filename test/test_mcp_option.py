"""E2B's create option mcp, with the unmodified SDKs and servers that the operator has configured."""

import json
import subprocess

import httpx
import pytest
from e2b import SandboxException
from e2b_code_interpreter import Sandbox
from harness import Server, eventually
from harness.mcp_clients import JS, NODE, node_environment, over_http, post

# A server with one tool, which says its name.
GREETER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}},
                       "serverInfo": {"name": sys.argv[1], "version": "1"}},
        "tools/list": {"tools": [{"name": "greet", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "I am " + sys.argv[1]}]},
    }
    if "id" in asked:
        result = results.get(asked["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


@pytest.fixture(scope="module")
def configured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    servers = {name: {"command": "python3", "args": ["-c", GREETER, name]} for name in ("exa", "github")}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    with Server(folder, "version: 1\nmcp: {config: mcp.json}\n", ["--pool", "0"]) as running:
        yield running


def reach(server, sandbox):
    """Returns the URL and the Host of the sandbox's servers, for a machine with no wildcard in DNS."""
    url = httpx.URL(sandbox.get_mcp_url())
    return server.url + url.path, {"Host": url.netloc.decode()}


def status(server, sandbox, token, **headers):
    url, host = reach(server, sandbox)
    return post(url, token, "ping", {}, "none", host | headers).status_code


def test_a_client_reaches_the_chosen_servers_which_end_with_the_sandbox(configured):
    credential = "callers-" + "own-credential"
    sandbox = configured.create(mcp={"exa": {"apiKey": credential}})
    assert sandbox.run_code("1 + 1").text == "2"
    url, host = reach(configured, sandbox)
    with over_http(url, sandbox.get_mcp_token(), headers=host) as model:
        (tool,) = model.portal.call(model.client.list_tools).tools
        assert model.text(tool.name) == "I am exa"
        assert len(configured.machines()) == 2
        sandbox.kill()
        eventually(lambda: not configured.machines(), "the server's sandbox to end")
    assert "mcp.call" in {event["action"] for event in configured.events()}
    assert credential not in configured.audit_log() and sandbox.get_mcp_token() not in configured.audit_log()


def test_the_token_is_one_sandboxes_and_outlasts_a_restart(configured):
    let_in = 404  # it names no session
    with configured.create(mcp={"github": {}}) as sandbox:
        token = sandbox.get_mcp_token()
        assert [status(configured, sandbox, each) for each in (token, None, configured.agent_key)] == [
            let_in,
            401,
            401,
        ]
        assert status(configured, sandbox, token, Origin="https://other.test") == 403
        assert not sandbox.files.exists("/etc/mcp-gateway")

        (fork,) = sandbox.fork()
        assert [status(configured, fork, each) for each in (fork.get_mcp_token(), token)] == [let_in, 401]
        fork.kill()

        configured.restart()
        assert Sandbox.connect(sandbox.sandbox_id, **configured.options).get_mcp_token() == token
        assert status(configured, sandbox, token) == let_in


def test_the_javascript_sdk(configured):
    env = node_environment(**configured.sdk_env)
    done = subprocess.run([NODE, JS / "mcp_option.mjs"], env=env, capture_output=True, text=True, timeout=200)
    assert done.stdout == "I am exa\nI am github\n", done.stderr


def test_a_server_that_is_not_configured_is_named(configured, server):
    with pytest.raises(SandboxException, match=r"notion.*exa, github"):
        configured.create(mcp={"exa": {}, "notion": {}})
    with pytest.raises(SandboxException, match=r"needs the option mcp"):
        configured.create(mcp={})
    with pytest.raises(SandboxException, match=r"mcp\.config"):
        server.create(mcp={"exa": {}})


def test_a_token_ends_with_its_key_and_another_team_has_none(configured):
    def as_key(key):
        return configured.options | {"api_key": key}

    with configured.create(mcp={"github": {}}) as sandbox:
        token = Sandbox.connect(sandbox.sandbox_id, **as_key(configured.new_key("guest"))).get_mcp_token()
        assert status(configured, sandbox, token) == 404
        (key,) = (key for key in configured.admin("GET", "/caisson/v1/keys").json() if key["name"] == "guest")
        configured.admin("DELETE", f"/caisson/v1/keys/{key['id']}").raise_for_status()
        assert [status(configured, sandbox, each) for each in (token, sandbox.get_mcp_token())] == [401, 404]
    with pytest.raises(SandboxException, match=r"mcp\.teams"):
        Sandbox.create(mcp={"unknown": {}}, **as_key(configured.new_team("other")))
