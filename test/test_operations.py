"""The probes, the metrics, and the description of Caisson's own routes."""

import pytest
import yaml
from harness.cluster import Cluster
from harness.metrics import scrape
from harness.openapi import Described
from openapi_spec_validator import validate


@pytest.fixture(scope="module")
def description(server):
    return yaml.safe_load(server.http("GET", "/caisson/v1/openapi.yaml", key="").raise_for_status().text)


def test_the_probes_take_no_key(server):
    assert server.http("GET", "/healthz", key="").text == "ok\n"
    assert server.http("GET", "/readyz", key="").text == "ready\n"


def test_metrics_count_sandboxes_and_name_none(server, new_sandbox):
    def creates(metrics):
        return metrics["caisson_pool_hits_total"] + metrics["caisson_pool_misses_total"]

    before = scrape(server)
    sandbox = new_sandbox(template="base")
    after = scrape(server)
    assert after["caisson_sandboxes_running"] == before["caisson_sandboxes_running"] + 1
    assert creates(after) == creates(before) + 1
    assert sandbox.sandbox_id not in server.http("GET", "/metrics", key="").text


def test_the_openapi_file_is_valid(description):
    validate(description)


def test_real_responses_match_the_openapi_file(server, description, base):
    call = Described(server)
    for route in ("/healthz", "/readyz", "/metrics", "/caisson/v1/openapi.yaml", "/caisson/v1/status"):
        call("get", route, 200)
    key = call("post", "/caisson/v1/keys", 201, json={"name": "described", "role": "approver"})
    call("post", "/caisson/v1/keys", 400, json={})
    call("get", "/caisson/v1/keys", 200)
    call("delete", "/caisson/v1/keys/{id}", 204, key["id"])
    call("get", "/caisson/v1/sandboxes/{id}/usage", 200, base.sandbox_id)
    call("get", "/caisson/v1/sandboxes/{id}", 200, base.sandbox_id)
    base.commands.run("getent hosts denied.test || true")
    assert call("get", "/caisson/v1/bom", 200, params={"only": "endpoints"})["services"]
    assert call("get", "/caisson/v1/sandboxes/{id}/report", 200, base.sandbox_id)["refused"]["items"]
    assert call("get", "/caisson/v1/sandboxes/{id}/attempts", 200, base.sandbox_id)["attempts"]
    call("put", "/caisson/v1/secrets/{name}", 200, "described", json={"value": "a-described-value"})
    server.cli("secret", "rm", "described", check=True)
    for route in ("pools", "sandboxes", "sandboxes/{id}/timeline", "sandboxes/{id}/output"):
        call("get", f"/caisson/v1/{route}", 200, base.sandbox_id)
    for route in ("audit/events", "audit/checkpoint", "audit/sinks", "sandboxes/{id}/audit"):
        call("get", f"/caisson/v1/{route}", 200, base.sandbox_id)
    call("post", "/caisson/v1/audit/verify", 200)
    for route in ("workers", "webhook-key"):
        call("get", f"/caisson/v1/cluster/{route}", 200 if isinstance(server, Cluster) else 501)
    base.set_timeout(0)
    server.await_end(base.sandbox_id)
    ended = call("get", "/caisson/v1/sandboxes/{id}", 200, base.sandbox_id)
    described = description["components"]["schemas"]["Sandbox"]["properties"].keys()
    assert ended.keys() == described - {"hibernating", "heldBy", "notice", "metadata", "waiting", "marks"}
    call("get", "/caisson/v1/sandboxes/{id}/usage", 404, base.sandbox_id)

    # The tests of these check their own routes.
    elsewhere = ["mcp", "workspaces", "alerts", "approvals", "cassettes", "volumes", "images", "templates"]
    elsewhere += ["teams", "usage"]
    elsewhere += ["sign-in", "sessions", "sandboxes/{id}/terminals"]
    elsewhere += ["drain", "policy/reload", "verify", "guard"]
    assert call.uncalled("/") == set().union(*(call.uncalled(f"/caisson/v1/{name}") for name in elsewhere))
