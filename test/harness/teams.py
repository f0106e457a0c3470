"""A team, as its own members reach it."""

from harness.waiting import eventually

TEAMS, KEYS = "/caisson/v1/teams", "/caisson/v1/keys"


class Team:
    """Calling it sends a request as its admin, or with another key. A with statement removes it."""

    def __init__(self, server, name, profiles=None, **quotas):
        self.server, self.name = server, name
        self.key = server.new_team(name, profiles=profiles, quotas=quotas)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.server.admin("DELETE", f"{TEAMS}/{self.name}?force=true").raise_for_status()

    def __call__(self, method, path, key=None, **request):
        return self.server.http(method, path, key=key or self.key, **request)

    def ok(self, method, path, **request):
        answer = self(method, path, **request)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def set(self, profiles=None, **quotas):
        changed = self.server.admin(
            "PATCH", f"{TEAMS}/{self.name}", json={"profiles": profiles, "quotas": quotas}
        )
        assert changed.is_success, changed.text

    def used(self):
        return self.ok("GET", f"{TEAMS}/{self.name}")["used"]

    def new_key(self, name="worker", **fields):
        return self.ok("POST", KEYS, json={"name": name, **fields})

    def try_create(self, key=None, **body):
        return self("POST", "/v2/sandboxes", key=key, json={"templateID": "base", **body})

    def create(self, key=None, **arguments):
        return self.server.create(**{"template": "base", "api_key": key or self.key} | arguments)

    def start_build(self, name, image, *commands, key=None):
        """Returns the build's path, and the answer to its start."""
        requested = self.ok("POST", "/v3/templates", key=key, json={"name": name})
        path = "/templates/{templateID}/builds/{buildID}".format(**requested)
        steps = [{"type": "RUN", "args": [command]} for command in commands]
        return path, self("POST", "/v2" + path, key=key, json={"fromImage": image, "steps": steps})

    def await_build(self, path):
        """Returns its last status."""

        def ended():
            status = self.ok("GET", path + "/status")
            return status["status"] in ("ready", "error") and status

        return eventually(ended, "the build", 200)

    def build(self, name, image, key=None):
        path, started = self.start_build(name, image, key=key)
        assert started.is_success, started.text
        status = self.await_build(path)
        assert status["status"] == "ready", status
        return status
