"""Clusters whose workers have a cache each, with tiny images in place of the built-in templates."""

import contextlib
import json

from harness import eventually
from harness.cli import CommandLine
from harness.cluster import Cluster
from harness.host import cache_dir
from harness.images import Image, entry, saved, shell_layer, tar


def image_of(word):
    """An image with a shell, and the word in /word."""
    return Image(shell_layer(), tar(entry("word", word)))


def save(image, file):
    file.write_bytes(tar(*(entry(name, data) for name, data in saved(image, "saved:1").items())))
    return file


def fill(cache, word):
    """Has a cache say that every recipe gave the image of a word, and returns its digest."""
    file, cli = save(image_of(word), cache.with_suffix(".tar")), CommandLine(cache.with_suffix(".data"))
    cli("template", "prefetch", file, env={"CAISSON_CACHE": str(cache)}, check=True)
    (image,) = (cache / "images").iterdir()
    (cache / "templates").mkdir()
    record = {"version": 1, "digest": image.stem, "size": image.stat().st_size}
    for recipe in (cache_dir() / "templates").glob("*.json"):
        (cache / "templates" / recipe.name).write_text(json.dumps(record))
    return image.stem


@contextlib.contextmanager
def fronts_alone(folder, backends, policy=None):
    """A cluster whose workers have yet to start."""
    with contextlib.closing(Cluster(folder, *backends, policy, flags=["--pool", "0"])) as cluster:
        for i, worker in enumerate(cluster.workers):
            worker.cache = folder / f"cache-{i}"
            worker.env = {"CAISSON_CACHE": str(worker.cache)}
        for front in cluster.fronts:
            front.start()
        for front in cluster.fronts:
            front.await_ready()
        yield cluster


def await_taking(cluster, worker):
    """It never becomes ready, since a stand-in has no Python to warm up."""

    def is_taking(front):
        assert worker.is_running(), worker.log_file.read_text()
        listed = cluster._client.get(
            front.url + "/caisson/v1/cluster/workers", headers={"X-API-Key": cluster.admin_key}
        )
        return any(one["name"] == worker.address and one["state"] == "taking" for one in listed.json())

    eventually(lambda: "serving as a worker" in last_run(worker), "the worker to have its templates", 120)
    for front in cluster.fronts:
        eventually(lambda front=front: is_taking(front), "a front to see the worker", 120)


def last_run(worker):
    return worker.log_file.read_text().rpartition("waiting for a front")[2]


def word_in(cluster, template, **arguments):
    with cluster.create(template=template, **arguments) as sandbox:
        return sandbox.files.read("/word")
