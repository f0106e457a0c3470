"""A caisson serve of the tests' own, on a free port and in a temporary folder."""

import contextlib
import json
import shlex
import signal
import sqlite3
import subprocess

import httpx
from e2b_code_interpreter import Sandbox

from harness.cli import CommandLine
from harness.host import Machine, nodes_dir
from harness.waiting import eventually

# The first start after a build takes snapshots, and may build the templates.
READY_PATIENCE = 280


class Server:
    """Use it in a with statement, which leaves nothing of it or its sandboxes behind."""

    def __init__(self, folder, policy=None, flags=(), env=None):
        self.data = folder / "data"
        self.log_file = folder / "server.log"
        self.policy_file = folder / "policy.yaml"
        self.policy, self.flags, self.env = policy, list(flags), env
        self.cli = CommandLine(self.data)
        self.process = None
        self.url = None
        self._client = httpx.Client(trust_env=False, timeout=60)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def launch(self):
        """Starts its process. A restart keeps the address, so clients carry on."""
        listen = self.url.removeprefix("http://") if self.url else "127.0.0.1:0"
        args = ["serve", "--listen", listen, "--data", self.data, *self.flags]
        if self.policy is not None:
            self.policy_file.write_text(self.policy)
            args += ["--policy", self.policy_file]
        with self.log_file.open("a") as log:
            self.process = self.cli.start(*args, env=self.env, stdout=log, stderr=log)

    def start(self):
        """Starts it and waits until it is ready."""
        self.launch()
        self.sdk_env = eventually(self._read_env, "the server's address")
        self.url, self.agent_key = self.sdk_env["E2B_API_URL"], self.sdk_env["E2B_API_KEY"]
        self.admin_key = (self.data / "keys" / "admin").read_text().strip()
        eventually(lambda: self.http("GET", "/readyz").is_success, "the pools", READY_PATIENCE)

    def _read_env(self):
        assert self.is_running(), f"the server has ended:\n{self.log()}"
        words = shlex.split(self.cli("env").stdout)
        return dict(word.split("=", 1) for word in words if word != "export")

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def stop(self):
        """Shuts it down cleanly, which saves its sandboxes."""
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(60) == 0, self.log()
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def kill(self):
        """Ends it as kill -9 does, which leaves its sandboxes to the watchdog."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        if self.is_running():
            self.stop()
        self.start()

    def close(self):
        """Kills its sandboxes and stops it. Frozen sandboxes need a server to end them."""
        with contextlib.closing(self._client):
            if self.url and not self.is_running() and self.machines():
                self.start()
            if self.is_running():
                try:
                    if self.url:
                        self.kill_sandboxes()
                finally:
                    self.stop()

    def kill_sandboxes(self):
        for sandbox_id in self.sandbox_ids():
            self.admin("DELETE", f"/sandboxes/{sandbox_id}")
        for team in self.admin("GET", "/caisson/v1/teams").raise_for_status().json():
            if team["name"] != "default" and team["used"]["keptSandboxes"]:
                self.admin("DELETE", f"/caisson/v1/teams/{team['name']}?force=true")

    @property
    def options(self):
        """Keyword arguments that aim a call of the SDK at this server."""
        return {
            "api_url": self.url,
            "sandbox_url": self.url,
            "api_key": self.agent_key,
            "domain": self.sdk_env["E2B_DOMAIN"],
        }

    def create(self, **arguments):
        return Sandbox.create(**self.options | arguments)

    def http(self, method, path, key=None, headers=None, **request):
        """Sends a request with the agent's key, with another, or with none if key is empty."""
        key = self.agent_key if key is None else key
        headers = ({"X-API-Key": key} if key else {}) | (headers or {})
        return self._client.request(method, self.url + path, headers=headers, **request)

    def admin(self, method, path, **request):
        return self.http(method, path, key=self.admin_key, **request)

    def new_key(self, name, role="agent", **fields):
        created = self.admin("POST", "/caisson/v1/keys", json={"name": name, "role": role, **fields})
        return created.raise_for_status().json()["secret"]

    def new_team(self, name, **fields):
        """Makes a team, and returns the key of an admin of it."""
        self.admin("POST", "/caisson/v1/teams", json={"name": name, **fields}).raise_for_status()
        return self.new_key("lead", "admin", team=name)

    def sandbox_ids(self):
        """Returns those that are running or paused."""
        ids, page = [], {}
        while True:
            listed = self.admin("GET", "/v2/sandboxes", params=page).raise_for_status()
            ids += [sandbox["sandboxID"] for sandbox in listed.json()]
            if "X-Next-Token" not in listed.headers:
                return ids
            page = {"nextToken": listed.headers["X-Next-Token"]}

    def describe(self, sandbox_id):
        """Returns Caisson's own record of a sandbox, which outlasts it."""
        return self.admin("GET", f"/caisson/v1/sandboxes/{sandbox_id}").raise_for_status().json()

    def await_end(self, sandbox_id):
        """Returns the record of a sandbox once it has ended."""
        eventually(lambda: self.describe(sandbox_id)["state"] == "ended", "the sandbox to end")
        return self.describe(sandbox_id)

    def usage(self, sandbox_id):
        return self.admin("GET", f"/caisson/v1/sandboxes/{sandbox_id}/usage").raise_for_status().json()

    def load(self):
        return self.admin("GET", "/caisson/v1/status").raise_for_status().json()["node"]

    def audit_log(self):
        return (self.data / "audit" / "events.jsonl").read_text()

    def events(self, sandbox_id=None):
        events = map(json.loads, self.audit_log().splitlines())
        return [event for event in events if sandbox_id in (None, event.get("sandbox"))]

    def log(self):
        return self.log_file.read_text()

    @property
    def node_dir(self):
        """The folder on the host that has a folder for each of its machines."""
        state = f"file:{self.data / 'state.db'}?mode=ro"
        with contextlib.closing(sqlite3.connect(state, uri=True)) as database:
            (node,) = database.execute("SELECT value FROM settings WHERE name = 'node'").fetchone()
        return nodes_dir() / node

    def machines(self):
        return Machine.all_in(self.node_dir)

    def machine_of(self, sandbox_id):
        (machine,) = (machine for machine in self.machines() if machine.sandbox_id == sandbox_id)
        return machine
