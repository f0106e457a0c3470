"""caisson scan text, with and without a server."""

import json
import secrets

from harness.cli import CommandLine

SECRET = "otter-" + secrets.token_hex(12)
TOKEN = "e2b_" + secrets.token_hex(20)
TEXT = f"first\n{SECRET}\n\nuse {TOKEN}, or write to ann@example.com\n"


def test_g2_findings_are_placed_and_never_shown(caisson, tmp_path):
    caisson("secret", "set", "vault", input=SECRET, check=True)
    (tmp_path / "reply").write_text(TEXT)
    for flags in ([], ["--sarif"], ["--json"]):
        done = caisson("scan", "text", *flags, "reply", cwd=tmp_path)
        assert done.returncode == 1
        assert SECRET not in done.stdout and TOKEN not in done.stdout
    assert [(f["rule"], f["line"]) for f in json.loads(done.stdout)["findings"]] == [
        ("stored-secret", 2),
        ("credential-e2b-key", 4),
        ("personal-email", 4),
    ]


def test_g2_mask_covers_every_finding_and_keeps_other_bytes(caisson):
    done = caisson("scan", "text", "--mask", input=b"\xff " + TOKEN.encode() + b" \xfe")
    assert (done.returncode, done.stdout) == (1, b"\xff [masked: credential e2b-key] \xfe")
    assert b"stdin:1" in done.stderr
    done = caisson("scan", "text", "--mask", input=b"\xff plain")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"\xff plain", b"")


def test_g2_a_profile_turns_kinds_off_and_blocks(caisson, tmp_path):
    profiles = {"lax": {"guard": {"credential": "off"}}, "strict": {"guard": {"credential": "block"}}}
    (tmp_path / "policy").write_text(json.dumps({"version": 1, "profiles": profiles}))
    scan = ("scan", "text", "--mask", "--policy", tmp_path / "policy", "--profile")
    done = caisson(*scan, "lax", input=TOKEN)
    assert (done.returncode, done.stdout) == (0, TOKEN)
    done = caisson(*scan, "strict", input="a " + TOKEN)
    assert (done.returncode, done.stdout) == (1, "")
    done = caisson(*scan, "absent", input="a")
    assert done.returncode == 2 and "absent" in done.stderr


def test_g2_what_cannot_be_scanned_fails(caisson, tmp_path):
    (tmp_path / "large").write_bytes(b"a" * (16 << 20) + b"b")
    (tmp_path / "many").write_text("a@example.com\n" * 10_001)
    done = caisson("scan", "text", "--mask", "absent", ".", "large", "many", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    for reason in ("absent: no such file", ".: is a directory", "large: it is larger", "many: 1 findings"):
        assert reason in done.stderr


def test_g2_a_server_knows_its_own_secrets(server, tmp_path):
    caisson = CommandLine(tmp_path)
    env = {"CAISSON_URL": server.url, "CAISSON_API_KEY": server.admin_key}
    caisson("secret", "set", "scanned", input=SECRET, env=env, check=True)
    try:
        assert caisson("scan", "text", "--mask", input=SECRET, env=env).stdout == "[masked: secret scanned]"
        assert caisson("scan", "text", input=SECRET).returncode == 0
    finally:
        caisson("secret", "rm", "scanned", env=env, check=True)
