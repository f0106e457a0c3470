"""caisson mcp gateway, with a client that has no SDK between it and the messages."""

import contextlib
import itertools
import json
import subprocess
import threading

from harness.cli import REPOSITORY
from harness.mcp_clients import INITIALIZE, JS
from harness.waiting import eventually

SERVERS = REPOSITORY / "test" / "gateway" / "servers"
PACKAGES = JS / "node_modules" / "@modelcontextprotocol"
EVERYTHING = {"command": "node", "args": [str(PACKAGES / "server-everything" / "dist" / "index.js")]}
# On a loaded machine a server may take longer than a client would wait.
PATIENT = {"wait": "2m"}


def probe(*args, **env):
    return {"command": "python", "args": [str(SERVERS / "probe.py"), *map(str, args)], "env": env}


def filesystem(folder):
    return {
        "command": "node",
        "args": [str(PACKAGES / "server-filesystem" / "dist" / "index.js"), str(folder)],
    }


def write_servers(folder, **servers):
    path = folder / "servers.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path


def policy(mcp=None, **rest):
    return json.dumps({"version": 1, "mcp": PATIENT | (mcp or {})} | rest)


def write_policy(folder, mcp=None, **rest):
    path = folder / "policy.yaml"
    path.write_text(policy(mcp, **rest))
    return path


def events(cli, *actions):
    lines = (cli.data / "audit" / "events.jsonl").read_text().splitlines(keepends=True)
    return [
        event
        for event in (json.loads(line) for line in lines if line.endswith("\n"))
        if event["action"] in actions
    ]


def alerts(cli):
    return [event["details"]["kind"] for event in events(cli, "alert.raised")]


def approval(cli):
    """Waits for the one approval, and returns its ID and what a person is shown."""
    (found,) = eventually(lambda: json.loads(cli("approvals", "--json").stdout), "an approval")
    return found["id"], cli("approvals", "show", found["id"]).stdout


class Wire:
    def __init__(self, process):
        self.process, self.received, self._log, self._ids = process, [], [], itertools.count(1)
        self._readers = [
            threading.Thread(
                target=lambda: [self.received.append(json.loads(line)) for line in process.stdout]
            ),
            threading.Thread(target=lambda: [self._log.append(line) for line in process.stderr]),
        ]
        for reader in self._readers:
            reader.start()

    @property
    def log(self):
        return "".join(self._log)

    def write(self, line):
        self.process.stdin.write(line + "\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0"} | message))

    def begin(self, method, /, **params):
        number = f"c{next(self._ids)}"
        self.send(id=number, method=method, params=params)
        return number

    def take(self, what, fits):
        def found():
            ended = self.process.poll() is not None
            for message in self.received:
                if fits(message):
                    self.received.remove(message)
                    return message
            assert not ended, self.log

        return eventually(found, what, 120)

    def answer_to(self, number):
        return self.take(f"the answer to {number}", lambda m: "method" not in m and m["id"] == number)

    def heard(self, method):
        return self.take(method, lambda message: message.get("method") == method)

    def request(self, method, /, **params):
        return self.answer_to(self.begin(method, **params))

    def result(self, method, /, **params):
        response = self.request(method, **params)
        assert "result" in response, (response, self.log)
        return response["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

    def start_call(self, tool, /, **arguments):
        return self.begin("tools/call", name=tool, arguments=arguments)

    def text_of(self, number, failing=False):
        result = self.answer_to(number)["result"]
        text = "\n".join(part["text"] for part in result["content"])
        assert result.get("isError", False) == failing, (text, self.log)
        return text

    def call(self, tool, /, failing=False, **arguments):
        return self.text_of(self.start_call(tool, **arguments), failing)

    def close(self):
        self.process.terminate()
        status = self.process.wait(60)
        for reader in self._readers:
            reader.join()
        return status


@contextlib.contextmanager
def gateway(cli, *args, capabilities=None, env=None, command="gateway"):
    """Yields a client that has been initialized."""
    with cli.start("mcp", command, *args, env=env, stdin=subprocess.PIPE) as process:
        wire = Wire(process)
        try:
            wire.about = wire.result("initialize", **INITIALIZE | {"capabilities": capabilities or {}})
            wire.send(method="notifications/initialized")
            yield wire
        finally:
            status = wire.close()
        assert status == 0, wire.log
