"""Volumes on a folder that the workers share, and a cluster that has none."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from e2b import Volume
from harness import shell
from harness.volumes import volumes_on

MIB = 2**20


@pytest.fixture
def volumes(cluster):
    with volumes_on(cluster) as made:
        yield made


@contextlib.contextmanager
def restarted(worker, folder):
    """Starts a worker with another folder of volumes, or with none, and gives a way to its new log."""
    usual, at = worker.args, worker.args.index("--volumes")
    if worker.is_running():
        worker.stop()
    worker.args = usual[:at] + (["--volumes", folder] if folder else []) + usual[at + 2 :]
    logged = len(worker.log_file.read_text())
    worker.start()
    try:
        yield lambda: worker.log_file.read_text()[logged:]
    finally:
        if worker.is_running():
            worker.stop()
        worker.args = usual


def test_a_volume_and_its_quota_are_the_same_on_every_worker_and_front(cluster, volumes):
    volume = volumes.create(sizeBytes=4 * MIB)
    first, second = cluster.on_each_worker(lambda: volumes.mount(volume))
    first.commands.run("head -c 3M /dev/zero >/data/large; echo hello >/data/note")
    assert second.files.read("/data/note") == "hello\n"
    assert "No space" in shell(second, "head -c 2M /dev/zero >/data/more; rm /data/more").stderr
    for front in cluster.fronts:
        url = f"{front.url}/volumecontent/{volume.volume_id}/file?path=/note"
        read = httpx.get(
            url, headers={"Authorization": f"Bearer {volume.token}"}, trust_env=False, timeout=60
        )
        assert read.text == "hello\n"
        assert httpx.get(url, headers={"Authorization": "Bearer agent.0"}, trust_env=False).status_code == 401
    assert volumes.call(volume, "PUT", "file", "/more", content=bytes(2 * MIB)).status_code == 507

    volumes.set(volume, quota={"sizeBytes": 16 * MIB})
    volume.write_file("/more", b"x" * (2 * MIB))
    assert first.commands.run("wc -c </data/more").stdout == f"{2 * MIB}\n"
    assert volumes.used(volume)["files"] == 3
    volumes.set(volume, readOnly=True)
    for sandbox in first, second:
        assert "Read-only" in shell(sandbox, "touch /data/new").stderr

    first.commands.run(f"true {volume.token}")
    assert volume.token.rpartition(".")[2] not in cluster.audit_log()


def test_an_open_file_and_the_ledger_outlast_a_drain(cluster, volumes):
    volume = volumes.create()
    sandbox = volumes.mount(volume)
    script = "exec 3>/data/log; echo before >&3; touch /tmp/open; read more; echo $more >&3"
    writer = sandbox.commands.run(script, background=True, stdin=True, timeout=0)
    writer.disconnect()
    sandbox.commands.run("until [ -e /tmp/open ]; do sleep 0.1; done")
    used, worker = volumes.used(volume), cluster.worker_of(sandbox.sandbox_id)
    worker.stop()
    joined = sandbox.commands.connect(writer.pid)
    sandbox.commands.send_stdin(writer.pid, "after\n")
    joined.wait()
    assert cluster.worker_of(sandbox.sandbox_id) is not worker
    assert volume.read_file("/log") == "before\nafter\n"
    assert volumes.used(volume) == used


def test_the_private_mark_reaches_every_worker(cluster, volumes):
    volume = volumes.create()
    sandboxes = cluster.on_each_worker(lambda: volumes.mount(volume))
    volumes.set(volume, private=True)
    for sandbox in sandboxes:
        marks = [e["details"] for e in cluster.events(sandbox.sandbox_id) if e["action"] == "sandbox.mark"]
        assert [mark["private"] for mark in marks] == [f"the volume {volume.name}"]


def test_a_volume_goes_only_when_nothing_mounts_it(cluster, volumes):
    volume = volumes.create()
    path, sandbox = f"/volumes/{volume.volume_id}", volumes.mount(volume)
    assert sandbox.sandbox_id in cluster.http("DELETE", path).json()["message"]
    snapshot = sandbox.create_snapshot().snapshot_id
    sandbox.kill()
    assert cluster.http("DELETE", path).status_code == 409
    cluster.http("DELETE", f"/templates/{snapshot}").raise_for_status()
    assert list(cluster.volume_dir.glob(volume.volume_id))
    assert Volume.destroy(volume.volume_id, **volumes.options)
    assert not list(cluster.volume_dir.glob(volume.volume_id + "*"))
    assert cluster.sql("SELECT count(*) FROM deleted_volumes") == "0"


def test_a_name_is_taken_once_across_fronts(cluster):
    def create(front):
        headers = {"X-API-Key": cluster.agent_key}
        url = front.url + "/volumes"
        return httpx.post(
            url, headers=headers, json={"name": "once"}, trust_env=False, timeout=60
        ).status_code

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(create, cluster.fronts * 4)) == [201] + [409] * 7
    assert str(len(list(cluster.volume_dir.glob("vol_*")))) == cluster.sql("SELECT count(*) FROM volumes")


def test_a_worker_with_another_folder_refuses_to_start(cluster, volumes, tmp_path):
    volumes.create()
    empty, copy, worker = tmp_path / "empty", tmp_path / "copy", cluster.workers[0]
    empty.mkdir()
    shutil.copytree(cluster.volume_dir, copy)
    for folder, complaints in {
        tmp_path / "missing": ["must be a folder that all workers have mounted"],
        empty: ["the cluster's volumes are not in it", "not the folder that the worker"],
        copy: ["has a copy of this folder"],
    }.items():
        with restarted(worker, folder) as log:
            assert worker.process.wait(120) != 0
            for complaint in complaints:
                assert complaint in log()


def test_without_a_folder_volumes_are_a_501(cluster, volumes):
    volume = volumes.create()
    with restarted(cluster.workers[0], None), restarted(cluster.workers[1], None):
        cluster.start()
        mounts = [{"name": volume.name, "path": "/data"}]
        for refused in (
            cluster.http("GET", "/volumes"),
            cluster.http("POST", "/volumes", json={"name": "new"}),
            cluster.http("DELETE", f"/volumes/{volume.volume_id}"),
            cluster.http("POST", "/sandboxes", json={"templateID": "base", "volumeMounts": mounts}),
            volumes.call(volume, "GET", "dir", "/"),
        ):
            assert refused.status_code == 501, refused.text
            assert "workers share no folder" in refused.json()["message"]
        assert cluster.http("GET", "/volumes", key="").status_code == 401
