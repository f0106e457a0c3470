"""Small OCI images made of the host's programs, and a registry on loopback to serve them."""

import base64
import dataclasses
import functools
import gzip
import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness.upstream import Upstream

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
PROGRAMS = ["cat", "chmod", "env", "id", "ln", "ls", "mkdir", "mv", "rm", "sleep", "stat"]


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def entry(name, data=b"", **fields):
    """Returns a member of a tar file. The fields are those of TarInfo."""
    info = tarfile.TarInfo(name)
    data = data.encode() if isinstance(data, str) else data
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def folder(name, **fields):
    return entry(name, **{"type": tarfile.DIRTYPE, "mode": 0o755} | fields)


def link(name, target, kind=tarfile.SYMTYPE):
    return entry(name, type=kind, linkname=target)


def tar(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@functools.cache
def programs(*names):
    """Returns a layer with some of the host's programs in /bin, and their libraries."""
    paths = [shutil.which(name) for name in names]
    libraries = set(re.findall(r"\s(/\S+) \(0x", subprocess.check_output(["ldd", *paths], text=True)))
    files = {f"bin/{name}": path for name, path in zip(names, paths, strict=True)}
    files |= {path[1:]: path for path in sorted(libraries)}
    return tar(*(entry(name, Path(path).read_bytes(), mode=0o755) for name, path in files.items()))


def shell_layer():
    """A system with sh and a few tools, but no Bash, no Python and no accounts."""
    return programs("sh", *PROGRAMS)


@functools.cache
def _gzip(layer):
    return gzip.compress(layer, compresslevel=1, mtime=0)


def _describe(data, kind, **more):
    return {"mediaType": kind, "digest": digest(data), "size": len(data)} | more


class Image:
    """The settings are those of an OCI configuration, such as User and Env."""

    def __init__(self, *layers, architecture=ARCHITECTURE, **settings):
        self.layers, self.architecture = layers, architecture
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        described = {"os": "linux", "architecture": architecture, "rootfs": rootfs, "config": settings}
        self.config = json.dumps(described).encode()
        self.packed = [_gzip(layer) for layer in layers]

    @property
    def manifest(self):
        layers = [_describe(layer, "application/vnd.oci.image.layer.v1.tar+gzip") for layer in self.packed]
        config = _describe(self.config, "application/vnd.oci.image.config.v1+json")
        return json.dumps(
            {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}
        ).encode()

    @property
    def blobs(self):
        return {digest(blob): blob for blob in [self.manifest, self.config, *self.packed]}

    def descriptor(self, **more):
        return _describe(
            self.manifest, MANIFEST, platform={"os": "linux", "architecture": self.architecture}, **more
        )


def _index(descriptors):
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": descriptors}).encode()


def layout(**images):
    """Returns the files of an OCI layout."""
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
    name = "org.opencontainers.image.ref.name"
    files["index.json"] = _index([image.descriptor(annotations={name: tag}) for tag, image in images.items()])
    for image in images.values():
        files |= {"blobs/" + key.replace(":", "/"): blob for key, blob in image.blobs.items()}
    return files


def saved(image, tag):
    """Returns the files of the older form of docker save, whose layers are not compressed."""
    config = digest(image.config).removeprefix("sha256:") + ".json"
    layers = {f"{i}/layer.tar": layer for i, layer in enumerate(image.layers)}
    manifest = [{"Config": config, "RepoTags": [tag], "Layers": list(layers)}]
    return {"manifest.json": json.dumps(manifest).encode(), config: image.config} | layers


@dataclasses.dataclass
class Login:
    user: str
    password: str

    @property
    def encoded(self):
        return base64.b64encode(f"{self.user}:{self.password}".encode()).decode()


class Registry(Upstream):
    """With a login, it hands out tokens as Docker Hub does. With blobs_at, it redirects there for blobs."""

    def __init__(self, login=None, **options):
        super().__init__(self._answer, **options)
        self.login, self.blobs_at, self.realm = login, None, None
        self.blobs, self.manifests = {}, {}
        self.host = f"127.0.0.1:{self.port}"

    def push(self, name, *images):
        """Stores NAME:TAG, as an index if there are several images, and returns its reference."""
        repository, _, tag = name.partition(":")
        top = images[0].manifest if len(images) == 1 else _index([image.descriptor() for image in images])
        for manifest in [top, *(image.manifest for image in images)]:
            self.manifests[repository, digest(manifest)] = manifest
        self.manifests[repository, tag or "latest"] = top
        for image in images:
            self.blobs |= image.blobs
        return f"{self.host}/{name}"

    def downloads(self, blob):
        return sum(
            request.method == "GET" and request.path.endswith(digest(blob)) for request in self.requests
        )

    def _answer(self, exchange):
        path, shown = exchange.seen.path, exchange.seen.headers.get("Authorization")
        if path == "/token":
            known = shown == f"Basic {self.login.encoded}"
            return exchange.reply(json.dumps({"token": "granted" if known else "anonymous"}))
        if self.login and shown != "Bearer granted":
            challenge = f'Bearer realm="{self.realm or self.url("127.0.0.1", "/token")}",service="test"'
            return exchange.reply(status=401, headers={"WWW-Authenticate": challenge})
        if path == "/v2/":
            return exchange.reply("{}")
        repository, kind, key = path.removeprefix("/v2/").rsplit("/", 2)
        if kind == "blobs" and self.blobs_at:
            return exchange.reply(status=307, headers={"Location": self.blobs_at + path})
        if kind == "blobs" and key in self.blobs:
            return exchange.reply(self.blobs[key])
        if manifest := self.manifests.get((repository, key)):
            headers = {
                "Content-Type": json.loads(manifest)["mediaType"],
                "Docker-Content-Digest": digest(manifest),
            }
            return exchange.reply(manifest, headers=headers)
        return exchange.reply(status=404)
