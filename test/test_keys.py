"""Keys, roles and the tokens of a sandbox."""

import stat

import pytest
from e2b import AuthenticationException

KEYED = [
    ("POST", "/sandboxes"),
    ("POST", "/v2/sandboxes"),
    ("GET", "/v2/sandboxes"),
    ("GET", "/sandboxes/{id}"),
    ("POST", "/sandboxes/{id}/connect"),
    ("POST", "/sandboxes/{id}/timeout"),
    ("DELETE", "/sandboxes/{id}"),
    ("GET", "/caisson/v1/sandboxes/{id}"),
    ("GET", "/caisson/v1/sandboxes/{id}/usage"),
    ("GET", "/caisson/v1/keys"),
]


def test_only_a_key_that_may_use_sandboxes_reaches_them(server, base):
    approver = server.new_key("reviewer", "approver")
    for key, status in [("", 401), ("e2b_" + "0" * 40, 401), (approver, 403)]:
        for method, path in KEYED:
            answer = server.http(method, path.format(id=base.sandbox_id), key=key, json={"timeout": 0})
            assert (answer.status_code, answer.json()["code"]) == (status, status), (method, path)
    assert base.is_running()


def test_a_token_opens_its_own_sandbox_alone(server, new_sandbox):
    ours, theirs = (new_sandbox(template="base").sandbox_id for _ in range(2))
    token = server.http("GET", f"/sandboxes/{ours}").json()["envdAccessToken"]
    for method, path in [("GET", "/files?path=/etc/hostname"), ("GET", "/contexts"), ("POST", "/execute")]:
        for sandbox_id, shown, status in [(ours, token, 200), (theirs, token, 401), (ours, "", 401)]:
            headers = {"E2b-Sandbox-Id": sandbox_id, "X-Access-Token": shown}
            body = {"code": "true", "language": "bash"} if method == "POST" else None
            assert server.http(method, path, headers=headers, json=body).status_code == status, path


def test_the_key_command(server):
    secret = server.cli("key", "create", "ci-runner").stdout.strip()
    with server.create(template="base", api_key=secret) as sandbox:
        assert server.describe(sandbox.sandbox_id)["principal"] == "ci-runner"
    listing = server.cli("key", "ls").stdout
    ((key_id, _, role, *_),) = (line.split() for line in listing.splitlines() if "ci-runner" in line)
    assert role == "agent" and secret not in listing

    assert server.cli("key", "revoke", key_id).returncode == 0
    with pytest.raises(AuthenticationException):
        server.create(template="base", api_key=secret)
    for args, words in [
        (["revoke", key_id], "there is no key"),
        (["revoke", "admin"], "replaced, not revoked"),
        (["create", "x", "--role", "king"], "agent, approver and admin"),
        (["create", "two words"], "a key's name"),
    ]:
        refused = server.cli("key", *args)
        assert refused.returncode == 1 and words in refused.stderr


def test_secrets_are_kept_only_in_private_files(server):
    made = server.new_key("stored")
    for role in ("admin", "agent"):
        assert stat.S_IMODE((server.data / "keys" / role).stat().st_mode) == 0o600
    assert stat.S_IMODE(server.data.stat().st_mode) == 0o700
    elsewhere = [server.log_file, *server.data.glob("state.db*"), *(server.data / "audit").iterdir()]
    content = b"".join(path.read_bytes() for path in elsewhere)
    assert b"stored" in content
    assert not any(secret.encode() in content for secret in (made, server.admin_key, server.agent_key))


def test_caisson_api_key_becomes_the_agent_key(start_server):
    first, second = "e2b_" + "1" * 40, "e2b_" + "2" * 40
    server = start_server(env={"CAISSON_API_KEY": first})
    admin_key = server.admin_key
    assert server.agent_key == first
    assert server.http("GET", "/caisson/v1/status").json()["caller"]["role"] == "agent"

    server.env = {"CAISSON_API_KEY": second}
    server.restart()
    assert (server.agent_key, server.admin_key) == (second, admin_key)
    assert [server.http("GET", "/sandboxes", key=key).status_code for key in (first, second)] == [401, 200]
