"""The world outside a sandbox: a certificate authority, and HTTP servers that remember what they saw."""

import contextlib
import dataclasses
import http.server
import ipaddress
import secrets
import socket
import socketserver
import ssl
import subprocess
import threading
import urllib.parse
from email.message import Message

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2"]


class Authority:
    """A CA in a folder. A policy trusts it with `network: {ca_file: <its file>}`."""

    def __init__(self, folder, name="Upstream test CA"):
        self.folder, self.name = folder, name
        self.file, self._key = self._make(
            name, "basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"
        )

    def issue(self, *hosts):
        """Returns the files of a certificate for some names or addresses, and of its key."""
        names = ",".join(f"IP:{host}" if _is_address(host) else f"DNS:{host}" for host in hosts)
        return self._make(
            hosts[0],
            f"subjectAltName={names}",
            "basicConstraints=critical,CA:FALSE",
            "extendedKeyUsage=serverAuth",
            signer=["-CA", self.file, "-CAkey", self._key],
        )

    def context(self, *hosts):
        """Returns the TLS settings of a server with those names."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(*hosts))
        return context

    def _make(self, subject, *extensions, signer=()):
        stem = self.folder / secrets.token_hex(4)
        certificate, key = stem.with_suffix(".crt"), stem.with_suffix(".key")
        command = ["openssl", "req", "-x509", "-config", "/dev/null", *NEW_KEY, "-subj", f"/CN={subject}"]
        for extension in ("subjectKeyIdentifier=hash", *extensions):
            command += ["-addext", extension]
        if signer:
            command += [*signer, "-addext", "authorityKeyIdentifier=keyid"]
        subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
        return certificate, key


def free_ports(count):
    with contextlib.ExitStack() as held:
        listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def free_port():
    return free_ports(1)[0]


def _is_address(host):
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urllib.parse.urlsplit(self.target).path

    @property
    def query(self):
        return dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.target).query))


class Exchange(http.server.BaseHTTPRequestHandler):
    """What a handler is given: the request as `seen`, and the means to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, body=b"", status=200, headers=None):
        body = _bytes(body)
        self._head(status, {"Content-Length": len(body)} | (headers or {}))
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream(self, chunks, status=200, headers=None):
        """Sends each chunk as soon as the iterable yields it."""
        self._head(status, {"Transfer-Encoding": "chunked"} | (headers or {}))
        for chunk in map(_bytes, chunks):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _serve(self):
        self.seen = Request(self.command, self.path, self.headers, self._read_body())
        self.server.requests.append(self.seen)
        self.server.handler(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = _serve

    def log_message(self, *_):
        pass


def _bytes(data):
    return data.encode() if isinstance(data, str) else data


class Listener(socketserver.ThreadingTCPServer):
    """Calls handler(socket) for each TCP connection. Use it in a with statement.

    `connections` has an entry for every one that was accepted, even if its TLS handshake then failed.
    """

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, handler, tls=None, address="127.0.0.1", port=0):
        super().__init__((address, port), None)
        self.handler, self.tls = handler, tls
        self.port = self.server_address[1]
        self.connections = []
        self._open = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Stops listening and ends the open connections. It may be called twice."""
        self.shutdown()
        self.server_close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request, client_address):
        self.connections.append(client_address)
        self._open.add(request)
        try:
            with (
                contextlib.suppress(OSError),
                request.dup() as plain,
                self.tls.wrap_socket(plain, server_side=True) if self.tls else plain as connection,
            ):
                self._converse(connection, client_address)
        finally:
            self._open.discard(request)

    def _converse(self, connection, _):
        self.handler(connection)


def say_hello(exchange):
    exchange.reply("hello")


class Upstream(Listener):
    """Calls handler(Exchange) for each HTTP request, and keeps them all in `requests`.

    It speaks HTTPS if tls is given, as Authority.context returns it. `handler` may be replaced.
    """

    def __init__(self, handler=say_hello, tls=None, address="127.0.0.1", port=0):
        super().__init__(handler, tls, address, port)
        self.requests = []

    def url(self, host, path="/"):
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}{path}"

    def forget(self):
        self.connections.clear()
        self.requests.clear()

    def _converse(self, connection, client_address):
        Exchange(connection, client_address, self)
