"""Clients that go on calling through a fault, and a server that sandboxes go on calling."""

import http.server
import itertools
import os
import threading
import time

from harness import eventually

BEACON_PORT = 8099
BEACON_POLICY = f"""
version: 1
profiles:
  standard:
    egress:
      allow: [{{host: {os.getenv("CLUSTER_NODE")}, ports: [{BEACON_PORT}], private: true}}]
"""
BEAT = """
import time, urllib.request
while True:
    try:
        urllib.request.urlopen("%s", timeout=2).read()
    except OSError:
        pass
    time.sleep(0.3)
"""


class Traffic:
    """Repeats each step in a thread of its own, for the time of a with statement."""

    def __init__(self, *steps, rest=0.1):
        self.errors, self.longest = [], 0
        self._done, self._rest, self._stop = [0] * len(steps), rest, threading.Event()
        self._threads = [threading.Thread(target=self._repeat, args=each) for each in enumerate(steps)]

    def _repeat(self, index, step):
        while not self._stop.wait(self._rest):
            began = time.monotonic()
            try:
                step()
                self._done[index] += 1
            except Exception as error:
                self.errors.append(f"{time.strftime('%T')} {step.__name__}: {error!r:.300}")
            self.longest = max(self.longest, time.monotonic() - began)

    def await_progress(self):
        before = list(self._done)
        try:
            eventually(
                lambda: all(now > then + 1 for now, then in zip(self._done, before, strict=True)),
                "calls to succeed",
                120,
            )
        except AssertionError as stalled:
            raise AssertionError(f"{stalled}: {self.errors[:5]}") from None

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        try:
            self.await_progress()
        except BaseException:
            self._end()
            raise
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure and not self.errors:
                self.await_progress()
        finally:
            self._end()

    def _end(self):
        self._stop.set()
        for thread in self._threads:
            thread.join()
        print(f"{sum(self._done)} steps, {len(self.errors)} errors, the longest {self.longest:.1f} s")
        print(*self.errors[:10], sep="\n")


def counting(ledger, sandbox):
    """Returns a step that fails if an earlier one was lost or done twice."""
    numbers = itertools.count(1)

    def count():
        assert int(ledger.command(sandbox, "echo >>count; wc -l <count")) == next(numbers)

    return count


class Beacon(http.server.ThreadingHTTPServer):
    """Notes which worker each call of a sandbox comes from, whatever Caisson's records say."""

    def __init__(self):
        self.heard = heard = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                heard.append((self.path[1:], self.client_address[0], time.monotonic()))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_):
                pass

        super().__init__((os.environ["CLUSTER_NODE"], BEACON_PORT), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def follow(self, sandbox):
        url = f"http://{self.server_address[0]}:{BEACON_PORT}/{sandbox.sandbox_id}"
        sandbox.files.write("beat.py", BEAT % url)
        sandbox.commands.run("setsid python3 beat.py >/dev/null 2>&1 &")
        self.await_call(sandbox)

    def await_call(self, sandbox):
        now = time.monotonic()
        eventually(lambda: self.path_of(sandbox, since=now), "the sandbox to call")

    def path_of(self, sandbox, since=0):
        """Returns the addresses that it has called from, in order. Two copies at once would alternate."""
        sources = (
            source for name, source, when in list(self.heard) if name == sandbox.sandbox_id and when > since
        )
        return [source for source, _ in itertools.groupby(sources)]
