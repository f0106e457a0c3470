"""Cassettes in a cluster's storage, whichever worker records or plays them."""

import os

from harness import eventually

CASSETTES = "/caisson/v1/cassettes"


def recording(cluster, name, **options):
    return cluster.create(template="base", metadata={"caisson.record": name}, **options)


def listed(cluster, **request):
    return {one["name"]: one for one in cluster.http("GET", CASSETTES, **request).raise_for_status().json()}


def replay(cluster, name):
    report = cluster.http("POST", f"{CASSETTES}/{name}/replay", timeout=300).raise_for_status().json()
    assert report["same"], report
    return [step["summary"].split()[-1] for step in report["steps"]]


def create_status(cluster, choice, name, **request):
    body = {"templateID": "base", "metadata": {f"caisson.{choice}": name}}
    return cluster.http("POST", "/sandboxes", json=body, **request).status_code


def test_a_recording_goes_on_through_a_drain_and_a_workers_death_in_a_pause(cluster):
    sandbox = recording(cluster, "journey")
    sandbox.files.write("/tmp/first", os.urandom(600_000))
    cluster.worker_of(sandbox.sandbox_id).stop()
    sandbox.files.write("/tmp/second", os.urandom(600_000))
    cluster.start()
    sandbox.pause()
    cluster.worker_of(sandbox.sandbox_id).kill()
    sandbox.connect()
    sandbox.commands.run("sha256sum /tmp/first /tmp/second; echo end")
    sandbox.kill()
    assert "cut" not in listed(cluster)["journey"]
    assert replay(cluster, "journey") == ["/tmp/first", "/tmp/second", "end"]


def test_a_cassette_is_one_recorders_or_its_players_and_one_teams(cluster):
    assert create_status(cluster, "replay", "held") == 404
    assert cluster.http("POST", f"{CASSETTES}/held/replay").status_code == 404
    sandbox = recording(cluster, "held")
    sandbox.commands.run("echo once")
    sandbox.pause()
    cluster.worker_of(sandbox.sandbox_id).stop()  # so that no worker has it
    assert [create_status(cluster, choice, "held") for choice in ("record", "replay")] == [409, 409]
    assert cluster.http("DELETE", f"{CASSETTES}/held").status_code == 409
    sandbox.kill()

    player = cluster.create(template="base", metadata={"caisson.replay": "held"})
    assert replay(cluster, "held") == ["once"]
    assert create_status(cluster, "record", "held") == 409
    player.kill()

    other = cluster.new_team("listeners")
    assert listed(cluster, key=other) == {}
    assert create_status(cluster, "replay", "held", key=other) == 404
    assert [cluster.http("DELETE", f"{CASSETTES}/held").status_code for _ in range(2)] == [204, 404]
    assert "held" not in listed(cluster)


def test_a_recording_that_is_lost_with_its_worker_is_kept_and_said_to_be_cut(cluster):
    def stored():
        return cluster.sql("SELECT md5(files) FROM archive_names WHERE name = 'cassette-default/short'")

    sandbox = recording(cluster, "short")
    before = stored()
    sandbox.files.make_dir("/tmp/kept")
    eventually(lambda: stored() != before, "the recording to be stored")
    assert "cut" not in listed(cluster)["short"]
    cluster.worker_of(sandbox.sandbox_id).kill()
    cluster.await_end(sandbox.sandbox_id)
    assert listed(cluster)["short"]["cut"]
    assert "the end of short was lost" in cluster.cli("cassette", "ls").stderr
    assert replay(cluster, "short") == ["/tmp/kept"]


def test_a_recording_that_ends_while_the_storage_is_away_is_stored_afterwards(cluster):
    sandbox = recording(cluster, "late")
    cluster.storage.stop()
    sandbox.commands.run("echo unsaved")
    sandbox.kill()
    assert create_status(cluster, "replay", "late") == 409
    cluster.storage.start()
    eventually(lambda: cluster.sql("SELECT count(*) FROM cassette_loans") == "0", "the cassette's return")
    assert replay(cluster, "late") == ["unsaved"]
