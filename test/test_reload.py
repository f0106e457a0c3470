"""Reading the policy again while sandboxes run."""

import contextlib
import json
import signal
import types

import pytest
from e2b import SandboxException
from harness import Server, eventually, shell
from harness.clients import curl, local_rule, on_loopback, open_guest
from harness.metrics import scrape
from harness.openapi import Described
from harness.upstream import Upstream
from harness.volumes import volumes_on

RELOAD = "/caisson/v1/policy/reload"
SECRET = "a-stored-secret-0123456789"


def policy(profiles=None, **more):
    network = {
        "proxy": "none",
        "hosts": on_loopback("one.test", "two.test", "a.callers.test", "b.callers.test"),
    }
    return json.dumps({"version": 1, "network": network, "profiles": profiles or {}} | more, indent=1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Upstream() as web, Server(tmp_path_factory.mktemp("reload"), policy(), ["--pool", "1"]) as server:

        def reload(*args, **options):
            server.policy_file.write_text(policy(*args, **options))
            return Described(server)("post", RELOAD, 200)

        yield types.SimpleNamespace(server=server, web=web, reload=reload)


def reaching(site, host, **more):
    return {"standard": {"egress": {"allow": [local_rule(host, site.web, protocol="http")]}} | more}


def test_running_and_paused_sandboxes_get_the_new_rules(site):
    server, one, two = site.server, site.web.url("one.test"), site.web.url("two.test")
    first = site.reload(reaching(site, "one.test"))
    with open_guest(server) as running, open_guest(server) as paused:
        assert curl(running, one).stdout == "hello"
        paused.pause()

        server.policy_file.write_text(policy(reaching(site, "two.test")))
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: curl(running, two).stdout == "hello", "the new rule")
        for sandbox in running, paused.connect():
            assert curl(sandbox, two).stdout == "hello"
            assert curl(sandbox, one).exit_code != 0
        with running.fork()[0] as copy:
            assert curl(copy, one).exit_code != 0

    events = server.events()
    reloaded = [event for event in events if event["action"] == "policy.reload"][-1]
    assert (reloaded["principal"], reloaded["details"]["previous"]) == ("SIGHUP", first["digest"])
    assert events[-1]["policy"] == reloaded["policy"] != first["digest"]


def test_a_running_sandbox_gets_the_new_guard_and_alerts(site):
    server, url = site.server, site.web.url("one.test")
    server.admin("PUT", "/caisson/v1/secrets/stored", json={"value": SECRET}).raise_for_status()
    site.reload(reaching(site, "one.test", guard={"secret": "off", "requests": {"secret": "off"}}))
    with open_guest(server, envs={"S": SECRET}) as sandbox:
        use = f"echo $S; curl -sS -d $S {url}"
        assert SECRET in shell(sandbox, use).stdout
        assert site.web.requests[-1].body.decode() == SECRET

        site.reload(reaching(site, "one.test", alerts={"denied_destination": "kill"}))
        assert SECRET not in shell(sandbox, use).stdout
        assert SECRET not in site.web.requests[-1].body.decode()
        with contextlib.suppress(Exception):  # the kill may cut the call
            shell(sandbox, "getent hosts two.test")
        assert server.await_end(sandbox.sandbox_id)["cause"] == "alert"
    metrics = scrape(server)
    assert metrics['caisson_alerts_total{action="kill",kind="denied_destination"}'] == 1
    assert metrics['caisson_sandbox_ends_total{cause="alert"}'] == 1
    assert metrics['caisson_guard_findings_total{action="mask",kind="secret"}'] >= 2
    assert metrics["caisson_egress_denials_total"] >= 1
    assert metrics['caisson_egress_bytes_total{direction="received"}'] > 0


def test_a_lowered_ceiling_takes_back_only_what_is_beyond_it(site):
    def allowing(pattern):
        return site.reload({"standard": {"egress": {"callers_may_allow": [pattern]}}})

    def resolved(sandbox):
        return [name for name in "ab" if shell(sandbox, f"getent hosts {name}.callers.test").exit_code == 0]

    allowing("*.callers.test")
    with open_guest(site.server, network={"allow_out": ["a.callers.test", "b.callers.test"]}) as sandbox:
        (affected,) = allowing("a.callers.test")["affected"]
        assert affected["sandbox"] == sandbox.sandbox_id and "b.callers.test" in affected["outcome"]
        assert resolved(sandbox) == ["a"]
        assert "affected" not in allowing("*.callers.test")
        assert resolved(sandbox) == ["a", "b"]


@pytest.mark.slow
def test_a_shape_that_is_no_longer_allowed_is_paused_and_the_pools_follow(site):
    server = site.server
    site.reload()
    with open_guest(server) as sandbox:
        sandbox.files.write("note", "kept")
        (affected,) = site.reload({"standard": {"sudo": False}})["affected"]
        assert affected["outcome"] == 'it is paused: profile "standard" no longer allows sudo'
        assert server.http("GET", "/readyz").is_success
        with pytest.raises(SandboxException, match="no longer allows sudo"):
            sandbox.connect()

        eventually(
            lambda: (load := server.load())["warm"] and load["pooled"] == 2, "the new pools alone", 280
        )
        hits = server.load()["poolHits"]
        with open_guest(server) as fresh:
            assert shell(fresh, "sudo true").exit_code != 0
        assert server.load()["poolHits"] == hits + 1

        site.reload({"standard": {"limits": {"memory": "512MiB"}, "max": {"memory": "512MiB"}}})
        assert sandbox.connect().files.read("note") == "kept"
        assert server.describe(sandbox.sandbox_id)["limits"]["memoryBytes"] == 512 << 20


def test_an_error_keeps_the_old_policy_and_says_why(site):
    server = site.server
    good = site.reload(reaching(site, "one.test"))
    needs_a_sink = policy({"standard": {"await_sink": True}}, audit={"sinks": [{"file": "sink.jsonl"}]})
    for text, why in [
        ("version: 1\nprofiles:\n  standard: {egres: {}}\n", "policy.yaml: line 3"),
        ("", "policy.yaml"),
        (needs_a_sink, "depend on a change to audit, which takes a restart"),
        (None, "no such file"),
    ]:
        server.policy_file.unlink() if text is None else server.policy_file.write_text(text)
        refused = server.cli("policy", "reload")
        assert refused.returncode == 1
        assert "the old policy stays in force" in refused.stderr and why in refused.stderr
    assert scrape(server)["caisson_policy_reload_failing"] == 1
    assert server.events()[-1]["action"] == "policy.reload_failed"
    assert server.events()[-1]["policy"] == good["digest"]
    with open_guest(server) as sandbox:
        assert curl(sandbox, site.web.url("one.test")).stdout == "hello"
    assert site.reload()["previous"] == good["digest"]
    assert scrape(server)["caisson_policy_reload_failing"] == 0


def test_what_needs_a_restart_is_named_each_time(site):
    site.server.policy_file.write_text(policy(network={"proxy": "none"}, audit={"retention": "720h"}))
    for _ in range(2):
        done = site.server.cli("policy", "reload", check=True)
        assert "not in force until the server restarts: the changes to audit, network" in done.stderr
    assert "needRestart" not in site.reload()


def test_only_an_operator_reloads_and_only_a_file(site, server):
    assert site.server.http("POST", RELOAD).status_code == 403
    assert "restart it with --policy" in server.cli("policy", "reload").stderr


def test_a_resume_that_a_reload_refuses_or_blinds_shows_in_the_log_and_the_report(site):
    server = site.server
    site.reload()
    with volumes_on(server) as volumes:
        box = volumes.mount(volumes.create())
        box.pause()
        site.reload(volumes={"profiles": []})
        assert (
            server.http("POST", f"/sandboxes/{box.sandbox_id}/connect", json={"timeout": 60}).status_code
            == 403
        )
        last = server.events(box.sandbox_id)[-1]
        assert last["action"] == "sandbox.resume_failed" and "may not mount" in last["details"]["error"]
        site.reload({"standard": {"trace": "off"}})
        box.connect()
        assert "trace: off for part of its life" in server.cli("report", box.sandbox_id).stdout
    site.reload()
