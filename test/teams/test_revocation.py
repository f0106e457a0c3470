"""A key that is revoked or expires takes with it all that it was given."""

import concurrent.futures
import contextlib
import datetime
import sqlite3

import httpx
import pytest
from e2b import AuthenticationException
from e2b_code_interpreter import Sandbox
from harness import eventually, shell
from harness.ports import open_request, read_until, serve, visit
from harness.teams import KEYS


def in_seconds(count):
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=count)).isoformat()


def is_cut(connection):
    """Reads to the end of a connection, and fails if none comes."""
    with connection:
        try:
            while connection.recv(1 << 20):
                pass
        except ConnectionResetError:
            pass
    return True


def test_s3_revoking_a_key_ends_its_tokens_urls_and_streams_and_no_others(world, server, new_team):
    team = new_team()
    key = team.new_key()
    sandbox = team.create(key["secret"], network={"allow_public_traffic": False})
    kept = Sandbox.connect(sandbox.sandbox_id, **server.options | {"api_key": team.key})
    serve(sandbox)
    shell(sandbox, "head -c 64M /dev/zero > large")
    found = team.ok("GET", f"/sandboxes/{sandbox.sandbox_id}", key=key["secret"])
    volume = team.ok("POST", "/volumes", key=key["secret"], json={"name": "v"})
    kept_volume = team.ok("GET", f"/volumes/{volume['volumeID']}")
    offered = team.ok("POST", "/v3/templates", key=key["secret"], json={"name": "offered"})["templateID"]
    upload = team.ok("GET", f"/templates/{offered}/files/abc", key=key["secret"])["url"]

    def reach(through, token):
        traffic = {"E2B-Traffic-Access-Token": through.traffic_access_token}
        bearer = {"Authorization": "Bearer " + token}
        answers = [
            httpx.get(through.download_url("/etc/hostname"), trust_env=False),
            visit(server, through.get_host(8000), headers=traffic),
            server.http("GET", f"/volumecontent/{volume['volumeID']}/dir?path=/", key="", headers=bearer),
        ]
        return [answer.status_code for answer in answers]

    assert reach(sandbox, volume["token"]) == reach(kept, kept_volume["token"]) == [200] * 3
    inside = [f"E2b-Sandbox-Id: {sandbox.sandbox_id}", f"X-Access-Token: {found['envdAccessToken']}"]
    unread = open_request(server, "localhost", "/files?path=large", *inside)
    read_until(unread, b"200 OK")
    unsent = open_request(
        server,
        "localhost",
        f"/volumecontent/{volume['volumeID']}/file?path=/half",
        f"Authorization: Bearer {volume['token']}",
        "Content-Length: 100",
        "Expect: 100-continue",
        method="PUT",
    )
    read_until(unsent, b"100 Continue")
    build, _ = team.start_build("slow", world.image, "sleep 600", key=key["secret"])
    ours, theirs = (
        s.commands.run("until [ -e go ]; do sleep 0.1; done", background=True) for s in (sandbox, kept)
    )

    with concurrent.futures.ThreadPoolExecutor() as pool:
        waiting = pool.submit(ours.wait)
        team.ok("DELETE", f"{KEYS}/{key['id']}")
        assert "revoked" in str(waiting.exception(30))
    assert reach(sandbox, volume["token"]) == [401] * 3
    with pytest.raises(AuthenticationException, match="revoked"):
        sandbox.files.read("/etc/hostname")
    assert is_cut(unsent) and is_cut(unread)
    assert httpx.put(upload, content=b"", trust_env=False).status_code == 403
    assert "revoked" in team.await_build(build)["reason"]["message"]

    assert reach(kept, kept_volume["token"]) == [200] * 3
    kept.files.write("go", "")
    assert theirs.wait().exit_code == 0


def test_revoking_a_key_ends_its_mcp_sessions(server, new_team):
    team = new_team()
    key = team.new_key()
    body = b'{"servers": [{"name": "silent", "argv": ["sleep", "600"]}]}\n'
    headers = [f"X-API-Key: {key['secret']}", "Upgrade: caisson-mcp/1", f"Content-Length: {len(body)}"]
    session = open_request(server, "localhost", "/caisson/v1/mcp/sessions", *headers, method="POST")
    session.sendall(body)
    read_until(session, b"101 Switching")
    team.ok("DELETE", f"{KEYS}/{key['id']}")
    assert is_cut(session)
    eventually(lambda: team.used()["sandboxes"] == 0, "its sandbox to end")


def test_a_key_that_expires_ends_as_one_that_is_revoked(server, new_team):
    team = new_team()
    made = team.create()
    key = team.new_key("brief", role="admin", expiresAt=in_seconds(3))
    sandbox = Sandbox.connect(made.sandbox_id, **server.options | {"api_key": key["secret"]})
    heir = team.ok("POST", KEYS, key=key["secret"], json={"name": "heir"})
    longer = team("POST", KEYS, key=key["secret"], json={"name": "heir", "expiresAt": in_seconds(600)})
    assert heir["expiresAt"] == key["expiresAt"] and longer.status_code == 403

    with pytest.raises(Exception, match="has expired"):
        sandbox.commands.run("sleep 60")
    refused = team("GET", "/sandboxes", key=key["secret"])
    assert refused.status_code == 401 and "has expired" in refused.text
    assert "has passed" in team("POST", KEYS, json={"name": "late", "expiresAt": in_seconds(-1)}).text


def test_an_older_servers_tokens_end_when_any_key_is_revoked_or_replaced(start_server):
    server = start_server()
    sandbox = server.create(template="base")
    sandbox.files.write("/tmp/note", "kept")
    spare = server.admin("POST", "/caisson/v1/keys", json={"name": "spare"}).json()

    def restart_as_upgraded():
        server.stop()
        with contextlib.closing(sqlite3.connect(server.data / "state.db")) as records, records:
            records.execute("UPDATE sandboxes SET lifecycle = '{}', holders = 'null'")
            records.execute("UPDATE teams SET revoked_at = 0")
        server.start()
        assert sandbox.files.read("/tmp/note") == "kept"

    def assert_only_new_tokens_work():
        with pytest.raises(Exception, match="older server's"):
            sandbox.files.read("/tmp/note")
        assert Sandbox.connect(sandbox.sandbox_id, **server.options).files.read("/tmp/note") == "kept"

    restart_as_upgraded()
    server.admin("DELETE", f"/caisson/v1/keys/{spare['id']}").raise_for_status()
    assert_only_new_tokens_work()

    restart_as_upgraded()
    (server.data / "keys" / "agent").unlink()
    server.restart()
    assert_only_new_tokens_work()


def test_a_key_can_revoke_itself(new_team):
    team = new_team()
    key = team.new_key(role="admin")
    assert team("DELETE", f"{KEYS}/{key['id']}", key=key["secret"]).status_code == 204
    assert [team("GET", KEYS, key=secret).status_code for secret in (key["secret"], team.key)] == [401, 200]
