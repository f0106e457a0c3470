"""Forks, and snapshots that sandboxes are created from."""

import contextlib
import hashlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException
from e2b_code_interpreter import Sandbox
from harness import cell, eventually, shell
from harness.host import cache_dir
from harness.state import assert_state_kept, boot_id, bytes_in, give_state


@pytest.fixture
def fork():
    """Forks a sandbox into copies that end with the test."""
    with contextlib.ExitStack() as forks:
        yield lambda sandbox, count=1: [forks.enter_context(made) for made in sandbox.fork(count=count)]


def test_d2_forks_and_their_original_each_go_on_from_one_state(new_sandbox, fork):
    original = new_sandbox(envs={"COLOUR": "teal"})
    pid = give_state(original)
    for sandbox in [*fork(original, 2), original]:
        assert_state_kept(sandbox, pid)
        cell(sandbox, "kept = None")
        sandbox.files.write("note", "changed")


def test_forks_have_their_own_identity_tokens_and_randomness(server, sandbox, fork):
    cell(sandbox, "import os, random, numpy; random.random(), numpy.random.rand()")
    cell(sandbox, "Math.random()", language="js")
    family = [sandbox, *fork(sandbox, 2)]
    for code in "random.random()", "numpy.random.rand()", "os.urandom(8).hex()":
        assert len({cell(member, code).text for member in family}) == 3, code
    assert len({cell(member, "Math.random()", language="js").text for member in family}) == 3
    for member in family:
        assert cell(member, "os.environ['E2B_SANDBOX_ID']").text == member.sandbox_id
        assert member.commands.run("echo $E2B_SANDBOX_ID").stdout.strip() == member.sandbox_id

    token = server.http("GET", f"/sandboxes/{sandbox.sandbox_id}").json()["envdAccessToken"]
    statuses = [
        server.http(
            "GET",
            "/files?path=/etc/hostname",
            headers={"E2b-Sandbox-Id": m.sandbox_id, "X-Access-Token": token},
        ).status_code
        for m in family
    ]
    assert statuses == [200, 401, 401]


@pytest.mark.one_host
def test_a_fork_keeps_its_parent_s_limits_and_network_and_outlives_it(server, new_sandbox, fork):
    metadata = {"caisson.profile": "strict", "caisson.memory": "200MiB", "run": "7"}
    parent = new_sandbox(template="base", metadata=metadata, network={"allow_public_traffic": False})
    limits = server.describe(parent.sandbox_id)["limits"]
    (child,) = fork(parent)
    parent.kill()
    assert server.describe(child.sandbox_id)["limits"] == limits
    cap = server.machine_of(child.sandbox_id).cgroup_file("memory", "memory.limit_in_bytes", "memory.max")
    assert int(cap.read_text()) == 200 << 20
    assert child.get_info().metadata == metadata
    assert child.get_info().network["allow_public_traffic"] is False
    assert shell(child, "sudo true").exit_code != 0
    assert server.events(child.sandbox_id)[0]["details"]["forkOf"] == parent.sandbox_id
    child.pause()
    assert child.connect().commands.run("echo fine").stdout == "fine\n"


def test_a_fork_in_the_middle_of_an_upload_disturbs_neither_side(server, base, fork):
    piece, sent = os.urandom(1 << 18), hashlib.sha256()
    token = server.http("GET", f"/sandboxes/{base.sandbox_id}").json()["envdAccessToken"]
    forks = []

    def body():
        for _ in itertools.takewhile(lambda _: len(forks) < 3, range(4000)):
            sent.update(piece)
            yield piece

    with ThreadPoolExecutor() as pool:
        headers = {"E2b-Sandbox-Id": base.sandbox_id, "X-Access-Token": token}
        upload = pool.submit(server.http, "POST", "/files?path=big", headers=headers, content=body())
        eventually(lambda: base.files.exists("big"), "the upload")
        while len(forks) < 3:
            forks += fork(base)
        upload.result().raise_for_status()
    assert base.commands.run("sha256sum big").stdout.split()[0] == sent.hexdigest()
    assert [made.commands.run("echo fine").stdout for made in forks] == ["fine\n"] * 3


def test_forks_that_find_no_room_fail_one_by_one(start_server):
    server = start_server(flags=["--max-sandboxes", "2", "--queue-timeout", "3s"])
    parent = server.create(template="base")
    path, key = f"/sandboxes/{parent.sandbox_id}/fork", {"Idempotency-Key": "forks"}
    results = server.http("POST", path, json={"count": 2}, headers=key).json()
    assert sorted(result.get("error", {"code": 0})["code"] for result in results) == [0, 429]
    server.http("POST", path, json={"count": 2}, headers=key).raise_for_status()
    assert len(server.sandbox_ids()) == 2
    assert [server.http("POST", path, json={"count": n}).status_code for n in (0, 101)] == [400, 400]


def test_a_chain_of_forks_keeps_one_copy_in_the_cache_and_its_settings(start_server):
    server = start_server()
    sandbox = server.create(template="base", envs={"PIP_RETRIES": "9"})
    for _ in range(4):
        (child,) = sandbox.fork()
        sandbox.kill()
        sandbox = child
    staging = cache_dir() / "scratch" / f"node-{server.node_dir.name}"
    assert len(list(staging.iterdir())) == 1
    assert sandbox.commands.run("echo $PIP_RETRIES").stdout == "9\n"
    sandbox.pause()
    assert list(staging.iterdir()) == []


def test_paused_forks_share_what_their_parent_set_up(start_server):
    server = start_server()
    parent = server.create(template="base")
    parent.commands.run("head -c 20M /dev/urandom > data")
    first, second = parent.fork(count=2)
    first.pause()
    shared = bytes_in(server.data / "snapshots")
    second.pause()
    assert bytes_in(server.data / "snapshots") - shared < 4 << 20
    digest = parent.commands.run("sha256sum data").stdout
    parent.kill()
    first.kill()
    assert second.connect().commands.run("sha256sum data").stdout == digest


def test_d2_a_snapshot_outlives_its_sandbox_and_the_server_and_its_copies_outlive_it(start_server):
    server = start_server()
    original = server.create(envs={"COLOUR": "teal"}, metadata={"caisson.memory": "700MiB"})
    pid = give_state(original)
    snapshot = original.create_snapshot("ready")
    assert snapshot.names == ["ready"]
    original.files.write("note", "later")
    original.kill()
    server.restart()

    by_id, by_name = (
        server.create(template=snapshot.snapshot_id),
        server.create(template="ready", envs={"N": "2"}),
    )
    assert by_id.get_info().memory_mb == 700
    assert by_name.commands.run("echo $N").stdout == "2\n"
    assert Sandbox.delete_snapshot(snapshot.snapshot_id, **server.options)
    assert not Sandbox.delete_snapshot(snapshot.snapshot_id, **server.options)
    by_name.pause()
    for copy in by_id, by_name.connect():
        assert_state_kept(copy, pid)


def test_a_name_means_its_newest_snapshot_and_lists_are_filtered_and_paged(server, base, new_sandbox):
    made = []
    for version in "12":
        base.files.write("version", version)
        made.append(base.create_snapshot("versions").snapshot_id)
    base.pause()
    files_only = base.create_snapshot(mode="filesystem").snapshot_id
    assert new_sandbox(template="versions").files.read("version") == "2"
    booted = new_sandbox(template=files_only)
    assert booted.files.read("version") == "2" and boot_id(booted) != boot_id(base.connect())

    pages, paginator = [], base.list_snapshots(limit=2)
    while paginator.has_next:
        pages.append([snapshot.snapshot_id for snapshot in paginator.next_items()])
    assert pages == [[files_only, made[1]], [made[0]]]
    assert len(Sandbox.list_snapshots(name="versions", **server.options).next_items()) == 2
    for name in "versions", files_only:
        assert Sandbox.delete_snapshot(name, **server.options)
    assert base.list_snapshots().next_items() == []


def test_a_snapshot_cannot_carry_sudo_into_a_stricter_profile_or_take_a_template_s_name(server, base):
    snapshot = base.create_snapshot().snapshot_id
    with pytest.raises(SandboxException, match="a restore cannot change"):
        server.create(template=snapshot, metadata={"caisson.profile": "strict"})
    Sandbox.delete_snapshot(snapshot, **server.options)
    for name, words in ("base", "built-in"), ("../up", "letters"):
        with pytest.raises(SandboxException, match=words):
            base.create_snapshot(name)
