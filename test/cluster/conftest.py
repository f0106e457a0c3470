"""These tests run inside a cluster of run.sh's, as `make test-cluster` has them do."""

import os

import pytest

pytest.register_assert_rewrite("ledger", "node", "release", "traffic")


@pytest.fixture(scope="session", autouse=True)
def _own_cluster():
    """They kill pods and change the firewall, so they must find no cluster but that one."""
    if os.getenv("KUBECONFIG") != "/run/cluster/kubeconfig":
        pytest.exit("Run these with make test-cluster, or through test/cluster/run.sh.", returncode=2)
