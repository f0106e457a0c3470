"""Workspaces, with the host's real git and Git LFS."""

import concurrent.futures
import hashlib
import json
import os
import re
import secrets
import subprocess
import types

import pytest
from e2b_code_interpreter import Sandbox
from harness import Server, cell, eventually, shell
from harness.approvals import APPROVALS, answer, held
from harness.mcp_clients import over_stdio
from harness.openapi import Described

WORKSPACES = "/caisson/v1/workspaces"
GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def sh(folder, script):
    ran = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | GIT_ENV, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def new_repository(folder, script=""):
    folder.mkdir(exist_ok=True)
    sh(
        folder,
        "git init -qb main; git config user.name Ann; git config user.email ann@example.com\n"
        f"echo one >a.txt; echo two >b.txt\n{script}\ngit add -A; git commit -qm first",
    )
    return folder


def fingerprint(repository):
    """Returns all that a checkout and its index have."""
    files = [p for p in repository.rglob("*") if p.is_file() and (".git" not in p.parts or p.name == "index")]
    return {p: hashlib.sha256(p.read_bytes()).hexdigest() for p in files if "worktrees" not in p.parts}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspaces")
    app, other = new_repository(folder / "app"), new_repository(folder / "other")
    repositories = {"app": str(app), "other": {"path": str(other), "keys": ["careful"], "ask": True}}
    policy = json.dumps({"version": 1, "workspaces": {"repositories": repositories}})
    with Server(folder, policy, ["--pool", "0"], GIT_ENV) as server:
        yield types.SimpleNamespace(server=server, app=app, folder=folder)


@pytest.fixture
def server(world):
    return world.server


def open_workspace(server, repository, *flags):
    created = server.cli("workspace", "create", repository, *flags)
    assert created.returncode == 0, created.stderr
    return Sandbox.connect(created.stdout.strip(), **server.options), created.stderr


def open_as_agent(server, repository="app", key=None):
    created = server.http("POST", WORKSPACES, key=key, json={"repository": repository})
    return Sandbox.connect(created.raise_for_status().json()["id"], **server.options)


def work(box, script):
    return box.commands.run(f"set -e; cd workspace; {script}").stdout


def review(server, box, key=None):
    return server.http("POST", f"{WORKSPACES}/{box.sandbox_id}/reviews", key=key)


def apply(server, box, key=None, **request):
    return server.http("POST", f"{WORKSPACES}/{box.sandbox_id}/apply", key=key, json=request)


def test_a_repository_goes_in_whole_and_the_work_comes_back_on_a_branch(server, tmp_path):
    private, ran = secrets.token_hex(16), tmp_path / "ran"
    new_repository(tmp_path / "library")
    repository = new_repository(
        tmp_path / "app",
        """git lfs install --local >/dev/null; git lfs track '*.bin' >/dev/null
        head -c 5000 /dev/urandom >model.bin
        cp model.bin kept.bin; echo x >>kept.bin; echo .env >.gitignore; echo three >c.txt
        echo 'echo hi' >run.sh
        echo '*.spy filter=spy diff=spy' >>.gitattributes
        git -c protocol.file.allow=always submodule -q add ../library library""",
    )
    sh(
        repository,
        f"""git tag -am one v1; git checkout -qb hidden; echo {private} >hidden; git add hidden
        git commit -qm hidden; git checkout -q main
        echo staged >>a.txt; git add a.txt; echo unstaged >>a.txt; rm b.txt; chmod +x run.sh
        ln -s a.txt link; echo new >'new ü.txt'
        echo dirty >>library/a.txt; head -c 6000 /dev/urandom >model.bin
        echo {private} | tee .env library/.netrc deploy.pem >/dev/null
        git remote add origin https://ann:{private}@git.example.com/app.git
        git config http.extraHeader {private}
        for hook in post-checkout reference-transaction post-index-change pre-commit; do
            printf '#!/bin/sh\\n# {private}\\ntouch {ran}\\n' >.git/hooks/$hook; chmod +x .git/hooks/$hook
        done""",
    )
    status = """git --no-optional-locks status --porcelain | grep -v pem
        git log --format=%H; git describe; git diff --cached; cat *.bin | sha256sum"""
    expected = sh(repository, status)
    for setting in ("core.fsmonitor", "filter.spy.clean", "filter.spy.smudge", "diff.spy.textconv"):
        sh(repository, f"git config {setting} 'touch {ran}'")
    ran.unlink(missing_ok=True)
    before = fingerprint(repository)

    box, said = open_workspace(server, repository / "library" / "..")
    assert "deploy.pem, library/.netrc" in said
    assert work(box, status) == expected
    assert (
        work(box, "git remote get-url origin; git -C library status -s")
        == "https://git.example.com/app.git\n M a.txt\n"
    )
    assert not shell(
        box,
        f"grep -rl {private} ~; git -C workspace cat-file --batch-all-objects --batch | grep -a {private}",
    ).stdout
    assert box.get_info().metadata["caisson.private"] == "true"
    assert review(server, box, server.admin_key).json()["changes"] == []

    work(
        box,
        """echo agent >>c.txt; git commit -qm 'Extend c' c.txt; git mv run.sh start.sh; rm 'new ü.txt'
        printf '\\0\\1' >blob
        echo seen >a.spy; ln -s c.txt inner; echo agent >>library/b.txt; seq 3000 >model.bin
        echo ignored >.env""",
    )
    diff = server.cli("workspace", "diff", box.sandbox_id, check=True)
    listed = json.loads(server.cli("workspace", "diff", "--json", box.sandbox_id).stdout)
    assert {change["path"] for change in listed["changes"]} == {
        *("c.txt", "run.sh", "start.sh", "new ü.txt", "blob", "a.spy", "inner", "library/b.txt", "model.bin")
    }
    contents = (
        "find . -name .git -prune -o ! -name .env ! -type d -printf '%p %y %l\\n' "
        "-type f -exec sha256sum {} \\; -perm -100 -print | LC_ALL=C sort"
    )
    reviewed = work(box, contents)
    work(box, "echo unreviewed >>c.txt")
    assert review(server, box, server.admin_key).json()["id"] != listed["id"]

    worktree = server.cli("workspace", "apply", box.sandbox_id, "-b", "feature", check=True).stdout.strip()
    assert sh(worktree, contents) == reviewed
    assert (fingerprint(repository), ran.exists()) == (before, False)
    assert (
        server.admin("GET", "/caisson/v1/alerts", params={"sandbox": box.sandbox_id}).json()["alerts"] == []
    )

    sh(
        repository,
        "git config --unset core.fsmonitor; git config --remove-section filter.spy; "
        "git config --remove-section diff.spy",
    )
    assert (
        sh(worktree, "git status --porcelain; git branch --show-current; git log -1 --format='%an %s'")
        == "feature\nAnn Extend c\n"
    )
    assert sh(
        worktree, "git lfs fsck; git fsck --no-dangling; git -C library branch --show-current"
    ).endswith("feature\n")
    (tmp_path / "patch").write_text(diff.stdout)
    sh(worktree, f"git apply --reverse --check --exclude=model.bin {tmp_path / 'patch'}")


def test_agents_work_side_by_side_and_only_where_the_policy_says(server, world):
    for repository in (str(world.app), "../app", "other", ""):
        refusal = server.http("POST", WORKSPACES, json={"repository": repository})
        assert (refusal.status_code, "which has app;" in refusal.text) == (403, True)
    boxes = [open_as_agent(server) for _ in "ab"]
    for box, name in zip(boxes, ("main", "caisson/second"), strict=True):
        work(box, f"echo {name} >a.txt")
        made = review(server, box).json()
        assert apply(server, box, review=made["id"], worktree=str(world.folder / "mine")).status_code == 403
        for branch, status in (("../x", 400), ("a b", 400), ("node_modules", 400), (name, 201), (name, 409)):
            answered = apply(server, box, review=made["id"], branch=branch)
            assert (answered.status_code, str(world.folder) in answered.text) == (status, False)
    assert (
        sh(world.folder, "cat app.worktrees/{main,second}/a.txt app/a.txt") == "main\ncaisson/second\none\n"
    )
    stranger = server.new_key("stranger")
    assert review(server, boxes[0], stranger).status_code == 404
    assert server.http("GET", WORKSPACES, key=stranger).json() == []


def test_a1_configuration_and_links_that_leave_wait_for_another_key(server, world):
    box = open_as_agent(server)
    work(
        box,
        "mkdir -p .github/workflows .vscode; "
        "echo x | tee .github/workflows/ci.yml .vscode/tasks.json CLAUDE.md 0.txt; ln -s ../x out",
    )
    made = review(server, box).json()
    assert {change["path"]: change.get("held") for change in made["changes"]} == {
        ".github/workflows/ci.yml": "CI configuration",
        ".vscode/tasks.json": "editor configuration",
        "CLAUDE.md": "agent configuration",
        "out": "a link that leaves the tree",
        "0.txt": None,
    }
    patch = server.http("GET", f"{WORKSPACES}/{box.sandbox_id}/reviews/{made['id']}/patch").content
    namesake = server.new_key("agent", "approver")
    for approve in (False, True):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            applying = pool.submit(apply, server, box, review=made["id"], branch="held")
            approval = held(server, box)
            assert server.admin("GET", f"{APPROVALS}/{approval['id']}/body").content == patch
            for key in (server.agent_key, namesake):
                assert (
                    server.http(
                        "POST", f"{APPROVALS}/{approval['id']}", key=key, json={"approve": True}
                    ).status_code
                    == 403
                )
            assert not sh(world.app, "git branch --list caisson/held")
            answer(server, approval, approve)
        assert applying.result().status_code == (201 if approve else 403)
        assert (world.folder / "app.worktrees" / "held" / "CLAUDE.md").exists() == approve


def test_a1_what_configuration_runs_or_imports_is_held_with_it(server, tmp_path):
    hook = {"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/tools/check.py --quick'}
    repository = new_repository(
        tmp_path / "app",
        f"""mkdir -p .claude .husky docs tools skills/pdf
        echo '{json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}})}' >.claude/settings.json
        echo 'Code is in a.txt. Follow @docs/rules.md.' >AGENTS.md; ln -s AGENTS.md CLAUDE.md
        echo 'And @more.md' >docs/rules.md; echo 'sh ./tools/lint.sh' >.husky/pre-push
        echo 'exec tools/format.sh' >.git/hooks/pre-push; git config alias.ship '!sh tools/ship.sh'
        touch docs/more.md tools/{{check.py,format.sh,ship.sh,other.sh}} skills/pdf/SKILL.md""",
    )
    box, _ = open_workspace(server, repository)
    expected = {
        **dict.fromkeys(["tools/check.py", "docs/more.md", "skills/pdf/fill.py"], "agent configuration"),
        **dict.fromkeys(["tools/lint.sh", "tools/format.sh", "tools/ship.sh"], "hook configuration"),
        **dict.fromkeys(["a.txt", "tools/other.sh"]),
    }
    work(box, f"echo x | tee -a {' '.join(expected)}")
    changes = review(server, box, server.admin_key).json()["changes"]
    assert {change["path"]: change.get("held") for change in changes} == expected


def test_a1_a_zero_byte_hides_no_code_from_the_review(server):
    box = open_as_agent(server)
    work(box, r"printf 'echo hi\n#\0\n' | tee a.txt new.sh run logo.png >/dev/null; chmod +x run")
    changes = review(server, box).json()["changes"]
    assert {change["path"] for change in changes if "held" in change} == {"a.txt", "new.sh", "run"}
    assert len(changes) == 4


def test_s1_credentials_stay_out_whatever_their_file_is_called(server, tmp_path):
    repository, token = new_repository(tmp_path / "app"), secrets.token_urlsafe(24)
    for name in "deploy.yaml", "test_login.py":
        (repository / name).write_text(f'api_key = "{token}"')
    box, said = open_workspace(server, repository)
    assert work(box, "git status -s") == "?? test_login.py\n"
    assert "repositories: deploy.yaml" in said and "like a credential: test_login.py" in said


def test_run_loses_no_work_to_a_nested_repository(caisson, tmp_path):
    script = "git clone -q . lib; git add lib 2>/dev/null; git init -q new; echo x >new/a"
    ran = caisson("workspace", "run", new_repository(tmp_path / "app"), "--apply", "--", "sh", "-c", script)
    assert (ran.returncode, "its history does not" in ran.stderr) == (0, True), ran.stderr
    assert sh(ran.stdout.strip(), "git ls-files lib new") == "lib/a.txt\nlib/b.txt\nnew/a\n"


def test_a1_the_policy_can_hold_every_apply(server):
    key = server.new_key("careful")
    box = open_as_agent(server, "other", key)
    work(box, "echo x >a.txt")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        applying = pool.submit(apply, server, box, key, review=review(server, box, key).json()["id"])
        answer(server, held(server, box), False, reason="not today")
    assert "not today" in applying.result().text


def test_what_cannot_come_back_is_refused_with_its_cause(server):
    box = open_as_agent(server)
    for make, cause, undo in (
        (
            "mkdir .git: ; git config core.protectNTFS false; echo x >.git:/config",
            "leads into .git",
            "rm -r .git:",
        ),
        ("git clone -q . nested", "is a git repository that was not copied in", "rm -rf nested"),
        ("mv .git ../aside", "is gone", "mv ../aside .git"),
    ):
        work(box, make)
        assert cause in review(server, box).json()["message"]
        work(box, undo)
    assert apply(server, box, review=review(server, box).json()["id"]).status_code == 400


def test_a_paused_sandbox_is_woken_for_its_review_and_cells_can_use_git(server, world):
    box, _ = open_workspace(server, "app", "--template", "code-interpreter-v1")
    cell(
        box,
        "import os\n"
        "assert not os.system('cd /home/user/workspace && echo root >a.txt && git commit -qam cell')",
    )
    box.pause()
    assert review(server, box, server.admin_key).json()["message"] == "cell"


def test_run_needs_no_server_and_its_review_is_safe_and_answered_on_a_terminal(caisson, tmp_path):
    repository = new_repository(tmp_path / "app")
    ran = caisson(
        "workspace",
        "run",
        repository,
        "--",
        "sh",
        "-c",
        r"printf '\033[2J\342\200\256\r\n' >AGENTS.md; exit 3",
    )
    assert (ran.returncode, "HELD" in ran.stderr) == (3, True)
    (workspace,) = json.loads(caisson("workspace", "ls", "--json").stdout)

    def on_terminal(*args, until=None):
        ours, theirs = os.openpty()
        caisson.program.insert(0, "setsid")
        caisson.program.insert(1, "-wc")
        process = caisson.start("workspace", *args, stdin=theirs, stdout=theirs, stderr=theirs)
        del caisson.program[:2]
        os.close(theirs)
        shown = b""
        with open(ours, "r+b", buffering=0) as terminal:
            while until and until not in shown:
                shown += terminal.read(4096)
            if until:
                eventually(
                    lambda: terminal.write(b"y\n") and process.poll() is not None, "the answer to be taken"
                )
            assert process.wait(30) == 0
            return shown + terminal.read(65536)

    assert rb"+\x1b[2J\u202e\r" in on_terminal("diff", workspace["id"])
    assert b"agent configuration" in on_terminal("apply", workspace["id"], "-b", "read", until=b"Allow it?")
    assert (tmp_path / "app.worktrees" / "read" / "AGENTS.md").exists()
    assert caisson("workspace", "rm", workspace["id"]).returncode == 0
    assert not list((caisson.data / "workspaces").iterdir())
    assert "not a git repository" in caisson("workspace", "run", caisson.data, "--", "true").stderr


def test_a_model_works_in_a_copy_and_what_it_leaves_can_be_applied_later(caisson, tmp_path):
    repository = new_repository(tmp_path / "app")
    with over_stdio(caisson.data, "--workspace", repository, "--template", "base") as model:
        model.text("run_command", command="cd workspace; echo model >>a.txt; echo x >.mcp.json")
        diff = model.text("workspace_diff")
        assert "+model" in diff
        arguments = {"review": re.search(r'"review": "(\w+)"', diff)[1], "branch": "model"}
        approval = re.search(r"approvals show (\w+)", model.text("workspace_apply", **arguments))[1]
        caisson("approvals", "approve", approval, check=True)
        assert "caisson/model" in model.text("workspace_apply", **arguments)
        model.text("run_command", command="cd workspace; rm .mcp.json; echo later >>a.txt")
        workspace = model.sandbox_id()
        model.text("reset")
    assert "diff" in caisson("workspace", "apply", workspace).stderr
    assert "+later" in caisson("workspace", "diff", workspace).stdout
    caisson("workspace", "apply", workspace, "-b", "later", check=True)
    assert sh(tmp_path, "cat app.worktrees/{model,later}/a.txt") == "one\nmodel\none\nmodel\nlater\n"


def test_the_routes_of_workspaces_match_the_openapi_file(server):
    call, one = Described(server), WORKSPACES + "/{id}"
    assert call("get", WORKSPACES + "/repositories", 200) == ["app", "other"]
    with server.create(template="base") as public:
        call("post", WORKSPACES, 400, json={"repository": "app", "sandbox": public.sandbox_id})
    box = server.create(template="base", metadata={"caisson.private": "true"})
    call("post", WORKSPACES, 400, json={"repository": "app", "sandboxes": box.sandbox_id})
    call("post", WORKSPACES, 201, json={"repository": "app", "sandbox": box.sandbox_id})
    call("post", WORKSPACES, 409, json={"repository": "app", "sandbox": box.sandbox_id})
    work(box, "echo x >a.txt")
    made = call("post", one + "/reviews", 201, box.sandbox_id)["id"]
    assert b"+x" in call("get", one + "/reviews/{review}/patch", 200, [box.sandbox_id, made])
    box.kill()
    assert call("post", one + "/reviews", 201, box.sandbox_id)["stale"]
    call("post", one + "/apply", 404, box.sandbox_id, json={"review": "../reviews"})
    call("post", one + "/apply", 201, box.sandbox_id, json={"review": made})
    assert call("get", one, 200, box.sandbox_id) in call("get", WORKSPACES, 200)
    call("delete", one, 204, box.sandbox_id)
    assert not call.uncalled(WORKSPACES)
