"""An MCP server over stdio with no SDK, so that it starts at once and can say what no SDK would."""

import itertools
import json
import queue
import sys
import threading

TOOLS, HANDLERS, METHODS = {}, {}, {}
ABOUT = {
    "capabilities": {
        "tools": {},
        "prompts": {},
        "resources": {"subscribe": True},
        "logging": {},
        "completions": {},
    },
    "serverInfo": {"name": "tiny", "version": "1"},
}
# The client's initialize, and the IDs of the calls that it has cancelled.
client, cancelled = {}, queue.Queue()
_writing, _ids, _answers = threading.Lock(), itertools.count(), {}


class Refusal(Exception):
    pass


def send(**message):
    with _writing:
        print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def notify(method, **params):
    send(method=f"notifications/{method}", params=params)


def ask(method, **params):
    """Returns the client's whole response."""
    number = f"ask-{next(_ids)}"
    _answers[number] = queue.Queue()
    send(id=number, method=method, params=params)
    return _answers[number].get()


def text(words):
    return {"type": "text", "text": words if isinstance(words, str) else json.dumps(words)}


def tool(handler=None, name=None, description="A tool for tests.", **definition):
    """A handler takes the call's params, and returns its content's text, or {"result": the result}."""
    if handler is None:
        return lambda handler: tool(handler, name, description, **definition)
    name = name or handler.__name__
    TOOLS[name] = {"name": name, "description": description, "inputSchema": {"type": "object"}} | definition
    HANDLERS[name] = handler
    return handler


def method(name):
    return lambda handler: METHODS.setdefault(name, handler)


@method("initialize")
def _initialize(params):
    client.update(params)
    return ABOUT | {"protocolVersion": params["protocolVersion"]}


@method("tools/list")
def _list(params):
    """Has pages of five."""
    tools, start = list(TOOLS.values()), int(params.get("cursor", 0))
    return {"tools": tools[start : start + 5]} | (
        {"nextCursor": str(start + 5)} if tools[start + 5 :] else {}
    )


@method("tools/call")
def _call(params):
    answer = HANDLERS[params["name"]](params)
    return (
        answer["result"]
        if isinstance(answer, dict) and answer.keys() == {"result"}
        else {"content": [text(answer)]}
    )


def _answer(request):
    try:
        handler = METHODS.get(request["method"], lambda _: {})
        send(id=request["id"], result=handler(request.get("params", {})))
    except Refusal as refusal:
        send(
            id=request["id"], error={"code": -32602, "message": str(refusal), "data": {"said": str(refusal)}}
        )


def serve():
    for line in sys.stdin:
        message = json.loads(line)
        if "method" not in message:
            _answers[message["id"]].put(message)
        elif "id" in message:
            threading.Thread(target=_answer, args=[message], daemon=True).start()
        elif message["method"] == "notifications/cancelled":
            cancelled.put(message["params"]["requestId"])
