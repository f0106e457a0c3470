"""Secrets that are added on the way out, and that the guest never has."""

import base64
import gzip
import hashlib
import hmac
import json
import re
import secrets
import time

import pytest
from e2b import SandboxException, Secret
from harness import shell
from harness.clients import curl, egress_events, open_guest
from harness.upstream import Upstream

VALUES = {name: secrets.token_hex(12) for name in ["bearer", "header", "basic", "query", "aws", "oauth"]}
TOKEN = VALUES["bearer"]


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


@pytest.fixture(scope="module")
def provider(world):
    """An OAuth provider, whose tokens are numbered."""

    def mint(exchange):
        token = {"access_token": f"minted-token-{len(upstream.requests)}", "expires_in": 3600}
        exchange.reply(json.dumps(token), headers={"Content-Type": "application/json"})

    with Upstream(mint, tls=world.ca.context("127.0.0.1")) as upstream:
        yield upstream


@pytest.fixture(scope="module")
def guest(world, provider):
    for name, flags in {
        "bearer": [],
        "header": ["--header", "X-Api-Key", "--prefix", "Key "],
        "basic": ["--basic", "robot"],
        "query": ["--query", "key"],
        "aws": ["--sigv4", "AKIDTEST"],
        "oauth": ["--oauth", "client", "--token-url", provider.url("127.0.0.1"), "--scope", "read"],
        "misbound": ["--host", "bearer.api.test"],
    }.items():
        stored = world.server.cli("secret", "set", name, *flags, input=VALUES.get(name, TOKEN) + "\n")
        assert stored.returncode == 0, stored.stderr
    with open_guest(world.server) as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    ("name", "options", "header", "value"),
    [
        ("bearer", '-H "Authorization: Bearer $BEARER"', "Authorization", f"Bearer {TOKEN}"),
        ("bearer", "", "Authorization", f"Bearer {TOKEN}"),
        ("bearer", '-u "me:$BEARER"', "Authorization", basic("me", TOKEN)),
        ("header", '-H "X-Api-Key: $HEADER"', "X-Api-Key", f"Key {VALUES['header']}"),
        ("basic", "", "Authorization", basic("robot", VALUES["basic"])),
    ],
    ids=["bearer", "unasked", "handle in basic", "header", "basic"],
)
def test_s2_the_value_is_added_in_its_header(guest, secure, name, options, header, value):
    assert curl(guest, secure.url(f"{name}.api.test"), options).stdout == "hello"
    assert secure.requests[0].headers.get_all(header) == [value]


def test_s2_the_value_is_added_to_the_query(guest, secure):
    curl(guest, secure.url("query.api.test", "/?key=mine&a=b%20c"))
    assert secure.requests[0].target == f"/?a=b%20c&key={VALUES['query']}"


def test_s2_a_handle_is_not_replaced_in_another_place_or_for_another_host(guest, secure):
    curl(guest, secure.url("bearer.api.test"), '-H "X-Note: $BEARER" -d "$BEARER"')
    curl(guest, secure.url("read.api.test"), '-H "Authorization: Bearer $BEARER"')
    own, other = secure.requests
    handle = own.headers["X-Note"]
    assert handle.startswith("caisson_handle_")
    assert (own.body.decode(), other.headers["Authorization"]) == (handle, f"Bearer {handle}")


@pytest.mark.parametrize(
    ("name", "reason"), [("misbound", "not bound to this host"), ("missing", "not exist")]
)
def test_s2_a_rule_whose_secret_cannot_be_used_sends_nothing(guest, secure, name, reason):
    assert reason in curl(guest, secure.url(f"{name}.api.test")).stdout
    assert secure.connections == []


def test_s2_git_logs_in_with_a_handle(guest, secure):
    def serve_refs(exchange):
        if exchange.headers["Authorization"] != basic("me", TOKEN):
            exchange.reply(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        else:
            exchange.reply(f"{'1' * 40}\trefs/heads/main\n" if "info/refs" in exchange.path else "")

    secure.handler = serve_refs
    result = shell(guest, f"git ls-remote {secure.url('me:$BEARER@bearer.api.test', '/repo.git')}")
    assert "refs/heads/main" in result.stdout, result.stderr


def test_s2_sigv4_is_signed_afresh(guest, secure):
    options = '--aws-sigv4 aws:amz:eu-west-1:sqs -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" -d body'
    assert curl(guest, secure.url("aws.api.test", "/queue?a=1&b=2"), options).stdout == "hello"
    (request,) = secure.requests
    scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=AKIDTEST/(\d{8}/eu-west-1/sqs/aws4_request), "
        r"SignedHeaders=(\S+), Signature=(\w+)",
        request.headers["Authorization"],
    ).groups()
    assert {"host", "x-amz-date"} <= set(names.split(";"))

    def digest(data):
        return hashlib.sha256(data).hexdigest()

    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", "/queue", "a=1&b=2", headers, names, digest(request.body)])
    signed = "\n".join(["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, digest(canonical.encode())])
    key = f"AWS4{VALUES['aws']}".encode()
    for part in [*scope.split("/"), signed]:
        key = hmac.digest(key, part.encode(), "sha256")
    assert (request.body, signature) == (b"body", key.hex())


def test_s3_oauth_tokens_are_minted_for_each_sandbox_and_after_a_refusal(guest, new_guest, secure, provider):
    url = secure.url("oauth.api.test")
    secure.handler = lambda x: x.reply(x.headers["Authorization"], 401 if x.path == "/expired" else 200)
    assert curl(guest, url).stdout == "Bearer " + "*" * len("minted-token-1")
    curl(guest, url + "expired")
    curl(guest, url)
    curl(new_guest(), url)
    sent = [request.headers["Authorization"] for request in secure.requests]
    assert sent == [f"Bearer minted-token-{number}" for number in [1, 1, 2, 3]]
    assert provider.requests[0].headers["Authorization"] == basic("client", VALUES["oauth"])
    assert provider.requests[0].body == b"grant_type=client_credentials&scope=read"


def test_s3_another_sandboxs_handle_is_refused(guest, new_guest, secure):
    theirs = shell(new_guest(), "printf $BEARER").stdout
    result = curl(guest, secure.url("bearer.api.test"), f"-H 'Authorization: Bearer {theirs}'")
    assert "the handle of another secret, or of another sandbox" in result.stdout
    assert secure.connections == []


def in_pieces(exchange):
    def pieces():
        for piece in ["<", TOKEN[:5], TOKEN[5:6], TOKEN[6:], ">"]:
            yield piece
            time.sleep(0.02)

    exchange.stream(pieces())


@pytest.mark.parametrize(
    "echo",
    [
        lambda x: x.reply(f"<{TOKEN}>"),
        lambda x: x.reply(headers={"X-Echo": f"<{TOKEN}>"}),
        lambda x: x.reply(gzip.compress(f"<{TOKEN}>".encode()), headers={"Content-Encoding": "gzip"}),
        in_pieces,
    ],
    ids=["body", "header", "gzip", "pieces"],
)
def test_s2_an_echo_is_masked(guest, secure, echo):
    secure.handler = echo
    # Encoded, so that the filter on a command's output cannot be what hides it.
    seen = shell(guest, f"curl -si --compressed {secure.url('bearer.api.test')} | tr 'a-z*' 'A-Z#'").stdout
    assert f"<{'#' * len(TOKEN)}>" in seen
    assert TOKEN.upper() not in seen


def test_s2_an_answer_that_cannot_be_checked_is_withheld(guest, secure):
    secure.handler = lambda x: x.reply("opaque", headers={"Content-Encoding": "br"})
    assert "cannot be checked for secrets" in curl(guest, secure.url("bearer.api.test")).stdout


def test_s2_the_value_is_in_no_file_of_the_servers_and_not_in_the_guest(world, guest, secure):
    for name in ["bearer", "query"]:
        assert curl(guest, secure.url(f"{name}.api.test")).stdout == "hello"
    assert egress_events(world.server, guest, "request")[-1]["secrets"] == ["query"]

    variables = shell(guest, "sudo cat /proc/[0-9]*/environ | rev; env | rev").stdout[::-1]
    assert "BEARER=caisson_handle_" in variables
    listed = world.server.cli("secret", "ls").stdout
    assert "bearer" in listed
    files = [world.server.log_file, *world.server.data.glob("state.db*"), *world.server.data.glob("audit/*")]
    kept = b"".join(file.read_bytes() for file in files if file.is_file()) + (variables + listed).encode()
    assert [name for name, value in VALUES.items() if value.encode() in kept] == []


def test_the_upstream_certificate_is_verified_whatever_the_guest_accepts(world, guest, secure):
    assert "does not trust" in curl(guest, world.impostor.url("bearer.api.test"), "--insecure").stdout
    assert "is not valid for it" in curl(guest, secure.url("misnamed.test"), "--insecure").stdout
    assert world.impostor.requests == secure.requests == []


def test_tls_is_opened_only_where_a_rule_needs_it(world, guest, secure):
    def issuer(host):
        shown = curl(guest, secure.url(host), "-f -o /dev/null -w '%{certs}'").stdout
        return re.search(r"Issuer:(.*)", shown)[1]

    assert world.ca.name in issuer("plain.api.test")
    assert "Caisson" in issuer("bearer.api.test")


def header_rules(host, value):
    return {"rules": {host: [{"transform": {"headers": {"X-Key": value}}}]}}


def test_s2_a_callers_secret_fills_its_header_rules(world, new_guest, secure, web):
    options, first, second = world.server.options, secrets.token_hex(12), secrets.token_hex(12)
    info = Secret.create("mine", first, **options)
    sandbox = new_guest(network=header_rules("*.api.test", "Key " + Secret.fill("mine")))
    url, secure.handler = secure.url("plain.api.test"), lambda x: x.reply(x.headers["X-Key"])

    assert curl(sandbox, url, "-H 'X-Key: own'").stdout == "Key " + "*" * len(first)
    Secret.update("mine", second, **options)
    curl(sandbox, url)
    assert first not in repr(info)
    assert second not in repr(Secret.get_info("mine", **options)) + repr(sandbox.get_info())

    curl(sandbox, web.url("read.api.test"))
    assert "X-Key" not in web.requests[0].headers, "it went out in cleartext"
    assert "is denied" in curl(sandbox, secure.url("denied.api.test")).stderr
    assert Secret.destroy("mine", **options)
    assert "does not exist" in curl(sandbox, url).stdout
    assert [request.headers["X-Key"] for request in secure.requests] == [f"Key {first}", f"Key {second}"]


def test_s2_a_caller_cannot_use_see_or_replace_an_operators_secret(world, guest, new_guest, secure):
    rules = header_rules("plain.api.test", Secret.fill("bearer"))
    with pytest.raises(SandboxException, match="an operator's secret"):
        new_guest(network=rules)
    with pytest.raises(SandboxException, match="an operator's secret"):
        guest.update_network(rules)
    server = world.server
    assert server.http("GET", "/secrets").json() == []
    assert server.http("POST", "/secrets/bearer", json={"value": "other"}).status_code == 404
    assert server.http("DELETE", "/secrets/bearer").status_code == 404
    assert server.http("POST", "/secrets", json={"name": "missing", "value": "other"}).status_code == 403
