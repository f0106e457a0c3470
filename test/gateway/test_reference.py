"""MCP's reference servers through the gateway, with the official clients."""

import subprocess

import pytest
from harness.cli import CAISSON, environment
from harness.gateway import EVERYTHING, filesystem, write_policy, write_servers
from harness.mcp_clients import JS, NODE, connect, listening, node_environment
from mcp import StdioServerParameters, types


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("from the host")
    return tmp_path / "notes"


@pytest.fixture
def arguments(tmp_path, notes):
    servers = write_servers(tmp_path, everything=EVERYTHING, files=filesystem(notes))
    return [str(servers), "--policy", str(write_policy(tmp_path, {"defaults": {"sampling": "allow"}}))]


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_the_python_client_over_stdio(caisson, arguments, notes, mode):
    async def sample(_context, params):
        said = types.TextContent(type="text", text=f"sampled for {params.max_tokens} tokens")
        return types.CreateMessageResult(role="assistant", content=said, model="none")

    steps = []

    async def progress(done, _total, _message):
        steps.append(done)

    args = ["mcp", "gateway", "--data", str(caisson.data), *arguments]
    program = StdioServerParameters(command=str(CAISSON), args=args, env=environment())
    with connect(program, mode=mode, sampling_callback=sample) as model:
        ask, client = model.portal.call, model.client
        names = {tool.name for tool in ask(client.list_tools).tools}
        assert {"everything__echo", "files__read_text_file"} <= names
        assert "is 5" in model.text("everything__get-sum", a=2, b=3)
        assert "image" in {part.type for part in model.call("everything__get-tiny-image").content}
        weather = model.call("everything__get-structured-content", location="Chicago")
        assert "temperature" in weather.structured_content
        sampled = model.text("everything__trigger-sampling-request", prompt="Hello", maxTokens=7)
        assert "sampled for 7 tokens" in sampled
        model.text("everything__trigger-long-running-operation", progress=progress, duration=0.2, steps=2)
        assert steps[0] == 1
        resource = ask(client.list_resources).resources[0]
        assert ask(client.read_resource, resource.uri).contents[0].text
        prompt = ask(client.get_prompt, "everything__args-prompt", {"city": "Oslo"})
        assert "Oslo" in prompt.messages[0].content.text

        assert model.text("files__read_text_file", path=str(notes / "a.txt")) == "from the host"
        model.text("files__write_file", path=str(notes / "b.txt"), content="from the model")
        assert "b.txt" in model.text("files__list_directory", path=str(notes))
    assert [path.name for path in notes.iterdir()] == ["a.txt"]


@pytest.mark.slow
def test_the_typescript_clients_over_http(caisson, arguments, notes, tmp_path):
    with listening(caisson, tmp_path / "log", *arguments, command="gateway") as url:
        key = (caisson.data / "keys" / "agent").read_text().strip()
        tour = [NODE, JS / "mcp_gateway_tour.mjs", url, key, notes / "a.txt"]
        done = subprocess.run(tour, env=node_environment(), capture_output=True, text=True, timeout=250)
    assert done.stdout == "from the host\n" * 2, done.stderr
