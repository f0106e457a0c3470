"""How workers come by the built-in templates."""

import shutil

import pytest
from harness import eventually
from stand_ins import await_taking, fill, fronts_alone, word_in


@pytest.fixture
def bare(tmp_path, backends):
    with fronts_alone(tmp_path, backends) as cluster:
        yield cluster


def stored(cluster):
    return cluster.sql("SELECT name FROM archive_names WHERE name LIKE 'built-in-%'").split()


def test_every_worker_runs_the_first_ones_image_until_another_is_pushed(bare, tmp_path):
    first, second = bare.workers
    digest = fill(first.cache, "first")
    first.start()
    await_taking(bare, first)
    eventually(lambda: stored(bare) == [f"built-in-{digest}"], "the image to be stored", 120)
    first.stop()

    fill(second.cache, "second")
    records = {path: path.read_text() for path in (second.cache / "templates").iterdir()}
    second.start()
    await_taking(bare, second)
    assert word_in(bare, "base") == "first"
    assert {path: path.read_text() for path in records} == records

    fill(tmp_path / "elsewhere", "pushed")
    env = bare.backing_env | {"CAISSON_CACHE": str(tmp_path / "elsewhere")}
    done = bare.cli("template", "push", env=env)
    assert done.returncode == 0, done.stderr
    eventually(lambda: "has a new image" in second.log_file.read_text(), "the worker to change", 120)
    eventually(lambda: word_in(bare, "base") == "pushed", "sandboxes of the new image", 60)

    second.stop()
    shutil.rmtree(first.cache)
    first.start()
    await_taking(bare, first)
    assert word_in(bare, "base") == "pushed"
    assert "building" not in first.log_file.read_text()


def test_a_lease_ends_with_its_worker_and_one_that_has_served_cannot_pin(bare):
    first, second = bare.workers
    digest = fill(first.cache, "first")
    fill(second.cache, "second")
    recipes = [path.stem for path in (first.cache / "templates").iterdir()]
    bare.sql("INSERT INTO workers (name, address, run, seen_at) VALUES ('b', '127.0.0.1:1', 'r', 'tomorrow')")
    for recipe in recipes:
        bare.sql(f"INSERT INTO built_in_images SELECT '{recipe}', 'x', '', 0, epoch FROM workers")
    first.start()
    eventually(lambda: "waiting for another worker" in first.log_file.read_text(), "it to wait", 60)
    assert not first.is_ready()
    bare.sql("UPDATE workers SET seen_at = 'yesterday' WHERE name = 'b'")
    await_taking(bare, first)
    assert word_in(bare, "base") == "first"

    # It has served a team now, and stores only what is pinned.
    eventually(lambda: stored(bare), "the image to be stored", 120)
    bare.sql(f"UPDATE built_in_images SET digest = '{'0' * 64}', holder = NULL, asked_at = 'yesterday'")
    asked = "SELECT count(*) FROM built_in_images WHERE asked_at > 'today'"
    eventually(lambda: bare.sql(asked).strip() == "2", "it to offer its own", 60)
    assert word_in(bare, "base") == "first"
    assert digest not in bare.sql("SELECT digest FROM built_in_images")


def test_an_image_that_does_not_have_its_digest_is_never_run(bare, tmp_path):
    digest = fill(tmp_path / "elsewhere", "pushed")
    env = bare.backing_env | {"CAISSON_CACHE": str(tmp_path / "elsewhere")}
    assert bare.cli("template", "push", env=env).returncode == 0
    bare.sql(f"UPDATE built_in_images SET digest = '{'0' * 64}'")
    bare.sql(f"UPDATE archive_names SET name = 'built-in-{'0' * 64}'")
    worker = bare.workers[0]
    worker.start()
    eventually(lambda: "does not have that digest" in worker.log_file.read_text(), "a refusal", 60)
    assert not worker.is_ready() and not list((worker.cache / "images").iterdir())

    image = tmp_path / "elsewhere" / "images" / f"{digest}.erofs"
    image.chmod(0o644)
    image.write_bytes(bytes(image.stat().st_size))
    done = bare.cli("template", "push", env=env)
    assert done.returncode != 0 and "does not have that digest" in done.stderr
