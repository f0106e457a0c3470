"""One server, and the hosts on loopback that its policy names, shared by most tests of egress.

Every name that a test asks for is mapped to loopback, the denied ones too. So a wrong verdict shows
as a connection to a test's server, and nothing is ever looked up or dialled outside.
"""

import contextlib
import types

import pytest
from harness import Server
from harness.clients import local_rule, on_loopback, open_guest, policy
from harness.upstream import Authority, Listener, Upstream, free_port, say_hello

BROKERED = ["bearer", "header", "basic", "query", "aws", "oauth", "misbound", "missing"]
NAMES = [
    *(f"{name}.api.test" for name in [*BROKERED, "plain", "read", "rest", "denied", "public", "none"]),
    *["wild.test", "a.wild.test", "a.b.wild.test", "notwild.test", "xn--bcher-kva.test", "misnamed.test"],
    "streams.api.test",
]


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    ca = Authority(folder)
    with contextlib.ExitStack() as stack:
        web, other = stack.enter_context(Upstream()), stack.enter_context(Upstream())
        secure = stack.enter_context(Upstream(tls=ca.context("*.api.test")))
        impostor = stack.enter_context(Upstream(tls=Authority(folder, "Unknown CA").context("*.api.test")))
        raw = stack.enter_context(Listener(None))
        spare, api = types.SimpleNamespace(port=free_port()), types.SimpleNamespace(port=free_port())

        plain = local_rule("plain.api.test", web, secure, raw, spare, api)
        read = local_rule("read.api.test", web, secure, impostor, spare, api, protocol="http")
        rules = [
            plain,
            read,
            local_rule("rest.api.test", web, secure, methods=["GET", "PUT"], paths=["/v1/*"]),
            local_rule("*.wild.test", web),
            local_rule("Bücher.test", web),
            local_rule("misnamed.test", secure, protocol="http"),
            local_rule("public.api.test", web, private=False),
            local_rule("none.api.test", web, methods=[]),
            local_rule("bearer.api.test", impostor, secret="bearer"),
            local_rule("streams.api.test", secure, spare, secret="streams"),
            *(local_rule(f"{name}.api.test", secure, secret=name) for name in BROKERED),
        ]
        profiles = {
            "standard": {"allow": rules, "callers_may_allow": ["*.callers.test"]},
            "strict": {"allow": [read]},
            "absent": {},
            "empty": {"allow": []},
            "nothing": {"allow": None},
            "slow": {"allow": [plain], "limits": {"rate": "1MiB/s"}},
            "small": {"allow": [plain, read], "limits": {"total": "1MiB"}},
            "few": {"allow": [plain], "limits": {"connections": 3}},
        }
        text = policy(profiles, hosts=on_loopback(*NAMES), ca_file=ca.file)
        server = Server(folder, text, ["--pool", "0"])
        server.url = f"http://127.0.0.1:{api.port}"
        stack.enter_context(server)
        yield types.SimpleNamespace(
            server=server, ca=ca, web=web, other=other, secure=secure, impostor=impostor, raw=raw, spare=spare
        )


def fresh(upstream):
    upstream.handler = say_hello
    upstream.forget()
    return upstream


@pytest.fixture
def web(world):
    """The HTTP server, with nothing seen yet."""
    return fresh(world.web)


@pytest.fixture
def secure(world):
    """The HTTPS server, with nothing seen yet."""
    return fresh(world.secure)


@pytest.fixture(scope="module")
def guest(world):
    """A sandbox of the standard profile that a module's tests share."""
    with open_guest(world.server) as sandbox:
        yield sandbox


@pytest.fixture
def new_guest(world):
    """Creates sandboxes that end with the test, given a profile and what Sandbox.create takes."""
    with contextlib.ExitStack() as sandboxes:
        yield lambda *args, **more: sandboxes.enter_context(open_guest(world.server, *args, **more))
