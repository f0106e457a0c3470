"""PostgreSQL and S3 storage on loopback, for a cluster that runs as plain processes."""

import json
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx

from harness.upstream import free_ports
from harness.waiting import eventually

BUCKET = "caisson"


def postgres_programs():
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    assert installed[-1], "PostgreSQL is not installed: run scripts/install-packages.sh test"
    return Path(installed[-1]).parent


class Backend:
    """A server that a test may stop and start. Use it in a with statement."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        # PostgreSQL refuses to run as root, and pytest's own folders are closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="caisson-backend-"))
        self.account, self.variables, self.process = {}, {}, None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        with (self.folder / "log").open("a") as log:
            env = {"HOME": str(self.folder)} | self.variables
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=env, stdout=log, stderr=log, **self.account
            )
        eventually(lambda: self.process.poll() is not None or self.is_ready(), self.command[0], 120)
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
            self.process = None


class Database(Backend):
    """Stopping it is a crash, from which the next start recovers."""

    stop_signal = signal.SIGQUIT

    def __init__(self):
        super().__init__()
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        initdb = [
            postgres_programs() / "initdb",
            "-Ddata",
            "-Ucaisson",
            "-Atrust",
            "-EUTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **self.account)
        (self.port,) = free_ports(1)
        self.command = [postgres_programs() / "postgres", "-Ddata", "-h127.0.0.1", f"-p{self.port}", "-k", ""]

    def url(self, name):
        return f"postgres://caisson@127.0.0.1:{self.port}/{name}?sslmode=disable"

    def sql(self, statement, name="postgres", check=True):
        command = [postgres_programs() / "psql", "-XAtq", "-c", statement, self.url(name)]
        return subprocess.run(command, check=check, capture_output=True, text=True).stdout.strip()

    def is_ready(self):
        return self.sql("SELECT 1", check=False) == "1"


class Storage(Backend):
    """SeaweedFS, which refuses requests that are not signed."""

    def __init__(self):
        super().__init__()
        weed = shutil.which("weed")
        assert weed, "SeaweedFS's weed is not on PATH: make test-cluster installs it"
        # With its default sequencer, it gives out old IDs again after a kill.
        self.variables = {
            "WEED_MASTER_SEQUENCER_TYPE": "snowflake",
            "WEED_MASTER_SEQUENCER_SEQUENCER_SNOWFLAKE_ID": "1",
        }
        self.secret = secrets.token_hex(16)
        credentials = [{"accessKey": "test", "secretKey": self.secret}]
        identities = {"identities": [{"name": "test", "credentials": credentials, "actions": ["Admin"]}]}
        (self.folder / "s3.json").write_text(json.dumps(identities))
        flags = [
            f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in (".grpc", "")
        ]
        ports = free_ports(len(flags))
        self.endpoint = f"http://127.0.0.1:{ports[-1]}"
        self.command = [
            *(weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(
                "-master.peers=none",
                "-master.volumeSizeLimitMB=1024",
                "-volume.max=64",
                "-volume.minFreeSpace=0",
            ),
            *("-s3", "-s3.config=s3.json", "-s3.iam=false", "-s3.port.iceberg=0"),
            *(f"-filer.localSocket={self.folder}/f", f"-s3.localSocket={self.folder}/s"),
            *(f"-{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
        ]

    def put(self, path, body=""):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"test:{self.secret}"]
        unsigned = ["-H", "X-Amz-Content-Sha256: UNSIGNED-PAYLOAD"]
        command = ["curl", "-qsf", "--noproxy", "*", "-m", "10", "-XPUT", "-d", body, *signing, *unsigned]
        return subprocess.run([*command, f"{self.endpoint}/{path}"], capture_output=True).returncode == 0

    def is_ready(self):
        try:
            httpx.get(self.endpoint, trust_env=False)
        except httpx.TransportError:
            return False
        self.put(BUCKET)
        return self.put(f"{BUCKET}/ready", "x" * 4096)

    def env(self, prefix):
        return {
            "CAISSON_STORAGE_URL": f"s3://{BUCKET}/{prefix}?endpoint={self.endpoint}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": self.secret,
        }
