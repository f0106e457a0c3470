"""The request loop: execute, setup, interrupt, activity, warm and script."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import gc
import importlib.util
import io
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from . import awaiting, figures, randomness, results, script, warmup
from .channel import Channel

if TYPE_CHECKING:
    from .plain import PlainShell
    from .shell import Shell

_SCRIPT_STDIN = 4


def serve() -> None:
    kernel = Kernel()
    kernel.channel.send("ready")
    while (request := kernel.channel.receive()) is not None:
        kind, body = request
        if kind == "execute":
            kernel.execute(body.get("code") or "", body.get("env") or {})
        elif kind == "setup":
            _set_variables(body.get("env") or {})
            randomness.reseed()
        elif kind == "interrupt":
            pass  # Only Channel.forget_interrupts needs it, before its cell.
        elif kind == "activity":
            kernel.channel.send("activity", f'{{"busy":"{_unfinished_work()}"}}')
        elif kind == "warm":
            kernel.warm()
        elif kind == "script":
            _become_user(body["uid"], body["gid"], body.get("groups") or [])
            kernel.become_script(body["argv"], body.get("env") or {}, body.get("cwd") or ".")
    # Threads that cells started must not keep a kernel alive that nobody can reach.
    os._exit(0)


def _unfinished_work() -> str:
    # This counts the threads that run Python, and not the pools of native libraries.
    if _thread._count() > 0:
        return "a thread"
    if awaiting.has_pending_tasks():
        return "an asyncio task"
    return "an alarm" if signal.getitimer(signal.ITIMER_REAL)[0] > 0 else ""


def _become_user(uid: int, gid: int, groups: list[int]) -> None:
    """A kernel may run as root where the script that it becomes must not."""
    if os.getuid() != uid:
        os.setgroups(groups)
        os.setgid(gid)
        os.setuid(uid)


class Kernel:
    def __init__(self) -> None:
        self.channel = Channel()
        self._count = 0
        self._warm = False
        self._landmarks: list[object] = []
        self._publishing = False
        self._flush_c_output = ctypes.CDLL(None).fflush
        self._plain_path = list(sys.path)
        self._inherited_path = _python_path(os.environ)
        with contextlib.suppress(OSError):
            os.set_inheritable(_SCRIPT_STDIN, False)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(
                    encoding="utf-8", errors="backslashreplace", line_buffering=True, write_through=False
                )
        randomness.watch()
        self._shell = self._start_shell()

    def _start_shell(self) -> Shell | PlainShell:
        # An image may have no IPython, or one that this kernel cannot drive.
        if importlib.util.find_spec("IPython") is not None:
            with contextlib.suppress(Exception):
                from . import shell

                return shell.start(self._publish)
        from . import plain

        return plain.PlainShell(self._publish)

    def execute(self, code: str, env: Mapping[str, str]) -> None:
        self._count += 1
        self.channel.forget_interrupts()
        with _variables(env):
            failure = self._run(code)
        if failure is not None:
            self.channel.send("error", failure)
        self.channel.send("done")

    def warm(self) -> None:
        for _ in self._landmarks:
            pass
        quiet = io.StringIO()
        with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
            self._shell.rehearse(warmup.cells(first=not self._warm), warmup.NAME)
        # This pages in the code that `setup` runs while a caller waits.
        randomness.reseed()
        if not self._warm:
            # The collector writes to every object that it visits, which would copy the snapshot's pages.
            gc.collect()
            self._landmarks = warmup.landmarks()
            gc.freeze()
            self._warm = True
        self.channel.send("done")

    def become_script(self, argv: list[str], env: Mapping[str, str], cwd: str) -> NoReturn:
        self.channel.close()
        os.dup2(_SCRIPT_STDIN, 0)
        os.close(_SCRIPT_STDIN)
        os.set_blocking(0, True)
        stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(0, closefd=False)), "utf-8", "surrogateescape")
        vars(sys).update(stdin=stdin, __stdin__=stdin)
        self._shell.retire()
        _set_variables({**dict.fromkeys(os.environ), **env})
        randomness.reseed(restart=True)
        sys.path[:] = _python_path(env) + [p for p in self._plain_path if p not in self._inherited_path]
        try:
            os.chdir(cwd)
        except OSError as error:
            sys.exit(f"cannot enter the working directory: {error}")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        script.run(argv)

    def _run(self, code: str) -> str | None:
        """Runs one cell, and returns the body of its error event if it failed."""
        channel, shell = self.channel, self._shell
        error: BaseException | None
        self._publishing = True
        try:
            try:
                channel.arm()
                error = shell.run_numbered(code, self._count)
                if not channel.interrupted and not channel.closed:
                    drawing_error = _flush_figures()
                    error = drawing_error if error is None else error
            finally:
                # A call here would give the signal handler one more chance to raise.
                channel.armed = False
        except BaseException as escaped:
            error = escaped
        self._publishing = False
        self._flush_c_output(None)
        if channel.closed:
            self._end_forked_child(error)
        channel.claim_sigint()
        figures.close_all()
        if channel.interrupted and not isinstance(error, KeyboardInterrupt):
            # The cell caught the interrupt, or turned it into another error, as %%bash does.
            error = KeyboardInterrupt().with_traceback(None if error is None else error.__traceback__)
        return None if error is None else shell.describe(error)

    def _end_forked_child(self, error: BaseException | None) -> NoReturn:
        """Stops a child of os.fork() that ran to the end of the cell from serving requests."""
        self.channel.flush_output()
        if isinstance(error, SystemExit) and (error.code is None or isinstance(error.code, int)):
            os._exit((error.code or 0) & 0xFF)
        os._exit(0 if error is None else 1)

    def _publish(self, bundle: Mapping[str, Any], is_main: bool) -> None:
        body = results.result(bundle, is_main)
        # Between cells there is no execution that a thread's display() could belong to.
        if self._publishing:
            # The main result is the last thing that a cell does, so `done` is about to follow.
            (self.channel.queue if is_main else self.channel.send)("result", body)


def _flush_figures() -> Exception | None:
    try:
        figures.flush()
    except Exception as error:
        return error
    return None


def _python_path(env: Mapping[str, str]) -> list[str]:
    return [entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]


def _set_variables(values: Mapping[str, str | None]) -> None:
    """Sets environment variables, and removes those whose value is None."""
    for name, value in values.items():
        try:
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        except (ValueError, OSError) as error:
            print(f"The environment variable {name!r} was not set: {error}", file=sys.stderr)
    if "TZ" in values:
        time.tzset()


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in values}
    _set_variables(values)
    try:
        yield
    finally:
        _set_variables(earlier)
