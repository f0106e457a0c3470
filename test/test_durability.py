"""What is saved outlives crashes, upgrades, a full disk and a lost cache, and damage is never restored."""

import fcntl
import os
import random
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import httpx
import pytest
from e2b import SandboxException, SandboxState
from harness import CAISSON, Server, eventually, shell
from harness.host import cache_dir, processes_naming
from harness.state import boot_id

FLAGS = ["--pool", "0"]


def leave_state(sandbox, note="written"):
    """Returns the ID of the boot, which stays for as long as the sandbox has its memory."""
    sandbox.files.write("note", note)
    return boot_id(sandbox)


def notice(server, sandbox):
    return server.http("GET", f"/sandboxes/{sandbox.sandbox_id}").json().get("caissonNotice", "")


def test_damage_is_found_and_harms_no_other_sandbox(start_server):
    server = start_server()
    sound, damaged = server.create(template="base"), server.create(template="base")
    boots = [leave_state(sandbox) for sandbox in (sound, damaged)]
    sound.pause()
    before = set(server.data.glob("snapshots/*/*"))
    damaged.pause()
    added = set(server.data.glob("snapshots/*/*")) - before
    assert {path.parent.name for path in added} == {"manifests", "packs"}
    for path in added:
        whole = path.read_bytes()
        middle = len(whole) // 2
        for broken in whole[:middle], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]:
            path.write_bytes(broken)
            with pytest.raises(SandboxException, match="snapshot is damaged"):
                damaged.connect()
            assert damaged.get_info().state == SandboxState.PAUSED
            assert server.machines() == []
        path.write_bytes(whole)
    assert [boot_id(sandbox.connect()) for sandbox in (sound, damaged)] == boots


def test_a_machine_that_is_lost_unsaved_falls_back_to_its_last_pause_and_says_so(start_server):
    server = start_server()
    resumed, never_paused = server.create(template="base"), server.create(template="base")
    leave_state(resumed, "before the pause")
    resumed.pause()
    resumed.connect().files.write("note", "after it")
    machines = server.machines()
    server.kill()
    eventually(lambda: all(machine.is_frozen() for machine in machines), "the watchdog")
    for machine in machines:
        os.kill(machine.pid, signal.SIGKILL)

    server.start()
    assert server.describe(never_paused.sandbox_id)["cause"] == "lost"
    assert resumed.get_info().state == SandboxState.PAUSED
    assert "last resumed with" in notice(server, resumed)
    assert resumed.connect().files.read("note") == "before the pause"


def test_a_deadline_that_passes_with_no_server_pauses_a_sandbox_that_asked_for_that(start_server):
    server = start_server()
    sandbox = server.create(template="base", lifecycle={"on_timeout": "pause"})
    boot = leave_state(sandbox)
    sandbox.set_timeout(2)
    server.kill()
    time.sleep(2.5)
    server.start()
    assert sandbox.get_info().state == SandboxState.PAUSED
    assert boot_id(sandbox.connect()) == boot


@pytest.mark.slow
def test_b6_an_upgrade_keeps_memory_until_the_old_runtime_is_refused(tmp_path, own_cache):
    installed = tmp_path / "bin"
    shutil.copytree(CAISSON.parent, installed)
    server = Server(tmp_path, flags=FLAGS, env={"CAISSON_CACHE": str(own_cache)})
    server.cli.program = [installed / "caisson"]
    with server:
        running, paused = (
            server.create(template="base"),
            server.create(template="base", envs={"COLOUR": "teal"}),
        )
        paused.commands.run(
            "sudo rm -r /usr/share/doc && sudo mkdir /usr/share/doc && sudo rm /etc/issue && ln -s note link"
            " && head -c 3M /dev/urandom > data && truncate -s 9M data && ln data twin && chmod 751 data"
        )
        boots = [leave_state(sandbox) for sandbox in (running, paused)]
        survey = "ls /usr/share/doc /etc/issue; sha256sum data link; stat -c '%a %U %h %y' twin; echo $COLOUR"
        files = shell(paused, survey).stdout
        paused.pause()
        doctor = server.cli("doctor", env=server.env).stdout
        old = re.search(r"sha256:[0-9a-f]{64}", doctor)[0]

        server.kill()
        version = re.search(r"gVisor (v\S+),", doctor)[1].encode()
        later = version.replace(b"-20", b"-21", 1)
        for program in "runsc", "caisson-runsc", "gvisor-bin/gvisor_sentry":
            (installed / "new").write_bytes((installed / program).read_bytes().replace(version, later))
            (installed / "new").chmod(0o755)
            (installed / "new").replace(installed / program)
        server.start()
        assert [boot_id(sandbox.connect()) for sandbox in (running, paused)] == boots
        sentry = Path(f"/proc/{server.machine_of(running.sandbox_id).pid}/exe").read_bytes()
        assert version in sentry and later not in sentry

        paused.pause()
        server.policy = f"version: 1\nruntimes: {{refuse: ['{old}']}}\n"
        server.restart()
        for sandbox, boot in zip((running, paused), boots, strict=True):
            assert boot_id(sandbox.connect()) != boot
            assert sandbox.files.read("note") == "written"
            assert "runtimes.refuse" in notice(server, sandbox)
        assert shell(paused, survey).stdout == files
        boot = boot_id(paused)
        paused.pause()
        assert boot_id(paused.connect()) == boot
    shutil.rmtree(installed)

    (tmp_path / "refusing.yaml").write_text(server.policy)
    server.cli.program = [CAISSON]
    refused = server.cli("run", "--policy", tmp_path / "refusing.yaml", "--", "true")
    assert refused.returncode == 125 and "runtimes.refuse" in refused.stderr


def test_a_paused_sandbox_needs_nothing_of_the_cache(tmp_path, own_cache):
    with Server(tmp_path, flags=FLAGS, env={"CAISSON_CACHE": str(own_cache)}) as server:
        sandbox = server.create(template="base")
        boot = leave_state(sandbox)
        sandbox.pause()
        shutil.rmtree(own_cache)
        assert boot_id(sandbox.connect()) == boot
        server.env = None  # another cache, in another place
        server.restart()
        assert boot_id(sandbox) == boot


@pytest.mark.skipif(os.geteuid() != 0 and not os.getenv("CI"), reason="only root can mount a small disk")
@pytest.mark.parametrize("full", ["data", "cache"])
def test_a_full_disk_leaves_the_sandbox_as_it_was(tmp_path, full):
    server = Server(tmp_path, flags=FLAGS)
    # The server's mounts are its own, so they go with it.
    server.cli.program = ["unshare", "--mount", "--propagation=private", CAISSON]
    with server:
        sandbox = server.create(template="base", lifecycle={"on_timeout": "pause"})
        boot = leave_state(sandbox)
        staging = cache_dir() / "scratch" / f"node-{server.node_dir.name}"
        small = server.data / "snapshots" / "packs" if full == "data" else staging
        small.mkdir(exist_ok=True)
        # Or another server would take the folder under the mount for an orphan.
        fcntl.flock(held := os.open(small, os.O_RDONLY), fcntl.LOCK_EX)
        mount = ["nsenter", "--mount", f"--target={server.process.pid}", "mount"]
        subprocess.run([*mount, "-t", "tmpfs", "-o", "size=64k", "small", small], check=True)

        for operation in "pause", "snapshots":
            refused = server.http("POST", f"/sandboxes/{sandbox.sandbox_id}/{operation}")
            assert refused.status_code == 507 and "disk is full" in refused.json()["message"]
            assert boot_id(sandbox) == boot
        machine = server.machine_of(sandbox.sandbox_id)
        sandbox.set_timeout(0)
        eventually(lambda: "so it is frozen" in server.log(), "the deadline")
        eventually(machine.is_frozen, "the freeze")
        with pytest.raises(SandboxException, match="could not be paused"):
            boot_id(sandbox)

        subprocess.run([*mount, "-o", "remount,size=200m", small], check=True)
        sandbox.pause()
        assert boot_id(sandbox.connect()) == boot
    os.close(held)


class Churn(threading.Thread):
    """Creates, writes, pauses, resumes and forks until the server dies, and notes what it was promised."""

    def __init__(self, server, seed):
        super().__init__()
        self.server, self.random = server, random.Random(seed)
        # By sandbox: its token, the states that it may be in, and the files that it must have.
        self.tokens, self.states, self.files = {}, {}, {}
        self.failure, self.written = None, 0

    def call(self, path, **body):
        return self.server.http("POST", path, json=body).raise_for_status()

    def inside(self, method, sandbox_id, name, **request):
        headers = {"E2b-Sandbox-Id": sandbox_id, "X-Access-Token": self.tokens[sandbox_id]}
        return self.server.http(method, f"/files?path={name}", headers=headers, **request).raise_for_status()

    def note(self, sandbox, files):
        self.tokens[sandbox["sandboxID"]] = sandbox["envdAccessToken"]
        self.states[sandbox["sandboxID"]], self.files[sandbox["sandboxID"]] = {"running"}, list(files)

    def change(self, sandbox_id, operation, state):
        self.states[sandbox_id].add(state)
        self.call(f"/sandboxes/{sandbox_id}/{operation}")
        self.states[sandbox_id] = {state}

    def step(self):
        sandbox_id = self.random.choice([*sorted(self.states), None])
        if sandbox_id is None:
            self.note(self.call("/v2/sandboxes", templateID="base").json(), [])
        elif self.states[sandbox_id] == {"paused"}:
            self.change(sandbox_id, "connect", "running")
        else:
            self.written += 1
            name = f"/dev/shm/{self.written}" if self.written % 2 else f"/tmp/{self.written}"
            self.inside("POST", sandbox_id, name, content=name)
            self.files[sandbox_id].append(name)
            if self.random.random() < 0.6:
                self.change(sandbox_id, "pause", "paused")
            else:
                (result,) = self.call(f"/sandboxes/{sandbox_id}/fork").json()
                self.note(result["sandbox"], self.files[sandbox_id])

    def run(self):
        try:
            while True:
                self.step()
        except httpx.TransportError:
            pass
        except Exception as failure:
            self.failure = failure

    def verify(self):
        assert self.failure is None
        for sandbox_id, states in self.states.items():
            record = self.server.describe(sandbox_id)
            assert record["state"] in states and "notice" not in record, record
            self.change(sandbox_id, "connect", "running")
            for name in self.files[sandbox_id]:
                assert self.inside("GET", sandbox_id, name).text == name


@pytest.mark.slow
def test_killing_the_server_at_random_points_loses_and_leaks_nothing(start_server):
    seed, rounds = int(os.getenv("CRASH_SEED", "1")), int(os.getenv("CRASH_ROUNDS", "6"))
    print("CRASH_SEED", seed)
    server, chance = start_server(), random.Random(seed)
    node_dir, seen, promises = server.node_dir, set(), 0
    for _ in range(rounds):
        workers = [Churn(server, chance.random()) for _ in range(2)]
        for worker in workers:
            worker.step()
            worker.start()
        time.sleep(chance.uniform(0, 1.5))
        server.kill()
        seen |= {folder.name for folder in node_dir.iterdir()}
        for worker in workers:
            worker.join()
        server.start()
        for worker in workers:
            worker.verify()
            promises += sum(map(len, worker.files.values()))
        # One that was made and never acknowledged is at least listed.
        assert {machine.sandbox_id for machine in server.machines()} <= set(server.sandbox_ids())
        server.kill_sandboxes()
        assert list(node_dir.iterdir()) == []
    assert promises > 0

    assert list(server.data.glob("snapshots/[mp]*/*")) == []
    server.stop()
    assert list(server.data.glob("snapshots/*/*")) == []
    assert not (cache_dir() / "scratch" / f"node-{node_dir.name}").exists()
    eventually(lambda: not node_dir.exists() and not processes_naming(str(node_dir)), "the watchdog to leave")
    cgroups = {path.name for path in Path("/sys/fs/cgroup").rglob("caisson-*")}
    assert cgroups.isdisjoint(f"caisson-{name}" for name in seen)
