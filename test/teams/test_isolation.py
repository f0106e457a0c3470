"""No route lets one team see or touch what another has. routes.yaml has a row for each."""

import json
import re
from pathlib import Path

import pytest
import yaml
from harness import eventually, shell

ROUTES = yaml.safe_load((Path(__file__).parent / "routes.yaml").read_text())
ROWS = [
    (route, row) for route, rows in ROUTES.items() for row in (rows if isinstance(rows, list) else [rows])
]
V1 = "/caisson/v1"
LISTS = ["/v2/sandboxes", "/snapshots", "/templates", "/secrets"]
LISTS += [f"{V1}/{name}" for name in ["keys", "volumes", "cassettes", "approvals", "workspaces", "teams"]]
LISTS += [f"{V1}/sessions"]
# Of these, a stranger is meant to know.
PUBLIC = {"image"}


def furnish(world, team):
    """Gives a team one of everything, and returns their IDs and names."""
    key = team.new_key("zebra-worker")
    sandbox = team.create(key["secret"], metadata={"caisson.profile": "online"}, timeout=900)
    sandbox.commands.run(f"curl -s -d zebra-body {world.web.url('ask.test')}", background=True)
    held = team.create(key["secret"], metadata={"caisson.profile": "wary"}, timeout=900)
    held.commands.run("sleep 0.1; getent hosts denied.test", background=True)
    spare = team.create(timeout=900)
    with team.create(metadata={"caisson.record": "zebra-cassette"}) as recorded:
        shell(recorded, "true")
    built = team.build("zebra-template", world.image)
    workspace = team.ok("POST", f"{V1}/workspaces", json={"repository": "zebra-app"})["id"]
    (approval,) = eventually(lambda: team.ok("GET", f"{V1}/approvals"), "an approval")
    eventually(
        lambda: team.ok("GET", f"/sandboxes/{held.sandbox_id}")["state"] == "paused", "the alert's pause"
    )
    eventually(lambda: "zebra-worker" in team("GET", f"{V1}/alerts/baselines").text, "a baseline", 90)
    secret = {"name": "zebra-secret", "value": "a-value-of-its-own"}
    return {
        "team": team.name,
        "key": key["id"],
        "principal": key["name"],
        "session": team.ok("POST", f"{V1}/sign-in", json={"key": key["secret"]})["id"],
        "sandbox": sandbox.sandbox_id,
        "ended": recorded.sandbox_id,
        "held": held.sandbox_id,
        "spare": spare.sandbox_id,
        "snapshot": team.ok("POST", f"/sandboxes/{spare.sandbox_id}/snapshots")["snapshotID"].removesuffix(
            ":default"
        ),
        "template": "zebra-template",
        "template_id": built["templateID"],
        "build": built["buildID"],
        "image": world.image,
        "volume": team.ok("POST", "/volumes", json={"name": "zebra-volume"})["volumeID"],
        "volume_name": "zebra-volume",
        "secret": team.ok("POST", "/secrets", json=secret)["secretID"],
        "secret_name": secret["name"],
        "cassette": "zebra-cassette",
        "approval": approval["id"],
        "workspace": workspace,
        "review": team.ok("POST", f"{V1}/workspaces/{workspace}/reviews")["id"],
        "repository": "zebra-app",
        "repository_path": str(world.repository),
    }


def tokens_of(team, sandbox, volume):
    """Returns the headers that open a sandbox and a volume of that team."""
    found = team.ok("GET", f"/sandboxes/{sandbox}")
    return {
        "X-Access-Token": found["envdAccessToken"],
        "E2B-Traffic-Access-Token": found["trafficAccessToken"],
        "Authorization": "Bearer " + team.ok("GET", f"/volumes/{volume}")["token"],
    }


def fill(row, things):
    return json.loads(re.sub(r"\$(\w+)", lambda name: things[name[1]], json.dumps(row)))


def send(team, route, row, tokens):
    method, _, pattern = route.rpartition(" ")
    values = iter(row.get("with", []))
    path = row.get("path") or re.sub(r"\{.*?\}", lambda _: next(values), pattern)
    headers = row.get("headers", {}) | (tokens if row["expect"] == "token" else {})
    body = {"content": json.dumps(row["line"]) + "\n"} if "line" in row else {"json": row.get("json")}
    return team(method or "GET", path, params=row.get("query"), headers=headers, **body)


def unlike(value):
    """Returns an ID or a name of the same form, which nothing has."""
    return value[:-1] + ("b" if value.endswith("a") else "a")


def without(text, *all_things):
    """Returns an answer less the IDs and names that it echoes."""
    values = {value for things in all_things for value in things.values()}
    return re.sub("|".join(map(re.escape, sorted(values, key=len, reverse=True))), "…", text)


def wants_token(answer):
    return "token is missing or wrong" in answer.text or "takes the volume's token" in answer.text


@pytest.mark.timeout(600)
def test_no_route_lets_a_team_see_or_touch_what_another_has(world, new_team):
    owner, stranger = new_team("zebra"), new_team("other")
    things = furnish(world, owner)
    nothing = {name: unlike(value) for name, value in things.items()}
    aim = {"E2b-Sandbox-Id": things["sandbox"]}
    owners = aim | tokens_of(owner, things["sandbox"], things["volume"])
    own_volume = stranger.ok("POST", "/volumes", json={"name": "own"})["volumeID"]
    strangers = aim | tokens_of(stranger, stranger.create(timeout=900).sandbox_id, own_volume)
    private = {value for name, value in things.items() if name not in PUBLIC}
    before = [owner.ok("GET", path) for path in LISTS]
    failures, refusals = [], {}

    def check(holds, route, row, what, answer):
        if not holds:
            failures.append(f"{route} {row}: {what}: {answer.status_code} {answer.text[:300]}")

    # Lists first, or they would rightly show what the stranger's own later requests have named.
    for index, (route, row) in sorted(enumerate(ROWS), key=lambda item: item[1][1]["expect"] != "unlisted"):
        asked = fill(row, things)
        answer = refusals[index] = send(stranger, route, asked, strangers)
        echoed = json.dumps(asked) if row.get("echo", True) else ""
        leaked = [value for value in private if value in answer.text and value not in echoed]
        check(not leaked, route, row, f"the stranger is told of {leaked}", answer)
        match row["expect"]:
            case "absent":
                usual = send(stranger, route, fill(row, nothing), strangers)
                same = without(answer.text, things, nothing) == without(usual.text, things, nothing)
                as_expected = answer.is_client_error and answer.status_code == usual.status_code and same
            case "unlisted":
                as_expected = answer.is_success
            case "token":
                as_expected = wants_token(answer)
            case "operator" | "policy":
                as_expected = answer.status_code == 403
            case "own":
                as_expected = answer.status_code == row["status"]
        check(as_expected, route, row, "the stranger's answer is wrong", answer)
    assert not failures, "\n".join(failures)
    assert [owner.ok("GET", path) for path in LISTS] == before

    # The owner's turn shows that each request was one that could have worked.
    for index, (route, row) in enumerate(ROWS):
        if row["expect"] == "own":
            continue
        answer = send(owner, route, fill(row, things), owners)
        match row["expect"]:
            case "absent" | "policy":
                as_expected = (
                    answer.status_code not in (401, 403, 404) and answer.text != refusals[index].text
                )
            case "unlisted":
                as_expected = any(value in answer.text for value in private)
            case "token":
                as_expected = not wants_token(answer)
            case "operator":
                as_expected = answer.status_code == 403
        check(as_expected, route, row, "the owner's answer is wrong", answer)
    assert not failures, "\n".join(failures)
