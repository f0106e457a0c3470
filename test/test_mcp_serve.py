"""The tools of caisson mcp serve, with no server, through the official Python client over stdio."""

import base64
import json
import re
import signal
import subprocess

import pytest
from harness import CommandLine, eventually
from harness.host import machines_of_process
from harness.mcp_clients import INITIALIZE, over_stdio
from harness.upstream import Upstream, say_hello

POLICY = """
version: 1
network: {{hosts: {{api.test: 127.0.0.1}}}}
profiles:
  standard:
    limits: {{memory: 512MiB}}
    guard: {{personal: mask}}
    egress: {{allow: [{{host: api.test, ports: [{port}], private: true, ask: [POST]}}]}}
"""
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(scope="module")
def upstream():
    with Upstream(say_hello) as serving:
        yield serving


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def model(data, upstream):
    (data / "policy.yaml").write_text(POLICY.format(port=upstream.port))
    with over_stdio(data, "--policy", data / "policy.yaml") as connected:
        yield connected


def pages(model, tool, offset=0, **arguments):
    """Follows the notes to the end."""
    text = ""
    while offset is not None:
        page, *note = model.call(tool, offset=offset, **arguments).content
        assert len(page.text.encode()) < 25_000
        text += page.text
        offset = int(re.search(r'"offset": (\d+)', note[0].text)[1]) if note else None
    return text


def test_the_tools_say_what_they_do(model):
    tools = {tool.name: tool for tool in model.portal.call(model.client.list_tools).tools}
    reading = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
    assert reading == {"read_file", "list_files", "read_output"}
    assert set(tools) - reading == {"run_code", "run_command", "write_file", "fork", "reset"}
    for tool in tools.values():
        assert all(about["description"] for about in tool.input_schema["properties"].values())
    assert model.client.protocol_version == "2026-07-28"


def test_code_keeps_its_state_through_errors_and_timeouts(model):
    assert model.code("x = 41") == "(no output)"
    error = model.code("print('before'); 1 / 0", failing=True)
    assert error.startswith("before\n") and "ZeroDivisionError" in error and "\x1b" not in error
    assert "timeout of 300ms" in model.code("while True: pass", timeout=0.3, failing=True)
    assert model.code("x + 1") == "42"
    assert model.code("[1, 2].map(n => n * 2).join()", language="javascript").strip("'\"") == "2,4"


def test_a_command_gives_both_streams_and_its_status(model):
    said = model.text("run_command", command="pwd; echo no >&2; exit 3", cwd="/tmp", failing=True)
    assert said == "/tmp\n[stderr]\nno\n[exit status 3]"
    assert model.text("run_command", command="sleep 60 & echo ok") == "ok\n[exit status 0]"
    assert "timeout of 300ms" in model.text("run_command", command="sleep 60", timeout=0.3, failing=True)


def test_charts_and_pictures_are_images(model):
    code = "import matplotlib.pyplot as plt; plt.plot([1, 3, 2]); plt.savefig('chart.png'); plt.show()"
    for result in model.call("run_code", code=code), model.call("read_file", path="chart.png"):
        (image,) = result.content
        assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(PNG)
    many = model.call(
        "run_code", code="from IPython.display import Image\n" + "display(Image('chart.png'))\n" * 12
    )
    assert [part.type for part in many.content] == ["text"] + ["image"] * 10
    assert "2 images were left out" in many.content[0].text


def test_long_output_is_cut_and_can_be_read_whole(model):
    whole = "".join(f"{n} €\n" for n in range(20_000))
    shown = model.text("run_code", code="for n in range(20_000): print(n, '€')")
    head, where, tail = re.fullmatch(r"(.*)\[caisson: [^{]*(\{.*?\})\]\n(.*)", shown, re.S).groups()
    assert len(shown) < 13_000 and whole.endswith(tail) and tail
    assert head + pages(model, "read_output", **json.loads(where)) == whole
    assert "there is no output 99" in model.text("read_output", output=99, failing=True)


def test_files(model):
    text = "€" * 30_000
    assert "90000 bytes" in model.text("write_file", path="deep/long.txt", content=text)
    assert pages(model, "read_file", path="deep/long.txt") == text
    binary = base64.b64encode(bytes(range(256))).decode()
    model.text("write_file", path="deep/bin", content=binary, encoding="base64")
    assert "binary file of 256 bytes" in model.text("read_file", path="deep/bin", failing=True)
    assert model.text("read_file", path="deep/bin", encoding="base64") == binary
    assert model.text("list_files", path="deep") == "bin\t256 bytes\nlong.txt\t90000 bytes\n"
    assert "deep/\n" in model.text("list_files")
    assert "MemTotal" in model.text("read_file", path="/proc/meminfo")


def test_the_guard_sees_across_the_border_of_a_page(model):
    model.text("write_file", path="mail.txt", content=" " * 23_990 + "ada.lovelace@engines.co.uk and more")
    read = pages(model, "read_file", path="mail.txt")
    assert re.fullmatch(r" +(\[masked: personal [^]]*\]){2} and more", read)
    assert "withheld" in model.text(
        "read_file", failing=True, path="mail.txt", offset=23_000, encoding="base64"
    )


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("run_code", {}, "code"),
        ("run_code", {"code": "1", "language": "cobol"}, "python"),
        ("run_code", {"code": "1", "timeout": -1}, "timeout"),
        ("run_code", {"code": "1", "profile": "other"}, "profile"),
        ("run_code", {"code": "1", "sandbox": "other"}, 'no sandbox "other"; you have main'),
        ("run_command", {"command": "true", "cwd": "/nowhere"}, "/nowhere"),
        ("read_file", {"path": "missing"}, "missing"),
        ("read_file", {"path": "/etc/passwd", "offset": 10**9}, "ends before"),
        ("write_file", {"path": "x", "content": "!", "encoding": "base64"}, "not base64"),
        ("reset", {"sandbox": "other"}, "no sandbox"),
    ],
)
def test_a_mistake_is_named(model, tool, arguments, cause):
    assert cause in model.text(tool, failing=True, **arguments)


def test_a_denial_and_a_limit_are_explained(model):
    denied = model.text("run_command", command="curl -s http://other.test/", failing=True)
    assert "caisson: network:" in denied and "other.test" in denied and "--allow HOST" in denied
    assert "512MiB" in model.code("hoard = []\nwhile True: hoard.append(b'x' * 2**24)", failing=True)
    assert model.code("1 + 1").endswith("2")


def test_a_person_approves_what_the_model_cannot(model, data, upstream):
    reports = []

    async def progress(_progress, _total, message):
        reports.extend(re.findall(r'"caisson approvals": (\w+)', message))

    command = f"curl -s -d 1 http://api.test:{upstream.port}/"
    assert "waited for a person's approval" in model.text(
        "run_command", command=command, timeout=3, failing=True
    )
    call = model.begin("run_command", command=command, progress=progress)
    approved = CommandLine(data)(
        "approvals", "approve", eventually(lambda: reports, "word of the approval")[0]
    )
    assert approved.returncode == 0, approved.stderr
    assert "hello" in call.result().content[0].text


def test_cancelling_interrupts_the_code(model):
    model.code("kept = 7")
    for tool, arguments in [
        ("run_code", {"code": "open('began', 'w').close()\nwhile True: pass"}),
        ("run_command", {"command": "touch began; exec sleep 599"}),
    ]:
        model.text("run_command", command="rm -f began")
        call = model.begin(tool, timeout=600, **arguments)
        eventually(lambda: "began" in model.text("list_files"), "the code to begin")
        call.cancel()
    assert model.code("kept") == "7"
    running = "cat /proc/[0-9]*/cmdline | tr -d '\\0' | grep -c 'sleep59[9]' || true"
    eventually(lambda: model.text("run_command", command=running).startswith("0"), "the command to end")


def test_a_fork_goes_its_own_way_and_a_reset_starts_over(model):
    model.code("n = 1; open('mark', 'w').close()")
    fork = model.text("fork").split()[0]
    assert model.code("n += 1; n", sandbox=fork) == "2"
    assert model.code("n") == "1"
    model.text("reset")
    assert "NameError" in model.code("n", failing=True) and "mark" not in model.text("list_files")
    assert model.code("n", sandbox=fork) == "2"
    model.text("reset", sandbox=fork)
    assert "no sandbox" in model.code("n", sandbox=fork, failing=True)


def test_all_is_recorded_as_an_agents_doing(model, data):
    model.code("'for the record'")
    lines = [line for log in (data / "audit").glob("*.jsonl") for line in log.read_text().splitlines()]
    events = [
        event for event in map(json.loads, lines) if event["action"] in ("cell.start", "sandbox.create")
    ]
    assert {event["principal"] for event in events} == {"agent"}
    assert any("for the record" in str(event) for event in events)


@pytest.mark.parametrize("leave", ["closes its end", signal.SIGTERM, signal.SIGKILL], ids=str)
def test_stdout_is_the_protocols_and_nothing_outlives_the_client(caisson, leave):
    process = caisson.start("mcp", "serve", "--template", "base", stdin=subprocess.PIPE)

    def send(line):
        print(line, file=process.stdin, flush=True)

    def request(number, method, params):
        send(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))

    request(1, "initialize", INITIALIZE)
    assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "caisson"
    send("not JSON")
    assert json.loads(process.stdout.readline())["error"]["code"] == -32700
    request(2, "tools/call", {"name": "run_command", "arguments": {"command": "sleep 40"}})
    request(3, "tools/call", {"name": "run_command", "arguments": {"command": "echo up"}})
    assert json.loads(process.stdout.readline())["id"] == 3
    (machine,) = machines_of_process(process.pid)

    if isinstance(leave, signal.Signals):
        process.send_signal(leave)
    else:
        process.stdin.close()
    assert process.wait(30) == (-9 if leave == signal.SIGKILL else 0)
    eventually(lambda: not machine.remains(), "the sandbox to be gone")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--issuer", "https://id.test"], "needs --listen"),
        (["--memory", "lots"], "--memory"),
        (["--listen", "127.0.0.1:0", "--scope", "a"], "need --issuer"),
        (["--listen", "0.0.0.0:0", "--url", "https://mcp.test/mcp"], "--insecure-http"),
        (["--listen", "127.0.0.1:0", "--no-auth", "--url", "https://mcp.test/mcp"], "only for a loopback"),
        (["--listen", "127.0.0.1:0", "--url", "mcp.test"], "--url must be like"),
    ],
)
def test_wrong_flags_stop_it_at_the_start(caisson, flags, cause):
    done = caisson("mcp", "serve", *flags)
    assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr
