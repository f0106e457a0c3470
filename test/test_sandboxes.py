"""A sandbox's life, through the newest Python SDK."""

import asyncio
from datetime import datetime, timezone

import pytest
from e2b import (
    AuthenticationException,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
)
from e2b_code_interpreter import AsyncSandbox, Sandbox
from harness import cell


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.now(timezone.utc)).total_seconds()


def test_create_and_info(new_sandbox):
    sandbox = new_sandbox(timeout=600, metadata={"job": "7"}, envs={"COLOUR": "teal"})
    info = sandbox.get_info()
    assert (info.sandbox_id, info.template_id) == (sandbox.sandbox_id, "code-interpreter-v1")
    assert (info.state, info.metadata) == (SandboxState.RUNNING, {"job": "7"})
    assert (info.cpu_count, info.memory_mb) == (2, 1024)
    assert (info.end_at - info.started_at).total_seconds() == pytest.approx(600, abs=0.01)
    assert sandbox.is_running()
    assert sandbox.commands.run("echo $COLOUR $E2B_SANDBOX_ID").stdout == f"teal {sandbox.sandbox_id}\n"


def test_metadata_chooses_the_profile_and_the_size(server, new_sandbox):
    choices = {"caisson.profile": "strict", "caisson.cpus": "0.5", "caisson.memory": "200MiB"}
    record = server.describe(new_sandbox(template="base", metadata=choices).sandbox_id)
    assert (record["profile"], record["tier"]) == ("strict", "gvisor")
    assert (record["limits"]["cpus"], record["limits"]["memoryBytes"]) == (0.5, 200 << 20)


def test_connect_reaches_the_same_state_and_only_lengthens_the_deadline(server, new_sandbox):
    sandbox = new_sandbox(timeout=600)
    cell(sandbox, "kept = 41")
    again = Sandbox.connect(sandbox.sandbox_id, timeout=10, **server.options)
    assert cell(again, "kept + 1").text == "42"
    assert 500 < seconds_left(again) <= 600
    Sandbox.connect(sandbox.sandbox_id, timeout=3000, **server.options)
    assert 2900 < seconds_left(again) <= 3000


def test_set_timeout_moves_the_deadline_both_ways(server, base):
    base.set_timeout(3000)
    assert 2900 < seconds_left(base) <= 3000
    base.set_timeout(1)
    assert server.await_end(base.sandbox_id)["cause"] == "time"
    assert not base.is_running()
    with pytest.raises(SandboxNotFoundException):
        base.get_info()


def test_list_filters_and_pages(server, new_sandbox):
    batch = {"a b": "c&d=é%20"}
    wanted = [new_sandbox(template="base", metadata=batch | {"n": str(n)}).sandbox_id for n in range(3)]
    new_sandbox(template="base", metadata={"a b": "other"})

    def pages(limit=None, **query):
        paginator = Sandbox.list(query=SandboxQuery(**query), limit=limit, **server.options)
        while paginator.has_next:
            yield [info.sandbox_id for info in paginator.next_items()]

    assert list(pages(metadata=batch, limit=2)) == [[wanted[2], wanted[1]], [wanted[0]]]
    assert list(pages(metadata=batch | {"n": "1"}, state=[SandboxState.RUNNING])) == [[wanted[1]]]
    assert list(pages(metadata=batch, state=[SandboxState.PAUSED])) == [[]]


def test_kill(server, base):
    running = base.commands.run("sleep 600", background=True)
    assert base.kill() is True
    with pytest.raises(SandboxException, match="killed"):
        running.wait()
    assert base.kill() is False
    assert not base.is_running()
    assert base.sandbox_id not in server.sandbox_ids()
    for use in (
        lambda: base.commands.run("true"),
        lambda: base.files.read("/etc/hostname"),
        lambda: base.run_code("true", language="bash"),
    ):
        with pytest.raises(SandboxException, match="killed"):
            use()
    with pytest.raises(SandboxNotFoundException):
        Sandbox.connect(base.sandbox_id, **server.options)


def test_refusals_reach_the_caller_as_words(server, base):
    with pytest.raises(AuthenticationException):
        server.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(SandboxException, match="no-such.*base and code-interpreter-v1"):
        server.create(template="no-such")
    unknown = server.http("GET", f"/sandboxes/{base.sandbox_id}/no-such-operation")
    assert unknown.status_code == 501 and "does not support" in unknown.json()["message"]


def test_the_async_client(server):
    async def use():
        async with await AsyncSandbox.create(**server.options) as sandbox:
            await sandbox.files.write("n.txt", "6")
            # The first can end only if the second runs beside it.
            waited, _, execution = await asyncio.gather(
                sandbox.commands.run("until [ -e go ]; do sleep 0.02; done; echo went"),
                sandbox.commands.run("touch go"),
                sandbox.run_code("int(open('n.txt').read()) * 7"),
            )
            assert (waited.stdout, execution.text) == ("went\n", "42")
        assert not await sandbox.is_running()

    asyncio.run(use())
