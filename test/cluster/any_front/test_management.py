"""Removing a team, workers and their metrics, usage, and reloads."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from harness import eventually
from harness.metrics import samples_in

from any_front.steps import V1, frozen, key, ok, on_each_worker


def test_removing_a_team_ends_its_sandboxes_and_those_being_made(cluster, fronts):
    first, second = fronts
    name = "t" + secrets.token_hex(4)
    lead = cluster.new_team(name)
    made = [
        ok(second.post("/sandboxes", json={"templateID": "base", "timeout": 600}, headers=key(lead)))[
            "sandboxID"
        ]
        for _ in range(3)
    ]
    ok(second.post(f"/sandboxes/{made[0]}/snapshots", json={}, headers=key(lead)))
    ok(second.post(f"/sandboxes/{made[0]}/pause", headers=key(lead)))
    assert first.delete(f"{V1}/teams/{name}").status_code == 409

    def keep_creating():
        body = {"templateID": "base", "timeout": 600}
        while (answer := second.post("/sandboxes", json=body, headers=key(lead))).is_success:
            made.append(answer.json()["sandboxID"])
        return answer.status_code

    with ThreadPoolExecutor() as pool:
        racers = [pool.submit(keep_creating) for _ in range(2)]
        eventually(lambda: len(made) > 3, "a create")
        ok(first.delete(f"{V1}/teams/{name}", params={"force": "true"}))
    assert {racer.result() for racer in racers} <= {401, 404, 503}  # the last for one that was cut off
    assert (
        cluster.sql(f"SELECT count(*) FROM sandboxes WHERE team = '{name}' AND state <> 'ended'").strip()
        == "0"
    )
    assert cluster.sql(f"SELECT count(*) FROM snapshots WHERE team = '{name}'").strip() == "0"
    eventually(lambda: cluster.load()["running"] == 0, "the workers to have none")


def test_a_removal_that_was_cut_short_still_ends_the_sandboxes(cluster, fronts):
    name = "t" + secrets.token_hex(4)
    sandbox = cluster.create(template="base", api_key=cluster.new_team(name))
    cluster.sql(f"UPDATE teams SET removed_at = {int(time.time() - 60) * 1000} WHERE name = '{name}'")
    row = f"SELECT cause FROM sandboxes WHERE id = '{sandbox.sandbox_id}'"
    eventually(lambda: cluster.sql(row).strip() == "killed", "a front to end it")


def metrics_of(member):
    return samples_in(httpx.get(member.url + "/metrics", trust_env=False))


def test_the_workers_are_listed_and_metrics_add_up(cluster, fronts):
    def total(name):
        return sum(metrics_of(member).get(name, 0) for member in cluster.fronts + cluster.workers)

    creates = total("caisson_creates_total")
    paused, running = cluster.create(template="base"), cluster.create(template="base")
    paused.pause()
    busy = cluster.worker_of(running.sandbox_id)
    assert (total("caisson_sandboxes_running"), total("caisson_creates_total")) == (1, creates + 2)
    for worker in cluster.workers:
        of = metrics_of(worker)
        assert of["caisson_sandboxes_utilization"] == (worker is busy) / of["caisson_sandboxes_capacity"]
    wanted = {"sandboxes_running": 1, "sandboxes_paused": 1, 'workers{state="taking"}': 2}
    for front in cluster.fronts:
        eventually(
            lambda front=front: all(
                metrics_of(front)[f"caisson_cluster_{k}"] == v for k, v in wanted.items()
            ),
            "the cluster's figures",
        )

    version = ok(fronts[0].get(f"{V1}/status"))["version"]
    rows = [
        line.split()[:4] for line in cluster.cli("cluster", "workers", check=True).stdout.splitlines()[1:]
    ]
    assert sorted(rows) == sorted(
        [w.address, version, "taking", str(int(w is busy))] for w in cluster.workers
    )
    assert fronts[0].get(f"{V1}/cluster/workers", headers=key(cluster.agent_key)).status_code == 403
    with frozen(busy):
        eventually(lambda: "silent" in fronts[1].get(f"{V1}/cluster/workers").text, "a poll to fail")


def test_usage_is_up_to_the_moment(cluster, fronts):
    lead = cluster.new_team("t" + secrets.token_hex(4))
    cluster.create(template="base", api_key=lead).commands.run("sleep 0.2")
    (used,) = ok(fronts[0].get(f"{V1}/usage", headers=key(lead)))
    assert used["sandboxSeconds"] >= 0.2


def test_a_reload_reaches_every_worker_and_says_so(world, cluster, fronts):
    sandboxes = on_each_worker(cluster, "asking")
    changed = world.policy | {"profiles": world.policy["profiles"] | {"asking": {}}}
    cluster.policy_file.write_text(json.dumps(changed))
    done = ok(fronts[0].post(f"{V1}/policy/reload"))
    assert {one["name"]: one["digest"] for one in done["workers"]} == {
        worker.address: done["digest"] for worker in cluster.workers
    }
    for sandbox in sandboxes:
        assert "hello" not in sandbox.commands.run(f"curl -s {world.api.url('api.test')}; true").stdout
    cluster.policy_file.write_text(json.dumps(world.policy))
    assert cluster.cli("policy", "reload", check=True).stdout.count("has reloaded it too") == 2
    ok(fronts[1].post(f"{V1}/policy/reload"))
    assert sandboxes[0].commands.run(f"curl -s {world.api.url('api.test')}").stdout == "hello"
