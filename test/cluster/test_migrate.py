"""A single machine's data, moved into a cluster of plain processes."""

import contextlib
import hashlib
import json
import os
import secrets
import sqlite3

import pytest
from e2b import Sandbox, Template
from harness import Server, eventually
from harness.cluster import Cluster
from harness.images import Image, Registry, entry, shell_layer, tar
from harness.upstream import Authority, Upstream
from harness.volumes import volumes_on

FLAGS = ["--pool", "0"]
TEMPLATE = "base"
BROKERED = "brokered-" + secrets.token_hex(16)
COUNTER = "i=0; while :; do i=$((i+1)); echo $i >/tmp/n; mv /tmp/n /tmp/count; sleep 0.1; done"


@contextlib.contextmanager
def unstarted(folder, backends, policy=None):
    """A cluster whose folder of keys is empty."""
    folder.mkdir()
    with contextlib.closing(Cluster(folder, *backends, policy, FLAGS)) as cluster:
        for key in cluster.keys.iterdir():
            key.unlink()
        yield cluster


def arguments(cluster):
    return ["migrate", "--keys", cluster.keys, "--volumes", cluster.volume_dir]


def migrate(machine, cluster, *more):
    return machine.cli(*arguments(cluster), *more, env=cluster.backing_env, timeout=900)


def refusal(result):
    assert result.returncode != 0, result.stdout
    return result.stderr


def counts(result):
    assert result.returncode == 0, result.stderr
    rows = result.stdout.partition("\n\n")[0].splitlines()[1:]
    return {what.strip(): int(count) for what, _, count in (row.rpartition(" ") for row in rows)}


def fingerprint(folder):
    def of(path):
        seen = path.lstat()
        is_small = path.is_file() and seen.st_size < 2**24
        return seen.st_mtime_ns, seen.st_size, is_small and hashlib.sha256(path.read_bytes()).digest()

    return {path: of(path) for path in [folder, *folder.rglob("*")]}


def start_with_its_keys(cluster, machine):
    cluster.admin_key, cluster.agent_key = machine.admin_key, machine.agent_key
    cluster.cli.env["CAISSON_API_KEY"] = machine.admin_key
    cluster.start()


def as_of_the_release_before_clusters(machine):
    with contextlib.closing(sqlite3.connect(machine.data / "state.db")) as database:
        database.executescript("""
            ALTER TABLE sandboxes DROP COLUMN token_key; ALTER TABLE sandboxes DROP COLUMN moving;
            DELETE FROM goose_db_version WHERE version_id = 10""")


@pytest.fixture
def world(tmp_path):
    """A host that wants a brokered secret, a registry, and the policy that names them."""
    authority = Authority(tmp_path)
    with Upstream(tls=authority.context("api.test")) as api, Registry() as registry:
        rule = {"host": "api.test", "ports": [api.port], "private": True, "secret": "api-token"}
        policy = {
            "version": 1,
            "network": {"proxy": "none", "hosts": {"api.test": "127.0.0.1"}, "ca_file": str(authority.file)},
            "images": {"allow": [f"{registry.host}/*"], "private": [registry.host]},
            "profiles": {"standard": {"egress": {"allow": [rule]}}},
        }
        yield api, registry, json.dumps(policy)


@pytest.mark.timeout(1800)
def test_all_that_a_machine_had_works_in_the_cluster(tmp_path, backends, world):
    api, registry, policy = world
    call_api = f'curl -fsS -H "Authorization: Bearer $API_TOKEN" https://api.test:{api.port}/'
    once = {"json": {"templateID": TEMPLATE, "timeout": 3000}, "headers": {"Idempotency-Key": "only-one"}}
    with Server(tmp_path, policy, FLAGS) as machine, unstarted(tmp_path / "c", backends, policy) as cluster:
        machine.cli("secret", "set", "api-token", input=BROKERED, check=True)
        team_key = machine.new_team("research", quotas={"sandboxes": 7})
        image = registry.push("tiny:1", Image(shell_layer(), tar(entry("word", "built"))))
        Template.build(Template().from_image(image), "tiny", api_url=machine.url, api_key=machine.agent_key)
        with volumes_on(machine) as volumes:
            volume = volumes.create()
        paused = machine.create(template=TEMPLATE, volume_mounts={"/data": volume})
        paused.commands.run("mkdir /data/in; echo kept >/data/in/note; chmod 741 /data/in/note")
        paused.commands.run("ln -s in/note /data/link")
        script = "kept=41; exec 3</data/link; touch /tmp/open; read more; echo $((kept + more)); cat <&3"
        waiting = paused.commands.run(script, background=True, stdin=True, timeout=0)
        waiting.disconnect()
        eventually(lambda: paused.files.exists("/tmp/open"), "its open file")
        paused.pause()
        made = machine.http("POST", "/sandboxes", **once).raise_for_status().json()
        running = Sandbox.connect(made["sandboxID"], **machine.options)
        running.commands.run(COUNTER, background=True).disconnect()
        running.files.write("/tmp/note", "in the snapshot")
        snapshot = running.create_snapshot().snapshot_id
        with machine.create(template=TEMPLATE, metadata={"caisson.record": "tape"}) as ended:
            ended.files.write("/tmp/large", os.urandom(400_000))
            ended.commands.run(f"sha256sum /tmp/large; {call_api}")
        (tmp_path / "checkpoint").write_text(machine.cli("audit", "checkpoint", check=True).stdout)
        audit_key = machine.cli("audit", "key", check=True).stdout.strip()
        (machine.data / "workspaces").mkdir(exist_ok=True)

        assert "a server is running" in refusal(migrate(machine, cluster))
        machine.kill()
        assert running.sandbox_id in refusal(migrate(machine, cluster)).partition("without saving")[2]
        machine.start()
        machine.stop()
        as_of_the_release_before_clusters(machine)
        before, old_log = fingerprint(machine.data), machine.audit_log().splitlines()
        assert "pass --volumes" in refusal(machine.cli(*arguments(cluster)[:3], env=cluster.backing_env))
        planned = counts(migrate(machine, cluster, "--check"))
        assert (cluster.sql("SELECT count(*) FROM keys"), list(cluster.keys.iterdir())) == ("0", [])

        scratch = {"TMPDIR": str(tmp_path)}  # which a kill leaves behind
        with machine.cli.start(*arguments(cluster), env=cluster.backing_env | scratch) as interrupted:
            assert any("storing the sandboxes" in line for line in interrupted.stderr)
            interrupted.kill()
        front = cluster.fronts[0]
        front.start()
        assert front.process.wait(120) != 0
        assert "half migrated" in front.log_file.read_text()

        moved = migrate(machine, cluster)
        assert counts(moved) == planned
        ones = ["secrets", "templates", "builds", "snapshots", "volumes", "cassettes"]
        ones += [f"{state} sandboxes" for state in ("running", "paused")]
        assert planned.items() >= (dict.fromkeys(ones, 1) | {"teams": 2, "keys": 3}).items()
        assert "workspaces" in moved.stdout.partition("Left behind")[2]
        assert fingerprint(machine.data) == before

        start_with_its_keys(cluster, machine)
        assert "migrated into this database already" in refusal(migrate(machine, cluster))
        tokens = {"E2b-Sandbox-Id": running.sandbox_id, "X-Access-Token": made["envdAccessToken"]}

        def count():
            read = cluster.http("GET", "/files?path=/tmp/count", key="", headers=tokens, timeout=300)
            return int(read.raise_for_status().text)

        first = count()
        eventually(lambda: count() > first, "the process that was running")
        again = cluster.http("POST", "/sandboxes", **once).raise_for_status().json()
        assert (again["sandboxID"], again["envdAccessToken"]) == (made["sandboxID"], made["envdAccessToken"])
        api.forget()
        Sandbox.connect(running.sandbox_id, **cluster.options).commands.run(call_api)
        assert api.requests[0].headers["Authorization"] == f"Bearer {BROKERED}"

        assert cluster.describe(paused.sandbox_id)["state"] == "paused"
        resumed = Sandbox.connect(paused.sandbox_id, **cluster.options)
        joined = resumed.commands.connect(waiting.pid)
        resumed.commands.send_stdin(waiting.pid, "1\n")
        assert joined.wait().stdout == "42\nkept\n"
        assert resumed.commands.run("echo new >/data/new; stat -Lc %a /data/link").stdout == "741\n"
        with volumes_on(cluster) as volumes:
            assert volumes.call(volume, "GET", "file", "/new").text == "new\n"

        assert cluster.create(template=snapshot).files.read("/tmp/note") == "in the snapshot"
        assert cluster.create(template="tiny").files.read("/word") == "built"
        assert cluster.describe(ended.sandbox_id)["cause"] == "killed"
        assert (
            cluster.http("GET", "/caisson/v1/teams/research", key=team_key).json()["quotas"]["sandboxes"] == 7
        )
        report = (
            cluster.http("POST", "/caisson/v1/cassettes/tape/replay", timeout=300).raise_for_status().json()
        )
        assert (report["same"], len(report["steps"]), len(api.requests)) == (True, 2, 1)
        with contextlib.closing(sqlite3.connect(machine.data / "state.db")) as database:
            (old_key,) = database.execute("SELECT value FROM settings WHERE name = 'token_key'").fetchone()
        assert old_key not in cluster.sql("SELECT * FROM settings")

        verified = cluster.cli("audit", "verify", "--key", audit_key, "--checkpoint", tmp_path / "checkpoint")
        assert verified.returncode == 0, verified.stdout + verified.stderr
        events = cluster.events()
        own = [event for event in map(json.loads, old_log) if event.get("team") != "research"]
        assert events[: len(own)] == own
        assert events[len(own)]["action"] == "server.migrate"
        cluster.kill_sandboxes()


def test_nothing_is_merged_into_a_cluster_or_given_other_keys(tmp_path, backends):
    with Server(tmp_path, flags=FLAGS) as machine, unstarted(tmp_path / "c", backends) as cluster:
        assert "no data directory" in refusal(migrate(machine, cluster, "--data", tmp_path / "none"))
        machine.stop()
        assert "outside the data directory" in refusal(
            migrate(machine, cluster, "--keys", machine.data / "keys")
        )
        for name in "root", "admin", "agent":
            (cluster.keys / name).write_text("e2b_" + secrets.token_hex(20))
        assert "is not the machine's admin key" in refusal(migrate(machine, cluster))

        cluster.fronts[0].start()
        cluster.fronts[0].await_ready()
        keys = cluster.sql("SELECT * FROM keys ORDER BY id")
        assert "a front has started" in refusal(migrate(machine, cluster, "--keys", tmp_path / "new"))
        assert cluster.sql("SELECT * FROM keys ORDER BY id") == keys
        assert not (tmp_path / "new").exists()

        log = machine.data / "audit" / "events.jsonl"
        log.write_text(log.read_text().replace("key.", "kex.", 1))
        assert "does not verify" in refusal(migrate(machine, cluster, "--keys", tmp_path / "new"))
