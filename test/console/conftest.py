"""One server for the console's tests, with an identity provider and an API on loopback."""

import json
import types

import pytest
from harness import Server
from harness.clients import local_rule, on_loopback
from harness.identity import provider
from harness.upstream import Upstream, free_port

PEOPLE = [
    {"claims": {"groups": "platform"}, "team": "default", "role": "admin"},
    {"claims": {"groups": "security"}, "team": "default", "role": "approver"},
    {"claims": {"groups": "data"}, "team": "data", "role": "agent", "profiles": ["strict"]},
]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    url = f"http://127.0.0.1:{free_port()}"
    with provider() as identity, Upstream() as api:
        client, secret = identity.register(f"{url}/console/")
        (folder / "oidc-secret").write_text(secret + "\n")

        def policy(people=PEOPLE, **console):
            oidc = {"issuer": identity.issuer, "client_id": client, "client_secret_file": "oidc-secret"}
            return json.dumps(
                {
                    "version": 1,
                    "network": {"proxy": "none", "hosts": on_loopback("api.test", "denied.test")},
                    "profiles": {
                        "standard": {"egress": {"allow": [local_rule("api.test", api, ask=["POST"])]}}
                    },
                    "console": {"url": url, "oidc": oidc | {"people": people}} | console,
                }
            )

        server = Server(folder, policy(), ["--pool", "0"])
        server.url = url
        with server:
            yield types.SimpleNamespace(server=server, identity=identity, api=api, policy=policy)


@pytest.fixture(scope="session")
def server(site):
    return site.server


@pytest.fixture
def reload_policy(site):
    """Changes the policy's console key until the test ends."""

    def reload(**console):
        site.server.policy_file.write_text(site.policy(**console))
        site.server.admin("POST", "/caisson/v1/policy/reload").raise_for_status()

    yield reload
    reload()


@pytest.fixture
def api(site):
    site.api.forget()
    return site.api
