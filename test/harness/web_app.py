"""A web server that the tests of ports run inside a sandbox: web_app.py ADDRESS PORT [CERT KEY]."""

import base64
import hashlib
import http.server
import json
import os
import socket
import ssl
import sys
import threading

released = threading.Event()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        getattr(self, "on_" + self.path[1:].split("?")[0], self.describe)()

    do_POST = do_GET

    def reply(self, body, status=200, headers=()):
        self.begin(status, [("Content-Length", len(body)), *headers])
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def describe(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.reply(
            json.dumps({"path": self.path, "headers": headers}).encode(),
            headers=[("Set-Cookie", "from=guest"), ("X-Accel-Redirect", "/elsewhere")],
        )

    def on_echo(self):
        """Answers while the body is still arriving."""
        self.begin(200, [("Transfer-Encoding", "chunked")])
        left = int(self.headers["Content-Length"])
        while left:
            data = self.rfile.read1(min(left, 1 << 16))
            left -= len(data)
            self.chunk(data)
        self.chunk(b"")

    def on_events(self):
        self.begin(200, [("Content-Type", "text/event-stream"), ("Connection", "close")])
        self.wfile.write(b"data: first\n\n")
        released.wait()
        self.wfile.write(b"data: second\n\n")

    def on_release(self):
        released.set()
        self.reply(b"")

    def on_padded(self):
        self.reply(b"", headers=[(f"X-Pad-{i}", "x" * 1000) for i in range(70)])

    def on_garbage(self):
        self.wfile.write(b"not http\r\n\r\n")

    def on_socket(self):
        """A WebSocket that sends each short message back in capitals."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.begin(
            101, [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept)]
        )
        while head := self.rfile.read(6):
            text = bytes(byte ^ head[2 + i % 4] for i, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(text)]) + text.upper())
        self.wfile.write(b"\x88\x00")
        self.close_connection = True

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    request_queue_size = 512

    def server_bind(self):
        self.socket.bind(self.server_address)  # without the usual lookup of its own name


server = Server((sys.argv[1], int(sys.argv[2])), Handler)
if len(sys.argv) > 3:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*sys.argv[3:])
    server.socket = context.wrap_socket(server.socket, server_side=True)
# The command ends once the port is open.
if os.fork() == 0:
    server.serve_forever()
