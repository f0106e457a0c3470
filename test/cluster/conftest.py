"""`make test-cluster` runs these inside a cluster of run.sh's, which those that use a Release need."""

import pytest
from conformance.conftest import pytest_pyfunc_call  # noqa: F401  (it holds test_pod_tier.py to the table)

pytest.register_assert_rewrite(
    "any_front.steps", "ledger", "node", "pod_release", "release", "stand_ins", "traffic"
)
