"""Limits and the boundary. A docstring is the title of a row."""

from pathlib import Path

import pytest
from e2b import NotEnoughSpaceException
from harness import cell, eventually
from harness.guest import linux
from harness.host import process_status

MANY_CHILDREN = """
import os
for _ in range(100):
    os.fork() or os.execlp("sleep", "sleep", "600")
"""


def test_b3_runtime(tier):
    """Its processes on the host have no capabilities, and are under seccomp"""
    machine = tier.server.machine_of(tier.shared.sandbox_id)
    status = process_status(machine.pid)
    assert status["Seccomp"] == "2"
    # Those that it has in a user namespace of its own count for nothing on the host.
    own_namespace = Path(f"/proc/{machine.pid}/uid_map").read_text().split()[:2] != ["0", "0"]
    assert int(status["CapEff"], 16) == 0 or own_namespace
    assert status["Uid"].split()[1] != "0"
    assert machine.pid in machine.pids()
    if tier.name == "pod":
        tier.note = "but for the launcher"


def test_s1_no_host_files(tier):
    """No file or variable of the host's"""
    canary = tier.server.data / "keys" / "admin"
    for path in canary, f"/proc/1/root{canary}", f"../../../..{canary}":
        assert not tier.shared.files.exists(str(path))
    if tier.name != "wasm":
        assert "CAISSON_DATA" not in linux(tier.shared, "env; sudo cat /proc/1/environ").stdout


def test_r2_memory(tier):
    """Running out of memory is reported, and the sandbox lives on"""
    sandbox = tier.create()
    hoard = "var hoard = []; for (;;) hoard.push(new Uint8Array(1 << 23).fill(1))"
    error = sandbox.run_code(hoard, language="js", timeout=300).error
    assert "memory" in f"{error.name} {error.value}".lower()
    assert cell(sandbox, "hoard = null; 1 + 1", language="js", timeout=300).text == "2"


def test_r3_processes(tier):
    """A cap on processes, root's too"""
    sandbox = tier.create()
    sandbox.files.write("many.py", MANY_CHILDREN)
    assert "limit of 48 processes" in linux(sandbox, "exec python3 /home/user/many.py", user="root").stderr


def test_r4_time(tier):
    """A deadline from outside, after which nothing is left"""
    sandbox = tier.create()
    machine = tier.server.machine_of(sandbox.sandbox_id)
    machine.freeze()
    sandbox.set_timeout(1)
    assert tier.server.await_end(sandbox.sandbox_id)["cause"] == "time"
    eventually(lambda: machine.remains() == [], "the machine to go")


def test_r5_disk(tier):
    """A cap on disk"""
    with pytest.raises(NotEnoughSpaceException, match="disk limit of 64MiB"):
        tier.shared.files.write("big", bytes(70 << 20), request_timeout=600)
    tier.shared.files.write("fits", bytes(1 << 20))
    if tier.name == "pod":
        tier.note = "on each file; the sum by eviction"


def test_r5_output(tier):
    """A cap on output"""
    flood = "for (let i = 0; i < 200; i++) console.log('y'.repeat(9999))"
    flooded = tier.shared.run_code(flood, language="js", timeout=300)
    assert flooded.error.name == "OutputLimitError" and len("".join(flooded.logs.stdout)) == 1 << 20


def test_f3_strict(tier):
    """`strict`: a read-only root, no sudo, no capabilities, nothing runs from `/tmp`"""
    sandbox = tier.create("strict")
    assert linux(sandbox, "sudo true").exit_code != 0
    assert "Read-only" in linux(sandbox, "touch /var/tmp/new").stderr
    assert linux(sandbox, "cp /bin/true /tmp && cp /bin/true ~ && ~/true").exit_code == 0
    assert linux(sandbox, "/tmp/true").exit_code == 126
    status = linux(sandbox, "grep -E '^Cap(Eff|Bnd)' /proc/self/status").stdout
    assert [int(word, 16) for word in status.split()[1::2]] == [0, 0]


def test_e1_system_calls(tier):
    """System calls in the audit log, seen from outside the guest"""
    sandbox = tier.create("traced")
    linux(sandbox, "touch made; mount -t tmpfs none /mnt")
    actions = {event["action"] for event in tier.server.events(sandbox.sandbox_id)}
    assert actions >= {"trace.exec", "trace.open", "trace.mount", "trace.syscall"}
