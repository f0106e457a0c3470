"""Rules that need public addresses, and a resolver that can be watched.

The server runs in one network namespace and its world in another. A veth pair joins the two, and
neither has a route to anything else.
"""

import contextlib
import json
import os
import socket
import socketserver
import subprocess
import threading
import types

import pytest
from harness import CAISSON, CommandLine, Server, eventually, shell
from harness.clients import NO_ADDRESS, REFUSED, curl, open_guest, policy, python
from harness.namespace import Namespace
from harness.proxies import PASSWORD, USER, SocksProxy, splice
from harness.upstream import Authority, Listener, Upstream

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 and not os.getenv("CI"), reason="only root can make a network namespace"
)

OWN, PUBLIC, SECOND = "203.0.113.1", "203.0.113.10", "203.0.113.200"
PRIVATE, LINK_LOCAL = "10.77.0.2", "169.254.77.2"
RECORDS = {"private.test": PRIVATE, "link-local.test": LINK_LOCAL, "own.test": OWN, "second.test": SECOND}
EVERYTHING = "0.0.0.0/0"


class Resolver(socketserver.UDPServer):
    """Answers from `records`, or else with the public address. `asked` has every name that it was asked."""

    def __init__(self):
        super().__init__((PUBLIC, 53), None)
        self.records, self.asked = dict(RECORDS), []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client_address):
        query, labels, at = request[0], [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode())
            at += 1 + size
        name, wants_ipv4 = ".".join(labels), query[at + 1 : at + 3] == b"\0\1"
        self.asked.append(name)
        answer = query[:2] + b"\x81\x80\0\1\0" + bytes([wants_ipv4, 0, 0, 0, 0]) + query[12 : at + 5]
        if wants_ipv4:
            answer += b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(self.records.get(name, PUBLIC))
        self.socket.sendto(answer, client_address)


class CommandLineInside(CommandLine):
    """Starts caisson in a namespace, where it sees a resolv.conf of its own."""

    def __init__(self, data, namespace, resolv_conf):
        super().__init__(data)
        self.namespace, self.resolv_conf = namespace, resolv_conf

    def start(self, *args, env=None, **options):
        script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", script, self.resolv_conf, CAISSON, *args]
        with self.namespace.entered():
            return subprocess.Popen(command, env=self._env(env), stdin=subprocess.DEVNULL, **options)


@pytest.fixture(scope="module")
def internet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("internet")
    ca = Authority(folder)
    with contextlib.ExitStack() as stack:
        near, far = (stack.enter_context(contextlib.closing(Namespace())) for _ in range(2))
        near.ip(
            f"link add name near type veth peer name far netns {far.path}",
            f"address add {OWN}/24 dev near",
            "link set near up",
            *(f"route add {address} dev near" for address in [PRIVATE, LINK_LOCAL]),
        )
        addresses = [f"{PUBLIC}/24", SECOND, PRIVATE, LINK_LOCAL]
        far.ip(*(f"address add {address} dev far" for address in addresses), "link set far up")

        def name_the_address(exchange):
            exchange.reply(exchange.connection.getsockname()[0])

        def to_the_api(client):
            with socket.create_connection(client.getsockname()) as api:
                splice(client, api)

        with far.entered():
            resolver = stack.enter_context(Resolver())
            stack.callback(resolver.shutdown)
            web = stack.enter_context(Upstream(name_the_address, address="0.0.0.0", port=80))
            secure = stack.enter_context(Upstream(name_the_address, ca.context("a.test"), "0.0.0.0", 443))
            raw = stack.enter_context(Upstream(name_the_address, address="0.0.0.0", port=8000))
            socks = stack.enter_context(SocksProxy(PUBLIC))
        # It listens on this side, and its threads connect to the same port on the server's side.
        relay = Listener(to_the_api)
        with near.entered():
            stack.enter_context(relay)
            own = stack.enter_context(Upstream(address=OWN, port=80))

        everywhere = [{"host": host, "private": True} for host in ["link-local.test", "169.254.77.0/24"]]
        profiles = {
            "standard": {"allow": [{"host": "token.test", "secret": "token"}]},
            "open": {"open": True},
            "ranges": {"allow": ["203.0.113.0/25", {"host": "10.77.0.0/24", "private": True}, *everywhere]},
        }
        (folder / "resolv.conf").write_text(f"nameserver {PUBLIC}\n")
        server = Server(folder, policy(profiles, ca_file=ca.file), ["--pool", "0"])
        server.cli = CommandLineInside(server.data, near, folder / "resolv.conf")
        server.url = f"http://127.0.0.1:{relay.port}"
        stack.enter_context(server)
        yield types.SimpleNamespace(
            server=server, ca=ca, resolver=resolver, web=web, secure=secure, raw=raw, socks=socks, own=own
        )


@pytest.fixture
def new_guest(internet):
    for upstream in [internet.web, internet.secure, internet.raw]:
        upstream.forget()
    with contextlib.ExitStack() as sandboxes:
        yield lambda *args, **more: sandboxes.enter_context(open_guest(internet.server, *args, **more))


def only(*hosts):
    return {"allow_out": list(hosts), "deny_out": [EVERYTHING]}


def test_n1_a_blanket_request_opens_nothing(internet, new_guest):
    sandbox = new_guest(allow_internet_access=True)
    assert curl(sandbox, "http://a.test").exit_code == NO_ADDRESS
    assert curl(sandbox, f"http://{PUBLIC}").exit_code == REFUSED
    assert internet.web.connections == []


def test_a_callers_allow_out_opens_what_it_names_and_no_more(new_guest):
    sandbox = new_guest(network=only("a.test", "*.wild.test", SECOND))
    for url in ["http://a.test", "https://a.test", "http://x.wild.test"]:
        assert curl(sandbox, url).stdout == PUBLIC
    assert curl(sandbox, f"http://{SECOND}:8000").stdout == SECOND
    for url in ["http://a.test:8000", f"http://{PUBLIC}"]:
        assert curl(sandbox, url).exit_code == REFUSED


def test_a_name_does_not_open_another_address_whatever_is_presented(internet, new_guest):
    sandbox = new_guest(network=only("a.test"))
    for scheme in ["http", "https"]:
        assert curl(sandbox, f"{scheme}://a.test", f"--connect-to ::{SECOND}:").exit_code == REFUSED
    assert "is denied" in curl(sandbox, "http://a.test", "-H 'Host: second.test'").stdout
    assert internet.web.connections == internet.secure.connections == []


def test_an_open_profile_reaches_the_public_unless_the_caller_narrows_it(new_guest):
    sandbox = new_guest("open")
    assert curl(sandbox, "http://a.test:8000").stdout == PUBLIC
    assert curl(sandbox, "http://second.test").stdout == SECOND
    sandbox.update_network({"deny_out": ["203.0.113.128/25"]})
    assert curl(sandbox, "http://a.test").stdout == PUBLIC
    assert "network.denyOut" in curl(sandbox, "http://second.test").stdout
    sandbox.update_network({"allow_internet_access": False})
    assert curl(sandbox, "http://a.test").exit_code == NO_ADDRESS
    assert curl(sandbox, f"http://{PUBLIC}").exit_code == REFUSED


def test_n3_an_open_profile_reaches_nothing_private(internet, new_guest):
    sandbox = new_guest("open")
    for host in [PRIVATE, "private.test", OWN, "own.test"]:
        assert "it is a private or loopback address" in curl(sandbox, f"http://{host}").stderr, host
    assert internet.web.connections == internet.own.connections == []


def test_rules_by_range(new_guest):
    sandbox = new_guest("ranges")
    for address in [PUBLIC, PRIVATE]:
        assert curl(sandbox, f"http://{address}").stdout == address
    assert curl(sandbox, f"http://{SECOND}").exit_code == REFUSED


def test_n2_no_rule_opens_a_link_local_address(internet, new_guest):
    sandbox = new_guest("ranges")
    for host in [LINK_LOCAL, "link-local.test"]:
        assert "which no policy can open" in curl(sandbox, f"http://{host}").stderr, host
    assert internet.web.connections == []


def test_n4_a_name_is_checked_again_at_each_connection(internet, new_guest):
    sandbox = new_guest(network=only("moving.test:8000"))
    assert curl(sandbox, "http://moving.test:8000").stdout == PUBLIC
    internet.resolver.records["moving.test"] = PRIVATE
    assert "it is a private or loopback address" in curl(sandbox, "http://moving.test:8000").stderr
    assert len(internet.raw.connections) == 1


def test_n5_only_an_allowed_name_that_is_connected_to_reaches_the_resolver(internet, new_guest):
    internet.resolver.asked.clear()
    sandbox = new_guest(network=only("*.wild.test"))
    assert curl(sandbox, "http://denied.test").exit_code == NO_ADDRESS
    assert shell(sandbox, "getent hosts unused.wild.test").exit_code == 0
    straight_to_the_resolver = f"""
        import socket
        s = socket.socket(type=socket.SOCK_DGRAM)
        s.settimeout(20)
        s.sendto(b"id\\1\\0\\0\\1" + bytes(6) + b"\\6direct\\4test\\0\\0\\x10\\0\\1", ("{PUBLIC}", 53))
        print(s.recv(512)[3] & 15)
    """
    assert python(sandbox, straight_to_the_resolver).stdout == "3\n"  # no such name
    assert curl(sandbox, "http://used.wild.test").stdout == PUBLIC
    assert set(internet.resolver.asked) == {"used.wild.test"}


def test_a_callers_proxy_carries_its_traffic_and_fails_closed(internet, new_guest):
    proxy = {"address": f"{PUBLIC}:{internet.socks.port}", "username": USER, "password": PASSWORD}
    sandbox = new_guest(network=only("a.test") | {"egress_proxy": proxy})
    assert curl(sandbox, "https://a.test").stdout == curl(sandbox, "http://a.test").stdout == PUBLIC
    assert internet.socks.targets == [f"{PUBLIC}:443", f"{PUBLIC}:80"]
    shown = internet.server.http("GET", f"/sandboxes/{sandbox.sandbox_id}").text
    assert proxy["address"] in shown
    assert PASSWORD not in shown + internet.server.audit_log()

    sandbox.update_network(only("a.test") | {"egress_proxy": proxy | {"password": "wrong"}})
    assert "refused the login" in curl(sandbox, "http://a.test").stdout
    assert len(internet.web.requests) == 1


def test_naming_a_proxy_ends_the_connections_that_go_round_it(internet, new_guest):
    sandbox = new_guest(network=only(PUBLIC))
    waiting = sandbox.commands.run(f"timeout 20 cat </dev/tcp/{PUBLIC}/8000; echo $?", background=True)
    eventually(lambda: internet.raw.connections, "the connection")
    sandbox.update_network(only(PUBLIC) | {"egress_proxy": {"address": f"{PUBLIC}:{internet.socks.port}"}})
    assert waiting.wait().stdout == "1\n"


def test_s2_a_secret_does_not_go_to_a_public_host_in_cleartext(internet, new_guest):
    assert internet.server.cli("secret", "set", "token", input="a-secret-value").returncode == 0
    assert "only sent over TLS" in curl(new_guest(), "http://token.test").stdout
    assert internet.web.connections == []


def test_a_suggested_draft_allows_the_run_and_no_more(internet, new_guest, tmp_path):
    server = internet.server
    work = "curl -sf http://a.test/v1/items && curl -sf -d x http://a.test/v1/new && curl -sf https://a.test"
    first = new_guest("open")
    assert shell(first, work).exit_code == 0
    draft = server.cli("policy", "suggest", first.sandbox_id).stdout

    draft_file = tmp_path / "draft.yaml"
    draft_file.write_text(draft + f"network: {{proxy: none, ca_file: {internet.ca.file}}}\n")
    more = "curl -s -d x http://a.test/v1/items; curl -s http://second.test"
    alone = CommandLineInside(tmp_path / "data", server.cli.namespace, server.cli.resolv_conf)
    flags = ["--policy", draft_file, "--profile", "open", "--json"]
    with alone.start("run", *flags, "--", "sh", "-c", f"{work}; {more}", stdout=subprocess.PIPE) as run:
        result = json.load(run.stdout)
    assert result["stdout"].startswith(PUBLIC * 3)
    assert [denial["target"] for denial in result["denials"]] == ["POST a.test:80/v1/items", "second.test"]
