"""Usage is measured from outside, and lasts."""

import csv
import json

import pytest
from harness import eventually
from harness.clients import curl, local_rule, on_loopback, policy, python
from harness.teams import Team
from harness.upstream import Upstream

USAGE = "/caisson/v1/usage"
WORK = """
    import time
    held = b"x" * (200 << 20)
    start = time.process_time()
    while time.process_time() - start < 0.5:
        pass
    print("done", flush=True)
    time.sleep(600)
"""


def usage(team):
    (row,) = team.ok("GET", USAGE)
    return row


def test_usage_quotas_and_tokens_outlast_a_pause_a_restart_and_a_crash(start_server):
    with Upstream() as web:
        web.handler = lambda exchange: exchange.reply(bytes(1 << 20))
        server = start_server(
            policy({"standard": {"allow": [local_rule("web.test", web)]}}, hosts=on_loopback("web.test"))
        )
        team, idle = Team(server, "data", sandboxes=1), Team(server, "idle")
        key = team.new_key()
        sandbox = team.create(key["secret"])
        assert curl(sandbox, web.url("web.test"), "-o /dev/null").exit_code == 0
    next(iter(python(sandbox, WORK, background=True)))
    token = team.ok("GET", f"/sandboxes/{sandbox.sandbox_id}")["envdAccessToken"]

    first = usage(team)
    second = eventually(
        lambda: (now := usage(team))["sandboxSeconds"] > first["sandboxSeconds"] + 0.5 and now, "time"
    )
    assert first["cpuSeconds"] > 0.3 and 1 << 20 <= first["egressBytes"] < 1.1 * (1 << 20)
    awake = second["sandboxSeconds"] - first["sandboxSeconds"]
    assert 0.19 < (second["memoryGiBSeconds"] - first["memoryGiBSeconds"]) / awake < 0.5
    assert second["reservedGiBSeconds"] == pytest.approx(second["sandboxSeconds"], abs=0.01)
    assert idle.ok("GET", USAGE) == []

    sandbox.pause()
    paused = usage(team)
    assert usage(team) == paused
    sandbox.connect()
    server.stop()
    (stopped,) = json.loads(server.cli("usage", "--json").stdout)
    assert stopped["sandboxSeconds"] > paused["sandboxSeconds"]
    server.start()
    team.ok("DELETE", f"/caisson/v1/keys/{key['id']}")
    before = usage(team)
    server.kill()
    server.start()
    after = usage(team)
    assert after["cpuSeconds"] >= before["cpuSeconds"] >= stopped["cpuSeconds"] >= paused["cpuSeconds"]
    assert after["egressBytes"] == first["egressBytes"]

    assert team.try_create().status_code == 429
    inside = {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": token}
    assert team("GET", "/files?path=/etc/hostname", headers=inside).status_code == 200
    with pytest.raises(Exception, match="revoked"):
        sandbox.files.read("/etc/hostname")


def test_usage_is_exported_as_csv_and_json(server, new_team):
    team = new_team()
    key = team.new_key("1e5")["secret"]
    team.create(key).kill()
    flags = ["usage", "--team", team.name, "--per", "month", "--principals"]
    text = server.cli(*flags, "--csv", check=True).stdout
    (cells,), (row,) = csv.DictReader(text.splitlines()), json.loads(server.cli(*flags, "--json").stdout)
    assert (cells["principal"], row["principal"]) == ("'1e5", "1e5") and cells.keys() == row.keys()
    assert float(cells["sandboxSeconds"]) == row["sandboxSeconds"] > 0 and row["from"].endswith(
        "-01T00:00:00Z"
    )
    assert team("GET", USAGE, params={"per": "month", "principals": "true", "format": "csv"}).text == text
    assert team.name in server.cli("usage", "--from", "2h").stdout
    assert team.name not in server.cli("usage", "--to", "2020-01-01", check=True).stdout

    assert team("GET", USAGE, key=key).status_code == 403
    for query in [
        "per=week",
        "from=yesterday",
        "format=xml",
        "teams=a",
        "from=2026-02-01T00:00:00Z&to=2026-01-01T00:00:00Z",
    ]:
        assert team("GET", f"{USAGE}?{query}").status_code == 400, query
