"""Calls into a sandbox as bare HTTP, since the SDK would take more of the CPU than the server."""

import base64
import json
import struct


def headers_of(sandbox):
    return {"E2b-Sandbox-Id": sandbox["sandboxID"], "X-Access-Token": sandbox["envdAccessToken"]}


def create(server, template="base", profile="standard", **fields):
    body = {"templateID": template, "timeout": 3600, "metadata": {"caisson.profile": profile}} | fields
    return server.http("POST", "/v2/sandboxes", json=body).raise_for_status().json()


def kill(server, sandbox):
    server.http("DELETE", f"/sandboxes/{sandbox['sandboxID']}").raise_for_status()


def start_request(sandbox, script):
    """Returns the headers and the body that start a command."""
    message = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-c", script]}}).encode()
    headers = headers_of(sandbox) | {"Content-Type": "application/connect+json"}
    return headers, struct.pack(">BI", 0, len(message)) + message


class CutShort(Exception):
    """A command's stream has no end of the command."""


def run(server, sandbox, script, **request):
    """Returns what a command printed."""
    headers, body = start_request(sandbox, script)
    answer = server.http("POST", "/process.Process/Start", headers=headers, content=body, **request)
    stream, at, output = answer.raise_for_status().content, 0, []
    while at < len(stream):
        (size,) = struct.unpack_from(">I", stream, at + 1)
        event = json.loads(stream[at + 5 : at + 5 + size]).get("event", {})
        if "end" in event:
            return b"".join(output).decode()
        output.append(base64.b64decode(event.get("data", {}).get("stdout", "")))
        at += 5 + size
    raise CutShort(stream[-300:])


def write(server, sandbox, path, content):
    return server.http("POST", "/files", params={"path": path}, headers=headers_of(sandbox), content=content)
