"""Ends a script with the visible effects of Python's exit, but without taking every module apart."""

from __future__ import annotations

import _io
import atexit
import gc
import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

INTERRUPTED = -2

# What python3 exits with when it cannot flush its standard output.
_FLUSH_FAILED = 120


def join_threads() -> None:
    threading = sys.modules.get("threading")
    if hasattr(threading, "_shutdown"):
        try:
            sys.modules["threading"]._shutdown()
        except KeyboardInterrupt:
            leave(INTERRUPTED)


def leave(status: int) -> NoReturn:
    """Exits with `status`, or dies by SIGINT if that is INTERRUPTED."""
    atexit._run_exitfuncs()
    # The collector may close a file before the buffer on top of it, so buffers go first.
    _settle_files(close=False)
    sys.modules.pop("__main__", None)
    sys.modules.pop("__mp_main__", None)
    gc.collect()
    _settle_files(close=True)
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except Exception:
            status = status or _FLUSH_FAILED
    if status == INTERRUPTED:
        import signal

        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    if "ctypes" not in sys.modules:
        # No large library is loaded, so an ordinary exit is the cheapest way to flush C's buffers.
        sys.exit(status)
    sys.modules["ctypes"].CDLL(None).fflush(None)
    os._exit(status)


def _settle_files(*, close: bool) -> None:
    # This list leaves out what a warm kernel has frozen, so it stays short.
    files = [item for item in gc.get_objects() if issubclass(type(item), _io._IOBase)]
    for file in sorted(files, key=_depth):
        try:
            if not file.writable():
                continue
            file.flush()
            # Closing is what writes the trailer of a compressed file.
            if close and file.fileno() > 2:
                file.close()
        except Exception:
            continue


def _depth(file: object) -> int:
    """Orders the layers of a file from the outermost to the descriptor."""
    if isinstance(file, io.TextIOBase):
        return 0
    if isinstance(file, io.RawIOBase):
        return 3
    return 2 if isinstance(file, (io.BufferedWriter, io.BufferedRandom)) else 1
