"""Fixtures for tests that drive real sandboxes. They need `make build` and the built-in templates."""

import contextlib
import os
import shutil

import pytest

pytest.register_assert_rewrite("harness")

from harness import CommandLine, Server  # noqa: E402
from harness.backends import Database, Storage  # noqa: E402
from harness.cluster import Cluster  # noqa: E402
from harness.host import cache_dir  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--on-cluster", action="store_true", help="make the shared server two fronts and two workers"
    )


def pytest_collection_modifyitems(config, items):
    """On a cluster, leaves out the tests that start a single machine, or look inside one."""
    if config.getoption("--on-cluster"):
        left_out = [i for i in items if "start_server" in i.fixturenames or i.get_closest_marker("one_host")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def _no_other_server():
    """Keeps the SDK from taking a server or a key from the shell that runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("E2B_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def backends():
    """PostgreSQL and the storage, for clusters of plain processes."""
    with Database() as database, Storage() as storage:
        yield database, storage


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory, backends):
    with Cluster(tmp_path_factory.mktemp("cluster"), *backends, flags=["--pool", "1"]) as started:
        started.await_storage()
        yield started


@pytest.fixture
def cluster(shared_cluster):
    """Fronts and workers as plain processes. A test may stop any of them, and change the policy's file."""
    policy = shared_cluster.policy_file.read_text()
    yield shared_cluster
    shared_cluster.policy_file.write_text(policy)
    for backend in (shared_cluster.database, shared_cluster.storage):
        if not backend.process:
            backend.start()
    shared_cluster.start()
    shared_cluster.kill_sandboxes()


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    """The server that tests share, with the built-in policy. Do not stop it."""
    if request.config.getoption("--on-cluster"):
        yield request.getfixturevalue("shared_cluster")
        return
    with Server(tmp_path_factory.mktemp("server"), flags=["--pool", "1"]) as shared:
        yield shared


@pytest.fixture
def start_server(tmp_path_factory):
    """Starts servers that end with the test. They keep no pool, unless flags ask for one."""
    with contextlib.ExitStack() as servers:

        def start(policy=None, flags=(), env=None):
            folder = tmp_path_factory.mktemp("server")
            return servers.enter_context(Server(folder, policy, ["--pool", "0", *flags], env))

        yield start


@pytest.fixture
def new_sandbox(server):
    """Creates sandboxes on the shared server that end with the test. It takes what Sandbox.create does."""
    with contextlib.ExitStack() as sandboxes:
        yield lambda **arguments: sandboxes.enter_context(server.create(**arguments))


@pytest.fixture
def sandbox(new_sandbox):
    """A fresh sandbox of the code interpreter's template."""
    return new_sandbox()


@pytest.fixture
def base(new_sandbox):
    """A fresh sandbox of the base template, which starts sooner."""
    return new_sandbox(template="base")


@pytest.fixture
def caisson(tmp_path_factory):
    """Calls the command line on an empty data directory, so that it finds no server."""
    return CommandLine(tmp_path_factory.mktemp("data"))


@pytest.fixture
def own_cache(tmp_path):
    """A cache that has the built images, and that a test may spoil."""
    cache = tmp_path / "cache"
    shutil.copytree(cache_dir() / "templates", cache / "templates", ignore=shutil.ignore_patterns("work"))
    (cache / "images").mkdir()
    for image in (cache_dir() / "images").glob("*.erofs"):
        (cache / "images" / image.name).symlink_to(image)
    yield cache
    shutil.rmtree(cache, ignore_errors=True)
