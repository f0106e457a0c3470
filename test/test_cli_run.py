"""caisson run, which needs no server."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest
from harness import REPOSITORY, eventually

PNG = b"\x89PNG\r\n\x1a\n"


def test_a_command_with_its_streams_and_status(caisson):
    done = caisson("run", "--", "sh", "-c", "echo out; echo err >&2; exit 7")
    assert (done.stdout, done.stderr, done.returncode) == ("out\n", "err\n", 7)
    assert caisson("run", "--", "no-such-program").returncode == 127


@pytest.mark.parametrize(
    ("lang", "extension", "code"),
    [
        ("python", "py", "import sys; print(6 * 7, sys.argv[-1])"),
        ("js", "js", "console.log(6 * 7, process.argv.at(-1))"),
        ("ts", "ts", "const n: number = 6 * 7; console.log(n, process.argv.at(-1))"),
        ("bash", "sh", "echo $((6 * 7)) $1"),
    ],
    ids=["python", "js", "ts", "bash"],
)
def test_each_language_inline_and_from_a_file(caisson, tmp_path, lang, extension, code):
    file = tmp_path / f"my program.{extension}"
    file.write_text(code)
    for args in (["--lang", lang, "-c", code, "word"], [file, "--", "word"]):
        done = caisson("run", *args)
        assert (done.stdout, done.stderr, done.returncode) == ("42 word\n", "", 0)


def test_a_script_with_a_shebang(caisson, tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\necho $0\n")
    assert caisson("run", tmp_path / "tool").stdout == "./tool\n"


def test_python_fails_as_python_does(caisson):
    done = caisson("run", "-c", "print(input().upper()); 1 / 0", input="quiet\n")
    assert (done.stdout, done.returncode) == ("QUIET\n", 1)
    assert done.stderr.startswith("Traceback") and done.stderr.endswith("division by zero\n")


def test_every_byte_passes_through_stdin_and_stdout(caisson):
    content = os.urandom(3_000_000)
    assert hash(caisson("run", "--", "cat", input=content).stdout) == hash(content)


def test_it_streams_both_ways(caisson):
    with caisson.start(
        "run", "--", "sh", "-c", "echo name?; read n; echo hi $n", stdin=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == "name?\n"
        assert run.communicate("Ada\n", timeout=30) == ("hi Ada\n", "")


def test_a_reader_that_leaves_ends_it(caisson):
    with caisson.start("run", "--", "yes") as run:
        assert run.stdout.readline() == "y\n"
        run.stdout.close()
        assert run.wait(30) == 128 + signal.SIGPIPE


def test_a_guest_cannot_command_the_terminal(caisson):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        with caisson.start("run", "--", "printf", r"\033[31mred\033]0;title\a.\n", stdout=terminal) as run:
            assert run.wait(60) == 0
        assert screen.readline() == b"\x1b[31mred\\x1b]0;title\\a.\r\n"


@pytest.mark.parametrize(
    ("args", "stdout", "status"),
    [
        (["--", "sh", "-c", "echo ready; exec sleep 600"], "", 130),
        (
            [
                "-c",
                "import time\ntry: print('ready', flush=True); time.sleep(600)\n"
                "except KeyboardInterrupt: print('tidied'); raise SystemExit(5)",
            ],
            "tidied\n",
            5,
        ),
    ],
    ids=["ends", "is caught"],
)
def test_ctrl_c_reaches_the_code(caisson, args, stdout, status):
    with caisson.start("run", *args, start_new_session=True) as run:
        assert run.stdout.readline() == "ready\n"
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        assert (run.communicate(timeout=30)[0], run.returncode) == (stdout, status)


def test_a_second_ctrl_c_ends_code_that_will_not_stop(caisson):
    stubborn = "trap 'echo no' INT; echo ready; while :; do sleep 0.05; done"
    with caisson.start("run", "--", "sh", "-c", stubborn) as run:
        for line in ("ready\n", "no\n"):
            assert run.stdout.readline() == line
            run.send_signal(signal.SIGINT)
        assert run.wait(30) == 130


def test_the_example_of_make_run_leaves_a_chart(caisson, tmp_path):
    sales = REPOSITORY / "examples" / "sales"
    done = caisson("run", sales / "analyse.py", "--in", sales / "sales.csv", "--out", tmp_path / "out")
    (chart,) = (tmp_path / "out").iterdir()
    assert done.returncode == 0 and done.stdout and str(chart) in done.stderr
    assert chart.read_bytes().startswith(PNG)


def test_folders_go_in_and_files_come_out_even_after_a_failure(caisson, tmp_path):
    (tmp_path / "data" / "sub").mkdir(parents=True)
    (tmp_path / "data" / "sub" / "n").write_text("7")
    script = 'cp -r data/sub "$CAISSON_OUT"; touch saved.png scratch.txt; exit 2'
    done = caisson("run", "--json", "--in", "data", "--out", "got", "--", "sh", "-c", script, cwd=tmp_path)
    assert done.returncode == 2
    assert sorted(json.loads(done.stdout)["files"]) == ["got/saved.png", "got/sub/n"]
    assert (tmp_path / "got" / "sub" / "n").read_text() == "7"
    assert "pass --out" in caisson("run", "--", "touch", "saved.png").stderr


def test_json_and_env(caisson):
    flags = ["--json", "--env", "GIVEN=a=b", "-e", "PASSED"]
    done = caisson(
        "run", *flags, "--", "sh", "-c", "echo $GIVEN $PASSED; echo e >&2; exit 3", env={"PASSED": "on"}
    )
    result = json.loads(done.stdout)
    assert result.pop("sandbox") and result.pop("duration_ms") > 0
    assert result == {"exit_code": 3, "stdout": "a=b on\n", "stderr": "e\n", "files": []}
    assert (done.returncode, done.stderr) == (3, "")


def test_a_timeout_is_124(caisson):
    done = caisson(
        "run", "--json", "--timeout", "1s", "--", "sh", "-c", "trap '' TERM; echo so far; sleep 600"
    )
    result = json.loads(done.stdout)
    assert (done.returncode, result["limit"], result["stdout"]) == (124, "time", "so far\n")
    assert "timeout" in done.stderr and "error" not in result


def test_out_of_memory_is_137(caisson):
    done = caisson("run", "--json", "--memory", "256MiB", "-c", "b'x' * (500 << 20)")
    assert (done.returncode, json.loads(done.stdout)["limit"]) == (137, "memory")
    assert "out of memory at the limit of 256MiB" in done.stderr


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "say what to run"),
        (["missing.py"], "there is no file"),
        (["--bogus", "--", "true"], "--bogus"),
        (["--lang", "cobol", "-c", "1"], "python, javascript, typescript or bash"),
        (["--template", "no-such", "--", "true"], "base and code-interpreter-v1"),
        (["--tier", "microvm", "--", "true"], "not available"),
        (["--profile", "lax", "--", "true"], "standard, strict"),
        (["--memory", "lots", "--", "true"], '"lots"'),
        (["--timeout", "0", "--", "true"], "more than zero"),
        (["--in", "missing.csv", "--", "true"], "missing.csv"),
        (["--env", "NOT_SET_ANYWHERE", "--", "true"], "is not set"),
        (["--policy", "missing.yaml", "--", "true"], "missing.yaml"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_refusal_is_125(caisson, args, words):
    done = caisson("run", *args)
    assert (done.returncode, done.stdout) == (125, "")
    said = re.sub("^Booting a test guest.*\n", "", done.stderr)
    assert said.startswith("caisson: ") and words in said


def test_json_tells_a_refusal_from_code_that_exits_with_125(caisson):
    refused = json.loads(caisson("run", "--json", "--template", "no-such", "--", "true").stdout)
    exited = json.loads(caisson("run", "--json", "--", "sh", "-c", "exit 125").stdout)
    assert refused["exit_code"] == exited["exit_code"] == 125
    assert "no-such" in refused["error"] and "error" not in exited


def test_the_profile_is_strict_unless_another_is_named(caisson):
    assert caisson("run", "--", "sudo", "-n", "whoami").stdout == ""
    assert caisson("run", "--profile", "standard", "--", "sudo", "-n", "whoami").stdout == "root\n"


def test_a_policy_file_is_the_ceiling(caisson, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\nprofiles:\n  strict:\n    limits: {memory: 128MiB, output: 1MiB}\n")
    flooded = caisson("run", "--policy", policy, "--", "yes")
    assert len(flooded.stdout) == 1 << 20 and "output limit of 1MiB" in flooded.stderr
    refused = caisson("run", "--policy", policy, "--memory", "1GiB", "--", "true")
    assert refused.returncode == 125 and "profiles.strict.max.memory" in refused.stderr


def test_several_at_once_on_one_data_directory(caisson):
    runs = [caisson.start("run", "--", "sh", "-c", "echo up; cat", stdin=subprocess.PIPE) for _ in range(4)]
    assert [run.stdout.readline() for run in runs] == ["up\n"] * 4
    assert [run.communicate(str(n), timeout=30) for n, run in enumerate(runs)] == [
        (str(n), "") for n in range(4)
    ]
    log = (caisson.data / "audit" / "events.jsonl").read_text()
    assert [json.loads(line)["action"] for line in log.splitlines()].count("sandbox.end") == 4


def test_it_uses_a_server_that_is_running(server, caisson):
    by_variables = {"CAISSON_URL": server.url, "CAISSON_API_KEY": server.agent_key}
    for done, principal in [
        (server.cli("run", "--json", "--", "cat", input="piped"), "operator"),
        (caisson("run", "--json", "--", "cat", input="piped", env=by_variables), "agent"),
    ]:
        result = json.loads(done.stdout)
        record = server.describe(result["sandbox"])
        assert result["stdout"] == "piped"
        assert (record["principal"], record["profile"], record["state"]) == (principal, "strict", "ended")


def test_an_agent_key_cannot_enter_an_operators_run(server):
    run = server.cli.start("run", "--", "sleep", "30")
    try:
        (sandbox_id,) = eventually(server.sandbox_ids, "the run's sandbox")
        assert server.http("GET", f"/sandboxes/{sandbox_id}").status_code == 403
        assert server.http("POST", f"/sandboxes/{sandbox_id}/connect", json={}).status_code == 403
        assert server.admin("GET", f"/sandboxes/{sandbox_id}").json()["envdAccessToken"]
    finally:
        run.terminate()
        run.wait()
