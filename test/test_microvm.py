"""What is peculiar to microVMs, under emulation. The conformance suite has the rest."""

import os
from pathlib import Path

import pytest
from e2b import SandboxException
from harness import Server, eventually
from harness.guest import linux
from harness.upstream import Upstream

POLICY = """
version: 1
tiers:
  microvm: {{emulate: true}}
network: {{proxy: none, hosts: {{allowed.test: 127.0.0.1}}}}
profiles:
  standard:
    limits: {{memory: 256MiB, disk: 256MiB}}
    egress:
      allow: [{{host: allowed.test, ports: [{port}], private: true}}]
  strict:
    limits: {{memory: 128MiB, lifetime: 1h}}
"""
PATIENT = {"timeout": 3000, "request_timeout": 600}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    flags = ["--pool", "0", "--queue-timeout", "10m"]
    with (
        Upstream() as web,
        Server(tmp_path_factory.mktemp("vm"), POLICY.format(port=web.port), flags) as server,
    ):
        server.web = web
        yield server


def create(server, profile="standard"):
    metadata = {"caisson.tier": "microvm", "caisson.profile": profile}
    return server.create(template="base", metadata=metadata, **PATIENT)


def test_the_monitor_can_write_only_to_its_own_disk(host):
    with create(host) as sandbox:
        process = Path(f"/proc/{host.machine_of(sandbox.sandbox_id).pid}")
        modes = {
            os.readlink(fd): fd.lstat().st_mode & 0o200 for fd in (process / "fd").iterdir() if fd.is_file()
        }
        assert [name for name, writable in modes.items() if writable] == ["/disk (deleted)"]
        assert "/memory" in modes
        assert not (process / "root" / host.data.relative_to("/")).exists()


def test_files_are_not_memory_and_outlive_a_pause_to_disk(host):
    with create(host) as sandbox:
        assert linux(sandbox, "head -c 160M /dev/zero >large && echo last >>large").exit_code == 0
        sandbox.pause(keep_memory=False, request_timeout=600)
        assert linux(sandbox.connect(**PATIENT), "tail -c 5 large").stdout == "last\n"


def test_a_fork_loses_none_of_the_original_s_output_and_resets_the_copy_s_connections(host):
    with create(host) as original:
        reader = f"exec 3<>/dev/tcp/allowed.test/{host.web.port}; >open; read <&3; >ended"
        original.commands.run(reader, background=True, timeout=0)
        eventually(lambda: original.files.exists("open"), "the connection")
        counting = "i=0; while [ ! -e stop ]; do echo $((i++)); done; echo $i >&2"
        counter = original.commands.run(counting, background=True, timeout=0)
        (copy,) = original.fork(count=1, **PATIENT)
        with copy:
            for sandbox in original, copy:
                sandbox.files.write("stop", "")
            eventually(lambda: copy.files.exists("ended"), "the copy's connection to be reset")
        counted = counter.wait()
        assert counted.stdout.split() == [str(i) for i in range(int(counted.stderr))]


def test_running_out_of_memory_ends_a_strict_sandbox(host):
    with create(host, "strict") as sandbox:
        sandbox.commands.run("sleep 1; tail /dev/zero", background=True, timeout=0)
        assert host.await_end(sandbox.sandbox_id)["cause"] == "memory"


def test_a_missing_monitor_is_an_error_that_names_its_setting(start_server):
    server = start_server("version: 1\ntiers: {microvm: {emulate: true, qemu: /absent/qemu}}")
    with pytest.raises(SandboxException, match=r"set tiers\.microvm\.qemu") as refusal:
        create(server)
    assert "/absent" not in str(refusal.value)
