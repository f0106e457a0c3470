"""A company's network: its package mirror and its proxy."""

import base64
import io
import json
import zipfile

import pytest
from harness import shell
from harness.clients import curl, local_rule, on_loopback, open_guest, policy
from harness.proxies import PASSWORD, USER, HTTPProxy, SocksProxy

WHEEL = "tiny-1.0-py3-none-any.whl"
INDEX_PASSWORD = "index-password"
INDEX_LOGIN = "Basic " + base64.b64encode(f"reader:{INDEX_PASSWORD}".encode()).decode()
INSTALL = "pip install --quiet --no-cache-dir --disable-pip-version-check --target lib tiny"


def wheel():
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("tiny.py", "print('installed')")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    return data.getvalue()


def serve_index(exchange):
    if exchange.headers["Authorization"] != INDEX_LOGIN:
        exchange.reply(status=401)
    elif exchange.path == "/simple/tiny/":
        exchange.reply(f'<a href="/files/{WHEEL}">{WHEEL}</a>', headers={"Content-Type": "text/html"})
    elif exchange.path == f"/files/{WHEEL}":
        exchange.reply(wheel())
    else:
        exchange.reply(f"you are {INDEX_LOGIN}, with {INDEX_PASSWORD}", 404)


@pytest.fixture
def run_beside_index(caisson, web, tmp_path):
    """Runs a script on a host whose only mirror is a pip index on loopback, which takes a login."""
    web.handler = serve_index
    file = tmp_path / "policy.yaml"
    file.write_text(policy({}, mirrors={"npm": [], "apt": [], "go": []}))
    index = web.url(f"reader:{INDEX_PASSWORD}@127.0.0.1", "/simple")
    env = {"PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": "", "PIP_CONFIG_FILE": "/dev/null"}

    def run(script, *flags):
        done = caisson("run", "--json", "--policy", file, *flags, "--", "sh", "-c", script, env=env)
        return json.loads(done.stdout)

    return run


def test_pip_installs_from_the_hosts_mirror(run_beside_index):
    result = run_beside_index(f"{INSTALL} && python3 lib/tiny.py", "--allow-packages")
    assert (result["stdout"], result.get("denials")) == ("installed\n", None), result


def test_a_mirror_is_read_only_and_its_login_stays_outside(run_beside_index, web):
    script = (
        "(env; curl -s $PIP_INDEX_URL; curl -s -d x $PIP_INDEX_URL; curl -s -X GET -d x $PIP_INDEX_URL)|rev"
    )
    seen = run_beside_index(script, "--allow-packages")["stdout"][::-1]
    assert "you are Basic ***" in seen
    assert seen.count("package mirrors are read-only") == 2
    assert INDEX_PASSWORD not in seen
    assert [(request.method, request.body) for request in web.requests] == [("GET", b"")]


def test_n1_pip_fails_at_once_without_the_flag(run_beside_index, web):
    index = web.url("host-loopback.caisson.internal", "/simple")
    result = run_beside_index(f"{INSTALL} --trusted-host {index.split('/')[2]} --index-url {index}")
    assert result["exit_code"] == 1
    assert result["stderr"].count("Retrying") == 1
    assert [denial["rule"] for denial in result["denials"]] == ["profiles.strict.egress.allow"]
    assert web.connections == []


@pytest.mark.parametrize(
    ("kind", "scheme", "named_by", "asked_for"),
    [
        (HTTPProxy, "http", "policy", "{}"),
        (HTTPProxy, "http", "variables", "{}"),
        (SocksProxy, "socks5h", "policy", "{}"),
        (SocksProxy, "socks5", "variables", "127.0.0.1"),
    ],
)
def test_egress_goes_through_the_hosts_proxy(world, start_server, secure, kind, scheme, named_by, asked_for):
    hosts = ["plain.api.test", "read.api.test", "direct.api.test"]
    rules = [local_rule(host, secure, protocol="http" if "read" in host else "tcp") for host in hosts]
    with kind() as proxy:
        url = f"{scheme}://{USER}:{PASSWORD}@127.0.0.1:{proxy.port}"
        settings, env = {"proxy": url, "no_proxy": [hosts[2]]}, {}
        if named_by == "variables":
            settings, env = {"proxy": None}, {"HTTPS_PROXY": url, "NO_PROXY": hosts[2]}
            env |= {name.lower(): value for name, value in env.items()}
        known = on_loopback(*hosts, "denied.api.test")
        text = policy({"standard": {"allow": rules}}, hosts=known, ca_file=world.ca.file, **settings)
        sandbox = open_guest(start_server(text, env=env))

        assert [curl(sandbox, secure.url(host)).stdout for host in hosts] == ["hello"] * 3
        assert "is denied" in curl(sandbox, secure.url("denied.api.test")).stderr
        assert proxy.targets == [f"{asked_for.format(host)}:{secure.port}" for host in hosts[:2]]
        assert PASSWORD not in shell(sandbox, "env").stdout
        assert all("Proxy-Authorization" not in request.headers for request in secure.requests)

    secure.forget()
    result = curl(sandbox, secure.url(hosts[0]))
    assert result.exit_code != 0
    assert secure.connections == [], "it went round a proxy that was down"


def test_cleartext_is_handed_to_an_http_proxy_as_it_is(start_server, web):
    with HTTPProxy() as proxy:
        url = f"http://{USER}:{PASSWORD}@127.0.0.1:{proxy.port}"
        profiles = {"standard": {"allow": [local_rule("a.test", web, protocol="http")]}}
        sandbox = open_guest(start_server(policy(profiles, hosts=on_loopback("a.test"), proxy=url)))
        assert curl(sandbox, web.url("a.test", "/page")).stdout == "hello"
        assert (proxy.targets, web.connections) == ([web.url("a.test", "/page")], [])
