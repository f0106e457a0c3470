"""caisson mcp serve over HTTP and in front of a server: who gets in, and whose each sandbox is."""

import ssl
import subprocess

import httpx
import pytest
from harness import CAISSON, eventually
from harness.mcp_clients import JS, NODE, listening, node_environment, over_http, post
from harness.upstream import Authority


@pytest.fixture(scope="module")
def url(server, tmp_path_factory):
    log = tmp_path_factory.mktemp("mcp") / "log"
    with listening(server.cli, log, "--origin", "https://app.test") as found:
        yield found


def test_each_client_has_its_own_sandboxes_which_end_with_it(server, url):
    key = server.new_key("mcp-ada")
    with over_http(url, key) as first:
        with over_http(url, key) as second:
            first.code("x = 1")
            assert "NameError" in second.code("x", failing=True)
            fork = second.text("fork").split()[0]
            theirs = [second.sandbox_id(), second.sandbox_id(sandbox=fork)]
            for name in fork, theirs[0]:
                assert "no sandbox" in first.code("1", sandbox=name, failing=True)
        assert [server.describe(each)["state"] for each in theirs] == ["ended", "ended"]
        assert first.code("x") == "1"
        assert server.describe(first.sandbox_id())["principal"] == "mcp-ada"


def test_a_sandbox_that_has_ended_is_explained_and_replaced(server, url):
    with over_http(url, server.agent_key) as model:
        server.admin("DELETE", f"/sandboxes/{model.sandbox_id()}")
        said = model.code("6 * 7")
        assert "has ended" in said and "a fresh one" in said and said.endswith("\n42")

        doomed = model.sandbox_id()
        call = model.begin("run_command", command="touch began; sleep 40")
        eventually(lambda: "began" in model.text("list_files"), "the command to begin")
        server.admin("DELETE", f"/sandboxes/{doomed}")
        assert call.result().is_error and "has ended" in call.result().content[0].text
        assert "began" not in model.text("list_files")


def test_only_an_agents_key_gets_in(server, url):
    approver = server.new_key("mcp-approver", "approver")
    for key in None, "wrong", server.admin_key, approver:
        refused = post(url, key)
        assert refused.status_code == 401 and refused.headers["WWW-Authenticate"].startswith("Bearer")
    started = server.cli("mcp", "serve", env={"CAISSON_URL": server.url, "CAISSON_API_KEY": server.admin_key})
    assert started.returncode == 1 and "only an agent key" in started.stderr


def test_a_session_is_bound_to_its_key(server, url):
    made = server.admin("POST", "/caisson/v1/keys", json={"name": "mcp-bob", "role": "agent"}).json()
    session = post(url, made["secret"]).headers["Mcp-Session-Id"]
    assert post(url, server.agent_key, "ping", {}, session).status_code == 404
    assert post(url, made["secret"], "ping", {}, session).status_code == 200
    server.admin("DELETE", f"/caisson/v1/keys/{made['id']}")
    assert post(url, made["secret"], "ping", {}, session).status_code == 401


def test_other_hosts_and_origins_are_refused(server, url):
    for headers in {"Host": "other.test"}, {"Origin": "https://other.test"}, {"Origin": "http://127.0.0.1:1"}:
        assert post(url, server.agent_key, headers=headers).status_code == 403
    allowed = post(url, server.agent_key, headers={"Origin": "https://app.test"})
    assert allowed.status_code == 200 and allowed.headers["Access-Control-Allow-Origin"] == "https://app.test"
    assert httpx.options(url, headers={"Origin": "https://app.test"}, trust_env=False).status_code == 204


def test_the_typescript_clients(server, url):
    before = server.sandbox_ids()
    tour = [NODE, JS / "mcp_tour.mjs", CAISSON, server.data, url, server.agent_key]
    done = subprocess.run(tour, env=node_environment(), capture_output=True, text=True, timeout=200)
    assert done.stdout.splitlines() == ["2 stdio", "2 http", "1 stdio", "1 http"], done.stderr
    eventually(lambda: server.sandbox_ids() == before, "their sandboxes to end")


def test_with_no_server_over_tls_and_with_no_sessions(caisson, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("127.0.0.1")
    flags = ["--sessionless", "--template", "base", "--tls-cert", certificate, "--tls-key", key]
    trust = ssl.create_default_context(cafile=authority.file)
    with listening(caisson, tmp_path / "log", *flags) as url:
        assert (
            httpx.post(url, headers={"Authorization": "Bearer no"}, verify=trust, trust_env=False).status_code
            == 401
        )
        agent_key = (caisson.data / "keys" / "agent").read_text().strip()
        with over_http(url, agent_key, verify=trust, mode="2026-07-28") as model:
            model.text("write_file", path="kept", content="yes")
            assert model.text("read_file", path="kept") == "yes"
