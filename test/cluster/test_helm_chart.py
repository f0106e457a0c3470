"""What the chart promises, on a release that has most of its options on."""

import json
import os
import re
import socket
import ssl
import time
from pathlib import Path

import httpx
import pytest
from harness import eventually
from node import run
from release import CHART, Release

BACKEND = os.getenv("CLUSTER_BACKEND")
VALUES = {
    "ports": {"domain": "boxes.test", "service": {"enabled": True, "port": 80}},
    "volumes": {"create": True, "size": "1Gi"},
    "front": {"autoscaling": {"enabled": True}},
    # These workers get their templates from the storage.
    "worker": {
        "pool": 0,
        "autoscaling": {"sandboxesPerWorker": 100},
        "extraVolumes": [],
        "extraVolumeMounts": [],
    },
}
LEAST = {
    "image": {"repository": "caisson", "tag": "v1"},
    "database": {"existingSecret": "database"},
    "storage": {"url": "s3://bucket"},
    "insecureHTTP": True,
}


@pytest.fixture(scope="module")
def release():
    with Release(VALUES) as release:
        yield release


def render(*settings):
    return run(
        "helm",
        "template",
        CHART,
        "--values=-",
        *(f"--set={each}" for each in settings),
        input=json.dumps(LEAST),
        check=False,
    )


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("image.tag=", "image.tag or image.digest"),
        ("database.url=postgres://", "either database.existingSecret or database.url"),
        ("storage.url=https://bucket", "/storage/url"),
        ("storage.accessKeyId=id", "both storage.accessKeyId and storage.secretAccessKey"),
        ("insecureHTTP=false", "Set api.tlsSecret"),
        ("clusterTLS.frontSecret=one", "both clusterTLS.frontSecret and clusterTLS.workerSecret"),
        ("worker.autoscaling.minReplicas=30", "above its maxReplicas"),
        ("worker.resources.requests.cpu=null", "needs worker.resources.requests.cpu"),
        ("podTier.runtimeClasses={runc},podTier.namespace=a.b", "Set podTier.namespace"),
        ("worker.maxSurge=0", "/worker/maxSurge"),
        ("worker.replicsa=3", "replicsa"),
    ],
)
def test_bad_values_are_refused_by_name(setting, complaint):
    rendered = render(setting)
    assert rendered.returncode != 0 and complaint in rendered.stderr


def test_with_existing_secrets_it_renders_the_same_each_time():
    existing = "keys.existingSecret=keys", "clusterTLS.frontSecret=front", "clusterTLS.workerSecret=worker"
    first = render(*existing).stdout
    assert "kind: Deployment" in first and "kind: Secret" not in first
    assert render(*existing).stdout == first != render().stdout


def test_a_tool_that_renders_it_blind_cannot_replace_the_keys(release):
    before = release.secret("caisson-keys")
    blind = release.helm(
        "template",
        "caisson",
        CHART,
        "--values=-",
        "--show-only=templates/secrets.yaml",
        input=json.dumps(release.values),
    )
    assert (
        "immutable"
        in release.namespace.kubectl("apply", "--filename=-", input=blind.stdout, check=False).stderr
    )
    assert release.secret("caisson-keys") == before


def test_a_worker_is_given_no_token_or_credentials(release):
    front, worker = release.fronts()[0], release.workers()[0]
    keys = release.secret("caisson-keys").values()
    secrets = [os.environ["PGPASSWORD"], os.environ["AWS_SECRET_ACCESS_KEY"], *keys]
    search = ["grep", "-rhoaF", *(f"--regexp={secret}" for secret in secrets)]
    search += ["/proc/1/environ", "/proc/1/cmdline", "/etc/caisson", "/var/lib/caisson/data"]
    assert set(front.exec(*search, check=False).stdout.split()) == set(secrets)
    assert worker.exec(*search, check=False).stdout == ""
    token = "test", "-e", "/var/run/secrets/kubernetes.io/serviceaccount/token"
    assert [pod.exec(*token, check=False).returncode for pod in (front, worker)] == [0, 1]
    assert "CAISSON_SERVICE_HOST" not in worker.exec("env").stdout


def test_fronts_may_list_the_workers_and_no_account_may_do_more(release):
    def powers(account, namespace):
        user = f"--as=system:serviceaccount:{release.namespace.name}:{account}"
        listed = run(
            "kubectl", "auth", "can-i", "--list", "--no-headers", "--namespace", namespace, user
        ).stdout
        return {" ".join(line.split()) for line in listed.splitlines()}

    here, anyone = release.namespace.name, powers("nobody", "kube-system")
    assert powers("caisson-front", here) - anyone == {"endpointslices.discovery.k8s.io [] [] [list]"}
    assert powers("caisson-front", "kube-system") == powers("caisson-worker", here) == anyone


def test_fronts_meet_the_restricted_standard(release):
    label = (
        "label",
        "--dry-run=server",
        "namespace",
        release.namespace.name,
        "pod-security.kubernetes.io/enforce=restricted",
    )
    warnings = run("kubectl", *label).stderr
    assert "caisson-worker" in warnings and "caisson-front" not in warnings
    assert "Read-only file system" in release.fronts()[0].exec("touch", "/tmp/file", check=False).stderr


@pytest.mark.parametrize(("role", "peer"), [("front", "worker"), ("worker", "front")])
def test_only_the_other_role_s_certificate_opens_the_cluster_s_port(release, tmp_path, role, peer):
    pod = release.fronts()[0] if role == "front" else release.workers()[0]

    def answers(holder):
        context = ssl.create_default_context(cadata=release.secret(f"caisson-{role}-tls")["ca.crt"])
        if holder:
            secret = release.secret(f"caisson-{holder}-tls")
            (tmp_path / "both.pem").write_text(secret["tls.crt"] + secret["tls.key"])
            context.load_cert_chain(tmp_path / "both.pem")
        plain = socket.create_connection((pod.ip, 7767), timeout=30)
        with context.wrap_socket(plain, server_hostname=f"{role}.caisson.internal") as connection:
            try:
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                return connection.recv(5) == b"HTTP/"
            except (ssl.SSLError, ConnectionError):
                return False

    assert [answers(holder) for holder in (peer, role, None)] == [True, False, False]


def test_the_network_lets_each_role_reach_only_what_it_needs(release):
    front, (worker, other) = release.fronts()[0], release.workers()
    container = {"name": "idle", "image": "localhost/pause:test"}
    metadata = {"name": "stranger", "labels": {"stranger": "yes"}}
    release.namespace.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}
    )
    release.namespace.kubectl("wait", "--for=condition=Ready", "pod/stranger", "--timeout=120s")
    (stranger,) = release.namespace.pods("stranger")
    places = {
        "database": (BACKEND, 5432),
        "storage": (BACKEND, 8333),
        "Kubernetes": ("10.96.0.1", 443),
        "API": (front.ip, 7766),
        "front": (front.ip, 7767),
        "worker": (other.ip, 7767),
        "health": (other.ip, 7768),
    }

    def reached(pod):
        return {name for name, place in places.items() if pod.reaches(*place)}

    assert reached(worker) == {"storage", "front"}
    assert reached(stranger) == {"database", "storage", "Kubernetes", "API"}
    assert reached(front) == set(places) - {"health"}


def test_the_autoscalers_and_the_budgets_find_their_pods(release):
    for role in "front", "worker":
        scaler = release.namespace.get("hpa", f"caisson-{role}")
        conditions = {each["type"]: each["status"] for each in scaler["status"]["conditions"]}
        assert conditions["AbleToScale"] == "True"
        # The chart gives the Deployment no count, so the second pod is the autoscaler's doing.
        assert release.namespace.get("deployment", f"caisson-{role}")["spec"]["replicas"] == 2
        budget = release.namespace.get("pdb", f"caisson-{role}")["status"]
        assert (budget["expectedPods"], budget["disruptionsAllowed"]) == (2, 1)
    metric = scaler["spec"]["metrics"][-1]["pods"]["metric"]["name"]
    with release.create() as sandbox:
        assert metrics_of(release.worker_of(sandbox))[metric] == "1"


def metrics_of(worker):
    text = httpx.get(f"http://{worker.ip}:7768/metrics", trust_env=False).raise_for_status().text
    return dict(re.findall(r"(?m)^(caisson_\w+) (\S+)$", text))


def test_a_worker_s_container_counts_its_sandboxes_and_sets_its_capacity(release):
    with release.create() as sandbox:
        worker = release.worker_of(sandbox)
        (group,) = (
            each for each in Path("/sys/fs/cgroup").rglob(worker.container) if (each / "memory.stat").exists()
        )

        def held():
            """A guest's memory is shared memory on the host. On v1, the last line counts children."""
            return int(re.findall(r"(?m)^(?:total_)?shmem (\d+)", (group / "memory.stat").read_text())[-1])

        before = held()
        hold = "import os, time; ballast = os.urandom(200 << 20); os.fork() or time.sleep(600)"
        sandbox.commands.run(f"python3 -c '{hold}' >/dev/null 2>&1")
        assert held() - before > 150 << 20
    assert metrics_of(worker)["caisson_sandboxes_capacity"] == str((4 << 30) // (64 << 20))


def test_workers_share_the_claim_for_volumes(release):
    one, other = release.workers()
    one.exec("sh", "-c", "echo shared >$CAISSON_DATA/volumes/.probe")
    assert other.exec("sh", "-c", "cd $CAISSON_DATA/volumes; cat .probe; rm .probe").stdout == "shared\n"


def test_sandboxes_ports_have_a_service_of_their_own(release):
    address = release.namespace.get("service", "caisson-ports")["spec"]["clusterIP"]
    with release.create() as sandbox, httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
        sandbox.files.write("page", "served")
        sandbox.commands.run("python3 -m http.server 8000", background=True)
        host = {"Host": sandbox.get_host(8000)}
        assert host["Host"].endswith(".boxes.test")
        eventually(lambda: client.get("/page", headers=host).text == "served", "the guest's server")
        assert client.get("/v2/sandboxes", headers={"X-API-Key": release.agent_key}).is_client_error


def test_a_changed_policy_reaches_every_pod_and_restarts_none(release):
    pods = {pod: pod.restarts for pod in release.fronts() + release.workers()}
    release.install({"policy": "version: 1\nprofiles: {small: {limits: {memory: 300MiB}}}\n"})

    def has_reloaded(pod):
        time.sleep(1)
        text = httpx.get(
            f"http://{pod.ip}:{7766 if 'front' in pod.name else 7768}/metrics", trust_env=False
        ).text
        return re.search(r"(?m)^caisson_policy_reloads_total\S+ [1-9]", text)

    for pod in pods:
        eventually(lambda pod=pod: has_reloaded(pod), f"{pod} to read the policy", 180)
    with release.create(metadata={"caisson.profile": "small"}) as sandbox:
        assert sandbox.get_info().memory_mb == 300
    assert {pod: pod.restarts for pod in release.fronts() + release.workers()} == pods


def test_the_api_takes_a_certificate(release, tmp_path):
    address, key, certificate = httpx.URL(release.url).host, tmp_path / "tls.key", tmp_path / "tls.crt"
    names = f"-subj /CN=api -addext subjectAltName=IP:{address}"
    run(*f"openssl req -x509 -newkey rsa:2048 -nodes {names}".split(), "-keyout", key, "-out", certificate)
    release.namespace.kubectl("create", "secret", "tls", "api", f"--key={key}", f"--cert={certificate}")
    release.install({"api": {"tlsSecret": "api"}})
    try:
        trust = ssl.create_default_context(cafile=certificate)
        with httpx.Client(
            base_url=f"https://{address}:7766", verify=trust, trust_env=False, timeout=60
        ) as client:
            created = client.post(
                "/sandboxes",
                json={"templateID": "base", "timeout": 1},
                headers={"X-API-Key": release.agent_key},
            )
        assert created.status_code == 201, created.text
    finally:
        release.install({"api": {"tlsSecret": ""}})
