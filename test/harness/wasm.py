"""WASI programs for tests: one built by Go, and tiny ones that are assembled here."""

import os
import subprocess

from harness.cli import REPOSITORY


def build_tool(folder):
    target = folder / "tool.wasm"
    build = ["go", "build", "-buildvcs=false", "-o", target, "./test/wasm/testdata/tool"]
    subprocess.run(build, cwd=REPOSITORY, env=os.environ | {"GOOS": "wasip1", "GOARCH": "wasm"}, check=True)
    return target


def number(value):
    """Encodes one that is not negative, in a way that is right whether or not it is read as signed."""
    return bytes([value]) if value < 64 else bytes([value & 127 | 128]) + number(value >> 7)


def sized(body):
    return number(len(body)) + body


def module(start, other=b"", pages=1):
    """Function 0 is poll_oneoff, 1 is _start, and 2 is other, which takes an i32."""
    sections = {
        1: b"\x03\x60\x04\x7f\x7f\x7f\x7f\x01\x7f\x60\x00\x00\x60\x01\x7f\x00",
        2: b"\x01" + sized(b"wasi_snapshot_preview1") + sized(b"poll_oneoff") + b"\x00\x00",
        3: b"\x02\x01\x02",
        5: b"\x01\x00" + number(pages),
        7: b"\x02" + sized(b"_start") + b"\x00\x01" + sized(b"memory") + b"\x02\x00",
        10: b"\x02" + b"".join(sized(b"\x00" + body + b"\x0b") for body in (start, other)),
    }
    return b"\0asm\1\0\0\0" + b"".join(bytes([kind]) + sized(body) for kind, body in sections.items())


TRAP = module(b"\x00")
LOOP = module(b"\x03\x40\x0c\x00\x0b")
# other(60), where other(n) calls other(n - 1) twice: no loop, and no deep stack.
RECURSION = module(b"\x41\x3c\x10\x02", b"\x20\x00\x04\x40" + b"\x20\x00\x41\x01\x6b\x10\x02" * 2 + b"\x0b")
# It stores an hour as the timeout of a subscription at address 0, and polls.
SLEEP = module(
    b"\x41\x18\x42" + number(3600 * 10**9) + b"\x37\x03\x00" + b"\x41\x00\x41\x30\x41\x01\x41\x00\x10\x00\x1a"
)
