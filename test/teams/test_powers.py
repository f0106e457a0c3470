"""What an agent, a team's admin and the operator may each do."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import eventually
from harness.openapi import Described
from harness.teams import KEYS, TEAMS, Team

ONE_SHOT = {"caisson.one-shot": "true"}


def test_a_key_stays_within_its_profiles_and_its_teams(server, new_team):
    team = new_team(profiles=["standard", "online"])
    narrow = team.new_key(role="admin", profiles=["online"])["secret"]
    agent = team.new_key(profiles=["online"])["secret"]
    wide = team.create()
    snapshot = team.ok("POST", f"/sandboxes/{wide.sandbox_id}/snapshots")["snapshotID"]
    own = team.create(narrow).sandbox_id
    assert team.ok("GET", f"/caisson/v1/sandboxes/{own}")["profile"] == "online"
    for refused in [
        team.try_create(metadata={"caisson.profile": "wary"}),
        team.try_create(narrow, metadata={"caisson.profile": "standard"}),
        team.try_create(narrow, templateID=snapshot),
        team("GET", f"/sandboxes/{wide.sandbox_id}", key=narrow),
        team("POST", f"/sandboxes/{wide.sandbox_id}/fork", key=narrow),
        team("GET", f"/v2/sandboxes/{wide.sandbox_id}/logs", key=agent),
        team("GET", f"/caisson/v1/sandboxes/{wide.sandbox_id}/timeline", key=agent),
        team("GET", f"/caisson/v1/sandboxes/{wide.sandbox_id}/output", key=agent),
        team("GET", f"/caisson/v1/sandboxes/{wide.sandbox_id}/attempts", key=agent),
        team("POST", "/v3/templates", key=narrow, json={"name": "built"}),
        team("POST", KEYS, json={"name": "wider", "profiles": ["wary"]}),
        team("POST", KEYS, key=narrow, json={"name": "wider", "profiles": ["standard"]}),
    ]:
        assert refused.status_code == 403 and "may not use the profile" in refused.text, refused.request
    assert team.ok("POST", KEYS, key=narrow, json={"name": "heir"})["profiles"] == ["online"]

    team.set(profiles=["standard"])
    assert "it has none" in team.try_create(narrow).text
    team.ok("DELETE", f"/sandboxes/{own}")
    limited_operator = server.admin("POST", KEYS, json={"name": "x", "role": "admin", "profiles": ["strict"]})
    assert limited_operator.status_code == 400


def test_an_agent_reads_nothing_that_the_operators_own_sandbox_did(server):
    made = server.admin("POST", "/v2/sandboxes", json={"templateID": "base", "metadata": ONE_SHOT})
    sandbox = made.json()["sandboxID"]
    server.admin("DELETE", f"/sandboxes/{sandbox}").raise_for_status()
    for record in "attempts", "timeline", "output", "report":
        path = f"/caisson/v1/sandboxes/{sandbox}/{record}"
        assert (server.admin("GET", path).status_code, server.http("GET", path).status_code) == (200, 403)


def test_a_key_gains_no_profile_that_its_maker_does_not(new_team):
    team = new_team(profiles=["online"])
    narrow = team.new_key(role="admin", profiles=["online"])["secret"]
    sessions = [
        team.ok("POST", "/caisson/v1/sign-in", json={"key": key})["token"] for key in (narrow, team.key)
    ]
    makers = narrow, team.key, *sessions
    heirs = [team.ok("POST", KEYS, key=maker, json={"name": "heir"})["secret"] for maker in makers]
    team.set(profiles=["online", "standard"])
    profiles = [team.ok("GET", "/caisson/v1/status", key=heir)["caller"]["profiles"] for heir in heirs]
    assert profiles == [["online"], ["online", "standard"]] * 2


def test_a_teams_admin_gets_none_of_the_operators_grants(world, server, new_team):
    team = new_team(sandboxes=5)
    private = {"allowPrivate": [f"web.test:{world.web.port}"]}
    for body, words in [
        ({"metadata": ONE_SHOT | {"caisson.cpus": "9"}}, "more than the 2"),
        ({"metadata": {"caisson.tier": "container"}}, "does not let callers pick"),
        ({"templateID": world.image.replace("open/", "closed/")}, "images.allow"),
        ({"caissonGrants": private}, "private hosts"),
    ]:
        assert words in team.try_create(**body).text
    raised = team("PATCH", f"{TEAMS}/{team.name}", json={"quotas": {"sandboxes": None}})
    assert raised.status_code == 403 and "for the operator" in raised.text
    assert team("POST", KEYS, json={"name": "x", "role": "admin", "team": "default"}).status_code == 404
    assert team("DELETE", KEYS + "/admin").status_code == 404
    assert [
        team.ok("GET", "/caisson/v1/status", key=key)["operator"] for key in (team.key, server.admin_key)
    ] == [
        False,
        True,
    ]


def test_the_operator_reads_a_teams_records_and_enters_only_with_a_key_that_it_sees(server, new_team):
    team = new_team()
    made = team.create().sandbox_id
    assert server.admin("GET", f"/sandboxes/{made}").status_code == 404
    assert made not in server.cli("audit", "query", "--sandbox", made).stdout
    assert made in server.cli("audit", "query", "--sandbox", made, "--team", team.name).stdout
    assert made in server.cli("audit", "export", made, "--team", team.name).stdout
    records = team("GET", "/caisson/v1/audit/events", params={"action": "key.create"}).text
    assert "default/admin" in records


def test_only_an_admin_changes_a_template_that_an_admin_built(world, new_team):
    team = new_team()
    agent = team.new_key()["secret"]
    early = team.ok("POST", "/v3/templates", key=agent, json={"name": "golden"})
    built = team.build("golden", world.image)
    waiting = team.ok("POST", "/v3/templates", json={"name": "golden"})
    start = {"fromImage": world.image}
    for method, path, body in [
        ("POST", "/v3/templates", {"name": "golden:other"}),
        ("POST", "/v2/templates/{templateID}/builds/{buildID}".format(**early), start),
        ("POST", "/v2/templates/{templateID}/builds/{buildID}".format(**waiting), start),
        ("POST", "/caisson/v1/templates/{templateID}/builds/{buildID}/cancel".format(**waiting), None),
        ("POST", "/templates/tags", {"target": "golden", "tags": ["other"]}),
        ("DELETE", "/templates/tags", {"name": "golden", "tags": ["default"]}),
        ("PATCH", "/templates/golden", {"public": True}),
        ("DELETE", "/templates/golden:default", None),
        ("DELETE", "/templates/golden", None),
    ]:
        refused = team(method, path, key=agent, json=body)
        assert refused.status_code == 403 and "which an admin has built" in refused.text, path
    assert [tag["buildID"] for tag in team.ok("GET", "/templates/golden/tags", key=agent)] == [
        built["buildID"]
    ]
    assert team.try_create(agent, templateID="golden").is_success

    team.ok("POST", "/v3/templates", key=agent, json={"name": "own"})
    team.ok("DELETE", "/templates/own", key=agent)
    team.ok("DELETE", "/templates/golden")


def test_removing_a_team_leaves_only_its_records(server, new_team):
    team = new_team()
    team.ok("POST", "/volumes", json={"name": "data"})
    made = team.try_create(volumeMounts=[{"name": "data", "path": "/mnt/data"}]).json()["sandboxID"]
    team.ok("POST", "/secrets", json={"name": "token", "value": "a-value-of-its-own"})
    refused = server.cli("team", "rm", team.name)
    assert refused.returncode == 1 and "volumes: 1" in refused.stderr

    server.cli("team", "rm", team.name, "--force", check=True)
    assert team("GET", "/sandboxes").status_code == 401
    assert made not in [machine.sandbox_id for machine in server.machines()]
    actions = {event["action"] for event in server.events() if event.get("team") == team.name}
    assert actions >= {"team.remove", "sandbox.end", "volume.delete", "secret.delete"}
    assert json.loads(server.cli("usage", "--team", team.name, "--json").stdout)[0]["sandboxSeconds"] > 0
    assert "choose another" in server.cli("team", "create", team.name).stderr
    assert "cannot be removed" in server.cli("team", "rm", "default").stderr


def test_a_sandbox_that_is_starting_ends_with_its_team(server):
    def ids(*actions):
        return {e["sandbox"] for e in server.events() if e.get("team") == "late" and e["action"] in actions}

    with ThreadPoolExecutor(4) as pool, Team(server, "late") as team:
        # With a key, a create goes on when its caller has gone.
        for key in "abcd":
            pool.submit(
                team, "POST", "/v2/sandboxes", headers={"Idempotency-Key": key}, json={"templateID": "base"}
            )
        eventually(lambda: ids("sandbox.create"), "a start")
    eventually(lambda: ids("sandbox.create") == ids("sandbox.end", "sandbox.failed"), "their ends")


def test_the_team_command(server):
    server.cli(
        "team", "create", "data", "--profile", "strict", "--sandboxes", "3", "--memory", "2GiB", check=True
    )
    secret = server.cli(
        "key", "create", "ci", "--team", "data", "--expires", "90d", check=True
    ).stdout.strip()
    member = {"CAISSON_URL": server.url, "CAISSON_API_KEY": secret}
    _, row = server.cli("team", "ls", env=member).stdout.splitlines()
    assert row.split()[:2] == ["data", "0/3"] and "/2GiB" in row and row.endswith("strict")
    assert "never" not in server.cli("key", "ls", "--team", "data").stdout

    server.cli("team", "set", "data", "--sandboxes", "none", "--all-profiles", check=True)
    shown = json.loads(server.cli("team", "show", "data", "--json").stdout)
    assert shown["quotas"] == {"memoryBytes": 2 << 30} and "profiles" not in shown
    for args, words in [
        (["team", "set", "data"], "give --profile"),
        (["team", "set", "data", "--cpus", "many"], "give a number"),
        (["team", "set", "data", "--profile", ""], "needs a name"),
        (["team", "create", "data"], "already a team"),
        (["key", "create", "x", "--team", ""], "needs a name"),
        (["key", "create", "x", "--team", "nobody"], "there is no team"),
    ]:
        refused = server.cli(*args)
        assert refused.returncode == 1 and words in refused.stderr


def test_the_routes_match_the_openapi_file(server, new_team):
    new_team().create()
    call = Described(server)
    call("post", TEAMS, 201, json={"name": "described", "profiles": ["strict"], "quotas": {"cpus": 0.5}})
    call("patch", TEAMS + "/{name}", 200, "described", json={"quotas": {"cpus": None, "builds": 1}})
    call("get", TEAMS + "/{name}", 200, "described")
    call("get", TEAMS, 200)
    call("delete", TEAMS + "/{name}", 204, "described")
    assert call("get", "/caisson/v1/usage", 200, params={"per": "month", "principals": "true"})
    call("get", "/caisson/v1/usage", 200, params={"format": "csv"})
    assert not call.uncalled(TEAMS)
