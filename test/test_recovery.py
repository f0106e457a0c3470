"""A server that stops or dies, and the one that follows it."""

import os
import signal

import pytest
from harness import Server, eventually, shell
from harness.host import machines_of_process, processes_naming
from harness.state import assert_state_kept, give_state


def test_a_clean_shutdown_saves_sandboxes_for_the_next_start(start_server):
    server = start_server()
    sandbox = server.create(envs={"COLOUR": "teal"})
    pid, deadline = give_state(sandbox), sandbox.get_info().end_at
    machine = server.machine_of(sandbox.sandbox_id)
    server.stop()
    assert machine.remains() == []

    server.start()
    assert_state_kept(sandbox, pid)
    assert sandbox.get_info().end_at == deadline


def test_the_watchdog_freezes_guests_and_the_next_server_takes_them_over(start_server):
    server = start_server()
    sandbox = server.create(envs={"COLOUR": "teal"}, metadata={"caisson.memory": "600MiB"})
    pid, deadline = give_state(sandbox), sandbox.get_info().end_at
    machine = server.machine_of(sandbox.sandbox_id)
    assert not machine.is_frozen()
    server.kill()
    eventually(machine.is_frozen, "the watchdog to freeze the guest")

    server.start()
    assert_state_kept(sandbox, pid)
    assert sandbox.get_info().end_at == deadline
    cap = server.machine_of(sandbox.sandbox_id).cgroup_file("memory", "memory.limit_in_bytes", "memory.max")
    assert int(cap.read_text()) == 600 << 20


def test_deadlines_hold_with_no_server_and_under_the_next(start_server):
    server = start_server()
    soon, later = server.create(template="base"), server.create(template="base")
    machine = server.machine_of(soon.sandbox_id)
    later.set_timeout(4)
    soon.set_timeout(1)
    server.kill()
    eventually(lambda: machine.remains() == [], "the watchdog to end the guest")

    server.start()
    assert server.describe(soon.sandbox_id)["cause"] == "time"
    assert server.await_end(later.sandbox_id)["cause"] == "time"


@pytest.mark.slow
def test_nothing_outlives_the_server(start_server):
    server = start_server(flags=["--pool", "1"])
    server.create(template="base").commands.run("sleep 600 &")
    eventually(lambda: server.load()["warm"], "the pools")
    machines, node_dir = server.machines(), server.node_dir
    pooled = [machine for machine in machines if machine.sandbox_id is None]
    assert (len(machines), len(pooled)) == (3, 2)
    server.kill()
    eventually(lambda: not any(machine.remains() for machine in pooled), "the watchdog to end the pools")

    server.flags = ["--pool", "0"]
    server.start()
    machines += server.machines()
    server.kill_sandboxes()
    server.stop()
    assert [left for machine in machines for left in machine.remains()] == []
    eventually(lambda: not node_dir.exists() and not processes_naming(str(node_dir)), "the watchdog to leave")
    assert list(server.data.glob("snapshots/*/*")) == []
    with open("/proc/self/mountinfo") as mounts:
        assert node_dir.name not in mounts.read()


def test_a_one_shot_sandbox_ends_with_its_command_line(caisson):
    with caisson.start("run", "--", "sh", "-c", "echo started; sleep 600") as run:
        try:
            assert run.stdout.readline() == "started\n"
            (machine,) = machines_of_process(run.pid)
        finally:
            run.kill()
    eventually(lambda: machine.remains() == [] and not machine.folder.parent.exists(), "the watchdog")


def test_a_one_shot_sandbox_on_a_server_ends_with_its_command_line(server):
    with server.cli.start(
        "run", "--timeout", "1h", "--", "sh", "-c", "echo $E2B_SANDBOX_ID; sleep 600"
    ) as run:
        sandbox_id = run.stdout.readline().strip()
        run.kill()
    assert server.await_end(sandbox_id)["cause"] == "killed"


@pytest.mark.parametrize("end", [Server.stop, Server.kill], ids=["stop", "kill"])
def test_a_one_shot_sandbox_is_not_kept_for_the_next_server(start_server, end):
    server = start_server()
    with server.cli.start("run", "--", "sh", "-c", "echo started; sleep 600") as run:
        assert run.stdout.readline() == "started\n"
        (machine,), (sandbox_id,) = server.machines(), server.sandbox_ids()
        end(server)
        assert run.wait(30) == 125
    eventually(lambda: machine.remains() == [], "the guest to end")
    server.start()
    assert server.describe(sandbox_id)["cause"] == "shutdown"


def test_a_sandbox_that_the_new_policy_forbids_is_paused_until_one_allows_it(start_server):
    server = start_server()
    sandbox = server.create(template="base")
    sandbox.files.write("/tmp/kept", "yes")
    server.policy = "version: 1\ndefault_profile: strict\nprofiles:\n  standard: {sudo: false}\n"
    server.restart()
    record = server.describe(sandbox.sandbox_id)
    assert record["state"] == "paused" and "no longer allows sudo" in record["notice"]
    connect = f"/sandboxes/{sandbox.sandbox_id}/connect"
    assert server.http("POST", connect, json={"timeout": 60}).status_code == 403

    server.policy = "version: 1\n"
    server.restart()
    server.http("POST", connect, json={"timeout": 60}).raise_for_status()
    assert shell(sandbox, "sudo cat /tmp/kept").stdout == "yes"


def test_a_runtime_that_dies_is_caisson_s_failure_and_harms_no_other(server, new_sandbox):
    doomed, other = new_sandbox(template="base"), new_sandbox(template="base")
    machine = server.machine_of(doomed.sandbox_id)
    os.kill(machine.pid, signal.SIGKILL)
    record = server.await_end(doomed.sandbox_id)
    assert record["cause"] == "crashed" and "failure of Caisson" in record["reason"] and "limit" not in record
    assert machine.remains() == []
    assert other.commands.run("echo fine").stdout == "fine\n"


def test_a_second_server_on_one_data_directory_is_refused(server, base):
    refused = server.cli("serve", "--listen", "127.0.0.1:0", timeout=30)
    assert refused.returncode == 1 and "another server is running" in refused.stderr
    assert server.url in server.cli("env").stdout
    assert base.commands.run("echo fine").stdout == "fine\n"
