"""Ten times the usual size costs at most about ten times as much, in the CPU time of the server."""

import json
import statistics

import census
import pytest
from calls import create, headers_of, kill, run, write
from harness.audit import records
from harness.clients import local_rule, on_loopback, policy
from harness.upstream import Upstream

# Over ten, for the noise of a shared machine. A cost that is quadratic would be near a hundred.
MOST = 20
MIB = 1 << 20


def cost(server, call):
    """A median: the least would favour a small call, which can fall between two garbage collections."""
    spent = []
    for _ in range(3):
        before = census.cpu_seconds(server)
        call()
        spent.append(census.cpu_seconds(server) - before)
    return statistics.median(spent)


@pytest.fixture
def judge(figure):
    def check(what, usual, tenfold):
        figure(f"{what}: {usual * 1e3:.1f} ms, and {tenfold / usual:.1f} times that for ten times the size")
        assert tenfold < MOST * usual

    return check


OUTPUTS = {
    "output in lines": "yes 'an ordinary line of a log' | head -c {}",
    "output in one line": "yes abcdefgh | tr -d '\\n' | head -c {}",
    "output of credentials": "yes 'ghp_{}' | head -c {{}}".format("a1B2c3" * 6),
}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_output(server, judge, kind):
    sandbox = create(server)
    sizes = 4 * MIB, 40 * MIB
    judge(kind, *(cost(server, lambda n=n: run(server, sandbox, OUTPUTS[kind].format(n))) for n in sizes))
    kill(server, sandbox)


def test_a_cells_result(server, judge):
    sandbox = create(server, "code-interpreter-v1")

    def result(size):
        body = {"code": f"'some words ' * {size // 11}"}
        answer = server.http("POST", "/execute", headers=headers_of(sandbox), json=body)
        assert len(answer.raise_for_status().content) > size

    judge("a cell's result", *(cost(server, lambda n=n: result(n)) for n in (MIB, 10 * MIB)))
    kill(server, sandbox)


def test_files(server, judge):
    sandbox = create(server)
    inside = headers_of(sandbox)

    def there_and_back(size):
        write(server, sandbox, "/tmp/file", b"0123456789 words" * (size // 16)).raise_for_status()
        assert len(server.http("GET", "/files?path=/tmp/file", headers=inside).content) == size

    def listing(count):
        body = {"path": f"/tmp/{count}", "depth": 1}
        listed = server.http("POST", "/filesystem.Filesystem/ListDir", headers=inside, json=body)
        assert len(listed.raise_for_status().json()["entries"]) == count

    judge(
        "a file, there and back",
        *(cost(server, lambda n=n: there_and_back(n)) for n in (16 * MIB, 160 * MIB)),
    )
    run(server, sandbox, "for n in 1000 10000; do mkdir /tmp/$n; cd /tmp/$n; seq $n | xargs touch; done")
    judge("a folder's listing", *(cost(server, lambda n=n: listing(n)) for n in (1000, 10_000)))
    kill(server, sandbox)


def test_a_pause_with_many_files(server, judge):
    def pause_and_resume(count):
        sandbox = create(server)
        run(server, sandbox, f"cd /tmp; head -c {count * 4096} /dev/urandom | split -a 5 -b 4096")
        before = census.cpu_seconds(server)
        for step in "pause", "connect":
            server.http("POST", f"/sandboxes/{sandbox['sandboxID']}/{step}").raise_for_status()
        spent = census.cpu_seconds(server) - before
        kill(server, sandbox)
        return spent

    judge(
        "a pause and a resume, by files",
        *(statistics.median(pause_and_resume(n) for _ in range(3)) for n in (2000, 20_000)),
    )


def test_rules(start_server, judge):
    def costs(count, web):
        rules = [{"host": f"host-{i}.example.test", "paths": [f"/{i}/*"]} for i in range(count)]
        rules.append(local_rule("last.example.test", web, protocol="http"))
        server = start_server(policy({"standard": {"allow": rules}}, hosts=on_loopback("last.example.test")))
        sandbox = create(server)
        fetch = f"curl -sf -o /dev/null -w '%{{http_code}}' 'http://last.example.test:{web.port}/[1-50]'"

        def requests():
            assert run(server, sandbox, fetch).count("200") == 50

        def reload():
            server.policy_file.write_text(
                json.dumps(json.loads(server.policy_file.read_text()), indent=2) + "\n"
            )
            assert server.cli("policy", "reload").returncode == 0

        return [cost(server, call) for call in (lambda: kill(server, create(server)), requests, reload)]

    with Upstream() as web:
        names = "a create, by rules", "50 requests, by rules", "a reload, by rules"
        for name, usual, tenfold in zip(names, costs(300, web), costs(3000, web), strict=True):
            judge(name, usual, tenfold)


def test_the_audit_log(start_server, judge):
    server = start_server()
    sandbox, last = create(server), create(server)

    def costs(count):
        """Each file of an upload is a record."""
        parts = [("file", (f"/tmp/{i}", b"")) for i in range(1000)]
        for _ in range(count // len(parts)):
            server.http("POST", "/files", headers=headers_of(sandbox), files=parts).raise_for_status()
        assert sum(1 for _ in records(server)) > count
        reads = [
            lambda: server.admin("POST", "/caisson/v1/audit/verify", json={}).raise_for_status(),
            lambda: list(records(server, sandbox=last["sandboxID"])),
            lambda: server.admin(
                "GET", f"/caisson/v1/sandboxes/{sandbox['sandboxID']}/audit"
            ).raise_for_status(),
            lambda: run(server, last, "true"),
        ]
        return [cost(server, read) for read in reads]

    names = "verifying the log", "a search of the log", "an export of the log", "a command, by the log"
    for name, usual, tenfold in zip(names, costs(5000), costs(45_000), strict=True):
        judge(name, usual, tenfold)
