"""The built templates of whoever runs the tests, for a Caisson with another cache."""

import os
import shutil

from harness.host import cache_dir


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def copy_templates(cache):
    for folder, pattern in ("templates", "*.json"), ("images", "*.erofs"):
        (cache / folder).mkdir(parents=True)
        for source in (cache_dir() / folder).glob(pattern):
            link_or_copy(source, cache / folder / source.name)
