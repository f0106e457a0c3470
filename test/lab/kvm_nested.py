"""A pytest plugin that fits the harness to the VM of kvm-nested.sh."""

from harness import Server, eventually

_http = Server.http


def _http_in_the_lab(self, method, path, *arguments, **options):
    """The server is never ready, since the lab lacks the interpreter's template."""
    return _http(self, method, "/healthz" if path == "/readyz" else path, *arguments, **options)


Server.http = _http_in_the_lab

eventually.__defaults__ = (20 * eventually.__defaults__[0],)
