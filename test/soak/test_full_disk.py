"""With no room left for the data directory, callers are told why, and all goes on once there is."""

import contextlib
import subprocess

import httpx
import pytest
from calls import CutShort, create, run, write
from harness import Server, eventually
from harness.audit import records


@pytest.fixture
def small_disk(tmp_path):
    """Only the snapshots' images, which are hard links into the cache, would not fit."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2g", "small", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(path):
    with contextlib.suppress(OSError), path.open("ab", buffering=0) as filler:
        for size in 1 << 24, 1 << 12:
            while filler.write(bytes(size)) == size:
                pass


def test_a_full_data_directory(small_disk, tmp_path_factory, figure):
    server = Server(small_disk, flags=["--pool", "1"])
    server.log_file = tmp_path_factory.mktemp("log") / "server.log"
    with server:
        running, paused, doomed = (create(server) for _ in range(3))
        for sandbox in running, paused:
            write(server, sandbox, "/tmp/note", "before").raise_for_status()
        server.http("POST", f"/sandboxes/{paused['sandboxID']}/pause").raise_for_status()
        fill(small_disk / "filler")

        made, ran, refusals = [], 0, set()
        calls = [
            lambda: made.append(create(server)),
            lambda: server.http("POST", f"/sandboxes/{running['sandboxID']}/snapshots").raise_for_status(),
            lambda: server.admin(
                "POST", "/caisson/v1/keys", json={"name": "x", "role": "agent"}
            ).raise_for_status(),
        ]
        for call in calls * 8:  # files have some room left in their last blocks
            try:
                call()
            except httpx.HTTPStatusError as refused:
                refusals.add((refused.response.status_code, refused.response.json()["message"]))
            with contextlib.suppress(httpx.HTTPStatusError, CutShort):
                ran += run(server, running, "echo -n .; echo -n . >>/tmp/ran") == "."
        figure(f"refusals on a full disk: {sorted(refusals)}")
        assert refusals and all(status in (503, 507) for status, _ in refusals)
        assert running["sandboxID"] in server.sandbox_ids()
        machine = server.machine_of(doomed["sandboxID"])
        server.http("DELETE", f"/sandboxes/{doomed['sandboxID']}").raise_for_status()
        assert machine.remains() == []

        (small_disk / "filler").unlink()
        eventually(lambda: write(server, running, "/tmp/after", "x").is_success, "work to be taken")
        eventually(lambda: doomed["sandboxID"] not in server.sandbox_ids(), "the end to be stored")
        for restart in False, True:
            if restart:
                server.restart()
            assert set(server.sandbox_ids()) == {each["sandboxID"] for each in (running, paused, *made)}
            assert server.describe(doomed["sandboxID"])["cause"] == "killed"
        server.http("POST", f"/sandboxes/{paused['sandboxID']}/connect").raise_for_status()
        assert [run(server, each, "cat /tmp/note") for each in (running, paused)] == ["before"] * 2
        # Nothing ran without its record.
        started = sum(1 for _ in records(server, sandbox=running["sandboxID"], action="command.start"))
        assert run(server, running, "cat /tmp/ran") == "." * ran and started > ran
        verified = server.cli("audit", "verify")
        assert verified.returncode == 0, verified.stdout + verified.stderr
