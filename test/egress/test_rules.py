"""What a rule lets through, what a refusal says, and what is capped and recorded."""

import socket
import time

import pytest
from e2b import SandboxException
from harness import eventually, shell
from harness.clients import NO_ADDRESS, REFUSED, curl, egress_events, python

MIB = 1 << 20
ALLOW = "profiles.standard.egress.allow"


@pytest.mark.parametrize("profile", ["absent", "empty", "nothing"])
def test_n1_an_absent_empty_or_null_list_allows_nothing(new_guest, web, profile):
    sandbox = new_guest(profile, allow_internet_access=True, network={"allow_out": []})
    result = curl(sandbox, web.url("plain.api.test"))
    assert result.exit_code == NO_ADDRESS
    assert f"plain.api.test is denied by profiles.{profile}.egress.allow" in result.stderr
    assert web.connections == []


def test_n1_an_empty_list_of_methods_allows_none(guest, web):
    assert "it allows no method" in curl(guest, web.url("none.api.test")).stdout
    assert web.connections == []


def test_a_rule_lets_its_host_be_reached_with_no_settings(guest, web, secure):
    assert curl(guest, web.url("plain.api.test", "/a?b=c"), "-d body").stdout == "hello"
    assert [(r.method, r.target, r.body) for r in web.requests] == [("POST", "/a?b=c", b"body")]
    result = curl(guest, secure.url("plain.api.test"))
    assert (result.stdout, result.stderr) == ("hello", "")


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        ("a.wild.test", True),
        ("a.b.wild.test", True),
        ("wild.test", False),
        ("notwild.test", False),
        ("READ.Api.TEST", True),
        ("read.api.test.", True),
        ("xn--bcher-kva.test", True),
        ("DENIED.api.test.", False),
    ],
)
def test_wildcards_and_spellings(guest, web, host, allowed):
    result = curl(guest, web.url(host))
    assert (result.exit_code, len(web.requests)) == ((0, 1) if allowed else (NO_ADDRESS, 0))


def test_another_port_is_refused_with_the_rule_to_add(world, guest):
    result = curl(guest, world.other.url("plain.api.test"))
    assert result.exit_code == REFUSED
    assert f"add {{host: plain.api.test, ports: [{world.other.port}]}}" in result.stderr
    assert world.other.connections == []


def test_a_closed_port_looks_closed(world, guest):
    assert curl(guest, f"http://plain.api.test:{world.spare.port}").exit_code == REFUSED
    assert "connection refused" in curl(guest, f"http://read.api.test:{world.spare.port}").stdout


@pytest.mark.parametrize(
    ("options", "path", "status"),
    [
        ("", "/v1/items/7", 200),
        ("-X PUT -d x", "/v1/items", 200),
        ("-X DELETE", "/v1/items", 403),
        ("", "/admin", 403),
        ("", "/v1x", 403),
        ("--path-as-is", "/v1/../admin", 403),
        ("", "/v1/%2e%2e/admin", 403),
        ("-H 'X-HTTP-Method-Override: DELETE'", "/v1/items", 403),
    ],
)
def test_methods_and_paths(guest, secure, options, path, status):
    result = curl(guest, secure.url("rest.api.test", path), options + " -w '%{http_code}'")
    assert result.stdout.endswith(str(status))
    assert len(secure.requests) == (status == 200)
    assert (f"denied by {ALLOW}[2]" in result.stdout) == (status == 403)


def test_each_request_on_a_connection_is_decided(guest, web):
    urls = " ".join(web.url("rest.api.test", path) for path in ["/v1/a", "/admin", "/v1/b"])
    result = shell(guest, f"curl -s -o /dev/null -o /dev/null -o /dev/null -w '%{{http_code}} ' {urls}")
    assert result.stdout == "200 403 200 "
    assert [request.path for request in web.requests] == ["/v1/a", "/v1/b"]


@pytest.mark.parametrize("host", ["plain.api.test", "read.api.test"])
def test_a_server_name_of_another_host_is_refused(guest, secure, host):
    result = curl(guest, secure.url("denied.api.test"), f"--connect-to ::{host}:")
    assert result.exit_code != 0
    assert "its TLS server name is another host's" in result.stderr
    assert secure.requests == []


def test_a_host_header_of_another_host_is_refused(guest, secure):
    result = curl(guest, secure.url("read.api.test"), "-H 'Host: denied.api.test'")
    assert "its Host header is another host's" in result.stdout
    assert secure.connections == []


def test_udp_is_refused_and_not_left_to_time_out(guest):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        code = f"""
            import socket
            s = socket.socket(type=socket.SOCK_DGRAM)
            s.settimeout(20)
            s.connect(("plain.api.test", {listener.getsockname()[1]}))
            s.send(b"hello")
            try:
                s.recv(1)
            except OSError as error:
                print(type(error).__name__)
        """
        assert python(guest, code).stdout == "ConnectionRefusedError\n"
        with pytest.raises(BlockingIOError):
            listener.recv(1, socket.MSG_DONTWAIT)


def test_n3_a_name_that_resolves_to_loopback_needs_a_private_rule(guest, web):
    assert "takes an operator's rule with private: true" in curl(guest, web.url("public.api.test")).stderr
    assert web.connections == []


@pytest.mark.parametrize("host", ["plain.api.test", "read.api.test"])
def test_b4_no_rule_opens_the_servers_api(world, guest, host):
    result = curl(guest, world.server.url.replace("127.0.0.1", host) + "/healthz", "--fail")
    assert result.exit_code != 0
    assert "it is Caisson's own API" in result.stderr


def test_b4_loopback_and_the_gateway_do_not_lead_to_the_host(guest, web):
    for address in ["127.0.0.1", "10.200.0.1"]:
        assert curl(guest, web.url(address)).exit_code == REFUSED
    assert web.connections == []


def test_b4_a_guests_address_does_not_lead_to_another_sandbox(guest, new_guest):
    neighbour, url = new_guest(), "http://10.200.0.2:8000/"
    neighbour.commands.run("python3 -m http.server 8000", background=True)
    eventually(lambda: curl(neighbour, url).exit_code == 0, "the neighbour's server")
    assert curl(guest, url).exit_code == REFUSED


def test_a_denial_shows_in_the_result_that_met_it_and_no_later(guest, web):
    result = shell(guest, f"curl -s {web.url('denied.api.test')} || true")
    assert result.stderr.startswith(f"caisson: network: denied.api.test is denied by {ALLOW}")
    assert shell(guest, "true").stderr == ""


def test_n6_connections_are_recorded_with_their_bytes(world, new_guest, web):
    def answer(connection):
        connection.makefile("rb").read()
        connection.sendall(bytes(70_000))

    world.raw.handler, sandbox = answer, new_guest()
    code = f"""
        import socket
        s = socket.create_connection(("plain.api.test", {world.raw.port}))
        s.sendall(bytes(1234))
        s.shutdown(socket.SHUT_WR)
        s.makefile("rb").read()
    """
    python(sandbox, code)
    (closed,) = eventually(lambda: egress_events(world.server, sandbox, "close"), "the record")
    wanted = {"host": "plain.api.test", "port": world.raw.port, "rule": f"{ALLOW}[0]"}
    assert closed == closed | wanted | {"sent": 1234, "received": 70_000}
    assert "error" not in closed

    curl(sandbox, world.other.url("plain.api.test"))
    curl(sandbox, web.url("denied.api.test"))
    curl(sandbox, web.url("rest.api.test", "/v1/a?token=private"))
    denied = {(d["host"], d.get("port")) for d in egress_events(world.server, sandbox, "denied")}
    assert denied == {("plain.api.test", world.other.port), ("denied.api.test", None)}
    (request,) = egress_events(world.server, sandbox, "request")
    assert (request["method"], request["path"]) == ("GET", "/v1/a")


def test_n7_the_rate_is_capped(new_guest, web):
    web.handler = lambda exchange: exchange.reply(bytes(MIB))
    options = "-o /dev/null -w '%{size_download} %{time_total}'"
    size, seconds = curl(new_guest("slow"), web.url("plain.api.test"), options).stdout.split()
    assert int(size) == MIB
    assert float(seconds) > 0.8


@pytest.mark.parametrize("host", ["plain.api.test", "read.api.test"])
def test_n7_the_total_is_capped(new_guest, web, host):
    web.handler = lambda exchange: exchange.reply(bytes(4 * MIB))
    sandbox = new_guest("small")
    result = curl(sandbox, web.url(host), "-o /dev/null -w '%{size_download}'")
    assert result.exit_code != 0
    assert int(result.stdout) <= MIB
    assert "profiles.small.egress.limits.total" in result.stderr
    assert curl(sandbox, web.url(host)).exit_code == REFUSED


def test_n7_open_connections_are_capped(new_guest, web):
    sandbox = new_guest("few")
    code = f"""
        import socket
        held = []
        try:
            while len(held) < 10:
                held.append(socket.create_connection(("plain.api.test", {web.port})))
        except ConnectionRefusedError:
            print(len(held))
    """
    result = python(sandbox, code)
    assert result.stdout == "3\n"
    assert "profiles.few.egress.limits.connections" in result.stderr
    eventually(lambda: curl(sandbox, web.url("plain.api.test")).stdout == "hello", "a place to be freed")


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        ({"allow_out": ["denied.api.test"]}, "is not in profiles.standard.egress.callers_may_allow"),
        ({"allow_out": ["0.0.0.0/0"]}, "open: true"),
        ({"allow_out": ["127.0.0.1"]}, "is not a public address"),
        ({"allow_out": ["a..callers.test"]}, "network.allowOut"),
        ({"deny_out": ["plain.api.test"]}, "takes addresses and ranges"),
        ({"egress_proxy": {"address": "127.0.0.1:1080"}}, "is not a public host"),
    ],
)
def test_options_beyond_the_ceiling_are_refused(new_guest, guest, network, reason):
    with pytest.raises(SandboxException, match=reason):
        new_guest(network=network)
    with pytest.raises(SandboxException, match=reason):
        guest.update_network(network)


def test_a_caller_narrows_the_profile_and_cannot_loosen_a_rule(new_guest, web):
    sandbox = new_guest(allow_internet_access=False)
    assert curl(sandbox, web.url("plain.api.test")).exit_code == NO_ADDRESS
    sandbox.update_network({"allow_out": ["rest.api.test"], "deny_out": ["0.0.0.0/0"]})
    assert curl(sandbox, web.url("plain.api.test")).exit_code == NO_ADDRESS
    assert "is denied" in curl(sandbox, web.url("rest.api.test", "/admin")).stdout
    assert web.connections == []
    assert curl(sandbox, web.url("rest.api.test", "/v1/a")).stdout == "hello"


@pytest.mark.parametrize("host", ["plain.api.test", "read.api.test"])
@pytest.mark.parametrize("update", [{"allow_internet_access": False}, {"deny_out": ["127.0.0.0/8"]}])
def test_a_live_update_ends_open_connections(guest, web, host, update):
    def ticks():
        while True:
            yield "tick\n"
            time.sleep(0.05)

    web.handler = lambda exchange: exchange.stream(ticks()) if exchange.path == "/ticks" else exchange.reply()
    # The second request goes over a connection to the server that the first guest connection left open.
    command = f"curl -s {web.url(host)}; curl -s --max-time 20 {web.url(host, '/ticks')} >/dev/null; echo $?"
    running = guest.commands.run(command, background=True)
    eventually(lambda: len(web.requests) == 2, "the stream")
    try:
        guest.update_network(update)
        assert running.wait().stdout == "56\n"  # reset, where a timeout is 28
    finally:
        guest.update_network({})
    assert curl(guest, web.url(host), "--fail").exit_code == 0
