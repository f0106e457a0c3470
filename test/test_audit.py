"""The audit log has every action, and no secret."""

import base64
import hashlib
import json
import secrets

from harness import cell, eventually, shell


def test_e1_every_action_is_recorded_without_the_values_of_variables(server):
    secret = secrets.token_hex(16)
    with server.create(
        template="base", api_key=server.new_key("audited"), envs={"OF_SANDBOX": secret}
    ) as box:
        box.set_timeout(100)
        box.connect()
        shell(box, "exit 3", envs={"OF_COMMAND": secret})
        reader = box.commands.run("cat", background=True, stdin=True)
        box.commands.send_stdin(reader.pid, secret)
        box.commands.connect(reader.pid)
        box.commands.list()
        box.commands.kill(reader.pid)
        box.files.write("note", secret)
        box.files.read("note")
        box.files.get_info("note")
        box.files.make_dir("folder")
        box.files.rename("note", "folder/note")
        box.files.list("folder")
        box.files.remove("folder")
        context = box.create_code_context(language="bash")
        cell(box, "echo $OF_CELL", context=context, envs={"OF_CELL": secret})
        box.list_code_contexts()
        box.restart_code_context(context)
        box.remove_code_context(context)

    events = server.events(box.sandbox_id)
    actions = {
        "sandbox": "create timeout connect kill end",
        "command": "start end input attach list signal",
        "file": "write read transfer stat mkdir move list remove",
        "context": "create list restart remove",
        "cell": "start end",
    }
    expected = {f"{subject}.{verb}" for subject, verbs in actions.items() for verb in verbs.split()}
    assert {event["action"] for event in events if event["source"] != "kernel"} == expected
    assert {(event["v"], event["team"], event["principal"]) for event in events} == {
        (1, "default", "audited")
    }

    first = {event["action"]: event.get("details") for event in reversed(events)}
    assert first["sandbox.create"]["env"] == ["OF_SANDBOX"]
    assert (first["command.start"]["argv"][-1], first["command.start"]["env"]) == ("exit 3", ["OF_COMMAND"])
    assert first["command.end"]["exit"]["code"] == 3
    assert (first["cell.start"]["code"], first["cell.start"]["env"]) == ("echo $OF_CELL", ["OF_CELL"])
    assert (first["file.move"]["path"], first["file.move"]["to"]) == ("note", "folder/note")
    transfers = [event["details"] for event in events if event["action"] == "file.transfer"]
    assert transfers == [{"direction": way, "path": "note", "bytes": 32} for way in ("in", "out")]
    assert {event["action"] for event in events if event["source"] == "guest"} == {"command.end", "cell.end"}
    assert first["sandbox.end"] == {"cause": "killed"}
    assert secret not in server.audit_log() + server.log()


def test_e1_refusals_and_keys_are_recorded(server):
    before = len(server.events())
    key = server.admin("POST", "/caisson/v1/keys", json={"name": "brief"}).json()
    server.http("POST", "/v2/sandboxes", key=key["secret"], json={"templateID": "no-such"})
    server.admin("DELETE", f"/caisson/v1/keys/{key['id']}")
    recorded = [(event["action"], event["principal"]) for event in server.events()[before:]]
    assert recorded == [("key.create", "admin"), ("sandbox.refused", "brief"), ("key.revoke", "admin")]


def test_a_run_with_no_server_is_recorded(caisson):
    assert caisson("run", "--", "echo", "needle").returncode == 0
    log = (caisson.data / "audit" / "events.jsonl").read_text()
    assert all(word in log for word in ("sandbox.create", "needle", "sandbox.end"))


def test_events_are_tied_to_key_policy_and_image_across_a_restart_and_a_change(start_server):
    server = start_server("version: 1\n")
    key = server.admin("POST", "/caisson/v1/keys", json={"name": "tied"}).json()
    box = server.create(template="base", api_key=key["secret"])
    server.policy += "# changed\n"
    server.restart()
    box.commands.run("true")
    server.admin("DELETE", f"/sandboxes/{box.sandbox_id}")

    old, new = (
        f"sha256:{hashlib.sha256(text.encode()).hexdigest()}" for text in ("version: 1\n", server.policy)
    )
    create, *rest = events = server.events(box.sandbox_id)
    assert (create["policy"], rest[-1]["policy"]) == (old, new)
    assert {event["action"] for event in events if event["key"] != key["id"]} == {"sandbox.kill"}
    assert len({event["image"] for event in rest}) == 1 and len(rest[-1]["image"]) == len(new)
    of_policy = [event for event in server.events() if event["action"].startswith("policy.")]
    assert [(event["action"], event["policy"]) for event in of_policy] == [
        ("policy.load", old),
        ("policy.load", new),
        ("policy.change", new),
    ]
    assert of_policy[-1]["details"] == {"previous": old}


def test_no_secret_enters_the_log_however_it_is_passed(start_server):
    chosen = "chosen-" + secrets.token_hex(8)
    server = start_server(env={"CAISSON_API_KEY": chosen})
    stored, credential = "stored/" + secrets.token_hex(8), "ghp" + "_" + secrets.token_hex(18)
    server.admin("POST", "/secrets", json={"name": "kept", "value": stored}).raise_for_status()
    box = server.create(template="base", metadata={"note": stored, credential: "as a key"})
    token = server.http("GET", f"/sandboxes/{box.sandbox_id}").json()["envdAccessToken"]
    encoded = base64.b64encode(stored.encode()).decode()
    hidden = [stored, encoded, stored.encode().hex(), credential, server.admin_key, chosen, token]
    for text in hidden:
        box.commands.run(f"/bin/echo {text} > /dev/null")
        box.files.write(f"/tmp/{text}", "content")
    # The secret lies across the cut, and the digest must not confirm a guess at it.
    long = "#" * (16 * 1024 - 15) + " " + stored + " and more"
    cell(box, long, language="bash")
    server.http("POST", "/v2/sandboxes", json={"templateID": credential})
    box.kill()

    log = server.audit_log()
    assert [text for text in [*hidden, stored[:14]] if text in log] == []
    assert "[masked: secret kept]" in log and hashlib.sha256(long.encode()).hexdigest() not in log
    commands = [
        e["details"]["argv"][-1] for e in server.events(box.sandbox_id) if e["action"] == "command.start"
    ]
    assert len(commands) == len(hidden) and all(text.startswith("/bin/echo [masked: ") for text in commands)


def test_while_the_log_cannot_be_written_work_is_refused_and_kills_are_kept(start_server):
    server = start_server()
    box, log = server.create(template="base"), server.data / "audit" / "events.jsonl"
    aside = log.rename(log.with_name("aside"))
    log.mkdir()
    refused = server.http("POST", "/v2/sandboxes", json={"templateID": "base"})
    assert refused.status_code == 503 and "audit log cannot be written" in refused.text
    assert box.kill() and server.sandbox_ids() == []

    log.rmdir()
    aside.rename(log)
    eventually(
        lambda: server.http("POST", "/v2/sandboxes", json={"templateID": "base"}).is_success, "recovery"
    )
    assert [event["action"] for event in server.events(box.sandbox_id)][-2:] == [
        "sandbox.kill",
        "sandbox.end",
    ]
    (outage,) = (event for event in server.events() if event["action"] == "audit.outage")
    assert outage["details"]["refused"] >= 1
    assert server.cli("audit", "verify").returncode == 0


def test_only_an_admin_reads_the_log_and_any_key_gets_a_checkpoint(server, base):
    routes = [("GET", "audit/events"), ("GET", "audit/sinks"), ("POST", "audit/verify")]
    for method, route in [*routes, ("GET", f"sandboxes/{base.sandbox_id}/audit")]:
        assert server.http(method, f"/caisson/v1/{route}").status_code == 403
        assert server.admin(method, f"/caisson/v1/{route}").status_code == 200
    assert server.http("GET", "/caisson/v1/audit/checkpoint").json()["size"] > 0
    assert server.http("GET", "/caisson/v1/audit/checkpoint", key="").status_code == 401
    assert server.admin("GET", "/caisson/v1/sandboxes/none/audit").status_code == 404
    for query in ("limit=-1", "since=noon", "source=me", "sandbx=a"):
        assert server.admin("GET", f"/caisson/v1/audit/events?{query}").status_code == 400


def test_an_older_log_is_taken_in_and_another_teams_events_are_not_shown(caisson):
    (caisson.data / "audit").mkdir()
    old = {"v": 1, "time": "2026-01-02T03:04:05Z", "action": "sandbox.create"}
    lines = [json.dumps(old | {"team": team, "sandbox": f"of-{team}"}) for team in ("default", "other")]
    (caisson.data / "audit" / "events.jsonl").write_text("\n".join(lines) + "\n")
    adopted = caisson("audit", "verify")
    assert adopted.returncode == 0 and "before record 2 lay unsigned" in adopted.stdout
    shown = caisson("audit", "query").stdout
    assert "of-default" in shown and "of-other" not in shown
    assert caisson("audit", "export", "of-default").returncode == 0
    assert "no record" in caisson("audit", "export", "of-other").stderr
