"""The client that MCP's conformance suite runs: caisson mcp login, with curl as the person.

The suite passes the server's URL, and in the environment what a user would have been told.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

caisson, url = sys.argv[1:]
scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
told = json.loads(os.getenv("MCP_CONFORMANCE_CONTEXT", "{}"))

with tempfile.TemporaryDirectory() as folder:
    os.environ.update(
        CAISSON_DATA=folder,
        CAISSON_OAUTH_CLIENT_SECRET=told.get("client_secret", ""),
        BROWSER="curl --silent --location --noproxy *",
    )
    flags = ["--client-metadata", "https://conformance-test.local/client-metadata.json"]
    if "client_id" in told:
        flags += ["--client-id", told["client_id"]]
    if "private_key_pem" in told:
        Path(folder, "key.pem").write_text(told["private_key_pem"])
        flags += ["--client-key", Path(folder, "key.pem")]
    if "client-credentials" in scenario:
        flags.append("--client-credentials")
    sys.exit(subprocess.run([caisson, "mcp", "login", url, *flags]).returncode)
