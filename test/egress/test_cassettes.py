"""Recording what a sandbox does and is answered, and playing it again with no network."""

import json
import re
import secrets
import threading
import types

import pytest
from e2b import SandboxException
from harness import Server, cell, shell
from harness.openapi import Described
from harness.upstream import Authority, Upstream

BROKERED = "brokered-" + secrets.token_hex(16)
OWN_KEY = "own-" + secrets.token_hex(16)
CASSETTES = "/caisson/v1/cassettes"

POLICY = """
version: 1
network:
  hosts: {{llm.test: 127.0.0.1}}
  ca_file: {ca}
profiles:
  standard:
    egress:
      allow:
        - {{host: llm.test, ports: [{port}], private: true, secret: llm-token}}
"""

# Its tool call has a new ID each time, which no seed repeats.
AGENT = """
import json, os, random, secrets, sys, urllib.request

def ask(url, question):
    call = secrets.token_hex(8)
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [{"id": call, "function": {"name": "look"}}]},
        {"role": "tool", "tool_call_id": call, "content": "found"},
    ]
    headers = {"Authorization": "Bearer " + os.environ["LLM_TOKEN"], "X-Team": os.environ.get("TEAM_KEY", "")}
    request = urllib.request.Request(url, json.dumps({"messages": messages}).encode(), headers)
    try:
        for line in urllib.request.urlopen(request):
            print(line.decode(), end="", flush=True)
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.code} {error.read().decode()}")

if __name__ == "__main__":
    ask(*sys.argv[1:])
    print(random.random())
"""


def complete(exchange):
    """Streams an answer that is never the same twice, and that echoes the request's credentials."""
    headers = exchange.seen.headers
    events = [secrets.token_hex(8), "héllo", headers["Authorization"], headers["X-Team"], "[DONE]"]
    exchange.stream((f"data: {event}\n\n" for event in events), headers={"Content-Type": "text/event-stream"})


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    authority = Authority(folder)
    (folder / "agent.py").write_text(AGENT)
    return types.SimpleNamespace(
        ca=authority.file, tls=authority.context("llm.test"), agent=folder / "agent.py"
    )


@pytest.fixture(scope="module")
def port(outside):
    with Upstream() as free:
        return free.port


@pytest.fixture(scope="module")
def url(port):
    return f"https://llm.test:{port}/v1/chat"


@pytest.fixture
def llm(outside, port):
    with Upstream(complete, outside.tls, port=port) as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(tmp_path_factory, outside, port):
    """This file's own, which a test may restart."""
    policy = POLICY.format(ca=outside.ca, port=port)
    with Server(tmp_path_factory.mktemp("server"), policy, ["--pool", "0"]) as own:
        own.cli("secret", "set", "llm-token", input=BROKERED, check=True)
        yield own


def file_of(cli, name):
    (file,) = (cli.data / "cassettes").glob(f"*/{name}/cassette.jsonl")
    return file


def entries(cli, name):
    return [json.loads(line) for line in file_of(cli, name).read_text().splitlines()]


def recording(server, name, template="base", **options):
    return server.create(template=template, metadata={"caisson.record": name}, **options)


def replaying(server, name, template="base", **options):
    return server.create(template=template, metadata={"caisson.replay": name}, **options)


def test_d1_a_streamed_exchange_of_a_run_replays_with_its_server_stopped(server, caisson, outside, llm, url):
    caisson("secret", "set", "llm-token", input=BROKERED, check=True)
    run = ["run", outside.agent, url, "Why?", "--profile", "standard", "--env", f"TEAM_KEY={OWN_KEY}"]
    recorded = caisson(*run, "--policy", server.policy_file, "--record", "chat")
    assert recorded.returncode == 0, recorded.stderr
    assert "data: héllo\n\n" in recorded.stdout
    assert llm.requests[0].headers["Authorization"] == f"Bearer {BROKERED}"
    llm.stop()

    text = file_of(caisson, "chat").read_text()
    assert "data: héllo" in text
    assert "Why?" in text
    assert BROKERED not in text
    assert OWN_KEY not in text
    header = entries(caisson, "chat")[0]["header"]
    assert re.fullmatch("(sha256:)?[0-9a-f]{64}", header["image"])
    assert isinstance(header["seed"], int)

    # Whoever replays has neither the policy nor the secret.
    caisson("secret", "rm", "llm-token", check=True)
    replayed = caisson(*run, "--replay", "chat")
    assert replayed.returncode == 0, replayed.stderr
    assert replayed.stdout == recorded.stdout.replace(OWN_KEY, "*" * len(OWN_KEY))
    rerun = caisson("replay", "chat")
    assert rerun.returncode == 0, rerun.stdout + rerun.stderr
    assert "0 requests were not in the recording" in rerun.stdout


def test_d1_the_sdk_records_and_replays_by_metadata(server, llm, url):
    def ask(sandbox, question):
        return shell(sandbox, f'python3 -c \'import agent; agent.ask("{url}", "{question}")\'')

    with recording(server, "sdk") as sandbox:
        sandbox.files.write("agent.py", AGENT)
        recorded = [ask(sandbox, question).stdout for question in ("Why?", "How?", "Why?")]
    assert len(set(recorded)) == 3
    llm.forget()

    with replaying(server, "sdk") as sandbox:
        sandbox.files.write("agent.py", AGENT)
        assert [ask(sandbox, q).stdout for q in ("How?", "Why?", "Why?")] == [recorded[i] for i in (1, 0, 2)]
        assert "all have been played" in ask(sandbox, "Why?").stderr
        miss = ask(sandbox, "When?").stderr
        assert miss.startswith("403 caisson:")
        changed = [" ".join(line.split()) for line in miss.splitlines() if re.match("[-+] ", line)]
        assert changed[:2] == ['- "content": "Why?"', '+ "content": "When?"']
        assert shell(sandbox, "curl -sS https://elsewhere.test/").exit_code != 0
    assert llm.connections == []


def test_d1_a_recorded_stream_is_not_held_back(server, llm, url):
    heard = threading.Event()

    def events():
        yield "data: first\n\n"
        yield f"data: heard {heard.wait(20)}\n\n"

    llm.handler = lambda exchange: exchange.stream(events(), headers={"Content-Type": "text/event-stream"})
    with recording(server, "stream") as sandbox:
        result = sandbox.commands.run(f"curl -sSN {url}", on_stdout=lambda _: heard.set())
    assert result.stdout == "data: first\n\ndata: heard True\n\n"


def test_d1_a_stream_that_the_client_left_replays_as_far_as_it_went(server, llm, url):
    over = threading.Event()

    def events():
        yield "data: first\n\ndata: [DONE]\n\n"
        over.wait(30)

    llm.handler = lambda exchange: exchange.stream(events())
    clients = [
        f'python3 -c \'import urllib.request as r; print(r.urlopen("{url}").readline().decode(), end="")\'',
        f"head -1 <(curl -sN --http2 {url}); kill $! 2>/dev/null; true",
    ]
    for start in (recording, replaying):
        with start(server, "left") as sandbox:
            assert [sandbox.commands.run(client).stdout for client in clients] == ["data: first\n"] * 2
    over.set()


def test_d1_a_credential_of_one_command_is_left_out_and_need_not_be_the_same(server, llm, url):
    llm.handler = lambda exchange: exchange.reply("welcome")
    log_in = f"curl -sS -d user=$SITE_PASSWORD {url}"
    with recording(server, "login") as sandbox:
        sandbox.commands.run(log_in, envs={"SITE_PASSWORD": OWN_KEY})
    assert OWN_KEY not in file_of(server.cli, "login").read_text()
    with replaying(server, "login") as sandbox:
        assert sandbox.commands.run(log_in, envs={"SITE_PASSWORD": "another-password"}).stdout == "welcome"
    assert "0 of 1 steps differ, and 0 requests" in server.cli("replay", "login").stdout


def test_d1_large_and_binary_bodies_replay(server, llm, url):
    llm.handler = lambda exchange: exchange.reply(secrets.token_bytes(int(exchange.seen.query["size"])))
    fetch = f"for n in 0 100 300000; do seq $((n / 5)) | curl -sS -T- {url}?size=$n | sha256sum; done"
    with recording(server, "bodies") as sandbox:
        recorded = sandbox.commands.run(fetch).stdout
    assert len(llm.requests) == 3
    llm.stop()
    with replaying(server, "bodies") as sandbox:
        assert sandbox.commands.run(fetch).stdout == recorded


def test_d1_random_numbers_repeat_in_a_replay_and_not_in_another_recording(server):
    def draw(start, name):
        with start(server, name, "code-interpreter-v1") as sandbox:
            return [
                cell(sandbox, "import random; random.random()").text,
                cell(sandbox, "import numpy; numpy.random.rand()").text,
                cell(sandbox, "Math.random()", language="js").text,
            ]

    recorded = draw(recording, "dice")
    assert draw(replaying, "dice") == recorded
    assert not set(draw(recording, "dice")) & set(recorded)


def test_d1_replay_reruns_a_whole_history(server):
    with recording(server, "history", "code-interpreter-v1", envs={"COLOUR": "green"}) as sandbox:
        sandbox.files.make_dir("notes")
        sandbox.files.write("notes/draft", "uploaded text\n")
        sandbox.files.write("large", secrets.token_bytes(400_000))
        sandbox.files.rename("notes/draft", "notes/final")
        sandbox.commands.run("cat notes/final; sha256sum large; echo $COLOUR $SHAPE", envs={"SHAPE": "round"})
        sandbox.files.remove("large")
        assert shell(sandbox, "ls large").exit_code == 2
        reader = sandbox.commands.run("read line; echo got $line", stdin=True, background=True)
        sandbox.commands.send_stdin(reader.pid, "typed\n")
        assert reader.wait().stdout == "got typed\n"
        cell(sandbox, "x = 'default'")
        context = sandbox.create_code_context()
        cell(sandbox, "x = 'other'", context=context)
        assert (cell(sandbox, "x").text, cell(sandbox, "x", context=context).text) == ("default", "other")
        sandbox.restart_code_context(context)
        assert sandbox.run_code("x", context=context).error.name == "NameError"

    result = server.cli("replay", "history", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["same"], report["imageChanged"]) == (0, True, False), report
    assert [step["compared"] for step in report["steps"]] == [True] * 16

    # The steps really run: another upload gives another output.
    file = file_of(server.cli, "history")
    file.write_text(file.read_text().replace("uploaded text", "edited text", 1))
    result = server.cli("replay", "history")
    assert result.returncode == 1
    assert re.search(r"DIFFERS command .*cat notes/final", result.stdout)
    assert "\n-uploaded text\n+edited text\n" in result.stdout
    assert "1 of 16 steps differ" in result.stdout


def test_d1_replay_gives_a_run_its_stdin_and_reports_a_request_that_was_not_recorded(server, llm, url):
    script = f"tr a-z A-Z; curl -sS -o /dev/null {url}?n=$(head -c8 /dev/urandom | md5sum | cut -c-8)"
    run = server.cli("run", "--profile=standard", "--record=miss", "--lang=bash", "-c", script, input="piped")
    assert run.stdout == "PIPED"
    result = server.cli("replay", "miss")
    assert result.returncode == 1
    assert f"\n-n={llm.requests[0].query['n']}\n+n=" in result.stdout
    assert re.search(r"^0 of \d+ steps differ, and 1 request", result.stdout, re.MULTILINE), result.stdout


def test_d1_a_recording_goes_on_after_a_restart(server, llm, url):
    llm.handler = lambda exchange: exchange.reply(secrets.token_hex(8))
    later_key = secrets.token_hex(16)
    with recording(server, "restart", envs={"TEAM_KEY": OWN_KEY}) as sandbox:
        sandbox.commands.run(f"curl -sS {url} >before; echo $API_KEY >>before", envs={"API_KEY": later_key})
        server.restart()
        sandbox.commands.run(f"cat before; curl -sS {url}; echo $TEAM_KEY")
    llm.stop()
    assert sum("exchange" in entry for entry in entries(server.cli, "restart")) == 2
    for key in (OWN_KEY, later_key):
        assert key not in file_of(server.cli, "restart").read_text()
    result = server.cli("replay", "restart")
    assert "0 of 2 steps differ, and 0 requests" in result.stdout, result.stdout + result.stderr


@pytest.fixture(scope="module")
def small(server):
    """The text of a cassette with one command."""
    with recording(server, "small") as sandbox:
        sandbox.commands.run("echo hello")
    return file_of(server.cli, "small").read_text()


def install(server, name, text):
    folder = file_of(server.cli, "small").parent.with_name(name)
    folder.mkdir(exist_ok=True)
    (folder / "cassette.jsonl").write_text(text)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text.replace("\n", "\n<<<<<<< HEAD\n", 1), 'line 2 of the cassette "bad" is damaged'),
        (lambda text: text.partition("\n")[2], "does not start with a header"),
        (lambda text: "", "does not start with a header"),
        (lambda text: text.replace('"version":1', '"version":99'), "is in format 99"),
    ],
    ids=["a line", "no header", "empty", "a later format"],
)
def test_a_damaged_cassette_is_refused_in_clear_words(server, small, damage, words):
    install(server, "bad", damage(small))
    for command in (["replay", "bad"], ["run", "--replay", "bad", "--", "true"]):
        result = server.cli(*command)
        assert result.returncode == 125
        assert words in result.stderr
        assert str(server.data) not in result.stderr


def test_a_last_line_that_a_crash_cut_short_is_passed_over(server, small):
    install(server, "cut", small + '{"step":"abc","call":{"sta')
    assert "0 of 1 steps differ" in server.cli("replay", "cut", check=True).stdout


@pytest.mark.parametrize("name", ["../up", "..", "with space", "x" * 101], ids=lambda name: name[:10])
def test_a_bad_name_is_refused(server, name):
    for command in (["run", "--record", name, "--", "true"], ["replay", name], ["cassette", "rm", name]):
        result = server.cli(*command)
        assert result.returncode != 0
        assert "is not a cassette's name" in result.stderr, command


def test_a_cassette_that_is_missing_or_in_use_is_refused(server):
    with pytest.raises(SandboxException, match='there is no cassette "absent"'):
        replaying(server, "absent")
    with pytest.raises(SandboxException, match="records or replays, not both"):
        server.create(metadata={"caisson.record": "a", "caisson.replay": "b"})
    with recording(server, "busy"):
        for start in (recording, replaying):
            with pytest.raises(SandboxException, match="is in use"):
                start(server, "busy")
        assert "is in use" in server.cli("cassette", "rm", "busy").stderr
    server.cli("cassette", "rm", "busy", check=True)


def test_cassettes_are_listed_and_removed_with_no_server(caisson):
    def listed():
        return [line.split()[:2] for line in caisson("cassette", "ls", check=True).stdout.splitlines()[1:]]

    assert listed() == []
    caisson("run", "--record", "one", "--", "true", check=True)
    assert listed() == [["one", "base"]]
    caisson("cassette", "rm", "one", check=True)
    assert listed() == []
    assert 'there is no cassette "one"' in caisson("cassette", "rm", "one").stderr


def test_the_routes_of_cassettes_match_the_openapi_file(server, small):
    call, one = Described(server), CASSETTES + "/{name}"
    install(server, "described", small.replace('"stdout":"hello', '"stdout":"goodbye'))
    assert "described" in [cassette["name"] for cassette in call("get", CASSETTES, 200)]
    assert "-goodbye\n+hello" in call("post", one + "/replay", 200, "described")["steps"][0]["difference"]
    call("delete", one, 204, "described")
    call("post", one + "/replay", 404, "described")
    assert not call.uncalled(CASSETTES)
