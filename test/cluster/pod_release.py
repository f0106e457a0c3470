"""A release whose sandboxes are pods, with the face that test/conformance knows of a server."""

import contextlib
import os
import signal
from pathlib import Path

from harness import eventually
from harness.host import process_status
from node import Namespace
from release import Release

SANDBOX_PATIENCE = 300


def children_of(pid):
    threads = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for thread in threads for child in (thread / "children").read_text().split()]


class PodMachine:
    """A sandbox's pod, as its node sees it. It can still be asked after it has gone."""

    def __init__(self, pod):
        self.pod, self.launcher = pod, pod.pid
        (self.pid,) = children_of(self.launcher)

    def pids(self):
        """Returns the processes of the pod's container."""
        own = Path(f"/proc/{self.launcher}/cgroup").read_text()
        assert self.pod.container in own
        found = []
        for membership in Path("/proc").glob("[0-9]*/cgroup"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if self.pod.container in membership.read_text():
                    found.append(int(membership.parent.name))
        return found

    def freeze(self):
        for pid in self.pids():
            os.kill(pid, signal.SIGSTOP)

    def is_frozen(self):
        return False  # nothing but a test freezes a pod

    def remains(self):
        pod = self.pod.namespace.kubectl("get", "pod", self.pod.name, "--ignore-not-found", "--output=name")
        return pod.stdout.split() + [pid for pid in (self.launcher, self.pid) if process_status(pid)]


class PodRelease(Release):
    """It has one front and one worker, with no pool."""

    def __init__(self, runtime_class, policy, folder):
        super().__init__(
            {
                "podTier": {"runtimeClasses": [runtime_class]},
                "policy": policy,
                # So that it is the tier which refuses one.
                "volumes": {"create": True, "size": "1Gi"},
                "front": {"replicas": 1},
                "worker": {"replicas": 1, "pool": 0, "autoscaling": {"enabled": False}},
            }
        )
        self.sandboxes = Namespace(f"{self.namespace.name}-caisson-pods")
        self._pods = {}
        # A file of the node's, for a sandbox not to find.
        self.data = folder
        (folder / "keys").mkdir()
        (folder / "keys" / "admin").write_text("the node's")

    def pods(self):
        return self.sandboxes.pods("caisson/epoch")

    def create(self, **arguments):
        """Notes which pod the sandbox is, so calls must not overlap."""
        before = set(self.pods())
        sandbox = super().create(**{"request_timeout": SANDBOX_PATIENCE} | arguments)
        (self._pods[sandbox.sandbox_id],) = set(self.pods()) - before
        return sandbox

    def machine_of(self, sandbox_id):
        return PodMachine(self._pods[sandbox_id])


class PodServer:
    """Is harness.Server, as far as test/conformance goes. Its crash is the worker's."""

    def __init__(self, release):
        self._release = release
        self.url, self.options, self.data = release.url, release.options(), release.data
        self.create, self.machine_of = release.create, release.machine_of

    def describe(self, sandbox_id):
        return self._release.admin("GET", f"/caisson/v1/sandboxes/{sandbox_id}").raise_for_status().json()

    def await_end(self, sandbox_id, patience=30):
        eventually(lambda: self.describe(sandbox_id)["state"] == "ended", "the sandbox to end", patience)
        return self.describe(sandbox_id)

    def events(self, sandbox_id):
        return [event for event in self._release.events() if event.get("sandbox") == sandbox_id]

    def kill(self):
        (worker,) = self._release.workers()
        worker.signal(signal.SIGKILL)

    def start(self):
        self._release.settle()
