"""The caisson program, kept apart from any server or setting of whoever runs the tests."""

import os
import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
CAISSON = REPOSITORY / "bin" / "caisson"

# These describe the host, where the other variables would aim a test at someone's own server.
INHERITED = ("CAISSON_CACHE", "CAISSON_WAIVE")


def environment(**added):
    """Returns this process's variables, less those of Caisson and E2B, with others added."""
    ours = {
        name: value
        for name, value in os.environ.items()
        if name in INHERITED or not name.startswith(("CAISSON_", "E2B_"))
    }
    return ours | added


class CommandLine:
    """Calls caisson on one data directory."""

    def __init__(self, data):
        self.data = data
        self.program = [CAISSON]
        self.env = {}

    def __call__(self, *args, input=None, env=None, timeout=120, **options):
        """Runs it to its end. Output is text, unless input is bytes or text=False."""
        options.setdefault("text", not isinstance(input, bytes))
        if input is None:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(
            [*self.program, *args],
            input=input,
            env=self._env(env),
            timeout=timeout,
            capture_output=True,
            **options,
        )

    def start(self, *args, env=None, **options):
        """Starts it, with pipes of text for its output."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*self.program, *args], env=self._env(env), text=True, **pipes | options)

    def _env(self, added):
        return environment(CAISSON_DATA=str(self.data)) | self.env | (added or {})
