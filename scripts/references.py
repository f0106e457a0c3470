#!/usr/bin/env python3
"""Writes the references from the help of bin/caisson and from openapi.yaml: references.py [FOLDER]"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

REPOSITORY = Path(__file__).resolve().parents[1]
OPENAPI = "internal/api/admin/openapi.yaml"
METHODS = ("get", "head", "post", "put", "patch", "delete")

Node = dict[str, Any]


def prose(text: str) -> str:
    """Returns text as one line that Markdown shows as it is, also in a table."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()))
    parts[::2] = [re.sub(r"([\\*<\[]|\b_|_\b)", r"\\\1", part) for part in parts[::2]]
    return "".join(parts).replace("|", r"\|")


def code(text: str) -> str:
    return "`" + text.replace("|", r"\|") + "`"


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [head, ["---"] * len(head), *rows])


def help_of(words: list[str]) -> dict[str, str]:
    """Returns the sections of a command's help, by their headings."""
    program = REPOSITORY / "bin" / "caisson"
    # A flag's default may come from a variable.
    text = subprocess.check_output([program, *words, "--help"], env={"HOME": "/"}, text=True)
    parts = re.split(r"^(Usage|Aliases|Examples|Available Commands|Flags|Global Flags):\n", text, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def flags_of(sections: dict[str, str]) -> list[list[str]]:
    flags = re.findall(r"^ +((?:-\w, )?--\S+(?: \S+)*?)  +(.*(?:\n {10,}.*)*)", sections["Flags"], re.M)
    return [[code(flag), prose(meaning)] for flag, meaning in flags if flag != "-h, --help"]


def commands_in(sections: dict[str, str]) -> list[tuple[str, str]]:
    listed = re.findall(r"^  (\S+) +(.*)", sections.get("Available Commands", ""), re.M)
    return [(name, summary) for name, summary in listed if name != "help"]


def describe_command(words: list[str], summary: str) -> Iterator[str]:
    sections = help_of(words)
    usage = sections["Usage"].splitlines()[0].strip().removesuffix(" [flags]")
    below = commands_in(sections)
    if len(words) == 1:
        yield f"## {words[0]}"
    if words == ["completion"]:
        usage, below = "caisson completion {" + " | ".join(name for name, _ in below) + "}", []
    yield f"**`{usage.removesuffix(' [command]')}`**: {prose(summary)}"
    if flags := flags_of(sections):
        yield table(["Flag", "Meaning"], flags)
    for name, its_summary in below:
        yield from describe_command([*words, name], its_summary)


def cli_reference() -> Iterator[str]:
    sections = help_of([])
    commands = commands_in(sections)
    yield "# Command reference"
    yield "`make docs` writes this page from each command's `--help`. See also [Command line](../cli.md)."
    yield ", ".join(f"[{name}](#{name})" for name, _ in commands)
    yield table(["Flag of `caisson`", "Meaning"], flags_of(sections))
    for name, summary in commands:
        yield from describe_command([name], summary)


def type_of(schema: Node) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    for key, word in ("allOf", " with "), ("oneOf", " or "), ("anyOf", " or "):
        if key in schema and "properties" not in schema:
            return word.join(map(type_of, schema[key]))
    if "enum" in schema or "const" in schema:
        return " or ".join(code(str(value) or '""') for value in schema.get("enum", [schema.get("const")]))
    if "items" in schema:
        return f"list of {type_of(schema['items'])}"
    if "properties" in schema:
        return "{" + ", ".join(field_name(schema, name) for name in schema["properties"]) + "}"
    if isinstance(schema.get("additionalProperties"), dict):
        return f"map of {type_of(schema['additionalProperties'])}"
    kind: str | list[str] = schema.get("format") or schema.get("type") or "any"
    return kind if isinstance(kind, str) else " or ".join(kind)


def field_name(schema: Node, name: str) -> str:
    return code(name if name in schema.get("required", []) else f"{name}?")


def body_of(message: Node) -> str:
    return " or ".join(
        type_of(body.get("schema", {})) if media == "application/json" else code(media)
        for media, body in message.get("content", {}).items()
    )


def resolve(document: Node, node: Node) -> Node:
    if "$ref" not in node:
        return node
    found = document
    for name in node["$ref"].split("/")[1:]:
        found = found[name]
    return found


def describe_route(document: Node, path: str, method: str) -> list[str]:
    shared = document["paths"][path]
    operation = shared[method]
    parameters = [
        resolve(document, p) for p in shared.get("parameters", []) + operation.get("parameters", [])
    ]
    takes = [
        code(f"?{p['name']}" if p["in"] == "query" else p["name"]) for p in parameters if p["in"] != "path"
    ]
    takes.append(body_of(resolve(document, operation.get("requestBody", {}))))
    gives = [
        f"{status} {body_of(resolve(document, response))}".strip()
        for status, response in operation["responses"].items()
        if str(status)[0] in "123"
    ]
    summary = prose(operation["summary"]) + (" (no key)" if operation.get("security") == [] else "")
    return [code(f"{method.upper()} {path}"), summary, " ".join(takes).strip(), "; ".join(gives)]


def describe_schema(name: str, schema: Node) -> Iterator[str]:
    yield f"### {name}"
    if "description" in schema:
        yield prose(schema["description"])
    if "properties" not in schema:
        yield type_of(schema)
        return
    rows = [
        [field_name(schema, field), type_of(about), prose(about.get("description", ""))]
        for field, about in schema["properties"].items()
    ]
    yield table(["Field", "Type", "Note"], rows)


def api_reference() -> Iterator[str]:
    document = yaml.safe_load((REPOSITORY / OPENAPI).read_text())
    yield "# API reference"
    yield (
        f"`make docs` writes this page from [`openapi.yaml`](../../{OPENAPI}), which has more detail.\n"
        "These are Caisson's own routes. Sandboxes are made and used through [E2B's](../e2b.md).\n"
        "Send a [key](../server.md#keys) in `X-API-Key`. Bodies are JSON unless another type is named,\n"
        "and a field that ends in `?` may be absent. A failure's body has "
        + body_of(document["components"]["responses"]["Error"])
        + "."
    )
    yield "## Routes"
    routes = [
        (path, method) for path, item in document["paths"].items() for method in item if method in METHODS
    ]
    yield table(["Route", "Does", "Takes", "Gives"], [describe_route(document, *route) for route in routes])
    yield "## Schemas"
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield from describe_schema(name, schema)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else REPOSITORY / "docs" / "reference"
    for page, paragraphs in {"cli.md": cli_reference(), "api.md": api_reference()}.items():
        (folder / page).write_text("\n\n".join(paragraphs) + "\n")
