"""Commands, through the newest Python SDK."""

import asyncio
import platform

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    TimeoutException,
)
from harness import eventually, shell


def test_output_and_exit_codes(base):
    done = base.commands.run("echo out; echo err >&2")
    assert (done.stdout, done.stderr, done.exit_code) == ("out\n", "err\n", 0)
    with pytest.raises(CommandExitException) as raised:
        base.commands.run("echo so far; echo why >&2; exit 3")
    failed = raised.value
    assert (failed.stdout, failed.stderr, failed.exit_code) == ("so far\n", "why\n", 3)
    assert shell(base, "no-such-program").exit_code == 127
    killed = shell(base, "kill -9 $$")
    assert (killed.exit_code, killed.error) == (-1, "signal: killed")


def test_output_arrives_while_the_command_runs(base):
    pieces = []

    def answer(piece):
        pieces.append(piece)
        base.files.write("seen", "")

    base.commands.run("echo first; until [ -e seen ]; do sleep 0.02; done; echo second", on_stdout=answer)
    assert pieces == ["first\n", "second\n"]


def test_stdin(base):
    assert base.commands.run("wc -c").stdout == "0\n"
    counting = base.commands.run("wc -c", background=True, stdin=True)
    base.commands.send_stdin(counting.pid, "é")
    base.commands.send_stdin(counting.pid, "x" * 1_000_000)
    base.commands.close_stdin(counting.pid)
    assert counting.wait().stdout == "1000002\n"

    deaf = base.commands.run("sleep 600", background=True)
    with pytest.raises(InvalidArgumentException, match="no stdin"):
        base.commands.send_stdin(deaf.pid, "hello")


def test_a_background_command_outlives_its_stream(base):
    started = base.commands.run("read name; echo hello $name; exit 4", background=True, stdin=True)
    started.disconnect()
    joined = base.commands.connect(started.pid)
    base.commands.send_stdin(started.pid, "again\n")
    with pytest.raises(CommandExitException) as raised:
        joined.wait()
    assert (raised.value.stdout, raised.value.exit_code) == ("hello again\n", 4)
    with pytest.raises(NotFoundException):
        base.commands.connect(started.pid)


def test_list_and_kill(base):
    running = base.commands.run("sleep 600", background=True, cwd="/tmp", envs={"A": "b"})
    (listed,) = base.commands.list()
    assert (listed.pid, listed.args[-1], listed.cwd) == (running.pid, "sleep 600", "/tmp")
    assert listed.envs == {"A": "b"}
    assert base.commands.kill(running.pid) is True
    assert base.commands.list() == []
    assert base.commands.kill(running.pid) is False
    with pytest.raises(CommandExitException, match="-1"):
        running.wait()


def test_users(base):
    assert base.commands.run("echo $(whoami) $HOME $PWD").stdout == "user /home/user /home/user\n"
    assert base.commands.run("echo $(whoami) $HOME", user="root").stdout == "root /root\n"
    base.commands.run("sudo useradd --create-home ada")
    assert base.commands.run("echo $(whoami) $PWD", user="ada").stdout == "ada /home/ada\n"
    with pytest.raises(AuthenticationException, match="nobody-here"):
        base.commands.run("true", user="nobody-here")


def test_working_directory(base):
    base.files.make_dir("sub")
    for cwd, expected in [("/tmp", "/tmp"), ("sub", "/home/user/sub"), ("~/sub", "/home/user/sub")]:
        assert base.commands.run("pwd", cwd=cwd).stdout == expected + "\n"
    with pytest.raises(InvalidArgumentException, match="/missing"):
        base.commands.run("pwd", cwd="/missing")


def test_a_command_s_variables_cover_the_sandbox_s(new_sandbox):
    sandbox = new_sandbox(template="base", envs={"A": "sandbox", "B": "two\nlines $x"})
    show = 'printf "%s|%s" "$A" "$B"'
    assert sandbox.commands.run(show, envs={"A": "command"}).stdout == "command|two\nlines $x"
    assert sandbox.commands.run(show).stdout == "sandbox|two\nlines $x"


def test_a_timeout_ends_the_command_and_not_the_sandbox(base):
    with pytest.raises(TimeoutException):
        base.commands.run("sleep 600", timeout=0.5)
    eventually(lambda: base.commands.list() == [], "the command to end")
    assert base.commands.run("echo next", timeout=0).stdout == "next\n"


def test_orphans_are_reaped(base):
    base.commands.run("for i in 1 2 3; do (true &); done")
    eventually(lambda: "Z" not in base.commands.run("ps -e -o stat=").stdout, "the zombies to go")


def test_several_clients_follow_one_command(server, base):
    first = base.commands.run("echo before; touch said; read line; echo $line", background=True, stdin=True)
    eventually(lambda: base.files.exists("said"), "the first line")

    async def follow():
        sandbox = await AsyncSandbox.connect(base.sandbox_id, **server.options)
        leaving, staying = [await sandbox.commands.connect(first.pid) for _ in range(2)]
        await leaving.disconnect()
        await sandbox.commands.send_stdin(first.pid, "after\n")
        return await staying.wait()

    assert asyncio.run(follow()).stdout == "after\n"
    assert first.wait().stdout == "before\nafter\n"


def test_no_signal_ends_the_agent_and_commands_inherit_none_ignored(base):
    base.commands.run("for n in $(seq 64); do [ $n = 33 ] || kill -$n 1; done", user="root")
    ignored = "import signal as s; print(*(n for n in s.valid_signals() if s.getsignal(n) == s.SIG_IGN))"
    # Python ignores SIGPIPE and SIGXFSZ by itself.
    assert base.commands.run(f"python3 -c '{ignored}'").stdout.split() == ["13", "25"]


def test_a_flood_that_nobody_reads_does_not_hold_up_the_agent(base):
    base.commands.run("(sleep 0.3; exec cat /dev/zero) & (sleep 0.3; exec cat /dev/zero) &")
    assert base.commands.run("sleep 1; echo served", timeout=20).stdout == "served\n"


PATCHING = """
import ctypes, os, threading

code = lambda: ctypes.string_at(ctypes.cast(ctypes.CDLL(None).getpgrp, ctypes.c_void_p), 16)
original = code()

def call():
    os.getppid()  # a thread's first is always patched
    for count in (10, 1000):
        print(len({os.getpgrp() for _ in range(count)}), code() == original)

threading.Thread(target=call).start()
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="gVisor patches no other processor's code")
def test_only_a_thread_that_keeps_making_system_calls_has_them_patched(base):
    base.files.write("patching.py", PATCHING)
    assert base.commands.run("python3 patching.py").stdout == "1 True\n1 False\n"
