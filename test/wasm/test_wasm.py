"""What is peculiar to the wasm tier."""

import json
import os
import time
from pathlib import Path

import pytest
from e2b import SandboxException, TimeoutException
from harness import Server, cell, eventually, shell
from harness.host import process_status
from harness.wasm import LOOP, RECURSION, SLEEP, TRAP, build_tool, module

POLICY = """
version: 1
tiers:
  wasm:
    compile: {{size: 8MiB}}
    interpreters:
      tool:
        module: {tool}
        library: {library}
        library_at: /usr/lib/tool
        cell: [echo]
        env: {{GREETING: hi}}
profiles:
  standard:
    tier: wasm
    tiers: [gvisor]
    limits: {{memory: 128MiB, disk: 24MiB, processes: 8, output: 1MiB}}
"""


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    return build_tool(tmp_path_factory.mktemp("tool"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, tool):
    library = tmp_path_factory.mktemp("library")
    (library / "deep").mkdir()
    (library / "deep" / "part").write_text("lent")
    policy = POLICY.format(tool=tool, library=library)
    with Server(tmp_path_factory.mktemp("server"), policy, ["--pool", "0"]) as started:
        yield started


@pytest.fixture
def box(sandbox, tool):
    sandbox.files.write("tool.wasm", tool.read_bytes())
    return sandbox


def js(sandbox, code, **options):
    return cell(sandbox, code, language="js", **options)


def test_a_program_gets_its_arguments_variables_and_input(box):
    assert shell(box, "tool.wasm echo 'a b' c", envs={"GREETING": "hello"}).stdout == '["a b" "c"] hello\n'
    assert shell(box, "./tool.wasm exit 7").exit_code == 7
    cat = box.commands.run("/home/user/tool.wasm cat", stdin=True, background=True)
    assert [process.pid for process in box.commands.list()] == [cat.pid]
    cat.send_stdin("é" * 200_000)
    cat.close_stdin()
    assert cat.wait().stdout == "é" * 200_000


def test_what_cannot_run_says_why(box):
    wrong = {
        "text": (b"#!/bin/sh", 126, "not a WebAssembly module"),
        "component": (b"\0asm\x0d\0\1\0", 126, "preview 2"),
        "short": (LOOP[:-3], 126, "cut short"),
        "invalid": (module(b"\x6a"), 126, "does not compile"),
        "large": (LOOP + bytes(9 << 20), 126, "tiers.wasm.compile.size"),
        "greedy": (module(b"", pages=4096), 126, "memory limit|of memory"),
        "trap": (TRAP, 134, "unreachable"),
        "deep": (module(b"\x10\x01"), 134, "stack overflow"),
    }
    for name, (content, status, reason) in wrong.items():
        box.files.write("wrong", content)
        failed = shell(box, "wrong")
        assert failed.exit_code == status and any(r in failed.stderr for r in reason.split("|")), (
            name,
            failed,
        )
    assert shell(box, "ls").exit_code == 127
    with pytest.raises(SandboxException, match=r"no shell.*unquoted \|"):
        shell(box, "tool.wasm echo | cat")
    with pytest.raises(SandboxException, match="tiers.wasm.interpreters.python"):
        box.run_code("1")


@pytest.mark.parametrize("endless", [LOOP, RECURSION, SLEEP], ids=["loop", "recursion", "sleep"])
def test_a_deadline_and_a_kill_stop_anything(sandbox, endless):
    sandbox.files.write("endless", endless)
    running = sandbox.commands.run("endless", background=True, timeout=0)
    time.sleep(0.5)  # it is compiled by then, on all but a crowded machine
    assert [process.pid for process in sandbox.commands.list()] == [running.pid]
    assert running.kill()
    with pytest.raises(TimeoutException):
        sandbox.commands.run("endless", timeout=0.1)
    eventually(lambda: sandbox.commands.list() == [], "the program to end", 5)


def test_limits_end_the_program_and_not_the_sandbox(box):
    assert "memory" in shell(box, "tool.wasm eat").error
    full = shell(box, "tool.wasm fill big")
    assert "no space left" in full.stderr.lower() and "disk limit" in full.stderr
    box.files.remove("big")
    assert len(shell(box, "tool.wasm shout").stdout) == 1 << 20
    sleepers = [box.commands.run("tool.wasm sleep", background=True) for _ in range(8)]
    with pytest.raises(SandboxException, match="limit of processes"):
        shell(box, "tool.wasm echo")
    assert all(sleeper.kill() for sleeper in sleepers)
    assert shell(box, "tool.wasm copy tool.wasm /tmp/copy").exit_code == 0


def test_a_program_sees_only_the_sandboxs_files(box):
    assert shell(box, "tool.wasm list /../..").stdout == "home\ntmp\n"
    assert shell(box, "tool.wasm link ../../../../etc/passwd out").exit_code == 0
    assert "no such file" in shell(box, "tool.wasm copy out copy").stderr.lower()


def test_the_worker_has_nothing_of_the_hosts(server, box):
    assert shell(box, "tool.wasm echo").exit_code == 0
    machine = server.machine_of(box.sandbox_id)
    assert machine.pids() == [machine.pid]
    for thread in os.listdir(f"/proc/{machine.pid}/task"):
        status = process_status(thread)
        assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0)
    worker = Path(f"/proc/{machine.pid}")
    assert [line.split()[4] for line in (worker / "mountinfo").read_text().splitlines()] == ["/"]
    assert [line.split(":")[0].strip() for line in (worker / "net/dev").read_text().splitlines()[2:]] == [
        "lo"
    ]
    if os.geteuid() == 0:  # it is closed to all others
        assert os.listdir(worker / "root") == []
        for kind in "user", "mnt", "pid", "net", "ipc", "uts":
            assert os.readlink(worker / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}")
        named = [name for name in map(os.readlink, (worker / "fd").iterdir()) if name.startswith("/")]
        assert len(named) == 1 and named[0].endswith("(deleted)"), named


def test_an_interpreter_has_its_library_and_runs_cells(sandbox):
    assert shell(sandbox, "tool copy /usr/lib/tool/deep/part copy").exit_code == 0
    assert sandbox.files.read("copy") == "lent"
    assert shell(sandbox, "tool copy copy /usr/lib/tool/deep/part").exit_code == 1
    assert cell(sandbox, "some code", language="tool").logs.stdout == ['["some code"] hi\n']
    sandbox.pause()
    sandbox.connect()
    assert shell(sandbox, "tool list /usr/lib/tool/deep").stdout == "part\n"


def test_javascript_cells(sandbox):
    declares = "const a = 1; let b = `${a}}`\nclass C { d = /[/]/ }\n"
    declares += "await new Promise(r => setTimeout(r, 5, [b, new C]))"
    for _ in range(2):
        assert js(sandbox, declares).text == "[ '1}', C { d: /[/]/ } ]"
    assert js(sandbox, "({a, e: process.env.E})", envs={"E": "x"}).results[0].json == {"a": 1, "e": "x"}
    printed = js(sandbox, "console.log('%s!', 'a', new Map([[1, 2n]])); console.error(process.env.E)")
    assert (printed.logs.stdout, printed.logs.stderr) == (["a! Map(1) { 1 => 2n }\n"], ["undefined\n"])

    error = sandbox.run_code("function f() {\n  throw new RangeError('far')\n}\nf()", language="js").error
    assert (error.name, error.value) == ("RangeError", "far") and "at f (<cell-5>:2" in error.traceback
    assert sandbox.run_code("let (", language="js").error.name == "SyntaxError"
    assert sandbox.run_code("(function f() { f() })()", language="js").error.name == "RangeError"
    for endless in "try { for (;;) {} } catch {}", "await new Promise(r => setTimeout(r, 36e5))":
        with pytest.raises(TimeoutException):
            sandbox.run_code(endless, language="js", timeout=0.1)
        assert js(sandbox, "a").text == "1"

    sandbox.files.write("in", "é")
    js(sandbox, "const fs = require('fs'); fs.writeFileSync('out', fs.readFileSync('in', 'utf8') + '!')")
    assert sandbox.files.read("out") == "é!"
    assert js(sandbox, "try { fs.readFileSync('none') } catch (e) { e.code }").text == "'ENOENT'"

    other = sandbox.create_code_context(language="javascript")
    assert cell(sandbox, "typeof a", context=other).text == "'undefined'"

    hoard = "var hoard = null; for (;;) hoard = {hoard}"
    assert "memory" in sandbox.run_code(hoard, language="js").error.value
    assert js(sandbox, "hoard = null; a").text == "1"
    assert sandbox.run_code("process.exit(3)", language="js").error.name == "KernelDied"
    assert js(sandbox, "typeof a").text == "'undefined'"


def test_a_deterministic_sandbox_repeats_itself(new_sandbox):
    def draw(**metadata):
        sandbox = new_sandbox(metadata=metadata)
        return shell(sandbox, "tool chance").stdout, js(sandbox, "[Math.random(), Date.now()]").text

    fixed = {"caisson.deterministic": "true"}
    assert draw(**fixed) == draw(**fixed)
    assert all(one != other for one, other in zip(draw(), draw(), strict=True))
    with pytest.raises(SandboxException, match="needs the tier wasm"):
        new_sandbox(metadata=fixed | {"caisson.profile": "strict"})


def test_a_snapshot_does_not_pass_on_fixed_randomness(new_sandbox):
    original = new_sandbox(metadata={"caisson.deterministic": "true"})
    original.pause()
    snapshot = original.create_snapshot().snapshot_id
    assert len({js(new_sandbox(template=snapshot), "Math.random()").text for _ in range(2)}) == 2


def test_caisson_run(caisson, tool, tmp_path):
    (tmp_path / "given").write_text("content")
    copied = caisson("run", tool, "copy", "given", "out/made", "--in", "given", "--out", "kept", cwd=tmp_path)
    assert (copied.returncode, (tmp_path / "kept" / "made").read_text()) == (0, "content"), copied.stderr
    assert caisson("run", tool, "cat", input="piped").stdout == "piped"
    assert caisson("run", tool, "exit", "9").returncode == 9
    assert caisson("run", tool, "sleep", "--timeout", "100ms").returncode == 124
    assert caisson("run", tool, "eat", "--memory", "64MiB").returncode == 137
    assert len({caisson("run", "--deterministic", tool, "chance").stdout for _ in range(2)}) == 1
    script = caisson("run", "--tier", "wasm", "--lang", "js", "-c", "console.log(process.argv[1])", "word")
    assert script.stdout == "word\n"


def test_compiling_is_bounded_and_its_result_is_kept(caisson, tool, tmp_path):
    cache = tmp_path / "cache" / "wasm"

    def run(program, settings="{}"):
        (tmp_path / "policy.yaml").write_text(f"version: 1\ntiers: {{wasm: {settings}}}")
        flags = ["--json", "--policy", tmp_path / "policy.yaml"]
        return json.loads(caisson("run", program, "echo", *flags, env={"CAISSON_CACHE": cache.parent}).stdout)

    assert "tiers.wasm.compile.time" in run(tool, "{compile: {time: 20ms}}")["stderr"]
    assert "tiers.wasm.compile.memory" in run(tool, "{compile: {memory: 32MiB}}")["stderr"]
    assert list(cache.iterdir()) == []

    small = tmp_path / "small.wasm"
    small.write_bytes(module(b""))
    assert run(small)["exit_code"] == 0
    assert run(small, "{compile: {time: 1ms}}")["exit_code"] == 0
    (code,) = cache.iterdir()
    code.write_bytes(code.read_bytes()[:-20])
    assert run(small)["exit_code"] == 0


def test_a_template_wraps_an_interpreter(server):
    with server.create(template="tool") as tool, server.create(template="javascript") as javascript:
        assert cell(tool, "hello").logs.stdout == ['["hello"] hi\n']
        assert cell(javascript, "[6 * 7].join()").text.strip("'\"") == "42"
    with pytest.raises(SandboxException, match="wraps a module of the tier wasm"):
        server.create(template="tool", metadata={"caisson.tier": "gvisor"})
