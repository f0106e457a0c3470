"""Bad input gets a clear error, and harms nothing else."""

import pytest

BAD_CREATES = {
    "broken JSON": ({"content": b'{"templateID": '}, 400, "not valid JSON"),
    "not an object": ({"json": [1]}, 400, "must be a JSON object"),
    "a wrong type": ({"json": {"timeout": "soon"}}, 400, '"timeout"'),
    "a negative timeout": ({"json": {"timeout": -1}}, 400, "timeout must be"),
    "an unknown template": ({"json": {"templateID": "../../etc"}}, 404, "base and code-interpreter-v1"),
    "an oversized body": ({"json": {"metadata": {"a": "x" * (2 << 20)}}}, 413, "larger than 1MiB"),
    "an oversized stream": ({"content": [b" " * (1 << 20), b" {}"]}, 413, "larger than 1MiB"),
    "a mistyped choice": ({"json": {"metadata": {"caisson.memroy": "1GiB"}}}, 400, "caisson.memory"),
    "an unknown profile": ({"json": {"metadata": {"caisson.profile": "lax"}}}, 400, "standard, strict"),
    "a bad size": ({"json": {"metadata": {"caisson.memory": "lots"}}}, 400, "caisson.memory"),
    "no CPUs": ({"json": {"metadata": {"caisson.cpus": "NaN"}}}, 400, "caisson.cpus"),
    "too many CPUs": ({"json": {"metadata": {"caisson.cpus": "64"}}}, 400, "profiles.standard.max.cpus"),
    "a bad variable": ({"json": {"envVars": {"A=B": "c"}}}, 400, '"A=B"'),
    "an unsupported option": ({"json": {"iam": {"tokens": {}}}}, 400, "iam"),
}


@pytest.mark.parametrize("case", BAD_CREATES)
def test_a_bad_create(server, case):
    request, status, words = BAD_CREATES[case]
    before = server.sandbox_ids()
    answer = server.http("POST", "/v2/sandboxes", **request)
    assert (answer.status_code, answer.json()["code"]) == (status, status)
    assert words in answer.json()["message"]
    assert server.sandbox_ids() == before


def test_bad_calls_into_a_sandbox(server, base):
    token = server.http("GET", f"/sandboxes/{base.sandbox_id}").json()["envdAccessToken"]
    routing = {"E2b-Sandbox-Id": base.sandbox_id, "X-Access-Token": token}
    unary, stream = "application/json", "application/connect+json"
    for path, content_type, body, words in [
        ("/execute", unary, b"{", "not valid JSON"),
        ("/execute", unary, b"{}", "must give the code"),
        ("/execute", unary, b" " * (9 << 20), "larger than 8MiB"),
        ("/filesystem.Filesystem/Stat", unary, b'{"path": 1}', "invalid_argument"),
        ("/filesystem.Filesystem/Stat", unary, b'{"path": "a\\u0000b"}', "NUL"),
        ("/filesystem.Filesystem/Remove", unary, b"{}", "name the file"),
        ("/process.Process/SendSignal", unary, b'{"signal": "SIGNAL_SIGWHAT"}', "not a signal"),
        ("/process.Process/Start", stream, b"", "no message"),
        ("/process.Process/Start", stream, b"\x00\x00\x00\x00\x09{}", "invalid_argument"),
        ("/process.Process/Start", stream, b"\x00\xff\xff\xff\xff{}", "larger than"),
        ("/process.Process/Start", stream, b"\x00\x00\x00\x00\x02{}", "command is empty"),
        ("/files", "application/octet-stream", b"x", "name the file"),
        ("/files?path=x", "multipart/form-data; boundary=b", b"--b\r\nbroken", "broken"),
    ]:
        answer = server.http("POST", path, headers=routing | {"Content-Type": content_type}, content=body)
        assert answer.status_code < 500 and words in answer.text, (path, body[:40], answer.text)
    assert base.commands.run("ls -A | grep -c profile").stdout == "1\n"


def test_an_unknown_route(server):
    answer = server.http("GET", "/no/such/route")
    assert (answer.status_code, answer.json()["code"]) == (404, 404)


@pytest.mark.parametrize(
    "command", [["serve", "--listen", "127.0.0.1:0"], ["run", "-c", "print(1)"]], ids=["serve", "run"]
)
def test_a_mistyped_policy_key_is_refused_with_its_line(caisson, tmp_path, command):
    policy = tmp_path / "policy.yaml"
    policy.write_text("version: 1\nprofiles:\n  standard:\n    limits:\n      memroy: 1GiB\n")
    refused = caisson(*command, "--policy", policy, timeout=30)
    assert refused.returncode == (125 if command[0] == "run" else 1)
    assert f"{policy}: line 5" in refused.stderr and "memroy" in refused.stderr and "memory" in refused.stderr
