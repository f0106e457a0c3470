"""Network namespaces with no route out, where addresses that count as public can be had safely."""

import contextlib
import ctypes
import os
import subprocess

CLONE_NEWNET = 0x40000000
OWN = "/proc/thread-self/ns/net"

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def _returning():
    with open(OWN) as home:
        try:
            yield
        finally:
            _check(_libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    """It has no name on the host, and ends with close() and the last thing that was made in it."""

    def __init__(self):
        with _returning():
            _check(_libc.unshare(CLONE_NEWNET))
            self._descriptor = os.open(OWN, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self.ip("link set lo up")

    def close(self):
        os.close(self._descriptor)

    @contextlib.contextmanager
    def entered(self):
        """Sockets, threads and processes that are made within it stay in the namespace."""
        with _returning():
            _check(_libc.setns(self._descriptor, CLONE_NEWNET))
            yield

    def ip(self, *commands):
        with self.entered():
            subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)
