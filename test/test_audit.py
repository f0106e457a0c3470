"""The audit log has every action, and no secret."""

import secrets

from harness import cell, shell


def test_every_action_is_recorded_without_the_values_of_variables(server):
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
        "file": "write read stat mkdir move list remove",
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
    assert first["sandbox.end"] == {"cause": "killed"}
    assert secret not in server.audit_log() + server.log()


def test_refusals_and_keys_are_recorded(server):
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
