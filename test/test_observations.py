"""A sandbox's metrics and logs."""

import datetime
import json
import time

import pytest
from harness import eventually, shell
from harness.ports import visit

MIB = 1 << 20


def test_metrics_follow_what_a_sandbox_uses(server, new_sandbox):
    box = new_sandbox(template="base", metadata={"caisson.memory": "512MiB", "caisson.cpus": "1"})
    before = box.get_metrics()[-1]
    assert (before.cpu_count, before.mem_total, before.disk_total) == (1, 512 * MIB, 10240 * MIB)
    assert 0 < before.mem_used < 150 * MIB and before.disk_used < 16 * MIB

    box.commands.run("head -c 64M /dev/zero > file")
    box.commands.run("python3 -c 'held = b\"x\" * (200 << 20)\nwhile True: pass'", background=True)

    def shows_it():
        now = box.get_metrics()[-1]
        return now.mem_used > 200 * MIB and 64 * MIB <= now.disk_used < 80 * MIB and now.cpu_used_pct > 2

    eventually(shows_it, "the memory, the file and the loop")
    times = [metric.timestamp for metric in box.get_metrics()]
    assert times == sorted(set(times))
    assert [metric.timestamp for metric in box.get_metrics(start=times[1], end=times[1])] == [times[1]]
    assert box.get_metrics(end=times[0] - datetime.timedelta(hours=1)) == []

    bulk = server.http("GET", "/sandboxes/metrics", params={"sandbox_ids": f"{box.sandbox_id},unknown"})
    assert list(bulk.json()["sandboxes"]) == [box.sandbox_id]
    assert bulk.json()["sandboxes"][box.sandbox_id]["memUsed"] > 200 * MIB


def test_samples_are_taken_while_nobody_asks(base):
    time.sleep(7)
    asked = datetime.datetime.now(datetime.UTC)
    assert base.get_metrics()[0].timestamp < asked - datetime.timedelta(seconds=1)


def test_watching_a_sandbox_does_not_keep_it_awake_or_wake_it(start_server):
    server = start_server("version: 1\nprofiles:\n  standard: {hibernate_after: 500ms}\n")
    box = server.create(template="base")

    def actions():
        assert box.get_metrics()
        logs = server.http("GET", f"/v2/sandboxes/{box.sandbox_id}/logs").json()["logs"]
        return [entry["fields"]["action"] for entry in logs]

    eventually(lambda: "sandbox.hibernate" in actions(), "it to hibernate")
    assert actions()[-1] == "sandbox.hibernate"
    assert "port is not open" in visit(server, box.get_host(8000)).text
    eventually(lambda: actions().count("sandbox.hibernate") == 2, "it to hibernate again after a request")


def test_logs_are_paged_and_filtered_and_outlast_the_sandbox(server, base, new_sandbox):
    def logs(**query):
        answer = server.http("GET", f"/v2/sandboxes/{base.sandbox_id}/logs", params=query)
        return answer.raise_for_status().json()["logs"]

    def actions(**query):
        return [entry["fields"]["action"] for entry in logs(**query)]

    assert actions() == ["sandbox.create"]
    assert logs()[0]["fields"]["profile"] == "standard"
    new_sandbox(template="base").commands.run("echo needle of another")
    base.commands.run("echo needle")
    base.files.list(".")
    shell(base, "getent hosts denied.test")
    base.kill()

    everything = logs()
    untraced = [event for event in server.events(base.sandbox_id) if event["source"] != "kernel"]
    assert actions() == [event["action"] for event in untraced]
    assert logs(limit=2) == everything[:2] and logs(limit=0) == []
    assert logs(limit=2, direction="backward") == everything[:-3:-1]
    assert actions(search="needle") == ["command.start"] and logs(search="NEEDLE") == []
    assert set(actions(level="warn")) == {"egress.denied"}
    assert "file.list" in set(actions()) - set(actions(level="info"))

    def milliseconds(entry):
        since = datetime.datetime.fromisoformat(entry["timestamp"]) - datetime.datetime.fromtimestamp(
            0, datetime.UTC
        )
        return since // datetime.timedelta(milliseconds=1)

    cursor = milliseconds(everything[2])
    later = [entry for entry in everything if milliseconds(entry) >= cursor]
    assert logs(cursor=cursor) == later != everything
    assert logs(cursor=cursor - 1, direction="backward") == everything[: -len(later)][::-1]

    older = server.http("GET", f"/sandboxes/{base.sandbox_id}/logs", params={"start": cursor}).json()
    assert older["logEntries"] == later
    assert [json.loads(log["line"])["message"] for log in older["logs"]] == [e["message"] for e in later]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/sandboxes/{id}/metrics?start=soon", 400),
        ("/sandboxes/{id}/metrics?start=2&end=1", 400),
        ("/sandboxes/metrics", 400),
        ("/sandboxes/unknown/metrics", 404),
        ("/v2/sandboxes/{id}/logs?limit=1001", 400),
        ("/v2/sandboxes/{id}/logs?level=loud", 400),
        ("/v2/sandboxes/{id}/logs?direction=up", 400),
        ("/sandboxes/{id}/logs?start=-1", 400),
        ("/sandboxes/unknown/logs", 404),
    ],
)
def test_bad_queries_are_refused(server, path, status):
    assert server.http("GET", path.format(id="any")).status_code == status
    assert server.http("GET", path.format(id="any"), key="").status_code == 401
