"""MCP's own conformance suite. It listens on every address, so it runs in a network namespace."""

import contextlib
import json
import re
import subprocess
import sys

import pytest
from harness import CAISSON, REPOSITORY
from harness.gateway import SERVERS, write_policy, write_servers
from harness.mcp_clients import JS, listening, node_environment
from harness.namespace import Namespace

# The rest call the suite's own tools, prompts and resources by name, or need completions.
FOR_ANY_SERVER = {
    "server-initialize",
    "ping",
    "logging-set-level",
    "tools-list",
    "prompts-list",
    "resources-list",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
}
ENTERPRISE_EXTENSION = "cross-app-access-complete-flow"


@pytest.fixture
def offline():
    with contextlib.closing(Namespace()) as namespace, namespace.entered():
        yield


def conformance(folder, *args):
    suite = [JS / "node_modules" / ".bin" / "conformance", *args, "--output-dir", folder]
    subprocess.run(suite, env=node_environment(), capture_output=True, timeout=250)


def read_problems(folder):
    """Returns what is wrong in each scenario, by name."""
    problems = {}
    for path in folder.glob("*/checks.json"):
        checks = json.loads(path.read_text())
        wrong = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
        name = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", path.parent.name)
        problems[name] = wrong if any(check["status"] == "SUCCESS" for check in checks) else [checks]
    return problems


def test_the_server(offline, caisson, tmp_path):
    with listening(caisson, tmp_path / "log", "--no-auth") as url:
        conformance(tmp_path, "server", "--url", url)
    problems = read_problems(tmp_path)
    for name in FOR_ANY_SERVER:
        assert problems[f"server-{name}"] == []


@pytest.mark.slow
def test_the_gateway(offline, caisson, tmp_path):
    """Behind it is a server with all that the suite calls by name, so every scenario applies."""
    servers = write_servers(tmp_path, a={"command": "python", "args": [str(SERVERS / "conformant.py")]})
    rules = write_policy(tmp_path, {"defaults": {"sampling": "allow"}})
    with listening(
        caisson, tmp_path / "log", servers, "--policy", rules, "--no-auth", command="gateway"
    ) as url:
        conformance(tmp_path, "server", "--url", url)
    problems = read_problems(tmp_path)
    assert len(problems) >= 30 and not any(problems.values()), {k: v for k, v in problems.items() if v}


def test_the_client(offline, tmp_path):
    client = f"{sys.executable} -IS {REPOSITORY / 'test' / 'harness' / 'conformance_client.py'} {CAISSON}"
    conformance(tmp_path, "client", "--command", client, "--suite", "all", "--timeout", "200000")
    problems = read_problems(tmp_path)
    assert problems["initialize"] == problems["tools_call"] == []
    # How soon it comes back depends on the machine's load.
    assert [check for check in problems["sse-retry"] if check["id"] != "client-sse-retry-timing"] == []
    problems = read_problems(tmp_path / "auth")
    del problems[ENTERPRISE_EXTENSION]
    assert len(problems) >= 21 and not any(problems.values()), {k: v for k, v in problems.items() if v}
