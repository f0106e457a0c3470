"""Actions that wait for a person: what is shown, who may answer, and how."""

import base64
import contextlib
import fcntl
import hashlib
import hmac
import json
import mmap
import os
import pty
import secrets
import select
import subprocess
import termios
import time
import types

import pytest
from harness import Server, eventually, shell
from harness.approvals import APPROVALS, answer, held, waiting
from harness.host import cache_dir
from harness.openapi import Described
from harness.upstream import Authority, Listener, Upstream, say_hello

TOKEN = "token-" + secrets.token_hex(16)
GIT_TOKEN = "git-" + secrets.token_hex(16)
GIT_LOGIN = base64.b64encode(f"x-access-token:{GIT_TOKEN}".encode()).decode()

POLICY = """
version: 1
network:
  hosts: {{api.test: 127.0.0.1, git.test: 127.0.0.1, tcp.test: 127.0.0.1}}
  ca_file: {ca}
approvals: {{timeout: {timeout}, webhook: "{webhook}"}}
profiles:
  standard:
    egress:
      allow:
        - {{host: api.test, ports: [{api}], private: true, ask: [POST, PUT], secret: api-token}}
        - {{host: git.test, ports: [{git}], private: true, ask: [POST], secret: git-token}}
        - {{host: tcp.test, ports: [{tcp}], private: true, protocol: tcp, ask: true}}
  strict:
    egress:
      allow:
        - {{host: api.test, ports: [{api}], private: true}}
"""


def git_backend(root):
    """Returns a handler that serves the repositories in a folder to one who has the token."""

    def serve(exchange):
        seen = exchange.seen
        if seen.headers["Authorization"] != f"Basic {GIT_LOGIN}":
            return exchange.reply(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": seen.method,
            "PATH_INFO": seen.path,
            "QUERY_STRING": seen.target.partition("?")[2],
            "CONTENT_TYPE": seen.headers["Content-Type"] or "",
        }
        output = subprocess.check_output(["git", "http-backend"], input=seen.body, env=variables)
        head, _, body = output.partition(b"\r\n\r\n")
        return exchange.reply(body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))

    return serve


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    authority = Authority(folder)
    tls = authority.context("api.test", "git.test")
    with (
        Upstream(tls=tls) as api,
        Upstream(git_backend(folder), tls) as git,
        Upstream() as webhook,
        Listener(lambda connection: connection.sendall(b"greetings")) as tcp,
    ):

        def policy(timeout="2m"):
            ports = {"api": api.port, "git": git.port, "tcp": tcp.port}
            return POLICY.format(
                ca=authority.file, timeout=timeout, webhook=webhook.url("127.0.0.1"), **ports
            )

        yield types.SimpleNamespace(folder=folder, api=api, git=git, webhook=webhook, tcp=tcp, policy=policy)


@pytest.fixture(scope="module")
def server(tmp_path_factory, outside):
    """This file's own, which a test may stop if it starts it again."""
    with Server(tmp_path_factory.mktemp("server"), outside.policy(), ["--pool", "0"]) as own:
        own.cli("secret", "set", "api-token", input=TOKEN, check=True)
        own.cli("secret", "set", "git-token", "--basic", "x-access-token", input=GIT_TOKEN, check=True)
        yield own


@pytest.fixture(scope="module")
def guest(server):
    """A sandbox for the tests that leave nothing waiting in it."""
    return server.create(template="base", timeout=600)


@pytest.fixture
def api(outside):
    outside.api.forget()
    return outside.api


def curl(api, path="/orders", *options):
    return ["curl", "-sS", "-w%{http_code}", *(options or ["-dx=1"]), api.url("api.test", path)]


def send(sandbox, *request):
    return sandbox.commands.run(" ".join(curl(*request)), background=True)


def story(server, approval):
    return [e["action"] for e in server.events() if e.get("details", {}).get("approval") == approval["id"]]


@pytest.mark.parametrize("size", [100, 1_000_000], ids=["small", "spooled"])
def test_a1_what_is_shown_is_what_is_then_sent(server, guest, api, size):
    body = os.urandom(size)
    guest.files.write("body", body)
    options = ["--data-binary", "@body", "-H", "X-Note:mine", "-H", "Transfer-Encoding:chunked", "--http1.1"]
    request = send(guest, api, "/orders?count=2", *options)
    approval = held(server, guest)
    assert server.admin("GET", f"{APPROVALS}/{approval['id']}/body").content == body
    assert (approval["bodySize"], approval["bodySHA256"]) == (size, hashlib.sha256(body).hexdigest())
    assert TOKEN not in json.dumps(approval)
    assert api.connections == []

    answer(server, approval, True)
    assert request.wait().stdout == "hello200"
    (sent,) = api.requests
    line, *headers = approval["head"].replace("<secret:api-token>", TOKEN).splitlines()
    assert line == f"{sent.method} {api.url('api.test', sent.target)}"
    assert sorted(headers) == sorted(f"{name}: {value}" for name, value in sent.headers.items())
    assert (sent.body, sent.headers["Authorization"]) == (body, f"Bearer {TOKEN}")
    assert story(server, approval) == ["approval.request", "approval.answer"]


def test_a1_a_method_that_the_rule_does_not_ask_about_passes(guest, api):
    assert send(guest, api, "/orders", "-G").wait().stdout == "hello200"


def test_a2_once_is_once_and_a_no_gives_its_reason(server, guest, api):
    request = send(guest, api)
    first = held(server, guest)
    answer(server, first, True)
    assert request.wait().stdout == "hello200"

    request = send(guest, api)
    second = held(server, guest)
    assert server.admin("POST", f"{APPROVALS}/{first['id']}", json={"approve": True}).status_code == 404
    answer(server, second, False, reason="one order is enough")
    refusal = request.wait().stdout
    assert "the answer was no: one order is enough" in refusal
    assert "profiles.standard.egress.allow[0]" in refusal
    assert refusal.endswith("403")
    assert len(api.requests) == 1


def test_a2_for_a_time_covers_that_action_in_that_sandbox(server, guest, base, api):
    request = send(base, api)
    answer(server, held(server, base), True, forSeconds=600)
    assert request.wait().stdout == "hello200"
    assert send(base, api).wait().stdout == "hello200"

    others = [(base, "/refunds"), (base, "/orders?all=1"), (base, "/orders", "-XPUT"), (guest, "/orders")]
    for sandbox, *other in others:
        request = send(sandbox, api, *other)
        answer(server, held(server, sandbox), False)
        assert request.wait().stdout.endswith("403")
    assert len(api.requests) == 2


def test_a2_for_a_time_runs_out(server, guest, api):
    request = send(guest, api)
    answer(server, held(server, guest), True, forSeconds=0.05)
    request.wait()
    time.sleep(0.1)
    request = send(guest, api)
    answer(server, held(server, guest), False)
    assert request.wait().stdout.endswith("403")


def test_a2_unanswered_is_no(caisson, outside, api, tmp_path):
    (tmp_path / "policy.yaml").write_text(outside.policy(timeout="200ms"))
    result = caisson("run", "--policy", tmp_path / "policy.yaml", "--", *curl(api))
    assert "none came within 200ms" in result.stdout
    assert result.stdout.endswith("403")
    assert "needs a person's approval" in result.stderr
    assert api.connections == []
    assert "approval.expire" in (caisson.data / "audit" / "events.jsonl").read_text()


@pytest.mark.parametrize("options", [["-dx=1", "--http1.1"], ["-dx=1", "--http2"], ["-XPOST", "--http1.1"]])
def test_a2_a_client_that_leaves_withdraws_it(server, guest, api, options):
    request = send(guest, api, "/orders", *options)
    approval = held(server, guest)
    request.kill()
    eventually(lambda: "approval.withdraw" in story(server, approval), "the withdrawal")
    assert server.admin("POST", f"{APPROVALS}/{approval['id']}", json={"approve": True}).status_code == 404
    assert api.connections == []


def test_a2_it_ends_with_its_sandbox(server, base, api):
    send(base, api)
    held(server, base)
    base.kill()
    eventually(lambda: not waiting(server, base), "the approval to go")
    assert api.connections == []


def test_a2_neither_an_agent_nor_the_requester_can_approve(server, new_sandbox, api):
    sandbox = new_sandbox(template="base", api_key=server.admin_key)
    request = send(sandbox, api)
    route, yes = f"{APPROVALS}/{held(server, sandbox)['id']}", {"approve": True}
    for path in (APPROVALS, route, f"{route}/body"):
        assert server.http("GET", path).status_code == 403
    assert server.http("POST", route, json=yes).status_code == 403
    own = server.admin("POST", route, json=yes)
    assert own.status_code == 403
    assert "never approves its own request" in own.text
    assert api.connections == []

    assert server.http("POST", route, key=server.new_key("reviewer", "approver"), json=yes).status_code == 204
    assert request.wait().stdout == "hello200"


def test_a1_a_new_tcp_connection_is_held(server, guest, outside):
    connect = f"cat </dev/tcp/tcp.test/{outside.tcp.port} || echo refused"
    for approve, output in [(False, "refused\n"), (True, "greetings")]:
        client = guest.commands.run(connect, background=True)
        approval = held(server, guest)
        assert approval["summary"] == f"a TCP connection to tcp.test:{outside.tcp.port}"
        assert outside.tcp.connections == []
        answer(server, approval, approve)
        assert client.wait().stdout == output


def test_a1_strict_holds_writes_that_no_rule_asks_about(server, new_sandbox, api):
    sandbox = new_sandbox(template="base", metadata={"caisson.profile": "strict"})
    assert send(sandbox, api, "/orders", "-G").wait().stdout == "hello200"
    request = send(sandbox, api, "/orders", "-XDELETE")
    answer(server, held(server, sandbox), True)
    assert request.wait().stdout == "hello200"
    assert [seen.method for seen in api.requests] == ["GET", "DELETE"]


def test_a1_the_webhook_is_signed_and_tried_again(server, guest, api, outside, monkeypatch):
    def fail_once(exchange):
        outside.webhook.handler = say_hello
        exchange.reply(status=503)

    def calls():
        return [call for call in outside.webhook.requests if call.headers["Webhook-Id"] == approval["id"]]

    monkeypatch.setattr(outside.webhook, "handler", fail_once)
    request = send(guest, api, "/orders", "-dprivate-words")
    approval = held(server, guest)
    eventually(lambda: len(calls()) == 2, "a second try")
    answer(server, approval, False)
    request.wait()

    key = base64.b64decode((server.data / "keys" / "webhook").read_text().strip().removeprefix("whsec_"))
    for call in calls():
        signed = f"{approval['id']}.{call.headers['Webhook-Timestamp']}.".encode() + call.body
        signature = base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
        assert call.headers["Webhook-Signature"] == f"v1,{signature}"
        event = json.loads(call.body)
        assert (event["type"], event["data"]["summary"]) == ("approval.requested", approval["summary"])
        assert not event["data"].get("head")
        assert b"private-words" not in call.body


def test_the_routes_of_approvals_match_the_openapi_file(server, guest, api):
    call, one = Described(server), APPROVALS + "/{id}"
    request = send(guest, api)
    approval = held(server, guest)["id"]
    assert call("get", APPROVALS, 200) == [call("get", one, 200, approval)]
    assert call("get", one + "/body", 200, approval) == b"x=1"
    for bad in ({}, {"approve": False, "forSeconds": 5}, {"approve": True, "forSeconds": 1e30}):
        call("post", one, 400, approval, json=bad)
    call("post", one, 204, approval, json={"approve": True})
    call("get", one, 404, approval)
    assert request.wait().stdout == "hello200"
    assert not call.uncalled(APPROVALS)


@pytest.fixture(params=["a server", "no server"])
def place(request, server, caisson):
    """A command line, and the flags that caisson run needs with it."""
    return (server.cli, []) if request.param == "a server" else (caisson, ["--policy", server.policy_file])


def test_a1_the_command_line_lists_shows_and_answers(place, api):
    cli, flags = place

    def next_id():
        (approval,) = eventually(lambda: json.loads(cli("approvals", "ls", "--json").stdout), "an approval")
        return approval["id"]

    post = " ".join(curl(api, "/orders", "--data-binary", r"$'one\e[2J\xff'"))
    with cli.start("run", *flags, "--lang", "bash", "-c", f"{post}; {post}; {post}") as run:
        first = next_id()
        assert f"caisson approvals show {first}" in run.stderr.readline()
        assert f"POST {api.url('api.test', '/orders')}" in cli("approvals").stdout
        shown = cli("approvals", "show", first).stdout
        assert f"| POST {api.url('api.test', '/orders')}\n" in shown
        assert "\n| one\\x1b[2J\\xff\n" in shown
        assert cli("approvals", "show", first, "--body", text=False).stdout == b"one\x1b[2J\xff"
        cli("approvals", "deny", first, "--reason", "not yet", check=True)
        again = cli("approvals", "approve", first)
        assert again.returncode != 0
        assert "is waiting" in again.stderr
        cli("approvals", "approve", next_id(), "--for", "1m", check=True)
        output, _ = run.communicate(timeout=60)
    assert "the answer was no: not yet" in output
    assert output.endswith("403hello200hello200")
    assert len(api.requests) == 2


class Terminal:
    def __init__(self, master):
        self.master, self.unread = master, b""

    def shows(self, text):
        while select.select([self.master], [], [], 0)[0]:
            self.unread += os.read(self.master, 65536)
        return text.encode() in self.unread

    def read_until(self, text):
        eventually(lambda: self.shows(text), f"{text!r} on the terminal")
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()

    def reply(self, line, result):
        """Pauses as a person would, since an answer that comes at once is ignored."""
        question = self.read_until("Allow it?")
        time.sleep(0.6)
        os.write(self.master, line)
        self.read_until(result)
        return question


@contextlib.contextmanager
def on_terminal(cli, *args, **streams):
    master, slave = pty.openpty()
    streams = {"stdin": slave, "stdout": slave, "stderr": slave} | streams
    run = cli.start(
        *args, start_new_session=True, preexec_fn=lambda: fcntl.ioctl(slave, termios.TIOCSCTTY, 0), **streams
    )
    try:
        yield Terminal(master)
        assert run.wait(30) == 0
    finally:
        run.terminate()
        run.wait()
        os.close(master)
        os.close(slave)


def test_a1_run_asks_on_its_terminal(server, caisson, api):
    script = "; ".join([" ".join(curl(api))] * 4)
    args = ["run", "--policy", server.policy_file, "--lang", "bash", "-c", script]
    with on_terminal(caisson, *args) as terminal:
        question = terminal.reply(b"\n", "the answer was no")
        assert f"| POST {api.url('api.test', '/orders')}" in question
        assert "| x=1" in question
        assert api.requests == []
        terminal.reply(b"y\n", "hello")
        terminal.reply(b"t\n", "hello")
    assert len(api.requests) == 3


def test_a1_run_asks_on_its_terminal_when_stdin_is_not_one(server, api):
    with on_terminal(server.cli, "run", "--", *curl(api), stdin=subprocess.DEVNULL) as terminal:
        terminal.reply(b"y\n", "hello")


def files_with(folder, word):
    def has_word(path):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(word.encode()) >= 0

    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size and has_word(path)]


def test_a1_git_push_is_approved_and_its_token_is_nowhere_in_the_guest(server, base, outside):
    bare = outside.folder / "project.git"
    subprocess.run(["git", "init", "--quiet", "--bare", bare], check=True)
    remote = outside.git.url("x-access-token:$GIT_TOKEN@git.test", "/project.git")
    made = base.commands.run(
        "git init -q project && cd project && echo work >file && git add file"
        " && git -c user.name=Agent -c user.email=agent@example.com commit -qm Work"
        f" && git remote add origin {remote} && echo $GIT_TOKEN $(git rev-parse HEAD)"
    )
    handle, commit = made.stdout.split()

    def pushed():
        return subprocess.check_output(["git", "-C", bare, "for-each-ref"], text=True)

    push = base.commands.run("git -C project push origin HEAD:refs/heads/main", background=True)
    approval = held(server, base)
    assert approval["summary"] == f"POST {outside.git.url('git.test', '/project.git/git-receive-pack')}"
    assert "Authorization: Basic <base64 of x-access-token:<secret:git-token>>" in approval["head"]
    assert pushed() == ""
    answer(server, approval, True)
    push.wait()
    assert pushed() == f"{commit} commit\trefs/heads/main\n"

    # A fork leaves the guest's memory and files uncompressed. What the search finds shows that it sees both.
    base.commands.run("head -c 16 /dev/urandom | md5sum | cut -c-32 >on-disk")
    on_disk = shell(base, "cat on-disk").stdout.strip()
    with base.fork()[0]:
        saved = cache_dir() / "scratch" / f"node-{server.node_dir.name}"
        assert files_with(saved, handle) and files_with(saved, on_disk)
        # The other folder has the server's log, the audit log and the database.
        for folder in saved, server.data.parent:
            assert files_with(folder, GIT_TOKEN) + files_with(folder, GIT_LOGIN) == []
