"""Long and rough use of one server. `make test-soak` runs it, as root."""

import contextlib

import pytest
from harness.namespace import Namespace


@pytest.fixture(scope="session", autouse=True)
def _no_route_out():
    """The floods have nowhere to go, whatever the gateway makes of them."""
    with contextlib.closing(Namespace()) as namespace, namespace.entered():
        yield


@pytest.fixture
def figure(capsys):
    """Prints a line of the run's report."""

    def show(line):
        with capsys.disabled():
            print(f"\n  {line}", end="", flush=True)

    return show
