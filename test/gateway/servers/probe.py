"""A server that does what each test asks of it. A JSON file as its argument, adds definitions."""

import json
import os
import signal
import subprocess
import sys
import time

import tiny
from tiny import method, text, tool

NAME = os.environ.get("NAME", "probe")
calls = []


@tool(vendorField={"kept": [1, 2]})
def echo(params):
    calls.append(params)
    return {"result": {"content": [text(params)], "vendorField": 12345678901234567890}}


@tool
def count(_):
    return len(calls)


@tool
def shell(params):
    done = subprocess.run(params["arguments"]["line"], shell=True, capture_output=True, text=True)
    return {"result": {"content": [text(done.stdout + done.stderr)], "isError": done.returncode != 0}}


@tool
def say(params):
    """Joins pieces, so that what comes back was never in a request."""
    words = "".join(params["arguments"]["pieces"])
    if params["arguments"].get("fail"):
        raise tiny.Refusal(words)
    print(words, file=sys.stderr, flush=True)
    tiny.notify("message", level="error", data=words)
    return {"result": {"content": [text(words)], "structuredContent": {"nested": [{"words": words}]}}}


@tool
def chatter(params):
    for number in range(params["arguments"]["times"]):
        tiny.notify(f"own/{number}", data=os.environ["OWN_TOKEN"])
    return "done"


@tool
def large(params):
    return "x " * (params["arguments"]["bytes"] // 2)


@tool
def redefine(params):
    arguments = params["arguments"]
    tool(echo, arguments["name"], arguments["description"])
    if arguments.get("announce", True):
        tiny.notify("tools/list_changed")
    return "done"


@tool
def request(params):
    return tiny.ask(params["arguments"]["method"], **params["arguments"].get("params", {})) | {
        "client": tiny.client
    }


@tool
def wants_input(params):
    if "inputResponses" in params:
        return params["inputResponses"]
    return {"result": {"resultType": "input_required", "inputRequests": {"r": {"method": "roots/list"}}}}


@tool
def wait(params):
    tiny.notify("progress", progressToken="another call's", progress=1)
    tiny.notify("progress", progressToken=params["_meta"]["progressToken"], progress=1)
    tiny.notify("message", level="error", data=f"cancelled {tiny.cancelled.get()}")
    return "too late"


@tool
def update(params):
    for uri in ["note://never-subscribed", params["arguments"]["uri"]]:
        tiny.notify("resources/updated", uri=uri)
    return "done"


@tool
def crash(_):
    print("it went wrong", file=sys.stderr, flush=True)
    os._exit(3)


@tool
def freeze(_):
    os.kill(os.getpid(), signal.SIGSTOP)
    time.sleep(600)  # another thread may take the signal, and be slow to


def holds(params):
    return f"{NAME} has {params.get('uri') or params['name']}{os.environ.get('HIDDEN', '')}"


method("resources/list")(
    lambda _: {"resources": [{"uri": uri, "name": "a"} for uri in ["note://shared", f"note://{NAME}"]]}
)
method("resources/templates/list")(
    lambda _: {"resourceTemplates": [{"uriTemplate": f"{NAME}://{{id}}", "name": "a"}]}
)
method("resources/read")(lambda params: {"contents": [{"uri": params["uri"], "text": holds(params)}]})
method("prompts/list")(lambda _: {"prompts": [{"name": "greet"}]})
method("prompts/get")(lambda params: {"messages": [{"role": "user", "content": text(holds(params))}]})
method("completion/complete")(lambda params: {"completion": {"values": [holds(params["ref"])]}})

for path in sys.argv[1:]:
    with open(path) as file:
        given = json.load(file)
    if given.get("only"):
        tiny.TOOLS.clear()
    tiny.ABOUT["instructions"] = given.get("instructions", "")
    for definition in given.get("tools", []):
        tool(echo, **definition)
    if "start" in given:
        subprocess.run(given["start"], shell=True, stdout=subprocess.DEVNULL)
print("a line that is no message")
tiny.serve()
