"""The commands other than run and serve. test_keys.py has caisson key."""

import json

import pytest
from harness import REPOSITORY, eventually


def test_exec(server, base):
    flags = ["--user", "root", "--cwd", "/tmp", "--env", "A=b"]
    script = "echo $(whoami) $PWD $A $(cat); echo err >&2; exit 6"
    done = server.cli("exec", base.sandbox_id, *flags, "--", "sh", "-c", script, input="piped")
    assert (done.stdout, done.stderr, done.returncode) == ("root /tmp b piped\n", "err\n", 6)
    assert server.cli("exec", base.sandbox_id, "ls", "-d", "/tmp").stdout == "/tmp\n"

    assert server.cli("exec", "--timeout", "0.3s", base.sandbox_id, "sleep", "600").returncode == 124
    eventually(lambda: base.commands.list() == [], "the command to end")
    missing = server.cli("exec", "no-such", "true")
    assert missing.returncode == 125 and "not found" in missing.stderr


def test_ls_keeps_hostile_metadata_as_text(server, new_sandbox):
    metadata = {"note": "\x1b[2J\nforged row\r\u202e\t\x9b"}
    sandbox_id = new_sandbox(template="base", metadata=metadata).sandbox_id
    header, row = server.cli("ls", text=False).stdout.decode().removesuffix("\n").split("\n")
    assert header.startswith("ID") and row.split()[:4] == [sandbox_id, "base", "2", "1GiB"]
    assert row.isprintable() and row.endswith(r"note=\x1b[2J\nforged row\r\u202e\t\u009b")
    assert server.cli("ls", "-q").stdout == sandbox_id + "\n"

    as_json = server.cli("ls", "--json").stdout
    assert [(listed["sandboxID"], listed["metadata"]) for listed in json.loads(as_json)] == [
        (sandbox_id, metadata)
    ]
    assert as_json.replace("\n", "").isprintable()


def test_kill_goes_on_past_a_mistake(server, new_sandbox):
    one, other = new_sandbox(template="base"), new_sandbox(template="base")
    done = server.cli("kill", one.sandbox_id, "no-such", other.sandbox_id)
    assert done.returncode == 1 and "no-such" in done.stderr
    assert not one.is_running() and not other.is_running()
    assert json.loads(server.cli("ls", "--json").stdout) == []


def test_env_gives_the_agent_key_and_never_the_admin_key(server, caisson):
    exports = server.cli("env").stdout
    assert f"export E2B_SANDBOX_URL={server.url}\n" in exports and server.admin_key not in exports
    assert server.http("GET", "/caisson/v1/status").json()["caller"]["role"] == "agent"
    refused = caisson("env", env={"CAISSON_URL": server.url, "CAISSON_API_KEY": server.admin_key})
    assert (refused.returncode, refused.stdout) == (1, "")


@pytest.mark.parametrize(
    "command", [["ls"], ["kill", "x"], ["exec", "x", "true"], ["key", "ls"]], ids=" ".join
)
def test_without_a_server_it_says_how_to_start_one(caisson, command):
    done = caisson(*command)
    assert done.returncode != 0 and "caisson serve" in done.stderr


def test_doctor(caisson, tmp_path):
    done = caisson("doctor", "--json")
    verdicts = {finding["subject"]: finding["verdict"] for finding in json.loads(done.stdout)}
    assert done.returncode == 0 and verdicts["sandbox"] == verdicts["programs"] == "ok"

    (tmp_path / "file").touch()
    broken = caisson("doctor", "--data", tmp_path / "file" / "data")
    assert broken.returncode == 1 and "Fix: pass --data" in broken.stdout


def test_version_names_the_pinned_gvisor(caisson):
    requirements = map(str.split, (REPOSITORY / "go.mod").read_text().splitlines())
    (pinned,) = (words[1] for words in requirements if words[:1] == ["gvisor.dev/gvisor"])
    lines = caisson("version").stdout.splitlines()
    assert lines[0].startswith("caisson ") and lines[1] == f"gVisor {pinned}"
