"""Templates built through E2B's SDK, and from Dockerfiles by the command line."""

import gzip
import json
import os
import subprocess
import textwrap

import httpx
import pytest
from e2b import BuildException, SandboxException, Template, wait_for_file, wait_for_port
from harness import REPOSITORY, cell, eventually
from harness.images import Image, entry, programs, tar
from harness.openapi import Described


def build(server, template, name, **options):
    """Returns what the SDK does, and the log."""
    log = []
    reach = {"api_url": server.url, "api_key": server.agent_key}
    return Template.build(
        template, name, on_build_logs=lambda line: log.append(line.message), **reach | options
    ), log


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text).lstrip("\n"))


@pytest.fixture
def start_from(site, word, tiny):
    return site.registry.push(f"open/{word}:1", tiny)


def test_the_sdk_builds_a_template_whose_start_command_is_already_running(site, word, start_from, tmp_path):
    write(tmp_path, {"src/a.txt": "A", "src/deep/b.txt": "B", "tool": "#!/bin/sh\necho tool"})
    template = (
        Template(file_context_path=tmp_path)
        .from_image(start_from)
        .copy("src/*", "copied")
        .copy("tool", "/bin/", user="root", mode=0o755)
        .run_cmd("id -un > who; cat copied/a.txt copied/deep/b.txt")
        .run_cmd("rm /word", user="root")
        .set_envs({"PATH": "/extra:$PATH", "PRICE": "'$5'"})
        .set_workdir("/app")
        .set_start_cmd("sleep 0.2; echo $$ > pid; exec sleep 1000", wait_for_file("/app/pid"))
    )
    built, log = build(site.server, template, word, memory_mb=256)
    assert "AB" in log and "cached" not in log

    with site.server.create(template=word) as sandbox:
        script = 'pwd; tool; cat ~/who /proc/$(cat pid)/comm; echo "${PATH%%:*}" $PRICE'
        script += "; stat -c %U ~/copied/deep . /bin/tool"
        assert (
            sandbox.commands.run(script).stdout == "/app\ntool\nuser\nsleep\n/extra '$5'\nuser\nuser\nroot\n"
        )
        assert not sandbox.files.exists("/word")
        assert sandbox.get_info().memory_mb == 256

    again, log = build(site.server, template, word, memory_mb=256)
    assert again.template_id == built.template_id and log.count("cached") == 2 and "AB" not in log
    _, log = build(
        site.server, Template().from_template(word).run_cmd("cat ~/who"), f"{word}-child", memory_mb=256
    )
    assert "user" in log


def test_wait_for_port_needs_no_ss_in_the_image(site, word):
    image = site.registry.push(f"open/{word}:1", Image(programs("sh", "sleep", "socat")))
    server = "sleep 0.5; exec socat TCP-LISTEN:8000,fork SYSTEM:'echo served'"
    build(site.server, Template().from_image(image).set_start_cmd(server, wait_for_port(8000)), word)
    with site.server.create(template=word) as sandbox:
        assert sandbox.commands.run("socat -u TCP:127.0.0.1:8000 -").stdout == "served\n"


def test_a_changed_file_or_force_runs_a_step_again(site, word, start_from, tmp_path):
    def outputs(**options):
        template = (
            Template(file_context_path=tmp_path).from_image(start_from).copy("in", "in").run_cmd("cat in")
        )
        return [line for line in build(site.server, template, word, **options)[1] if line in ("one", "two")]

    write(tmp_path, {"in": "one"})
    assert (outputs(), outputs(), outputs(skip_cache=True)) == (["one"], [], ["one"])
    write(tmp_path, {"in": "two"})
    assert outputs() == ["two"]


def test_a_failed_build_says_why_and_leaves_the_last_good_one(site, word, start_from):
    def failure(template):
        with pytest.raises(BuildException) as failed:
            build(site.server, template, word)
        return str(failed.value)

    reach = {"api_url": site.server.url, "api_key": site.server.agent_key}
    assert "images.allow" in failure(Template().from_image("ubuntu:22.04"))
    assert not Template.exists(word, **reach) and Template.exists("base", **reach)
    build(site.server, Template().from_image(start_from), word)

    assert "'exit 3': exit status 3" in failure(Template().from_image(start_from).run_cmd("exit 3"))
    assert "invalid username: 'absent'" in failure(
        Template().from_image(start_from).run_cmd("id", user="absent")
    )
    assert "no luck" in failure(
        Template().from_image(start_from).set_start_cmd("echo no luck; exit 1", "false")
    )
    with site.server.create(template=word) as sandbox:
        assert sandbox.files.read("/word") == word
        assert site.server.sandbox_ids() == [sandbox.sandbox_id]


def test_tags_name_builds_and_a_deleted_template_frees_its_layers(site, word, tiny):
    server, reach = site.server, {"api_url": site.server.url, "api_key": site.server.agent_key}
    kept = server.data / "templates" / "layers"
    before = set(kept.glob("*"))
    private = site.locked.push(f"kept/{word}:1", tiny)
    template = Template().from_image(private, username=site.login.user, password=site.login.password)
    built, _ = build(server, template, f"{word}:V1", tags=["old"])
    assert set(kept.glob("*")) > before

    assert Template.assign_tags(f"{word}:v1", ["stable"], **reach).build_id == built.build_id
    Template.remove_tags(word, "old", **reach)
    assert [tag.tag for tag in Template.get_tags(built.template_id, **reach)] == ["stable", "v1"]
    with pytest.raises(SandboxException, match='has the tag "default"'):
        server.create(template=word)
    published = server.http("PATCH", f"/v2/templates/{built.template_id}", json={"public": True}).json()
    (listed,) = [one for one in server.http("GET", "/templates").json() if one["aliases"] == [word]]
    assert (listed["public"], listed["buildStatus"], listed["names"]) == (True, "ready", published["names"])

    with server.create(template=f"{published['names'][0]}:stable") as sandbox:
        assert server.http("DELETE", f"/templates/{word}").status_code == 204
        assert sandbox.files.read("/word") == word
    assert server.http("DELETE", f"/templates/{word}").status_code == 404
    assert set(kept.glob("*")) == before
    assert site.login.password not in server.audit_log()


def test_an_upload_url_works_once_and_for_one_principal(site, word):
    server = site.server
    requested = server.http("POST", "/v3/templates", json={"name": word}).json()
    files = f"/templates/{requested['templateID']}/files/{word}"
    offer = server.http("GET", files).json()
    statuses = [
        httpx.put(url, content=gzip.compress(tar(entry("../up"))), trust_env=False).status_code
        for url in [offer["url"][:-1], offer["url"], offer["url"]]
    ]
    assert (offer["present"], statuses) == (False, [403, 200, 403])
    assert server.http("GET", files).json()["present"]
    assert not server.http("GET", files, key=server.new_key(word)).json()["present"]

    route = f"/templates/{requested['templateID']}/builds/{requested['buildID']}"
    start = {"fromTemplate": "base", "steps": [{"type": "COPY", "args": ["up", "/"], "filesHash": word}]}
    assert [server.http("POST", "/v2" + route, json=start).status_code for _ in range(2)] == [202, 409]
    reason = eventually(
        lambda: server.http("GET", route + "/status").json().get("reason"), "the build to fail"
    )
    assert reason["step"] == "1" and "leads out of the archive" in reason["message"]


def test_steps_have_the_profiles_egress_and_keep_none_of_its_settings(site, word):
    sources, bundle = "/etc/apt/sources.list", "/etc/ssl/certs/ca-certificates.crt"
    release = entry("etc/os-release", "ID=debian\nVERSION_CODENAME=bookworm\n")
    debian = Image(programs("sh", "cat", "curl"), tar(release, entry(sources, "own\n"), entry(bundle, word)))
    template = (
        Template()
        .from_image(site.registry.push(f"open/{word}:1", debian))
        .run_cmd(f"curl -sS {site.web.url('web.test')} > fetched; cat {sources}; echo $PIP_INDEX_URL")
        .run_cmd(f"echo mine >> {sources}; echo mine >> {bundle}", user="root")
    )
    _, log = build(site.server, template, word)
    assert {"deb http://mirror.test/debian bookworm main", "http://mirror.test/simple"} <= set(log)

    script = f"cat fetched {sources} {bundle}; echo $PIP_INDEX_URL /usr/local/share/*/*"
    kept = site.server.cli("run", "--template", word, "--", "sh", "-c", script)
    assert kept.stdout == f"helloown\nmine\n{word}mine\n/usr/local/share/*/*\n"

    with pytest.raises(BuildException, match=r"denied\.test is denied by profiles\.builder\.egress\.allow"):
        build(site.server, Template().from_base_image().run_cmd("curl -sS http://denied.test"), word)


def test_a_template_of_the_interpreter_has_its_kernel_warm(site, word):
    build(site.server, Template().from_template("code-interpreter-v1").set_envs({"WORD": "set"}), word)
    with site.server.create(template=word) as sandbox:
        assert "kernels/python" in sandbox.commands.run("ps -eo args").stdout
        assert cell(sandbox, "import os; os.environ['WORD']").text == "set"
    site.server.http("DELETE", f"/templates/{word}").raise_for_status()


DOCKERFILE = r"""
    ARG BASE
    FROM ${BASE} AS unused
    RUN exit 1

    FROM ${BASE} AS maker
    ARG COLOUR=red
    SHELL ["/bin/env", "VIA=shell", "/bin/sh", "-c"]
    RUN --mount=type=cache,target=/cache mkdir /out && echo "$COLOUR $VIA" > /out/made \
        && ln /out/made /out/twin && echo junk > /cache/junk && ln /cache/junk /installed
    RUN <<EOF
    #!/bin/sh -e
    [ ! -e /cache/junk ]
    [ "$(cat /installed)" = junk ]
    echo app:x:1000:1000::/srv:/bin/sh >> /etc/passwd
    rm -r /out/twin /word; mkdir /word; echo > /word/new
    EOF

    FROM maker
    ENV DIR=/srv NAME="two words"
    USER app
    WORKDIR $DIR
    COPY --chown=app --chmod=600 . code/
    COPY --from=maker /out/m* ./
    ADD bundle.tgz unpacked
    COPY <<NOTE note
    $NAME
    NOTE
    RUN ["/bin/sh", "-c", "id -u > ran"]
    EXPOSE 80
    """


def test_a_dockerfile_builds_with_no_server_and_outlives_the_cache(alone, word, start_from, tmp_path):
    context = tmp_path / "context"
    ignored = "*\n!keep\n!bundle.tgz\nkeep/*.key"
    write(
        context,
        {"Dockerfile": DOCKERFILE, ".dockerignore": ignored, "keep/a": "", "keep/b.key": "", "other": ""},
    )
    (context / "bundle.tgz").write_bytes(gzip.compress(tar(entry("inner", "packed\n", uid=9))))
    first, second = ({"CAISSON_CACHE": str(tmp_path / name)} for name in ["first", "second"])
    command = [
        "template",
        "build",
        word,
        context,
        "--build-arg",
        f"BASE={start_from}",
        "--build-arg",
        "COLOUR=blue",
    ]

    built = alone(*command, env=first)
    assert (built.returncode, built.stdout) == (0, f"{word} is ready\n"), built.stderr
    os.utime(context / "keep" / "a", (1, 1))
    assert alone(*command, env=first).stderr.splitlines().count("cached") == 3

    expected = {
        'pwd; echo "$COLOUR/$NAME"': "/srv\n/two words\n",
        "cat made note ran unpacked/inner": "blue shell\ntwo words\n1000\npacked\n",
        "chmod 700 code/keep; echo /word/* /out/* code/keep/*": "/word/new /out/made code/keep/a\n",
        'stat -c "%u %a" code/keep/a made unpacked/inner': "1000 600\n0 644\n9 644\n",
    }
    script = "; ".join(expected)
    ran = alone("run", "--template", word, "--profile", "standard", "--", "sh", "-c", script, env=second)
    assert ran.stdout == "".join(expected.values()), ran.stderr
    assert [one["aliases"] for one in json.loads(alone("template", "ls", "--json").stdout)] == [[word]]
    assert alone("template", "rm", word).returncode == 0
    assert "not found" in alone("run", "--template", word, "--", "id").stderr


def test_a_dockerfile_is_refused_at_its_line(site, word, start_from, tmp_path):
    causes = {
        "RUN --network=host id": "line 2 (RUN --network=host id): RUN --network is not supported",
        "COPY absent /": 'line 2 (COPY absent /): there is no "absent" to copy',
        "COPY leak/hostname /": 'there is no "leak/hostname" to copy',
    }
    (tmp_path / "leak").symlink_to("/etc")
    for line, cause in causes.items():
        result = site.server.cli(
            "template", "build", word, tmp_path, "-f", "-", input=f"FROM {start_from}\n{line}\n"
        )
        assert result.returncode == 1 and cause in result.stderr, result.stderr


def test_a_build_that_a_crash_cuts_ends_as_an_error(start_server, word, start_from):
    server = start_server()

    def begin():
        requested = server.admin("POST", "/v3/templates", json={"name": word}).json()
        route = f"/templates/{requested['templateID']}/builds/{requested['buildID']}"
        steps = [{"type": "RUN", "args": ["echo begun; sleep 1000"]}]
        server.admin("POST", "/v2" + route, json={"fromImage": start_from, "steps": steps}).raise_for_status()
        eventually(lambda: "begun" in server.admin("GET", route + "/status").json()["logs"], "the step")
        return route

    def reason(route):
        return eventually(lambda: server.admin("GET", route + "/status").json().get("reason"), "its end")[
            "message"
        ]

    cancelled = begin()
    call = Described(server)
    call("post", "/caisson/v1/templates/{id}/builds/{build}/cancel", 204, cancelled.split("/")[2::2])
    assert not call.uncalled("/caisson/v1/templates")
    assert reason(cancelled) == "the build was cancelled" and server.sandbox_ids() == []
    cut = begin()
    server.kill()
    server.start()
    assert "Caisson stopped while the build was running" in reason(cut)
    eventually(lambda: server.machines() == [], "the step's sandbox to end")


def test_the_javascript_sdk_builds_a_template(site, word, start_from, tmp_path):
    write(tmp_path, {"folder/a.txt": word})
    (tmp_path / "folder" / "link").symlink_to("a.txt")
    script = """
        import { Sandbox, Template } from 'e2b'
        const [context, image, name] = process.argv.slice(1)
        const template = Template({ fileContextPath: context }).fromImage(image)
        await Template.build(template.copy('folder/*', 'folder').runCmd('cat folder/link > out'), name)
        const sandbox = await Sandbox.create(name)
        process.stdout.write(await sandbox.files.read('out'))
        await sandbox.kill()
        """
    result = subprocess.run(
        ["node", "--input-type=module", "-e", script, tmp_path, start_from, word],
        cwd=REPOSITORY / "test" / "js",
        env=os.environ | site.server.sdk_env,
        capture_output=True,
        text=True,
    )
    assert result.stdout == word, result.stderr
