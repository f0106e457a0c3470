"""One server whose policy names registries on loopback. Each image has a layer that is new to the cache."""

import contextlib
import json
import secrets
import types

import pytest
from harness import Server
from harness.clients import local_rule, on_loopback
from harness.images import Image, Login, Registry, entry, shell_layer, tar
from harness.upstream import Authority, Upstream


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    ca, login = Authority(folder), Login("operator", "open-sesame")
    with contextlib.ExitStack() as stack:
        registry, unlisted = stack.enter_context(Registry()), stack.enter_context(Registry())
        locked = stack.enter_context(Registry(login))
        secure = stack.enter_context(Registry(tls=ca.context("registry.test")))
        web = stack.enter_context(Upstream(tls=ca.context("web.test")))
        (folder / "config.json").write_text(json.dumps({"auths": {locked.host: {"auth": login.encoded}}}))
        policy = {
            "version": 1,
            "network": {
                "proxy": "none",
                "hosts": on_loopback("registry.test", "web.test", "denied.test"),
                "ca_file": str(ca.file),
                "mirrors": {
                    "apt": "http://mirror.test/debian",
                    "pip": "http://mirror.test/simple",
                    "npm": [],
                    "go": [],
                },
            },
            "profiles": {
                "builder": {
                    "egress": {"packages": True, "allow": [local_rule("web.test", web, protocol="http")]}
                }
            },
            "images": {
                "allow": [
                    f"{registry.host}/open/*",
                    f"{locked.host}/*",
                    f"{unlisted.host}/*",
                    "registry.test:*/*",
                ],
                "credentials": [f"{locked.host}/lent/*"],
                "private": [registry.host, locked.host, "registry.test"],
                "build_profile": "builder",
            },
        }
        server = stack.enter_context(
            Server(folder, json.dumps(policy), ["--pool", "0"], {"DOCKER_CONFIG": str(folder)})
        )
        yield types.SimpleNamespace(
            server=server,
            registry=registry,
            unlisted=unlisted,
            locked=locked,
            secure=secure,
            web=web,
            login=login,
        )


@pytest.fixture
def word():
    """A word that no cache has seen."""
    return "w" + secrets.token_hex(6)


@pytest.fixture
def tiny(word):
    """An image with a shell, and the word in /word."""
    return Image(shell_layer(), tar(entry("word", word)))


@pytest.fixture
def alone(caisson, tmp_path):
    """Calls the command line with no server, no proxy and no Docker settings."""
    env = {"DOCKER_CONFIG": str(tmp_path), "NO_PROXY": "*", "no_proxy": "*"}
    return lambda *args, **options: caisson(*args, env=env | options.pop("env", {}), **options)
