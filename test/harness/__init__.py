"""What the end-to-end tests share: a server to start, the command line, and a view from the host."""

from harness.cli import CAISSON, REPOSITORY, CommandLine, environment
from harness.guest import cell, shell
from harness.host import Machine
from harness.server import Server
from harness.waiting import eventually

__all__ = [
    "CAISSON",
    "REPOSITORY",
    "CommandLine",
    "Machine",
    "Server",
    "cell",
    "environment",
    "eventually",
    "shell",
]
