"""Proxies such as a company has. They reach only the addresses that they are given, and look nothing up."""

import base64
import contextlib
import socket
import threading

from harness.upstream import Listener, Upstream

USER, PASSWORD = "employee", "proxy-password"


def splice(one, other):
    """Copies both ways until both have ended."""

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    back = threading.Thread(target=copy, args=(other, one), daemon=True)
    back.start()
    copy(one, other)
    back.join()


class HTTPProxy(Upstream):
    """Tunnels a CONNECT to that port on loopback, and answers a cleartext request itself."""

    def __init__(self):
        super().__init__(self._proxy)

    @property
    def targets(self):
        return [request.target for request in self.requests]

    def _proxy(self, exchange):
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if exchange.headers["Proxy-Authorization"] != f"Basic {login}":
            exchange.reply(status=407)
        elif exchange.command != "CONNECT":
            exchange.reply("hello")
        else:
            with socket.create_connection(("127.0.0.1", exchange.path.rpartition(":")[2])) as upstream:
                exchange.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                splice(exchange.connection, upstream)
            exchange.close_connection = True


class SocksProxy(Listener):
    """Connects to the asked port on its own address, whatever host is asked for. `targets` lists them."""

    def __init__(self, address="127.0.0.1"):
        super().__init__(self._proxy, address=address)
        self.targets = []

    def _proxy(self, client):
        def read(count):
            return client.recv(count, socket.MSG_WAITALL)

        def counted():
            return read(read(1)[0])

        read(1), counted()
        client.sendall(b"\5\2")
        _, *login = read(1), counted().decode(), counted().decode()
        if login != [USER, PASSWORD]:
            client.sendall(b"\1\1")
            return
        client.sendall(b"\1\0")
        host = counted().decode() if read(4)[3] == 3 else socket.inet_ntoa(read(4))
        port = int.from_bytes(read(2), "big")
        self.targets.append(f"{host}:{port}")
        with socket.create_connection((self.server_address[0], port)) as upstream:
            client.sendall(b"\5\0\0\1" + bytes(6))
            splice(client, upstream)
