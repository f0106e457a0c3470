"""The other official clients, and the examples, each aimed at the server as the README says."""

import shutil
import sys

import pytest
from harness import REPOSITORY
from harness.reader import TOOLS, run_client

JS = REPOSITORY / "test" / "js"


def test_the_older_python_sdk(server):
    tour = REPOSITORY / "test" / "older_sdk" / "tour.py"
    assert run_client(server, TOOLS / "sdk-v1" / "bin" / "python", tour).startswith("toured with e2b 2.45.")


@pytest.mark.parametrize("suite", sorted(JS.glob("*.test.mjs")), ids=lambda suite: suite.name)
def test_the_javascript_sdks(server, suite):
    report = run_client(server, "node", "--test", "--test-reporter=tap", suite)
    assert "# fail 0" in report and "# pass 0" not in report


@pytest.mark.parametrize(
    ("runner", "name"), [(sys.executable, "first_cell.py"), ("node", "first_cell.mjs")], ids=["py", "mjs"]
)
def test_the_examples(server, tmp_path, runner, name):
    shutil.copy(REPOSITORY / "examples" / "sdk" / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(JS / "node_modules")
    before = server.sandbox_ids()
    assert run_client(server, runner, name, cwd=tmp_path) == "adding 10 squares\n385\n"
    assert server.sandbox_ids() == before
