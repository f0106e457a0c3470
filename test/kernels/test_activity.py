"""What a kernel answers when the agent asks whether it is idle."""

import json

import pytest

# Plays the agent: runs each cell, and prints the answer that follows it.
AGENT = """
import json, os, socket, subprocess, sys
command, cells = json.loads(os.environ["PLAN"])
ours, theirs = socket.socketpair()
subprocess.Popen(command, pass_fds=[3], preexec_fn=lambda: os.dup2(theirs.fileno(), 3), stdout=sys.stderr)
lines = ours.makefile()
for code in cells:
    ours.sendall(f"execute {json.dumps({'code': code})}\\n".encode())
    while not (line := next(lines)).startswith("done"):
        assert not line.startswith("error"), line
    ours.sendall(b"activity {}\\n")
    print(json.loads(next(lines).partition(" ")[2])["busy"])
"""

PYTHON = {
    "import duckdb, numpy as n; duckdb.sql('select 1').fetchall(), n.eye(300) @ n.eye(300);": "",
    "import threading; t = threading.Timer(600, print); t.start()": "a thread",
    "t.cancel(); t.join()": "",
    "import asyncio; t = asyncio.create_task(asyncio.sleep(600)); await asyncio.sleep(0)": "an asyncio task",
    "t.cancel(); await asyncio.wait([t])": "",
    "import signal; signal.alarm(600)": "an alarm",
}
JAVASCRIPT = {
    "console.log(await require('fs').promises.readFile('/etc/hostname'))": "",
    "const timer = setInterval(() => {}, 600_000)": "an active Timeout",
    "clearInterval(timer)": "",
    "const w = new (require('worker_threads').Worker)('for (;;);', { eval: true })": "a worker thread",
    "await w.terminate()": "",
}


@pytest.mark.parametrize(
    ("command", "answers"),
    [
        (["python3", "/opt/caisson/kernels/python/main.py"], PYTHON),
        (["node", "/opt/caisson/kernels/node/main.js", "javascript"], JAVASCRIPT),
    ],
    ids=["python", "javascript"],
)
def test_only_the_cells_own_work_counts(sandbox, command, answers):
    sandbox.files.write("agent.py", AGENT)
    done = sandbox.commands.run("python3 agent.py", envs={"PLAN": json.dumps([command, list(answers)])})
    assert done.stdout.splitlines() == list(answers.values())
