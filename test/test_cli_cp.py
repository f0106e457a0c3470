"""caisson cp."""

import os

import pytest
from harness import shell


def tree(folder):
    return {
        str(path.relative_to(folder)): None
        if path.is_dir()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
    }


@pytest.fixture
def cp(server, tmp_path):
    def run(*args, status=0, **options):
        done = server.cli("cp", *args, cwd=tmp_path, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


def test_a_folder_goes_in_and_comes_back(cp, base, tmp_path):
    at, project = base.sandbox_id + ":", tmp_path / "project"
    (project / ".git" / "empty").mkdir(parents=True)
    (project / "~ é:&.bin").write_bytes(os.urandom(3 << 20))
    (project / "run").write_text("#!/bin/sh\necho ran\n")
    (project / "run").chmod(0o755)
    expected = tree(project)
    (tmp_path / "private").write_text("the host's")
    (project / "link").symlink_to(tmp_path / "private")

    assert "link" in cp("project", at).stderr
    assert shell(base, "test ! -e project/link && project/run").stdout == "ran\n"
    cp(at + "project", "renamed")
    assert tree(tmp_path / "renamed") == expected

    cp("renamed/.", at + "/tmp/a/b")
    (tmp_path / "exists").mkdir()
    cp(at + "/tmp/a/b", "exists")
    assert tree(tmp_path / "exists" / "b") == expected
    cp(at + "/tmp/a/.", "exists/b/.git")
    assert tree(tmp_path / "exists" / "b" / ".git" / "b") == expected


def test_files_and_streams(cp, base, tmp_path):
    at, data = base.sandbox_id + ":", bytes(range(256))
    cp("-", at + "/root/data", "--user", "root", input=data)
    assert cp(at + "/root/data", "-", "--user", "root", text=False).stdout == data
    cp(at + "/root/data", "new/", "--user", "root")
    cp("new/data", at + "folder/")
    cp("new/data", at + "folder")
    shell(base, "ln -s folder/data link")
    cp(at + "link", "copy")
    assert tree(tmp_path) == {"new": None, "new/data": (data, False), "copy": (data, False)}

    for args, cause in [
        ([at + "none", "x"], "none"),
        (["none", at], "none"),
        (["copy", "x"], "ID:PATH"),
        ([at + "a", at + "b"], "ID:PATH"),
        (["copy", "no-such:x"], "not found"),
        ([at + "link", "copy", "--max-size", "255"], "--max-size"),
    ]:
        assert cause in cp(*args, status=1).stderr
    assert tree(tmp_path) == {"new": None, "new/data": (data, False), "copy": (data, False)}


def test_a_guests_links_and_names_do_nothing_on_the_host(cp, base, tmp_path):
    outside, out = tmp_path / "outside", tmp_path / "out"
    outside.mkdir()
    shell(
        base,
        f"mkdir out; cd out; ln -s {outside} link; ln -s .. up; mkfifo pipe; "
        r"echo x >$'\e[2J'; echo x >plain; chmod 6777 plain",
    )
    done = cp(base.sandbox_id + ":out", ".", status=1)
    assert tree(out) == {"plain": (b"x\n", True)} and (out / "plain").stat().st_mode & 0o6002 == 0
    assert len(done.stderr.splitlines()) == 5 and "\x1b" not in done.stderr

    shell(base, "mkdir many; for n in {1..25}; do ln -s / many/$n; done")
    assert cp(base.sandbox_id + ":many", ".").stderr.splitlines()[10:] == ["caisson: 15 more are left out"]

    # Nor does it write through a link that the destination has already.
    (out / "link").symlink_to(outside)
    shell(base, "rm out/link; mkdir out/link; echo x >out/link/file")
    cp(base.sandbox_id + ":out", ".", status=1)
    assert tree(outside) == {}
