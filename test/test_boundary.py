"""What a guest is kept from: the controls on the boundary, files, secrets and errors.

A guest's connections are aimed only at its own gateway, at these tests' own listeners, and at
names and addresses that are reserved for tests.
"""

import json
import os
import platform
import secrets
import socket
import subprocess
from pathlib import Path

import pytest
from e2b import FileNotFoundException, SandboxException
from harness import eventually, shell
from harness.host import mounts_of, process_status

GATEWAY = "10.200.0.1"
NO_CAPABILITIES = "0000000000000000"


@pytest.fixture
def strict(new_sandbox):
    return new_sandbox(template="base", metadata={"caisson.profile": "strict"})


@pytest.fixture
def host_file(tmp_path):
    path = tmp_path / "of-the-host"
    path.write_text("the host's own")
    return path


def mounts(sandbox):
    """Returns the type and the options of what the guest sees at each mount point."""
    lines = map(str.split, sandbox.commands.run("cat /proc/mounts").stdout.splitlines())
    return {point: (kind, options.split(",")) for _, point, kind, options, *_ in lines}


def connect(sandbox, *targets):
    """Returns the outcome of a TCP connection from the guest to each target. Silence is a timeout."""
    probe = f"""
import json, socket
def attempt(target):
    try:
        socket.create_connection(target, timeout=10).close()
        return "connected"
    except OSError as error:
        return type(error).__name__
print(json.dumps([attempt(target) for target in {targets!r}]))
"""
    sandbox.files.write("probe.py", probe)
    return json.loads(sandbox.commands.run("python3 probe.py", user="root", cwd="/home/user").stdout)


def test_b1_the_guest_has_a_kernel_of_its_own(server, base):
    assert "gVisor" in base.commands.run("dmesg").stdout
    assert base.commands.run("uname -v").stdout.strip() != platform.version()
    assert (
        base.files.read("/proc/sys/kernel/random/boot_id")
        != Path("/proc/sys/kernel/random/boot_id").read_text()
    )
    with pytest.raises(SandboxException, match="does not let callers pick the tier container"):
        server.create(template="base", metadata={"caisson.tier": "container"})


def test_b2_a_sandbox_is_never_handed_to_a_second_caller(server, new_sandbox):
    used = set()
    for turn in range(3):
        sandbox = new_sandbox(template="base", envs={f"TURN_{turn}": "1"})
        traces = shell(sandbox, "env | grep ^TURN_; ls /tmp/mark /dev/shm/mark; pgrep -x sleep").stdout
        assert traces == f"TURN_{turn}=1\n"
        sandbox.commands.run("touch /tmp/mark /dev/shm/mark; sleep 600 &")
        machine = server.machine_of(sandbox.sandbox_id)
        sandbox.kill()
        assert machine.remains() == []
        used.add(machine.folder)
    assert len(used) == 3


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_b3_the_runtime_is_unprivileged_on_the_host(server, new_sandbox, profile):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": profile})
    sandbox.commands.run("sleep 600 &")
    machine = server.machine_of(sandbox.sandbox_id)
    processes = {pid: status for pid in machine.pids() if (status := process_status(pid))}
    assert machine.pid in processes and len(processes) > 1
    for status in processes.values():
        assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split(), status
        assert (status["CapEff"], status["CapPrm"]) == (NO_CAPABILITIES, NO_CAPABILITIES), status
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1"), status


def test_b3_the_runtime_has_other_namespaces_an_empty_root_and_no_file_server(server, base):
    machine = server.machine_of(base.sandbox_id)
    for kind in "cgroup", "ipc", "mnt", "net", "pid", "user", "uts":
        assert os.readlink(f"/proc/{machine.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    mounted = mounts_of(machine.pid)
    assert [point for point in mounted if not point.startswith("/proc")] == ["/"]
    kind, options = mounted["/"]
    assert kind == "tmpfs" and "ro" in options
    eventually(lambda: not machine.file_servers(), "the file server to end")


def test_b3_a_boot_from_saved_files_keeps_no_file_server_either(server, base):
    base.pause(keep_memory=False)
    base.connect()
    machine = server.machine_of(base.sandbox_id)
    eventually(lambda: not machine.file_servers(), "the file server to end")


def test_b3_a_strict_guest_has_no_capabilities_and_gains_none(strict):
    status = dict(
        line.split(":\t") for line in strict.commands.run("grep ^Cap /proc/self/status").stdout.splitlines()
    )
    assert {status[name] for name in ("CapInh", "CapPrm", "CapEff", "CapBnd")} == {NO_CAPABILITIES}
    # The guest agent keeps CHOWN, DAC_OVERRIDE, KILL, SETGID and SETUID.
    assert strict.commands.run("grep ^CapPrm /proc/1/status").stdout.split()[1] == "00000000000000e3"
    assert shell(strict, "sudo -n id -u").exit_code != 0
    with pytest.raises(SandboxException, match="allows no root"):
        strict.commands.run("id -u", user="root")
    with pytest.raises(SandboxException, match="permission denied"):
        strict.files.read("/etc/shadow")


def test_b4_a_guest_cannot_reach_the_server_or_the_host(server, base):
    api_port = int(server.url.rpartition(":")[2])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ports = (api_port, listener.getsockname()[1])
        targets = [(host, port) for host in ("127.0.0.1", GATEWAY) for port in ports]
        assert connect(base, *targets) == ["ConnectionRefusedError"] * 4
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_b4_a_guest_cannot_reach_another_sandbox(new_sandbox):
    serving, other = new_sandbox(template="base"), new_sandbox(template="base")
    serving.commands.run("python3 -m http.server 8000", background=True)
    address = serving.commands.run("hostname -I").stdout.split()[0]
    eventually(lambda: connect(serving, (address, 8000)) == ["connected"], "the guest's server")
    targets = [(host, 8000) for host in (address, "127.0.0.1", GATEWAY)]
    assert connect(other, *targets) == ["ConnectionRefusedError"] * 3
    assert "http.server" not in other.commands.run("ps -e -o args=", user="root").stdout


def test_b4_a_guest_sees_no_process_of_the_host(base):
    with subprocess.Popen(["sleep", "600"]) as ours:
        try:
            seen = base.commands.run("exec ps -e -o comm=", user="root").stdout.split()
        finally:
            ours.kill()
    assert seen == ["caisson-guest", "ps"]


def test_connections_and_lookups_are_refused_rather_than_ignored(base):
    outcomes = connect(base, ("192.0.2.1", 443), (GATEWAY, 80), ("nowhere.invalid", 80))
    assert outcomes == ["ConnectionRefusedError", "ConnectionRefusedError", "gaierror"]
    # A name server that kept silent would give "Temporary failure".
    lookup = shell(base, "python3 -c 'import socket; socket.getaddrinfo(\"nowhere.invalid\", 80)'")
    assert "Name or service not known" in lookup.stderr


def test_b5_neither_a_guest_nor_an_agent_changes_policy_keys_or_the_audit_log(start_server):
    policy = "version: 1\nprofiles:\n  standard:\n    max: {memory: 1GiB}\n"
    server = start_server(policy)
    sandbox = server.create(template="base")
    log_file, log_before = server.data / "audit" / "events.jsonl", server.audit_log()
    for path in (server.policy_file, log_file, server.data / "keys" / "admin"):
        assert not sandbox.files.exists(str(path), user="root")
        sandbox.files.write(str(path), "overwritten", user="root")
    assert server.policy_file.read_text() == policy
    assert server.audit_log().startswith(log_before)

    for method, path in [("GET", "/keys"), ("POST", "/keys"), ("DELETE", "/keys/admin")]:
        answer = server.http(method, "/caisson/v1" + path, json={"name": "mine", "role": "admin"})
        assert answer.status_code == 403
    assert [event["action"] for event in server.events()].count("access.denied") == 3
    with pytest.raises(SandboxException, match=r"profiles\.standard\.max\.memory"):
        server.create(template="base", metadata={"caisson.memory": "2GiB"})


def test_f1_the_root_is_destroyed_with_the_sandbox(server, new_sandbox):
    first = new_sandbox(template="base")
    first.commands.run("echo changed > /etc/hostname; rm /usr/bin/git; touch /usr/mark", user="root")
    machine = server.machine_of(first.sandbox_id)
    opened = map(os.path.realpath, Path(f"/proc/{machine.pid}/fd").iterdir())
    layers = [path for path in opened if "runsc-filestore-" in path]
    assert layers and all(path.endswith(" (deleted)") for path in layers)
    first.kill()
    assert machine.remains() == []
    second = new_sandbox(template="base")
    assert second.files.read("/etc/hostname") != "changed\n"
    assert second.files.exists("/usr/bin/git") and not second.files.exists("/usr/mark")


def test_f2_no_host_directory_is_mounted(base):
    own = {"overlay", "erofs", "proc", "sysfs", "tmpfs", "dev", "devtmpfs", "devpts", "mqueue"}
    assert {point: kind for point, (kind, _) in mounts(base).items() if kind not in own} == {}


def test_f2_inputs_are_read_only_copies(caisson, host_file):
    script = f"cat {host_file.name}; echo changed > {host_file.name} || chmod u+w {host_file.name} || exit 9"
    done = caisson("run", "--in", host_file, "--", "sh", "-c", script)
    assert (done.stdout, done.returncode) == ("the host's own", 9)
    by_root = f"echo changed > {host_file.name}"
    done = caisson("run", "--profile", "standard", "--in", host_file, "--", "sudo", "sh", "-c", by_root)
    assert (done.returncode, host_file.read_text()) == (0, "the host's own")


def test_f3_strict_has_a_read_only_root_and_a_noexec_tmp(server, strict, base):
    assert "Read-only file system" in shell(strict, "touch /var/tmp/file").stderr
    assert "ro" in mounts(strict)["/"][1]
    assert {"noexec", "nosuid"} <= set(mounts(strict)["/tmp"][1])
    copy_and_run = "cp /usr/bin/true {0}/true && {0}/true"
    for folder, status in [("/tmp", 126), ("/dev/shm", 126), ("~", 0)]:
        assert shell(strict, copy_and_run.format(folder)).exit_code == status
    assert shell(base, "touch /var/tmp/file && " + copy_and_run.format("/tmp")).exit_code == 0
    size = int(strict.commands.run("df --output=size -B1 /tmp").stdout.split()[1])
    assert size == server.describe(strict.sandbox_id)["limits"]["diskBytes"]


def test_f4_a_caller_s_paths_resolve_inside_the_guest(base, host_file):
    base.commands.run(f"ln -s {host_file} link; ln -s / root")
    spellings = [
        f"{root}{host_file}" for root in ("", "../../../..", "/proc/self/root", "/proc/1/root", "root")
    ]
    for path in [*spellings, "link"]:
        with pytest.raises(FileNotFoundException):
            base.files.read(path, user="root" if path.startswith("/") else "user")
    for path in [*spellings, "link"]:
        base.files.write(path, "the guest's own")
    assert base.files.read(str(host_file)) == "the guest's own"
    base.files.remove(f"/proc/self/root{host_file}")
    assert host_file.read_text() == "the host's own"


def test_f4_inputs_and_outputs_stay_beneath_their_folders(caisson, tmp_path, host_file):
    given, out, elsewhere = tmp_path / "given", tmp_path / "out", tmp_path / "elsewhere"
    for folder in (given, out, elsewhere):
        folder.mkdir()
    (given / "link").symlink_to(host_file)
    (out / "file").symlink_to(host_file)
    (out / "sub").symlink_to(elsewhere)
    script = "ls given; cd out; echo new | tee file .bashrc >/dev/null; mkdir sub; touch sub/planted"
    done = caisson("run", "--in", given, "--out", out, "--", "sh", "-c", script)
    assert (done.stdout, done.returncode) == ("", 125)
    assert "sub/planted" in done.stderr
    assert (out / "file").read_text() == "new\n" and not (out / ".bashrc").exists()
    assert host_file.read_text() == "the host's own" and list(elsewhere.iterdir()) == []


def test_s1_nothing_of_the_host_s_environment_is_inside(start_server, caisson):
    planted = {"AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    look = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find /run /var/run/ -type s -o -name token"
    server = start_server(env=planted)
    sandbox = server.create(template="base")
    for seen in (shell(sandbox, look, user="root"), caisson("run", "--", "sh", "-c", look, env=planted)):
        assert "E2B_SANDBOX_ID=" in seen.stdout
        for secret in (*planted.values(), server.agent_key, server.admin_key, ".sock", "/token"):
            assert secret not in seen.stdout


def test_g5_host_errors_and_paths_stay_in_the_log(start_server):
    server = start_server()
    sandbox = server.create(template="base")
    # The server writes this file whenever a deadline moves.
    obstacle = server.machine_of(sandbox.sandbox_id).folder / "keep.json.new"
    obstacle.mkdir()
    answer = server.http("POST", f"/sandboxes/{sandbox.sandbox_id}/timeout", json={"timeout": 60})
    message = answer.json()["message"]
    assert answer.status_code == 500 and "no fault of the code" in message
    assert "/" not in message and "directory" not in message
    (logged,) = (line for line in server.log().splitlines() if message.split()[-1] in line)
    assert str(obstacle) in logged


def test_g5_a_guest_is_not_told_the_host_s_paths(server, base):
    seen = base.commands.run("cat /proc/self/mountinfo /proc/mounts /proc/cmdline /proc/1/cmdline").stdout
    machine = server.machine_of(base.sandbox_id)
    image = json.loads((machine.folder / "config.json").read_text())["annotations"]
    for path in (
        server.data,
        machine.folder.parent.parent,
        os.path.dirname(image["dev.gvisor.spec.rootfs.source"]),
    ):
        assert str(path) not in seen
