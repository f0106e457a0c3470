"""One server for the tests of teams, each of which makes teams of its own."""

import contextlib
import itertools
import json
import os
import subprocess
import types

import pytest
from harness import Server
from harness.clients import local_rule, on_loopback
from harness.images import Image, Registry, shell_layer
from harness.teams import Team
from harness.upstream import Upstream

GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
FIRST_COMMIT = (
    "git init -qb main; echo one >a; git add a; git -c user.name=a -c user.email=a@example.com commit -qm a"
)


@pytest.fixture(scope="package")
def world(tmp_path_factory):
    """Its policy shares a repository and MCP servers with the teams zebra and busy."""
    folder = tmp_path_factory.mktemp("teams")
    repository, servers = folder / "repository", folder / "servers.json"
    repository.mkdir()
    subprocess.run(["sh", "-ec", FIRST_COMMIT], cwd=repository, env=os.environ | GIT_ENV, check=True)
    servers.write_text(json.dumps({"mcpServers": {"silent": {"command": "true"}}}))
    with Registry() as registry, Upstream() as web:
        rules = [local_rule("web.test", web), local_rule("ask.test", web, ask=True)]
        policy = {
            "version": 1,
            "network": {"proxy": "none", "hosts": on_loopback("web.test", "ask.test", "denied.test")},
            "profiles": {
                "online": {"egress": {"allow": rules}},
                "wary": {"alerts": {"denied_destination": "pause"}},
            },
            "images": {"allow": [f"{registry.host}/open/*"], "private": [registry.host]},
            "workspaces": {
                "repositories": {"zebra-app": {"path": str(repository), "teams": ["zebra", "busy"]}}
            },
            "mcp": {"config": str(servers), "teams": ["zebra", "busy"]},
        }
        with Server(folder, json.dumps(policy), ["--pool", "0"], GIT_ENV) as server:
            image = registry.push("open/tiny:1", Image(shell_layer()))
            yield types.SimpleNamespace(server=server, web=web, image=image, repository=repository)


@pytest.fixture
def server(world):
    return world.server


NUMBERS = itertools.count()


@pytest.fixture
def new_team(server):
    """Makes teams that are removed after the test. It takes quotas as keywords."""
    with contextlib.ExitStack() as teams:
        yield lambda name=None, **settings: teams.enter_context(
            Team(server, name or f"t{next(NUMBERS)}", **settings)
        )
