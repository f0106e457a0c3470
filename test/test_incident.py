"""One misbehaving sandbox, from its output to a record that someone else can check."""

import json
import secrets

import pytest
from harness import CommandLine


@pytest.mark.parametrize("profile", ["standard", "strict"])
def test_a_leak_a_denied_host_and_a_mount_leave_evidence(caisson, tmp_path, profile):
    secret = secrets.token_hex(16)
    caisson("secret", "set", "vault", input=secret, check=True)
    script = f"""
        printf {secret[:11]}; sleep 0.1; printf {secret[11:20]}; sleep 0.1; echo {secret[20:]}
        curl -s https://denied.test/
        mount -t tmpfs none /mnt
    """
    result = json.loads(caisson("run", "--json", "--profile", profile, "--", "sh", "-c", script).stdout)
    sandbox = result["sandbox"]
    assert result["stdout"] == "[masked: secret vault]\n"

    alerts = [json.loads(line) for line in caisson("alerts", "--json").stdout.splitlines()]
    assert sorted(alert["kind"] for alert in alerts) == ["denied_destination", "mount", "secret_output"]
    report = caisson("report", sandbox, check=True).stdout
    assert all(word in report for word in ("denied.test", "/mnt", "vault", "curl")) and secret not in report

    export, key = tmp_path / "export.jsonl", caisson("audit", "key").stdout
    caisson("audit", "export", sandbox, "--out", export, check=True)
    elsewhere, whole = CommandLine(tmp_path / "none"), export.read_bytes()
    assert elsewhere("audit", "verify", export, "--key", key).returncode == 0
    for at in 0, len(whole) // 2, len(whole) - 1:
        export.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert elsewhere("audit", "verify", export, "--key", key).returncode == 1
