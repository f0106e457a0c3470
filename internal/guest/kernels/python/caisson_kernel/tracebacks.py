"""Takes the kernel's own frames out of tracebacks."""

from __future__ import annotations

import builtins
import os
from typing import Any

KERNEL_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Python 3.11 brought it.
_GROUP: Any = getattr(builtins, "BaseExceptionGroup", ())


def hide_frames(error: BaseException, folders: tuple[str, ...] = (KERNEL_FOLDER,)) -> None:
    """Unlinks the frames of files under `folders`, from `error` and every exception chained to it."""
    pending: list[BaseException | None] = [error]
    seen = set()
    while pending:
        current = pending.pop()
        if current is None or id(current) in seen:
            continue
        seen.add(id(current))
        kept = []
        entry = current.__traceback__
        while entry is not None:
            if not entry.tb_frame.f_code.co_filename.startswith(folders):
                kept.append(entry)
            entry = entry.tb_next
        for earlier in reversed(kept):
            earlier.tb_next, entry = entry, earlier
        current.__traceback__ = entry
        pending += (current.__cause__, current.__context__)
        if isinstance(current, _GROUP):
            pending += current.exceptions
