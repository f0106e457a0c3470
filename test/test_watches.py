"""Watching folders: the sync SDK polls, and the async one streams."""

import asyncio
import json
import struct

import pytest
from e2b import AsyncSandbox, FileNotFoundException, InvalidArgumentException, SandboxException
from harness import eventually


def call(server, sandbox, method, headers=(), **request):
    """Calls without the SDK, which retries what a limit refuses."""
    routing = {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": sandbox._envd_access_token}
    return server.http("POST", f"/filesystem.Filesystem/{method}", "", routing | dict(headers), **request)


def changes(watcher):
    return [(event.type.value, event.name) for event in watcher.get_new_events()]


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_each_kind_of_change(new_sandbox, profile):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": profile})
    sandbox.files.make_dir("top/sub")
    watcher = sandbox.files.watch_dir("top")
    sandbox.commands.run("cd top; echo x > a; chmod 600 a; mv a b; rm b; echo unseen > sub/file")
    kinds = ["create", "write", "chmod", "rename", "create", "remove"]
    assert changes(watcher) == list(zip(kinds, "aaaabb", strict=True))
    assert changes(watcher) == []
    sandbox.files.remove("top")
    assert changes(watcher) == [("remove", "sub"), ("remove", ".")]
    watcher.stop()
    with pytest.raises(SandboxException, match="not found"):
        watcher.stop()


def test_a_recursive_watch_follows_new_and_moved_folders(base):
    base.commands.run("mkdir -p top/old outside; ln -s ../outside top/link")
    watcher = base.files.watch_dir("top", recursive=True)
    base.commands.run("cd top; echo > old/file; mkdir -p a/b/c; : > a/b/c/file; : > link/file")
    created = {("create", name) for name in ("old/file", "a", "a/b", "a/b/c", "a/b/c/file")}
    assert set(changes(watcher)) - {("write", "a/b/c/file")} == created | {("write", "old/file")}
    base.commands.run("cd top; mv a z; mv old ..")
    assert changes(watcher) == [("rename", "a"), ("create", "z"), ("rename", "old")]
    base.commands.run("echo >> top/z/b/c/file; echo >> old/file")
    assert changes(watcher) == [("write", "z/b/c/file")]


def test_a_change_can_carry_its_entry(base):
    base.files.write("top/file", "")
    watcher = base.files.watch_dir("top", include_entry=True)
    base.commands.run("printf abc >> top/file")
    (written,) = watcher.get_new_events()
    assert (written.entry.path, written.entry.size) == ("/home/user/top/file", 3)
    base.files.remove("top/file")
    assert watcher.get_new_events()[-1].entry is None


def test_mistakes(new_sandbox):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": "strict"})
    with pytest.raises(FileNotFoundException):
        sandbox.files.watch_dir("missing")
    with pytest.raises(InvalidArgumentException, match="not a directory"):
        sandbox.files.watch_dir("/etc/passwd")
    sandbox.commands.run("mkdir -m 0 closed")
    with pytest.raises(SandboxException, match="permission denied"):
        sandbox.files.watch_dir("closed")


@pytest.mark.slow
def test_watches_and_their_changes_are_bounded(server, base):
    base.files.make_dir("top")
    watchers = [base.files.watch_dir("/tmp") for _ in range(64)]
    assert "at most 64 watches" in call(server, base, "CreateWatcher", json={"path": "top"}).text
    watchers[0].stop()
    watcher = base.files.watch_dir("top")
    base.commands.run("cd top; exec 3>a 4>b; for i in {1..9000}; do echo >&3; echo >&4; done")
    assert 16000 < len(changes(watcher)) <= 16384
    ended = call(server, base, "GetWatcherEvents", json={"watcherId": watcher._watcher_id}).json()
    assert ended["code"] == "resource_exhausted" and "the watch has ended" in ended["message"]


def test_the_async_sdk_streams_changes(server, base):
    async def watch():
        sandbox = await AsyncSandbox.connect(base.sandbox_id, **server.options)
        events = asyncio.Queue()
        with pytest.raises(FileNotFoundException):
            await sandbox.files.watch_dir("top", events.put_nowait)
        await sandbox.files.make_dir("top/sub")
        handle = await sandbox.files.watch_dir("top", events.put_nowait, recursive=True, include_entry=True)
        await sandbox.files.write("top/sub/file", "abc")
        while (event := await asyncio.wait_for(events.get(), 30)).type.value != "write":
            pass
        await handle.stop()
        return event

    event = asyncio.run(watch())
    assert (event.name, event.entry.size) == ("sub/file", 3)


def test_a_stream_keeps_alive_times_out_and_frees_its_watch(server, base):
    for _ in range(63):
        call(server, base, "CreateWatcher", json={"path": "/tmp"}).raise_for_status()
    body = json.dumps({"path": "/tmp"}).encode()
    headers = {"Keepalive-Ping-Interval": "1", "Connect-Timeout-Ms": "1800"}
    stream = call(server, base, "WatchDir", headers, content=struct.pack(">BI", 0, len(body)) + body).text
    assert stream.index('{"start":{}}') < stream.index('{"keepalive":{}}') < stream.index("deadline_exceeded")
    eventually(lambda: call(server, base, "CreateWatcher", json={"path": "/tmp"}).is_success, "room")
