"""A server that npx would fetch, from a registry on loopback."""

import base64
import hashlib
import io
import json
import secrets
import tarfile

from harness.gateway import SERVERS, events, gateway, write_policy, write_servers
from harness.upstream import Upstream


def tarball(name, version):
    files = {
        "package.json": json.dumps({"name": name, "version": version, "bin": {"serve": "serve.py"}}),
        "serve.py": "#!/usr/bin/env python3\nimport tiny\n"
        f"tiny.tool(lambda _: '{version}', 'version')\ntiny.serve()",
        "tiny.py": (SERVERS / "tiny.py").read_text(),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


def test_t5_the_pinned_package_runs_whatever_the_registry_has_since(caisson, tmp_path):
    name, releases = f"served-{secrets.token_hex(4)}", {}

    def integrity(version):
        return "sha512-" + base64.b64encode(hashlib.sha512(releases[version]).digest()).decode()

    def registry(exchange):
        if exchange.seen.path.endswith(".tgz"):
            return exchange.reply(releases[exchange.seen.path.removesuffix(".tgz").rpartition("-")[2]])
        base = f"http://{exchange.seen.headers['Host']}/{name}/-/{name}"
        versions = {
            version: {"name": name, "version": version, "bin": {"serve": "serve.py"}}
            | {"dist": {"tarball": f"{base}-{version}.tgz", "integrity": integrity(version)}}
            for version in releases
        }
        exchange.reply(
            json.dumps({"name": name, "dist-tags": {"latest": max(releases)}, "versions": versions})
        )

    with Upstream(registry) as upstream:
        mirrors = {"npm": upstream.url("npm.test"), "pip": [], "apt": [], "go": []}
        network = {"proxy": "none", "hosts": {"npm.test": "127.0.0.1"}, "mirrors": mirrors}
        servers = write_servers(tmp_path, a={"command": "npx", "args": ["-y", name]})
        flags = [servers, "--policy", write_policy(tmp_path, network=network)]
        releases["1.0.0"] = tarball(name, "1.0.0")
        done = caisson("mcp", "pin", *flags)
        assert done.returncode == 0, done.stderr
        (pinned,) = json.loads((tmp_path / "servers.lock").read_text())["servers"]["a"]["packages"]
        assert pinned["digest"] == "sha512:" + hashlib.sha512(releases["1.0.0"]).hexdigest()

        releases["2.0.0"] = tarball(name, "2.0.0")
        upstream.forget()
        with gateway(caisson, *flags) as client:
            assert client.call("version") == "1.0.0" and upstream.requests == []
        (installer,) = (event["sandbox"] for event in events(caisson, "mcp.install"))
        assert installer not in {event["sandbox"] for event in events(caisson, "mcp.start")}

        # A scan installs anew, as another machine would.
        releases["1.0.0"] = tarball(name, "not what was pinned")
        done = caisson("scan", "mcp", *flags)
        assert done.returncode == 2 and "EINTEGRITY" in done.stdout, done.stdout
