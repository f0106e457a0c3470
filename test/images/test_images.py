"""Images as they come: from registries, layouts and saved files, with no build step."""

import concurrent.futures
import gzip
import json
import os
import tarfile

import pytest
from e2b import SandboxException
from harness import shell
from harness.images import (
    Image,
    Registry,
    digest,
    entry,
    folder,
    layout,
    link,
    programs,
    saved,
    shell_layer,
    tar,
)
from harness.upstream import Upstream

ACCOUNTS = [entry("etc/passwd", "app:x:1000:70::/srv:/bin/sh\n"), entry("etc/group", "staff:x:70:\n")]


def archive(files):
    return tar(*(entry(name, data) for name, data in files.items()))


def refusal(server, template):
    with pytest.raises(SandboxException) as refused:
        server.create(template=template)
    return str(refused.value)


def test_an_image_is_a_template_with_its_user_variables_and_folder(site, word):
    lower = tar(
        *ACCOUNTS,
        entry("gone", "x"),
        entry("old/file", "x"),
        link("tmp", "/var"),
        link("opt", "data"),
        entry("data/kept", word),
    )
    upper = tar(
        entry(".wh.gone"),
        entry("old/new", "x"),
        entry("old/.wh..wh..opq"),
        folder("srv", uid=1000, gid=70),
        entry("srv/tool", "x", uid=123456, gid=70, mode=0o2751, mtime=1234567890),
        link("srv/twin", "srv/tool", tarfile.LNKTYPE),
        entry("srv/disk", type=tarfile.BLKTYPE, devmajor=8),
    )
    image = Image(
        shell_layer(), lower, upper, User="app", WorkingDir="/srv", Env=["GREETING=a=b c", "PATH=/bin"]
    )
    foreign = Image(tar(entry("foreign")), architecture="s390x")
    reference = site.registry.push(f"open/{word}:1", foreign, image)

    with site.server.create(template=reference) as sandbox:
        script = (
            'id -un; id -g; pwd; echo "$GREETING"; ls /old /srv; stat -c "%u %a %h %Y" tool; cat /opt/kept'
        )
        expected = f"app\n70\n/srv\na=b c\n/old:\nnew\n\n/srv:\ntool\ntwin\n123456 2751 2 1234567890\n{word}"
        assert sandbox.commands.run(script).stdout == expected
        assert not sandbox.files.exists("/gone")
        assert sandbox.commands.run("id -u; echo > /tmp/a > ~/b", user="user").stdout == "1001\n"
    assert site.registry.downloads(foreign.config) == 0
    pinned = [
        event["details"]["digest"] for event in site.server.events() if event["action"] == "image.pulled"
    ]
    assert pinned[-1] == digest(site.registry.manifests[f"open/{word}", "1"])


def test_a_layer_is_fetched_once_for_all_images_and_callers(site, word, tiny):
    first = site.registry.push(f"open/{word}:a", tiny)
    second = site.registry.push(f"open/{word}-more:b", Image(*tiny.layers, tar(entry("more", word))))

    def read(reference):
        with site.server.create(template=reference) as sandbox:
            return sandbox.files.read("/word")

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(read, [first, second, first])) == [word] * 3
    assert site.registry.downloads(tiny.packed[1]) == 1


def test_a_tag_is_looked_up_again_and_a_digest_is_not(site, word, tiny):
    tagged = site.registry.push(f"open/{word}:1", tiny)
    pinned = site.server.cli("template", "prefetch", tagged).stdout.split()[-1]
    assert pinned == f"{site.registry.host}/open/{word}@{digest(tiny.manifest)}"
    site.registry.push(f"open/{word}:1", Image(shell_layer(), tar(entry("word", word + " again"))))

    assert site.server.cli("run", "--image", tagged, "--", "cat", "/word").stdout == word + " again"
    site.registry.forget()
    assert site.server.cli("run", "--image", pinned, "--", "cat", "/word").stdout == word
    assert site.registry.requests == []


def test_callers_get_only_the_images_that_the_policy_names(site, server, word, tiny, tmp_path):
    closed, allowed = site.registry.push(f"closed/{word}:1", tiny), site.registry.push(f"open/{word}:1", tiny)
    (tmp_path / "image.tar").write_bytes(archive(saved(tiny, "a:1")))
    imported = site.server.cli("template", "prefetch", tmp_path / "image.tar").stdout.split()[-1]
    site.registry.forget()

    assert "images.allow" in refusal(site.server, closed)
    assert "images.allow" in refusal(site.server, imported)
    assert "images.allow" in refusal(server, allowed)
    for path in [
        f"{site.registry.host}/open/../closed/{word}:1",
        str(tmp_path / "image.tar"),
        f"oci:{tmp_path}",
    ]:
        assert "not found" in refusal(site.server, path)
    assert site.server.http("POST", "/caisson/v1/images", content=tiny.config).status_code == 403
    assert site.registry.requests == []


def test_a_pull_reaches_no_private_address_that_the_policy_does_not_name(site, word, tiny, monkeypatch):
    site.unlisted.push(f"open/{word}:1", tiny)
    assert "images.private" in refusal(site.server, f"{site.unlisted.host}/open/{word}:1")

    monkeypatch.setattr(site.registry, "blobs_at", f"http://{site.unlisted.host}")
    assert "images.private" in refusal(site.server, site.registry.push(f"open/{word}:1", tiny))
    monkeypatch.setattr(site.locked, "realm", f"http://localhost:{site.unlisted.port}/token")
    assert "images.private" in refusal(site.server, site.locked.push(f"lent/{word}:1", tiny))
    assert site.unlisted.connections == []

    monkeypatch.setattr(site.registry, "blobs_at", site.server.url)
    assert "Caisson's own API" in refusal(site.server, f"{site.registry.host}/open/{word}:1")


def test_a_large_layer_comes_by_way_of_a_redirect(site, word, monkeypatch):
    content = os.urandom(5 << 20)
    image = Image(shell_layer(), tar(entry("large", content)))
    with Upstream(lambda exchange: exchange.reply(image.blobs[exchange.seen.target.split("/")[-1]])) as store:
        monkeypatch.setattr(site.registry, "blobs_at", store.url("127.0.0.1", "/files?name="))
        result = site.server.cli(
            "run", "--image", site.registry.push(word, image), "--", "cat", "/large", text=False
        )
    is_whole = result.stdout == content  # pytest would take minutes to show the difference
    assert is_whole, result.stderr


def test_a_registry_with_tls_may_not_redirect_to_cleartext(site, word, tiny, monkeypatch):
    site.secure.push(f"{word}:1", tiny)
    reference = f"registry.test:{site.secure.port}/{word}:1"
    with monkeypatch.context() as patch:
        patch.setattr(site.secure, "blobs_at", f"http://registry.test:{site.unlisted.port}")
        assert "without TLS" in refusal(site.server, reference)
    assert (
        site.server.http("POST", "/caisson/v1/images/prefetch", json={"reference": reference}).text.count(
            '"image"'
        )
        == 1
    )


def test_the_operators_credentials_serve_callers_only_where_the_policy_says(site, word, tiny):
    lent, kept = site.locked.push(f"lent/{word}:1", tiny), site.locked.push(f"kept/{word}:1", tiny)
    pinned = site.server.cli("template", "prefetch", kept).stdout.split()[-1]
    assert pinned.endswith(digest(tiny.manifest))

    assert "images.credentials" in refusal(site.server, kept)
    assert "images.credentials" in refusal(site.server, pinned)
    with site.server.create(template=lent) as sandbox:
        assert sandbox.files.read("/word") == word
    assert site.login.password not in site.server.audit_log() + site.server.log()


def test_naming_a_cached_layer_does_not_give_its_bytes(site, word, tiny):
    assert site.server.cli("template", "prefetch", site.locked.push(f"kept/{word}:1", tiny)).returncode == 0
    reference = site.registry.push(f"open/{word}:1", tiny)
    del site.registry.blobs[digest(tiny.packed[1])]
    assert "the registry does not have it" in refusal(site.server, reference)


def test_run_uses_a_credential_helper_and_outlasts_the_registry(alone, site, word, tiny, tmp_path):
    helper = tmp_path / "docker-credential-test"
    helper.write_text(
        f"#!/bin/sh\necho '{json.dumps({'Username': site.login.user, 'Secret': site.login.password})}'\n"
    )
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text('{"credsStore": "test"}')
    with Registry(site.login) as registry:
        run = ["run", "--image", registry.push(word, tiny), "--", "cat", "/word"]
        first = alone(*run, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (first.stdout, first.returncode) == (word, 0), first.stderr
    assert "layer 2/2: downloading" in first.stderr

    again = alone(*run, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert again.stdout == word and "using the copy in the cache" in again.stderr


def test_run_takes_layouts_and_saved_files(alone, word, tmp_path):
    def image(form):
        return Image(shell_layer(), tar(entry("word", word + form)), Cmd=["cat", "/word"])

    for name, data in layout(one=image("one"), two=image("two")).items():
        (tmp_path / "layout" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "layout" / name).write_bytes(data)
    (tmp_path / "layout.tar").write_bytes(archive(layout(only=image("tar"))))
    (tmp_path / "saved.tgz").write_bytes(
        gzip.compress(archive(saved(image("saved"), "app:1")), compresslevel=1)
    )

    for name, form in {
        "layout:two": "two",
        "oci-archive:layout.tar": "tar",
        "saved.tgz:app:1": "saved",
    }.items():
        result = alone("run", "--image", name, cwd=tmp_path)
        assert result.stdout == word + form, result.stderr
    unchosen = alone("run", "--image", "./layout", cwd=tmp_path)
    assert unchosen.returncode == 125 and "it has one, two" in unchosen.stderr


def test_run_finds_its_inputs_in_an_image_with_a_workdir_and_no_shell(site, word, tmp_path):
    reference = site.registry.push(
        word, Image(programs("cat"), tar(entry("srv/word", word)), WorkingDir="/srv", User="77")
    )
    (tmp_path / "input").write_text("given")
    assert site.server.cli("run", "--image", reference, "--", "cat", "word").stdout == word
    assert (
        site.server.cli("run", "--image", reference, "--in", tmp_path / "input", "--", "cat", "input").stdout
        == "given"
    )


def test_bad_images_are_refused_each_with_its_cause(alone, site, word, tmp_path):
    def image(*entries, **options):
        return Image(tar(entry("word", word), *entries), **options)

    swapped, lying = image(entry("swapped")), image(entry("lying"))
    lying.packed = image(entry("other")).packed
    causes = {
        "leads out of the archive": image(entry("../../escaped")),
        "is a hard link to something that is not a file of the image": image(
            link("a", "/etc/shadow", tarfile.LNKTYPE)
        ),
        "loop of links": image(link("a", "a"), entry("a/b")),
        "images.max_size": image(entry("zeros", bytes(2 << 20))),
        "images.max_files": image(*(entry(str(i)) for i in range(101))),
        "this host is linux/": image(architecture="s390x"),
        "'nobody' is not in the image's /etc/passwd": image(User="nobody"),
        "layer 1/1: its content does not match its digest": lying,
        "does not match its digest": swapped,
    }
    names = [site.registry.push(f"{word}:{i}", one) for i, one in enumerate(causes.values())]
    packed = swapped.packed[0]
    site.registry.blobs[digest(packed)] = (
        packed[:4] + b"1234" + packed[8:]
    )  # its time, which gzip does not check
    good = site.registry.push(f"{word}:good", image(link("up", "../../.."), entry(f"up{tmp_path}/escaped")))
    (tmp_path / "policy.yaml").write_text("version: 1\nimages: {max_size: 1MiB, max_files: 100}")

    listed = "# images\r\n" + "\r\n".join([*names, good])
    result = alone("template", "prefetch", "--file", "-", "--policy", tmp_path / "policy.yaml", input=listed)
    assert result.returncode == 1 and result.stdout.split("\t")[0] == good
    for name, cause in zip(names, causes, strict=True):
        assert any(f"{name}: " in line and cause in line for line in result.stderr.splitlines()), (
            result.stderr
        )
    assert not (tmp_path / "escaped").exists()


def test_a_sandbox_of_an_image_pauses_and_resumes(site, word, tiny):
    with site.server.create(template=site.registry.push(f"open/{word}:1", tiny)) as sandbox:
        sandbox.files.write("note", "kept")
        sandbox.pause()
        assert shell(sandbox.connect(), "cat note /word").stdout == "kept" + word
