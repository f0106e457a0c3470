"""The cluster that run.sh starts, as seen from its node."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

LOGS = Path("/var/log")


def run(*command, input=None, check=True):
    # Tests kill pods and change the firewall, so they must find no cluster but that one.
    assert os.getenv("KUBECONFIG") == "/run/cluster/kubeconfig", "run this through test/cluster/run.sh"
    done = subprocess.run(list(map(str, command)), input=input or "", capture_output=True, text=True)
    assert not check or done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done


class Namespace:
    def __init__(self, name):
        self.name = name

    def kubectl(self, *args, **options):
        return run("kubectl", "--namespace", self.name, *args, **options)

    def get(self, *args):
        return json.loads(self.kubectl("get", "--output=json", *args).stdout)

    def apply(self, *objects):
        self.kubectl("apply", "--filename=-", input="\n".join(map(json.dumps, objects)))

    def pods(self, selector):
        return [Pod(self, found) for found in self.get("pods", "--selector", selector)["items"]]

    def log_tails(self, lines=25):
        """Returns the last words of each container that has been looked at, also of those that are gone."""
        logs = sorted((LOGS / "kept").glob(f"{self.name}_*"), key=lambda log: log.stat().st_mtime)
        tails = (log.read_text().splitlines()[-lines:] for log in logs)
        return "\n".join(
            f"== {log.name}\n" + "\n".join(line.split(" ", 3)[-1] for line in tail)
            for log, tail in zip(logs, tails, strict=True)
        )


class Pod:
    """One of a single container, as it was when it was listed."""

    def __init__(self, namespace, found):
        self.namespace, self.spec = namespace, found["spec"]
        self.name, self.ip = found["metadata"]["name"], found["status"].get("podIP")
        (container,) = found["status"].get("containerStatuses", [{}])
        self.ready = container.get("ready", False) and "deletionTimestamp" not in found["metadata"]
        self.restarts = container.get("restartCount", 0)
        self.container = container.get("containerID", "").removeprefix("containerd://")
        (LOGS / "kept").mkdir(exist_ok=True)
        for log in (LOGS / "pods").glob(f"{namespace.name}_{self.name}_*/*/*.log"):
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                os.link(log, LOGS / "kept" / f"{namespace.name}_{self.name}.{log.name}")

    def __repr__(self):
        return self.name

    def __eq__(self, other):
        return self.name == other.name

    def __hash__(self):
        return hash(self.name)

    def now(self):
        return Pod(self.namespace, self.namespace.get("pod", self.name))

    @property
    def pid(self):
        return int(
            Path(
                "/run/containerd/io.containerd.runtime.v2.task/k8s.io", self.container, "init.pid"
            ).read_text()
        )

    def signal(self, number):
        os.kill(self.pid, number)

    def exec(self, *command, **options):
        return self.namespace.kubectl("exec", self.name, "--", *command, **options)

    def reaches(self, host, port):
        connect = f"exec 3<>/dev/tcp/{host}/{port}"
        return (
            run(
                "nsenter", "--net", "--target", self.pid, "timeout", "2", "bash", "-c", connect, check=False
            ).returncode
            == 0
        )

    def evict(self):
        """Asks as kubectl drain does, which the disruption budget may refuse."""
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name}}
        path = f"/api/v1/namespaces/{self.namespace.name}/pods/{self.name}/eviction"
        return run(
            "kubectl", "create", "--raw", path, "--filename=-", input=json.dumps(eviction), check=False
        )

    def await_gone(self):
        self.namespace.kubectl("wait", "--for=delete", f"pod/{self.name}", "--timeout=300s")

    @contextlib.contextmanager
    def cut_off(self):
        """Drops all its packets, but for those to and from its own node."""
        rules = [["FORWARD", way, self.ip, "--jump", "DROP"] for way in ("--source", "--destination")]
        for rule in rules:
            run("iptables", "--wait", "--insert", *rule)
        try:
            yield
        finally:
            for rule in rules:
                run("iptables", "--wait", "--delete", *rule)


@contextlib.contextmanager
def outage(service, how):
    """Has the database or the storage away, after a stop or a kill."""
    run("cluster-backend", how, service)
    try:
        yield
    finally:
        run("cluster-backend", "start", service)
