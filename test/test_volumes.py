"""Volumes through the SDK: their content, their mounts, and their quotas."""

import os
import stat
from pathlib import Path

import pytest
from e2b import (
    SandboxException,
    Volume,
    VolumeException,
    VolumeFileType,
    VolumeNotFoundException,
    VolumePathNotFoundException,
)
from harness import eventually, shell
from harness.host import mounts_of, process_status
from harness.openapi import Described
from harness.volumes import volumes_on
from test_rootless import UserServer, home, user  # noqa: F401 (home is a fixture)

MIB = 2**20


@pytest.fixture
def volumes(server):
    with volumes_on(server) as made:
        yield made


def output(sandbox, command, **options):
    result = shell(sandbox, command, **options)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_a_volumes_life(volumes, server):
    volume = Volume.create("life", **volumes.options)
    assert "life" in [listed.name for listed in Volume.list(**volumes.options)]
    assert server.http("POST", "/volumes", json={"name": "life"}).status_code == 409

    written = volume.write_file("/a b/é.bin", bytes(range(256)) * 9000, uid=7, mode=0o4750, force=True)
    assert (written.name, written.size, written.uid, written.mode) == ("é.bin", 2_304_000, 7, 0o4750)
    assert volume.read_file("/a b/é.bin", format="bytes") == bytes(range(256)) * 9000
    with pytest.raises(VolumeException, match="already exists"):
        volume.write_file("/a b/é.bin", "other")
    assert volume.write_file("/a b/é.bin", "", force=True).uid == 7
    assert volume.read_file("/a b/é.bin") == ""
    assert volume.update_metadata("/a b/é.bin", gid=0).gid == 0

    with pytest.raises(VolumePathNotFoundException):
        volume.make_dir("/x/y")
    assert volume.make_dir("/x/y", force=True).type == VolumeFileType.DIRECTORY
    assert [entry.path for entry in volume.list("/")] == ["/a b", "/x"]
    assert [entry.path for entry in volume.list("/", depth=2)] == ["/a b", "/a b/é.bin", "/x", "/x/y"]
    volume.remove("/x")
    assert not volume.exists("/x/y")

    assert Volume.destroy(volume.volume_id, **volumes.options)
    assert not list((server.data / "volumes").glob(volume.volume_id + "*"))
    assert not Volume.destroy(volume.volume_id, **volumes.options)
    with pytest.raises(VolumeNotFoundException):
        Volume.connect(volume.volume_id, **volumes.options)
    actions = {e["action"] for e in server.events() if e.get("details", {}).get("volume") == volume.volume_id}
    assert actions >= {"volume.create", "volume.write", "volume.read", "volume.remove", "volume.delete"}
    assert {e["key"] for e in server.events() if e.get("principal") == "volume-token"} == {"agent"}


def test_bad_requests_are_refused(volumes, server):
    volume, other = volumes.create(), volumes.create()
    for token in other.token, server.admin_key:
        assert volumes.call(volume, "GET", "dir", "/", token=token).status_code == 401
    for path, query in [
        ("", {}),
        ("/../ledger", {}),
        ("/a\0b", {}),
        ("/" + "n" * 256, {}),
        ("/f", {"mode": 0o10000}),
        ("/f", {"uid": -1}),
        ("/f", {"force": "maybe"}),
    ]:
        assert volumes.call(volume, "PUT", "file", path, **query).status_code == 400, (path, query)
    assert volumes.call(volume, "DELETE", "path", "/").status_code == 400
    for name in "", "a/b", "a:ro", "n" * 129, volume.volume_id:
        assert server.http("POST", "/volumes", json={"name": name}).status_code == 400

    for path in "data", "/", "/proc/x", "/dev", "/opt", "/opt/caisson/x", "/usr", "/a/../proc", "/a\nb":
        with pytest.raises(SandboxException, match="cannot be mounted"):
            volumes.mount({path: volume})
    with pytest.raises(SandboxException, match="a file is in the way"):
        volumes.mount({"/etc/passwd": volume})
    with pytest.raises(SandboxException, match="overlaps"):
        volumes.mount({"/a": volume, "/a/b": other})
    with pytest.raises(SandboxException, match="no volume named"):
        volumes.mount("missing")


def test_teams_are_apart(volumes, server):
    volume, key = volumes.create(), server.new_team("strangers")
    assert server.http("GET", "/volumes", key=key).json() == []
    for method in "GET", "DELETE":
        assert server.http(method, f"/volumes/{volume.volume_id}", key=key).status_code == 404
    changed = server.http("PATCH", f"/caisson/v1/volumes/{volume.name}", key=key, json={"readOnly": True})
    assert changed.status_code == 404
    with pytest.raises(SandboxException, match="no volume named"):
        volumes.mount(volume, api_key=key)
    assert server.http("POST", "/volumes", key=key, json={"name": volume.name}).status_code == 201


def test_limits_are_the_policys_and_the_admins_to_set(volumes, server):
    call = Described(server)
    made = call("post", "/caisson/v1/volumes", 201, json={"name": "described", "quota": {"files": 5}})
    assert made["quota"] == {"sizeBytes": 10 * 2**30, "files": 5}
    one = "/caisson/v1/volumes/{id}"
    assert call("patch", one, 200, "described", json={"readOnly": True})["quota"]["files"] == 5
    assert call("get", one, 200, made["volumeID"]) in call("get", "/caisson/v1/volumes", 200)
    too_large = call("patch", one, 403, "described", json={"quota": {"sizeBytes": 2**50}})
    assert "volumes.max.size" in too_large["message"]
    call("patch", one, 400, "described", json={"size": 1})
    assert server.http("PATCH", one.format(id="described"), json={"readOnly": False}).status_code == 403
    assert server.http("DELETE", "/volumes/described").status_code == 403
    assert not call.uncalled("/caisson/v1/volumes")


SQLITE = """python3 -c "
import sqlite3
for mode in 'delete', 'wal':
    db = sqlite3.connect(mode + '.db')
    print(*db.execute('pragma journal_mode=' + mode).fetchone())
    db.executescript('create table t(x); insert into t values (1), (2)')
    print(*sqlite3.connect(mode + '.db').execute('select sum(x) from t').fetchone())
" """


def test_programs_work_in_a_volume_and_the_host_gets_only_plain_files(volumes, server, tmp_path):
    volume = volumes.create()
    volume.write_file("/run.sh", "#!/bin/sh\necho script", mode=0o755)
    sandbox = volumes.mount({"/mnt/data": volume})
    (mount,) = sandbox.get_info().volume_mounts
    assert mount == {"name": volume.name, "path": "/mnt/data"}

    def run(command):
        return output(sandbox, command, cwd="/mnt/data")

    assert run("echo >>run.sh; ./run.sh; cp /bin/echo .; ./echo binary") == "script\nbinary\n"
    assert run(SQLITE) == "delete\n3\nwal\n3\n"
    commit = "git -c user.name=a -c user.email=a@b commit -qm first"
    git = f"git init -q --template= r; cd r; echo x >f; git add f; {commit}; git gc -q; git clone -q . ../c"
    assert run(f"set -e; {git}; git -C ../c fsck; git -C ../c log --format=%s") == "first\n"

    outside = tmp_path / "outside"
    outside.write_text("of the host")
    run(f"ln -s {outside} absolute; ln -s ../ledger up; ln -s r near; mkfifo fifo")
    run("python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('socket')\"")
    run("cp /usr/bin/id .; sudo chown 0:5 id; sudo chmod 6755 id")
    assert run("./id -u") == "1000\n"
    assert volume.read_file("/near/f") == "x\n"
    assert volume.get_info("/absolute").target == str(outside)
    for link in "/absolute", "/up":
        for method in "GET", "PUT":
            assert "leads out" in volumes.call(volume, method, "file", link, force="true").text
    assert outside.read_text() == "of the host"
    for path in (server.data / "volumes" / volume.volume_id).rglob("*"):
        found = path.lstat()
        assert found.st_mode in (stat.S_IFREG | 0o600, stat.S_IFDIR | 0o700) and found.st_uid != 0, path

    pids = server.machine_of(sandbox.sandbox_id).pids()
    for status in filter(None, map(process_status, pids)):
        assert (int(status["CapEff"], 16), status["Seccomp"]) == (0, "2"), status["Name"]

    sandbox.kill()
    strict = volumes.mount(
        {"/home/user/a/b": volume, "/tmp/v": f"{volume.name}:ro"}, metadata={"caisson.profile": "strict"}
    )
    assert output(strict, "touch a/own a/b/new; stat -c '%a %u:%g' /tmp/v/id /tmp/v/new") == (
        "6755 0:5\n644 1000:1000\n"
    )
    assert "Read-only" in shell(strict, "touch /tmp/v/new").stderr
    assert "Permission denied" in shell(strict, "echo >>a/b/id").stderr


def test_b3_the_file_server_has_only_the_volumes_that_are_mounted(server, volumes):
    mounted, other = volumes.create(), volumes.create()
    (pid,) = server.machine_of(volumes.mount(mounted).sandbox_id).file_servers()
    sources = Path(f"/proc/{pid}/mountinfo").read_text()
    assert mounted.volume_id in sources and other.volume_id not in sources
    # The other is the folder in which it lists open files for a pause.
    assert len(mounts_of(pid).keys() - {"/mnt"}) == 1


def test_one_quota_binds_every_sandbox_and_the_api(volumes):
    volume = volumes.create(sizeBytes=4 * MIB, files=10)
    first, second = volumes.mount(volume), volumes.mount(volume)

    def full(sandbox, command):
        return "No space left" in shell(sandbox, command, user="root").stderr

    assert full(first, "truncate -s 1T /data/sparse") and full(first, "fallocate -l 5M /data/sparse")
    assert full(first, "dd if=/dev/zero of=/data/sparse seek=5 bs=1M count=1 conv=notrunc")
    output(first, "truncate -s 3M /data/big")
    holder = first.commands.run("exec 3</data/big; echo held; exec sleep 60", background=True)
    next(iter(holder))
    output(second, "rm /data/big")
    assert full(second, "dd if=/dev/zero of=/data/more bs=256K count=8")
    assert output(second, "stat -c %s /data/more; df --output=avail /data | tail -1").split() == [
        str(MIB),
        "0",
    ]

    output(second, "echo old >/data/more", user="root")
    for body in b"x" * MIB, b"x" * 5 * MIB, iter([b"x" * MIB] * 8):
        assert volumes.call(volume, "PUT", "file", "/more", content=body, force="true").status_code == 507
    assert volume.read_file("/more") == "old\n"

    first.kill()
    assert volumes.used(volume) == {"sizeBytes": 4096, "files": 2}
    assert full(second, "touch /data/{1..9}") and volumes.call(volume, "POST", "dir", "/d").status_code == 507
    volumes.set(volume, quota={"files": 11})
    output(second, "touch /data/9")

    volumes.set(volume, readOnly=True)
    for command in "echo >/data/1", "rm /data/1", "chmod 0 /data/1", "mv /data/1 /data/2":
        assert "Read-only" in shell(second, command, user="root").stderr
    assert volumes.call(volume, "DELETE", "path", "/1").status_code == 403


# It keeps files open in every state, and reports on them when told to.
HOLDER = """
import mmap, os, sqlite3, time
os.makedirs("/data/d/e"); os.chdir("/data/d/e")
def make(path):
    file = open(path, "a+", buffering=1); file.write(path); file.flush(); return file
log, own, before, during = (make("/data/" + name) for name in ["log", "own", "before", "d/during"])
os.remove("/data/own")
mapped = mmap.mmap(os.open("/data/log", os.O_RDONLY), 0, prot=mmap.PROT_READ)
db = sqlite3.connect("/data/db", isolation_level=None)
db.executescript("pragma journal_mode=wal; create table t(x); insert into t values (1)")
open("/tmp/ready", "w")
while not os.path.exists("/tmp/go"):
    os.path.exists("/data/before"); time.sleep(0.02)
log.write(" after\\n"); db.execute("insert into t values (2)"); open("new", "w")
read = [os.pread(file.fileno(), 99, 0).decode() for file in (own, before, during)]
print(read, mapped[:].decode(), *db.execute("select sum(x) from t").fetchone())
"""


def start_holder(sandbox):
    sandbox.files.write("/tmp/holder.py", HOLDER)
    output(sandbox, "python3 /tmp/holder.py >/tmp/report 2>&1 &")
    eventually(lambda: sandbox.files.exists("/tmp/ready"), "the files to be open")


def report(sandbox):
    sandbox.files.write("/tmp/go", "")
    return eventually(lambda: sandbox.files.read("/tmp/report"), "the report")


def test_open_files_survive_a_pause_whatever_happens_to_the_volume(volumes, server):
    volume = volumes.create()
    sandbox = volumes.mount(volume)
    start_holder(sandbox)
    volume.remove("/before")
    output(sandbox, "ls /data/before")  # it still has the file that it holds
    sandbox.pause()
    assert sandbox.sandbox_id in server.http("DELETE", f"/volumes/{volume.volume_id}").text

    volume.remove("/d")
    volumes.set(volume, readOnly=True, quota={"files": 1})
    sandbox.connect()
    volumes.set(volume, readOnly=False, quota={"files": 99})
    assert report(sandbox) == "['/data/own', '/data/before', ''] /data/log 3\n"
    assert volume.read_file("/log") == "/data/log after\n" and volume.exists("/d/e/new")

    sandbox.pause(keep_memory=False)
    assert output(sandbox.connect(), "cat /data/log") == "/data/log after\n"


def test_a_pause_is_refused_if_removed_files_would_not_fit_in_memory(volumes):
    sandbox = volumes.mount(volumes.create())
    output(sandbox, "truncate -s 5G /data/f; exec 3</data/f; rm /data/f; sleep 60 >/dev/null 2>&1 &")
    refused = volumes.server.http("POST", f"/sandboxes/{sandbox.sandbox_id}/pause")
    assert "holds 5120 MiB" in refused.text
    assert output(sandbox, "df --output=used /data | tail -1").strip() == str(5 * MIB)


def test_forks_and_snapshots_share_the_volume(volumes, server):
    volume = volumes.create()
    parent = volumes.mount(volume)
    start_holder(parent)
    # It removes a folder in which another has removed what it holds.
    output(parent, "mkdir /data/x; sleep 60 >/data/x/f 2>&1 &")
    eventually(lambda: volume.exists("/x/f"), "the file to be open")
    volume.remove("/x/f")
    output(parent, "! rmdir /data/x && rm -r /data/x")
    (fork,) = parent.fork()
    volumes.stack.callback(fork.kill)
    assert report(fork) == "['/data/own', '/data/before', '/data/d/during'] /data/log 3\n"
    assert output(parent, "cat /data/log; echo parent >/data/note") == "/data/log after\n"
    assert output(fork, "cat /data/note") == "parent\n"

    snapshot = parent.create_snapshot().snapshot_id
    parent.kill()
    fork.kill()
    refused = server.http("DELETE", f"/volumes/{volume.volume_id}")
    assert refused.status_code == 409
    with server.create(template=snapshot) as restored:
        assert output(restored, "cat /data/note") == "parent\n"
    assert type(parent).delete_snapshot(snapshot, **server.options)
    assert Volume.destroy(volume.volume_id, **volumes.options)


def test_writers_and_the_quota_survive_the_servers_death(start_server):
    server = start_server("version: 1\nvolumes: {limits: {size: 2MiB}, per_team: 1, profiles: [standard]}")
    with volumes_on(server) as volumes:
        volume = volumes.create()
        assert "per_team" in server.http("POST", "/volumes", json={"name": "second"}).text
        with pytest.raises(SandboxException, match="volumes.profiles"):
            volumes.mount(volume, metadata={"caisson.profile": "strict"})
        sandboxes = [volumes.mount(volume), volumes.mount(volume)]
        start_holder(sandboxes[0])
        count = "for ((i = 1; ; i++)); do echo $i; [ -e /tmp/stop ] && break; ((i % 500)) || sleep 0.1; done"
        for n, sandbox in enumerate(sandboxes):
            output(sandbox, f"({count}; touch /tmp/done) >/data/count{n} 2>&1 &")
        volume.remove("/before")

        server.kill()
        server.start()
        assert report(sandboxes[0]) == "['/data/own', '/data/before', '/data/d/during'] /data/log 3\n"
        for n, sandbox in enumerate(sandboxes):
            output(sandbox, "touch /tmp/stop; until [ -e /tmp/done ]; do sleep 0.02; done")
            numbers = volume.read_file(f"/count{n}").split()
            assert numbers == [str(i + 1) for i in range(len(numbers))]
        free = 2 * MIB - volumes.used(volume)["sizeBytes"]
        output(sandboxes[1], f"truncate -s {free} /data/rest")
        assert "No space left" in shell(sandboxes[0], "echo >/data/over").stderr


@pytest.mark.slow
def test_an_ordinary_users_server_keeps_owners_and_open_files_through_hibernation(home):  # noqa: F811
    with user(home, delegated=True) as cli:
        server = UserServer(cli, ["--pool=0"])
        server.policy = "version: 1\nprofiles: {standard: {hibernate_after: 500ms}}"
        with server, volumes_on(server) as volumes:
            volume = volumes.create(sizeBytes=MIB)
            sandbox = volumes.mount({"/data": volume, "/seen": f"{volume.name}:ro"})
            output(sandbox, "cd /data; echo x >f; mkdir d; sudo chown 5:6 f d; sudo chmod 0 f d")
            sandbox.run_code("log = open('/data/log', 'w', buffering=1); print(1, file=log)")
            eventually(lambda: not server.machines(), "it to hibernate", 60)

            assert [(e.uid, e.gid, e.mode) for e in volume.list("/")][:2] == [(5, 6, 0), (5, 6, 0)]
            sandbox.run_code("print(2, file=log)")
            assert output(sandbox, "sudo cat /seen/f /seen/log") == "x\n1\n2\n"
            assert "No space left" in shell(sandbox, "truncate -s 1M /data/more").stderr


def test_the_command_line(server, tmp_path):
    def volume(*args, **options):
        done = server.cli("volume", *args, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "in" / "deep").mkdir(parents=True)
    (tmp_path / "in" / "deep" / "tool").write_text("tool")
    (tmp_path / "in" / "deep" / "tool").chmod(0o755)
    assert volume("create", "cli", "--size", "1MiB").startswith("vol_")
    volume("cp", "in", "cli:")
    volume("cp", "-", "cli:in/piped", input="piped")
    volume("cp", "cli:in", "out")
    assert (tmp_path / "out" / "piped").read_text() == volume("cp", "cli:/in/piped", "-") == "piped"
    assert os.access(tmp_path / "out" / "deep" / "tool", os.X_OK)
    volume("rm", "cli:in/deep")
    assert [line.split()[-1] for line in volume("ls", "cli:in").splitlines()] == ["NAME", "piped"]

    assert volume("set", "cli", "--files", "9", "--read-only").split()[-3:] == [
        "4.0KiB/1MiB",
        "2/9",
        "read-only",
    ]
    assert "read-only" in server.cli("volume", "cp", "-", "cli:more", input="").stderr
    volume("rm", "cli")
    assert "cli" not in volume("ls").split()
