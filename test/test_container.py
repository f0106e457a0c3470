"""What is peculiar to the container tier. The conformance suite has the rest."""

import json
import os
from pathlib import Path

import pytest
from e2b import TimeoutException
from harness import Server, eventually, shell
from harness.host import process_status

POLICY = """
version: 1
profiles:
  standard: {tier: container}
  strict: {tier: container}
  small: {extends: standard, limits: {disk: 32MiB, memory: 128MiB}}
"""
EAT_MEMORY = "python3 -c 'kept = b\"x\" * 100 * 2**20'"

# Each call has arguments that would do nothing if it were let through, and fail with another error.
PROBES = """
import ctypes, errno, json, platform, socket, struct
libc = ctypes.CDLL(None, use_errno=True)
def call(numbers, *arguments):
    number = numbers if isinstance(numbers, int) else numbers[platform.machine() == "aarch64"]
    result = libc.syscall(number, *(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result == 0 and number == 435:
        libc._exit(0)
    return errno.errorcode[ctypes.get_errno()] if result < 0 else "allowed"
NEWUSER, SIGCHLD, ATTACH, NOBODY = 0x10000000, 17, 16, 2**22
print(json.dumps({
    "mount": call((165, 40), 0, 0, 0, 0, 0),
    "bpf": call((321, 280), -1, 0, 0),
    "keyctl": call((250, 219), -1),
    "io_uring": call(425, 0, 0),
    "attach": call((101, 117), ATTACH, NOBODY, 0, 0),
    "unshare": call((272, 97), NEWUSER),
    "clone3": call(435, struct.pack("8Q", NEWUSER, 0, 0, 0, SIGCHLD, 0, 0, 0), 64),
    "socket": call((41, 198), socket.AF_ALG, socket.SOCK_SEQPACKET, 0),
}))
"""

MAKE_FILES = """
set -e
mkdir /kept && cd /kept
echo one >file && ln file again && chown 1234:4321 file && chmod 4755 file
ln -s {outside} outside && mkfifo pipe && echo end >>sparse && truncate -s 1T sparse
echo odd >$'\\xff'
rm /usr/bin/tac && rm -r /etc/skel && mkdir /etc/skel
python3 - <<END
import os, struct
entries = [(1, 6, -1), (2, 4, 77), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
acl = struct.pack("I", 2) + b"".join(struct.pack("HHi", *entry) for entry in entries)
os.setxattr("sparse", "system.posix_acl_access", acl)
os.setxattr("file", "security.capability", struct.pack("5I", 0x02000001, 1 << 5, 0, 0, 0))
END
"""
LIST_FILES = """
cd /kept; stat -c '%N %A %u:%g %h %s %b %y' * | cat -v; cat again; ls -A /etc/skel /usr/bin/ta?
python3 -c 'import os; print([os.getxattr(f, a) for f in ("file", "sparse") for a in os.listxattr(f)])'
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("containers"), POLICY, ["--pool", "0"]) as containers:
        yield containers


def machine_of(server, sandbox):
    (machine,) = (machine for machine in server.machines() if machine.sandbox_id == sandbox.sandbox_id)
    return machine


def disk_of(machine):
    """Returns the folder that exists while the machine's loop device has a file."""
    return Path(f"/sys/block/loop{(machine.folder / 'disk').read_text()}/loop")


def test_each_sandbox_has_host_ids_of_its_own_and_no_mount_on_the_host(server, new_sandbox):
    machines = [machine_of(server, new_sandbox(template="base")) for _ in range(2)]
    roots = [int(process_status(machine.pid)["Uid"].split()[0]) for machine in machines]
    assert min(roots) > 2**30
    assert abs(roots[0] - roots[1]) >= 2**16
    for machine in machines:
        for kind in "user", "mnt", "net", "pid", "ipc", "uts", "cgroup":
            assert os.readlink(f"/proc/{machine.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
        for thread in Path(f"/proc/{machine.pid}/task").iterdir():
            assert process_status(thread.name)["Seccomp"] == "2"
        assert (disk_of(machine) / "backing_file").read_text().endswith("(deleted)\n")
    assert "lowerdir=image," not in Path(f"/proc/{server.process.pid}/mountinfo").read_text()


def test_root_is_held_by_the_filter_and_the_masks(base):
    base.files.write("/tmp/probes.py", PROBES)
    refused = dict.fromkeys(["mount", "bpf", "keyctl", "io_uring", "attach", "unshare"], "EPERM")
    assert json.loads(base.commands.run("python3 /tmp/probes.py", user="root").stdout) == refused | {
        "clone3": "ENOSPC",
        "socket": "EAFNOSUPPORT",
    }
    seen = shell(
        base, "cat /proc/{cmdline,partitions,keys}; ls /proc/fs /sys/fs/cgroup -A1 | grep -v :", user="root"
    )
    assert seen.stdout.strip() == ""
    assert base.commands.run("ls /sys /sys/devices").stdout.split() == [
        "/sys:",
        "devices",
        "fs",
        "/sys/devices:",
        "system",
    ]
    limit = "/proc/sys/user/max_user_namespaces"
    assert "Read-only" in shell(base, f"echo 0 >{limit}", user="root").stderr
    assert "Permission denied" in shell(base, "readlink -v /proc/1/fd/0", user="root").stderr


def test_a_timeout_ends_descendants_that_keep_forking(base):
    with pytest.raises(TimeoutException):
        base.commands.run("setsid sh -c 'while :; do setsid sleep 987 & sleep 0.01; done' & wait", timeout=1)
    eventually(lambda: shell(base, "pgrep -c sleep").stdout == "0\n", "the descendants to end")


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_the_host_s_oom_killer_is_reported_like_the_watch(server, new_sandbox, profile):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": profile})
    machine = machine_of(server, sandbox)
    # Far below the watch's threshold, so the kernel is first.
    machine.cgroup_file("memory", "memory.limit_in_bytes", "memory.max").write_text("64M")
    assert "memory" in shell(sandbox, EAT_MEMORY).stderr
    if profile == "strict":
        assert eventually(lambda: server.describe(sandbox.sandbox_id).get("cause"), "its end") == "memory"
    else:
        assert shell(sandbox, "exit 3").stderr == ""


def test_cached_files_are_not_taken_for_memory_in_use(new_sandbox):
    sandbox = new_sandbox(template="base", metadata={"caisson.memory": "64MiB"})
    assert (
        sandbox.commands.run("seq 60000 | xargs touch; head -c 150M /dev/zero >big; ls | wc -l").stdout
        == "60001\n"
    )


def test_files_outlive_a_pause_and_a_killed_server_and_the_disk_does_not(server, base, tmp_path):
    (tmp_path / "host-file").touch()
    base.commands.run(MAKE_FILES.format(outside=tmp_path), user="root")
    before = base.commands.run(LIST_FILES, user="root").stdout
    assert "1234:4321 2" in before

    for interrupt in base.pause, lambda: (server.kill(), server.start()):
        machine = machine_of(server, base)
        disk = disk_of(machine)
        attachment = disk.stat().st_ino
        interrupt()
        eventually(lambda: not machine.remains(), "the old machine to go")  # noqa: B023
        base.connect()
        assert base.commands.run(LIST_FILES, user="root").stdout == before
        eventually(lambda: inode_of(disk) != attachment, "the old disk to go")  # noqa: B023
    assert (tmp_path / "host-file").stat().st_uid == os.geteuid()


def inode_of(path):
    """In sysfs, a folder that is made again has another."""
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def test_a_full_disk_can_be_paused_again_and_again(new_sandbox):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": "small"})
    for turn in range(3):
        filled = shell(sandbox, f"seq {turn}000 {turn}200 | xargs touch; cat /dev/urandom >>big")
        assert "disk limit" in filled.stderr
        digest = sandbox.commands.run("cksum big").stdout
        sandbox.pause()
        sandbox.connect()
        assert sandbox.commands.run("cksum big").stdout == digest
    assert 24 << 20 < int(digest.split()[1]) < 32 << 20
