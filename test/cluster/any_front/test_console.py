"""Signing in, terminals, and what is shown of a sandbox."""

import base64
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

from any_front.steps import V1, key, ok, on_each_worker


def test_a_sign_in_begun_at_one_front_ends_at_another(world, fronts):
    first, second = fronts
    link = {"link": ok(first.post(f"{V1}/sign-in/links"))["code"]}
    with ThreadPoolExecutor() as pool:
        tries = list(pool.map(lambda front: front.post(f"{V1}/sign-in", json=link), [second] * 3 + [first]))
    assert sorted(one.status_code for one in tries) == [201, 401, 401, 401]
    ok(second.post(f"{V1}/sign-in", json={"link": ok(first.post(f"{V1}/sign-in/links"))["code"]}))

    begun = ok(first.post(f"{V1}/sign-in/oidc"))
    back = world.provider.log_in(begun["url"], "ada+platform").params
    attempt = {"attempt": begun["attempt"], "state": back["state"], "code": back["code"]}
    session = ok(second.post(f"{V1}/sign-in", json={"oidc": attempt}))
    assert ok(first.get(f"{V1}/status", headers=key(session["token"])))["caller"]["name"] == "ada@corp.test"


def test_a_terminal_is_typed_into_through_another_front_and_ends_with_its_session(cluster, fronts):
    first, second = fronts
    session = ok(first.post(f"{V1}/sign-in", json={"key": cluster.admin_key}))
    terminals = f"{V1}/sandboxes/{cluster.create(template='base').sandbox_id}/terminals"
    with first.stream(
        "POST", terminals, json={"cols": 80, "rows": 24}, headers=key(session["token"])
    ) as shell:
        typed = {"data": base64.b64encode(b"echo $((6 * 7))!\n").decode()}
        ok(second.post(f"{terminals}/{shell.headers['Caisson-Pid']}", json=typed))
        lines = shell.iter_lines()
        assert any("42!" in line for line in lines)
        ok(second.delete(f"{V1}/sessions/{session['id']}"))
        assert "the session has ended" in "".join(lines)


def test_what_a_sandbox_uses_and_prints_is_seen_anywhere_and_after_its_end(cluster, fronts):
    first, second = fronts
    sandboxes, value = on_each_worker(cluster), secrets.token_hex(16)
    ids = [sandbox.sandbox_id for sandbox in sandboxes]
    latest = ok(first.get("/sandboxes/metrics", params={"sandbox_ids": ",".join([*ids, "none"])}))[
        "sandboxes"
    ]
    assert set(latest) == set(ids) and all(one["memUsed"] > 0 for one in latest.values())
    shown = {one["id"]: one for one in ok(second.get(f"{V1}/sandboxes"))["sandboxes"]}
    assert all(shown[each]["samples"] for each in ids)

    sandbox, own = sandboxes[0], f"{V1}/sandboxes/{ids[0]}"
    ok(second.put(f"{V1}/secrets/unused", json={"value": value}))
    sandbox.commands.run(f"echo printed {value} | tee /tmp/written")
    live = ok(first.get(f"{own}/report"))
    assert live["state"] == "running" and "/tmp/written" in json.dumps(live)
    sandbox.kill()
    assert ok(first.get(f"{own}/report"))["state"] == "ended"
    output = ok(second.get(f"{own}/output"))
    assert [part["text"] for part in output["calls"][0]["parts"]] == ["printed [masked: secret unused]\n"]
    assert ok(first.get(f"{own}/output", params={"after": output["revision"]}))["calls"] == []
    assert ok(first.get(f"{own}/timeline"))["events"][-1]["action"] == "sandbox.end"
    assert "sandbox.end" in second.get(f"/v2/sandboxes/{ids[0]}/logs").text

    cluster.workers[0].stop()
    assert ok(second.get(f"{own}/output"))["calls"] == []
