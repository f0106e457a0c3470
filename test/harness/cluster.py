"""Fronts and workers as plain processes, which tests can use as they would one server."""

import contextlib
import itertools
import json
import secrets
import signal
import socket
import subprocess
import threading

import httpx

from harness.audit import records
from harness.cli import CommandLine
from harness.proxies import splice
from harness.server import READY_PATIENCE, Server
from harness.upstream import free_ports
from harness.waiting import eventually


def make_certificates(folder):
    """Fills folder/front and folder/worker as --cluster-tls takes them."""
    request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]

    def issue(name, *options):
        subprocess.run(
            [*request, "-subj", f"/CN={name}", *options], cwd=folder, check=True, capture_output=True
        )

    issue("cluster", "-keyout", "ca.key", "-out", "ca.crt")
    for role in ("front", "worker"):
        (folder / role).mkdir()
        (folder / role / "ca.crt").write_bytes((folder / "ca.crt").read_bytes())
        issue(
            *(
                role,
                "-CA",
                "ca.crt",
                "-CAkey",
                "ca.key",
                "-keyout",
                f"{role}/tls.key",
                "-out",
                f"{role}/tls.crt",
            ),
            *(
                "-addext",
                f"subjectAltName=DNS:{role}.caisson.internal",
                "-addext",
                "basicConstraints=CA:FALSE",
            ),
            *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
        )


class Member:
    """A front or a worker. Its url has /readyz, and for a front the API."""

    def __init__(self, folder, name, port, link_port):
        self.cli, self.log_file = CommandLine(folder / name), folder / f"{name}.log"
        self.port, self.url, self.address = port, f"http://127.0.0.1:{port}", f"127.0.0.1:{link_port}"
        self.args, self.env, self.process = [], {}, None

    def start(self):
        with self.log_file.open("a") as log:
            self.process = self.cli.start(*self.args, env=self.env, stdout=log, stderr=log)

    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def is_ready(self):
        assert self.is_running(), f"it has ended:\n{self.log_file.read_text()}"
        try:
            return httpx.get(self.url + "/readyz", trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def await_ready(self):
        eventually(self.is_ready, f"{self.log_file.stem} to be ready", READY_PATIENCE)

    def stop(self):
        """Shuts it down cleanly, which drains a worker."""
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(120) == 0, self.log_file.read_text()

    def kill(self):
        if self.is_running():
            self.process.kill()
            self.process.wait()


class Balancer:
    """Gives each connection to the next front that takes it, as a Service does."""

    def __init__(self, ports):
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port, self.ports, self.turns = self.listener.getsockname()[1], ports, itertools.cycle(ports)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self._join, args=(client,), daemon=True).start()

    def _join(self, client):
        with client:
            for port in [next(self.turns), *self.ports]:
                with (
                    contextlib.suppress(ConnectionRefusedError),
                    socket.create_connection(("127.0.0.1", port)) as front,
                ):
                    for end in client, front:
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    splice(client, front)
                    return

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


class Cluster(Server):
    """Two fronts and two workers. Its url is a balancer's, and flags are the workers'."""

    def __init__(self, folder, database, storage, policy=None, flags=(), env=None):
        super().__init__(folder, policy, flags, env)
        self.database, self.storage, self.name = database, storage, "c" + secrets.token_hex(6)
        database.sql(f"CREATE DATABASE {self.name}")
        self.backing_env = {"CAISSON_DATABASE_URL": database.url(self.name), **storage.env(self.name)}
        self.policy_file.write_text(policy or "version: 1\n")
        make_certificates(folder)
        self.keys = folder / "keys"
        self.keys.mkdir()
        self.volume_dir = self.data / "volumes"
        self.volume_dir.mkdir(parents=True, exist_ok=True)
        self.admin_key, self.agent_key = ("e2b_" + secrets.token_hex(20) for _ in range(2))
        for name, key in {
            "root": secrets.token_hex(32),
            "admin": self.admin_key,
            "agent": self.agent_key,
        }.items():
            (self.keys / name).write_text(key)

        ports = iter(free_ports(8))
        self.fronts = [Member(folder, f"front-{i}", next(ports), next(ports)) for i in range(2)]
        self.workers = [Member(folder, f"worker-{i}", next(ports), next(ports)) for i in range(2)]
        self.balancer = Balancer([front.port for front in self.fronts])
        self.url = f"http://127.0.0.1:{self.balancer.port}"
        domain = f"localhost:{self.balancer.port}"
        self.sdk_env = {"E2B_API_KEY": self.agent_key, "E2B_DOMAIN": domain}
        self.sdk_env |= dict.fromkeys(["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"], self.url)
        self.cli.env = {"CAISSON_URL": self.url, "CAISSON_API_KEY": self.admin_key}

        def common(role, member):
            link = ["--cluster-listen", member.address, "--cluster-tls", folder / role]
            return ["cluster", role, "--policy", self.policy_file, *link]

        for front in self.fronts:
            front.env = (env or {}) | self.backing_env
            front.args = [
                *common("front", front),
                *("--listen", f"127.0.0.1:{front.port}", "--ports-domain", domain, "--keys", self.keys),
                *("--linger", "1s", "--workers", ",".join(worker.address for worker in self.workers)),
            ]
        for worker in self.workers:
            worker.env = env
            worker.args = [*common("worker", worker), "--health-listen", f"127.0.0.1:{worker.port}"]
            worker.args += ["--drain-timeout", "10s", "--volumes", self.volume_dir, *flags]

    def start(self):
        """Starts the members that are not running, and waits until every front would use every worker."""
        for member in self.workers + self.fronts:
            if not member.is_running():
                member.start()
        for member in self.fronts + self.workers:
            member.await_ready()
        capacity = sum(self._capacity(worker) for worker in self.workers)
        for front in self.fronts:
            eventually(lambda front=front: self._capacity(front) == capacity, "a front to see every worker")

    def await_storage(self):
        """Returns when the storage has the templates' images, which a first pause would else wait for."""
        for template in ("base", "code-interpreter-v1"):
            with self.create(template=template, timeout=900) as sandbox:
                self.http("POST", f"/sandboxes/{sandbox.sandbox_id}/pause", timeout=900).raise_for_status()

    def _capacity(self, member):
        lines = self._client.get(member.url + "/metrics").text.splitlines()
        names = ("caisson_sandboxes_capacity ", "caisson_cluster_sandboxes_capacity ")
        return next(int(line.split()[1]) for line in lines if line.startswith(names))

    def is_running(self):
        return any(front.is_running() for front in self.fronts)

    def stop(self):
        for member in self.workers + self.fronts:
            if member.is_running():
                member.stop()

    def kill(self):
        for member in self.workers + self.fronts:
            member.kill()

    def close(self):
        """A worker's watchdog ends its sandboxes."""
        self.kill()
        self.balancer.close()
        self._client.close()

    def via(self, front):
        """Keyword arguments that aim a call of the SDK at one front."""
        return self.options | {"api_url": front.url, "sandbox_url": front.url}

    def worker_of(self, sandbox_id):
        name = self.admin("GET", f"/sandboxes/{sandbox_id}").raise_for_status().json()["clientID"]
        return next(worker for worker in self.workers if worker.address == name)

    def on_each_worker(self, create):
        """Calls create until each worker has a sandbox, and returns one of each, in their order."""
        found = {}
        for _ in range(12):
            sandbox = create()
            found.setdefault(self.worker_of(sandbox.sandbox_id), sandbox)
            if len(found) == len(self.workers):
                return [found[worker] for worker in self.workers]
        raise AssertionError("every sandbox went to one worker")

    def sql(self, statement):
        return self.database.sql(statement, self.name)

    def audit_log(self):
        return "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in records(self))

    def log(self):
        return "".join(member.log_file.read_text() for member in self.fronts + self.workers)
