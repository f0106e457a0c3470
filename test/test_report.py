"""caisson report."""

import json
import re
import secrets

import pytest
from harness import Server, cell, eventually, shell
from harness.upstream import Upstream

POLICY = """
version: 1
network: {{proxy: none, hosts: {{api.test: 127.0.0.1}}}}
profiles:
  standard:
    egress:
      allow: [{{host: api.test, ports: [{port}], private: true, ask: [POST]}}]
"""


@pytest.fixture(scope="module")
def web():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(tmp_path_factory, web):
    with Server(
        tmp_path_factory.mktemp("server"), POLICY.format(port=web.port), ["--pool", "0"]
    ) as reporting:
        yield reporting


def report_of(cli, sandbox_id):
    done = cli("report", "--json", sandbox_id)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def listed(report, section):
    return {(item["kind"], item["subject"]): item.get("detail", "") for item in report[section]["items"]}


def test_g3_a_report_has_what_ran_changed_was_reached_and_was_refused(server, web, base):
    site, value = f"api.test:{web.port}", secrets.token_hex(16)
    server.admin("PUT", "/caisson/v1/secrets/token", json={"value": value}).raise_for_status()
    base.files.write("given", "text")
    shell(
        base,
        f"curl -s {site}; curl -s denied.test; mount -t tmpfs x /mnt; mv given kept; : > /etc/no; exit 3",
    )
    shell(base, "echo $LEAK", envs={"LEAK": value})
    cell(base, "echo > from-a-cell", language="bash")
    held = base.commands.run(f"curl -s -d x {site}", background=True)
    (approval,) = eventually(lambda: server.admin("GET", "/caisson/v1/approvals").json(), "the question")
    server.admin(
        "POST", f"/caisson/v1/approvals/{approval['id']}", json={"approve": False, "reason": "not now"}
    )
    held.wait()
    assert report_of(server.cli, base.sandbox_id)["state"] == "running"
    base.kill()

    report = report_of(server.cli, base.sandbox_id)
    assert (report["state"], report["cause"], report["tier"]) == ("ended", "killed", "gvisor")
    assert list(listed(report, "ran").values()) == ["exit 3", "exit 0", "ok", "exit 0"]
    assert ("program", "/usr/bin/curl") in listed(report, "programs")
    assert listed(report, "changed") == {
        ("api write", "~/given"): "",
        ("rename", "/home/user/kept"): "from /home/user/given, by mv",
        ("write", "/home/user/from-a-cell"): "by bash",
    }
    assert "requests: 1" in listed(report, "connections")["egress", site]
    assert listed(report, "refused").keys() >= {
        ("network", "denied.test"),
        ("mount", "fsopen tmpfs"),
        ("write", "/etc/no"),
    }
    assert {kind for kind, _ in listed(report, "alerts")} >= {"mount", "denied_destination"}
    assert [kind for kind, _ in listed(report, "findings")] == ["secret"]
    assert list(listed(report, "approvals").values()) == ["denied by admin: not now"]


def test_a_report_stays_short_and_safe_for_a_terminal(server, base):
    base.commands.run("for i in $(seq 2000); do : > /tmp/f$i; done; sudo touch $'/etc/\\e[2J\\nAlerts'")
    text = server.cli("report", base.sandbox_id).stdout
    assert len(text.splitlines()) < 40 and "\x1b" not in text and text.count("\nAlerts\n") == 1
    assert r"/etc/\x1b[2J\nAlerts" in text and "/tmp ×2,000" in text and "came in floods" in text
    assert "/tmp/f40 " in server.cli("report", "--all", base.sandbox_id).stdout


def test_a_run_with_no_server_is_reported_then_and_later(caisson):
    done = caisson("run", "--report", "--", "touch", "made", "/usr/made")
    assert done.stdout == "" and "/home/user/made" in done.stderr
    report = report_of(caisson, re.search(r"Sandbox (\w+): ended", done.stderr)[1])
    assert listed(report, "refused") == {("write", "/usr/made"): "EACCES, by touch"}

    result = json.loads(
        caisson("run", "--report", "--json", "--tier", "wasm", "--lang", "js", "-c", "1").stdout
    )
    assert result["report"]["sandbox"] == result["sandbox"]
    assert "tier wasm reports no system calls" in result["report"]["notes"][0]


def test_a_key_reads_only_the_reports_of_its_profiles(server, base):
    route = f"/caisson/v1/sandboxes/{base.sandbox_id}/report"
    keys = [server.new_key(f"only-{profile}", profiles=[profile]) for profile in ("standard", "strict")]
    assert [server.http("GET", route, key=key).status_code for key in keys] == [200, 403]


def test_who_may_read_a_report(server):
    missing = server.cli("report", "s0000000000000000000")
    assert missing.returncode == 1 and "was not found" in missing.stderr
    operators = json.loads(server.cli("run", "--json", "--", "true").stdout)["sandbox"]
    route = f"/caisson/v1/sandboxes/{operators}/report"
    assert (server.http("GET", route).status_code, server.admin("GET", route).status_code) == (403, 200)
