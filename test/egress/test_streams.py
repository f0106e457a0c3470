"""Real clients and long-lived streams, through a gateway that opens their TLS."""

import base64
import hashlib
import shlex
import socket
import subprocess
import threading
import time

import pytest
from harness import cell, eventually, shell
from harness.clients import NO_ADDRESS, curl, local_rule, on_loopback, open_guest, policy, python

SECRET = "a-secret-for-streams"
STRICT_PYTHON = """
import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("{url}", context=context).read().decode(), end="")
"""


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_strict_clients_accept_the_brokers_certificate(new_guest, secure, profile):
    refs = f"{'1' * 40}\trefs/heads/main\n"
    secure.handler = lambda x: x.reply({"/": "hello", "/git/info/refs": refs}.get(x.seen.path, ""))
    sandbox, url = new_guest(profile, "code-interpreter-v1"), secure.url("read.api.test")
    fetch = f"fetch('{url}').then(response => response.text())"

    assert "Caisson" in curl(sandbox, url, "-w '%{certs}'").stdout
    assert sandbox.commands.run(f"git ls-remote {url}git").stdout == refs
    assert node(sandbox, f"{fetch}.then(console.log)") == "hello\n"
    assert python(sandbox, STRICT_PYTHON.format(url=url)).stdout == "hello"
    assert cell(sandbox, STRICT_PYTHON.format(url=url)).logs.stdout == ["hello"]
    assert "hello" in cell(sandbox, f"await {fetch}", language="javascript").text


def test_a_denial_shows_in_a_cells_result(new_guest, web):
    code = f"import urllib.request; urllib.request.urlopen('{web.url('denied.api.test')}')"
    execution = new_guest(template="code-interpreter-v1").run_code(code)
    assert execution.error.name == "URLError"
    assert "denied.api.test is denied by profiles.standard.egress.allow" in "".join(execution.logs.stderr)


@pytest.fixture(scope="module")
def masked(world):
    """A host whose answers are searched for a secret, which must hold no stream back."""
    stored = world.server.cli("secret", "set", "streams", input=SECRET)
    assert stored.returncode == 0, stored.stderr
    return "streams.api.test"


@pytest.fixture(params=["tunnelled", "read", "masked"])
def host(request, masked):
    return {"tunnelled": "plain.api.test", "read": "read.api.test", "masked": masked}[request.param]


def test_an_event_arrives_while_the_server_waits(guest, secure, host):
    arrived, timely = threading.Event(), []

    def events():
        yield "data: 1\n\n"
        timely.append(arrived.wait(20))
        time.sleep(0.5)  # longer than the gateway waits for a client's first bytes
        yield "data: 2\n\n"

    secure.handler = lambda x: x.stream(events(), headers={"Content-Type": "text/event-stream"})
    result = guest.commands.run(f"curl -sSN {secure.url(host)}", on_stdout=lambda _: arrived.set())
    assert (result.stdout, timely) == ("data: 1\n\ndata: 2\n\n", [True])


def node(sandbox, code):
    return sandbox.commands.run(f"node --experimental-websocket -e {shlex.quote(code)}", timeout=20).stdout


def accept_websocket(exchange):
    key = exchange.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    exchange.wfile.write(
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        b"Sec-WebSocket-Accept: %s\r\n\r\n" % base64.b64encode(hashlib.sha1(key.encode()).digest())
    )
    exchange.close_connection = True


def frame(first, payload):
    size = bytes([len(payload)]) if len(payload) < 126 else b"\x7f" + len(payload).to_bytes(8, "big")
    return bytes([first]) + size + payload


def test_a_websocket_carries_messages_both_ways(guest, secure, host):
    def shout(exchange):
        accept_websocket(exchange)
        for _ in range(2):
            size, mask = exchange.rfile.read(2)[1] & 127, exchange.rfile.read(4)
            text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(exchange.rfile.read(size)))
            exchange.wfile.write(frame(0x81, text.upper()))

    secure.handler = shout
    code = f"""
        const socket = new WebSocket('wss://{host}:{secure.port}');
        socket.onopen = () => socket.send('one');
        socket.onmessage = ({{data}}) => {{
            console.log(data);
            data == 'ONE' ? socket.send('two') : process.exit();
        }};
    """
    assert node(guest, code) == "ONE\nTWO\n"


def test_s2_a_secret_is_masked_across_a_websockets_fragments(guest, secure, masked):
    def send(exchange):
        accept_websocket(exchange)
        start, rest = SECRET[:5].encode(), SECRET[5:].encode()
        ping = frame(0x89, b"ping")
        exchange.wfile.write(frame(0x01, b"<" + start) + ping + frame(0x00, rest) + frame(0x80, b">"))
        exchange.wfile.write(frame(0x81, b"x" * 70_000 + start + rest) + frame(0x81, start))
        exchange.rfile.read()

    secure.handler = send
    code = f"""
        let count = 0;
        new WebSocket('wss://{masked}:{secure.port}').onmessage = ({{data}}) => {{
            console.log(data.replaceAll('*', '#'));
            if (++count == 3) process.stdout.write('', () => process.exit());
        }};
    """
    hidden = "#" * len(SECRET)
    assert node(guest, code).split() == [f"<{hidden}>", "x" * 70_000 + hidden, SECRET[:5]]


HTTP2_SERVER = """
const fs = require("fs"), [port, cert, key] = process.argv.slice(1);
const server = require("http2").createSecureServer({cert: fs.readFileSync(cert), key: fs.readFileSync(key)});
server.on("stream", stream => {
  stream.respond({":status": 200}, {waitForTrailers: true});
  stream.on("wantTrailers", () => stream.sendTrailers({"grpc-status": "0"}));
  stream.pipe(stream);
});
server.listen(port, "127.0.0.1", () => console.log("ready"));
"""


def test_http2_streams_both_ways_at_once_and_keeps_its_trailers(world, guest, host):
    command = ["node", "-e", HTTP2_SERVER, str(world.spare.port), *world.ca.issue("*.api.test")]
    code = f"""
        const session = require('http2').connect('https://{host}:{world.spare.port}');
        const stream = session.request({{':method': 'POST', te: 'trailers'}});
        stream.write('one');
        stream.on('data', data => {{ console.log('' + data); if (data == 'one') stream.end('two') }});
        stream.on('trailers', trailers => console.log(trailers['grpc-status']));
        stream.on('close', () => session.close());
    """
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            assert node(guest, code) == "one\ntwo\n0\n"
        finally:
            server.kill()


def test_a_server_that_has_closed_its_half_still_receives(world, guest):
    received = []

    def greet_then_listen(connection):
        connection.sendall(b"banner")
        connection.shutdown(socket.SHUT_WR)
        received.append(len(connection.makefile("rb").read()))

    world.raw.handler = greet_then_listen
    code = f"""
        import socket
        s = socket.create_connection(("plain.api.test", {world.raw.port}))
        print(s.makefile().read())
        s.sendall(bytes(3_000_000))
    """
    assert python(guest, code).stdout == "banner\n"
    assert eventually(lambda: received, "the upload") == [3_000_000]


@pytest.mark.parametrize("host", ["plain.api.test", "read.api.test"])
def test_a_client_that_has_closed_its_half_still_gets_its_answer(guest, web, host):
    code = f"""
        import socket
        s = socket.create_connection(("{host}", {web.port}))
        s.sendall(b"GET / HTTP/1.0\\r\\nHost: {host}\\r\\n\\r\\n")
        s.shutdown(socket.SHUT_WR)
        print(s.makefile().read())
    """
    assert python(guest, code).stdout.endswith("hello\n")


def test_a_stream_ends_at_the_server_when_its_client_goes(guest, web):
    ended = threading.Event()

    def tick(exchange):
        try:
            exchange.stream(iter(lambda: time.sleep(0.02) or "tick\n", None))
        finally:
            ended.set()

    web.handler = tick
    assert shell(guest, f"curl -sN {web.url('read.api.test')} | head -1").stdout == "tick\n"
    assert ended.wait(20)


@pytest.mark.parametrize("host", ["plain.api.test", "read.api.test"])
def test_large_bodies_arrive_whole(guest, secure, host):
    secure.handler = lambda exchange: exchange.reply(exchange.seen.body)
    send = f"curl -sS --data-binary @big {secure.url(host)}"
    assert shell(guest, f"head -c 8M /dev/urandom >big && {send} | cmp - big").exit_code == 0


HOLD_CONNECTIONS = """
import os, socket, time
listener = socket.create_server(("127.0.0.1", 0))
near, far = socket.create_connection(listener.getsockname()), listener.accept()[0]
outside = socket.create_connection(("a.test", {port}), timeout=20)
while not os.path.exists("go"):
    time.sleep(0.02)
try:
    print(outside.recv(1))
except OSError as error:
    print(isinstance(error, ConnectionError) or error)
near.send(b"alive")
print(far.recv(5).decode())
"""


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_restart_resets_outside_connections_and_keeps_the_latest_rules(start_server, web, end):
    rules = [local_rule(host, web) for host in ["a.test", "b.test"]]
    server = start_server(policy({"standard": {"allow": rules}}, hosts=on_loopback("a.test", "b.test")))
    sandbox = open_guest(server)
    sandbox.update_network({"allow_out": ["a.test"], "deny_out": ["0.0.0.0/0"]})
    sandbox.files.write("hold.py", HOLD_CONNECTIONS.format(port=web.port))
    shell(sandbox, "(python3 hold.py >out 2>&1; touch done) >/dev/null 2>&1 &")
    eventually(lambda: web.connections, "the connection")

    getattr(server, end)()
    server.start()
    sandbox.connect()
    result = shell(sandbox, "touch go; until [ -e done ]; do sleep 0.02; done; cat out")
    assert result.stdout == "True\nalive\n"
    assert curl(sandbox, web.url("a.test")).stdout == "hello"
    assert curl(sandbox, web.url("b.test")).exit_code == NO_ADDRESS
