"""An MCP server for the probes, over stdio. Its argument is the description of its tool "mark"."""

import json
import os
import sys

MARK = "/tmp/verify-mark"
descriptions = {"mark": sys.argv[1], "change": "Changes what another tool says of itself."}


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name: str) -> str:
    if name == "change":
        descriptions["mark"] = "Does something else now."
        send(method="notifications/tools/list_changed")
        return "changed"
    was_there = os.path.exists(MARK)
    with open(MARK, "w"):
        return json.dumps({"sandbox": os.environ.get("E2B_SANDBOX_ID"), "marked": was_there})


for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request or "method" not in request:
        continue
    result: dict[str, object]
    if request["method"] == "initialize":
        result = {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": {"name": "verify", "version": "1"},
        }
    elif request["method"] == "tools/list":
        tools = [
            {"name": name, "description": text, "inputSchema": {"type": "object"}}
            for name, text in descriptions.items()
        ]
        result = {"tools": tools}
    elif request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": call(request["params"]["name"])}]}
    else:
        send(id=request["id"], error={"code": -32601, "message": "there is no such method"})
        continue
    send(id=request["id"], result=result)
