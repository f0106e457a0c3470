"""Sandboxes on cgroup v2, started from a login session of root and of an ordinary user."""

import json
import signal
import subprocess
import time
from pathlib import Path

from host import process_status
from lab import CAISSON, cgroup_of, sh, wait_for

# Slowly enough for an emulated server to watch it.
EAT_MEMORY = "perl -e 'while (1) { push @kept, q(x) x 2**20; select undef, undef, undef, 0.02 }'"


def test_doctor_is_content_from_a_session_that_has_no_delegation(account):
    doctor = account.shell(f"cat /proc/self/cgroup >&2; {CAISSON} doctor --json")
    assert "/session-" in doctor.stderr
    found = {finding["subject"]: finding for finding in json.loads(doctor.stdout)}
    for subject in "cpu limit", "memory limit", "processes limit", "watchdog", "AppArmor", "sandbox":
        assert found[subject]["verdict"] == "ok", found[subject]
    assert "cgroup v2" in found["memory limit"]["detail"]
    assert found["memory limit"]["detail"].endswith(".scope")
    assert found["AppArmor"]["detail"].endswith("-kernel (enforce)")
    assert doctor.returncode == 0


def test_arguments_input_and_status_survive_entering_a_scope(account):
    words = ["$HOME", "${HOME}", "$$", "%h", "", "a b\nc"]
    script = 'printf "[%s]" "$@"; cat; exit 7'
    ran = account.caisson("run", "--profile=standard", "--", "sh", "-c", script, "sh", *words, input="in")
    assert (ran.returncode, ran.stdout) == (7, "".join(f"[{word}]" for word in words) + "in"), ran.stderr


def test_cpu_is_capped_and_the_runtime_is_confined(server):
    wait_for(lambda: server.http("GET", "/caisson/v1/status")["node"]["pooled"], "the pool")
    sandbox = server.create(cpus="0.25")
    assert sandbox.cgroup_file("cpu.max") == "25000 100000"
    assert sandbox.cgroup_file("cpu.idle") == "0"

    def used():
        return server.http("GET", f"/caisson/v1/sandboxes/{sandbox.id}/usage")["cpuNanoseconds"] / 1e9

    machine = sandbox.machine()
    for pid in machine.pids():
        if "gvisor_sentry" in str(Path(f"/proc/{pid}/exe").readlink()):
            assert Path(f"/proc/{pid}/attr/apparmor/current").read_text().endswith("-kernel (enforce)\n")
    status = process_status(machine.pid)
    assert (int(status["CapEff"], 16), status["Seccomp"]) == (0, "2")
    assert status["Uid"].split()[0] == str(server.account.uid or 65534)
    assert "-kernel" in Path(f"/proc/{machine.pid}/attr/apparmor/current").read_text()

    sandbox.run("setsid -f sh -c 'while :; do :; done' >/dev/null 2>&1")
    began, before = time.monotonic(), used()
    time.sleep(10)
    assert 0.05 < (used() - before) / (time.monotonic() - began) < 0.3
    server.kill_sandboxes()


def test_out_of_memory_ends_the_process_in_standard(server):
    sandbox = server.create(memory="128MiB")
    assert sandbox.cgroup_file("memory.max") == str(128 << 20)
    assert sandbox.cgroup_file("memory.swap.max") == "0"
    assert sandbox.run(EAT_MEMORY).returncode == 137
    assert sandbox.cgroup_file("memory.swap.peak") == "0"
    assert sandbox.run("echo alive").stdout == "alive\n"
    server.kill_sandboxes()


def test_processes_are_capped_and_out_of_memory_ends_the_sandbox_in_strict(server):
    sandbox = server.create(profile="strict", memory="128MiB")
    assert sandbox.cgroup_file("pids.max").isdigit()
    forks = sandbox.run(
        "perl -e 'while (@all < 40 and defined($_ = fork)) { $_ or sleep; push @all, $_ } "
        "kill 9, @all; wait for @all; print 0 + @all'"
    )
    assert 0 < int(forks.stdout) < 16, forks.stderr

    assert sandbox.run(EAT_MEMORY).returncode == 137
    assert wait_for(lambda: sandbox.describe().get("cause"), "its end") == "memory"


def test_the_kernels_cap_ends_a_sandbox_that_the_server_is_too_late_for(server):
    sandbox = server.create()
    (sandbox.machine().cgroups["memory"] / "memory.max").write_text("1M")
    assert wait_for(lambda: sandbox.describe().get("cause"), "its end") == "memory"


def test_a_child_shares_the_cgroup_that_its_parent_has_claimed(server):
    """This is how caisson bench starts its servers and its one-shot runs."""
    leaf = cgroup_of(server.pid)
    assert leaf.name == "caisson-host"
    child = f"{CAISSON} run --profile=standard -- sh -c 'echo started; cat'"
    user = server.account.name
    home = Path(f"~{user}").expanduser()
    command = f"echo $$ >{leaf}/cgroup.procs; HOME={home} exec setpriv --reuid={user} --regid={user} "
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(f"{command} --clear-groups {child}", shell=True, text=True, **pipes) as run:
        assert run.stdout.readline() == "started\n"
        assert cgroup_of(run.pid) == leaf
        limits = [path.read_text().strip() for path in leaf.parent.glob("caisson-*/memory.max")]
        assert str(1 << 30) in limits
    assert run.returncode == 0


def test_the_watchdog_freezes_and_a_server_in_another_scope_takes_over(server):
    sandbox = server.create()
    sandbox.run("echo kept >note; setsid -f sleep 1000 >/dev/null 2>&1")
    machine, scope = sandbox.machine(), cgroup_of(server.pid).parent

    server.signal(signal.SIGKILL)
    wait_for(machine.is_frozen, "the watchdog")
    server.start()
    assert cgroup_of(server.pid).parent != scope
    assert sandbox.run("cat note; pgrep -c sleep").stdout == "kept\n1\n"
    assert sandbox.cgroup_file("memory.max") == str(1 << 30)
    wait_for(lambda: not scope.exists() and not machine.remains(), "the old scope to go")


def test_cleaning_tmp_does_not_harm_a_server(server):
    sh(f"echo 'e {server.account.nodes} - - - 0' | systemd-tmpfiles --clean -")
    assert (server.account.nodes / "empty").exists()
    server.kill_sandboxes()
