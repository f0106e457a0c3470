"""Code that fails after a system call that gVisor lacks is told so."""

import json

from harness import shell

LIBC = "import ctypes; libc = ctypes.CDLL(None); "
FANOTIFY = LIBC + "assert libc.fanotify_init(0, 0) >= 0"
VMSPLICE = LIBC + "assert libc.vmsplice(1, None, 0, 0) >= 0"


def test_a_command_is_told_only_if_it_fails(base):
    assert shell(base, f"python3 -c '{VMSPLICE}' 2>/dev/null; true").stderr == ""
    assert shell(base, "python3 -c 'exit(1)'").stderr == ""
    notice = shell(base, f"python3 -c '{FANOTIFY}'").stderr.splitlines()[-1]
    assert notice.startswith("caisson: gVisor lacks the system call fanotify_init,")
    assert "microvm" in notice


def test_a_cell_is_told_after_a_pause_too(sandbox):
    sandbox.pause()
    sandbox.connect()
    assert "caisson: gVisor lacks the system call vmsplice," in "".join(
        sandbox.run_code(VMSPLICE).logs.stderr
    )
    assert sandbox.run_code("1 / 0").logs.stderr == []


def test_the_command_line_is_told(caisson):
    command = ["--", "python3", "-c", FANOTIFY]
    assert "caisson: gVisor lacks the system call fanotify_init," in caisson("run", *command).stderr
    assert json.loads(caisson("run", "--json", *command).stdout)["missing_calls"] == ["fanotify_init"]
