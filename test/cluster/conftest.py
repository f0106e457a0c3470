"""`make test-cluster` runs these inside a cluster of run.sh's, which those that use a Release need."""

import pytest

pytest.register_assert_rewrite("ledger", "node", "release", "traffic")
