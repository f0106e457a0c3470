"""caisson audit, the sinks and retention, as an operator uses them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

from harness import CommandLine, eventually


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_e2_an_export_verifies_elsewhere_but_not_with_a_byte_changed(caisson, tmp_path):
    sandbox = json.loads(caisson("run", "--json", "--", "echo", "needle").stdout)["sandbox"]
    export, key = tmp_path / "export.jsonl", tmp_path / "key"
    assert caisson("audit", "export", sandbox, "--out", export).returncode == 0
    key.write_text(caisson("audit", "key").stdout)
    assert [r["event"] for r in records(export.read_text())[1:-1]] == [
        r["event"] for r in records(caisson("audit", "query", "--sandbox", sandbox, "--json").stdout)
    ]

    elsewhere = CommandLine(tmp_path / "none")
    verified = elsewhere("audit", "verify", export, "--key", key)
    assert (verified.returncode, verified.stderr) == (0, "") and sandbox in verified.stdout
    assert "no --key" in elsewhere("audit", "verify", export).stderr
    assert elsewhere("audit", "verify", export, "--key", "").returncode == 1
    changed = elsewhere("audit", "verify", "-", input=export.read_text().replace("needle", "noodle", 1))
    assert changed.returncode == 1 and "has been changed" in changed.stdout
    assert not elsewhere.data.exists()


def test_e2_verify_finds_an_edit_and_given_a_checkpoint_a_cut_tail(caisson, tmp_path):
    folder, checkpoint = caisson.data / "audit", tmp_path / "checkpoint"
    caisson("run", "--", "echo", "needle")
    earlier = shutil.copytree(folder, tmp_path / "earlier")
    caisson("secret", "set", "later", input="a value of a secret")
    checkpoint.write_text(caisson("audit", "checkpoint").stdout)
    assert caisson("audit", "verify", "--checkpoint", checkpoint).returncode == 0
    cut = caisson("audit", "verify", earlier, "--checkpoint", checkpoint)
    assert cut.returncode == 1 and "the tail has been cut" in cut.stdout

    log = (folder / "events.jsonl").read_text()
    (folder / "events.jsonl").write_text(log.replace("needle", "noodle", 1))
    edited, line = caisson("audit", "verify"), log[: log.index("needle")].count("\n")
    assert edited.returncode == 1 and f"line {line + 1}: record {line} was edited" in edited.stdout
    read = caisson("audit", "query")
    assert read.returncode == 1 and f"{line} (damaged)" in read.stdout
    (folder / "events.jsonl").write_text(log)
    assert caisson("audit", "verify").returncode == 0


def test_tail_follows_and_query_selects(server, base):
    def query(*flags):
        done = server.cli("audit", "query", "--json", "--sandbox", base.sandbox_id, *flags)
        return [record["event"]["action"] for record in records(done.stdout)]

    with server.cli.start("audit", "tail", "-f", "-n", "1", "--action", "sandbox") as tail:
        try:
            assert f"{base.sandbox_id} sandbox.create" in tail.stdout.readline()
            base.commands.run("echo \x1b[2J\u202e")
            base.kill()
            assert [tail.stdout.readline().split()[6] for _ in range(2)] == ["sandbox.kill", "sandbox.end"]
        finally:
            tail.kill()
    assert query("--action", "command") == ["command.start", "command.end"]
    assert query("--source", "guest") == ["command.end"]
    assert query("--limit", "1", "--since", "1h") == ["sandbox.create"]
    assert query("--until", "2001-01-01") == query("--principal", "nobody") == []
    for form in ([], ["--json"]):
        assert server.cli("audit", "tail", *form).stdout.replace("\n", "").isprintable()


def test_e2_a_sandbox_is_not_reported_gone_until_the_sink_has_its_record(start_server, caisson, tmp_path):
    sink = tmp_path / "mount" / "audit.jsonl"
    policy = {
        "version": 1,
        "audit": {"sinks": [{"file": str(sink)}]},
        "profiles": {"watched": {"await_sink": True}},
    }
    server = start_server(json.dumps(policy))
    box = server.create(template="base", metadata={"caisson.profile": "watched"})
    path = f"/sandboxes/{box.sandbox_id}"
    assert server.create(template="base").kill()

    run = ["run", "--policy", server.policy_file, "--profile", "watched", "--", "true"]
    with ThreadPoolExecutor() as pool:
        one_shot, killed = pool.submit(caisson, *run), pool.submit(server.http, "DELETE", path)
        eventually(lambda: server.events(box.sandbox_id)[-1]["action"] == "sandbox.end", "its end")
        looked_up = [pool.submit(server.http, "GET", prefix + path) for prefix in ("", "/caisson/v1")]
        assert [answer.result().status_code for answer in [killed, *looked_up]] == [503] * 3
        assert one_shot.result().returncode == 125 and "await_sink" in one_shot.result().stderr
    assert server.sandbox_ids() == [box.sandbox_id] and server.load()["running"] == 0
    assert "no such file" in server.cli("audit", "sinks").stdout

    server.kill()
    server.start()
    assert server.sandbox_ids() == [box.sandbox_id]
    sink.parent.mkdir()
    assert server.http("GET", path).status_code == 404
    sent = [record["event"] for record in records(sink.read_text()) if "event" in record]
    assert [event for event in sent if event.get("sandbox") == box.sandbox_id] == server.events(
        box.sandbox_id
    )
    assert server.sandbox_ids() == []
    assert server.cli("audit", "verify", "--checkpoint", sink).returncode == 0

    server.stop()
    assert caisson(*run).returncode == 0
    assert caisson("audit", "verify", "--checkpoint", sink).returncode == 0


def test_what_is_left_after_pruning_still_verifies(start_server):
    server = start_server("version: 1\naudit: {max_size: 64KiB}\n")
    box = server.create(template="base")

    def is_pruned():
        box.commands.run("true #" + "x" * 15000)
        server.http("GET", "/caisson/v1/audit/checkpoint")
        return server.cli("audit", "query", "--action", "audit.prune").stdout

    eventually(is_pruned, "pruning")
    eventually(lambda: not list((server.data / "audit").glob("0" * 16 + ".*")), "the first segment to go")
    verdict = json.loads(server.cli("audit", "verify", "--json").stdout)
    assert verdict["problems"] == [] and verdict["prunedBefore"] > 0
    box.kill()
    export = server.cli("audit", "export", box.sandbox_id).stdout
    assert "its first records had been pruned" in server.cli("audit", "verify", "-", input=export).stdout
