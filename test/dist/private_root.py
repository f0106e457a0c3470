"""A fresh Debian in a folder, which has neither Go nor the checkout, and shares the host's network."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path

import httpx
from harness import eventually

ENTER = Path(__file__).with_name("enter.sh")
# What it takes to reach the host's mirrors.
HOST_FILES = "resolv.conf", "hosts", "pip.conf", "npmrc", "ssl/certs/ca-certificates.crt"
PATIENCE = 3000


def read_image(archive):
    """Returns an OCI archive's configuration, and the names of its layers."""
    with tarfile.open(archive) as files:
        (manifest,) = json.load(files.extractfile("manifest.json"))
        return json.load(files.extractfile(manifest["Config"]))["config"], manifest["Layers"]


class PrivateRoot:
    def __init__(self, folder, archive, layers):
        self.folder = folder
        self.env = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "HOME": "/root"}
        folder.mkdir()
        for layer in layers:
            unpack = 'tar -xOf "$0" "$1" | tar -C "$2" --numeric-owner --exclude=./dev/* -xzpf -'
            subprocess.run(["bash", "-o", "pipefail", "-fc", unpack, archive, layer, folder], check=True)
        for name in HOST_FILES:
            if Path("/etc", name).exists():
                shutil.copy(Path("/etc", name), self / "etc" / name)

    def __truediv__(self, path):
        return self.folder / path.lstrip("/")

    def command(self, *argv, env=None):
        variables = [f"{name}={value}" for name, value in (self.env | (env or {})).items()]
        return ["unshare", "--mount", ENTER, self.folder, "env", "-i", *variables, *argv]

    def sh(self, script):
        ran = subprocess.run(self.command("bash", "-ec", script), capture_output=True, text=True, input="")
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def use_the_hosts_mirrors(self):
        """Returns the variables that it takes, too."""
        settings = subprocess.check_output(["apt-config", "dump", "Acquire"], text=True)
        wanted = re.findall(r'(?im)^Acquire::(?:https?::|Check-).* ".+";\n', settings)
        (self / "etc/apt/apt.conf.d/99host").write_text("".join(wanted))
        env = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        for name, label in ("DEBIAN", "Debian"), ("DEBIAN_SECURITY", "Debian-Security"):
            ask = ["apt-get", "indextargets", "--format=$(REPO_URI)", "Origin: Debian", f"Label: {label}"]
            for mirror in subprocess.check_output(ask, text=True).split()[:1]:
                env[f"CAISSON_{name}_MIRROR"] = os.getenv(f"CAISSON_{name}_MIRROR", mirror)
        return env

    @contextlib.contextmanager
    def serving(self, argv, env):
        """Yields the arguments that aim the SDK at a server, once that is ready."""
        log = self / "tmp/server.log"
        with log.open("w") as output:
            server = subprocess.Popen(self.command(*argv, env=env), stdout=output, stderr=output)

        def ready():
            assert server.poll() is None, log.read_text()
            with contextlib.suppress(FileNotFoundError):
                url = json.loads((self / "var/lib/caisson/server.json").read_text())["url"]
                return httpx.get(url + "/readyz", trust_env=False, timeout=PATIENCE).is_success and url

        try:
            url = eventually(ready, "the server", PATIENCE)
            key = (self / "var/lib/caisson/keys/agent").read_text().strip()
            yield {"api_url": url, "sandbox_url": url, "api_key": key, "domain": "localhost"}
        finally:
            server.terminate()
            status = server.wait(PATIENCE)
        assert status == 0, log.read_text()

    def service(self, unit, pool=0, env=None):
        """Runs a unit's command with its account and variables. Its cgroups are for the lab to test."""
        keys = dict(re.findall(r"(?m)^(\w+)=(.*)", (self / unit).read_text()))
        user = keys["User"]
        home = self.sh(f"getent passwd {user}").split(":")[5]
        variables = dict(pair.split("=", 1) for pair in shlex.split(keys["Environment"]))
        start = keys["ExecStart"].replace("$CAISSON_FLAGS", f"--listen=127.0.0.1:0 --pool={pool} --waive=all")
        argv = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", *start.split()]
        return self.serving(argv, variables | {"HOME": home} | (env or {}))
