"""Clients that stall or vanish hold up no other, and leave nothing behind."""

import contextlib
import socket
import struct
import time

import census
from calls import create, headers_of, kill, run, start_request
from harness import eventually

EACH = 40


def head(method, target, headers, length=0):
    lines = [f"{method} {target} HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
    return "\r\n".join([*lines, *(f"{name}: {value}" for name, value in headers.items()), "", ""]).encode()


def unfinished_requests(server, sandbox):
    """Each stops in the middle of its request, or asks for more than it will read."""
    inside, (start_headers, flood) = headers_of(sandbox), start_request(sandbox, "yes")
    cell = b'{"code": "while True: print(\'a line\' * 1000)"}'
    return {
        "nothing": b"",
        "half a header": b"GET /v2/sandboxes HTTP/1.1\r\nHost: loc",
        "half a create": head("POST", "/v2/sandboxes", {"X-API-Key": server.agent_key}, 100) + b'{"templ',
        "half a body with no key": head("POST", "/v2/sandboxes", {}, 100) + b'{"templ',
        "half an upload": head("POST", "/files?path=/tmp/half", inside, 1 << 30) + bytes(1000),
        "an unread download": head("GET", "/files?path=/tmp/large", inside),
        "unread output": head("POST", "/process.Process/Start", start_headers, len(flood)) + flood,
        "an unread cell": head("POST", "/execute", inside, len(cell)) + cell,
        "an unread port": head("GET", "/large", inside | {"E2b-Sandbox-Port": "8000"}),
    }


def is_at_rest(server, sandbox):
    def used():
        return census.cpu_seconds(server) + server.usage(sandbox["sandboxID"])["cpuNanoseconds"] / 1e9

    before = used()
    time.sleep(2)
    return used() - before < 0.1


@contextlib.contextmanager
def stalled(server):
    """Yields a sandbox and the sockets of clients that have stalled on it."""
    sandbox = create(server, "code-interpreter-v1")
    run(
        server,
        sandbox,
        "truncate -s 1G /tmp/large; python3 -m http.server -d /tmp 8000 &>/dev/null & "
        "until curl -so /dev/null localhost:8000; do sleep 0.1; done",
    )
    with contextlib.ExitStack() as held:
        sockets = []
        for request in list(unfinished_requests(server, sandbox).values()) * EACH:
            client = held.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
            client.sendall(request)
            sockets.append(client)
        # An answer that still fitted its buffers would end whole, and leave an idle connection.
        eventually(lambda: is_at_rest(server, sandbox), "the buffers to fill", 120)
        yield sandbox, sockets


def test_clients_that_vanish(start_server):
    server = start_server()
    kill(server, create(server))
    at_start = census.settled(server)
    with stalled(server) as (sandbox, sockets):
        for client in sockets[::2]:  # with a reset, and the rest with a clean close
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert run(server, sandbox, "echo still here") == "still here\n"
    kill(server, sandbox)
    assert census.leaks(server, at_start) == {}


def test_clients_that_stall_for_good(start_server, figure):
    server = start_server()
    other = create(server)
    at_start, heap = census.settled(server), census.live_heap(server)
    with stalled(server) as (sandbox, sockets):
        figure(f"{len(sockets)} stalled clients hold {census.live_heap(server) - heap:.0f} MiB of the heap")
        for each in sandbox, other:
            assert run(server, each, "echo served") == "served\n"
        kill(server, sandbox)
        # The count passes over the test's own connections, so these must be seen to close.
        deadline = time.monotonic() + 90
        while (held := census.connections(server, sockets)) and time.monotonic() < deadline:
            time.sleep(1)
        kinds = list(unfinished_requests(server, sandbox))
        assert {kinds[sockets.index(client) % len(kinds)] for client in held} == set()
        assert census.leaks(server, at_start) == {}
