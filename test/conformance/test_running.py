"""Running code. A docstring is the title of a row."""

import hashlib
import os
import time

import httpx
import pytest
from e2b import NotFoundException, PtySize, TimeoutException
from harness import cell, eventually
from harness.guest import linux

PROGRAM = r"""
import hashlib, os, sqlite3, subprocess, threading
open("main.c", "w").write('#include <stdio.h>\nint main() { printf("%d", 6 * 7); }')
subprocess.run(["cc", "main.c", "-o", "main"], check=True)
database = sqlite3.connect("test.db")
database.execute("CREATE TABLE t AS SELECT 1 AS a UNION SELECT 2")
found = [subprocess.check_output("./main", text=True), os.environ["COLOUR"], os.getuid()]
worker = threading.Thread(target=lambda: found.append(hashlib.sha256(b"caisson").hexdigest()[:8]))
worker.start(), worker.join()
print(*found, *database.execute("SELECT sum(a) FROM t").fetchone())
"""


def test_javascript(tier):
    """JavaScript cells that keep their variables"""
    cell(tier.shared, "var kept = 6", language="js", timeout=300)
    execution = cell(tier.shared, "console.log('é€'); kept * 7", language="js")
    assert (execution.text, "".join(execution.logs.stdout)) == ("42", "é€\n")
    assert tier.shared.run_code("null.name", language="js").error.name == "TypeError"


def test_interrupt(tier):
    """An endless cell stops at its timeout"""
    with pytest.raises(TimeoutException):
        tier.shared.run_code("for (;;) {}", language="js", timeout=2)
    assert cell(tier.shared, "1 + 1", language="js", timeout=300).text == "2"


def test_files(tier):
    """Files"""
    files, content = tier.shared.files, os.urandom(3 << 20)
    files.write("folder/one", content)
    files.rename("folder/one", "folder/two")
    assert [(entry.name, entry.size) for entry in files.list("folder")] == [("two", len(content))]
    assert files.read("/home/user/folder/two", format="bytes") == content
    many = [f"{i:0200}" for i in range(1000)]  # their listing fills several frames
    files.write_files([{"path": f"folder/{name}", "data": ""} for name in many])
    assert [entry.name for entry in files.list("folder")] == [*many, "two"]
    files.remove("folder")
    with pytest.raises(NotFoundException):
        files.read("folder/two")
    assert "file.write" in {event["action"] for event in tier.server.events(tier.shared.sandbox_id)}


def test_shell(tier):
    """Shell commands, with sudo"""
    done = linux(tier.shared, "echo $COLOUR | tr a-z A-Z; whoami >&2; sudo whoami; exit 3")
    assert (done.stdout, done.stderr, done.exit_code) == ("TEAL\nroot\n", "user\n", 3)


def test_one_program(tier):
    """Python, a C compiler, threads and SQLite give the same answers"""
    tier.shared.files.write("program.py", PROGRAM)
    digest = hashlib.sha256(b"caisson").hexdigest()[:8]
    assert linux(tier.shared, "python3 program.py 2>&1").stdout == f"42 teal 1000 {digest} 3\n"


def test_descendants(tier):
    """A background child lives on, and a kill reaches every descendant"""
    sandbox = tier.shared
    assert linux(sandbox, "sleep 600 & echo ok").stdout == "ok\n"
    family = sandbox.commands.run("setsid sleep 601 & sleep 602", background=True, timeout=0)
    eventually(lambda: linux(sandbox, "pgrep -cx sleep").stdout == "3\n", "the descendants to start")
    family.kill()
    eventually(lambda: linux(sandbox, "pgrep -cx sleep").stdout == "1\n", "the descendants to end")
    linux(sandbox, "pkill -x sleep")


def test_terminal(tier):
    """Terminals"""
    terminal, seen = tier.shared.pty.create(PtySize(rows=30, cols=99), timeout=300), []
    tier.shared.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    terminal.wait(on_pty=seen.append)
    assert b"30 99" in b"".join(seen)


def test_watch(tier):
    """Watching a folder"""
    tier.shared.files.make_dir("watched")
    watch = tier.shared.files.watch_dir("watched")
    tier.shared.files.write("watched/new", "")
    eventually(lambda: "new" in [event.name for event in watch.get_new_events()], "the event")
    watch.stop()


def test_egress(tier):
    """Egress through the gateway, and nowhere else"""
    tier.web.forget()
    sandbox, port = tier.shared, tier.web.port
    assert linux(sandbox, f"curl -sS -o /dev/null -w '%{{http_code}}' allowed.test:{port}").stdout == "200"
    denied = linux(sandbox, f"curl -sS denied.test:{port}")
    assert denied.exit_code != 0 and "caisson: network" in denied.stderr
    api = tier.server.url.rpartition(":")[2]
    for address in "127.0.0.1", "10.200.0.1":
        assert linux(sandbox, f"curl -fsS {address}:{api}/healthz").exit_code != 0
    assert len(tier.web.requests) == 1


def test_ports(tier):
    """Ports"""
    sandbox = tier.shared
    linux(sandbox, "mkdir -p site && echo served > site/page")
    web = sandbox.commands.run("python3 -m http.server -b 127.0.0.1 -d site 8000", background=True, timeout=0)

    def fetch():
        return httpx.get(
            tier.server.url + "/page", headers={"Host": sandbox.get_host(8000)}, trust_env=False, timeout=60
        )

    eventually(lambda: fetch().text == "served\n", "the guest's server", 120)
    web.kill()


def test_clock_and_randomness(tier):
    """A right clock, and randomness of its own"""
    drawn = set()
    for sandbox in tier.shared, tier.create():
        drawn.add(cell(sandbox, "Math.random()", language="js", timeout=300).text)
        before = time.time()
        assert before - 1 < float(cell(sandbox, "Date.now() / 1000", language="js").text) < time.time() + 1
    assert len(drawn) == 2
