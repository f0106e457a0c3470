"""Terminals, through the Python SDKs."""

import asyncio
import base64
import json
import struct

import pytest
from e2b import AsyncSandbox, CommandExitException, InvalidArgumentException, PtySize
from harness import eventually, shell


class Terminal:
    def __init__(self, sandbox, **options):
        self.sandbox = sandbox
        self.handle = sandbox.pty.create(PtySize(rows=24, cols=80), timeout=30, **options)
        self.pid, self.events, self.unread = self.handle.pid, iter(self.handle), b""

    def type(self, keys):
        self.sandbox.pty.send_stdin(self.pid, keys.encode())

    def expect(self, text):
        """The tests' commands compute what is expected, so that their echo cannot match."""
        while text.encode() not in self.unread:
            self.unread += next(self.events)[2] or b""
        self.unread = self.unread.partition(text.encode())[2]

    def await_foreground(self, program):
        listing = f"ps -o stat=,comm= -s {self.pid}"
        eventually(lambda: ["S+", program] in map(str.split, self.lines(listing)), f"{program} to run")

    def lines(self, command):
        return shell(self.sandbox, command).stdout.splitlines()


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_a_terminal_s_user_size_and_status(new_sandbox, profile):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": profile})
    terminal = Terminal(sandbox, cwd="/tmp", envs={"A": "b"})
    terminal.type("echo $A $PWD $(stty size) $(stat -c %U $(tty)) >/dev/tty\n")
    terminal.expect("b /tmp 24 80 user\r\n")
    sandbox.pty.resize(terminal.pid, PtySize(rows=50, cols=132))
    terminal.type("stty size; exit 7\n")
    terminal.expect("50 132\r\n")
    with pytest.raises(CommandExitException) as raised:
        terminal.handle.wait()
    assert raised.value.exit_code == 7


def test_job_control(base):
    terminal = Terminal(base)
    terminal.type("sleep 600\n")
    terminal.await_foreground("sleep")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg\n")
    terminal.await_foreground("sleep")
    terminal.type("touch typed-ahead\n")
    terminal.type("\x03")
    terminal.type("echo status $?\n")
    terminal.expect("status 130")
    assert not base.files.exists("typed-ahead")

    terminal.type("wc\n")
    terminal.await_foreground("wc")
    terminal.type("one two\n\x04")
    terminal.expect("1       2       8")


def test_all_output_arrives_before_the_end(base):
    terminal = Terminal(base)
    terminal.type("sleep 600 & exec seq 100000\n")
    pieces = []
    terminal.handle.wait(on_pty=pieces.append)
    assert b"".join(pieces).endswith(b"".join(b"%d\r\n" % n for n in range(1, 100001)))


def test_kill_ends_the_jobs_too(base):
    terminal = Terminal(base)
    terminal.type("sleep 600 & sleep 601\n")
    terminal.await_foreground("sleep")
    assert [listed.pid for listed in base.commands.list()] == [terminal.pid]
    assert base.pty.kill(terminal.pid) is True
    assert base.pty.kill(terminal.pid) is False
    eventually(lambda: terminal.lines("pgrep -x sleep; ls /dev/pts") == ["ptmx"], "the terminal to go")


def test_input_of_the_wrong_kind(base):
    terminal, command = Terminal(base), base.commands.run("cat", background=True, stdin=True)
    for mistake, message in [
        (lambda: base.commands.send_stdin(terminal.pid, "x"), "has a terminal"),
        (lambda: base.commands.close_stdin(terminal.pid), "Ctrl-D"),
        (lambda: base.pty.send_stdin(command.pid, b"x"), "no terminal"),
        (lambda: base.pty.resize(command.pid, PtySize(rows=1, cols=1)), "no terminal"),
    ]:
        with pytest.raises(InvalidArgumentException, match=message):
            mistake()


def test_streamed_input(server, base):
    terminal = Terminal(base)
    keys = [base64.b64encode(piece).decode() for piece in (b"echo $((6 *", b" 7))!\n")]
    messages = [
        {"start": {"process": {"pid": terminal.pid}}},
        *({"data": {"input": {"pty": k}}} for k in keys),
    ]
    frames = [struct.pack(">BI", 0, len(body)) + body.encode() for body in map(json.dumps, messages)]
    headers = {"E2b-Sandbox-Id": base.sandbox_id, "X-Access-Token": base._envd_access_token}
    answer = server.http("POST", "/process.Process/StreamInput", "", headers, content=iter(frames))
    assert b"error" not in answer.content
    terminal.expect("42!")


def test_the_async_sdk_reconnects_to_a_terminal(server, base):
    async def session():
        sandbox = await AsyncSandbox.connect(base.sandbox_id, **server.options)
        first = await sandbox.pty.create(PtySize(rows=24, cols=80), on_data=lambda _: None)
        await sandbox.pty.send_stdin(first.pid, b"kept=$((6 * 7))\n")
        await first.disconnect()
        pieces = []
        second = await sandbox.pty.connect(first.pid, on_data=pieces.append)
        await sandbox.pty.send_stdin(first.pid, b"echo is $kept; exit\n")
        assert (await second.wait()).exit_code == 0
        return b"".join(pieces)

    assert b"is 42\r\n" in asyncio.run(session())


def test_a_terminal_and_a_watcher_outlive_a_pause(server, base):
    terminal, watcher = Terminal(base), base.files.watch_dir("/tmp")
    terminal.type("kept=42; sleep 600\n")
    terminal.await_foreground("sleep")
    base.pause()
    base.connect(**server.options)
    terminal.events = iter(base.pty.connect(terminal.pid, timeout=30))
    terminal.type("\x03")
    terminal.type("mkdir /tmp/made; echo is $kept\n")
    terminal.expect("is 42")
    assert [event.name for event in watcher.get_new_events()] == ["made"]
