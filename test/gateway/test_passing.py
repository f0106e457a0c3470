"""What passes through the gateway, and what becomes of servers that fail."""

import json

from harness.gateway import events, gateway, probe, write_policy, write_servers
from harness.waiting import eventually


def test_t3_servers_in_sandboxes_of_their_own_are_one_to_the_client(caisson, tmp_path):
    servers = write_servers(tmp_path, a=probe(NAME="a"), **{"b c": probe(NAME="b")})
    with gateway(caisson, servers, "--policy", write_policy(tmp_path)) as client:
        tools = client.tools()
        assert {"a__echo", "b_c__echo", "a__freeze"} <= tools.keys()
        assert tools["a__echo"]["vendorField"] == {"kept": [1, 2]}
        sent = {"arguments": {"text": "é\n\U0001f600", "large": 2**70}, "_meta": {"x": 1}, "later": [None]}
        result = client.result("tools/call", name="a__echo", **sent)
        assert json.loads(result["content"][0]["text"]) == sent | {"name": "echo"}
        assert result["vendorField"] == 12345678901234567890
        assert (client.call("a__count"), client.call("b_c__count")) == ("1", "0")
        assert "starts with its server's" in client.request("tools/call", name="echo")["error"]["message"]

        # Each has a sandbox of its own, which has nothing of the host's but its program.
        looks = f"echo $E2B_SANDBOX_ID; test ! -e {tmp_path} -a ! -e {__file__}"
        assert client.call("a__shell", line=looks) != client.call("b_c__shell", line=looks)

        def read(uri):
            (content,) = client.result("resources/read", uri=uri)["contents"]
            assert content["uri"] == uri
            return content["text"]

        shared = ["caisson://a/note://shared", "caisson://b_c/note://shared"]
        listed = [resource["uri"] for resource in client.result("resources/list")["resources"]]
        assert listed == [shared[0], "note://a", shared[1], "note://b"]
        assert [read(shared[1]), read("note://b"), read("a://7")] == [
            "b has note://shared",
            "b has note://b",
            "a has a://7",
        ]
        assert shared[0] in client.request("resources/read", uri="note://shared")["error"]["message"]
        assert client.request("resources/read", uri="none://x")["error"]["code"] == -32002
        client.result("resources/subscribe", uri=shared[1])
        client.call("a__update", uri="note://shared")
        client.call("b_c__update", uri="note://shared")
        assert client.heard("notifications/resources/updated")["params"] == {"uri": shared[1]}

        assert [prompt["name"] for prompt in client.result("prompts/list")["prompts"]] == [
            "a__greet",
            "b_c__greet",
        ]
        assert (
            client.result("prompts/get", name="b_c__greet")["messages"][0]["content"]["text"] == "b has greet"
        )
        for ref, expected in [
            ({"type": "ref/prompt", "name": "a__greet"}, "a has greet"),
            ({"type": "ref/resource", "uri": "b://{id}"}, "b has b://{id}"),
        ]:
            assert client.result("completion/complete", ref=ref)["completion"]["values"] == [expected]

        waiting = client.begin("tools/call", name="a__wait", _meta={"progressToken": 7})
        assert client.heard("notifications/progress")["params"]["progressToken"] == 7
        client.send(method="notifications/cancelled", params={"requestId": waiting})
        said = client.heard("notifications/message")["params"]
        assert said["logger"] == "a" and said["data"].startswith("cancelled")
        client.result("logging/setLevel", level="critical")
        client.call("a__say", pieces=["below the level"])
        assert client.received == []

        # None of these reaches a server, or ends the session.
        call = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a__count", '
        for line, code in [
            ("{", -32700),
            ("[1]", -32600),
            (call + '"name": "a__echo"}}', -32600),
            (call + '"NAME": "echo"}}', -32602),
            ('{"jsonrpc": "2.0", "id": 1, "method": "vendor/run"}', -32601),
            (" " * 100 + "x" * (17 << 20), -32600),
        ]:
            client.write(line)
            assert client.take("an error", lambda message: "error" in message)["error"]["code"] == code
        client.send(method="tools/call", params={"name": "a__echo"})
        assert client.call("a__count") == "1"
    assert len(events(caisson, "sandbox.end")) == 2


def test_a_server_that_fails_is_started_again_and_harms_no_other(caisson, tmp_path):
    servers = write_servers(
        tmp_path,
        frail=probe(),
        sound=probe(),
        broken={"command": "sh", "args": ["-c", "echo no database >&2; exit 5"]},
        boxed={"command": "docker", "args": ["run", "-i", "image"]},
    )
    limits = {"standard": {"limits": {"output": "1MiB", "lifetime": "2s"}}}
    rules = write_policy(tmp_path, {"servers": {"frail": {"timeout": "1s"}}}, profiles=limits)
    with gateway(caisson, servers, "--policy", rules) as client:
        assert {name.partition("__")[0] for name in client.tools()} == {"frail", "sound"}
        assert "mcp.servers.boxed.template" in client.call("boxed__any", failing=True)
        assert "no database" in client.call("broken__any", failing=True)
        client.call("sound__echo")
        client.result("resources/subscribe", uri="caisson://frail/note://shared")

        assert "status 3" in client.call("frail__crash", failing=True)
        assert client.call("frail__count") == "0"
        frozen = client.start_call("frail__freeze")
        assert client.call("sound__count") == "1"
        assert "did not answer within 1s" in client.text_of(frozen, failing=True)
        eventually(lambda: "frail: it stopped answering" in client.log, "the hang to be found")
        client.call("frail__update", uri="note://shared")
        client.heard("notifications/resources/updated")

        # The session has outlasted the profile's lifetime, and now passes its limit on output.
        assert len(client.call("sound__large", bytes=3 << 20)) == 3 << 20
        assert len(client.call("sound__echo", text="y " * (1 << 20))) > 2 << 20
        assert client.call("sound__count") == "2"
        assert "at most 16MiB" in client.call("sound__large", failing=True, bytes=17 << 20)
        assert client.call("sound__count") == "0"
    assert all(f"starting it again in {pause}" in client.log for pause in ["100ms", "200ms", "400ms"])
    assert "frail | it went wrong" in client.log


def test_requests_that_are_piped_in_are_answered(caisson, tmp_path):
    messages = [
        {"id": 1, "method": "initialize", "params": {"protocolVersion": "2024-11-05"}},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "count"}},
    ]
    lines = "".join(json.dumps({"jsonrpc": "2.0"} | message) + "\r\n" for message in messages)
    # A read-only root has the files below the home.
    rules = write_policy(tmp_path, {"defaults": {"profile": "strict"}})
    done = caisson("mcp", "gateway", write_servers(tmp_path, only=probe()), "--policy", rules, input=lines)
    answers = {answer["id"]: answer["result"] for answer in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 0, done.stderr
    assert answers[1]["protocolVersion"] == "2024-11-05" and answers[2]["content"][0]["text"] == "0"


def test_what_cannot_work_is_refused_at_once(caisson, tmp_path):
    def refusal(*args, **servers):
        done = caisson("mcp", "gateway", *([write_servers(tmp_path, **servers)] if servers else []), *args)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    assert "pass a FILE" in refusal()
    assert "no such file" in refusal(tmp_path / "none.json")
    assert "cannot run docker" in refusal(a={"command": "docker", "args": ["run", "x"]})
    assert "set the variable NOT_SET" in refusal(a={"command": "node", "env": {"A": "${NOT_SET}"}})
    assert "--allow-private 127.0.0.1:9" in refusal(a={"url": "http://127.0.0.1:9/mcp"})
    assert "those configured are a" in refusal("--server", "b", a=probe())
    assert "no such file" in refusal("--lock", tmp_path / "none.lock", a=probe())
    assert "mcp.unlisted" in refusal("--policy", write_policy(tmp_path, {"unlisted": "deny"}), a=probe())
    (tmp_path / "servers.lock").write_text("{")
    assert "not a lock file" in refusal(a=probe())
