"""The machine's Chromium, which can reach only loopback."""

import contextlib
import os
import shutil

from playwright.sync_api import expect, sync_playwright

from harness.waiting import PATIENCE

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    """Leave it before a test runs asyncio: Playwright has a loop on this thread."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "the console's tests need chromium on PATH, or a browser's path in CHROMIUM"
    expect.set_options(timeout=PATIENCE * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser
