"""Caisson as a service."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from lab import CAISSON, Account, Api, cgroup_of, sh, wait_for

UNIT = Path("/run/systemd/system/caisson.service")


@pytest.fixture
def account():
    return Account("alice")


@contextlib.contextmanager
def service(account, *replacements):
    """Runs the unit that the manual gives, with the lab's user and its cache."""
    unit = Path("/opt/caisson/scripts/caisson.service").read_text()
    lab = ("User=caisson", "User=alice"), ("CACHE=/var/cache/caisson", "CACHE=/home/alice/.cache/caisson")
    for old, new in *lab, ("--policy=/etc/caisson/policy.yaml", "--pool=0"), *replacements:
        assert old in unit
        unit = unit.replace(old, new)
    UNIT.write_text(unit)
    sh("systemctl daemon-reload; systemctl start caisson")
    api = Api(account, Path("/var/lib/caisson"))
    try:
        wait_for(api.answers, "the service")
        yield api
        api.kill_sandboxes()
    finally:
        sh("systemctl stop caisson")
    wait_for(lambda: not account.leftovers(), "all that Caisson made to go")


def crash(api):
    (api.data / "server.json").unlink()
    os.kill(int(sh("systemctl show --property=MainPID --value caisson")), signal.SIGKILL)
    wait_for(api.answers, "the restart")


def test_the_service_keeps_its_sandboxes_through_a_crash_and_a_restart(account):
    with service(account) as api:
        sandbox = api.create()
        sandbox.run("echo kept >note")
        assert cgroup_of(sandbox.machine().pid).parent.name == "caisson.service"
        crash(api)
        sh("systemctl daemon-reload; systemctl restart caisson")
        wait_for(api.answers, "the restart")
        assert sandbox.run("cat note").stdout == "kept\n"
        assert sandbox.cgroup_file("memory.max") == str(1 << 30)


def test_the_unit_for_an_older_systemd_comes_back_after_a_crash(account):
    older = ("DelegateSubgroup=caisson-host", ""), ("KillMode=process", "KillMode=mixed")
    with service(account, *older) as api:
        sandbox = api.create()
        crash(api)
        assert sandbox.describe()["cause"] == "lost"


def test_a_unit_without_delegation_is_left_for_a_scope():
    # The weight gives the unit all three controllers, so that nothing but the delegation is missing.
    doctor = f"{CAISSON} doctor --json"
    report = sh(f"systemd-run --quiet --wait --pipe -p CPUWeight=100 --setenv=HOME=/var/tmp {doctor}")
    found = {finding["subject"]: finding["detail"] for finding in json.loads(report)}
    assert found["memory limit"].endswith(".scope")


def test_a_user_without_a_session_is_refused(account):
    refused = account.shell(f"env -u XDG_RUNTIME_DIR -u DBUS_SESSION_BUS_ADDRESS {CAISSON} run -- true")
    assert refused.returncode == 125
    assert "--waive=cpu,memory,processes" in refused.stderr
