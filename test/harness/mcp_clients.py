"""The official Python MCP client without async, and caisson mcp serve over HTTP."""

import contextlib
import functools
import os
import re
import signal

import httpx
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from harness.cli import CAISSON, REPOSITORY, environment
from harness.waiting import eventually

JS = REPOSITORY / "test" / "js"
NODE = REPOSITORY / ".tools" / "node" / "bin" / "node"
INITIALIZE = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}


def node_environment(**added):
    return environment(PATH=f"{NODE.parent}{os.pathsep}{os.environ['PATH']}", **added)


class Model:
    """Calls tools as a model does."""

    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def begin(self, tool, progress=None, **arguments):
        """Returns a future, which can be cancelled."""
        call = functools.partial(self.client.call_tool, tool, arguments, progress_callback=progress)
        return self.portal.start_task_soon(call)

    def call(self, tool, **arguments):
        return self.begin(tool, **arguments).result()

    def text(self, tool, failing=False, **arguments):
        result = self.call(tool, **arguments)
        text = "".join(part.text for part in result.content if part.type == "text")
        assert result.is_error == failing, text
        return text

    def code(self, code, **arguments):
        return self.text("run_code", code=code, **arguments).strip()

    def sandbox_id(self, **arguments):
        return self.text("run_command", command="echo $E2B_SANDBOX_ID", **arguments).split()[0]


@contextlib.contextmanager
def connect(to, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(to, **options)) as client,
    ):
        yield Model(portal, client)


def over_stdio(data, *flags, **options):
    args = ["mcp", "serve", "--data", str(data), *map(str, flags)]
    return connect(StdioServerParameters(command=str(CAISSON), args=args, env=environment()), **options)


def over_http(url, token=None, auth=None, verify=True, headers=None, **options):
    @contextlib.asynccontextmanager
    async def transport():
        sent = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        web = httpx2.AsyncClient(headers=sent, auth=auth, verify=verify, trust_env=False, timeout=120)
        async with web, streamable_http_client(url, http_client=web) as streams:
            yield streams

    return connect(transport(), **options)


@contextlib.contextmanager
def listening(cli, log_file, *flags, env=None, command="serve"):
    """Yields the URL of a caisson mcp serve, which must then stop cleanly."""
    with log_file.open("w") as log:
        process = cli.start(
            "mcp", command, "--listen", "127.0.0.1:0", *flags, env=env, stdout=log, stderr=log
        )

    def announced():
        assert process.poll() is None, log_file.read_text()
        return re.search(r'"serving MCP" url=(\S+)\n', log_file.read_text())

    try:
        yield eventually(announced, "the MCP server's address")[1]
    finally:
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0, log_file.read_text()


def post(url, token=None, method="initialize", params=INITIALIZE, session=None, headers=None):
    """Sends one request with no SDK."""
    sent = {"Accept": "application/json, text/event-stream"} | (headers or {})
    if token:
        sent["Authorization"] = f"Bearer {token}"
    if session:
        sent["Mcp-Session-Id"] = session
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx.post(url, json=message, headers=sent, trust_env=False, timeout=60)
