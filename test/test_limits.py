"""The controls on resources. Each limit holds, and the result names it."""

import time

import pytest
from e2b import NotEnoughSpaceException, SandboxException
from harness import Server, eventually, shell

POLICY = """
version: 1
profiles:
  small:
    limits: {cpus: 1, memory: 128MiB, disk: 32MiB, processes: 32, output: 1MiB}
  brief:
    limits: {lifetime: 2s}
"""


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), POLICY, ["--pool", "0"]) as server:
        yield server


@pytest.fixture
def small(limited):
    with limited.create(template="base", metadata={"caisson.profile": "small"}) as sandbox:
        yield sandbox


def test_r1_cpu_is_capped(server, new_sandbox):
    sandbox = new_sandbox(template="base", metadata={"caisson.cpus": "0.2"})
    sandbox.commands.run("while :; do :; done & while :; do :; done &")
    began, before = time.monotonic(), server.usage(sandbox.sandbox_id)["cpuNanoseconds"]
    time.sleep(1.5)
    used = (server.usage(sandbox.sandbox_id)["cpuNanoseconds"] - before) / 1e9
    assert 0 < used < 0.3 * (time.monotonic() - began)
    # A busy host could keep the guest that low by itself.
    stat = server.machine_of(sandbox.sandbox_id).cgroup_file("cpu", "cpu.stat", "cpu.stat").read_text()
    assert int(dict(map(str.split, stat.splitlines()))["nr_throttled"]) > 0


def test_r2_memory_is_capped_with_no_swap(limited, small):
    machine = limited.machine_of(small.sandbox_id)
    assert int(machine.cgroup_file("memory", "memory.limit_in_bytes", "memory.max").read_text()) == 128 << 20
    assert int(machine.cgroup_file("memory", "memory.swappiness", "memory.swap.max").read_text()) == 0
    assert shell(small, "python3 -c 'b\"x\" * (40 << 20)'").exit_code == 0
    failed = shell(small, "python3 -c 'b\"x\" * (200 << 20)'")
    assert "out of memory at the limit of 128MiB" in failed.stderr and "caisson.memory" in failed.stderr


def test_r2_in_strict_the_sandbox_ends(server, new_sandbox):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": "strict", "caisson.memory": "128MiB"})
    failed = shell(sandbox, "python3 -c 'b\"x\" * (200 << 20)'")
    assert "out of memory" in failed.stderr and "the sandbox has ended" in failed.stderr
    record = server.await_end(sandbox.sandbox_id)
    assert (record["cause"], record["limit"]) == ("memory", "memory")
    with pytest.raises(SandboxException, match="out of memory"):
        sandbox.commands.run("true")


def test_r2_memory_that_no_process_owns_is_capped_too(limited, small):
    failed = shell(small, "head -c 300M /dev/zero > /dev/shm/hoard")
    assert failed.exit_code != 0 and "out of memory" in failed.stderr


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_r2_files_are_not_memory(new_sandbox, profile):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": profile, "caisson.memory": "96MiB"})
    write_and_read = "for file in ~/big /tmp/big; do head -c 150M /dev/zero > $file; cat $file; done | wc -c"
    assert int(sandbox.commands.run(write_and_read, timeout=200).stdout) == 300 << 20


@pytest.mark.parametrize("user", ["user", "root"])
def test_r3_processes_are_capped(small, user):
    start_many = """
import subprocess
children = []
try:
    while len(children) < 64:
        children.append(subprocess.Popen(["sleep", "600"]))
finally:
    print(len(children))
    for child in children:
        child.kill(), child.wait()
"""
    small.files.write("/tmp/many.py", start_many)
    failed = shell(small, "python3 /tmp/many.py", user=user)
    assert 24 < int(failed.stdout) < 32
    assert "limit of 32 processes" in failed.stderr and "profiles.small.limits.processes" in failed.stderr
    assert small.commands.run("echo next").stdout == "next\n"


def test_r3_the_host_caps_the_runtime_s_tasks_too(limited, small):
    cap = limited.machine_of(small.sandbox_id).cgroup_file("pids", "pids.max", "pids.max").read_text()
    assert int(cap) < 1024


def test_r4_time_is_enforced_from_outside(limited):
    sandbox = limited.create(template="base", metadata={"caisson.profile": "brief"})
    sandbox.set_timeout(200)  # the lifetime still holds
    machine = limited.machine_of(sandbox.sandbox_id)
    # Nothing inside a frozen guest can help to end it.
    machine.freeze()
    record = limited.await_end(sandbox.sandbox_id)
    assert (record["cause"], record["limit"]) == ("time", "time")
    eventually(lambda: machine.remains() == [], "the machine to go")
    with pytest.raises(SandboxException, match=r"profiles\.brief\.limits\.lifetime"):
        limited.create(template="base", timeout=3600, metadata={"caisson.profile": "brief"})


def test_r5_disk_is_capped(small):
    for path, user in [("~/big", "user"), ("/tmp/big", "user"), ("/usr/big", "root")]:
        failed = shell(small, f"head -c 64M /dev/zero > {path}", user=user)
        assert "No space left" in failed.stderr and "disk limit of 32MiB" in failed.stderr
        assert small.files.get_info(path).size <= 32 << 20
        small.files.remove(path)
    with pytest.raises(NotEnoughSpaceException, match="disk limit of 32MiB"):
        small.files.write("big", bytes(40 << 20))
    assert not small.files.exists("big")
    small.files.write("fits", bytes(1 << 20))


def test_r5_output_is_capped(small):
    failed = shell(small, "yes")
    assert len(failed.stdout) == 1 << 20 and "output limit of 1MiB" in failed.stderr
    assert small.commands.list() == []

    flooded = small.run_code("kept=1; yes", language="bash")
    assert flooded.error.name == "OutputLimitError" and "profiles.small.limits.output" in flooded.error.value
    assert len("".join(flooded.logs.stdout)) == 1 << 20
    assert small.run_code("echo $kept", language="bash").logs.stdout == ["1\n"]
