"""Pause and resume, asked for or at a deadline."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox, SandboxException, SandboxQuery, SandboxState
from harness import cell, eventually, shell
from harness.state import assert_state_kept, boot_id, bytes_in, give_state

PAUSE_AT_DEADLINE = {"on_timeout": "pause"}


def await_pause(sandbox):
    eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED, "the pause")


@pytest.mark.one_host
def test_processes_open_files_and_variables_outlive_a_pause(server, new_sandbox):
    sandbox = new_sandbox(envs={"COLOUR": "teal"}, metadata={"test": "pause"})
    pid, machine = give_state(sandbox), server.machine_of(sandbox.sandbox_id)
    assert sandbox.pause() is True
    assert machine.remains() == []
    assert not sandbox.is_running()
    assert sandbox.pause() is False
    with pytest.raises(SandboxException, match="paused"):
        sandbox.commands.run("true")
    paused = SandboxQuery(metadata={"test": "pause"}, state=[SandboxState.PAUSED])
    assert [s.sandbox_id for s in Sandbox.list(paused, **server.options).next_items()] == [sandbox.sandbox_id]

    time.sleep(1.5)  # so that a clock which stood still would show
    path = f"/v2/sandboxes/{sandbox.sandbox_id}/connect"
    assert [server.http("POST", path, json={}).status_code for _ in range(2)] == [201, 200]
    assert_state_kept(sandbox, pid)


@pytest.mark.parametrize("timed", [False, True], ids=["asked", "timed"])
def test_five_rounds_keep_every_file(new_sandbox, timed):
    sandbox = new_sandbox(template="base", lifecycle=PAUSE_AT_DEADLINE)
    for round_ in range(5):
        sandbox.files.write(f"api-{round_}", str(round_))
        sandbox.commands.run(f"echo {round_} >> /tmp/log")
        if timed:
            sandbox.set_timeout(0)
            await_pause(sandbox)
        else:
            sandbox.pause(keep_memory=round_ != 2)
        sandbox.connect()
    assert sandbox.commands.run("cat api-* /tmp/log").stdout == "012340\n1\n2\n3\n4\n"


@pytest.mark.parametrize("when", ["pause", "resume"])
def test_disk_only_boots_afresh_with_files_and_settings(server, new_sandbox, when):
    sandbox = new_sandbox(template="base", envs={"COLOUR": "teal"})
    sandbox.commands.run("sudo rm /etc/issue && echo kept > note && truncate -s 50G sparse; sleep 600 &")
    before = boot_id(sandbox)
    sandbox.pause(keep_memory=when != "pause")
    body = {"memory": when != "resume"}
    server.http("POST", f"/v2/sandboxes/{sandbox.sandbox_id}/connect", json=body).raise_for_status()
    assert boot_id(sandbox) != before
    found = shell(sandbox, "cat note; echo $COLOUR $LANG; ls /etc/issue; pgrep sleep; stat -c %s sparse")
    assert found.stdout == f"kept\nteal C.UTF-8\n{50 << 30}\n"
    assert (
        sandbox.commands.run("test -s $SSL_CERT_FILE && echo $E2B_SANDBOX_ID").stdout.strip()
        == sandbox.sandbox_id
    )


def test_traffic_wakes_only_a_sandbox_that_asked_for_it_and_only_with_its_token(server, new_sandbox):
    waking = new_sandbox(template="base", lifecycle=PAUSE_AT_DEADLINE | {"auto_resume": True})
    assert waking.get_info().lifecycle["auto_resume"]
    waking.set_timeout(0)
    await_pause(waking)
    headers = {"E2b-Sandbox-Id": waking.sandbox_id, "X-Access-Token": "wrong"}
    assert server.http("GET", "/files?path=/etc/hostname", headers=headers).status_code == 401
    assert waking.get_info().state == SandboxState.PAUSED
    assert waking.commands.run("echo awake").stdout == "awake\n"
    assert waking.get_info().end_at.timestamp() > time.time() + 200


def test_paused_time_is_not_lifetime_and_a_spent_lifetime_loses_nothing(start_server):
    server = start_server("version: 1\nprofiles:\n  standard: {limits: {lifetime: 4s}}\n")
    sandbox = server.create(template="base", lifecycle=PAUSE_AT_DEADLINE)
    sandbox.files.write("note", "kept")
    deadline = sandbox.get_info().end_at
    sandbox.pause()
    time.sleep(1)
    sandbox.connect()
    assert (sandbox.get_info().end_at - deadline).total_seconds() > 1
    await_pause(sandbox)
    with pytest.raises(SandboxException, match="whole lifetime"):
        sandbox.connect()
    (fork,) = sandbox.fork()
    assert fork.files.read("note") == "kept"


def test_a_paused_interpreter_costs_its_difference_and_a_kill_frees_it(start_server):
    server = start_server()
    first, second = server.create(), server.create()
    for sandbox in first, second:
        cell(sandbox, "table = __import__('pandas').DataFrame({'a': range(10)})")
    first.pause()
    shared = bytes_in(server.data / "snapshots")
    second.pause()
    assert 0 < bytes_in(server.data / "snapshots") - shared < 10 << 20
    assert first.kill()
    assert cell(second.connect(), "int(table.a.sum())").text == "45"
    assert second.kill() and not second.kill()
    assert list((server.data / "snapshots").glob("[mp]*/*")) == []


@pytest.mark.one_host
def test_a_pause_cuts_open_calls_and_a_sandbox_near_its_memory_limit_survives_one(server, new_sandbox):
    sandbox = new_sandbox(template="base", metadata={"caisson.memory": "256MiB"})
    hog = (
        "import os, sys; held = os.urandom(150 << 20); print(flush=True); sys.stdin.read(); print(len(held))"
    )
    command = sandbox.commands.run(f"python3 -c '{hog}'", background=True, stdin=True)
    next(iter(command))
    (fork,) = sandbox.fork()
    fork.kill()
    cap = server.machine_of(sandbox.sandbox_id).cgroup_file("memory", "memory.limit_in_bytes", "memory.max")
    assert int(cap.read_text()) == 256 << 20
    sandbox.pause()
    with pytest.raises(SandboxException, match="paused"):
        command.wait()
    joined = sandbox.connect().commands.connect(command.pid)
    sandbox.commands.close_stdin(command.pid)
    assert joined.wait().stdout == f"{150 << 20}\n"


def test_no_write_is_acknowledged_that_a_pause_lacks(base):
    counter = "for i in $(seq 1000000); do echo $i >> /tmp/count; echo $i; done"
    command, told = base.commands.run(counter, background=True), []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(command.wait, on_stdout=told.append)
        eventually(lambda: told, "the counter")
        base.pause(keep_memory=False)
        assert isinstance(waiting.exception(), SandboxException)
    last = int("".join(told).split("\n")[-2])
    assert int(base.connect().commands.run("wc -l < /tmp/count").stdout) >= last


def test_retention_removes_a_paused_sandbox(server, base):
    path = f"/sandboxes/{base.sandbox_id}"
    base.pause()
    assert server.http("GET", path).json()["expiresAt"] is None
    assert (
        server.http("PUT", path + "/paused-retention", json={"pausedRetentionSeconds": 1}).status_code == 204
    )
    assert server.await_end(base.sandbox_id)["cause"] == "expired"


@pytest.mark.one_host
def test_a_resume_may_change_memory_within_the_ceiling(server, base):
    path = f"/v2/sandboxes/{base.sandbox_id}/connect"
    assert server.http("POST", path, json={"memoryMB": 300}).status_code == 409
    base.pause()
    assert "max.memory" in server.http("POST", path, json={"memoryMB": 100_000}).json()["message"]
    assert server.http("POST", path, json={"memoryMB": 300}).json()["memoryMB"] == 300
    cap = server.machine_of(base.sandbox_id).cgroup_file("memory", "memory.limit_in_bytes", "memory.max")
    assert int(cap.read_text()) == 300 << 20


def test_an_idempotency_key_makes_one_sandbox_also_across_a_crash(start_server):
    server = start_server()

    def create(key="one", **body):
        body = {"templateID": "base"} | body
        return server.http("POST", "/v2/sandboxes", json=body, headers={"Idempotency-Key": key})

    first = create().json()
    server.kill()
    server.start()
    assert create().json() == first
    assert create(timeout=9).status_code == 409
    assert create("two", templateID="missing").status_code == 404
    assert server.sandbox_ids() == [first["sandboxID"]]
