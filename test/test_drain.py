"""Taking a server out of service, and back into it."""

import time

import pytest
from harness import Server, eventually
from harness.metrics import scrape
from harness.openapi import Described
from harness.state import boot_id
from harness.teams import Team

DRAIN = "/caisson/v1/drain"


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("drain"), flags=["--pool", "0"]) as server:
        yield server


@pytest.fixture
def server(own_server):
    yield own_server
    own_server.admin("DELETE", DRAIN).raise_for_status()
    own_server.kill_sandboxes()


def test_running_work_finishes_and_new_work_is_refused(server):
    working, paused = server.create(template="base"), server.create(template="base")
    paused.pause()
    with server.cli.start("drain", "--timeout", "1h") as draining:
        eventually(lambda: server.http("GET", "/readyz").status_code == 503, "the drain")
        assert server.http("GET", "/healthz").is_success
        assert server.http("GET", "/caisson/v1/status").json()["draining"]
        for path, body in {
            "/v2/sandboxes": {"templateID": "base"},
            f"/sandboxes/{working.sandbox_id}/fork": {},
            f"/sandboxes/{paused.sandbox_id}/connect": {"timeout": 60},
            "/v3/templates": {"name": "late"},
        }.items():
            refused = server.http("POST", path, json=body)
            assert refused.status_code == 503 and "draining" in refused.text, path

        assert working.connect().commands.run("echo still here").stdout == "still here\n"
        metrics = scrape(server)
        assert [metrics[f"caisson_{name}"] for name in ("draining", "ready", "sandboxes_paused")] == [1, 0, 1]
        assert draining.poll() is None
        working.kill()
        assert draining.communicate(timeout=30)[0] == "Drained. Sandboxes that it paused: 0.\n"
    assert draining.returncode == 0


def test_the_deadline_pauses_the_rest_and_undoing_resumes_them(server):
    sandbox, paused = server.create(template="base", timeout=3000), server.create(template="base")
    paused.pause()
    boot = boot_id(sandbox)
    with server.cli.start("run", "--profile", "standard", "--", "sh", "-c", "echo on; sleep 600") as one_shot:
        assert one_shot.stdout.readline() == "on\n"
        assert server.cli("drain", "--now", check=True).stdout == "Drained. Sandboxes that it paused: 1.\n"
        assert one_shot.wait(30) == 125
    described = server.describe(sandbox.sandbox_id)
    assert described["state"] == "paused" and "drained" in described["notice"]

    assert "Taking new work" in server.cli("drain", "--undo", check=True).stdout
    assert server.http("GET", "/readyz").is_success
    assert boot_id(sandbox) == boot
    assert 2000 < sandbox.get_info().end_at.timestamp() - time.time() <= 3000
    assert server.describe(paused.sandbox_id)["state"] == "paused"
    actions = [event["action"] for event in server.events() if event["action"].startswith("server.")]
    assert actions[-2:] == ["server.drain", "server.undrain"]


def test_undoing_takes_nothing_of_a_teams_rate_of_starts(server):
    with Team(server, "slow", startsPerMinute=1) as team:
        path = f"/sandboxes/{team.create().sandbox_id}"
        server.cli("drain", "--now", check=True)
        assert team.ok("GET", path)["state"] == "paused"
        assert "failed" not in server.admin("DELETE", DRAIN).json()
        assert team.ok("GET", path)["state"] == "running"


def test_the_routes(server):
    call = Described(server)
    for method in "GET", "PUT", "DELETE":
        assert server.http(method, DRAIN).status_code == 403
    for timeout in -1, 1e30, "soon":
        call("put", DRAIN, 400, json={"timeoutSeconds": timeout})
    assert not call("get", DRAIN, 200)["draining"]
    first = call("put", DRAIN, 200)["deadline"]
    assert call("put", DRAIN, 200, json={"timeoutSeconds": 7200})["deadline"] > first
    for _ in range(2):
        assert not call("delete", DRAIN, 200)["draining"]
    assert not call.uncalled(DRAIN)
