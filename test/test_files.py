"""Files, through the newest Python SDK."""

import hashlib
import io
import random

import pytest
from e2b import FileNotFoundException, FileType, InvalidArgumentException


def test_write_and_read(base):
    written = base.files.write("deep/er/note.txt", "héllo\r\n")
    assert (written.name, written.path) == ("note.txt", "/home/user/deep/er/note.txt")
    assert base.files.read("~/deep/er/note.txt") == "héllo\r\n"
    base.files.write(written.path, "")
    assert base.files.read(written.path) == ""
    base.files.write("/opt/of-root", "x", user="root")
    owners = base.commands.run("stat -c %U:%a deep deep/er/note.txt /opt/of-root").stdout
    assert owners.split() == ["user:755", "user:644", "root:644"]


def test_write_several(base):
    files = {"/tmp/a/one": "1", "two": b"\x00\xff", "/tmp/b/three": io.BytesIO(b"3")}
    written = base.files.write_files([{"path": path, "data": data} for path, data in files.items()])
    assert [entry.path for entry in written] == ["/tmp/a/one", "/home/user/two", "/tmp/b/three"]
    assert [base.files.read(path, format="bytes") for path in files] == [b"1", b"\x00\xff", b"3"]


@pytest.mark.parametrize("options", [{}, {"gzip": True}], ids=["plain", "gzip"])
def test_a_large_binary_file(base, options):
    content = random.randbytes(12_000_001)
    digest = hashlib.sha256(content).hexdigest()
    base.files.write("large", content, **options)
    assert base.commands.run("sha256sum large").stdout.split()[0] == digest
    assert hashlib.sha256(b"".join(base.files.read("large", format="stream"))).hexdigest() == digest


def test_odd_names(base):
    plain = ["with space", "ünï 日本語", "a&b=c?d#e", "100%22+1", "back\\slash", "-rf"]
    # In a batch the client turns these into %22 and %0A, which the server cannot tell from the name above.
    alone = [*plain, 'quo"te', "new\nline"]
    for name in alone:
        assert base.files.write(f"one/{name}", name).name == name
    base.files.write_files([{"path": f"many/{name}", "data": name} for name in plain])
    for folder, names in [("one", alone), ("many", plain)]:
        assert sorted(entry.name for entry in base.files.list(folder)) == sorted(names)
        assert [base.files.read(f"{folder}/{name}") for name in names] == names


def test_list_and_info(base):
    base.commands.run("mkdir -p top/sub && printf abc > top/sub/file && ln -s sub/file top/link")
    assert [entry.name for entry in base.files.list("top")] == ["link", "sub"]
    below = [entry.path.removeprefix("/home/user/top/") for entry in base.files.list("top", depth=2)]
    assert below == ["link", "sub", "sub/file"]

    info = base.files.get_info("top/sub/file")
    assert (info.type, info.size, info.mode, info.permissions) == (FileType.FILE, 3, 0o644, "-rw-r--r--")
    assert (info.owner, info.group, info.symlink_target) == ("user", "user", None)
    assert base.files.get_info("top/sub").type == FileType.DIR
    assert base.files.get_info("top/link").symlink_target.endswith("sub/file")


def test_make_dir_exists_and_remove(base):
    assert not base.files.exists("a/b")
    assert base.files.make_dir("a/b") is True
    assert base.files.make_dir("a/b") is False
    base.files.write("a/b/file", "x")
    assert base.files.exists("a/b/file")
    base.files.remove("a")
    assert not base.files.exists("a")
    base.files.remove("a")


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_rename_also_across_mounts(new_sandbox, profile):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": profile})
    sandbox.commands.run("mkdir /tmp/tree; cd /tmp/tree; echo hi > run; chmod 750 run; ln -s run link")
    assert sandbox.files.rename("/tmp/tree", "new/tree").path == "/home/user/new/tree"
    assert sandbox.files.rename("new/tree", "moved").type == FileType.DIR
    assert not sandbox.files.exists("/tmp/tree") and not sandbox.files.exists("new/tree")
    kept = sandbox.commands.run("cd moved; stat -c %U:%a run; readlink link; cat link")
    assert kept.stdout.split() == ["user:750", "run", "hi"]


def test_mistakes(base):
    for use in (base.files.read, base.files.get_info, base.files.list, lambda p: base.files.rename(p, "x")):
        with pytest.raises(FileNotFoundException):
            use("missing")
    base.commands.run("touch file; mkfifo pipe")
    for use in (
        lambda: base.files.read("/tmp"),
        lambda: base.files.read("pipe"),
        lambda: base.files.read("/dev/zero"),
        lambda: base.files.write("/tmp", "x"),
        lambda: base.files.write("file/below", "x"),
        lambda: base.files.list("file"),
        lambda: base.files.make_dir("file"),
    ):
        with pytest.raises(InvalidArgumentException):
            use()


def test_links(base):
    base.commands.run(
        "mkdir -p top/sub; cd top; touch file; ln -s file to-file; ln -s sub to-dir; ln -s gone to-none"
    )
    links = {e.name: (e.type, e.symlink_target_type, e.symlink_target) for e in base.files.list("top")[2:]}
    assert links == {
        "to-file": (FileType.SYMLINK, FileType.FILE, "/home/user/top/file"),
        "to-dir": (FileType.SYMLINK, FileType.DIR, "/home/user/top/sub"),
        "to-none": (FileType.SYMLINK, None, "gone"),
    }
    base.files.write("top/to-dir/inner", "x")
    assert [entry.name for entry in base.files.list("top/to-dir")] == ["inner"]
    base.files.remove("top/to-dir")
    assert base.files.read("top/sub/inner") == "x"


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_metadata(new_sandbox, profile):
    files = (sandbox := new_sandbox(template="base", metadata={"caisson.profile": profile})).files
    assert files.write("/tmp/a", "longer", metadata={"Author": "Ada", "b": "c"}).metadata == {
        "author": "Ada",
        "b": "c",
    }
    assert files.write("/tmp/a", "short", metadata={"d": "e f"}).metadata == {"d": "e f"}
    assert files.rename("/tmp/a", "top/a").metadata == {"d": "e f"}
    sandbox.commands.run("""python3 -c 'import os; os.setxattr("top/a", "user.e2b.g", b"h")'""")
    assert files.list("top")[0].metadata == {"d": "e f", "g": "h"}

    for too_much in ({"k" * 247: "v"}, {"k": "v" * 4087}):
        with pytest.raises(InvalidArgumentException, match="metadata"):
            files.write("top/a", "lost", metadata=too_much)
    assert files.read("top/a") == "short"
    assert files.write("top/a", "", metadata={"k": "v" * 4086}).metadata == {"k": "v" * 4086}
    files.write("top/a", "plain")
    assert files.get_info("top/a").metadata is None
