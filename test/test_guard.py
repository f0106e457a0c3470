"""Controls G1 and G2: what a model reads has passed the guard, on each channel."""

import base64
import contextlib
import json
import secrets
import shlex
import types

import pytest
from e2b import PtySize, SandboxException
from harness import Server, eventually, shell
from harness.clients import curl, local_rule, on_loopback
from harness.openapi import Described
from harness.upstream import Authority, Upstream

SECRET = "tiger-" + secrets.token_hex(12)
MASK = "[masked: secret vault]"
TOKEN = "ghp_" + base64.b32encode(secrets.token_bytes(30)).decode()[:36].title()


def judge(exchange):
    text = json.loads(exchange.seen.body)["text"]
    if "overload" in text:
        exchange.reply(status=500)
    else:
        exchange.reply(json.dumps({"flagged": "plum" in text, "label": "fruit"}))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    ca = Authority(folder)
    (folder / "token").write_text("let-me-in\n")
    with contextlib.ExitStack() as stack:
        web = stack.enter_context(Upstream(tls=ca.context("api.test", "brokered.test")))
        classifier = stack.enter_context(Upstream(judge))
        rules = [
            local_rule("api.test", web, protocol="http"),
            local_rule("brokered.test", web, secret="vault"),
        ]
        guards = {
            "standard": {"classifier": "off"},
            "blocking": {"secret": "block", "credential": "block", "classifier": "off"},
            "open": {"secret": "off", "credential": "off", "classifier": "off"},
            "judged": {"classifier": "block"},
            "watched": {},
        }
        policy = {
            "version": 1,
            "network": {
                "proxy": "none",
                "hosts": on_loopback("api.test", "brokered.test"),
                "ca_file": str(ca.file),
            },
            "classifier": {"url": classifier.url("127.0.0.1"), "token_file": "token"},
            "profiles": {
                name: {"guard": guard, "egress": {"allow": rules}} for name, guard in guards.items()
            },
        }
        server = stack.enter_context(Server(folder, json.dumps(policy), ["--pool", "0"]))
        server.admin("PUT", "/caisson/v1/secrets/vault", json={"value": SECRET}).raise_for_status()
        sandboxes = {}

        def under(profile):
            if profile not in sandboxes:
                sandboxes[profile] = server.create(
                    metadata={"caisson.profile": profile}, envs={"S": SECRET, "T": TOKEN}
                )
            return sandboxes[profile]

        yield types.SimpleNamespace(server=server, under=under, web=web, classifier=classifier)
        assert SECRET not in server.audit_log() and TOKEN not in server.audit_log()


def findings(site, sandbox, channel):
    events = [
        event["details"]
        for event in site.server.events(sandbox.sandbox_id)
        if event["action"] == "guard.finding"
    ]
    return {(found["kind"], found["action"]) for found in events if found["channel"] == channel}


def test_g1_a_secret_in_pieces_or_encoded_is_masked(site):
    sandbox = site.under("standard")
    slowly = 'for i in 0 9 18 27; do printf %s "${S:$i:9}"; sleep 0.1; done; echo; printf %s $S | base64 >&2'
    result = shell(sandbox, slowly)
    assert result.stdout == MASK + "\n" and result.stderr.startswith(MASK)
    assert findings(site, sandbox, "command") == {("secret", "mask")}
    assert shell(site.under("open"), "echo $S").stdout == SECRET + "\n"


def test_g1_other_credentials_are_recorded_and_masked_only_in_strict(site):
    assert shell(site.under("standard"), "echo $T").stdout == TOKEN + "\n"
    assert ("credential", "record") in findings(site, site.under("standard"), "command")
    assert shell(site.under("strict"), "echo $T").stdout.startswith("[masked: credential ")


def test_g1_results_tracebacks_and_terminals_are_masked(site):
    sandbox = site.under("standard")
    cell = sandbox.run_code("import os; s = os.environ['S']; print(s); {'a': ['one\\n' + s, 7]}")
    assert cell.logs.stdout == [MASK + "\n"] and cell.results[0].json == {"a": ["one\n" + MASK, 7]}
    assert SECRET not in cell.to_json()
    error = sandbox.run_code("raise ValueError(s)").error
    assert error.value == MASK and SECRET not in error.traceback

    shown, terminal = bytearray(), sandbox.pty.create(PtySize(rows=24, cols=200))
    sandbox.pty.send_stdin(terminal.pid, b"echo $S; exit\n")
    terminal.wait(on_pty=shown.extend)
    assert MASK.encode() in shown and SECRET.encode() not in shown


def test_g1_a_table_is_masked_where_html_escapes_the_secret(site):
    value = "heron&" + secrets.token_hex(8)
    site.server.admin("PUT", "/caisson/v1/secrets/escaped", json={"value": value}).raise_for_status()
    table = site.under("standard").run_code(f"import pandas; pandas.DataFrame({{'a': [{value!r}]}})")
    assert "<td>[masked: secret escaped]</td>" in table.results[0].html
    assert value[6:] not in table.to_json()


def test_g1_a_command_that_is_joined_later_is_masked(site):
    sandbox = site.under("standard")
    started = sandbox.commands.run("read -r _; echo $S", background=True, stdin=True)
    started.disconnect()
    joined = sandbox.commands.connect(started.pid)
    sandbox.commands.send_stdin(started.pid, "\n")
    assert joined.wait().stdout == MASK + "\n"


def test_g1_what_a_kernel_says_as_it_fails_to_start_is_masked(site):
    sandbox = site.server.create(envs={"S": SECRET, "NODE_OPTIONS": "--require /tmp/fail.js"})
    sandbox.files.write("/tmp/fail.js", "console.error(process.env.S); process.exit(1)")
    for start in (
        lambda: sandbox.run_code("1", language="javascript"),
        lambda: sandbox.create_code_context(language="javascript"),
    ):
        with pytest.raises(SandboxException, match="did not start") as refusal:
            start()
        assert MASK in str(refusal.value) and SECRET not in str(refusal.value)
    sandbox.kill()


def test_g1_a_prompt_that_ends_like_a_secret_is_not_held_back(site):
    asking = site.under("strict").commands.run("printf 'Enter it'; read -r _", background=True, stdin=True)
    shown = ""
    for stdout, _, _ in asking:
        if (shown := shown + (stdout or "")) == "Enter it":
            break
    assert shown == "Enter it" and asking.kill()


def test_g1_blocked_output_is_withheld_and_says_why(site):
    sandbox = site.under("blocking")
    result = shell(sandbox, "echo before; sleep 0.1; echo $T; sleep 0.1; echo after; exit 3")
    assert (result.stdout, result.exit_code) == ("before\n", 3)
    assert "profiles.blocking.guard.credential blocks" in result.stderr
    cell = sandbox.run_code("import os; os.environ['S']")
    assert (cell.results, cell.error.name) == ([], "OutputBlocked")
    assert sandbox.run_code("6 * 7").text == "42"


def test_g1_a_download_is_recorded_or_blocked_and_never_rewritten(site):
    recorded, blocking = site.under("standard"), site.under("blocking")
    for sandbox in recorded, blocking:
        shell(sandbox, "echo x$S > small; seq 1000000 > clean; cat clean small > large")
    assert recorded.files.read("small") == f"x{SECRET}\n"
    assert findings(site, recorded, "download") == {("secret", "record")}
    with pytest.raises(SandboxException, match="withheld.*stored secret"):
        blocking.files.read("small")
    with pytest.raises(Exception, match="(?i)complete|closed|body|eof"):
        blocking.files.read("large")
    assert blocking.files.read("clean") == "".join(f"{n + 1}\n" for n in range(1000000))

    def part(name, wanted):
        return site.server.http(
            "GET", blocking.download_url(name).removeprefix(site.server.url), headers={"Range": wanted}
        )

    assert part("small", "bytes=3-8").status_code == 403
    assert (part("clean", "bytes=2-5").text, part("clean", "bytes=-8").text) == ("2\n3\n", "1000000\n")


def test_g1_a_request_is_masked_or_refused(site):
    url, sandbox = site.web.url("api.test"), site.under("standard")
    assert shell(sandbox, f'curl -sS -H "X-Note: $S" -d "a=$S" "{url}$S?q=$S"').stdout == "hello"
    seen = site.web.requests[-1]
    assert (seen.headers["X-Note"], seen.body.decode(), seen.query["q"]) == (MASK, "a=" + MASK, MASK)
    assert SECRET not in seen.target
    assert shell(sandbox, f"echo $S | curl -sS -T - {url}").stdout == "hello"
    assert site.web.requests[-1].body.decode() == MASK + "\n"

    site.web.forget()
    large = shell(sandbox, f"(seq 100000; echo $S) > body; curl -sS --data-binary @body {url}")
    assert "guard.requests.secret" in large.stdout + large.stderr
    assert "guard.requests.credential" in curl(site.under("blocking"), url, "-d $T").stdout
    assert not any(SECRET.encode() in seen.body or TOKEN.encode() in seen.body for seen in site.web.requests)


@pytest.mark.parametrize("login", ['-H "Authorization: Bearer $VAULT"', "-u me:$VAULT"])
def test_g1_a_handle_and_the_brokers_secret_pass(site, login):
    assert curl(site.under("blocking"), site.web.url("brokered.test"), login).stdout == "hello"
    sent = site.web.requests[-1].headers["Authorization"].split()[1]
    assert sent in (SECRET, base64.b64encode(f"me:{SECRET}".encode()).decode())


def test_g1_the_classifier_judges_output_and_never_sees_a_secret(site):
    judged, watched = site.under("judged"), site.under("watched")
    assert shell(judged, "echo apple $T").stdout == f"apple {TOKEN}\n"
    for word, reason in ("plum", "flagged it (fruit)"), ("overload", "gave no answer"):
        result = shell(judged, f"echo {shlex.quote(word)}")
        assert result.stdout == "" and reason in result.stderr
    assert shell(watched, "echo plum").stdout == "plum\n"
    eventually(lambda: ("classifier", "record") in findings(site, watched, "command"), "the finding")
    assert {seen.headers["Authorization"] for seen in site.classifier.requests} == {"Bearer let-me-in"}
    assert not any(TOKEN.encode() in seen.body for seen in site.classifier.requests)


def test_g2_a_reply_gets_the_same_guard(site):
    call = Described(site.server)
    masked = call("post", "/caisson/v1/guard", 200, json={"text": f"It is {SECRET}."})
    assert masked["text"] == f"It is {MASK}." and masked["findings"][0]["start"] == 6
    flagged = call("post", "/caisson/v1/guard", 200, json={"text": "plum " + SECRET, "profile": "watched"})
    assert [(f["kind"], f["end"]) for f in flagged["findings"]] == [
        (kind, len("plum " + SECRET)) for kind in ("secret", "classifier")
    ]
    plain = {"content": TOKEN, "headers": {"Content-Type": "text/plain"}}
    blocked = call("post", "/caisson/v1/guard", 200, params={"profile": "blocking"}, **plain)
    assert (blocked["blocked"], blocked["text"]) == (True, "")
    by_sandbox = {"text": SECRET, "sandbox": site.under("open").sandbox_id}
    assert call("post", "/caisson/v1/guard", 200, json=by_sandbox)["findings"] == []
    assert "give the text" in call("post", "/caisson/v1/guard", 400, json={"txt": "a"})["message"]
    call("post", "/caisson/v1/guard", 413, json={"text": "a" * (16 * 2**20 + 1)})


def test_g1_a_run_with_no_server_masks_stored_secrets(caisson):
    assert caisson("secret", "set", "vault", input=SECRET).returncode == 0
    assert caisson("run", "-e", "S=" + SECRET, "--", "printenv", "S").stdout == MASK + "\n"
