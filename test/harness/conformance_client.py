"""The client that MCP's conformance suite runs: the gateway, and mcp login with curl as the person.

The suite passes the server's URL, and in the environment what a user would have been told.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

caisson, url = sys.argv[1:]
scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
told = json.loads(os.getenv("MCP_CONFORMANCE_CONTEXT", "{}"))


def call_through_gateway(tool="test-tool"):
    servers = Path(os.environ["CAISSON_DATA"], "servers.json")
    servers.write_text(json.dumps({"mcpServers": {"remote": {"url": url}}}))
    messages = [
        {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}},
        {"id": 2, "method": "tools/call", "params": {"name": tool, "arguments": {"a": 1, "b": 2}}},
    ]
    lines = "".join(json.dumps({"jsonrpc": "2.0"} | message) + "\n" for message in messages)
    gateway = [caisson, "mcp", "gateway", servers, "--allow-private", url.split("/")[2]]
    answers = subprocess.run(gateway, input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout
    print(answers, file=sys.stderr)
    return answers


with tempfile.TemporaryDirectory() as folder:
    os.environ.update(
        CAISSON_DATA=folder,
        CAISSON_OAUTH_CLIENT_SECRET=told.get("client_secret", ""),
        BROWSER="curl --silent --location --noproxy *",
    )
    if not scenario.startswith("auth/"):
        call_through_gateway({"sse-retry": "test_reconnection"}.get(scenario, "add_numbers"))
        sys.exit()
    flags = ["--client-metadata", "https://conformance-test.local/client-metadata.json"]
    if "client_id" in told:
        flags += ["--client-id", told["client_id"]]
    if "private_key_pem" in told:
        Path(folder, "key.pem").write_text(told["private_key_pem"])
        flags += ["--client-key", Path(folder, "key.pem")]
    if "client-credentials" in scenario:
        flags.append("--client-credentials")
    login = [caisson, "mcp", "login", url, *flags]
    status = subprocess.run(login).returncode
    if scenario.endswith("scope-step-up"):
        # Only a call needs the wider scope. The gateway's refusal says how to log in for it.
        scope = re.search(r"--scope=[\w:,]+", call_through_gateway())
        status = subprocess.run([*login, scope[0]]).returncode
        assert '"content"' in call_through_gateway()
    sys.exit(status)
