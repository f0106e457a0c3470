"""Waiting for a condition, with a limit that a loaded machine does not reach."""

import time

PATIENCE = 30


def eventually(check, what, patience=PATIENCE):
    """Returns the first true value of check()."""
    deadline = time.monotonic() + patience
    while not (value := check()):
        assert time.monotonic() < deadline, f"waited {patience} s for {what}"
        time.sleep(0.02)
    return value
