"""Caisson as an ordinary user, and as root from a closed folder.

Run by root, the suite takes a user ID that has no account. Run by anyone else, it tests as that user.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import CAISSON, REPOSITORY, CommandLine, Server, cell, eventually, shell
from harness.templates import copy_templates

ROOT = os.geteuid() == 0
V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()
# Apart from any other run of the suite, and from the ranges of accounts and subordinate IDs.
UID = 1_900_000_000 + os.getpid() if ROOT else os.geteuid()
NODES = Path(f"/tmp/caisson-{UID}")
EAT_MEMORY = ["python3", "-c", "kept = [b'x' * 2**20 for _ in range(1024)]"]


def own_v1_cgroups():
    """Returns the folders of this process's cgroups, for the controllers that Caisson uses."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [
        Path("/sys/fs/cgroup", names, path.lstrip("/"))
        for _, names, path in lines
        if {"cpu", "cpuacct", "freezer", "memory", "pids"} & set(names.split(","))
    ]


def give(*paths):
    for path in paths if ROOT else ():
        os.chown(path, UID, UID)


class Launched(CommandLine):
    """Calls caisson through a script, which sets the user and the cgroups."""

    def __init__(self, data, script):
        super().__init__(data)
        self.script = script

    def __call__(self, *args, **options):
        return super().__call__(*args, executable=self.script, cwd="/", **options)

    def start(self, *args, **options):
        return super().start(*args, executable=self.script, cwd="/", **options)


class UserServer(Server):
    def __init__(self, cli, flags):
        super().__init__(cli.data.parent, flags=flags)
        self.cli = cli

    @property
    def node_dir(self):
        return NODES / super().node_dir.name


@contextlib.contextmanager
def apparmor_profiles(checkout):
    """Loads the profiles of a copy of bin/, where it could not make user namespaces without them."""
    restriction = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    if not (ROOT and restriction.exists()):
        yield
        return
    scripts = shutil.copytree(REPOSITORY / "scripts", checkout / "scripts")
    profiles = subprocess.check_output([scripts / "install-apparmor.sh", "--print"])
    subprocess.run(["apparmor_parser", "--add", "--skip-cache"], input=profiles, check=True)
    yield
    subprocess.run(["apparmor_parser", "--remove"], input=profiles, check=True)


@pytest.fixture(scope="module")
def home():
    """A folder that the user can enter. It is not in /tmp, which may be in memory."""
    with tempfile.TemporaryDirectory(prefix="caisson-test-", dir="/var/tmp") as name:
        folder = Path(name)
        if ROOT:
            shutil.copytree(CAISSON.parent, folder / "bin")
            copy_templates(folder / "cache")
            give(folder, folder / "bin", *folder.glob("bin/**/*"), folder / "cache", *folder.glob("cache/*"))
        with apparmor_profiles(folder):
            yield folder
    if ROOT:
        shutil.rmtree(NODES, ignore_errors=True)


@contextlib.contextmanager
def user(home, delegated):
    """Yields the command line of a user who has cgroups to write to, or has none."""
    folder = Path(tempfile.mkdtemp(dir=home))
    give(folder)
    command = ["env", str(home / "bin" / "caisson" if ROOT else CAISSON)]
    if ROOT:
        setpriv = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
        command = [*setpriv, "env", f"HOME={home}", f"CAISSON_CACHE={home / 'cache'}", *command]
    if V2 and not delegated:
        command.insert(-1, "PATH=/nonexistent")  # so that systemd cannot be asked
    elif V2 and ROOT:
        chown = f'chown -R {UID} "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)" && exec "$@"'
        (folder / "chown").write_text(chown)
        scope = ["systemd-run", "--quiet", "--scope", "--collect", "--property=Delegate=yes"]
        command = [*scope, "sh", str(folder / "chown"), *command]

    parents = [] if V2 else [own for own in own_v1_cgroups() if os.access(own, os.W_OK)]
    cgroups = [parent / f"caisson-test-{folder.name}" for parent in parents]
    script = folder / "caisson"
    joins = "".join(f"echo $$ >{shlex.quote(str(cgroup))}/cgroup.procs\n" for cgroup in cgroups)
    script.write_text(f'#!/bin/sh -e\n{joins}exec {shlex.join(command)} "$@"\n')
    script.chmod(0o755)

    with contextlib.ExitStack() as made:
        for cgroup in cgroups:
            cgroup.mkdir(0o755 if delegated else 0o555)
            made.callback(remove_cgroup, cgroup)
            if delegated:
                give(cgroup)
        yield Launched(folder / "data", script)


def remove_cgroup(cgroup):
    """Fails if Caisson has left a process or a cgroup in it."""
    eventually(lambda: not (cgroup / "tasks").read_text(), f"{cgroup} to empty")
    cgroup.rmdir()


@pytest.fixture
def bare(home, monkeypatch):
    monkeypatch.delenv("CAISSON_WAIVE", raising=False)
    with user(home, delegated=False) as cli:
        yield cli


@pytest.fixture
def delegated(home):
    with user(home, delegated=True) as cli:
        yield cli


def verdicts(doctor):
    return {finding["subject"]: finding["verdict"] for finding in json.loads(doctor.stdout)}


def test_without_cgroups_it_refuses_and_says_how_to_go_on(bare):
    refused = bare("run", "--", "echo", "ran")
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "--waive=cpu,memory,processes" in refused.stderr

    partly = bare("run", "--waive=cpu", "--", "echo", "ran")
    assert partly.returncode == 125
    assert "--waive=memory,processes" in partly.stderr

    server = bare("serve", "--listen=127.0.0.1:0")
    assert server.returncode == 1
    assert "cannot enforce" in server.stderr


def test_without_cgroups_doctor_fails_only_the_limits(bare):
    doctor = bare("doctor", "--json")
    failed = {subject for subject, verdict in verdicts(doctor).items() if verdict == "FAIL"}
    assert (doctor.returncode, failed) == (1, {"cpu limit", "memory limit", "processes limit"})
    assert bare("doctor", "--waive=all").returncode == 0


@pytest.mark.parametrize(("flags", "env"), [(["--waive=all"], {}), ([], {"CAISSON_WAIVE": "all"})])
def test_with_a_waiver_it_runs(bare, flags, env):
    ran = bare("run", *flags, "--", "sh", "-c", "cat; exit 3", input="hello", env=env)
    assert (ran.returncode, ran.stdout) == (3, "hello"), ran.stderr


def test_without_a_freezer_a_dead_servers_sandboxes_are_killed(bare):
    with UserServer(bare, ["--pool=0", "--waive=all"]) as server:
        assert "waived" in server.log()
        sandbox = server.create(template="base")
        assert shell(sandbox, "sudo id -u").stdout == "0\n"
        machine = server.machine_of(sandbox.sandbox_id)
        server.kill()
        eventually(lambda: not machine.remains(), "the watchdog to end the sandbox")


def test_with_cgroups_doctor_is_content(delegated):
    doctor = delegated("doctor", "--json")
    found = verdicts(doctor)
    for subject in "cpu limit", "memory limit", "processes limit", "watchdog", "sandbox":
        assert found[subject] == "ok", doctor.stdout


def test_with_cgroups_memory_is_limited(delegated):
    ran = delegated("run", "--memory=128MiB", "--", *EAT_MEMORY)
    assert ran.returncode == 137, ran.stderr


def test_the_wasm_tier_runs_with_cgroups_and_without(delegated, bare):
    script = ["--tier", "wasm", "--lang", "js", "-c", "console.log(6 * 7)"]
    assert bare("run", *script, env={"CAISSON_WAIVE": "all"}).stdout == "42\n"
    assert delegated("run", *script).stdout == "42\n"


@pytest.mark.slow
def test_with_cgroups_a_server_limits_its_sandboxes_and_is_taken_over(delegated):
    with UserServer(delegated, ["--pool=1"]) as server:
        sandbox = server.create(metadata={"caisson.cpus": "0.5"})
        assert server.load()["poolHits"] == 1
        cell(sandbox, "import pandas; kept = pandas.Series([20, 22])")

        machine = server.machine_of(sandbox.sandbox_id)
        assert Path(f"/proc/{machine.pid}/status").read_text().count(f"Uid:\t{UID}\t") == 1
        assert machine.cgroup_file("pids", "pids.max", "pids.max").read_text().strip().isdigit()
        began, before = time.monotonic(), server.usage(sandbox.sandbox_id)["cpuNanoseconds"]
        shell(sandbox, "timeout 1 sh -c 'while :; do :; done'")
        used = server.usage(sandbox.sandbox_id)["cpuNanoseconds"] - before
        assert used / 1e9 < 0.7 * (time.monotonic() - began)

        server.kill()
        eventually(machine.is_frozen, "the watchdog to freeze the sandbox")
        server.start()
        assert cell(sandbox, "int(kept.sum())").text == "42"
        assert not machine.remains()


def test_it_runs_from_a_closed_folder_with_a_closed_umask(home):
    """As root, gVisor runs as nobody, who can walk to neither the programs nor the cache."""
    closed = Path(tempfile.mkdtemp(dir=home))
    # Only the checkout's own bin/ may make a user namespace where AppArmor restricts them.
    program = shutil.copytree(CAISSON.parent, closed / "bin") / "caisson" if ROOT else CAISSON
    copy_templates(closed / "cache")
    cli = Launched(closed / "data", program)
    ran = cli("run", "--", "echo", "ran", env={"CAISSON_CACHE": str(closed / "cache")}, umask=0o077)
    assert (ran.returncode, ran.stdout) == (0, "ran\n"), ran.stderr
