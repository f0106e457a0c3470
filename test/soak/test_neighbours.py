"""Noisy sandboxes keep neither the server nor a quiet sandbox from its share."""

import contextlib
import os
import statistics
import threading
import time

import httpx
import pytest
from calls import create, kill, run, start_request
from harness import eventually

POLICY = "version: 1\nprofiles: {noisy: {limits: {memory: 768MiB, disk: 256MiB, processes: 128}}}\n"

PACKETS = """
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
for port in range(10**9):
    tcp = socket.socket()
    tcp.setblocking(False)
    tcp.connect_ex(("192.0.2.1", 1 + port % 65535))
    tcp.close()
    for _ in range(20):
        try: udp.sendto(bytes(1200), ("192.0.2.1", 1 + port % 65535))
        except OSError: pass
"""
# Each is bounded by the profile, and is run again when a limit ends it.
NOISE = {
    "spinning": "for i in {1..16}; do while :; do :; done & done; wait",
    "forking": "for i in {1..16}; do while :; do /bin/true; done & done; wait",
    "filling the disk": "while :; do cat /dev/zero >/tmp/full; rm /tmp/full; done 2>/dev/null",
    "flooding output": "yes 'an ordinary line of a log'",
    "flooding packets": f"python3 -c '{PACKETS}'",
}
JOB = "python3 -c 'sum(range(30_000_000))'"


def keep_up(server, sandbox, script, stop):
    headers, body = start_request(sandbox, script)
    url = server.url + "/process.Process/Start"
    with httpx.Client(trust_env=False, timeout=None) as client, contextlib.suppress(httpx.TransportError):
        while not stop.is_set():
            with client.stream("POST", url, headers=headers, content=body) as answer:
                for _ in answer.iter_raw():
                    pass


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def job(server, sandbox):
    """Returns how long it takes, and the part of a core that it gets meanwhile."""
    before = server.usage(sandbox["sandboxID"])["cpuNanoseconds"]
    seconds = timed(lambda: run(server, sandbox, JOB))
    return seconds, (server.usage(sandbox["sandboxID"])["cpuNanoseconds"] - before) / 1e9 / seconds


def measure(server, quiet, victims):
    """Returns the times of calls, and the job's part of a core."""

    def listing():
        time.sleep(0.05)
        return timed(lambda: server.http("GET", "/v2/sandboxes").raise_for_status())

    seconds, parts = zip(*(job(server, quiet) for _ in range(5)), strict=True)
    return {
        "list": statistics.median(listing() for _ in range(21)),
        "kill": statistics.median(timed(lambda v=victim: kill(server, v)) for victim in victims),
        "command": statistics.median(timed(lambda: run(server, quiet, "true")) for _ in range(11)),
        "job": statistics.median(seconds),
    }, statistics.median(parts)


@pytest.mark.parametrize("kinds", [[kind] * 3 for kind in NOISE] + [list(NOISE)], ids=[*NOISE, "all"])
def test_noise(start_server, figure, kinds):
    server, stop = start_server(POLICY), threading.Event()
    quiet, *victims = (create(server) for _ in range(7))
    noisy = [create(server, profile="noisy") for _ in kinds]
    calm, _ = measure(server, quiet, victims[:3])
    # A kill returns once all is given back, so that of a noisy sandbox is held against one with as much.
    laden = create(server, profile="noisy")
    run(server, laden, "cat /dev/zero >/tmp/full; sync")
    calm_end = timed(lambda: kill(server, laden))

    threads = [
        threading.Thread(target=keep_up, args=[server, sandbox, NOISE[kind], stop], daemon=True)
        for sandbox, kind in zip(noisy, kinds, strict=True)
    ]
    before = [server.usage(sandbox["sandboxID"])["cpuNanoseconds"] for sandbox in noisy]
    for thread in threads:
        thread.start()
    for sandbox, used in zip(noisy, before, strict=True):
        eventually(
            lambda s=sandbox, u=used: server.usage(s["sandboxID"])["cpuNanoseconds"] > u + 3e8, "noise"
        )
    loud, part = measure(server, quiet, victims[3:])
    stop.set()
    ends = [timed(lambda s=sandbox: kill(server, s)) for sandbox in noisy]
    for thread in threads:
        thread.join()

    slowdown = {name: loud[name] / calm[name] for name in calm}
    # An equal part of the cores, for the quiet sandbox and for each of the others.
    fair = max(1, (len(noisy) + 1) / len(os.sched_getaffinity(0)))
    shown = ", ".join(f"{name} {loud[name] * 1e3:.1f} ms ({slowdown[name]:.1f}x)" for name in calm)
    figure(f"{len(noisy)} that are {', '.join(dict.fromkeys(kinds))}: {shown}")
    figure(f"  the slowest of their own kills: {max(ends) * 1e3:.0f} ms ({max(ends) / calm_end:.1f}x)")
    figure(f"  the job's part of a core: {part:.2f}, where an equal one is {1 / fair:.2f}")
    # Not the job's time, which also follows the speed of a core that the host shares out.
    assert part > 0.6 / fair
    assert max(slowdown["list"], slowdown["kill"], max(ends) / calm_end) < 10 * fair
