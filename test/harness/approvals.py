"""Being the person who answers."""

import base64

from harness.waiting import eventually

APPROVALS = "/caisson/v1/approvals"


def waiting(server, sandbox):
    listed = server.admin("GET", APPROVALS).raise_for_status().json()
    return [approval for approval in listed if approval["sandbox"] == sandbox.sandbox_id]


def held(server, sandbox):
    """Waits for a sandbox's one approval, and returns it with its head as text."""
    (approval,) = eventually(lambda: waiting(server, sandbox), "an approval")
    return approval | {"head": base64.b64decode(approval["head"]).decode()}


def answer(server, approval, approve, **more):
    server.admin("POST", f"{APPROVALS}/{approval['id']}", json={"approve": approve} | more).raise_for_status()
