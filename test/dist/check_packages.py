"""What `make dist` has left in dist/, installed and used. `make test-dist` runs these, as root."""

import hashlib
import os
import re
import shutil
import struct
import subprocess
import tarfile

import pytest
from e2b_code_interpreter import Sandbox
from harness import REPOSITORY, environment
from harness.templates import copy_templates
from private_root import PrivateRoot, read_image

DIST = REPOSITORY / "dist"
ARCH = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
MAIN_JOB = "caisson run {0}/sales/analyse.py --in {0}/sales/sales.csv --out out"
DEB_EXAMPLES = "/usr/share/doc/caisson/examples"
DEB_UNIT = "usr/lib/systemd/system/caisson.service"
AS_SERVICE = "runuser -u caisson --"


def built(pattern):
    (file,) = DIST.glob(pattern)
    return file


def assert_main_job(output, folder):
    assert "Total revenue: " in output
    assert (folder / "out" / "chart-1.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def new_root(tmp_path):
    assert os.geteuid() == 0, "these tests need root, to make private roots"
    image = built("*.oci.tar")
    yield lambda layers: PrivateRoot(tmp_path / "root", image, read_image(image)[1][layers])
    shutil.rmtree(tmp_path / "root")


@pytest.fixture
def debian(new_root):
    """The image's lower layer: Debian with only what the .deb depends on and recommends."""
    root = new_root(slice(1))
    assert root.sh("command -v go gcc make caisson || true") == ""
    (root / "etc/dpkg/dpkg.cfg.d/99mmdebstrap").unlink()  # it would leave out the examples
    shutil.copy(built(f"*_{ARCH}.deb"), root / "tmp/caisson.deb")
    return root


def lend_templates(root):
    copy_templates(root / "var/cache/caisson")
    root.sh("chown caisson: /var/cache/caisson/*/")


def verify_unit(root, unit, folder):
    text = re.sub(r"(?m)^(Exec\w+=)", rf"\1{root.folder}", (root / unit).read_text())
    (folder / "caisson.service").write_text(text)
    verify = ["systemd-analyze", "verify", "--man=no", folder / "caisson.service"]
    said = subprocess.run(verify, capture_output=True, text=True, check=True).stderr
    # A systemd before 254 does not know that key, and service.sh makes up for it.
    assert [line for line in said.splitlines() if "caisson" in line and "DelegateSubgroup" not in line] == []


def test_the_checksums_cover_every_file():
    sums = {name: digest for digest, name in map(str.split, (DIST / "SHA256SUMS").read_text().splitlines())}
    files = [file for file in DIST.iterdir() if file.name != "SHA256SUMS"]
    assert sums == {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


@pytest.mark.parametrize(
    "tarball", sorted(DIST.glob("*.tar.gz")), ids=lambda file: "-".join(file.name.split("-")[-2:])
)
def test_a_tarball_has_its_platforms_programs_and_their_licences(tarball, tmp_path):
    system, arch = tarball.name.removesuffix(".tar.gz").split("-")[-2:]
    subprocess.run(["tar", "-C", tmp_path, "--strip-components=1", "-xf", tarball], check=True)
    with tarfile.open(tarball) as archive:
        assert not [member.name for member in archive if member.uid or member.mode & 0o6022]
    licences = (tmp_path / "THIRD-PARTY-LICENSES").read_text()
    programs = [file for file in (tmp_path / "bin").rglob("*") if file.is_file() and not file.suffix]
    for program in programs:
        head = program.read_bytes()[:20]
        if system == "darwin":
            assert struct.unpack_from("<II", head) == (
                0xFEEDFACF,
                {"amd64": 0x1000007, "arm64": 0x100000C}[arch],
            )
        else:
            assert (head[:4], head[18]) == (b"\x7fELF", {"amd64": 62, "arm64": 183}[arch])
    linked = subprocess.check_output(["go", "version", "-m", tmp_path / "bin"], text=True)
    modules = re.findall(r"(?m)^\tdep\t(\S+)\t(\S+)", linked)
    assert modules and not [path for path, version in modules if f"{path} {version}: " not in licences]
    assert "xterm.LICENSE" in licences
    if system == "linux":
        assert "opencontainers/runc v" in licences and "Fabrice Bellard" in licences
        emulator = [] if arch == ARCH else [{"amd64": "qemu-x86_64", "arm64": "qemu-aarch64"}[arch]]
        assert f"linux/{arch}" in subprocess.check_output(
            [*emulator, tmp_path / "bin/caisson", "version"], text=True
        )
        assert "runsc version v" in subprocess.check_output(
            [*emulator, tmp_path / "bin/runsc", "--version"], text=True
        )


def test_the_debs_first_start_builds_the_templates_under_its_own_account(debian):
    debian.sh("dpkg --install caisson.deb")
    with debian.service(DEB_UNIT, pool=1, env=debian.use_the_hosts_mirrors()):
        job = MAIN_JOB.format(DEB_EXAMPLES)
        assert_main_job(debian.sh(f"{AS_SERVICE} {job}"), debian / "tmp")
    assert not (debian / "var/lib/caisson/.cache").exists()


def test_the_deb_keeps_sandboxes_and_settings_through_an_upgrade_and_a_removal(debian, tmp_path):
    debian.sh("dpkg --install caisson.deb")
    assert debian.sh("dpkg --verify caisson") == ""
    assert (debian / "etc/systemd/system/multi-user.target.wants/caisson.service").is_symlink()
    assert debian.sh("stat -c '%U %a' /var/lib/caisson /etc/default/caisson") == "caisson 700\nroot 600\n"
    debian.sh(". /usr/share/bash-completion/completions/caisson; complete -p caisson")
    verify_unit(debian, DEB_UNIT, tmp_path)
    lend_templates(debian)
    with debian.service(DEB_UNIT) as sdk:
        assert_main_job(debian.sh(f"{AS_SERVICE} {MAIN_JOB.format(DEB_EXAMPLES)}"), debian / "tmp")
        assert "sudo -u caisson caisson" in debian.sh("caisson ls 2>&1 || true")
        sandbox = Sandbox.create(timeout=3000, **sdk)
        sandbox.run_code("kept = 42")
    debian.sh("echo '# Changed.' >>/etc/caisson/policy.yaml")
    own = "cat /etc/caisson/policy.yaml /etc/subuid /etc/passwd /var/lib/caisson/keys/agent"
    before = debian.sh(own)

    debian.sh(
        "dpkg-deb --raw-extract caisson.deb newer; sed -i '/^Version/s/$/+1/' newer/DEBIAN/control\n"
        "dpkg-deb -Znone --build newer; dpkg --install newer.deb; dpkg --remove caisson"
    )
    assert not (debian / "usr/lib/caisson").exists() and not (debian / "usr/bin/caisson").is_symlink()
    debian.sh("dpkg --install newer.deb")
    assert debian.sh(own) == before
    with debian.service(DEB_UNIT) as sdk, Sandbox.connect(sandbox.sandbox_id, **sdk) as resumed:
        assert resumed.run_code("kept").text == "42"

    assert "Kept /var/lib/caisson" in debian.sh("dpkg --purge caisson")
    left = debian.sh("find /etc /usr /var/cache /var/lib /var/log -name 'caisson*' -prune | sort")
    assert left == "/var/lib/caisson\n/var/log/caisson\n"
    assert (debian / "var/log/caisson/audit.jsonl").stat().st_size > 0


def test_the_tarball_runs_where_it_is_unpacked_and_as_a_service(debian, tmp_path):
    shutil.copy(built(f"*-linux-{ARCH}.tar.gz"), debian / "tmp/caisson.tar.gz")
    debian.sh(
        "mkdir /srv/box; tar -C /srv/box --strip-components=1 -xf caisson.tar.gz; /srv/box/scripts/setup.sh"
    )
    copy_templates(debian / "root/.cache/caisson")
    assert_main_job(debian.sh("/srv/box/bin/" + MAIN_JOB.format("/srv/box/examples")), debian / "tmp")
    assert debian.sh("/srv/box/bin/caisson run --tier wasm --lang js -c 'console.log(6 * 7)'") == "42\n"
    (debian / "tmp/policy.yaml").write_text("{version: 1, profiles: {trusted: {tier: container}}}")
    trusted = "/srv/box/bin/caisson run --policy policy.yaml --profile trusted -- uname -r"
    assert debian.sh(trusted) == os.uname().release + "\n"

    unit = "etc/systemd/system/caisson.service"
    debian.sh("/srv/box/scripts/service.sh install; echo '# Changed.' >>/etc/caisson/policy.yaml")
    debian.sh("/srv/box/scripts/service.sh install; grep -q Changed /etc/caisson/policy.yaml")
    verify_unit(debian, unit, tmp_path)
    lend_templates(debian)
    with debian.service(unit):
        assert debian.sh(f"{AS_SERVICE} caisson run -- echo served") == "served\n"
    debian.sh("/srv/box/scripts/service.sh remove")
    assert not (debian / unit).exists() and (debian / "var/lib/caisson/state.db").exists()


def test_the_image_serves_with_its_own_command(new_root):
    config, _ = read_image(built("*.oci.tar"))
    root = new_root(slice(None))
    root.env |= dict(pair.split("=", 1) for pair in config["Env"])
    copy_templates(root / "var/cache/caisson")
    with root.serving([*config["Entrypoint"], *config["Cmd"], "--listen=127.0.0.1:0", "--pool=0"], {}):
        assert_main_job(root.sh(MAIN_JOB.format(DEB_EXAMPLES)), root / "tmp")


def test_the_image_loads_as_an_oci_archive(caisson, tmp_path):
    check = ["caisson", "policy", "check", "/etc/caisson/policy.yaml"]
    ran = caisson("run", "--image", built("*.oci.tar"), "--", *check, timeout=3000)
    assert ran.returncode == 0, ran.stderr


def test_a_clone_runs_the_main_job(tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", f"file://{REPOSITORY}", clone], check=True)
    env = environment(CAISSON_DATA=str(tmp_path / "data"), MAKEFLAGS="")
    try:
        assert_main_job(subprocess.check_output(["make", "run"], cwd=clone, env=env, text=True), clone)
    finally:
        subprocess.run([clone / "scripts/install-apparmor.sh", "--remove"], check=True)
