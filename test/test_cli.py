"""The commands that have no file of their own, as run, shell, cp and key do."""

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


def output(server, *args):
    done = server.cli(*args)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_create_then_pick_by_metadata(server):
    flags = ["-m", "job=a b", "-m", "n=1", "-e", "A=b", "--memory", "256MiB", "--timeout", "1h"]
    first = json.loads(output(server, "create", *flags, "--json"))
    second = output(server, "create", "base", "-m", "job=a b", "-m", "n=2")
    other = output(server, "create", "-m", "job=other")
    assert (first["templateID"], first["memoryMB"], first["state"]) == ("base", 256, "running")
    assert output(server, "exec", first["sandboxID"], "printenv", "A") == "b"
    assert output(server, "ls", "-q", "-m", "job=a b", "-m", "n=2") == second

    assert output(server, "kill", "-m", "job=none") == ""
    assert output(server, "kill", "-m", "job=a b").split() == [first["sandboxID"], second]
    assert output(server, "kill", "--all") == other
    assert output(server, "ls", "-q") == ""


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["kill"], "either name"),
        (["kill", "x", "--all"], "either name"),
        (["kill", "-m", "job"], "KEY=VALUE"),
        (["kill", "-m", "a=1", "-m", "a=2"], "twice"),
        (["ls", "--state", "asleep"], "asleep"),
        (["create", "--volume", "data"], "data:/mnt/data"),
        (["create", "--profile", "none"], "no profile"),
        (["fork", "x", "--count", "0"], "--count"),
        (["pause", "no-such"], "not found"),
        (["resume", "no-such"], "not found"),
        (["logs", "no-such"], "not found"),
        (["snapshot", "rm", "base"], "not found"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_mistake_is_named(server, args, cause):
    done = server.cli(*args)
    assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr


def test_pause_resume_fork_and_snapshot(server, base):
    parent = base.sandbox_id
    base.files.write("file", "kept")
    base.commands.run("sleep 600", background=True, timeout=0).disconnect()

    def state(sandbox_id):
        script = "cat file; grep -qsx sleep /proc/[0-9]*/comm && echo ' alive'; true"
        return output(server, "exec", sandbox_id, "sh", "-c", script)

    output(server, "pause", parent)
    assert output(server, "ls", "-q", "--state", "paused") == parent
    assert output(server, "ls", "-q", "--state", "running") == ""
    refused = server.cli("cp", f"{parent}:file", "-")
    assert refused.returncode == 1 and "paused" in refused.stderr
    assert f"caisson resume {parent}" in server.cli("exec", parent, "true").stderr
    forks = output(server, "fork", parent, "--count", "2").split()
    assert [state(fork) for fork in forks] == ["kept alive"] * 2
    output(server, "resume", parent)
    assert state(parent) == "kept alive"

    snapshot = output(server, "snapshot", "create", parent, "from-cli")
    listed = json.loads(output(server, "snapshot", "ls", "--sandbox", parent, "--json"))
    assert [one["snapshotID"] for one in listed] == [snapshot]
    assert "from-cli" in output(server, "snapshot", "ls")
    child = output(server, "create", "from-cli")
    assert state(child) == "kept alive"
    output(server, "snapshot", "rm", "from-cli")
    assert "from-cli" not in output(server, "snapshot", "ls")

    output(server, "pause", "--disk-only", parent)
    output(server, "resume", parent)
    assert state(parent) == "kept"
    output(server, "kill", child, *forks)


def test_create_mounts_a_volume(server):
    output(server, "volume", "create", "for-create")
    created = output(server, "create", "--volume", "for-create:/in:ro", "--volume", "for-create:/out")
    script = "echo kept >/out/file && ! touch /in/other && cat /in/file"
    assert output(server, "exec", created, "sh", "-c", script) == "kept"
    output(server, "kill", created)
    output(server, "volume", "rm", "for-create")


def test_logs_follow_to_the_end_and_keep_hostile_text_as_text(server, base):
    with server.cli.start("logs", "--follow", base.sandbox_id) as following:
        first = following.stdout.readline()
        base.commands.run("true marker '\x1b[2J\nforged\u202e'")
        base.kill()
        lines = (first + following.stdout.read()).removesuffix("\n").split("\n")
        assert following.wait(30) == 0
    (command,) = (line for line in lines if "marker" in line)
    assert "forged" in command and all(line.isprintable() for line in lines)
    entries = output(server, "logs", "--json", base.sandbox_id).split("\n")
    assert len([json.loads(entry) for entry in entries if entry.isprintable()]) == len(lines)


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
    assert (
        done.returncode == 0 and verdicts["sandbox"] == verdicts["programs"] == verdicts["tier wasm"] == "ok"
    )
    assert verdicts["hostile code"] == "ok"

    (tmp_path / "file").touch()
    broken = caisson("doctor", "--data", tmp_path / "file" / "data")
    assert broken.returncode == 1 and "Fix: pass --data" in broken.stdout


def test_version_names_the_pinned_gvisor(caisson):
    requirements = map(str.split, (REPOSITORY / "go.mod").read_text().splitlines())
    (pinned,) = (words[1] for words in requirements if words[:1] == ["gvisor.dev/gvisor"])
    lines = caisson("version").stdout.splitlines()
    assert lines[0].startswith("caisson ") and lines[1] == f"gVisor {pinned}"
