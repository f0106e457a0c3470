"""Sessions: how they start, and all that ends them."""

import base64

import httpx
import pytest
from harness import eventually
from harness.approvals import APPROVALS, held
from harness.openapi import Described

SIGN_IN, SESSIONS, STATUS = "/caisson/v1/sign-in", "/caisson/v1/sessions", "/caisson/v1/status"


def sign_in(server, **proof):
    return server.http("POST", SIGN_IN, key="", json=proof)


def with_key(server, key):
    return sign_in(server, key=key).raise_for_status().json()


def visit_provider(site, name):
    """Returns what the browser brings back, and the address that it was first sent to."""
    begun = site.server.http("POST", f"{SIGN_IN}/oidc", key="").raise_for_status().json()
    back = site.identity.log_in(begun["url"], name).params
    return {"attempt": begun["attempt"], "state": back["state"], "code": back["code"]}, httpx.URL(
        begun["url"]
    )


def as_person(site, name):
    return sign_in(site.server, oidc=visit_provider(site, name)[0])


def works(server, session):
    status = server.http("GET", STATUS, key=session["token"]).status_code
    assert status in (200, 401)
    return status == 200


def test_a_session_is_its_key_until_sign_out_and_sets_no_cookie(server):
    answer = sign_in(server, key=server.new_key("rita", "approver"))
    session = answer.json()
    assert "set-cookie" not in answer.headers
    assert server.http("GET", STATUS, key=session["token"]).json()["caller"]["name"] == "rita"
    assert server.http("POST", "/v2/sandboxes", key=session["token"], json={}).status_code == 403
    assert sign_in(server, key=session["token"]).status_code == 403
    assert server.http("POST", f"{SIGN_IN}/links", key=session["token"]).status_code == 403

    assert server.http("DELETE", f"{SESSIONS}/{session['id']}").status_code == 404
    assert session["id"] not in server.http("GET", SESSIONS).text
    server.http("DELETE", f"{SESSIONS}/{session['id']}", key=session["token"]).raise_for_status()
    assert not works(server, session)
    told = [
        (e["action"], e["principal"])
        for e in server.events()
        if e.get("details", {}).get("session") == session["id"]
    ]
    assert told == [("session.start", "rita"), ("session.end", "rita")]
    stored = (
        b"".join(file.read_bytes() for file in server.data.glob("state.db*")) + server.audit_log().encode()
    )
    assert session["token"][-40:].encode() not in stored


@pytest.mark.parametrize("ending", ["keys", "sessions"])
def test_a_sessions_end_closes_its_terminal_and_its_sandbox_tokens(server, base, ending):
    key = server.admin("POST", "/caisson/v1/keys", json={"name": "brief", "role": "agent"}).json()
    session = with_key(server, key["secret"])
    token = server.http("GET", f"/sandboxes/{base.sandbox_id}", key=session["token"]).json()[
        "envdAccessToken"
    ]
    inside = {"E2b-Sandbox-Id": base.sandbox_id, "X-Access-Token": token}

    def reading():
        return server.http(
            "GET", "/files", key="", headers=inside, params={"path": "/etc/passwd"}
        ).status_code

    assert reading() == 200
    route, headers = (
        f"{server.url}/caisson/v1/sandboxes/{base.sandbox_id}/terminals",
        {"X-API-Key": session["token"]},
    )
    with httpx.stream(
        "POST", route, headers=headers, json={"cols": 80, "rows": 24}, trust_env=False, timeout=30
    ) as shell:
        ended = key if ending == "keys" else session
        server.admin("DELETE", f"/caisson/v1/{ending}/{ended['id']}").raise_for_status()
        assert b"the session has ended" in shell.read()
    assert not works(server, session)
    assert reading() == 401
    eventually(lambda: not base.commands.list(), "the shell to be hung up on")


def test_a_link_works_once(server):
    link = server.cli("console", check=True).stdout.strip()
    page, _, code = link.partition("#link=")
    assert page == f"{server.url}/console/"
    assert server.http("GET", STATUS, key=code).status_code == 401
    assert sign_in(server, link=code).json()["name"] == "admin"
    again = sign_in(server, link=code)
    assert again.status_code == 401
    assert "has been used" in again.text


def test_a_sign_in_that_is_wrong_says_why(server):
    key = {"key": server.admin_key}
    for status, words, request in [
        (401, "not one of this server's", {"json": {"key": "e2b_0"}}),
        (400, "exactly one", {"json": key | {"link": "x"}}),
        (400, "exactly one", {"json": {}}),
        (400, "Content-Type", {"data": key}),
        (403, "own page", {"json": key, "headers": {"Sec-Fetch-Site": "same-site"}}),
        (413, "larger", {"json": {"key": "k" * 20_000}}),
    ]:
        answer = server.http("POST", SIGN_IN, key="", **request)
        assert (answer.status_code, words in answer.text) == (status, True), answer.text


def test_the_policy_gives_a_person_a_team_a_role_and_profiles(site, server):
    assert as_person(site, "dana+data").status_code == 403  # there is no such team yet
    server.new_team("data")
    session = as_person(site, "dana+data").raise_for_status().json()
    caller = server.http("GET", STATUS, key=session["token"]).json()["caller"]
    assert caller == {"name": "dana@corp.test", "team": "data", "role": "agent", "profiles": ["strict"]}

    for name, words in [("sam+sales", "in no entry"), ("unverified+platform", "not verified")]:
        refused = as_person(site, name)
        assert (refused.status_code, words in refused.text) == (403, True), refused.text
    assert [e["details"]["subject"] for e in server.events() if e["action"] == "session.denied"][-2:] == [
        "sam+sales",
        "unverified+platform",
    ]
    server.admin("DELETE", "/caisson/v1/teams/data").raise_for_status()
    assert not works(server, session)


def test_a_providers_answer_counts_only_for_the_browser_that_asked(site, server):
    (mine, page), (theirs, _) = visit_provider(site, "ada+platform"), visit_provider(site, "bob+platform")
    assert page.params["code_challenge_method"] == "S256"
    assert page.params["nonce"] != page.params["state"]
    for mixed in [
        theirs | {"attempt": mine["attempt"]},
        mine | {"code": theirs["code"]},
        mine | {"attempt": ""},
    ]:
        assert sign_in(server, oidc=mixed).status_code == 401
    assert sign_in(server, oidc=mine).json()["name"] == "ada@corp.test"
    assert sign_in(server, oidc=mine).status_code == 401


def test_a_new_policy_reaches_the_sessions_that_there_are(site, server, reload_policy):
    names = ("ada+platform", "sue+security")
    demoted, removed = (as_person(site, name).json() for name in names)
    reload_policy(people=[{"claims": {"groups": "platform"}, "team": "default", "role": "approver"}])
    assert as_person(site, "ada+platform").json()["role"] == "approver"
    reload_policy()  # none that has ended comes back
    assert [works(server, one) for one in (demoted, removed)] == [False, False]

    kept = as_person(site, "ada+platform").json()
    reload_policy(output="1MiB")
    assert works(server, kept)
    reload_policy(session="1s")
    eventually(lambda: not works(server, kept), "the session to expire")


def test_a_person_approves_neither_their_own_request_nor_one_where_they_have_typed(site, server, api):
    ada, bob, sue = (
        as_person(site, name).json()["token"] for name in ("ada+platform", "bob+platform", "sue+security")
    )
    with server.create(template="base", api_key=server.new_key("Ada@corp.test")) as box:
        route = f"/caisson/v1/sandboxes/{box.sandbox_id}/terminals"
        size = {"cols": 80, "rows": 24}
        assert server.http("POST", route, key=sue, json=size).status_code == 403
        with httpx.stream(
            "POST", server.url + route, headers={"X-API-Key": bob}, json=size, trust_env=False, timeout=30
        ) as shell:
            typed = f"curl -s -dx=1 {api.url('api.test', '/orders')}; exit\n".encode()
            server.http(
                "POST",
                f"{route}/{shell.headers['Caisson-Pid']}",
                key=bob,
                json={"data": base64.b64encode(typed).decode()},
            ).raise_for_status()
            approval = held(server, box)
            answers = [
                server.http("POST", f"{APPROVALS}/{approval['id']}", key=who, json={"approve": True})
                for who in (ada, bob, sue)
            ]
            assert [answer.status_code for answer in answers] == [403, 403, 204]
            shell.read()
        assert [seen.body for seen in api.requests] == [b"x=1"]
        by = {e["action"]: (e["principal"], e["key"]) for e in server.events(box.sandbox_id)}
        assert by["command.start"] == by["command.input"] == ("bob@corp.test", "oidc:bob+platform")
        assert by["approval.answer"] == ("sue@corp.test", "oidc:sue+security")


def test_a_session_outlasts_a_restart_and_one_that_has_ended_stays_so(server):
    kept, ended = with_key(server, server.agent_key), with_key(server, server.agent_key)
    server.admin("DELETE", f"{SESSIONS}/{ended['id']}").raise_for_status()
    server.restart()
    assert (works(server, kept), works(server, ended)) == (True, False)


def test_the_answers_match_the_openapi_file(server):
    call = Described(server)
    assert call("get", SIGN_IN, 200) == {"oidc": True, "url": server.url}
    call("post", f"{SIGN_IN}/oidc", 200)
    session = call("post", SIGN_IN, 201, json={"link": call("post", f"{SIGN_IN}/links", 201)["code"]})
    assert session["id"] in [one["id"] for one in call("get", SESSIONS, 200)]
    call("delete", SESSIONS + "/{id}", 204, session["id"])
    assert not call.uncalled(SIGN_IN) | call.uncalled(SESSIONS)
