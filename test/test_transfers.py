"""Downloads and uploads over plain HTTP: signed URLs, ranges, compression and size."""

import hashlib
import pathlib
import random
import re

import httpx
import pytest


@pytest.fixture
def web():
    """A client with no credentials."""
    with httpx.Client(trust_env=False, timeout=120) as client:
        yield client


def test_a_signed_url_finds_its_own_sandbox(server, new_sandbox, web):
    sandboxes = [new_sandbox(template="base") for _ in range(2)]
    for sandbox in sandboxes:
        uploaded = web.post(sandbox.upload_url("a b/é:1"), files={"file": ("ignored", sandbox.sandbox_id)})
        assert uploaded.json() == [{"name": "é:1", "path": "/home/user/a b/é:1", "type": "file"}]
    for sandbox in sandboxes:
        assert sandbox.files.read("a b/é:1") == sandbox.sandbox_id
        assert (
            web.get(sandbox.download_url("a b/é:1", use_signature_expiration=60)).text == sandbox.sandbox_id
        )
    assert web.post(sandbox.upload_url("raw", user="root"), content=b"x").json()[0]["path"] == "/root/raw"
    signed = [
        event["details"] for event in server.events(sandbox.sandbox_id) if event["action"] == "file.signed"
    ]
    assert [details["operation"] for details in signed] == ["write", "read", "write"]

    url = sandbox.download_url("a b/é:1")
    sandbox.kill()
    assert web.get(url).status_code == 401


def test_a_signed_upload_cannot_choose_its_files_mode_or_owner(base, web):
    unsigned = {"Caisson-Read-Only": "true", "Caisson-Executable": "true"}
    web.post(base.upload_url("plain"), content=b"x", headers=unsigned).raise_for_status()
    assert base.commands.run("stat -c '%U %a' plain").stdout == "user 644\n"


def test_a_signed_url_allows_only_what_was_signed(base, web):
    base.files.write_files([{"path": name, "data": name} for name in ("shared", "private")])
    url = httpx.URL(base.download_url("shared", use_signature_expiration=60))
    for refused in (
        web.get(url.copy_set_param("path", "private")),
        web.get(url.copy_set_param("username", "root")),
        web.get(url, auth=("root", "")),
        web.get(url.copy_set_param("signature_expiration", 1 << 40)),
        web.get(url.copy_remove_param("signature_expiration")),
        web.get(url.copy_set_param("signature", "")),
        web.post(url, content=b"changed"),
        web.get(base.upload_url("shared")),
    ):
        assert refused.status_code == 401
    assert web.get(url.copy_set_param("signature_expiration", "soon")).status_code == 400
    assert web.get(url).text == "shared"
    expired = web.get(base.download_url("shared", use_signature_expiration=-10))
    assert expired.json() == {"code": 401, "message": "signature is already expired"}


def test_ranges(base, web):
    content = random.randbytes(200_000)
    base.files.write("file", content)
    url = base.download_url("file")
    for asked, start, end in [("5-9", 5, 9), ("70000-", 70_000, 199_999), ("-3", 199_997, 199_999)]:
        part = web.get(url, headers={"Range": f"bytes={asked}", "Accept-Encoding": "gzip"})
        assert (part.status_code, part.headers["Content-Range"]) == (206, f"bytes {start}-{end}/200000")
        assert part.content == content[start : end + 1]
    beyond = web.get(url, headers={"Range": "bytes=200000-"})
    assert (beyond.status_code, beyond.headers["Content-Range"]) == (416, "bytes */200000")
    for ignored in ({"Range": "bytes=0-1,5-6"}, {"Range": "bytes=0-1", "If-Range": '"other"'}):
        whole = web.get(url, headers=ignored)
        assert (whole.status_code, whole.content) == (200, content)


def test_length_and_compression(base, web):
    content = b"again and " * 100_000
    base.files.write("file", content)
    url = base.download_url("file")
    for plain in (web.get(url), web.head(url)):
        assert plain.headers["Content-Length"] == "1000000" and "Content-Encoding" not in plain.headers
        assert plain.headers["Content-Disposition"] == "attachment; filename=file"
    packed = web.get(url, headers={"Accept-Encoding": "gzip"})
    assert packed.content == content and packed.num_bytes_downloaded < 20_000
    assert base.files.read("file", format="bytes", gzip=True) == content
    assert web.get(url, headers={"Accept-Encoding": "br, identity;q=0"}).status_code == 406
    # Its size is given as 0.
    assert "MemTotal" in web.get(base.download_url("/proc/meminfo"), headers={"Range": "bytes=3-"}).text


def test_a_file_that_shrinks_is_not_passed_off_as_whole(base, web):
    base.commands.run("truncate -s 1G file")
    with web.stream("GET", base.download_url("file")) as download:
        base.commands.run("truncate -s 0 file")
        with pytest.raises(httpx.TransportError):
            download.read()


def test_a_large_file_does_not_pass_through_the_server_s_memory(start_server, web):
    server = start_server()

    def peak_mib():
        status = pathlib.Path(f"/proc/{server.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) >> 10

    piece, sent, received = random.randbytes(1 << 20), hashlib.sha1(), hashlib.sha1()

    def pieces():
        for number in range(256):
            sent.update(numbered := b"%d" % number + piece)
            yield numbered

    with server.create(template="base") as sandbox:
        before = peak_mib()
        web.post(sandbox.upload_url("large"), content=pieces()).raise_for_status()
        for chunk in sandbox.files.read("large", format="stream"):
            received.update(chunk)
        assert received.digest() == sent.digest()
        assert peak_mib() - before < 64
