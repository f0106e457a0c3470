"""What the profiles forbid and grant. The other checks run their sandboxes under them."""

import json
import os
import socket
from pathlib import Path

import pytest
from lab import CAISSON, Account, sh

# Debian's kernel lacks Ubuntu's restriction. This stands in for it: all is allowed but user namespaces.
RESTRICTED = """
abi <abi/4.0>,
profile restricted flags=(attach_disconnected) {
  capability, network, unix, dbus, signal, ptrace, mount, umount, pivot_root,
  /{,**} rwlkm, /** pix,
}
"""


@pytest.fixture(scope="module")
def profiles():
    (installed,) = Path("/etc/apparmor.d").glob("caisson-*")
    return installed


def is_denied(profile, action):
    """Tries something as root, in a process that has entered a profile."""
    if (pid := os.fork()) == 0:
        status = 2
        try:
            Path("/proc/self/attr/apparmor/current").write_text(f"changeprofile {profile}")
            try:
                action()
                status = 0
            except PermissionError:
                status = 1
        finally:
            os._exit(status)
    return {0: False, 1: True}[os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])]


def test_gvisors_kernel_has_no_network_and_no_host_files(profiles):
    kernel = f"{profiles.name}-kernel"
    assert not is_denied(kernel, socket.socketpair)
    assert is_denied(kernel, lambda: socket.socket(socket.AF_INET))
    assert is_denied(kernel, lambda: socket.socket(socket.AF_INET6))
    assert is_denied(kernel, lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW))
    assert is_denied(kernel, lambda: Path("/tmp/note").write_text(""))
    assert is_denied(kernel, lambda: Path("/etc/passwd").read_text())
    assert is_denied(kernel, lambda: os.execv("/bin/true", ["true"]))
    sh("dmesg --clear")


def findings(doctor):
    return {finding["subject"]: finding for finding in json.loads(doctor.stdout)}


def test_only_the_checkouts_programs_get_user_namespaces():
    alice = Account("alice")
    folder = alice.new_folder()
    (folder / "profile").write_text(RESTRICTED)
    sh(f"apparmor_parser --replace --skip-cache {folder}/profile; cp -r /opt/caisson/bin {folder}")

    ran = alice.shell(f"aa-exec -p restricted {CAISSON} run --profile=standard -- echo ran")
    assert ran.stdout == "ran\n", ran.stderr

    copy = findings(alice.shell(f"aa-exec -p restricted {folder}/bin/caisson doctor --json"))
    assert copy["namespaces"]["verdict"] == "FAIL"
    assert copy["AppArmor"]["verdict"] == "warn"
