"""A backup of a server at work, restored beside it with another cache."""

import json
import secrets
import stat
import threading

from e2b import Sandbox, Template
from harness import CommandLine, Server, eventually
from harness.images import Image, Registry, entry, shell_layer, tar
from harness.volumes import volumes_on

FLAGS = ["--pool", "0"]


def test_everything_comes_back_from_a_backup_of_a_running_server(start_server, tmp_path, own_cache):
    # A small image that the other cache has never had.
    word, archive = "w" + secrets.token_hex(6), tmp_path / "backup.tar.zst"
    with Registry() as registry:
        images = {"allow": [f"{registry.host}/*"], "private": [registry.host]}
        server = start_server(json.dumps({"version": 1, "network": {"proxy": "none"}, "images": images}))
        image = registry.push("tiny:1", Image(shell_layer(), tar(entry("word", word))))
        Template.build(Template().from_image(image), "built", api_url=server.url, api_key=server.agent_key)
    key = server.new_key("made-earlier")
    server.cli("secret", "set", "token", input="a-stored-secret-0123456789", check=True)
    server.create(template="built", metadata={"caisson.record": "tape"}).kill()

    with volumes_on(server) as volumes:
        volume = volumes.create()
        paused = server.create(template="built", envs={"COLOUR": "teal"}, volume_mounts={"/data": volume})
        paused.commands.run("echo in the volume > /data/note; chmod 741 /data/note; ln -s note /data/link")
        waiting = paused.commands.run(
            "kept=41; exec 3</data/note; read more; echo $((kept + more)) $COLOUR; cat <&3",
            background=True,
            stdin=True,
            timeout=0,
        )
        eventually(lambda: paused.commands.run(f"ls /proc/{waiting.pid}/fd").stdout.count("3"), "its state")
        paused.pause()
        running = server.create(template="built")
        running.files.write("/tmp/note", "in the snapshot")
        snapshot = running.create_snapshot().snapshot_id

        # Records and audit events keep coming while it is taken.
        done = threading.Event()

        def keep_busy():
            while not done.wait(0.01):
                server.http("POST", f"/sandboxes/{running.sandbox_id}/timeout", json={"timeout": 600})

        busy = threading.Thread(target=keep_busy)
        busy.start()
        taken = server.cli("backup", archive)
        done.set()
        busy.join()
    assert taken.returncode == 0, taken.stderr
    assert "holds the server's keys" in taken.stderr and "not in the backup: 1" in taken.stderr
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    assert "--force" in server.cli("backup", archive).stderr
    assert "is not empty" in server.cli("restore", archive).stderr

    copy = Server(tmp_path, flags=FLAGS, env={"CAISSON_CACHE": str(own_cache)})
    with archive.open("rb") as piped:
        copy.cli("restore", "-", stdin=piped, check=True)
    verified = copy.cli("audit", "verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr
    with copy:
        assert copy.agent_key == server.agent_key
        resumed = Sandbox.connect(paused.sandbox_id, **copy.options | {"api_key": key})
        joined = resumed.commands.connect(waiting.pid)
        resumed.commands.send_stdin(waiting.pid, "1\n")
        assert joined.wait().stdout == "42 teal\nin the volume\n"
        assert resumed.commands.run("echo new > /data/new; cat /data/link").stdout == "in the volume\n"
        assert resumed.files.get_info("/data/note").mode & 0o777 == 0o741
        assert not list((server.data / "volumes").rglob("new"))

        assert copy.create(template=snapshot).files.read("/tmp/note") == "in the snapshot"
        fresh = copy.create(template="built", metadata={"caisson.replay": "tape"})
        assert fresh.files.read("/word") == word
        assert "0123456789" not in fresh.commands.run("echo a-stored-secret-0123456789").stdout
        assert copy.describe(running.sandbox_id)["cause"] == "lost"
        assert {"backup.create", "backup.restore"} <= {event["action"] for event in copy.events()}
        assert copy.cli("audit", "verify").returncode == 0
    assert running.files.read("/tmp/note") == "in the snapshot"


def test_a_damaged_archive_leaves_nothing(caisson, tmp_path):
    archive, target = tmp_path / "backup.tar.zst", CommandLine(tmp_path / "data")
    assert "no data directory" in caisson("backup", archive).stderr
    caisson("secret", "set", "token", input="a-stored-secret", check=True)
    assert "inside the data directory" in caisson("backup", caisson.data / "backup").stderr
    whole = caisson("backup", "-", text=False, check=True).stdout
    flipped = bytearray(whole)
    flipped[len(whole) // 2] ^= 1
    for content, why in (whole[:-5], "cut short"), (flipped, "damaged"), (b"hello\n", "no archive from"):
        archive.write_bytes(content)
        for flags in [], ["--check"]:
            refused = target("restore", *flags, archive)
            assert refused.returncode == 1 and why in refused.stderr
            assert not target.data.exists()

    archive.write_bytes(whole)
    assert target("restore", "--check", archive).returncode == 0 and not target.data.exists()
    (target.data / "keys").mkdir(parents=True)
    (target.data / "restore.unfinished").touch()  # as a restore that was killed leaves it
    assert "a restore has not finished" in target("secret", "ls").stderr
    target("restore", archive, check=True)
    assert "token" in target("secret", "ls").stdout
