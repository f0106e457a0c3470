"""What the console reads: the list, a timeline, and the output that is kept."""

import secrets

from harness import cell, shell
from harness.openapi import Described

BOX = "/caisson/v1/sandboxes/{id}"


def output(server, sandbox, key=None, **query):
    return server.http("GET", BOX.format(id=sandbox.sandbox_id) + "/output", key=key, params=query)


def texts(answer):
    return ["".join(part.get("text", "") for part in call["parts"]) for call in answer.json()["calls"]]


def test_output_is_kept_masked_bounded_and_off_the_disk(server, base):
    stored, credential = "value-" + secrets.token_hex(12), "ghp_" + secrets.token_hex(18)
    server.cli("secret", "set", "kept-out", input=stored, check=True)
    base.files.write("secrets", f"{stored} {credential}")
    assert credential in shell(base, "cat secrets; echo; echo printed-$((6 * 7))").stdout
    first = output(server, base)
    (text,) = texts(first)
    assert text.count("[masked") == 2
    assert text.endswith("printed-42\n")

    shell(base, "seq 200000")
    later = output(server, base, after=first.json()["revision"])
    (text,) = texts(later)
    assert text.endswith("\n199999\n200000\n")
    assert len(text) <= 64 * 1024
    assert len(text) + later.json()["calls"][0]["droppedBytes"] == sum(
        len(f"{n + 1}\n") for n in range(200_000)
    )

    base.kill()
    assert len(texts(output(server, base))) == 2
    assert output(server, base, key=server.new_key("colleague")).status_code == 403
    assert not [
        file for file in server.data.rglob("*") if file.is_file() and b"printed-42" in file.read_bytes()
    ]


def test_the_policy_turns_it_off(server, base, reload_policy):
    shell(base, "echo before")
    reload_policy(output="off")
    shell(base, "echo during")
    assert output(server, base).json() | {"revision": 0} == {"enabled": False, "calls": [], "revision": 0}
    reload_policy()
    shell(base, "echo after")
    assert texts(output(server, base)) == ["after\n"]


def test_the_answers_match_the_openapi_file(server, new_sandbox):
    call, box = Described(server), new_sandbox(metadata={"job": "Quarterly-Report"})
    cell(box, "import pandas; pandas.DataFrame({'a': ['<b>']})")
    shell(box, "exit 3")
    (result,) = call("get", f"{BOX}/output", 200, box.sandbox_id)["calls"][0]["parts"]
    assert [[one["text"] for one in row] for row in result["table"]] == [["", "a"], ["0", "<b>"]]

    whole = call("get", f"{BOX}/timeline", 200, box.sandbox_id)
    assert whole["events"][0]["details"]["profile"] == "standard"
    assert (
        call("get", f"{BOX}/timeline", 200, box.sandbox_id, params={"limit": 2})["events"]
        == whole["events"][-2:]
    )
    start = call("get", f"{BOX}/timeline", 200, box.sandbox_id, params={"from": 0, "limit": 2})
    rest = call("get", f"{BOX}/timeline", 200, box.sandbox_id, params={"from": start["next"]})
    assert (start["more"], rest["more"], start["events"] + rest["events"]) == (True, False, whole["events"])
    for query in [{"limit": 0}, {"limit": 5001}, {"from": -1}, {"from": "x"}, {"since": 1}]:
        call("get", f"{BOX}/timeline", 400, box.sandbox_id, params=query)

    def found(**query):
        return [one["id"] for one in call("get", "/caisson/v1/sandboxes", 200, params=query)["sandboxes"]]

    assert (found(search="quarterly"), found(search="yearly")) == ([box.sandbox_id], [])
    call("get", "/caisson/v1/sandboxes", 400, params={"state": "asleep"})
    assert "base" in [pool["template"] for pool in call("get", "/caisson/v1/pools", 200)]
    call("post", f"{BOX}/terminals", 400, box.sandbox_id, json={"cols": 0, "rows": 24})
    for pid, body in [("x", {"data": "YQ=="}), ("1", {}), ("1", {"size": {}})]:
        call("post", f"{BOX}/terminals/{{pid}}", 400, [box.sandbox_id, pid], json=body)
    box.kill()
    assert (found(search="quarterly"), found(search="quarterly", state="ended")) == ([], [box.sandbox_id])
