"""Callers who live through sandboxes' lives, and a saboteur who kills the server and its runtimes."""

import collections
import contextlib
import os
import random
import signal
import threading
import time
import uuid

import httpx
from calls import CutShort, headers_of, run, write
from harness import Machine

PATIENCE = 180
# Of each thousand lifecycles.
KINDS = {"brief": 920, "paused": 20, "idle": 15, "forked": 10, "snapshot": 5, "expiring": 20, "cell": 10}


class Saboteur:
    """Notes each blow before it falls, so that a caller can tell a loss with a cause from one without."""

    def __init__(self, server, seed):
        self.server, self.random = server, random.Random(seed)
        self.blows = collections.Counter()
        # The IDs of the sandboxes whose runtimes it has killed.
        self.struck = set()
        # It rises before and after each blow, so it is odd during one.
        self.era = 0

    @contextlib.contextmanager
    def _blow(self, kind):
        self.blows[kind] += 1
        self.era += 1
        yield
        self.era += 1

    def kill_runtime(self):
        machines = sorted(self.server.machines(), key=lambda machine: machine.folder)
        if not machines:
            return
        with self._blow("runtimes"), contextlib.suppress(OSError, ValueError):
            machine = self.random.choice(machines)
            with contextlib.ExitStack() as held:
                held.callback(os.close, process := os.pidfd_open(machine.pid))
                if machine.pid not in machine.pids():
                    return  # it has ended, and the ID may be another's
                # Once it is stopped it cannot be handed out, so its record says whose it is.
                signal.pidfd_send_signal(process, signal.SIGSTOP)
                held.callback(signal.pidfd_send_signal, process, signal.SIGKILL)
                time.sleep(0.1)
                self.struck.add(Machine(machine.folder).sandbox_id)

    def kill_server(self):
        with self._blow("servers"):
            self.server.kill()
            if self.random.random() < 0.3:
                self.blows["servers in a takeover"] += 1
                self.server.launch()
                time.sleep(self.random.uniform(0.05, 1))
                self.server.kill()
            self.server.start()

    def strike(self, servers_too):
        time.sleep(self.random.uniform(0, 3))
        if servers_too and self.random.random() < 0.08:
            self.kill_server()
        else:
            self.kill_runtime()


class Struck(Exception):
    """The saboteur has killed the runtime of the sandbox."""


class Caller:
    """Repeats what a blow has cut off, as a careful client does, and checks all that was acknowledged."""

    def __init__(self, server, saboteur, seed):
        self.server, self.saboteur, self.random = server, saboteur, random.Random(seed)
        # The IDs of all sandboxes that it was given, and what it has done to them.
        self.given, self.done = [], collections.Counter()
        # Those that it comes back to, some lifecycles later.
        self.kept = []

    def persist(self, call, sandbox=None):
        """Repeats a call that has failed during a blow, or just after one. Any other failure is a fault."""
        deadline = time.monotonic() + PATIENCE
        while True:
            era = self.saboteur.era
            try:
                return call()
            except (httpx.TransportError, httpx.HTTPStatusError, CutShort) as failure:
                if sandbox and not sandbox["paused"] and sandbox["sandboxID"] in self.saboteur.struck:
                    raise Struck from failure
                if era % 2 == 0 and era == self.saboteur.era or time.monotonic() > deadline:
                    said = getattr(getattr(failure, "response", None), "text", "")
                    raise AssertionError(f"with no blow to explain it: {failure!r} {said}") from failure
                self.done["repeated calls"] += 1
                time.sleep(0.2)

    def api(self, method, path, sandbox=None, also=(), key=None, **body):
        def call():
            answer = self.server.http(
                method, path, json=body, headers={"Idempotency-Key": key} if key else {}
            )
            return answer if answer.status_code in also else answer.raise_for_status()

        return self.persist(call, sandbox)

    def receive(self, sandbox, parent=None):
        self.given.append(sandbox["sandboxID"])
        parent = parent or {"files": {}, "variable": None}
        return sandbox | {"paused": False, "files": dict(parent["files"]), "variable": parent["variable"]}

    def create(self, template, parent=None, **fields):
        body = {"templateID": template, "timeout": 3600} | fields
        return self.receive(self.api("POST", "/v2/sandboxes", key=uuid.uuid4().hex, **body).json(), parent)

    def cell(self, sandbox, code):
        def call():
            headers = headers_of(sandbox)
            answer = self.server.http("POST", "/execute", headers=headers, json={"code": code})
            if '"type":"error"' in answer.raise_for_status().text and "NameError" not in answer.text:
                raise CutShort(answer.text)
            return answer.text

        return self.persist(call, sandbox)

    def work(self, sandbox):
        """Writes to the disk or the memory, and reads back all that the sandbox should have."""
        path = f"{self.random.choice(['/tmp', '/dev/shm'])}/{len(sandbox['files'])}"
        text = f"{self.random.getrandbits(64):x}"
        self.persist(lambda: write(self.server, sandbox, path, text).raise_for_status(), sandbox)
        sandbox["files"][path] = text
        script = "".join(f"read -r text <{path}; echo $text;" for path in sandbox["files"])
        read = self.persist(lambda: run(self.server, sandbox, script), sandbox)
        assert read.split() == list(sandbox["files"].values()), sandbox
        if sandbox["variable"]:
            assert sandbox["variable"] in self.cell(sandbox, "kept"), sandbox

    def pause(self, sandbox):
        self.api("POST", f"/sandboxes/{sandbox['sandboxID']}/pause", sandbox, also=[409])
        sandbox["paused"] = True
        self.done["pauses"] += 1

    def resume(self, sandbox):
        """An acknowledged pause outlasts any blow that fell before its resume."""
        self.saboteur.struck.discard(sandbox["sandboxID"])
        sandbox["paused"] = False
        self.api("POST", f"/sandboxes/{sandbox['sandboxID']}/connect", sandbox, timeout=3600)

    def fork(self, sandbox):
        def call():
            path, headers = f"/sandboxes/{sandbox['sandboxID']}/fork", {"Idempotency-Key": key}
            answer = self.server.http("POST", path, json={"timeout": 3600}, headers=headers)
            if "error" in (result := answer.raise_for_status().json()[0]):
                raise CutShort(result)
            return result["sandbox"]

        key = uuid.uuid4().hex
        copy = self.receive(self.persist(call, sandbox), sandbox)
        self.done["forks"] += 1
        self.finish(copy)

    def snapshot(self, sandbox):
        """The snapshot must outlast its sandbox."""
        made = self.api("POST", f"/sandboxes/{sandbox['sandboxID']}/snapshots", sandbox).json()["snapshotID"]
        self.kill(sandbox)
        self.finish(self.create(made, sandbox))
        self.api("DELETE", f"/templates/{made}", also=[404])
        self.done["snapshots"] += 1

    def kill(self, sandbox):
        self.api("DELETE", f"/sandboxes/{sandbox['sandboxID']}", also=[404])

    @contextlib.contextmanager
    def unless_struck(self, sandbox):
        try:
            yield
        except Struck:
            self.done["lost with their runtime"] += 1
            self.kill(sandbox)

    def finish(self, sandbox):
        with self.unless_struck(sandbox):
            if sandbox["paused"]:
                self.resume(sandbox)
            self.work(sandbox)
            self.kill(sandbox)

    def live(self):
        """Takes one sandbox from its start to its end, or to where it is kept for later."""
        if self.kept and self.random.random() < 0.01 * len(self.kept):
            self.finish(self.kept.pop(0))
        (kind,) = self.random.choices(list(KINDS), list(KINDS.values()))
        if kind == "expiring":
            self.create("base", timeout=1)
            return
        interpreter = kind == "cell" or kind != "brief" and self.random.random() < 0.15
        sandbox = self.create("code-interpreter-v1" if interpreter else "base")
        with self.unless_struck(sandbox):
            if interpreter:
                self.cell(sandbox, f"kept = {sandbox['sandboxID']!r}")
                sandbox["variable"] = sandbox["sandboxID"]
            self.work(sandbox)
            if kind == "paused":
                self.pause(sandbox)
            elif kind == "forked":
                self.fork(sandbox)
            if kind in ("paused", "idle"):
                self.kept.append(sandbox)
            elif kind == "snapshot":
                self.snapshot(sandbox)
            else:
                self.kill(sandbox)


def live_through(callers, saboteur, total, servers_too):
    """Returns when the callers have been given that many sandboxes in all, and have ended them."""
    failures = []

    def work(caller):
        try:
            while not failures and sum(len(each.given) for each in callers) < total:
                caller.live()
            while caller.kept and not failures:
                caller.finish(caller.kept.pop())
        except BaseException as failure:
            failures.append(failure)

    threads = [threading.Thread(target=work, args=[caller], daemon=True) for caller in callers]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        saboteur.strike(servers_too)
    if failures:
        raise failures[0]
