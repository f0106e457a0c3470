"""Volumes on a server of the tests' own."""

import contextlib
import uuid

import pytest
from e2b import Volume


class Volumes:
    """Makes volumes on a server, and sandboxes that mount them."""

    def __init__(self, server, stack):
        self.server, self.stack = server, stack
        self.options = {"api_url": server.url, "api_key": server.agent_key}

    def create(self, **quota):
        request = {"name": f"v-{uuid.uuid4().hex}", "quota": quota}
        made = self.server.http("POST", "/caisson/v1/volumes", json=request).raise_for_status()
        return Volume.connect(made.json()["volumeID"], **self.options)

    def mount(self, mounts, **options):
        mounts = mounts if isinstance(mounts, dict) else {"/data": mounts}
        sandbox = self.server.create(template="base", volume_mounts=mounts, **options)
        self.stack.callback(sandbox.kill)
        return sandbox

    def set(self, volume, **settings):
        self.server.admin("PATCH", f"/caisson/v1/volumes/{volume.name}", json=settings).raise_for_status()

    def used(self, volume):
        return self.server.http("GET", f"/caisson/v1/volumes/{volume.name}").json()["used"]

    def call(self, volume, method, kind, path, token=None, content=None, **query):
        return self.server.http(
            method,
            f"/volumecontent/{volume.volume_id}/{kind}",
            key="",
            headers={"Authorization": f"Bearer {token or volume.token}"},
            params={"path": path} | query,
            content=content,
        )


@contextlib.contextmanager
def volumes_on(server):
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        patch.setenv("E2B_VOLUME_API_URL", server.url)
        yield Volumes(server, stack)
