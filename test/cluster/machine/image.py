#!/usr/bin/env python3
"""Inside the cluster, as cluster-image: gives the node images, since it can pull none.

import ARCHIVE    Caisson's image, as localhost/caisson:test
patch TAG FILE... that image with newer programs of bin/ on top, as localhost/caisson:TAG
"""

import hashlib
import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

IMPORTED = Path("/run/cluster/image.json")
OCI = "application/vnd.oci.image"


def tar_of(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def derive(name: str, files: dict[str, bytes] | None = None, **settings: object) -> None:
    """Names a variant of the imported image. Only what is new is sent to containerd."""
    manifest, config = json.loads(IMPORTED.read_text())
    layout = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def add(kind: str, content: bytes) -> dict[str, object]:
        digest = hashlib.sha256(content).hexdigest()
        layout[f"blobs/sha256/{digest}"] = content
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    config["config"] |= settings
    if files:
        layer = add("layer.v1.tar", tar_of(files))
        manifest["layers"].append(layer)
        config["rootfs"]["diff_ids"].append(layer["digest"])
        config["history"].append({})
    manifest["config"] = add("config.v1+json", json.dumps(config).encode())
    entry = add("manifest.v1+json", json.dumps(manifest).encode())
    entry["annotations"] = {"io.containerd.image.name": name}
    layout["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode()
    subprocess.run(
        ["ctr", "images", "import", "-"], input=tar_of(layout), stdout=subprocess.DEVNULL, check=True
    )


def import_archive(path: str) -> None:
    subprocess.run(["ctr", "images", "import", path], stdout=subprocess.DEVNULL, check=True)
    with tarfile.open(path) as archive:

        def read(name: str) -> dict:
            return json.load(archive.extractfile(name.replace("sha256:", "blobs/sha256/")))

        manifest = read(read("index.json")["manifests"][0]["digest"])
        IMPORTED.write_text(json.dumps([manifest, read(manifest["config"]["digest"])]))
    derive("localhost/caisson:test")
    derive("localhost/pause:test", Entrypoint=["sleep", "infinity"], Cmd=None, User="65535")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["import", path]:
            import_archive(path)
        case ["patch", tag, *paths]:
            programs = {f"usr/lib/caisson/bin/{Path(path).name}": Path(path).read_bytes() for path in paths}
            derive(f"localhost/caisson:{tag}", programs, Labels={"tag": tag})
        case _:
            sys.exit(__doc__)
