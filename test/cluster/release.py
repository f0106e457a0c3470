"""An installation of the chart, with a namespace, a database and a part of the bucket of its own."""

import base64
import contextlib
import json
import os
import secrets
import signal
import time

import httpx
from e2b_code_interpreter import Sandbox
from harness import CAISSON, REPOSITORY, eventually
from harness.audit import records
from harness.host import cache_dir
from node import Namespace, run

CHART = REPOSITORY / "packaging" / "helm" / "caisson"
# A new worker fetches the templates and takes their snapshots.
ROLLOUT_PATIENCE = 600


def merged(base, changes):
    if not isinstance(base, dict) or not isinstance(changes, dict):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def host_templates():
    """Returns the values that spare each new worker the download of the templates."""
    cache = cache_dir()
    files = [*cache.glob("templates/*.json")]
    files += [cache / "images" / (json.loads(file.read_text())["digest"] + ".erofs") for file in files]
    return {
        "extraVolumes": [{"name": f"t{i}", "hostPath": {"path": str(file)}} for i, file in enumerate(files)],
        "extraVolumeMounts": [
            {
                "name": f"t{i}",
                "mountPath": f"/var/lib/caisson/cache/{file.relative_to(cache)}",
                "readOnly": True,
            }
            for i, file in enumerate(files)
        ],
    }


class Release:
    """Use it in a with statement. It has two fronts and two workers, unless the values say otherwise."""

    def __init__(self, values=None):
        run("kubectl", "version")
        self.namespace = Namespace(f"test{secrets.token_hex(3)}")
        name = self.namespace.name
        self.database_url = "postgres://{PGUSER}:{PGPASSWORD}@{PGHOST}/".format_map(os.environ) + name
        self.storage_url = f"s3://caisson/{name}?endpoint={os.environ['CLUSTER_S3']}&region=us-east-1"
        self.values = merged(self._small_values(), values or {})
        # A connection for each request, so that the Service spreads them over the fronts.
        self._client = httpx.Client(trust_env=False, timeout=90, headers={"Connection": "close"})

    def _small_values(self):
        storage = httpx.URL(os.environ["CLUSTER_S3"])
        requests = {"cpu": "50m", "memory": "256Mi"}
        return {
            "image": {"repository": "localhost/caisson", "tag": os.getenv("CLUSTER_TAG", "test")},
            "insecureHTTP": True,
            "database": {"url": self.database_url},
            "storage": {
                "url": self.storage_url,
                "accessKeyId": os.environ["AWS_ACCESS_KEY_ID"],
                "secretAccessKey": os.environ["AWS_SECRET_ACCESS_KEY"],
            },
            "front": {"resources": {"requests": requests}},
            "worker": {"pool": 1, "resources": {"requests": requests, "limits": {"memory": "4Gi"}}}
            | host_templates(),
            "networkPolicy": {
                "storageEgress": [
                    {"to": [{"ipBlock": {"cidr": f"{storage.host}/32"}}], "ports": [{"port": storage.port}]}
                ]
            },
        }

    def __enter__(self):
        run("kubectl", "create", "namespace", self.namespace.name)
        run("createdb", self.namespace.name)
        try:
            backing = f"CAISSON_DATABASE_URL={self.database_url}", f"CAISSON_STORAGE_URL={self.storage_url}"
            run("env", *backing, "CAISSON_DATA=/var/lib/caisson", CAISSON, "template", "push")
            if self.values.get("volumes", {}).get("create"):
                self._provide_volume()
            self.install()
        except BaseException:
            print(self.namespace.log_tails())
            self.__exit__()
            raise
        return self

    def _provide_volume(self):
        """The cluster has no provisioner, so the chart's claim gets a folder of the node."""
        name = self.namespace.name
        spec = {
            "capacity": {"storage": self.values["volumes"]["size"]},
            "accessModes": ["ReadWriteMany"],
            "hostPath": {"path": f"/var/lib/shared/{name}", "type": "DirectoryOrCreate"},
            "claimRef": {"namespace": name, "name": "caisson-volumes"},
        }
        self.namespace.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
        )

    def __exit__(self, *_):
        self._client.close()
        self.uninstall()
        run("kubectl", "delete", "namespace", self.namespace.name, "--wait=false")
        run("dropdb", "--force", self.namespace.name)

    def helm(self, *args, **options):
        return run("helm", "--namespace", self.namespace.name, *args, **options)

    def install(self, changes=None):
        """Installs or upgrades it, and returns once only ready pods of the new version are left."""
        self.values = merged(self.values, changes or {})
        self.helm("upgrade", "--install", "caisson", CHART, "--values=-", input=json.dumps(self.values))
        self.url = f"http://{self.namespace.get('service', 'caisson')['spec']['clusterIP']}:7766"
        keys = self.secret(self.values.get("keys", {}).get("existingSecret", "caisson-keys"))
        self.agent_key, self.admin_key = keys["agent"], keys["admin"]
        self.settle()

    def uninstall(self):
        """Kills the workers, whose drains would wait for a front until their grace periods end."""
        self.helm("uninstall", "caisson", "--ignore-not-found")
        for worker in self.workers():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                worker.signal(signal.SIGKILL)
        self.namespace.kubectl("delete", "pods", "--all", "--grace-period=1")

    def settle(self):
        """Waits until each role has all its pods, ready and up to date, and no others."""

        def settled():
            time.sleep(1)
            for role, pods in {"front": self.fronts(), "worker": self.workers()}.items():
                deployment = self.namespace.get("deployment", f"caisson-{role}")
                status, wanted = deployment["status"], deployment["spec"]["replicas"]
                if role == "worker":
                    scaling = self.values["worker"].get("autoscaling", {})
                    wanted = scaling.get("minReplicas", 2) if scaling.get("enabled", True) else wanted
                assert all(pod.restarts < 5 for pod in pods), f"a {role} keeps ending"
                if status.get("observedGeneration") != deployment["metadata"]["generation"]:
                    return False
                if not len(pods) == sum(pod.ready for pod in pods) == status.get("updatedReplicas") == wanted:
                    return False
            return True

        eventually(settled, "the pods", ROLLOUT_PATIENCE)

    def fronts(self):
        return self.namespace.pods("app.kubernetes.io/component=front")

    def workers(self):
        return self.namespace.pods("app.kubernetes.io/component=worker")

    def secret(self, name):
        data = self.namespace.get("secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def sql(self, query):
        return run(
            "psql", "--no-psqlrc", "--no-align", "--tuples-only", self.namespace.name, "--command", query
        ).stdout.strip()

    def worker_of(self, sandbox):
        """Returns the pod that the database gives a sandbox to."""
        name = self.sql(
            f"SELECT w.name FROM sandboxes s JOIN workers w USING (epoch) WHERE s.id = '{sandbox.sandbox_id}'"
        )
        (worker,) = (pod for pod in self.workers() if pod.name == name)
        return worker

    def options(self, front=None):
        """Returns keyword arguments that aim a call of the SDK at the Service, or at one front."""
        url = f"http://{front.ip}:7766" if front else self.url
        return {"api_url": url, "sandbox_url": url, "api_key": self.agent_key, "domain": "localhost"}

    def create(self, template="base", **arguments):
        return Sandbox.create(template=template, **self.options() | {"timeout": 3600} | arguments)

    def http(self, method, path, key=None, **request):
        return self._client.request(
            method, self.url + path, headers={"X-API-Key": key or self.agent_key}, **request
        )

    def admin(self, method, path, **request):
        return self.http(method, path, key=self.admin_key, **request)

    def describe(self, sandbox):
        """Returns Caisson's own record of a sandbox, which outlasts it."""
        return self.admin("GET", f"/caisson/v1/sandboxes/{sandbox.sandbox_id}").raise_for_status().json()

    def events(self):
        return list(records(self))
