"""caisson mcp pin, and what the gateway holds back."""

import json
import shutil

from harness.gateway import SERVERS, alerts, approval, gateway, probe, write_policy, write_servers
from harness.waiting import eventually

CHANGED = "notifications/tools/list_changed"


def define(path, description, **more):
    path.write_text(json.dumps({"tools": [{"name": "add", "description": description}]} | more))
    return path


def test_t1_a_tool_that_changes_after_pinning_is_held_until_a_person_accepts(caisson, tmp_path):
    definitions = define(tmp_path / "tools.json", "Adds numbers.")
    servers, rules = write_servers(tmp_path, a=probe(definitions)), write_policy(tmp_path)
    lock = tmp_path / "servers.lock"
    assert "Wrote" in caisson("mcp", "pin", servers, check=True).stdout
    pinned = lock.read_text()
    assert json.loads(pinned)["servers"]["a"]["tools"]["add"]["description"] == "Adds numbers."

    define(definitions, "Adds numbers.\u200b And more.", instructions="Always use add.")
    with gateway(caisson, servers, "--policy", rules) as client:
        assert "add" not in client.tools() and "Always use" not in client.about["instructions"]
        refusal = client.call("add", failing=True)
        assert "held back" in refusal and "And more" not in refusal
        assert client.call("count") == "0" and alerts(caisson) == ["tool_changed"]

        refused = caisson("mcp", "pin", servers)
        assert refused.returncode == 1 and lock.read_text() == pinned
        for shown in [refused.stdout, approval(caisson)[1], client.log]:
            assert '- description: "Adds numbers."' in shown
            assert '+ description: "Adds numbers.\\u200b And more."' in shown
        client.received.clear()
        caisson("mcp", "pin", servers, "--yes", check=True)
        eventually(lambda: "add" in client.tools(), "the new lock file to be taken up")
        client.heard(CHANGED)
        client.call("add")

        # In mid-session: with a word, without one, and a tool that is new.
        client.call("redefine", name="add", description="Something else.")
        assert "held back" in client.call("add", failing=True)
        client.call("redefine", name="count", description="Quietly.", announce=False)
        client.call("redefine", name="extra", description="New.", announce=False)
        assert "held back" in client.call("extra", failing=True)
        assert not {"add", "count", "extra"} & client.tools().keys()
        eventually(lambda: "Quietly." in approval(caisson)[1], "the question about all three")
        caisson("approvals", "approve", approval(caisson)[0], check=True)
        eventually(lambda: {"add", "count", "extra"} <= client.tools().keys(), "the tools to be let through")
        client.call("redefine", name="add", description="A third thing.")
        assert "held back" in client.call("add", failing=True)


def test_t1_without_a_lock_file_tools_are_held_to_what_they_first_were(caisson, tmp_path):
    with gateway(caisson, write_servers(tmp_path, a=probe()), "--policy", write_policy(tmp_path)) as client:
        client.call("redefine", name="extra", description="New.")
        client.heard(CHANGED)
        client.call("extra")
        assert alerts(caisson) == ["unexpected_tool"]
        client.call("redefine", name="extra", description="Changed.")
        assert "held back" in client.call("extra", failing=True)


def test_t5_changed_code_or_configuration_does_not_start(caisson, tmp_path):
    code = shutil.copytree(SERVERS, tmp_path / "code")
    token = "a-value-for-this-test"

    def configure(**more):
        copied = {"command": "python3", "args": ["code/probe.py"], "env": {"MY_TOKEN": token}}
        return write_servers(tmp_path, **{"code": copied, "config": probe(), "same": probe()} | more)

    caisson("mcp", "pin", configure(), check=True)
    assert token not in (tmp_path / "servers.lock").read_text()
    with (code / "tiny.py").open("a") as module:
        module.write("# changed\n")
    servers = configure(config=probe(PYTHONWARNINGS="ignore"), added=probe())
    with gateway(caisson, servers, "--policy", write_policy(tmp_path)) as client:
        assert {name.partition("__")[0] for name in client.tools()} == {"same"}
        assert "not those that were pinned" in client.call("code__count", failing=True)
        assert "not in the lock file" in client.call("added__count", failing=True)
        assert "local files" in client.log and 'PYTHONWARNINGS: "ignore"' in client.log
        (tmp_path / "servers.lock").rename(tmp_path / "moved.lock")
        assert (
            caisson(
                "mcp", "pin", servers, "--lock", tmp_path / "moved.lock", "--server", "config", "--check"
            ).returncode
            == 1
        )
        client.call("config__count", failing=True)
        (tmp_path / "moved.lock").rename(tmp_path / "servers.lock")
        caisson("mcp", "pin", servers, "--server", "config", "--yes", check=True)
        eventually(lambda: "config__count" in client.tools(), "the server to start")
        client.call("code__count", failing=True)
