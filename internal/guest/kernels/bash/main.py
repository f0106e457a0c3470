"""The Bash kernel: feeds cells to one long-lived shell.

The shell is interactive, because only then does SIGINT abandon a whole command, loops and functions
included, and leave the shell alive. Its prompts go to /dev/null. It reads short, fixed lines from a
pipe; whatever comes from the user travels in memory files, so no quoting mistake can derail it.
"""

from __future__ import annotations

import json
import os
import re
import select
import signal
import sys
import zlib

AGENT = 3

# The shell's descriptors, above those that scripts usually pick.
RUNNER = 59  # commands around the cell; a shell that exits leaves its state here
CELL = 60
STATUS = 61
STDERR = 62

SESSION = os.path.join(os.path.dirname(os.path.abspath(__file__)), "session.bash")
SAVED = b"#saved\n"
BASH = "/bin/bash" if os.path.exists("/bin/bash") else "bash"
# The shell does not tell whether its generator was seeded, so the cells' text must.
SEEDING = re.compile(r"\bRANDOM=")

# Bash misses a SIGINT that comes just before it starts a command, and carries on after a command that
# catches one. So the signal is sent again at this interval, in seconds, until the cell has ended.
REPEAT_INTERRUPT = 0.5


def quote(text: str) -> str:
    return "'" + text.replace("\0", "").replace("'", "'\\''") + "'"


def assignments(env: dict[str, str]) -> list[str]:
    """Leaves out names that Bash cannot hold in a variable."""
    return [f"{name}={quote(value)}" for name, value in env.items() if name.isascii() and name.isidentifier()]


def encode(text: str) -> bytes:
    return text.encode(errors="replace")


def memory_file(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    # Conda's Pythons are built for a C library that lacks the call.
    path = f"/dev/shm/caisson-{name}-{os.urandom(8).hex()}"
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return fd


def fill(fd: int, content: bytes) -> None:
    os.pwrite(fd, content, 0)
    os.ftruncate(fd, len(content))


class Shell:
    """One Bash process."""

    def __init__(self, *, inherit_env: bool) -> None:
        commands, self._commands = os.pipe()
        self.status, status = os.pipe()
        self.runner = memory_file("runner")
        self.cell = memory_file("cell")
        moves = [(commands, 0), (self.runner, RUNNER), (self.cell, CELL), (status, STATUS), (2, STDERR)]
        self.pid = os.posix_spawnp(
            BASH,
            ["bash", "--norc", "--noprofile", "--noediting", "+m", "-i"],
            os.environ if inherit_env else {},
            file_actions=[
                *((os.POSIX_SPAWN_DUP2, source, target) for source, target in moves),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ],
            # Python ignores these, and commands would inherit that.
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
        os.close(commands)
        os.close(status)
        self._exit_status: int | None = None
        self.tell(f". {quote(SESSION)}; echo >&{STATUS}")
        # Until it has started, SIGINT would kill it.
        os.read(self.status, 1)

    def tell(self, line: str) -> None:
        try:
            os.write(self._commands, encode(line + "\n"))
        except BrokenPipeError:
            return

    def exit_status(self) -> int | None:
        """Returns None while the shell lives."""
        if self._exit_status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            if pid:
                code = os.waitstatus_to_exitcode(status)
                self._exit_status = code if code >= 0 else 128 - code
        return self._exit_status

    def close(self) -> bytes | None:
        """Returns the state that the shell saved as it exited."""
        state = os.pread(self.runner, os.fstat(self.runner).st_size, 0)
        for fd in (self._commands, self.status, self.runner, self.cell):
            os.close(fd)
        return state if state.startswith(SAVED) else None


class Kernel:
    def __init__(self) -> None:
        os.set_inheritable(AGENT, False)
        os.set_blocking(AGENT, True)
        # Signals only write their number to this pipe, so they can never cut an event short.
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        self._shell = Shell(inherit_env=True)
        self._count = 0
        # Commands for the shell to run before the next cell.
        self._prelude = b""
        self._seeded = False
        self._applied_seed = ""
        self._reseed()

    def serve(self) -> None:
        send("ready")
        with open(AGENT, "rb") as requests:
            for line in requests:
                kind, _, text = line.partition(b" ")
                body = json.loads(text)
                if kind == b"execute":
                    self._execute(body.get("code") or "", body.get("env") or {})
                elif kind == b"setup":
                    self._setup(body.get("env") or {})
                elif kind == b"activity":
                    send("activity", helper=self._shell.pid)
                elif kind == b"warm":
                    send("done")

    def _setup(self, env: dict[str, str]) -> None:
        usable = {name: value for name, value in env.items() if name.isidentifier() and "\0" not in value}
        os.environ.update(usable)
        self._prelude += encode("".join(f"export {item}\n" for item in assignments(usable)))
        self._reseed()

    def _reseed(self) -> None:
        # A recording and its replays share a seed.
        seed = os.environ.get("CAISSON_SEED", "")
        if not self._seeded and (not seed or seed != self._applied_seed):
            self._applied_seed = seed
            self._prelude += b"RANDOM=%d\n" % zlib.crc32(encode(seed) or os.urandom(8))

    def _execute(self, code: str, env: dict[str, str]) -> None:
        self._count += 1
        self._take_interrupt()
        send("started", execution_count=self._count)
        if self._shell.exit_status() is not None:
            self._replace_shell({})
        self._seeded = self._seeded or SEEDING.search(code) is not None
        fill(self._shell.cell, encode(code + "\n"))
        # Assignments in front of `.` last for that command only. The cell gets neither the command
        # pipe nor the status pipe.
        run = f"\\builtin echo begun >&{STATUS}\n{' '.join(assignments(env))} \\. /dev/fd/{CELL} "
        run += f"</dev/null 2>&{STDERR} {STDERR}>&- {STATUS}>&-\n"
        fill(self._shell.runner, self._prelude + encode(run))
        status, interrupted = self._run()
        if self._shell.exit_status() is not None:
            self._replace_shell(env)
        if interrupted:
            send_error("Interrupted", "The cell was interrupted")
        elif status != 0:
            send_error("ExitStatus", f"exit status {status}")
        send("done")

    def _run(self) -> tuple[int, bool]:
        """Runs the prepared cell. Returns its status, and whether it was interrupted."""
        shell = self._shell
        # An interrupt can make the shell drop this line, so it is repeated, and numbered so that
        # the next cell does not take a repeat for its own.
        report = f"\\builtin echo {self._count}:$? >&{STATUS}"
        shell.tell(f"\\. /dev/fd/{RUNNER}\n{report}")
        interrupted = False
        sources = [shell.status, self._signals]
        while True:
            ready, _, _ = select.select(sources, [], [], REPEAT_INTERRUPT if interrupted else None)
            if not ready:
                os.killpg(0, signal.SIGINT)
            if self._signals in ready and self._take_interrupt():
                interrupted = True
                shell.tell(report)
            if shell.status in ready:
                words = os.read(shell.status, 4096).decode().split()
                if not words:
                    sources.remove(shell.status)
                for word in words:
                    if word == "begun":
                        self._prelude = b""
                    elif word.startswith(f"{self._count}:"):
                        return int(word.partition(":")[2]), interrupted
            if (status := shell.exit_status()) is not None:
                return status, interrupted

    def _take_interrupt(self) -> bool:
        try:
            return signal.SIGINT in os.read(self._signals, 1 << 16)
        except BlockingIOError:
            return False

    def _replace_shell(self, cell_env: dict[str, str]) -> None:
        state = self._shell.close()
        self._shell = Shell(inherit_env=state is None)
        self._seeded = False
        if state is None:
            print("The shell ended without saving its variables. A new one has started.", file=sys.stderr)
            return
        # The state was saved while the cell's own variables were in force.
        names = [item.partition("=")[0] for item in assignments(cell_env)]
        undo = [f"export {n}={quote(os.environ[n])}\n" if n in os.environ else f"unset {n}\n" for n in names]
        self._prelude = state + encode("".join(undo)) + self._prelude


def send(kind: str, **body: object) -> None:
    line = f"{kind} {json.dumps(body)}\n".encode()
    while line:
        line = line[os.write(AGENT, line) :]


def send_error(name: str, value: str) -> None:
    send("error", name=name, value=value, traceback=f"{name}: {value}")


if __name__ == "__main__":
    Kernel().serve()
