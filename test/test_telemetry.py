"""Metrics, traces and the log of a real server. The spans' encoding is tested in internal/telemetry."""

import json
import socket
import types

import pytest
from harness import Server, cell, eventually
from harness.metrics import scrape
from harness.upstream import Upstream

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("telemetry")
    with (
        Upstream(lambda exchange: exchange.reply()) as collector,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(30)
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "NOTIFY_SOCKET": str(folder / "notify"),
        }
        flags = ["--pool", "0", "--log-format", "json", "--log-level", "debug"]
        with Server(folder, flags=flags, env=env) as server:
            assert systemd.recv(64) == b"READY=1"
            yield types.SimpleNamespace(server=server, collector=collector)
        assert systemd.recv(64) == b"STOPPING=1"


def test_a_request_is_one_trace_and_one_line_of_the_log(site):
    server = site.server
    headers = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01", "X-Request-Id": "from-the-proxy"}
    created = server.http("POST", "/v2/sandboxes", headers=headers, json={"templateID": "base"})
    assert created.headers["X-Request-Id"] == "from-the-proxy"

    def logged():
        lines = map(json.loads, server.log().splitlines())
        return [line for line in lines if line.get("request_id") == "from-the-proxy"]

    (line,) = eventually(logged, "the request's line")
    assert (line["trace_id"], line["route"], line["status"]) == (TRACE, "/v2/sandboxes", 201)
    assert (line["principal"], line["sandbox"]) == ("agent", created.json()["sandboxID"])

    def sent():
        return b"".join(request.body for request in site.collector.requests if request.path == "/v1/traces")

    eventually(lambda: sent().count(bytes.fromhex(TRACE)) == 3, "the request's span, and its two steps")
    assert b"POST /v2/sandboxes" in sent() and b"sandbox.start" in sent() and b"/readyz" not in sent()


def test_nothing_of_a_caller_is_in_metrics_spans_or_the_log(site):
    server, word = site.server, "xyzzy"
    before = scrape(server)
    with server.create(envs={"PASSWORD": word}, metadata={word: word}) as sandbox:
        cell(sandbox, f"print('{word}')")
        sandbox.files.write(word, word)
        sandbox.commands.run(f"getent hosts {word}.test || echo {word}")
        for method, path in ("GET", f"/{word}?{word}"), (word.upper(), "/"), ("GET", f"/sandboxes/{word}"):
            assert server.http(method, path).status_code == 404

    def grown(name):
        return scrape(server).get(name, 0) - before.get(name, 0)

    killing = 'method="DELETE",route="/sandboxes/{id}"'
    eventually(lambda: grown(f'caisson_http_requests_total{{code="204",{killing}}}') == 1, "the count")
    assert grown(f"caisson_http_request_duration_seconds_count{{{killing}}}") == 1
    assert grown("caisson_creates_total") == grown('caisson_sandbox_ends_total{cause="killed"}') == 1
    eventually(lambda: scrape(server)["caisson_audit_lag_seconds"] == 0, "the audit log to be sealed")

    metrics = server.http("GET", "/metrics", key="").text
    assert not any(private in metrics for private in (sandbox.sandbox_id, '"agent"', '"default"'))
    eventually(lambda: any(b"DELETE /sandboxes" in r.body for r in site.collector.requests), "the last span")
    spans = b"".join(request.body for request in site.collector.requests).decode("latin-1")
    assert sandbox.sandbox_id in spans
    for text in metrics, spans, server.log():
        assert word not in text.lower() and server.agent_key not in text


def test_bad_settings_of_the_log_are_refused_and_a_failure_is_json_too(caisson):
    assert "text or json" in caisson("serve", "--log-format", "xml").stderr
    assert "debug, info, warn or error" in caisson("serve", env={"CAISSON_LOG_LEVEL": "loud"}).stderr
    failed = caisson("serve", "--log-format", "json", "--policy", "absent.yaml")
    assert failed.returncode == 1 and "absent.yaml" in json.loads(failed.stderr)["error"]
