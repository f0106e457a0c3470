"""Runs cells that use top-level await, on one event loop that outlives them."""

# IPython is only partly annotated.
# mypy: allow-untyped-calls

from collections.abc import Coroutine
from typing import Any

from IPython.core.async_helpers import get_asyncio_loop


def run(cell: Coroutine[Any, Any, object]) -> object:
    loop = get_asyncio_loop()
    task = loop.create_task(cell)
    while True:
        try:
            return loop.run_until_complete(task)
        except KeyboardInterrupt:
            if task.done():
                raise
            # The signal landed in the loop and not in the cell. Left alone, the cell would
            # carry on during the next one that awaits.
            task.cancel()
