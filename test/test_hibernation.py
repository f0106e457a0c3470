"""Idle sandboxes go to disk, and come back unnoticed."""

import os
import time

import pytest
from e2b import SandboxState
from harness import CAISSON, Server, cell, eventually

POLICY = """
version: 1
profiles:
  standard: {hibernate_after: 500ms}
  wakeful: {hibernate_after: never}
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), POLICY, ["--pool", "0"]) as drowsy:
        yield drowsy


def is_hibernating(server, sandbox):
    return server.describe(sandbox.sandbox_id).get("hibernating", False)


def await_sleep(server, sandbox):
    eventually(lambda: is_hibernating(server, sandbox), "the sandbox to hibernate", 60)


def test_an_idle_sandbox_holds_no_machine_and_wakes_unnoticed(server, sandbox):
    cell(sandbox, "import random; random.seed(7); kept = 41")
    machine, deadline = server.machine_of(sandbox.sandbox_id), sandbox.get_info().end_at
    await_sleep(server, sandbox)
    eventually(lambda: machine.remains() == [], "the machine to go")
    assert sandbox.is_running() and sandbox.get_info().state == SandboxState.RUNNING
    sandbox.get_metrics()
    server.kill()
    server.start()
    assert is_hibernating(server, sandbox)

    assert cell(sandbox, "kept + 1, round(random.random(), 4)").text == "(42, 0.3238)"
    assert sandbox.get_info().end_at == deadline
    actions = [event["action"] for event in server.events(sandbox.sandbox_id)]
    assert actions.index("sandbox.hibernate") < actions.index("sandbox.wake")


def test_a_sandbox_with_anything_at_work_stays_awake(server, new_sandbox):
    busy = [new_sandbox(template="base"), new_sandbox(template="base"), new_sandbox(), new_sandbox()]
    busy[0].commands.run("sleep 600", background=True).disconnect()
    busy[1].commands.run("setsid sleep 600 >/dev/null 2>&1 &")
    cell(busy[2], "import threading; threading.Timer(600, print).start()")
    cell(busy[3], "import socket; listener = socket.create_server(('127.0.0.1', 8000))")
    busy.append(new_sandbox(template="base"))
    watch = busy[-1].commands.run("cat", background=True, stdin=True)
    busy.append(new_sandbox(template="base", metadata={"caisson.profile": "wakeful"}))
    # Those that have been idle longest go first.
    await_sleep(server, new_sandbox(template="base"))
    time.sleep(2)
    assert [is_hibernating(server, sandbox) for sandbox in busy] == [False] * len(busy)
    watch.kill()
    await_sleep(server, busy[4])


def test_a_hibernating_sandbox_can_be_forked_paused_and_killed_and_keeps_its_deadline(server, new_sandbox):
    kept, killed, expiring = (new_sandbox(template="base") for _ in range(3))
    kept.files.write("note", "written")
    for sandbox in kept, killed, expiring:
        await_sleep(server, sandbox)
    with kept.fork()[0] as fork:
        assert fork.files.read("note") == "written"
    kept.pause(keep_memory=False)
    assert kept.connect().files.read("note") == "written"
    assert killed.kill()
    expiring.set_timeout(1)
    assert server.await_end(expiring.sandbox_id)["cause"] == "time"
    for sandbox in killed, expiring:
        eventually(
            lambda s=sandbox: not list(server.data.glob(f"snapshots/*/*{s.sandbox_id}*")), "the removal"
        )


@pytest.mark.skipif(os.geteuid() != 0 and not os.getenv("CI"), reason="only root can mount over /proc")
def test_a_host_that_is_short_of_memory_does_not_wait_for_the_profile(tmp_path):
    meminfo = tmp_path / "meminfo"
    meminfo.write_text("MemTotal: 16000000 kB\nMemAvailable: 9000000 kB\n")
    server = Server(tmp_path, "version: 1\nprofiles:\n  standard: {hibernate_after: 1h}\n", ["--pool", "0"])
    script = 'mount --bind "$0" /proc/meminfo && exec "$@"'
    server.cli.program = ["unshare", "--mount", "sh", "-c", script, meminfo, CAISSON]
    with server:
        sandbox = server.create(template="base")
        sandbox.files.write("/dev/shm/kept", "in memory")
        time.sleep(4)
        assert not is_hibernating(server, sandbox)
        meminfo.write_text("MemTotal: 16000000 kB\nMemAvailable: 1000000 kB\n")
        await_sleep(server, sandbox)
        assert sandbox.files.read("/dev/shm/kept") == "in memory"
