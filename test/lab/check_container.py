"""The container tier on cgroup v2, where the guest's jobs are in the machine's own tree."""

import signal

import pytest
from lab import Account, Server, wait_for

POLICY = """
version: 1
profiles:
  standard: {tier: container}
  strict: {tier: container, limits: {lifetime: 1h, processes: 16}}
"""
# Slowly enough for an emulated server to watch it.
EAT_MEMORY = "perl -e 'while (1) { push @kept, q(x) x 2**20; select undef, undef, undef, 0.02 }'"


@pytest.fixture(scope="module")
def server():
    account = Account("root")
    containers = Server(account)
    (containers.data / "policy.yaml").write_text(POLICY)
    with containers:
        yield containers
    wait_for(lambda: not account.leftovers(), "all that Caisson made to go")


def test_the_guest_has_jobs_and_cannot_write_its_limits(server):
    sandbox = server.create()
    ran = sandbox.run("cat /proc/self/cgroup /proc/1/cgroup; sudo id -u")
    assert ran.stdout.split()[1:] == ["0::/agent", "0"], ran.stderr
    assert ran.stdout.startswith("0::/jobs/")
    cgroup = sandbox.machine().cgroups["memory"]
    given = {path.name for path in cgroup.iterdir() if path.stat().st_uid != 0}
    assert given == {"cgroup.procs", "jobs"}
    server.kill_sandboxes()


def test_the_watch_and_the_kernel_each_end_only_the_process(server):
    sandbox = server.create(memory="128MiB")
    watched = sandbox.run(EAT_MEMORY)
    # Below the watch's threshold, so the kernel is first.
    (sandbox.machine().cgroups["memory"] / "memory.max").write_text("64M")
    capped = sandbox.run(EAT_MEMORY)
    for ran in watched, capped:
        assert ran.returncode == 137
        assert "memory" in ran.stderr
    assert "oom_kill 0" not in sandbox.cgroup_file("memory.events")
    assert sandbox.run("echo alive").stdout == "alive\n"
    server.kill_sandboxes()


def test_processes_are_capped_and_out_of_memory_ends_the_sandbox_in_strict(server):
    sandbox = server.create(profile="strict", memory="128MiB")
    forks = sandbox.run(
        "perl -e 'while (@all < 40 and defined($_ = fork)) { $_ or sleep; push @all, $_ } "
        "kill 9, @all; wait for @all; print 0 + @all; exit 1'"
    )
    assert 0 < int(forks.stdout) < 16, forks.stderr
    assert "processes" in forks.stderr

    (sandbox.machine().cgroups["memory"] / "memory.max").write_text("64M")
    assert sandbox.run(EAT_MEMORY).returncode == 137
    assert wait_for(lambda: sandbox.describe().get("cause"), "its end") == "memory"


def test_a_new_server_saves_the_files_of_a_frozen_machine(server):
    sandbox = server.create()
    sandbox.run("echo kept >note; setsid -f sleep 1000 >/dev/null 2>&1")
    machine = sandbox.machine()
    server.signal(signal.SIGKILL)
    wait_for(machine.is_frozen, "the watchdog")
    server.start()
    assert sandbox.run("cat note; pgrep -c sleep").stdout == "kept\n0\n"
    wait_for(lambda: not machine.remains(), "the old machine to go")
