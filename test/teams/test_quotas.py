"""Quotas and rates hold on every path that starts or stores something."""

import collections
import concurrent.futures
import json

import pytest
from harness import eventually

GIB = 1 << 30


def assert_over(answer, words):
    assert answer.status_code == 429 and int(answer.headers["Retry-After"]) > 0, answer.text
    assert words in answer.text and "caisson team set" in answer.text


def test_creates_at_once_get_exactly_the_quota(new_team):
    team = new_team(sandboxes=2)
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda _: team.try_create(), range(12)))
    assert collections.Counter(answer.status_code for answer in answers) == {201: 2, 429: 10}
    assert_over(next(answer for answer in answers if answer.is_error), "quota of 2 for running sandboxes")
    assert new_team().try_create().status_code == 201

    made = next(answer for answer in answers if answer.is_success).json()["sandboxID"]
    team.ok("DELETE", f"/sandboxes/{made}")
    assert team.try_create().status_code == 201
    assert team.used().items() >= {"sandboxes": 2, "cpus": 4, "memoryBytes": 2 * GIB}.items()


def test_every_way_to_start_a_sandbox_counts(world, new_team):
    team = new_team("busy", sandboxes=1)
    asleep = team.try_create(autoPause=True, autoResume={"enabled": True}).json()
    path = "/sandboxes/" + asleep["sandboxID"]
    snapshot = team.ok("POST", path + "/snapshots")["snapshotID"]
    team.ok("POST", path + "/pause")
    running = team.create()
    inside = {"E2b-Sandbox-Id": asleep["sandboxID"], "X-Access-Token": asleep["envdAccessToken"]}
    for answer in [
        team.try_create(templateID=snapshot),
        team("POST", path + "/connect", json={"timeout": 60}),
        team("GET", "/files?path=/etc/hostname", headers=inside),
        team("POST", path + "/fork", json={"count": 2}),
        team("POST", "/caisson/v1/workspaces", json={"repository": "zebra-app"}),
    ]:
        assert_over(answer, "running sandboxes")
    servers = json.dumps({"servers": [{"name": "silent", "argv": ["true"]}]})
    inspected = team.ok("POST", "/caisson/v1/mcp/inspections", content=servers + "\n")
    assert "running sandboxes" in inspected["servers"][0]["error"]

    build, _ = team.start_build("waits", world.image)
    eventually(lambda: "running sandboxes" in team("GET", build + "/logs").text, "the build to wait", 200)
    running.kill()
    assert team.await_build(build)["status"] == "ready"

    forks = team.ok("POST", path + "/fork", json={"count": 3})
    assert sorted(fork.get("error", {}).get("code", 201) for fork in forks) == [201, 429, 429]
    team.set(sandboxes=None, keptSandboxes=2)
    assert_over(team.try_create(), "running or paused")
    assert team("POST", path + "/connect", json={"timeout": 60}).status_code == 201


def test_cpus_and_memory_are_added_up_and_count_what_already_runs(new_team):
    team = new_team()
    first = team.create(metadata={"caisson.cpus": "1.5", "caisson.memory": "512MiB"})
    team.set(cpus=3, memoryBytes=GIB)
    assert_over(team.try_create(metadata={"caisson.memory": "256MiB"}), "quota of 3 for CPUs, uses 1.5")
    assert_over(team.try_create(metadata={"caisson.cpus": "1"}), "quota of 1GiB for memory, uses 512MiB")
    never = team.try_create(metadata={"caisson.cpus": "4"})
    assert never.status_code == 403 and "this alone takes 4" in never.text

    first.pause()
    larger = team("POST", f"/sandboxes/{first.sandbox_id}/connect", json={"timeout": 60, "memoryMB": 2048})
    assert larger.status_code == 403 and team.used()["memoryBytes"] == 0
    team.ok("POST", f"/sandboxes/{first.sandbox_id}/connect", json={"timeout": 60, "memoryMB": 1024})
    assert team.used()["memoryBytes"] == GIB


def test_what_is_stored_counts_until_it_is_deleted(world, new_team):
    team = new_team(snapshots=1, volumes=2, volumeBytes=3 << 20, templates=2, builds=1)
    snapshots = f"/sandboxes/{team.create().sandbox_id}/snapshots"
    first = team.ok("POST", snapshots)["snapshotID"]
    assert_over(team("POST", snapshots), "snapshots")
    team.ok("DELETE", f"/templates/{first}")
    team.ok("POST", snapshots)

    def volume(name, mebibytes):
        return team(
            "POST", "/caisson/v1/volumes", json={"name": name, "quota": {"sizeBytes": mebibytes << 20}}
        )

    assert volume("a", 2).is_success
    assert_over(volume("b", 2), "volume space")
    assert volume("b", 1).is_success
    assert_over(team("POST", "/volumes", json={"name": "c"}), "quota of 2 for volumes")
    assert_over(
        team("PATCH", "/caisson/v1/volumes/b", json={"quota": {"sizeBytes": 2 << 20}}), "volume space"
    )
    assert [v["quota"]["sizeBytes"] >> 20 for v in team.ok("GET", "/caisson/v1/volumes")] == [2, 1]

    slow, started = team.start_build("slow", world.image, "sleep 600")
    assert started.is_success
    assert_over(team.start_build("second", world.image)[1], "builds at once")
    assert_over(team("POST", "/v3/templates", json={"name": "third"}), "templates")
    team.ok("POST", f"/caisson/v1{slow}/cancel")
    team.await_build(slow)
    assert team.start_build("second", world.image)[1].is_success


def test_rates_say_how_long_to_wait_and_never_lock_an_admin_out(new_team):
    team = new_team(requestsPerMinute=3, startsPerMinute=1)
    key = team.new_key()
    made = team.try_create(key["secret"]).json()["sandboxID"]
    assert_over(team.try_create(key["secret"]), "1 sandbox starts a minute")
    refused = eventually(
        lambda: (a := team("GET", "/sandboxes", key=key["secret"])).is_error and a, "the limit"
    )
    assert_over(refused, "3 requests a minute")
    assert int(refused.headers["Retry-After"]) <= 20
    assert team("DELETE", f"/sandboxes/{made}", key=key["secret"]).status_code == 204
    assert team("GET", "/caisson/v1/keys").is_success

    team.set(requestsPerMinute=None)
    assert team("GET", "/sandboxes", key=key["secret"]).is_success


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"name": "Two Words"}, "not a team's name"),
        ({"name": "../up"}, "not a team's name"),
        ({"quota": {}}, 'unknown field \\"quota\\"'),
        ({"quotas": {"sandbox": 1}}, "there is no quota"),
        ({"quotas": {"sandboxes": -1}}, "from 0 to"),
        ({"quotas": {"sandboxes": 1.5}}, "whole number"),
        ({"quotas": {"memoryBytes": "1GiB"}}, "cannot be a JSON string"),
        ({"quotas": {"requestsPerMinute": 0}}, "from 1 to"),
        ({"profiles": ["none"]}, "there is no profile"),
    ],
)
def test_a_bad_team_is_refused(server, body, words):
    refused = server.admin("POST", "/caisson/v1/teams", json={"name": "bad"} | body)
    assert refused.status_code == 400 and words in refused.text
    assert server.admin("GET", "/caisson/v1/teams/bad").status_code == 404
