"""The client commands, and every route of the API."""

import itertools
import json
import re
import secrets
from pathlib import Path

import httpx
import pytest
import yaml
from harness.gateway import gateway

from any_front.steps import V1, key, ok

ROUTES = yaml.safe_load((Path(__file__).parents[2] / "teams" / "routes.yaml").read_text())


def test_the_audit_log_is_verified_from_outside(cluster, fronts):
    assert re.match(r"ok: \d+ records", cluster.cli("audit", "verify").stdout)


def test_the_client_commands_need_only_the_url_and_a_key(cluster, fronts):
    agent = {"CAISSON_API_KEY": cluster.agent_key}
    for env in (agent, {}):
        assert cluster.cli("run", "--", "echo", "hi", env=env, check=True).stdout == "hi\n"
    assert f"E2B_API_URL={cluster.url}" in cluster.cli("env", env=agent, check=True).stdout
    link = cluster.cli("console", check=True).stdout.strip().partition("#link=")[2]
    ok(fronts[0].post(f"{V1}/sign-in", json={"link": link}))
    with gateway(cluster.cli, env=agent, command="serve") as client:
        assert client.call("run_code", code="6 * 7").strip() == "42"

    names = {one["name"] for one in ok(fronts[1].get(f"{V1}/bom", params={"only": "runtimes"}))["components"]}
    assert "gvisor" in names
    for words, advice in [
        (["drain"], "evict"),
        (["verify"], "worker's pod"),
        (["workspace", "diff", "a"], "clone"),
    ]:
        refused = cluster.cli(*words)
        assert refused.returncode != 0 and advice in refused.stderr, refused.stderr


def requests_of(things):
    """Yields each row of routes.yaml with its request. Other things than these are called none."""
    for route, rows in ROUTES.items():
        for row in rows if isinstance(rows, list) else [rows]:
            row = json.loads(re.sub(r"\$(\w+)", lambda name: things.get(name[1], "none"), json.dumps(row)))
            method, _, pattern = route.rpartition(" ")
            path = row.get("path") or re.sub(r"\{.*?\}", "{}", pattern).format(*row.get("with", []))
            body = {"content": json.dumps(row["line"]) + "\n"} if "line" in row else {"json": row.get("json")}
            yield row, {"method": method or "GET", "url": path, "params": row.get("query")} | body


@pytest.mark.parametrize("state", ["running", "unowned", "ended"])
def test_no_route_fails_on_a_front(cluster, fronts, state):
    """A team's admin sends all but the operator's rows, so that no name is taken for an image to pull."""
    team, spare = ("t" + secrets.token_hex(4) for _ in range(2))
    lead, _ = cluster.new_team(team), cluster.new_team(spare)
    sandbox = cluster.create(template="base", timeout=900, api_key=lead)
    found = ok(fronts[0].get(f"/sandboxes/{sandbox.sandbox_id}", headers=key(lead)))
    tokens = {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": found["envdAccessToken"]}
    things = dict.fromkeys(["sandbox", "spare"], sandbox.sandbox_id) | {"team": spare}
    if state == "unowned":
        sandbox.pause()
        next(worker for worker in cluster.workers if worker.address == found["clientID"]).stop()
    elif state == "ended":
        sandbox.kill()

    failures = []
    for front, (row, request) in zip(itertools.cycle(fronts), requests_of(things)):
        if state != "running" and row["expect"] != "token" and sandbox.sandbox_id not in json.dumps(row):
            continue
        headers = row.get("headers", {}) | ({} if row["expect"] == "operator" else key(lead))
        try:
            answer = front.request(headers=headers | (tokens if row["expect"] == "token" else {}), **request)
        except httpx.TransportError as cut:
            failures.append(f"{request}: {cut!r}")
            continue
        if answer.status_code in (500, 503):
            failures.append(f"{request}: {answer.status_code} {answer.text[:200]}")
    assert not failures, "\n".join(failures)
    ok(fronts[0].delete(f"{V1}/teams/{team}", params={"force": "true"}))
    assert "panic" not in cluster.log() and "a worker has no database" not in cluster.log()
