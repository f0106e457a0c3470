"""The API over TLS, under a private authority, with each client."""

import os
import shutil
import socket
import ssl
import subprocess
import sys
import types

import httpx
import pytest
from harness import CAISSON, REPOSITORY, Server, environment, eventually
from harness.gateway import gateway, probe, write_servers
from harness.metrics import scrape
from harness.upstream import Authority

TOOLS = REPOSITORY / ".tools"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    ca = Authority(folder)
    certificate, key = ca.issue("localhost")
    server = Server(folder, flags=["--pool", "0", "--tls-cert", certificate, "--tls-key", key])
    trusting = ssl.create_default_context(cafile=ca.file)
    server._client = httpx.Client(trust_env=False, timeout=60, verify=trusting)
    with server:
        yield types.SimpleNamespace(server=server, ca=ca, files=(certificate, key), trusting=trusting)


@pytest.mark.parametrize(
    ("runner", "name"),
    [
        (sys.executable, "first_cell.py"),
        (TOOLS / "sdk-v1" / "bin" / "python", "first_cell.py"),
        (TOOLS / "node" / "bin" / "node", "first_cell.mjs"),
    ],
    ids=["python", "older-python", "javascript"],
)
def test_caisson_env_has_the_sdks_trust_the_authority(site, tmp_path, runner, name):
    shutil.copy(REPOSITORY / "examples" / "sdk" / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(REPOSITORY / "test" / "js" / "node_modules")
    done = subprocess.run(
        ["sh", "-c", 'exports=$("$0" env) && eval "$exports" && exec "$@"', CAISSON, runner, name],
        env=environment(CAISSON_DATA=str(site.server.data), CAISSON_CA_FILE=str(site.ca.file)),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "adding 10 squares\n385\n", done.stderr


def test_the_command_line_reaches_its_own_server_with_no_authority(site):
    assert site.server.url.startswith("https://localhost:")
    assert site.server.cli("run", "--", "echo", "over TLS").stdout == "over TLS\n"
    assert "set CAISSON_CA_FILE" in site.server.cli("env").stderr


@pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
def test_the_mcp_gateway_takes_over_a_connection(site, tmp_path, remote):
    server = site.server
    env = {
        "CAISSON_URL": server.url,
        "CAISSON_API_KEY": server.admin_key,
        "CAISSON_CA_FILE": str(site.ca.file),
    }
    with gateway(server.cli, write_servers(tmp_path, a=probe()), env=env if remote else None) as client:
        assert client.result("tools/list")["tools"]


def test_from_elsewhere_it_checks_the_certificate(site, caisson, tmp_path):
    remote = {"CAISSON_URL": site.server.url, "CAISSON_API_KEY": site.server.agent_key}
    for authority in "", str(Authority(tmp_path, "Another CA").file):
        refused = caisson("run", "--", "true", env=remote | {"CAISSON_CA_FILE": authority})
        assert refused.returncode == 125 and "CAISSON_CA_FILE can name" in refused.stderr
    assert caisson("ls", env=remote | {"CAISSON_CA_FILE": str(site.ca.file)}).returncode == 0
    assert "no PEM certificate" in caisson("ls", env=remote | {"CAISSON_CA_FILE": os.devnull}).stderr


def test_a_renewal_needs_no_restart_and_half_of_one_breaks_nothing(site):
    def served():
        plain = socket.create_connection(("127.0.0.1", httpx.URL(site.server.url).port))
        with site.trusting.wrap_socket(plain, server_hostname="localhost") as secure:
            return secure.getpeercert()["serialNumber"]

    before, renewed = served(), site.ca.issue("localhost")
    shutil.copy(renewed[0], site.files[0])
    eventually(lambda: served() == before and "last one stays in use" in site.server.log(), "the warning")
    shutil.copy(renewed[1], site.files[1])
    eventually(lambda: served() != before, "the new certificate")
    assert site.server.cli("ls").returncode == 0
    assert scrape(site.server)['caisson_certificate_expiry_timestamp_seconds{listener="api"}'] > 0
    assert "handshake" not in site.server.log()


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        (["--listen", "0.0.0.0:0"], "--tls-cert and --tls-key, or --insecure-http"),
        (["--listen", ":0"], "--insecure-http"),
        (["--listen", "127.0.0.1:0", "--ports-listen", "[::]:0"], "--ports-cert and --ports-key, or"),
        (["--listen", "127.0.0.1:0", "--tls-key", "key.pem"], "both --tls-cert and --tls-key"),
        (["--listen", "127.0.0.1:0", "--tls-cert", "no.pem", "--tls-key", "no.pem"], "no.pem: no such file"),
    ],
)
def test_a_server_that_would_be_exposed_does_not_start(caisson, flags, why):
    refused = caisson("serve", *flags, timeout=30)
    assert refused.returncode == 1 and why in refused.stderr
