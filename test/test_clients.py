"""The other official clients, and the examples, each aimed at the server as the README says."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import CAISSON, REPOSITORY, environment

TOOLS = REPOSITORY / ".tools"
JS = REPOSITORY / "test" / "js"


def run_client(server, *command, cwd=None):
    path = os.pathsep.join([str(CAISSON.parent), str(TOOLS / "node" / "bin"), os.environ["PATH"]])
    # Without the variables, a client would call E2B's own service.
    script = 'exports=$(caisson env) && eval "$exports" && exec "$@"'
    done = subprocess.run(
        ["sh", "-c", script, "sh", *command],
        env=environment(PATH=path, CAISSON_DATA=str(server.data)),
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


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
