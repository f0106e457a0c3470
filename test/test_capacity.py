"""Pools, and a machine that is full."""

from concurrent.futures import ThreadPoolExecutor

from harness import Server, eventually


def create(server, key=None):
    return server.http("POST", "/v2/sandboxes", key=key, json={"templateID": "base"})


def test_a_pool_serves_a_create_and_refills(server):
    eventually(lambda: server.load()["warm"], "the pools")
    hits = server.load()["poolHits"]
    with server.create(template="base"):
        assert server.load()["poolHits"] == hits + 1
        eventually(lambda: server.load()["warm"], "the refill")


def test_a_burst_beyond_the_pool_is_served(server, new_sandbox):
    def use(n):
        return new_sandbox(template="base", envs={"N": str(n)}).commands.run("echo $N").stdout

    with ThreadPoolExecutor(8) as callers:
        assert list(callers.map(use, range(8))) == [f"{n}\n" for n in range(8)]


def test_a_pool_grows_after_a_burst_unless_its_size_was_given(server, tmp_path):
    def size_after_burst(server):
        with ThreadPoolExecutor(8) as callers:
            for created in list(callers.map(create, [server] * 8)):
                server.http("DELETE", f"/sandboxes/{created.raise_for_status().json()['sandboxID']}")
        pools = server.http("GET", "/caisson/v1/pools").json()
        return {pool["template"]: pool["size"] for pool in pools}

    assert size_after_burst(server) == {"base": 1, "code-interpreter-v1": 1}
    with Server(tmp_path) as following:
        sizes = size_after_burst(following)
        assert sizes["base"] > 4 >= sizes["code-interpreter-v1"]


def test_a_full_machine_serves_its_callers_in_turn(start_server):
    server = start_server(flags=["--max-sandboxes", "1", "--queue-timeout", "60s"])
    keys = {name: server.new_key(name) for name in ("greedy", "modest")}
    holder = create(server).json()["sandboxID"]
    with ThreadPoolExecutor(4) as callers:
        waiting = []
        for name in ("greedy", "greedy", "greedy", "modest"):
            waiting.append(callers.submit(create, server, keys[name]))
            eventually(lambda: server.load()["queued"] == len(waiting), "the caller to queue")
        for next_in_turn in (0, 3, 1, 2):
            server.http("DELETE", f"/sandboxes/{holder}")
            holder = waiting[next_in_turn].result(30).raise_for_status().json()["sandboxID"]
            assert server.sandbox_ids() == [holder]


def test_a_caller_who_has_waited_in_vain_gets_429(start_server):
    server = start_server(flags=["--max-sandboxes", "1", "--queue-timeout", "1s"])
    holder = eventually(lambda: create(server).json().get("sandboxID"), "the first sandbox")
    refused = create(server)
    assert refused.status_code == 429 and refused.elapsed.total_seconds() >= 1
    assert int(refused.headers["Retry-After"]) > 0 and "--max-sandboxes" in refused.json()["message"]
    assert server.load()["queued"] == 0

    server.http("DELETE", f"/sandboxes/{holder}")
    eventually(lambda: create(server).status_code == 201, "the place to be given again")
