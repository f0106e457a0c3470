"""The SDK's git methods, against a remote inside the sandbox."""

import pytest
from e2b import GitUpstreamException
from harness import eventually, shell

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def commit(sandbox, repository, text):
    sandbox.files.write(f"{repository}/note", text)
    sandbox.git.add(repository)
    sandbox.git.commit(repository, text)


@pytest.fixture
def git(base):
    base.git.configure_user("Ada", "ada@example.com")
    base.git.init("one", initial_branch="main")
    commit(base, "one", "first")
    return base.git


def test_local_work(base, git):
    assert git.get_config("user.name") == "Ada"
    git.create_branch("one", "feature")
    base.files.write("one/note", "changed")
    status = git.status("one")
    assert (status.current_branch, [file.name for file in status.file_status]) == ("feature", ["note"])
    git.restore("one", ["note"])
    assert git.status("one").is_clean
    commit(base, "one", "second")
    git.reset("one", mode="hard", target="HEAD~1")
    assert base.files.read("one/note") == "first"
    git.checkout_branch("one", "main")
    git.delete_branch("one", "feature")
    assert git.branches("one").branches == ["main"]


def test_push_clone_and_pull(base, git):
    url = "git://127.0.0.1/remote.git"
    git.init("remote.git", bare=True, initial_branch="main")
    base.commands.run(
        "git daemon --base-path=. --export-all --enable=receive-pack --listen=127.0.0.1", background=True
    )
    eventually(lambda: shell(base, f"git ls-remote {url}").exit_code == 0, "the daemon")
    git.remote_add("one", "origin", url)
    assert git.remote_get("one", "origin") == url
    with pytest.raises(GitUpstreamException):
        git.pull("one")
    git.push("one", remote="origin", branch="main")
    git.clone(url, "two")
    commit(base, "one", "second")
    git.push("one")
    git.pull("two")
    assert base.files.read("two/note") == "second"
