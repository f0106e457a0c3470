"""The .deb under a real systemd, from its installation to its purge."""

import subprocess
from pathlib import Path

import pytest
from check_systemd import crash
from lab import Account, Api, cgroup_of, sh, wait_for

# The lab lacks the packages that build templates, and has no network to build them from.
INSTALL = "dpkg --install --force-depends /opt/caisson/caisson.deb"
DATA = Path("/var/lib/caisson")
POLICY = Path("/etc/caisson/policy.yaml")
OVERRIDE = Path("/run/systemd/system/caisson.service.d")


@pytest.fixture
def api():
    assert Path("/opt/caisson/caisson.deb").exists(), "run make dist first"
    sh(f"mkdir -p /var/cache/caisson {OVERRIDE}; cp -rs /opt/templates/. /var/cache/caisson")
    (OVERRIDE / "lab.conf").write_text("[Service]\nEnvironment=CAISSON_FLAGS=--pool=0\n")
    sh(INSTALL)
    yield Api(Account("caisson"), DATA)
    sh(f"dpkg --purge caisson; rm -rf {DATA} /var/log/caisson {OVERRIDE}; systemctl daemon-reload")


def main_pid():
    return int(sh("systemctl show --property=MainPID --value caisson"))


def test_the_package_from_installation_to_purge(api):
    assert sh("systemctl is-enabled caisson; systemctl is-active caisson") == "enabled\nactive\n"
    assert sh("systemd-analyze verify --man=no caisson.service 2>&1") == ""
    sandbox = api.create()
    sandbox.run("echo kept >note")
    kernel = sandbox.machine().pid
    assert cgroup_of(kernel).parent.name == "caisson.service"
    assert Path(f"/proc/{kernel}/attr/apparmor/current").read_text().endswith("-kernel (enforce)\n")
    assert sandbox.id in sh("runuser -u caisson -- caisson ls")

    server, policy = main_pid(), POLICY.read_text() + "# The operator's.\n"
    POLICY.write_text(policy + "unknown: 1\n")
    assert subprocess.run(["systemctl", "reload", "caisson"]).returncode != 0
    POLICY.write_text(policy)
    sh("systemctl reload caisson")
    assert main_pid() == server

    crash(api)
    server = main_pid()
    sh(INSTALL)
    assert main_pid() not in (0, server)
    assert (sandbox.run("cat note").stdout, POLICY.read_text()) == ("kept\n", policy)

    sh("dpkg --remove caisson")
    wait_for(lambda: main_pid() == 0 and not api.account.leftovers(), "all that Caisson made to go")
    assert len(list(Path("/etc/apparmor.d").glob("caisson-*"))) == 1  # the checkout's
    sh(INSTALL)
    assert sandbox.run("cat note").stdout == "kept\n"
    api.kill_sandboxes()

    sh("dpkg --purge caisson")
    assert not POLICY.exists() and not list(Path("/etc/systemd/system").rglob("caisson.service"))
    assert (DATA / "state.db").exists()
