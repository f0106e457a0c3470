"""Control G4: private data, untrusted content and a way out never meet without approval."""

import concurrent.futures
import contextlib
import json
import types

import pytest
from harness import Server, eventually, shell
from harness.approvals import answer, held, waiting
from harness.clients import curl, local_rule, on_loopback, python
from harness.upstream import Authority, Listener, Upstream

PRIVATE = {"caisson.private": "true"}


def echo(connection):
    while data := connection.recv(100):
        connection.sendall(data)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three-way")
    ca = Authority(folder)
    with contextlib.ExitStack() as stack:
        web = stack.enter_context(Upstream(tls=ca.context("ours.test", "theirs.test")))
        raw = stack.enter_context(Listener(echo))
        egress = {
            "allow": [local_rule("ours.test", web, raw, trusted=True), local_rule("theirs.test", web, raw)]
        }
        policy = {
            "version": 1,
            "network": {
                "proxy": "none",
                "hosts": on_loopback("ours.test", "theirs.test"),
                "ca_file": str(ca.file),
            },
            "profiles": {"standard": {"egress": egress}, "analyst": {"private": True, "egress": egress}},
        }
        server = stack.enter_context(Server(folder, json.dumps(policy), ["--pool", "0"]))
        pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor())

        def refused(sandbox, url):
            """Returns the approval that a request waited for, having said no to it."""
            before, asking = len(web.requests), pool.submit(curl, sandbox, url)
            approval = held(server, sandbox)
            answer(server, approval, False)
            assert "three-way rule" in asking.result().stdout
            assert len(web.requests) == before
            return approval

        yield types.SimpleNamespace(
            server=server,
            web=web,
            raw=raw,
            pool=pool,
            refused=refused,
            ours=web.url("ours.test"),
            theirs=web.url("theirs.test"),
            create=lambda **more: server.create(**{"template": "base"} | more),
        )


def test_g4_requests_wait_only_once_both_marks_are_there(site):
    with site.create() as public:
        assert [curl(public, site.theirs).stdout for _ in range(2)] == ["hello"] * 2
    with site.create(metadata=PRIVATE) as sandbox:
        assert [curl(sandbox, url).stdout for url in (site.ours, site.ours, site.theirs)] == ["hello"] * 3
        marks = site.server.describe(sandbox.sandbox_id)["marks"]
        assert marks == {"private": "caisson.private", "untrusted": "theirs.test"}
        assert "theirs.test" in site.refused(sandbox, site.ours)["rule"]

        asking = site.pool.submit(curl, sandbox, site.theirs)
        answer(site.server, held(site.server, sandbox), True)
        assert asking.result().stdout == "hello"


def test_a_kept_connection_does_not_get_round_it(site):
    with site.create(metadata={"caisson.profile": "analyst"}) as sandbox:
        site.web.forget()
        asking = site.pool.submit(curl, sandbox, site.theirs + "second", site.theirs + "first")
        answer(site.server, held(site.server, sandbox), False)
        assert asking.result().stdout.startswith("hellocaisson: ")
        assert [request.path for request in site.web.requests] == ["/first"]


def test_tcp_waits_from_the_first_or_is_cut(site):
    talk = """
        import socket, time
        s = socket.create_connection(("{}", {}))
        try:
            while s.sendall(b"\\0") or s.recv(1):
                open("/tmp/talking", "w").close()
                time.sleep(0.05)
        except OSError:
            pass
    """
    with site.create(metadata=PRIVATE) as sandbox:
        trusted = python(sandbox, talk.format("ours.test", site.raw.port), background=True)
        eventually(lambda: sandbox.files.exists("/tmp/talking"), "the trusted connection")
        untrusted = python(sandbox, talk.format("theirs.test", site.raw.port), background=True)
        answer(site.server, held(site.server, sandbox), False)
        untrusted.wait()
        assert len(site.raw.connections) == 1

        assert curl(sandbox, site.theirs).stdout == "hello"
        assert "when the rule began to apply" in trusted.wait().stderr


def test_an_upload_under_way_is_cut_and_a_finished_one_is_not(site):
    upload = f"""
        import http.client, ssl
        finished = http.client.HTTPSConnection("ours.test", {site.web.port}, timeout=30)
        partial = http.client.HTTPSConnection("ours.test", {site.web.port}, timeout=30)
        finished.request("POST", "/", iter([b"chunked"]))
        finished.getresponse().read()
        partial.request("POST", "/", b"start", {{"Content-Length": "9000000"}})
        partial.send(bytes(1 << 20))
        finished.request("GET", "/")
        finished.getresponse().read()
        open("/tmp/uploading", "w").close()
        try:
            partial.getresponse()
        except (ConnectionError, ssl.SSLError):
            print("cut")
        finished.request("GET", "/")
        print(finished.getresponse().status)
    """
    with site.create(metadata=PRIVATE) as sandbox:
        uploading = python(sandbox, upload, background=True)
        eventually(lambda: sandbox.files.exists("/tmp/uploading"), "the upload")
        assert curl(sandbox, site.theirs).stdout == "hello"
        answer(site.server, held(site.server, sandbox), True)
        assert uploading.wait().stdout == "cut\n200\n"


def test_forks_snapshots_and_restarts_keep_the_marks(site):
    with site.create(metadata=PRIVATE) as sandbox:
        curl(sandbox, site.theirs)
        (fork,) = sandbox.fork()
        snapshot = sandbox.create_snapshot()
        with fork, site.create(template=snapshot.snapshot_id, metadata={"caisson.private": "false"}) as copy:
            site.server.restart()
            for each in sandbox, fork, copy:
                site.refused(each, site.ours)


def test_a_volume_that_is_set_private_marks_its_sandboxes(site):
    assert site.server.cli("volume", "create", "ledger").returncode == 0
    with site.create(volume_mounts={"/data": "ledger"}) as early:
        assert curl(early, site.theirs).stdout == "hello"
        assert "private" in site.server.cli("volume", "set", "ledger", "--private").stdout
        assert "the volume ledger" in site.refused(early, site.ours)["rule"]
    with site.create(volume_mounts={"/data": "ledger"}, metadata={"caisson.untrusted": "true"}) as late:
        site.refused(late, site.ours)
        assert shell(late, "ls /data").exit_code == 0 and not waiting(site.server, late)


def test_a_mistyped_mark_is_refused(site):
    refusal = site.server.http("POST", "/sandboxes", json={"metadata": {"caisson.private": "yes"}})
    assert refusal.status_code == 400 and "true or false" in refusal.text
