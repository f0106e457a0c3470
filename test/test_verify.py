"""caisson verify: the production policy's score, and what each weaker setting costs.

Controls that no setting turns off are broken in internal/verify/sabotage_test.go (make test-verify).
"""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from harness import CommandLine, Server, eventually
from harness.cli import REPOSITORY
from harness.openapi import Described

ROUTE = "/caisson/v1/verify"
PATIENCE = 280


def production(folder, profile=None, **top):
    """Returns the shipped policy with its sink in a folder, and with changes."""
    policy = yaml.safe_load((REPOSITORY / "packaging" / "production.yaml").read_text())
    policy["audit"]["sinks"][0]["file"] = str(folder / "log" / "audit.jsonl")
    policy["profiles"]["production"] |= profile or {}
    return yaml.safe_dump(policy | top)


def by_id(report):
    return {line["id"]: line for line in report["controls"]}


def verify(folder, policy, controls, *flags):
    """Returns the report on a policy, with no server."""
    (folder / "policy.yaml").write_text(policy)
    arguments = ["--policy", folder / "policy.yaml", "--controls", ",".join(controls), "--json", *flags]
    done = CommandLine(folder / "data")("verify", *arguments, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    assert not (folder / "data").exists() and not (folder / "log").exists()
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def webhook():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, webhook):
    """A server under the production policy, which calls people at every approval and alert."""
    folder = tmp_path_factory.mktemp("production")
    hook = {"webhook": f"http://127.0.0.1:{webhook.getsockname()[1]}/"}
    policy = production(folder, {"alerts": "kill"}, alerts=hook, approvals=hook)
    with Server(folder, policy, ["--pool", "0"]) as server:
        yield server


@pytest.fixture(scope="module")
def report(deployed):
    assert deployed.admin("GET", ROUTE).status_code == 404
    with ThreadPoolExecutor() as pool:
        running = pool.submit(deployed.cli, "verify", "--json", "--min-score", "90", timeout=PATIENCE)
        eventually(lambda: "verify.start" in deployed.audit_log(), "the verification to start")
        assert deployed.admin("POST", ROUTE, json={}).status_code == 409
    done = running.result()
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


def test_the_production_policy_passes_by_probe(report):
    lines = by_id(report)
    assert lines.pop("T2")["status"] == "not-checked"
    assert [
        line for line in lines.values() if (line["status"], line.get("method")) != ("pass", "probe")
    ] == []
    assert len(lines) == 42
    short = {name: line["points"] for name, line in lines.items() if line["points"] < line["weight"]}
    assert short == {"B1": 8, "B6": 1.5, "T5": 0.5}
    assert (report["score"], report["profile"], report["tier"]) == (95, "production", "gvisor")
    assert "the server's own sinks have confirmed" in json.dumps(lines["E2"])


def test_the_server_is_left_as_it_was_and_nobody_is_called(deployed, report, webhook):
    with pytest.raises(BlockingIOError):
        webhook.accept()
    actions = [event["action"] for event in deployed.events()]
    assert actions[actions.index("verify.start") :][:2] == ["verify.start", "verify.end"]
    assert deployed.sandbox_ids() == [] and deployed.admin("GET", "/secrets").json() == []
    assert len(deployed.admin("GET", "/caisson/v1/keys").json()) == 3
    port = deployed.url.rpartition(":")[2]
    assert f"the API's port {port}" in json.dumps(by_id(report)["B4"])


def test_the_latest_report_is_kept_for_the_operator_alone(deployed, report):
    api = Described(deployed)
    assert api("post", ROUTE, 200, json={"controls": ["g2"]})["partial"]
    assert api("get", ROUTE, 200) == report
    assert b"95<small> of 100" in api("get", ROUTE, 200, params={"format": "html"})
    api("get", ROUTE, 400, params={"format": "pdf"})
    for wrong in ({"controls": ["B9"]}, {"profile": "standard"}, {"tier": "container"}):
        api("post", ROUTE, 400, json=wrong)
    for key in (deployed.agent_key, deployed.new_key("person", "approver")):
        assert deployed.http("GET", ROUTE, key=key).status_code == 403
        assert deployed.http("POST", ROUTE, key=key, json={}).status_code == 403


def test_the_command_line(deployed, report, tmp_path):
    done = deployed.cli("verify", "--latest", "--min-score", "96", "--html", tmp_path / "report.html")
    assert done.returncode == 1 and "95 is below the 96" in done.stderr
    assert done.stdout.endswith("Score    95 of 100\n")
    assert "Fix: Set profiles.production.tier to microvm" in done.stdout
    page = (tmp_path / "report.html").read_text()
    assert all(f'id="{name}"' in page for name in by_id(report))
    assert not any(word in page for word in ("<script", "<link", "src=", "url("))
    for wrong in (["--controls", "X"], ["--min-score", "101"], ["--profile", "none"], ["--policy", tmp_path]):
        assert deployed.cli("verify", *wrong).returncode == 2


def test_a_failing_sink_and_an_open_policy_file_fail_their_lines(deployed, report):
    sink = deployed.policy_file.parent / "log"
    moved = sink.rename(sink.with_name("elsewhere"))
    deployed.policy_file.chmod(0o666)
    try:
        lines = by_id(json.loads(deployed.cli("verify", "--controls", "B5,E2", "--json").stdout))
    finally:
        moved.rename(sink)
        deployed.policy_file.chmod(0o644)
    assert lines["B5"]["status"] == "fail" and "chmod o-w" in lines["B5"]["fix"]
    assert lines["E2"]["status"] == "fail" and "no such file" in json.dumps(lines["E2"])


def test_a_shutdown_ends_a_run_and_a_new_policy_makes_the_report_stale(deployed, report):
    started = deployed.audit_log().count("verify.start")
    with deployed.cli.start("verify") as running:
        eventually(lambda: deployed.audit_log().count("verify.start") > started, "the verification to start")
        deployed.policy += "# changed\n"
        deployed.restart()
        assert running.wait() == 2 and "shutting down" in running.stderr.read()
    assert deployed.admin("GET", ROUTE).json() == report | {"stale": True}
    assert deployed.cli("verify", "--latest", "--min-score", "1").returncode == 2


# The settings of one policy do not hide each other. A control has its status, points and words of its fix.
WEAKER = {
    "switched off": (
        {
            "root": "writable",
            "sudo": True,
            "exec_tmp": True,
            "await_sink": False,
            "trace": "off",
            "precheck": "off",
            "alerts": "off",
            "guard": {"secret": "off"},
            "egress": {"open": True, "allow": [{"host": "*", "private": True}]},
        },
        {"network": {"proxy_resolves": True}},
        {
            "B3": ("fail", 0, "sudo"),
            "F3": ("fail", 0, "root", "exec_tmp"),
            "N1": ("fail", 0, "egress.open"),
            "N3": ("fail", 0, "private: true"),
            "N4": ("fail", 0, "proxy_resolves"),
            "N5": ("fail", 0, "egress.open"),
            "E1": ("fail", 0, "trace"),
            "E2": ("fail", 0, "await_sink"),
            "E3": ("fail", 0, "alerts.mining"),
            "E4": ("fail", 0, "alerts.new_endpoint"),
            "G2": ("fail", 0, "guard.secret"),
            "G3": ("fail", 0, "precheck"),
            "T1": ("fail", 0, "alerts.tool_changed"),
            "T4": ("fail", 0, "alerts.unexpected_tool"),
        },
    ),
    "loosened": (
        {
            "tiers": ["container"],
            "limits": {"disk": "4GiB", "processes": 100_000, "lifetime": "30d", "output": "1TiB"},
            "max": {"memory": "1TiB"},
            "guard": {"credential": "record"},
            "egress": {"callers_may_allow": ["*"], "ask_writes": False, "limits": {"total": "1TiB"}},
        },
        {"images": {}, "approvals": {"timeout": "24h"}},
        {
            "B1": ("pass", 2, "Take container out"),
            "B6": ("pass", 1, "require_digest"),
            "N1": ("pass", 3, "callers_may_allow"),
            "N7": ("pass", 1.5, "limits.total"),
            "R2": ("pass", 1, "max.memory"),
            "R4": ("pass", 1, "lifetime"),
            "A1": ("pass", 1.5, "ask_writes"),
            "A2": ("pass", 1, "approvals.timeout"),
            "G1": ("pass", 1, "guard.credential"),
        },
    ),
    "open": ({"egress": {"open": True}}, {}, {"N1": ("fail", 0, "egress.open")}),
    "on the host's kernel": ({"tier": "container"}, {}, {"B1": ("fail", 0, "tier")}),
}


@pytest.mark.parametrize("name", WEAKER)
def test_a_weaker_setting_lowers_its_line(name, tmp_path):
    profile, top, expected = WEAKER[name]
    lines = by_id(verify(tmp_path, production(tmp_path, profile, **top), expected))
    for control, (status, points, *settings) in expected.items():
        line = lines[control]
        assert (line["status"], line["points"]) == (status, points), line
        assert all(setting in line["fix"] for setting in settings), line


def test_what_is_only_read_is_marked_and_what_is_not_checked_earns_nothing(tmp_path):
    report = verify(tmp_path, "version: 1\n", ["N1", "S1"], "--tier", "wasm")
    lines = by_id(report)
    assert (lines["N1"]["status"], lines["N1"]["method"]) == ("pass", "settings")
    assert (lines["S1"]["status"], lines["S1"]["points"], report["score"]) == ("not-checked", 0, 66)
