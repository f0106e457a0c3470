"""Gives each clone of a snapshot its own random numbers, unless the user chose a seed."""

import functools
import os
import random
import sys
from collections.abc import Callable
from typing import Any

from . import imports

_seeded: set[str] = set()
# The CAISSON_SEED that each generator has been given. Giving it again would restart its sequence.
_applied: dict[str, str] = {}


def watch() -> None:
    """Starts noting calls that set a generator's state: the state itself does not tell who set it."""
    _watch_calls(random, "seed", "setstate")
    imports.when_imported("numpy.random", _watch_numpy)
    reseed()


def reseed(*, restart: bool = False) -> None:
    if restart:
        _applied.clear()
    _reseed(random, lambda entropy: int.from_bytes(entropy[:32], "big"))
    _reseed_numpy(sys.modules.get("numpy.random"))


def _watch_numpy(module: Any) -> None:
    _watch_calls(module, "seed", "set_state")
    _reseed_numpy(module)


def _reseed_numpy(module: Any) -> None:
    _reseed(module, lambda entropy: memoryview(entropy)[32:].cast("I").tolist())


def _reseed(module: Any, convert: Callable[[bytes], object]) -> None:
    # A recording and its replays share a seed.
    seed = os.environ.get("CAISSON_SEED", "")
    if module is None or module.__name__ in _seeded or (seed and _applied.get(module.__name__) == seed):
        return
    module.seed(convert(random.Random(seed).randbytes(64) if seed else os.urandom(64)))
    _seeded.discard(module.__name__)
    _applied[module.__name__] = seed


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
