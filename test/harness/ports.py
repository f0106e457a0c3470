"""Servers inside a sandbox, and a client that reaches them with no wildcard in DNS."""

import socket
from pathlib import Path

import httpx

WEB_APP = (Path(__file__).parent / "web_app.py").read_text()


def serve(sandbox, port=8000, address="0.0.0.0", tls=""):
    """Starts web_app.py, and returns once it listens."""
    sandbox.files.write("web_app.py", WEB_APP)
    sandbox.commands.run(f"python3 web_app.py {address} {port} {tls} >/dev/null 2>&1")


def visit(server, host, path="/", method="GET", headers=None, **request):
    """Sends a request with that Host to the API's listener, with no key."""
    return server.http(method, path, key="", headers={"Host": host} | (headers or {}), **request)


def open_request(server, host, path, *lines, method="GET"):
    """Sends the head of a request on a socket of its own."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=60)
    connection.sendall("\r\n".join([f"{method} {path} HTTP/1.1", f"Host: {host}", *lines, "", ""]).encode())
    return connection


def read_until(connection, end):
    received = b""
    while end not in received:
        more = connection.recv(1 << 16)
        assert more, received
        received += more
    return received
