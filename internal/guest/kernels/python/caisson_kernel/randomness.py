"""Gives each clone of a snapshot its own random numbers, unless the user chose a seed."""

import functools
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from . import imports

_seeded: set[str] = set()


def watch() -> None:
    """Starts noting calls that set a generator's state: the state itself does not tell who set it."""
    _watch_calls(random, "seed", "setstate")
    imports.when_imported("numpy.random", lambda module: _watch_calls(module, "seed", "set_state"))
    reseed()


def reseed() -> None:
    # A recording and its replays share a seed.
    seed = os.environ.get("CAISSON_SEED")
    entropy = random.Random(seed).randbytes(64) if seed else os.urandom(64)
    if "random" not in _seeded:
        random.seed(int.from_bytes(entropy[:32]))
        _seeded.discard("random")
    generator = sys.modules.get("numpy.random")
    if generator is not None and "numpy.random" not in _seeded:
        generator.seed(memoryview(entropy)[32:].cast("I").tolist())
        _seeded.discard("numpy.random")


def _watch_calls(module: Any, *names: str) -> None:
    for name in names:
        setattr(module, name, _noting(module.__name__, name, getattr(module, name)))


def _noting(generator: str, name: str, function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function)
    def wrapper(*args: object, **kwargs: object) -> object:
        result = function(*args, **kwargs)
        # seed() and seed(None) ask for entropy, which undoes an earlier choice.
        if next(iter((*args, *kwargs.values())), None) is None:
            _seeded.discard(generator)
        else:
            _seeded.add(generator)
        return result

    # Pickle finds a function by these two names.
    wrapper.__module__, wrapper.__qualname__ = generator, name
    return wrapper
