"""The socket to the guest agent, and the SIGINT handling that keeps its lines whole."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import threading
from types import FrameType
from typing import Any

MAX_LINE = 16 << 20

_FD = 3
_READ_SIZE = 1 << 16
# A write of up to this size is never split by a signal.
_ATOMIC_WRITE = 4096


class Channel:
    """Reads requests and writes events. SIGINT raises only while `armed`, and never inside a write."""

    def __init__(self) -> None:
        self.armed = False
        self.interrupted = False
        self.closed = False
        self._deferred = False
        self._main_is_writing = False
        self._main = threading.get_ident()
        self._lock = threading.RLock()
        self._streams = (sys.stdout, sys.stderr)
        self._unread = bytearray()
        self._queued = b""
        self._handler = self._on_sigint
        os.set_inheritable(_FD, False)
        os.set_blocking(_FD, True)
        os.register_at_fork(after_in_child=self.close)
        self.claim_sigint()

    def claim_sigint(self) -> None:
        """Installs the handler, or takes it back from a cell that replaced it."""
        if signal.getsignal(signal.SIGINT) is not self._handler:
            signal.signal(signal.SIGINT, self._handler)

    def forget_interrupts(self) -> None:
        """Drops a SIGINT from before a cell, unless the agent has sent it for that cell."""
        if not self.interrupted:
            return
        self.interrupted = self._deferred = False
        # The agent writes its request before it signals, so one that was just dropped has its request here.
        while select.select([_FD], [], [], 0)[0] and (chunk := os.read(_FD, _READ_SIZE)):
            self._unread += chunk
        if b"\ninterrupt " in b"\n" + self._unread:
            self.interrupted = self._deferred = True

    def arm(self) -> None:
        """Lets SIGINT raise, starting with one that came since `forget_interrupts`."""
        self.armed = True
        self._raise_deferred()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            os.close(_FD)

    def receive(self) -> tuple[str, dict[str, Any]] | None:
        """Waits for the next request. None means that the agent has gone."""
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            chunk = os.read(_FD, _READ_SIZE)
            if not chunk:
                return None
            self._unread += chunk
        kind, _, body = self._unread[:end].decode(errors="replace").partition(" ")
        del self._unread[: end + 1]
        return kind, json.loads(body)

    def flush_output(self) -> None:
        for stream in (sys.stdout, sys.stderr, *self._streams):
            # A cell may have closed these, or replaced them with anything.
            with contextlib.suppress(Exception):
                stream.flush()

    def queue(self, kind: str, body: str) -> None:
        """Keeps an event for the next `send`. Each write wakes the agent, which then takes a CPU."""
        with self._lock:
            self._queued += f"{kind} {body}\n".encode()

    def send(self, kind: str, body: str = "{}") -> None:
        """Writes one event, after all the output that came before it. `body` is JSON text."""
        if self.closed:
            return
        self.flush_output()
        line = f"{kind} {body}\n".encode()
        on_main = threading.get_ident() == self._main
        with self._lock:
            self._main_is_writing = on_main
            try:
                line, self._queued = self._queued + line, b""
                _write(line)
            finally:
                self._main_is_writing = False
        if on_main:
            self._raise_deferred()

    def _on_sigint(self, _number: int, _frame: FrameType | None) -> None:
        self.interrupted = self._deferred = True
        if not self._main_is_writing:
            self._raise_deferred()

    def _raise_deferred(self) -> None:
        if self._deferred and self.armed:
            self._deferred = False
            raise KeyboardInterrupt


def _write(line: bytes) -> None:
    if len(line) <= _ATOMIC_WRITE:
        os.write(_FD, line)
        return
    # A cell's own handlers (an alarm that raises, say) must not cut the line either.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGALRM))
    try:
        rest = memoryview(line)
        while rest:
            rest = rest[os.write(_FD, rest) :]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
