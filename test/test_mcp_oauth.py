"""OAuth in both directions, against a real identity provider."""

import base64
import json

import httpx
import pytest
from harness import CommandLine, eventually, identity
from harness.gateway import events, probe, write_policy, write_servers
from harness.mcp_clients import listening, over_http, post
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata


@pytest.fixture(scope="module")
def provider():
    with identity.provider() as running:
        yield running


@pytest.fixture(scope="module")
def url(server, provider, tmp_path_factory):
    flags = ["--issuer", provider.issuer, "--scope", "sandbox", "--template", "base"]
    with listening(server.cli, tmp_path_factory.mktemp("mcp") / "log", *flags) as found:
        yield found


class Memory:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def test_t2_the_official_client_finds_the_provider_and_logs_in(server, provider, url):
    kept, replies = Memory(), []

    async def browse(page):
        replies.append(provider.log_in(page))

    async def reply():
        return AuthorizationCodeResult(**replies.pop().params)

    about = OAuthClientMetadata(redirect_uris=["http://127.0.0.1:1/back"], token_endpoint_auth_method="none")
    with over_http(url, auth=OAuthClientProvider(url, about, kept, browse, reply)) as model:
        shown = server.http("GET", f"/sandboxes/{model.sandbox_id()}").json()
        assert shown["metadata"]["mcp.client"] == "oauth:ada"
        assert kept.tokens.access_token not in model.text("run_command", command="env") + server.audit_log()


def test_t2_a_token_must_be_for_this_server_fresh_whole_and_in_scope(server, provider, url):
    def refusal(token):
        answer = post(url, token)
        assert "resource_metadata=" in answer.headers["WWW-Authenticate"]
        return answer.status_code, answer.json()["error"]["message"]

    good = provider.token(url)
    assert post(url, good).status_code == 200
    assert refusal(None)[0] == refusal(server.agent_key)[0] == 401
    assert refusal(provider.token(url + "/other")) == (401, f"the token was not made for {url}")
    assert refusal(provider.token(url, scope="")) == (403, "the token needs the scopes sandbox")

    head, _, signature = good.split(".")
    claims = provider.token(url, "other").split(".")[1]
    assert "not signed by" in refusal(f"{head}.{claims}.{signature}")[1]
    unsigned = base64.urlsafe_b64encode(json.dumps({"alg": "none"}).encode()).decode().rstrip("=")
    assert refusal(f"{unsigned}.{claims}.")[0] == 401

    brief = provider.token(url, "brief")
    eventually(lambda: "has expired" in post(url, brief, "ping").text, "the token to expire")


def test_a_session_is_bound_to_its_subject(provider, url):
    session = post(url, provider.token(url)).headers["Mcp-Session-Id"]
    assert post(url, provider.token(url, "other"), "ping", {}, session).status_code == 404
    assert post(url, provider.token(url), "ping", {}, session).status_code == 200


def test_an_opaque_token_is_asked_about_each_time(server, provider, tmp_path):
    flags = ["--issuer", provider.issuer, "--introspect-as", "caisson"]
    with listening(
        server.cli, tmp_path / "log", *flags, env={"CAISSON_OAUTH_CLIENT_SECRET": provider.secret}
    ) as url:
        token = provider.token(url, "opaque")
        assert post(url, token).status_code == 200
        assert post(url, provider.token(url + "/other", "opaque")).status_code == 401
        provider.post("/token/revocation", "opaque", token=token)
        assert post(url, token).status_code == 401


def test_a_person_logs_in_and_out(caisson, provider, url):
    login = caisson.start("mcp", "login", url, "--no-browser")
    page = next(line.strip() for line in login.stderr if line.startswith(provider.issuer))
    asked = httpx.URL(page).params
    assert (asked["resource"], asked["code_challenge_method"]) == (url, "S256")
    back = provider.log_in(page)
    assert httpx.get(back.copy_set_param("state", "wrong"), trust_env=False).status_code == 400
    httpx.get(back, trust_env=False).raise_for_status()
    assert login.communicate(timeout=60)[0] == f"Logged in to {url}\n"

    (stored,) = (path for path in (caisson.data / "logins").iterdir() if path.suffix != ".lock")
    assert stored.stat().st_mode & 0o077 == 0 and provider.issuer.encode() not in stored.read_bytes()
    assert caisson("mcp", "logout", url).returncode == 0 and not stored.exists()
    assert "there is no login" in caisson("mcp", "logout", url).stderr


def test_a_machine_logs_in(caisson, provider, url):
    def log_in(secret, *flags):
        machine = ["--client-id", "robot", "--client-credentials", *flags]
        return caisson("mcp", "login", url, *machine, env={"CAISSON_OAUTH_CLIENT_SECRET": secret})

    assert "invalid_client" in log_in("wrong").stderr
    assert "not http://127.0.0.1:1" in log_in(provider.secret, "--issuer", "http://127.0.0.1:1").stderr
    assert log_in(provider.secret).stdout == f"Logged in to {url}\n"


def test_t2_the_gateway_reaches_a_remote_server_with_a_login_of_its_own(caisson, provider, tmp_path):
    """The remote server is a second gateway, which takes only the provider's tokens for itself."""
    far, guarded = CommandLine(tmp_path / "far"), ["--issuer", provider.issuer, "--scope", "sandbox"]
    (tmp_path / "own").mkdir()
    behind = [write_servers(tmp_path / "own", a=probe()), "--policy", write_policy(tmp_path / "own")]
    with listening(far, tmp_path / "far.log", *behind, *guarded, command="gateway") as remote:
        private = ",".join(httpx.URL(each).netloc.decode() for each in (remote, provider.issuer))
        near = [write_servers(tmp_path, far={"url": remote}), "--allow-private", private]
        with listening(caisson, tmp_path / "near.log", *near, *guarded, command="gateway") as url:
            assert post(url).status_code == post(url, provider.token(remote)).status_code == 401
            token = provider.token(url, "other")
            assert f"caisson mcp login {remote}" in post(url, token).text

            machine = ["--client-id", "robot", "--client-credentials"]
            secret = {"CAISSON_OAUTH_CLIENT_SECRET": provider.secret}
            caisson("mcp", "login", remote, *machine, env=secret, check=True)
            with over_http(url, token) as model:
                assert model.text("count") == "0"
        assert {event["details"]["client"] for event in events(far, "mcp.call")} == {"oauth:robot"}
        assert {event["details"]["client"] for event in events(caisson, "mcp.call")} == {"oauth:other"}
        assert token not in (caisson.data / "audit" / "events.jsonl").read_text()

        done = caisson("scan", "mcp", *near, "--json")
        assert (done.returncode, json.loads(done.stdout)["findings"]) == (0, []), done.stdout
