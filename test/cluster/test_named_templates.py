"""Builds, named templates and images, with each step through another front and on another worker."""

import json
import secrets
import signal

import httpx
import pytest
from e2b import BuildException, SandboxException, Template
from harness import eventually
from harness.images import Registry, entry, tar
from stand_ins import await_taking, fill, fronts_alone, image_of, save, word_in


@pytest.fixture(scope="module")
def site(tmp_path_factory, backends):
    with Registry() as registry:
        rule = {"host": "api.test", "secret": "for-builds"}
        policy = {
            "version": 1,
            "network": {"proxy": "none", "hosts": {"api.test": "127.0.0.1"}},
            "profiles": {"builder": {"egress": {"allow": [rule]}}},
            "images": {
                "allow": [f"{registry.host}/*"],
                "private": [registry.host],
                "build_profile": "builder",
                "templates_size": "24MiB",
            },
        }
        with fronts_alone(tmp_path_factory.mktemp("named"), backends, json.dumps(policy)) as cluster:
            cluster.registry, cluster.image = registry, registry.push("tiny:1", image_of("tiny"))
            fill(cluster.workers[0].cache, "built in")
            cluster.cli("secret", "set", "for-builds", "--env", "TOKEN", input="s3cr3t-value", check=True)
            yield cluster


@pytest.fixture
def cluster(site):
    for worker in site.workers:
        if not worker.is_running():
            worker.start()
            await_taking(site, worker)
    return site


@pytest.fixture
def word():
    return "w" + secrets.token_hex(6)


def reach(cluster, front=0, key=None):
    return {"api_url": cluster.fronts[front].url, "api_key": key or cluster.agent_key}


def build(cluster, template, name, **options):
    log = []
    built = Template.build(
        template, name, on_build_logs=lambda line: log.append(line.message), **reach(cluster, **options)
    )
    return built, log


def builder_of(cluster, built):
    name = cluster.sql(
        f"SELECT name FROM workers JOIN template_builds USING (epoch) WHERE id = '{built.build_id}'"
    )
    return next(worker for worker in cluster.workers if worker.address == name.strip())


def status_of(cluster, built, key=None):
    path = f"/templates/{built.template_id}/builds/{built.build_id}/status"
    return cluster.http("GET", path, key=key).raise_for_status().json()


def start(cluster, name, command="sleep 1000", key=None):
    """Returns a build whose command has begun."""
    template = Template().from_image(cluster.image).run_cmd(f"echo begun; {command} # {name}")
    built = Template.build_in_background(template, name, **reach(cluster, key=key))
    eventually(lambda: "begun" in status_of(cluster, built, key)["logs"], "the build's command", 120)
    return built


def reason_of(cluster, built, key=None):
    return eventually(lambda: status_of(cluster, built, key).get("reason"), "the build to fail", 60)[
        "message"
    ]


def test_a_template_outlives_the_worker_that_built_it(cluster, word, tmp_path):
    (tmp_path / "copied").write_text(word)
    template = Template(file_context_path=tmp_path).from_image(cluster.image).copy("copied", "/copied")
    built, log = build(cluster, template.run_cmd('cat /copied > /word; echo "[$TOKEN]"', user="root"), word)
    (handle,) = (line for line in log if line.startswith("[") and line.endswith("]") and "RUN" not in line)
    assert handle != "[]" and "s3cr3t" not in handle
    assert log[-2].startswith("built in")
    builder = builder_of(cluster, built)
    with cluster.create(template=word) as sandbox:
        assert cluster.worker_of(sandbox.sandbox_id) is builder

    builder.stop()
    cluster.registry.forget()
    assert word_in(cluster, word, **cluster.via(cluster.fronts[1])) == word
    # Its files are found in the storage, and so is the template that it starts from.
    child = Template(file_context_path=tmp_path).from_template(word).copy("copied", "/copied")
    _, log = build(cluster, child.run_cmd("cat /word /copied"), f"{word}-child", front=1)
    assert word * 2 in log and any("already cached" in line for line in log)
    assert not cluster.registry.requests

    cluster.sql(f"DELETE FROM archive_names WHERE name = 'build-{built.build_id}'")
    assert word_in(cluster, word) == word, "a worker that has it asks for no layer"
    builder.start()
    await_taking(cluster, builder)
    with cluster.create(template=word) as sandbox:
        assert cluster.worker_of(sandbox.sandbox_id) is not builder, "a pool counts for more than a cache"


def test_names_are_a_teams_own(cluster, word):
    key = cluster.new_team(word)
    for name, team in {"ours": None, "theirs": key}.items():
        template = Template().from_template("base").run_cmd(f"printf {name} > /word", user="root")
        build(cluster, template, word, key=team)
    assert [word_in(cluster, word), word_in(cluster, word, api_key=key)] == ["ours", "theirs"]
    pools = cluster.admin("GET", "/caisson/v1/pools").raise_for_status().json()
    assert len({pool["version"] for pool in pools if pool["template"] == word}) == 2

    for missing in (f"{word}/{word}", f"{word}:nothing", "nothing"):
        with pytest.raises(SandboxException, match=r"404.*not found"):
            cluster.create(template=missing)
    cluster.http("PATCH", f"/templates/{word}", key=key, json={"public": True}).raise_for_status()
    assert word_in(cluster, f"{word}/{word}") == "theirs"
    Template.assign_tags(word, "stable", **reach(cluster, 1))
    assert word_in(cluster, f"{word}:stable") == "ours"
    assert word in cluster.cli("bom", "--only", "templates", check=True).stdout


def test_a_dockerfile_is_granted_only_the_templates_that_it_names(cluster, word, tmp_path):
    build(cluster, Template().from_image(cluster.image).run_cmd(f"printf {word} > /word", user="root"), word)
    (tmp_path / "Dockerfile").write_text(
        f"FROM {cluster.image}\nENV NAME={word}\nCOPY --from=template/$NAME /word /word\n"
    )
    hidden = cluster.cli("template", "build", f"{word}-a", tmp_path)
    assert hidden.returncode and "has not been given that template" in hidden.stderr

    (tmp_path / "Dockerfile").write_text("ARG NAME\nFROM template/$NAME\nCOPY Dockerfile /\n")
    cluster.cli("template", "build", f"{word}-b", tmp_path, "--build-arg", f"NAME={word}", check=True)
    assert word_in(cluster, f"{word}-b") == word


def test_an_uploads_url_works_once_through_any_front(cluster, word):
    key = cluster.admin("POST", "/caisson/v1/keys", json={"name": word, "role": "agent"}).json()
    template = cluster.http("POST", "/v3/templates", json={"name": word}).json()["templateID"]

    files = tar(entry("a", "A"))

    def offer():
        offered = cluster.http("GET", f"/templates/{template}/files/abc", key=key["secret"]).json()
        return offered["present"], httpx.URL(offered["url"]).path

    def put(front, path, content=files):
        return httpx.put(
            cluster.fronts[front].url + path, content=content, trust_env=False, timeout=60
        ).status_code

    present, path = offer()
    assert not present and [put(0, path), put(1, path), put(1, path + "A")] == [200, 403, 403]
    assert not cluster.http("GET", f"/templates/{template}/files/abc").json()["present"], (
        "it is the key's own"
    )
    assert put(1, offer()[1], b"\x1f\x8b broken") == 400
    present, path = offer()
    cluster.admin("DELETE", f"/caisson/v1/keys/{key['id']}").raise_for_status()
    assert present and put(1, path) == 403


def test_a_build_can_fail_and_be_cancelled(cluster, word):
    with pytest.raises(BuildException, match="exit status 3"):
        build(cluster, Template().from_image(cluster.image).run_cmd("exit 3"), word)
    doubling = "echo 0123456789abcde > a" + "; cat a a > b; mv b a" * 21
    large = Template().from_image(cluster.image).run_cmd(doubling)
    with pytest.raises(BuildException, match=r"images\.templates_size"):
        build(cluster, large, word)

    built = start(cluster, word, "i=0; while [ $i -lt 2500 ]; do i=$((i+1)); echo $i; done; sleep 1000")
    path = f"/templates/{built.template_id}/builds/{built.build_id}"
    assert cluster.http("POST", "/v2" + path, json={"fromImage": cluster.image}).status_code == 409
    last = {"direction": "backward", "limit": 2}
    eventually(
        lambda: cluster.http("GET", path + "/logs", params=last).json()["logs"][0]["message"] == "2500",
        "its log",
    )
    cluster.http("POST", f"/caisson/v1{path}/cancel").raise_for_status()
    assert "cancelled" in reason_of(cluster, built)
    assert cluster.http("POST", f"/caisson/v1{path}/cancel").status_code == 409

    start(cluster, word)
    cluster.http("DELETE", f"/templates/{word}").raise_for_status()
    eventually(lambda: not cluster.sandbox_ids(), "a deleted template's build to stop")


def test_a_build_ends_with_its_worker_and_frees_its_quota(cluster, word):
    key = cluster.new_team(word, quotas={"builds": 1})
    built = start(cluster, word, key=key)
    with pytest.raises(Exception, match="builds at once"):
        start(cluster, word, key=key)
    builder_of(cluster, built).kill()
    assert "has been lost" in reason_of(cluster, built, key)
    assert "begun" in status_of(cluster, built, key)["logs"]
    build(cluster, Template().from_image(cluster.image), word, key=key)
    records = cluster.http("GET", "/caisson/v1/audit/events", key=key).json()["records"]
    failures = [record["event"] for record in records if record["event"]["action"] == "template.failed"]
    assert [event["details"]["build"] for event in failures] == [built.build_id]


def test_a_drain_waits_for_builds_until_its_timeout(cluster, word):
    for worker in cluster.workers:
        worker.stop()
    worker.args += ["--drain-timeout", "45s"]
    worker.start()
    await_taking(cluster, worker)
    endless, short = start(cluster, f"{word}-endless"), start(cluster, f"{word}-short", "sleep 2")
    worker.process.send_signal(signal.SIGTERM)
    assert worker.process.wait(120) == 0
    del worker.args[-2:]
    assert status_of(cluster, short)["status"] == "ready"
    assert "shut down" in reason_of(cluster, endless)


def test_images_work_on_any_worker(cluster, word, tmp_path):
    pushed = cluster.registry.push(f"{word}:1", image_of(word))
    pinned = cluster.cli("template", "prefetch", pushed, check=True).stdout.split()[-1]
    cluster.registry.forget()
    assert word_in(cluster, pinned, api_key=cluster.admin_key) == word
    assert not cluster.registry.requests, "it went to the worker that had fetched it"

    file = save(image_of(word[::-1]), tmp_path / "image.tar")
    done = cluster.cli("run", "--image", file, "--", "cat", "/word", check=True)
    assert done.stdout == word[::-1]
    again = cluster.cli("template", "prefetch", file, check=True)
    assert "new layer" not in again.stderr
    reference = again.stdout.split()[-1]
    with cluster.create(template=reference, api_key=cluster.admin_key) as sandbox:
        worker = cluster.worker_of(sandbox.sandbox_id)
    worker.stop()
    assert word_in(cluster, reference, api_key=cluster.admin_key) == word[::-1]
    assert word_in(cluster, pushed) == word
    assert cluster.http("PUT", f"/caisson/v1/images/layers/{'0' * 64}", content=b"").status_code == 403
    assert cluster.admin("PUT", f"/caisson/v1/images/layers/{'0' * 64}", content=b"x").status_code == 400


def test_the_layers_of_a_deleted_template_are_swept(cluster, word):
    gone, kept = (build(cluster, Template().from_image(cluster.image), word + end)[0] for end in "ab")
    cluster.http("DELETE", f"/templates/{word}a").raise_for_status()
    before = set(cluster.sql("UPDATE archive_names SET committed_at = 'yesterday' RETURNING name").split())
    front = cluster.fronts[0]
    front.stop()
    front.start()  # which sweeps
    front.await_ready()

    def names():
        return set(cluster.sql("SELECT name FROM archive_names").split())

    eventually(lambda: f"build-{gone.build_id}" not in names(), "the sweep")
    eventually(lambda: cluster.sql("SELECT until <= now() FROM archive_sweep").strip() == "t", "its end")
    assert f"build-{kept.build_id}" in names()
    assert {name for name in before if name.startswith(("built-in-", "layer-", "upload-"))} <= names()
