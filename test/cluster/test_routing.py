"""What fronts and workers do together, as plain processes."""

import base64
import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from e2b_code_interpreter import Sandbox
from harness import eventually

COUNTER = "i=0; while :; do i=$((i+1)); echo $i >/tmp/n; mv /tmp/n /tmp/count; sleep 0.1; done"


def other(cluster, worker):
    return next(one for one in cluster.workers if one is not worker)


def keeps_counting(sandbox):
    first = sandbox.files.read("/tmp/count")
    return eventually(lambda: sandbox.files.read("/tmp/count") != first, "the background process")


def counting(cluster, **arguments):
    sandbox = cluster.create(template="base", **arguments)
    sandbox.commands.run(COUNTER, background=True).disconnect()
    eventually(lambda: sandbox.files.exists("/tmp/count"), "the background process")
    return sandbox


def test_a_sandbox_is_the_same_through_every_front(cluster):
    first, second = cluster.fronts
    sandbox = Sandbox.create(**cluster.via(first))
    sandbox.run_code("x = 41")
    assert Sandbox.connect(sandbox.sandbox_id, **cluster.via(second)).run_code("x + 1").text == "42"
    assert Sandbox.kill(sandbox.sandbox_id, **cluster.via(second))
    assert not sandbox.is_running()
    actions = [event["action"] for event in cluster.events(sandbox.sandbox_id)]
    assert actions[0] == "sandbox.create"
    assert {"sandbox.kill", "sandbox.end"} <= set(actions)


def test_sandboxes_spread_over_the_workers(cluster):
    sandboxes = [cluster.create(template="base") for _ in range(6)]
    assert {cluster.worker_of(sandbox.sandbox_id) for sandbox in sandboxes} == set(cluster.workers)


def test_a_paused_sandbox_outlives_its_worker(cluster):
    sandbox = cluster.create()
    sandbox.run_code("x = 41")
    snapshot = sandbox.create_snapshot()
    sandbox.pause()
    worker = cluster.worker_of(sandbox.sandbox_id)
    worker.kill()
    sandbox.connect()
    assert cluster.worker_of(sandbox.sandbox_id) is other(cluster, worker)
    assert sandbox.run_code("x + 1").text == "42"
    assert cluster.create(template=snapshot.snapshot_id).run_code("x").text == "41"


def test_a_dead_workers_running_sandboxes_are_lost_with_that_cause(cluster):
    sandbox = cluster.create(template="base")
    cluster.worker_of(sandbox.sandbox_id).kill()
    assert cluster.await_end(sandbox.sandbox_id)["cause"] == "worker_lost"
    with pytest.raises(Exception, match="lost with the worker"):
        sandbox.commands.run("true")


def test_a_drain_moves_a_sandbox_under_its_callers(cluster):
    sandbox = counting(cluster)
    worker, deadline = cluster.worker_of(sandbox.sandbox_id), sandbox.get_info().end_at
    done = threading.Event()

    def call():
        calls = 0
        while not done.is_set():
            calls += 1
            sandbox.commands.run("echo >>/tmp/calls")
            sandbox.files.write("/tmp/large", b"x" * 200_000)
        return calls

    with ThreadPoolExecutor() as pool:
        caller = pool.submit(call)
        try:
            worker.stop()
            keeps_counting(sandbox)
        finally:
            done.set()
    assert len(sandbox.files.read("/tmp/calls")) == caller.result()
    assert cluster.worker_of(sandbox.sandbox_id) is other(cluster, worker)
    assert sandbox.get_info().end_at == deadline


def test_sandboxes_wait_in_storage_while_there_is_no_worker(cluster):
    sandbox = counting(cluster)
    for worker in cluster.workers:
        worker.stop()
    assert cluster.sandbox_ids() == [sandbox.sandbox_id]
    cluster.start()
    keeps_counting(sandbox)


def test_racing_resumes_through_both_fronts_resume_once(cluster):
    sandbox = counting(cluster)
    sandbox.pause()
    worker = cluster.worker_of(sandbox.sandbox_id)
    worker.stop()
    cluster.start()

    def resume(front):
        url = f"{front.url}/sandboxes/{sandbox.sandbox_id}/connect"
        headers = {"X-API-Key": cluster.agent_key}
        return httpx.post(url, headers=headers, json={}, trust_env=False, timeout=60).status_code

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(resume, cluster.fronts * 4)) == [200] * 7 + [201]
    keeps_counting(sandbox)


def test_a_worker_that_was_given_up_ends_itself(cluster):
    paused = counting(cluster)
    paused.pause()
    worker = cluster.worker_of(paused.sandbox_id)
    worker.process.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: cluster.sql("SELECT count(*) FROM workers") == "1", "the worker to be given up")
        paused.connect()
    finally:
        worker.process.send_signal(signal.SIGCONT)
    assert worker.process.wait(60) != 0
    assert "has given up this worker" in worker.log_file.read_text()
    keeps_counting(paused)


def test_an_idempotency_key_holds_across_fronts(cluster):
    def create(front):
        headers = {"X-API-Key": cluster.agent_key, "Idempotency-Key": "only-one"}
        body = {"templateID": "base", "timeout": 300}
        return httpx.post(front.url + "/sandboxes", headers=headers, json=body, trust_env=False, timeout=60)

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(create, cluster.fronts * 4))
    assert {answer.status_code for answer in answers} <= {201, 409}, [answer.text for answer in answers]
    (made,) = cluster.sandbox_ids()
    first = next(answer.json() for answer in answers if answer.is_success)
    cluster.worker_of(made).stop()
    for front in cluster.fronts:
        again = create(front).json()
        assert (again["sandboxID"], again["envdAccessToken"]) == (made, first["envdAccessToken"])


def test_a_quota_holds_across_fronts_and_workers(cluster):
    key = cluster.new_team("limited", quotas={"sandboxes": 3})

    def create(front):
        body = {"templateID": "base", "timeout": 300}
        url = front.url + "/sandboxes"
        return httpx.post(url, headers={"X-API-Key": key}, json=body, trust_env=False, timeout=60).status_code

    with ThreadPoolExecutor(10) as pool:
        assert sorted(pool.map(create, cluster.fronts * 5)) == [201] * 3 + [429] * 7


def test_a_revoked_keys_tokens_end_at_once(cluster):
    made = cluster.admin("POST", "/caisson/v1/keys", json={"name": "brief"}).json()
    sandbox = cluster.create(template="base", api_key=made["secret"])
    assert sandbox.commands.run("echo in").stdout == "in\n"
    cluster.admin("DELETE", f"/caisson/v1/keys/{made['id']}").raise_for_status()
    with pytest.raises(Exception, match="revoked"):
        sandbox.commands.run("true")


def test_a_database_that_is_away_is_a_503_and_loses_nothing(cluster):
    sandbox, brief = counting(cluster), cluster.create(template="base", timeout=4)
    cluster.database.stop()
    refused = cluster.http("POST", "/sandboxes", json={"templateID": "base"})
    assert refused.status_code == 503
    assert "database" in refused.json()["message"]
    time.sleep(12)  # longer than a worker may go unseen
    cluster.database.start()
    eventually(lambda: cluster.http("GET", f"/sandboxes/{brief.sandbox_id}").status_code == 404, "its end")
    assert cluster.describe(brief.sandbox_id)["cause"] == "time"
    keeps_counting(sandbox)


def test_a_pause_that_cannot_be_stored_is_a_503_and_the_sandbox_runs_on(cluster):
    sandbox = counting(cluster)
    cluster.storage.stop()
    refused = cluster.http("POST", f"/sandboxes/{sandbox.sandbox_id}/pause")
    assert refused.status_code == 503
    assert "storage" in refused.json()["message"]
    keeps_counting(sandbox)


def test_a_retention_ends_a_paused_sandbox_that_no_worker_has(cluster):
    sandbox = cluster.create(template="base")
    path = f"/sandboxes/{sandbox.sandbox_id}"
    sandbox.pause()
    worker = cluster.worker_of(sandbox.sandbox_id)
    cluster.http("PUT", path + "/paused-retention", json={"pausedRetentionSeconds": 5}).raise_for_status()
    worker.stop()
    eventually(lambda: not cluster.sandbox_ids(), "the retention")
    assert cluster.describe(sandbox.sandbox_id)["cause"] == "expired"


def test_a_caller_cannot_speak_for_a_front(cluster):
    caller = {"caller": {"team": "default", "name": "admin", "role": "admin"}, "door": {"api": True}}
    hop = base64.urlsafe_b64encode(json.dumps(caller).encode()).decode().rstrip("=")
    sandbox = cluster.create(template="base")
    headers = {"Caisson-Hop": hop, "E2b-Sandbox-Id": sandbox.sandbox_id}
    for path in ("/caisson/v1/keys", "/files?path=/etc/passwd", "/contexts/../caisson/v1/status"):
        assert not cluster.http("GET", path, key="", headers=headers).is_success
