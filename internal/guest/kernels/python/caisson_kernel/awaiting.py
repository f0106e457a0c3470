"""Runs cells that use top-level await, on one event loop that outlives them."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

# asyncio is slow to import, and most plain cells do not need it.
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_loop: AbstractEventLoop | None = None


def run(cell: Coroutine[Any, Any, object], get_loop: Callable[[], AbstractEventLoop] | None = None) -> object:
    import asyncio

    global _loop
    if get_loop is not None:
        _loop = get_loop()
    elif _loop is None or _loop.is_closed():
        _loop = asyncio.new_event_loop()
    task = _loop.create_task(cell)
    while True:
        try:
            return _loop.run_until_complete(task)
        except KeyboardInterrupt:
            if task.done():
                raise
            # The signal landed in the loop and not in the cell. Left alone, the cell would
            # carry on during the next one that awaits.
            task.cancel()


def has_pending_tasks() -> bool:
    if _loop is None or _loop.is_closed():
        return False
    import asyncio

    return bool(asyncio.all_tasks(_loop))
