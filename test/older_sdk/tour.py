"""A tour of the API's older generation. test_clients.py runs it with that SDK's own Python."""

from importlib.metadata import version

from e2b import CommandExitException, SandboxQuery
from e2b_code_interpreter import Sandbox

with Sandbox.create(timeout=60, metadata={"tour": "older & wiser"}, envs={"A": "b"}) as sandbox:
    assert sandbox.run_code("kept = 6 * 7; kept").text == "42"
    assert sandbox.run_code("1 / 0").error.name == "ZeroDivisionError"
    context = sandbox.create_code_context(language="bash")
    assert sandbox.run_code("echo $A", context=context).logs.stdout == ["b\n"]

    sandbox.files.write("folder/note", "héllo")
    assert sandbox.files.read("folder/note") == "héllo"
    assert [entry.name for entry in sandbox.files.list("folder")] == ["note"]
    assert sandbox.commands.run("cat folder/note").stdout == "héllo"
    try:
        sandbox.commands.run("exit 3")
        raise AssertionError("a failing command raised nothing")
    except CommandExitException as failed:
        assert failed.exit_code == 3

    sandbox.set_timeout(120)
    assert sandbox.get_info().metadata == {"tour": "older & wiser"}
    listed = Sandbox.list(query=SandboxQuery(metadata={"tour": "older & wiser"})).next_items()
    assert [info.sandbox_id for info in listed] == [sandbox.sandbox_id]
    assert Sandbox.connect(sandbox.sandbox_id).run_code("kept").text == "42"

assert not sandbox.is_running()
print("toured with e2b", version("e2b"))
