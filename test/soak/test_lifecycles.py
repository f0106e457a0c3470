"""Many lifecycles under random kills leak nothing, and lose nothing that was acknowledged."""

import collections
import os
import time

import census
from harness import Server, eventually
from harness.audit import records
from lifecycles import Caller, Saboteur, live_through

# Recent output outlasts its sandbox until its room is full, and until then would look like a leak.
POLICY = "version: 1\nconsole: {output: 1MiB}\nprofiles: {standard: {hibernate_after: 3s}}\n"


def clear(server):
    """Removes what was made and never acknowledged, and waits for the deadlines that are left."""
    time.sleep(2)
    unclaimed = server.sandbox_ids()
    server.kill_sandboxes()
    for snapshot in server.admin("GET", "/snapshots").raise_for_status().json():
        server.admin("DELETE", f"/templates/{snapshot['snapshotID']}").raise_for_status()
    return unclaimed


def test_mixed_lifecycles_with_random_kills(tmp_path, figure):
    total, seed = int(os.getenv("SOAK_LIFECYCLES", "10000")), int(os.getenv("SOAK_SEED", "1"))
    with Server(tmp_path, POLICY, ["--pool", "2"]) as server:
        saboteur, began = Saboteur(server, seed), time.monotonic()
        callers = [Caller(server, saboteur, seed + 1 + i) for i in range(2 * os.cpu_count())]
        at_start = census.settled(server)

        # A kill of the server would hide its own leaks, so the last third has one server throughout.
        live_through(callers, saboteur, total * 2 // 3, servers_too=True)
        unclaimed = clear(server)
        after_kills = census.leaks(server, at_start)
        # By now that server has made what it makes once, such as its compressors.
        live_through(callers, saboteur, total * 3 // 4, servers_too=False)
        unclaimed += clear(server)
        census.settled(server)
        heap_before = census.live_heap(server)
        live_through(callers, saboteur, total, servers_too=False)
        unclaimed += clear(server)
        at_end, heap = census.leaks(server, at_start), census.live_heap(server)

        given = {sandbox for caller in callers for sandbox in caller.given}
        done = sum((caller.done for caller in callers), collections.Counter())
        logs = census.disk_used(server.data / "audit", *server.data.glob("state.db*"))
        rest = census.disk_used(server.data) - logs
        figure(f"{len(given)} lifecycles in {time.monotonic() - began:.0f} s, seed {seed}: {dict(done)}")
        figure(f"killed: {dict(saboteur.blows)}; hibernations: {count(server, 'sandbox.hibernate')}")
        figure(f"at the start: {at_start}")
        figure(f"at the end: {census.settled(server)}")
        figure(f"live heap over the last quarter: {heap_before:.1f} to {heap:.1f} MiB")
        figure(f"disk: {logs:.0f} MiB of records, and {rest:.1f} MiB besides")
        assert after_kills == at_end == {}
        assert heap < heap_before + 2
        assert rest < 1
        assert unclaimed == []

        for action in "sandbox.create", "sandbox.end":
            eventually(
                lambda a=action: given <= {event["sandbox"] for event in records(server, action=a)}, action
            )
        verified = server.cli("audit", "verify")
        assert verified.returncode == 0, verified.stdout + verified.stderr


def count(server, action):
    return sum(1 for _ in records(server, action=action))
