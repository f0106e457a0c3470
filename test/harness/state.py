"""State to put in a sandbox, and to look for after it has been saved and restored."""

import time

from harness.guest import cell


def give_state(sandbox):
    """Returns the ID of a process that waits for a line. The sandbox must have COLOUR set to teal."""
    cell(sandbox, "import random; random.seed(7); kept = 41; log = open('/tmp/log', 'w'); log.write('one ')")
    sandbox.files.write("note", "written")
    return sandbox.commands.run("read name; echo hello $name", background=True, stdin=True, timeout=0).pid


def assert_state_kept(sandbox, pid):
    assert cell(sandbox, "kept + 1, round(random.random(), 4)").text == "(42, 0.3238)"
    assert cell(sandbox, "log.write('two'); log.close(); open('/tmp/log').read()").text == "one two"
    assert sandbox.files.read("note") == "written"
    assert sandbox.commands.run("echo $COLOUR").stdout == "teal\n"
    joined = sandbox.commands.connect(pid)
    sandbox.commands.send_stdin(pid, "again\n")
    assert joined.wait().stdout == "hello again\n"
    before = time.time()
    assert before - 1 < float(cell(sandbox, "import time; time.time()").text) < time.time() + 1


def boot_id(sandbox):
    return sandbox.commands.run("cat /proc/sys/kernel/random/boot_id").stdout


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
