"""The lab's fixtures: login sessions, and servers that are driven without an SDK."""

import json
import os
import pwd
import shlex
import signal
import subprocess
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from host import Machine, processes_naming
from waiting import eventually

CAISSON = "/opt/caisson/bin/caisson"
CGROUPS = Path("/sys/fs/cgroup")
# Emulation is some fifty times slower than a real machine.
PATIENCE = 900


def sh(command):
    return subprocess.run(command, shell=True, check=True, text=True, stdout=subprocess.PIPE).stdout


def wait_for(check, what):
    return eventually(check, what, PATIENCE)


def cgroup_of(pid):
    return CGROUPS / Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")


class Account:
    def __init__(self, name):
        self.name, self.uid = name, pwd.getpwnam(name).pw_uid
        self.nodes = Path(f"/tmp/caisson-{self.uid}" if self.uid else "/run/caisson")

    def new_folder(self):
        folder = Path(tempfile.mkdtemp(dir="/var/tmp"))
        os.chown(folder, self.uid, -1)
        return folder

    def login(self, command):
        """Returns the arguments that run a shell command in a new login session."""
        return ["runuser", "--login", self.name, "--command", command]

    def shell(self, command, input=""):
        return subprocess.run(self.login(command), input=input, capture_output=True, text=True)

    def caisson(self, *args, input=""):
        return self.shell(shlex.join([CAISSON, *args]), input)

    def leftovers(self):
        nodes = [node for node in self.nodes.glob("*") if node.name != "empty"]
        scopes = sh("systemctl list-units --all --no-legend 'run-*.scope'").splitlines()
        programs = processes_naming("/opt/caisson/bin/") + processes_naming("runsc")
        return [*nodes, *scopes, *programs, *CGROUPS.rglob("caisson-*"), *CGROUPS.rglob("run-*.scope")]


class Api:
    """The server on a data directory."""

    def __init__(self, account, data):
        self.account, self.data = account, data

    def http(self, method, path, body=None):
        request = urllib.request.Request(
            json.loads((self.data / "server.json").read_text())["url"] + path,
            data=body and json.dumps(body).encode(),
            headers={"X-API-Key": (self.data / "keys" / "admin").read_text().strip()},
            method=method,
        )
        with urllib.request.urlopen(request) as response:
            return json.loads(response.read() or "null")

    def answers(self):
        """The server is never ready, since the lab lacks the interpreter's template."""
        try:
            return self.http("GET", "/caisson/v1/status")
        except OSError:
            return False

    def create(self, **choices):
        metadata = {f"caisson.{name}": value for name, value in choices.items()}
        request = {"templateID": "base", "timeout": 3000, "metadata": metadata}
        while True:
            try:
                return Sandbox(self, self.http("POST", "/sandboxes", request)["sandboxID"])
            except urllib.error.HTTPError as refused:
                assert refused.code == 429, refused.read()

    def kill_sandboxes(self):
        for listed in self.http("GET", "/sandboxes"):
            self.http("DELETE", f"/sandboxes/{listed['sandboxID']}")


class Server(Api):
    """A server that was started from a login session."""

    def __init__(self, account, pool=0):
        super().__init__(account, account.new_folder())
        self.pool = pool
        policy = "{version: 1, profiles: {strict: {limits: {lifetime: 1h, processes: 16}}}}"
        (self.data / "policy.yaml").write_text(policy)

    def start(self):
        serve = f"{CAISSON} serve --listen=127.0.0.1:0 --pool={self.pool} --data=. --policy=policy.yaml"
        command = f"cd {self.data}; sh -c 'echo $$ >pid; exec {serve} >>log 2>&1'"
        self.session = subprocess.Popen(self.account.login(command), stdin=subprocess.DEVNULL)
        wait_for(lambda: self.answers() or self.session.poll() is not None, "the server")
        assert self.answers(), (self.data / "log").read_text()
        self.pid = int((self.data / "pid").read_text())

    def signal(self, number):
        os.kill(self.pid, number)
        return self.session.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if self.session.poll() is not None:
            self.start()
        self.kill_sandboxes()
        assert self.signal(signal.SIGTERM) == 0


class Sandbox:
    def __init__(self, api, sandbox_id):
        self.api, self.id = api, sandbox_id

    def run(self, command):
        args = [CAISSON, "exec", f"--data={self.api.data}", self.id, "--", "sh", "-c", command]
        return subprocess.run(args, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def describe(self):
        return self.api.http("GET", f"/caisson/v1/sandboxes/{self.id}")

    def machine(self):
        machines = [m for node in self.api.account.nodes.iterdir() for m in Machine.all_in(node)]
        (machine,) = (machine for machine in machines if machine.sandbox_id == self.id)
        return machine

    def cgroup_file(self, name):
        return (self.machine().cgroups["memory"] / name).read_text().strip()


@pytest.fixture(scope="session", autouse=True)
def _user_managers():
    """Keeps them from stopping and starting between sessions, which only takes time."""
    sh("systemctl start user@0.service user@$(id -u alice).service; loginctl enable-linger root alice")


@pytest.fixture(scope="module", params=["root", "alice"])
def account(request):
    account = Account(request.param)
    yield account
    try:
        eventually(lambda: not account.leftovers(), "all that Caisson made to go", 120)
    except AssertionError:
        pytest.fail(f"left over: {account.leftovers()}")
    assert "-kernel" not in sh("dmesg | grep 'apparmor=\"DENIED\"' || true")


@pytest.fixture(scope="module")
def server(account):
    with Server(account, pool=1) as running:
        yield running
