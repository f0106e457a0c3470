"""Servers inside a sandbox are reachable at get_host, on an origin apart from the API's."""

import contextlib
import http.client
import os
import socket
import ssl
import threading

import httpx
import pytest
from e2b import SandboxException
from harness import eventually, shell
from harness.clients import policy
from harness.ports import open_request, read_until, serve, visit
from harness.upstream import Authority

TOKEN = "E2B-Traffic-Access-Token"


@pytest.fixture(scope="module")
def site(server):
    """A sandbox with a server on port 8000, which tests share."""
    with server.create(template="base") as sandbox:
        serve(sandbox)
        yield sandbox


def test_a_request_arrives_as_it_was_sent(server, site):
    host = site.get_host(8000)
    answer = visit(server, host, "/a%2Fb//c?x=1;y=%zz", headers={"X-API-Key": "the app's own"})
    assert host == f"8000-{site.sandbox_id}.localhost:{httpx.URL(server.url).port}"
    assert answer.json()["path"] == "/a%2Fb//c?x=1;y=%zz"
    headers = answer.json()["headers"]
    assert (headers["host"], headers["x-api-key"]) == (host, "the app's own")
    assert (headers["x-forwarded-for"], headers["x-forwarded-proto"]) == ("127.0.0.1", "http")
    assert answer.headers["Set-Cookie"] == "from=guest"
    assert "X-Accel-Redirect" not in answer.headers


@pytest.mark.parametrize(("port", "address"), [(8001, "127.0.0.1"), (8002, "::1"), (8003, "::")])
def test_loopback_is_reachable(server, site, port, address):
    serve(site, port, address)
    assert visit(server, site.get_host(port)).status_code == 200


def test_a_body_streams_both_ways_at_once(server, site):
    body = os.urandom(24 << 20)
    head = f"Content-Length: {len(body)}"
    with open_request(server, site.get_host(8000), "/echo", head, method="POST") as connection:
        sending = threading.Thread(target=connection.sendall, args=[body])
        sending.start()
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        assert answer.read() == body
        sending.join()


def test_an_answer_may_come_before_the_body_is_read(server, site):
    with open_request(server, site.get_host(8000), "/", "Content-Length: 9999999", method="POST") as client:
        assert read_until(client, b"}}").startswith(b"HTTP/1.1 200")
    assert "panic" not in server.log()


def test_events_arrive_one_by_one(server, site):
    with open_request(server, site.get_host(8000), "/events") as connection:
        assert b"second" not in read_until(connection, b"data: first\n\n")
        visit(server, site.get_host(8000), "/release")
        assert b"data: second" in read_until(connection, b"0\r\n\r\n")


def test_a_websocket_carries_messages_and_a_half_close(server, site):
    upgrade = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="]
    with open_request(server, site.get_host(8000), "/socket", *upgrade) as connection:
        head = read_until(connection, b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 101") and b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in head
        for word in (b"one", b"two"):
            connection.sendall(b"\x81\x83\0\0\0\0" + word)
            assert read_until(connection, word.upper()) == b"\x81\x03" + word.upper()
        connection.shutdown(socket.SHUT_WR)
        assert connection.makefile("rb").read() == b"\x88\x00"


def test_a_kill_cuts_an_answer_and_then_the_sandbox_is_not_found(server, base):
    serve(base)
    with open_request(server, base.get_host(8000), "/events") as connection:
        answer = http.client.HTTPResponse(connection)
        answer.begin()
        assert answer.readline() == b"data: first\n"
        base.kill()
        with pytest.raises(http.client.IncompleteRead):
            answer.read()
    for port in (8000, 49983):
        gone = visit(server, base.get_host(port), "/health")
        assert gone.status_code == gone.json()["code"] == 502
        assert (gone.json()["message"], gone.json()["sandboxId"]) == (
            "The sandbox was not found",
            base.sandbox_id,
        )


def test_a_pause_cuts_connections_and_a_server_lives_on(server, base):
    serve(base)
    host = base.get_host(8000)
    with open_request(server, host, "/events") as connection:
        read_until(connection, b"data: first\n\n\r\n")
        base.pause()
        assert connection.makefile("rb").read() == b""
    assert visit(server, host).status_code == 502
    base.connect()
    assert visit(server, host).status_code == 200


def test_only_the_token_resumes_a_private_sandbox_and_a_fork_has_its_own(server, new_sandbox):
    lifecycle = {"on_timeout": "pause", "auto_resume": True}
    box = new_sandbox(template="base", network={"allow_public_traffic": False}, lifecycle=lifecycle)
    serve(box)
    box.pause()
    token = {TOKEN: box.traffic_access_token}
    assert visit(server, box.get_host(8000)).status_code == 403
    assert server.describe(box.sandbox_id)["state"] == "paused"
    assert visit(server, box.get_host(8000), headers=token).status_code == 200

    (fork,) = box.fork()
    with fork:
        assert visit(server, fork.get_host(8000), headers=token).status_code == 403
        assert visit(server, fork.get_host(8000), headers={TOKEN: fork.traffic_access_token}).is_success


def test_a_closed_port_and_a_bad_answer_are_explained(server, site):
    closed = visit(server, site.get_host(9))
    assert (closed.status_code, closed.json()["port"]) == (502, 9)
    assert "port is not open" in closed.json()["message"]
    for path in ("/padded", "/garbage"):
        bad = visit(server, site.get_host(8000), path)
        assert (bad.status_code, bad.json()["sandboxId"]) == (502, site.sandbox_id)
        assert "no valid HTTP response" in bad.text and "not http" not in bad.text


def test_a_sandboxs_host_never_reaches_the_api(server, site):
    key = {"X-API-Key": server.agent_key}
    name = site.get_host(8000).split(":")[0]
    for host in (name, name.upper() + ".:1"):
        assert visit(server, host, "/v2/sandboxes", headers=key).json()["path"] == "/v2/sandboxes"
    for host in (site.get_host(0), site.get_host(65536), "0" + name, "www." + name, "80-.localhost"):
        assert visit(server, host, "/v2/sandboxes", headers=key).status_code == 400
    for port in (49983, 49999):
        for path in ("/v2/sandboxes", "/caisson/v1/status", "/metrics"):
            assert visit(server, site.get_host(port), path, headers=key).status_code == 404


def test_the_daemon_and_the_interpreter_have_hosts_of_their_own(server, site):
    token = {"X-Access-Token": server.http("GET", f"/sandboxes/{site.sandbox_id}").json()["envdAccessToken"]}
    daemon, interpreter = site.get_host(49983), site.get_host(49999)
    assert "class Handler" in visit(server, daemon, "/files?path=web_app.py", headers=token).text
    assert visit(server, daemon, "/files?path=web_app.py").status_code == 401
    assert visit(server, interpreter, "/contexts", headers=token).status_code == 200
    assert visit(server, interpreter, "/files?path=web_app.py", headers=token).status_code == 404


def test_headers_reach_a_port_but_give_no_page_on_the_apis_origin(server, site):
    routing = {"E2b-Sandbox-Id": site.sandbox_id, "E2b-Sandbox-Port": "8000"}
    credentials = {"Authorization": f"Bearer {server.agent_key}", "Cookie": "of=api"}
    answer = server.http("GET", "/v2/sandboxes", headers=routing | credentials)
    assert answer.json()["path"] == "/v2/sandboxes"
    assert server.agent_key not in answer.text and "of=api" not in answer.text
    assert "Set-Cookie" not in answer.headers
    assert answer.headers["Content-Security-Policy"].startswith("sandbox")
    assert answer.headers["Cache-Control"] == "no-store"
    for browser in ({"Sec-Fetch-Site": "same-origin"}, {"Origin": "http://example.test"}):
        assert server.http("GET", "/", headers=routing | browser).status_code == 403


def test_the_options_hold_across_an_update_and_a_restart(start_server, tmp_path):
    server = start_server()
    options = {
        "allow_public_traffic": False,
        "expose_localhost_ports": False,
        "mask_request_host": "app.test:${PORT}",
        "https_ports": [8443, 8444],
    }
    box = server.create(template="base", network=options)
    for name, path in zip(("cert", "key"), Authority(tmp_path).issue("app.test"), strict=True):
        box.files.write(name, path.read_text())
    serve(box, 8443, tls="cert key")
    serve(box, 8444)
    serve(box, 8001, "127.0.0.1")
    box.update_network({"deny_out": ["203.0.113.0/24"]})
    server.restart()

    assert options.items() <= box.get_info().network.items()
    token = {TOKEN: box.traffic_access_token}
    for wrong in ({}, {TOKEN: "0" * 64}):
        assert visit(server, box.get_host(8443), headers=wrong).status_code == 403
    headers = visit(server, box.get_host(8443), headers=token).json()["headers"]
    assert (headers["host"], headers["x-forwarded-host"]) == ("app.test:8443", box.get_host(8443))
    assert box.traffic_access_token not in str(headers)
    assert "TLS handshake" in visit(server, box.get_host(8444), headers=token).text
    assert "port is not open" in visit(server, box.get_host(8001), headers=token).text
    opening = server.http("PUT", f"/sandboxes/{box.sandbox_id}/network", json={"allowPublicTraffic": True})
    assert opening.status_code == 400 and "fixed" in opening.text


@pytest.mark.parametrize(
    "options", [{"https_ports": [49983]}, {"https_ports": [70000]}, {"mask_request_host": "a\r\nb: c"}]
)
def test_bad_options_are_refused(server, options):
    with pytest.raises(SandboxException, match=r"network\.(httpsPorts|maskRequestHost)"):
        server.create(template="base", network=options)


def test_connections_and_their_records_are_bounded(start_server):
    server = start_server()
    box = server.create(template="base")
    serve(box)
    host = box.get_host(8000)
    with contextlib.ExitStack() as connections:
        for _ in range(256):
            read_until(connections.enter_context(open_request(server, host, "/events?key=hidden")), b"first")
        assert [visit(server, host).status_code for _ in range(20)] == [429] * 20
        assert box.commands.run("echo alive").stdout == "alive\n"
    eventually(lambda: visit(server, host).is_success, "a free connection")
    server.kill_sandboxes()
    server.stop()

    events = server.events(box.sandbox_id)
    requests, denials, summaries = (
        [event["details"] for event in events if event["action"] == f"port.{verb}"]
        for verb in ("request", "denied", "traffic")
    )
    assert {"port": 8000, "method": "GET", "path": "/events"}.items() <= requests[0].items()
    assert 0 < len(requests) <= 60 * len(summaries) and 0 < len(denials) <= 10 * len(summaries)
    assert sum(summary["requests"] for summary in summaries) == 257
    assert "hidden" not in server.audit_log()


def test_a_listener_of_their_own_with_tls_and_tokens(start_server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    authority = Authority(tmp_path)
    cert, key = authority.issue("*.boxes.test")
    rules = policy(
        {"standard": {"allow": [{"host": "own.test", "ports": [port], "private": True}]}},
        hosts={"own.test": "127.0.0.1"},
    )
    flags = ["--ports-listen", f"127.0.0.1:{port}", "--ports-domain", "boxes.test", "--ports-require-token"]
    server = start_server(rules, [*flags, "--ports-cert", cert, "--ports-key", key])
    box = server.create(template="base")
    serve(box)
    host, token = box.get_host(8000), {TOKEN: box.traffic_access_token}

    def get(path, headers, trusted=authority, **client):
        context = ssl.create_default_context(cafile=trusted.file)
        with httpx.Client(verify=context, trust_env=False, **client) as https:
            url = f"https://127.0.0.1:{port}{path}"
            return https.get(url, headers={"Host": host} | headers, extensions={"sni_hostname": host})

    for http2 in (False, True):
        answer = get("/", token, http2=http2)
        assert answer.http_version == ("HTTP/2" if http2 else "HTTP/1.1")
        assert answer.json()["headers"]["x-forwarded-proto"] == "https"
    assert "--ports-require-token" in get("/", {}).json()["message"]
    assert get("/v2/sandboxes", {"Host": "boxes.test", "X-API-Key": server.agent_key}).status_code == 404
    assert visit(server, host, headers=token).status_code == 400
    assert "Caisson's own" in str(shell(box, f"curl -sS http://own.test:{port}/"))

    (tmp_path / "renewed").mkdir()
    renewer = Authority(tmp_path / "renewed", "Renewing CA")
    for new, old in zip(renewer.issue("*.boxes.test"), (cert, key), strict=True):
        new.replace(old)

    def renewed():
        with contextlib.suppress(httpx.ConnectError):
            return get("/", token, renewer).is_success

    eventually(renewed, "the new certificate")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [(["--ports-domain", "10.0.0.1"], "not a name"), (["--ports-cert", "cert"], "TLS takes all of")],
)
def test_bad_flags_are_refused(caisson, flags, complaint):
    refused = caisson("serve", "--listen", "127.0.0.1:0", *flags)
    assert refused.returncode != 0 and complaint in refused.stderr
