"""What a server and its sandboxes hold of the host, counted from outside."""

import contextlib
import os
import time
from pathlib import Path

from harness.host import GONE, cache_dir, processes_naming
from harness.metrics import samples_in
from harness.waiting import eventually

MIB = 1 << 20
# The database opens its few connections as they are needed.
SLACK = {"the server's descriptors": 6, "goroutines": 3}


def samples(server):
    return samples_in(server.http("GET", "/metrics", key=""))


def cpu_seconds(server):
    """Of the server's own process."""
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def _runtimes(server):
    """A runtime's kernel and file server name their node. Its stubs, which come and go, do not."""
    return processes_naming(str(server.node_dir))


def _zombies(server):
    parents, count = {server.process.pid, *_runtimes(server)}, 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(*GONE):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            count += state == "Z" and int(parent) in parents
    return count


def _descriptors(pid):
    """Leaves out TCP sockets in use by the test's own client."""
    lines = Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]
    rows = [line.split() for line in lines]
    own = {link.resolve().name for link in Path("/proc/self/fd").iterdir()}
    clients = {row[1] for row in rows if f"socket:[{row[9]}]" in own}
    serving = {f"socket:[{row[9]}]" for row in rows if row[2] in clients}
    return sum(link.resolve().name not in serving for link in Path(f"/proc/{pid}/fd").iterdir()), len(serving)


def count(server):
    """Returns the things that must be as many again once every sandbox has ended."""
    node_dir, pid = server.node_dir, server.process.pid
    (shim,) = (p for p in _runtimes(server) if Path(f"/proc/{p}/comm").read_text().startswith("caisson-shim"))
    descriptors, clients = _descriptors(pid)
    staging = cache_dir() / "scratch" / f"node-{node_dir.name}"
    return {
        "processes": len(_runtimes(server)),
        "zombies": _zombies(server),
        "the server's descriptors": descriptors,
        "the watchdog's descriptors": len(os.listdir(f"/proc/{shim}/fd")),
        "cgroups": sum(1 for _ in Path("/sys/fs/cgroup").rglob("caisson-*")),
        "mounts": sum(len(Path(f"/proc/{p}/mountinfo").read_text().splitlines()) for p in (pid, shim)),
        # The scrape itself has one more.
        "goroutines": int(samples(server)["go_goroutines"]) - clients,
        "machines' folders": len(os.listdir(node_dir)),
        "snapshots' files": len([*server.data.glob("snapshots/[mp]*/*"), *staging.glob("*")]),
    }


def _count_when_warm(server):
    def attempt():
        with contextlib.suppress(*GONE):
            return server.load()["warm"] and count(server)

    return eventually(attempt, "the pools")


def settled(server):
    """Returns the counts once they have stopped changing."""
    last = None
    while (now := _count_when_warm(server)) != last:
        last = now
        time.sleep(1)
    return now


def leaks(server, at_start, patience=15):
    """Returns the counts that do not come back to what they were, each with both figures."""
    deadline = time.monotonic() + patience
    while True:
        now = _count_when_warm(server)
        over = {k: (was, now[k]) for k, was in at_start.items() if now[k] > was + SLACK.get(k, 0)}
        if not over or time.monotonic() > deadline:
            return over
        time.sleep(0.5)


def live_heap(server):
    """In MiB. Go's next collection is due at twice what the last one found.

    That one has often fallen within a save, whose buffers it counted. So this scrapes until the
    scrapes' own garbage has brought on three more, which also empties Go's pools.
    """
    collected = samples(server)["go_gc_duration_seconds_count"] + 3
    while (now := samples(server))["go_gc_duration_seconds_count"] < collected:
        pass
    return now["go_memstats_next_gc_bytes"] / 2 / MIB


def disk_used(*paths):
    """In MiB."""
    files = (file for path in paths for file in (path, *path.rglob("*")))
    return sum(file.lstat().st_blocks for file in files) * 512 / MIB


def connections(server, clients):
    """Returns those of some sockets whose other end the server still has open."""
    rows = [line.split() for line in Path(f"/proc/{server.process.pid}/net/tcp").read_text().splitlines()[1:]]
    ports = {int(row[2].partition(":")[2], 16) for row in rows if row[9] != "0"}
    return [client for client in clients if client.getsockname()[1] in ports]
