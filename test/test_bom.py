"""caisson bom."""

import hashlib
import json
import re
import secrets
from urllib.parse import unquote

import pytest
from harness import CAISSON
from harness.cyclonedx import Bill

POLICY = """
version: 1
classifier: {url: "http://127.0.0.1:9/classify"}
mcp:
  config: mcp.json
  servers:
    files: {tools: {write: deny}}
profiles:
  standard:
    egress:
      callers_may_allow: []
      allow:
        - {host: api.anthropic.com, ports: [443], secret: anthropic}
        - {host: llm.corp.test, ports: [8000], protocol: http, paths: [/v1/chat/completions]}
        - {host: docs.corp.test}
"""


def test_t5_templates_and_runtimes_are_listed_as_a_sandbox_finds_them(server, sandbox):
    done = server.cli("bom")
    bill = Bill(done.stdout)
    listed = {
        (kind, unquote(name), unquote(version))
        for ref in bill.needs["template:code-interpreter-v1"]
        for kind, name, version in re.findall(r"^pkg:(\w+)/(?:debian/)?([^@]+)@([^?]+)", ref)
    }

    def installed(kind, command):
        return {(kind, *line.split()) for line in sandbox.commands.run(command).stdout.splitlines()}

    assert installed("deb", "dpkg-query -W -f '${Package} ${Version}\\n'") == {
        p for p in listed if p[0] == "deb"
    }
    python = installed("pypi", "pip list --format=freeze | sed 's/==/ /' | tr A-Z_ a-z-")
    assert len(python) > 20 and python <= listed
    acorn = "/usr/local/lib/caisson/node_modules/acorn"
    assert installed("npm", f"echo acorn $(node -p 'require(\"{acorn}\").version')") <= listed

    assert (
        bill.digest("runtime:gvisor/runsc")
        == hashlib.sha256((CAISSON.parent / "runsc").read_bytes()).hexdigest()
    )
    assert bill.digest("template:code-interpreter-v1") in json.dumps(server.events(sandbox.sandbox_id))
    assert server.http("GET", "/caisson/v1/bom").status_code == 403


def test_t5_mcp_servers_skills_and_models_are_listed_with_no_server(caisson, tmp_path):
    token = secrets.token_hex(20)
    files = {"command": "npx", "args": ["-y", "@example/files"]}
    servers = {
        "files": files,
        "remote": {
            "url": f"https://mcp.test/mcp?api_key={token}",
            "headers": {"Authorization": f"Bearer {token}"},
        },
        "moved": {"command": "uvx", "args": ["new"], "env": {"API_TOKEN": token}},
    }
    package = {
        "ecosystem": "npm",
        "name": "@example/files",
        "version": "1.2.3",
        "digest": "sha512:" + "ab" * 64,
    }
    tools = {name: {"name": name, "description": "\x1b[2J\u202e"} for name in ("read", "write")}
    pinned = {
        "files": {"config": files, "packages": [package], "tools": tools},
        "moved": {"config": {"command": "uvx", "args": ["old"]}, "tools": {"stale": {}}},
    }
    (tmp_path / "policy.yaml").write_text(POLICY)
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (tmp_path / "mcp.lock").write_text(json.dumps({"version": 1, "servers": pinned}))
    (tmp_path / "skills/pdf").mkdir(parents=True)
    skill = b"---\nname: pdf\ndescription: Fills in forms.\nlicense: MIT\n---\nSteps.\n"
    (tmp_path / "skills/pdf/SKILL.md").write_bytes(skill)

    flags = "--only mcp,skills,endpoints --policy policy.yaml --skill skills -o bom.json"
    done = caisson("bom", *flags.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    text = (tmp_path / "bom.json").read_text()
    bill = Bill(text)
    assert token not in text and text.isascii()
    assert bill.group("mcp-server") == servers.keys() and bill.group("mcp-tool") == tools.keys()
    assert bill.property("mcp:files/write", "policy") == ["deny"]
    assert bill.digest("pkg:npm/%40example/files@1.2.3") == "ab" * 64
    assert bill.digest("skill:pdf/SKILL.md") == hashlib.sha256(skill).hexdigest()
    assert bill.group("model") == {"api.anthropic.com", "llm.corp.test", "classifier"}
    assert bill.group("egress") == {"docs.corp.test"} and not bill.group("template")
    assert (
        "remote: its packages and tools are not known" in done.stderr
        and "moved: its entry has changed" in done.stderr
    )
    assert bill.document["compositions"][0]["aggregate"] == "incomplete"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--only models", "has no part"),
        ("--only mcp --skill .", "--skill has no effect"),
        ("--only mcp --mcp absent.json", "absent.json"),
        ("--only skills --skill .", "no SKILL.md"),
        ("--template absent", "not found"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(caisson, tmp_path, flags, words):
    done = caisson("bom", "-o", "bom.json", *flags.split(), cwd=tmp_path)
    assert done.returncode == 1 and words in done.stderr and not (tmp_path / "bom.json").exists()
