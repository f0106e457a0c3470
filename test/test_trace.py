"""What gVisor's kernel tells of a guest's system calls."""

import json
import signal

import pytest
from e2b import SandboxException
from harness import Server, cell, eventually, shell
from harness.volumes import volumes_on

POLICY = """
version: 1
profiles:
  everything: {trace: all, tiers: [wasm]}
  untraced: {trace: off}
  drowsy: {hibernate_after: 300ms}
"""

CALLS = """
import ctypes, os
libc = ctypes.CDLL(None)
libc.prctl(15, b"odd\\xffname")
how = (ctypes.c_uint64 * 3)(os.O_WRONLY | os.O_CREAT, 0o600, 0)
libc.syscall(437, os.open("/var", os.O_RDONLY), b"tmp/by-openat2\\xfe", how, ctypes.c_size_t(24))
libc.mount(b"none", b"/mnt", b"tmpfs", 0, None)
libc.syscall(430, b"proc", 0)
libc.setns(-1, 0)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), POLICY, ["--pool", "1"]) as traced:
        yield traced


def traced(server, sandbox, action, **wanted):
    """Returns the details of the events of an action that have those details."""
    events = server.events(getattr(sandbox, "sandbox_id", sandbox))
    found = [event["details"] for event in events if event["action"] == f"trace.{action}"]
    return [details for details in found if all(details.get(key) == value for key, value in wanted.items())]


def assert_traces(server, sandbox, name):
    sandbox.commands.run(f"echo > /tmp/{name}")
    assert traced(server, sandbox, "open", path=f"/tmp/{name}")


def test_e1_programs_writes_connections_and_mounts_are_in_the_log_before_the_result(server, base):
    shell(
        base,
        "cd /tmp; echo > a; mv a b; ln -s /etc e; sudo touch e/new; echo > /etc/passwd; ./b; rm b;"
        " cat /etc/hosts > /dev/null; curl -s 127.0.0.1:1;"
        " mount -t tmpfs x /mnt; mount --bind /tmp /mnt; echo > /dev/stderr",
        envs={"QUIET": "not-for-the-log"},
    )
    opened = [(event["path"], event.get("error")) for event in traced(server, base, "open")]
    assert opened == [("/tmp/a", None), ("/etc/new", None), ("/etc/passwd", "EACCES")]
    assert traced(server, base, "exec", path="/usr/bin/touch", argv=["touch", "e/new"], uid=0, cwd="/tmp")
    assert traced(server, base, "exec", path="/tmp/b", error="EACCES")
    assert traced(server, base, "change", op="rename", path="/tmp/b", **{"from": "/tmp/a"})
    assert traced(server, base, "change", op="remove", path="/tmp/b")
    assert traced(server, base, "connect", address="127.0.0.1:1", process="curl")
    assert len({event["pid"] for event in traced(server, base, "mount", error="EPERM", uid=1000)}) == 2
    assert not traced(server, base, "syscall")

    events = server.events(base.sandbox_id)
    assert {event["source"] for event in events if event["action"].startswith("trace.")} == {"kernel"}
    actions = [event["action"] for event in events]
    assert not any(action.startswith("trace.") for action in actions[actions.index("command.end") :])
    assert "not-for-the-log" not in server.audit_log()


def test_odd_names_long_arguments_and_newer_calls_are_seen_too(server, base):
    base.files.write("calls.py", CALLS)
    shell(base, "python3 calls.py; /bin/true $(seq 100000)")
    assert traced(server, base, "open", path="/var/tmp/by-openat2?", process="odd?name")
    assert traced(server, base, "mount", call="mount", path="/mnt", type="tmpfs", error="EPERM")
    assert traced(server, base, "mount", call="fsopen", type="proc", error="EPERM")
    assert traced(server, base, "syscall", call="setns", watched=True)
    assert traced(server, base, "exec", path="/usr/bin/true", cut=True)


def test_the_agents_work_is_marked_and_its_warm_up_left_out(server, sandbox):
    assert cell(sandbox, "1 + 1").text == "2"
    assert not [event for event in server.events(sandbox.sandbox_id) if event["action"].startswith("trace.")]
    shell(sandbox, "ln -s /etc/planted note; exec -a caisson-guest bash -c 'echo > /tmp/own'")
    sandbox.files.write("note", "through the link")
    sandbox.kill()
    assert traced(server, sandbox, "open", path="/etc/planted", agent=True)
    assert traced(server, sandbox, "open", path="/tmp/own", agent=None)


def test_a_flood_is_counted_and_hides_nothing_else(server, base):
    flood = "for i in $(seq 5000); do : > f$i; done"
    shell(base, f"mkdir many; cd many; {flood}; mount -t tmpfs x /mnt; sudo touch /etc/late; : > ~/.late")
    singly = [event for event in traced(server, base, "open") if "/many/" in event["path"]]
    counted = sum(event["groups"]["/home/user/many"] for event in traced(server, base, "summary", of="open"))
    assert len(singly) < 200 and len(singly) + counted == 5000
    assert traced(server, base, "mount") and traced(server, base, "open", path="/etc/late")
    assert traced(server, base, "open", path="/home/user/.late")


def test_a_write_that_is_only_counted_still_raises_its_alert(server, base):
    code = "import os; os.makedirs('.ssh'); [open(f'.ssh/{i}', 'w') for i in range(500)]"
    base.commands.run(f"""python3 -c "{code}; open('.ssh/authorized_' + 'keys', 'w')" """)
    alerts = [
        event["details"] for event in server.events(base.sandbox_id) if event["action"] == "alert.raised"
    ]
    assert "/home/user/.ssh/authorized_keys" in [alert["subject"] for alert in alerts]


def test_what_a_background_process_did_comes_before_the_end(server, base):
    base.commands.run("(for i in $(seq 500); do : > /tmp/f$i; done; : > done) > /dev/null 2>&1 &")
    eventually(lambda: base.files.exists("done"), "the process")
    base.kill()
    counted = sum(event["count"] for event in traced(server, base, "summary"))
    assert len(traced(server, base, "open")) + counted == 501
    assert server.events(base.sandbox_id)[-1]["action"] == "sandbox.end"


def test_events_that_the_server_does_not_read_are_counted(server):
    with volumes_on(server) as volumes:
        sandbox = volumes.mount(volumes.create())
        sandbox.commands.run("touch /data/ready")
        (folder,) = (found.parent for found in server.data.rglob("ready"))
        loop = "for i in $(seq 3000); do : > /tmp/f$i; done"
        wait = "until [ -e /data/go ]; do read -t 0.05; done"
        command = sandbox.commands.run(f"{wait}; {loop}; : > /data/done", background=True, stdin=True)
        server.process.send_signal(signal.SIGSTOP)
        try:
            (folder / "go").touch()
            eventually((folder / "done").exists, "the guest to go on without the server")
        finally:
            server.process.send_signal(signal.SIGCONT)
        command.wait()
        sandbox.commands.run("true")
        dropped = sum(event["count"] for event in traced(server, sandbox, "dropped", reason="kernel"))
        counted = sum(event["count"] for event in traced(server, sandbox, "summary"))
        assert dropped > 0 and len(traced(server, sandbox, "open", agent=None)) + counted + dropped == 3002


def test_tracing_outlasts_pauses_forks_and_hibernation(server, new_sandbox):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": "drowsy"})
    eventually(lambda: server.describe(sandbox.sandbox_id).get("hibernating"), "it to hibernate", 60)
    assert_traces(server, sandbox, "woken")
    sandbox.pause()
    assert_traces(server, sandbox.connect(), "resumed")
    (fork,) = sandbox.fork()
    with fork:
        assert_traces(server, fork, "forked")
        assert not traced(server, sandbox, "open", path="/tmp/forked")
    assert not traced(server, sandbox, "dropped")


def test_a_boot_hides_nothing_that_the_guest_left_for_it(server, base):
    base.commands.run("echo ': > /tmp/at-login' >> ~/.profile")
    base.pause(keep_memory=False)
    base.connect()
    assert traced(server, base, "exec", argv=["/bin/bash", "-l", "-c", "true"], startup=True)
    assert traced(server, base, "open", path="/tmp/at-login", startup=None)
    assert not traced(server, base, "mount")


def test_a_sandbox_with_a_volume(server):
    with volumes_on(server) as volumes:
        sandbox = volumes.mount(volumes.create())
        sandbox.commands.run("echo > /data/a; mv /data/a /data/b")
        assert traced(server, sandbox, "change", path="/data/b") and not traced(server, sandbox, "mount")
        sandbox.pause()
        assert_traces(server, sandbox.connect(), "resumed")


def test_a_takeover_says_that_it_left_a_gap(start_server):
    server = start_server()
    sandbox = server.create(template="base")
    server.kill()
    server.start()
    assert_traces(server, sandbox, "taken-over")
    sandbox.pause()
    sandbox.connect()
    assert traced(server, sandbox, "dropped") == [{"reason": "takeover"}]


def test_a_profile_asks_for_all_calls_or_none(server, new_sandbox):
    everything, untraced = (
        new_sandbox(template="base", metadata={"caisson.profile": name})
        for name in ("everything", "untraced")
    )
    for sandbox in everything, untraced:
        shell(sandbox, "python3 -c 'import os; [os.getppid() for _ in range(5000)]; os.sync()'; : > a")
    assert traced(server, everything, "syscall", call="sync", process="python3", watched=None)
    counted = sum(event["groups"].get("getppid", 0) for event in traced(server, everything, "summary"))
    assert 5000 <= counted + len(traced(server, everything, "syscall", call="getppid")) < 5010
    assert traced(server, everything, "open", path="/home/user/a")
    assert "trace." not in json.dumps(server.events(untraced.sandbox_id))
    with pytest.raises(SandboxException, match="tier wasm cannot trace system calls"):
        new_sandbox(metadata={"caisson.profile": "everything", "caisson.tier": "wasm"})
