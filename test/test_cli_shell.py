"""caisson shell, on a terminal of the test's own."""

import contextlib
import fcntl
import os
import pty
import select
import termios

import pytest
from harness import eventually
from harness.host import machines_of_process


class Terminal:
    def __init__(self, ours, process):
        self.ours, self.process, self.screen = ours, process, b""

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def expect(self, text):
        def shown():
            while select.select([self.ours], [], [], 0)[0]:
                self.screen += os.read(self.ours, 1 << 16)
            return text.encode() in self.screen

        eventually(shown, text, 120)


@contextlib.contextmanager
def open_shell(cli, *args):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    settings = termios.tcgetattr(theirs)
    process = cli.start(
        "shell",
        *args,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    try:
        terminal = Terminal(ours, process)
        terminal.expect("$ " if "root" not in args else "# ")
        yield terminal
        assert termios.tcgetattr(theirs) == settings
    finally:
        process.terminate()
        process.wait(30)
        os.close(ours)
        os.close(theirs)


def test_keys_size_and_exit_status(server, base):
    with open_shell(server.cli, base.sandbox_id, "--user", "root", "--cwd", "/tmp", "-e", "A=b") as terminal:
        terminal.type("echo $(whoami) $PWD $A $(stty size)\r")
        terminal.expect("root /tmp b 30 100\r\n")
        termios.tcsetwinsize(terminal.ours, (20, 90))
        terminal.type(
            'until test "$(stty size)" = "20 90"; do sleep 0.1; done; sh -c "echo re\'\'sized; exec cat"\r'
        )
        terminal.expect("resized")
        terminal.screen = b""
        terminal.type("\x03")
        terminal.expect("# ")
        terminal.type(r"printf '\e[2J\e]52;c;aGk=\a%s\n' $?; exit 7" + "\r")
        terminal.expect("\x1b[2J130\r\n")
        assert terminal.process.wait(30) == 7
    assert base.is_running()


def test_leaving_a_shell_that_does_not_answer(server, base):
    with open_shell(server.cli, base.sandbox_id) as terminal:
        terminal.type("stty raw; exec sh -c 'echo de$()af; exec sleep 600'\r")
        terminal.expect("deaf")
        terminal.type("\r~.")
        assert terminal.process.wait(30) == 129
    eventually(lambda: base.commands.list() == [], "the hang-up")


def test_a_sandbox_that_ends_under_it(server, base):
    with open_shell(server.cli, base.sandbox_id) as terminal:
        base.kill()
        terminal.expect("it was killed")
        assert terminal.process.wait(30) == 125


def test_a_new_sandbox_with_no_server_ends_with_it(caisson):
    with open_shell(caisson) as terminal:
        (machine,) = machines_of_process(terminal.process.pid)
        terminal.type("sudo touch /etc/written && exit 3\r")
        assert terminal.process.wait(30) == 3
    assert machine.remains() == []


def test_with_no_terminal_it_reads_commands(server):
    done = server.cli("shell", "--memory", "256MiB", input="tty; echo err >&2; exit 4\n")
    assert (done.stdout, done.stderr, done.returncode) == ("not a tty\n", "err\n", 4)
    assert server.sandbox_ids() == []


@pytest.mark.parametrize(
    ("args", "cause"), [(["no-such"], "not found"), (["x", "--memory", "1GiB"], "for a new sandbox")]
)
def test_a_mistake_is_named(server, args, cause):
    done = server.cli("shell", *args)
    assert done.returncode == 125 and cause in done.stderr
