"""One suite for every tier. Each test is a row of the table in docs/tiers.md, and must agree with it.

CONFORMANCE_TIERS names the tiers to run, CONFORMANCE_MICROVM holds the policy's tiers.microvm, and
CONFORMANCE_WRITE=1 rewrites the table from what the tests find. The tier pod needs Kubernetes, so
test/cluster/test_pod_tier.py runs the suite on that.
"""

import contextlib
import functools
import os
import re

import pytest
from e2b import SandboxException
from harness import REPOSITORY, Server
from harness.upstream import Upstream

ALL_TIERS = ["gvisor", "microvm", "container", "wasm", "pod"]
TIERS = os.getenv("CONFORMANCE_TIERS", ",".join(ALL_TIERS[:-1])).split(",")
TABLE = REPOSITORY / "docs" / "tiers.md"

POLICY = """
version: 1
tiers: {tiers}
network: {{proxy: none, hosts: {{allowed.test: {host}, denied.test: {host}}}}}
profiles:
  standard:
    tier: {default}
    tiers: &all [gvisor, microvm, container, wasm, pod]
    limits: {{cpus: 1, memory: 256MiB, disk: 64MiB, processes: 48, output: 1MiB}}
    egress:
      allow: [{{host: allowed.test, ports: [{port}], private: true}}]
  traced: {{tiers: *all, trace: all}}
  strict:
    tiers: *all
    limits: {{cpus: 1, memory: 256MiB, lifetime: 1h}}
"""


class Tier:
    """Makes sandboxes of one tier, which end with the test."""

    def __init__(self, name, server, web):
        self.name, self.server, self.web = name, server, web
        self.made = contextlib.ExitStack()

    def create(self, profile="standard", **arguments):
        metadata = {"caisson.tier": self.name, "caisson.profile": profile}
        arguments = {"template": "base", "timeout": 3000, "request_timeout": 600} | arguments
        return self.made.enter_context(self.server.create(metadata=metadata, **arguments))

    @functools.cached_property
    def shared(self):
        """A sandbox for the tests that leave it usable. It ends with the server."""
        sandbox = self.create(envs={"COLOUR": "teal"})
        self.made.pop_all()
        return sandbox


@pytest.fixture(scope="package", params=TIERS)
def one_tier(request, tmp_path_factory):
    with Upstream() as web:
        microvm = os.getenv("CONFORMANCE_MICROVM", "{emulate: true}") if request.param == "microvm" else "{}"
        policy = POLICY.format(
            tiers=f"{{microvm: {microvm}}}", default="gvisor", host="127.0.0.1", port=web.port
        )
        flags = ["--pool", "0", "--queue-timeout", "10m"]
        with Server(tmp_path_factory.mktemp(request.param), policy, flags) as server:
            tier = Tier(request.param, server, web)
            assert tier.shared.is_running()  # a tier that is not available fails every row
            yield tier


@pytest.fixture
def tier(one_tier):
    with one_tier.made:
        yield one_tier


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """A test's cell is "no" if the tier refuses by name, or what the test notes, or else "yes"."""
    if "tier" not in pyfuncitem.funcargs:
        return (yield)
    tier = pyfuncitem.funcargs["tier"]
    tier.note = "yes"
    try:
        yield
    except SandboxException as refusal:
        if not re.search(rf"(?i)tier {tier.name}|{tier.name} (tier|sandbox)", str(refusal)):
            raise
        tier.note = "no"
    check_cell(pyfuncitem.function.__doc__, tier.name, tier.note)
    return True


def check_cell(title, tier, found):
    lines = TABLE.read_text().splitlines()
    at = next((i for i, line in enumerate(lines) if line.startswith(f"| {title} |")), None)
    if at is None:
        at = lines.index("", lines.index(f"| | {' | '.join(f'`{name}`' for name in ALL_TIERS)} |"))
        lines.insert(at, f"| {title} |" + " ? |" * len(ALL_TIERS))
    cells, column = [cell.strip() for cell in lines[at].strip("|").split("|")], ALL_TIERS.index(tier) + 1
    if os.getenv("CONFORMANCE_WRITE"):
        cells[column] = found
        lines[at] = f"| {' | '.join(cells)} |"
        TABLE.write_text("\n".join(lines) + "\n")
    assert cells[column] == found, f"docs/tiers.md says {cells[column]!r}; CONFORMANCE_WRITE=1 rewrites it"
