"""Pause, fork and restarts. A docstring is the title of a row."""

import time

from e2b import Volume
from harness import cell, eventually
from harness.guest import linux


def js(sandbox, code):
    return cell(sandbox, code, language="js", timeout=300).text


def with_state(tier):
    sandbox = tier.create()
    sandbox.files.write("note", "written")
    js(sandbox, "var kept = 42; Math.random()")
    return sandbox


def what_was_kept(tier, sandbox):
    """A sandbox that has lost its memory must say so."""
    assert sandbox.files.read("note") == "written"
    whole, before = js(sandbox, "typeof kept == 'number' ? kept : 0") == "42", time.time()
    assert before - 1 < float(js(sandbox, "Date.now() / 1000")) < time.time() + 1
    assert whole != ("variables are gone" in tier.server.describe(sandbox.sandbox_id).get("notice", ""))
    return "yes" if whole else "files only"


def test_d2_pause(tier):
    """Pause and resume"""
    sandbox = with_state(tier)
    machine = tier.server.machine_of(sandbox.sandbox_id)
    sandbox.pause(request_timeout=600)
    assert machine.remains() == []
    time.sleep(1.5)  # so that a clock which stood still would show
    tier.note = what_was_kept(tier, sandbox.connect(timeout=3000, request_timeout=600))


def test_d2_files_snapshot(tier):
    """Snapshots of files"""
    tier.shared.files.write("note", "written")
    snapshot = tier.shared.create_snapshot(mode="filesystem", request_timeout=600).snapshot_id
    tier.shared.files.write("note", "later")
    assert tier.create(template=snapshot).files.read("note") == "written"


def test_d2_fork(tier):
    """Fork, with fresh randomness"""
    original = with_state(tier)
    family = [
        original,
        *map(tier.made.enter_context, original.fork(count=2, timeout=3000, request_timeout=600)),
    ]
    assert [what_was_kept(tier, member) for member in family] == ["yes"] * 3
    assert len({js(member, "Math.random()") for member in family}) == 3
    assert len({linux(member, "head -c 16 /dev/urandom | base64").stdout for member in family}) == 3


def test_volumes(tier):
    """Volumes"""
    options = {name: tier.server.options[name] for name in ("api_url", "api_key", "domain")}
    volume = Volume.create("shared", **options)
    one, other = (tier.create(volume_mounts={"/data": volume}) for _ in range(2))
    one.files.write("/data/note", "written")
    assert other.files.read("/data/note") == "written"


def test_takeover(tier):
    """Outliving a crash of the server"""
    sandbox = with_state(tier)
    machine = tier.server.machine_of(sandbox.sandbox_id)
    tier.server.kill()
    eventually(lambda: machine.remains() == [] or machine.is_frozen(), "the watchdog")
    tier.server.start()
    assert machine.remains() == []
    ended = tier.server.describe(sandbox.sandbox_id)["state"] == "ended"
    tier.note = "no" if ended else what_was_kept(tier, sandbox)
