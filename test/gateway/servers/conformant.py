"""What the scenarios of @modelcontextprotocol/conformance expect a server to have."""

import json

import tiny
from tiny import method, text, tool

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


for name, result in {
    "test_simple_text": {"content": [text("Some text.")]},
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [{"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}]},
    "test_embedded_resource": {"content": [embedded("test://embedded-resource")]},
    "test_multiple_content_types": {"content": [text("Mixed."), IMAGE, embedded("test://mixed")]},
    "test_error_handling": {"content": [text("It failed.")], "isError": True},
}.items():
    tool(lambda _, result=result: {"result": result}, name)

tool(
    lambda _: "done",
    "json_schema_2020_12_tool",
    inputSchema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"type": "object"}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    },
)


@tool
def test_tool_with_logging(_):
    for step in ["started", "working", "done"]:
        tiny.notify("message", level="info", data=step)
    return tiny.ask("ping")


@tool
def test_tool_with_progress(params):
    for done in [0, 50, 100]:
        tiny.notify("progress", progressToken=params["_meta"]["progressToken"], progress=done, total=100)
    # The suite's client drops progress that comes in the same turn as the result.
    return tiny.ask(
        "elicitation/create", message="Done.", requestedSchema={"type": "object", "properties": {}}
    )


@tool
def test_sampling(params):
    message = {"role": "user", "content": text(params["arguments"]["prompt"])}
    return tiny.ask("sampling/createMessage", messages=[message], maxTokens=100)


def elicits(name, /, **properties):
    schema = {"type": "object", "properties": properties}
    tool(lambda _: tiny.ask("elicitation/create", message="Fill this in.", requestedSchema=schema), name)


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


OPTIONS = {"type": "string", "enum": ["option1", "option2", "option3"]}
elicits("test_elicitation", username={"type": "string"}, email={"type": "string"})
elicits(
    "test_elicitation_sep1034_defaults",
    name={"type": "string", "default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
elicits(
    "test_elicitation_sep1330_enums",
    untitledSingle=OPTIONS,
    titledSingle={"type": "string", "oneOf": titled("value1", "value2")},
    legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": OPTIONS},
    titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
)


@method("resources/read")
def read(params):
    uri = params["uri"]
    if uri == "test://static-binary":
        return {"contents": [{"uri": uri, "mimeType": "image/png", "blob": PNG}]}
    return {"contents": [{"uri": uri, "mimeType": "text/plain", "text": f"The text of {uri}"}]}


@method("prompts/get")
def prompt(params):
    content = {
        "test_prompt_with_embedded_resource": embedded("test://in-a-prompt"),
        "test_prompt_with_image": IMAGE,
    }
    return {"messages": [{"role": "user", "content": content.get(params["name"], text(json.dumps(params)))}]}


method("resources/list")(
    lambda _: {"resources": [{"uri": "test://static-text", "name": "a", "description": "A."}]}
)
method("prompts/list")(lambda _: {"prompts": [{"name": "test_simple_prompt", "description": "A prompt."}]})
method("completion/complete")(lambda _: {"completion": {"values": ["one"]}})
tiny.serve()
