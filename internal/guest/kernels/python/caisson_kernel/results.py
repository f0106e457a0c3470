"""Encodes MIME bundles and errors as the bodies of events: strict JSON, within the line limit."""

import base64
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from . import strict_json
from .channel import MAX_LINE

DATA = "application/vnd.caisson.data+json"
CHART = "application/vnd.caisson.chart+json"

_TEXT_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/javascript": "javascript",
}
_JSON_FIELDS = {"application/json": "json", DATA: "data", CHART: "chart"}
_FIELDS = _TEXT_FIELDS | _JSON_FIELDS

# Room for the kind, the braces and is_main_result.
_ENVELOPE = 256
# Three strings of this many characters fit in a line, even at twelve bytes a character.
_MAX_ERROR_TEXT = 400_000
_ANSI = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def result(bundle: Mapping[str, Any], is_main: bool) -> str:
    members = {}
    for mime, value in bundle.items():
        name = json.dumps(_FIELDS.get(mime, str(mime)))
        members[mime] = f"{name}:{_encode(mime, value)}"
    while sum(len(member) + 1 for member in members.values()) > MAX_LINE - _ENVELOPE:
        largest = max(members, key=lambda mime: len(members[mime]))
        size = len(members.pop(largest)) / (1 << 20)
        reason = f"it takes {size:.1f} MiB, and a whole result may take {MAX_LINE >> 20} MiB"
        note_dropped(_FIELDS.get(largest, largest), reason)
    fields = "".join(member + "," for mime, member in members.items() if mime in _FIELDS)
    extra = ",".join(member for mime, member in members.items() if mime not in _FIELDS)
    return f'{{{fields}"extra":{{{extra}}},"is_main_result":{"true" if is_main else "false"}}}'


def error(name: str, value: str, traceback: str) -> str:
    return json.dumps({"name": _tidy(name), "value": _tidy(value), "traceback": _tidy(traceback)})


def note_dropped(field: str, reason: str) -> None:
    print(f"The {field} format was left out of a result: {reason}.", file=sys.stderr)


def _encode(mime: str, value: object) -> str:
    if isinstance(value, bytes):
        textual = mime.startswith("text/") or mime == "image/svg+xml"
        value = value.decode(errors="replace") if textual else base64.b64encode(value).decode()
    if mime not in _TEXT_FIELDS:
        return strict_json.dumps(value)
    text = str(value)
    # E2B's clients expect the text of a string without the quotes of its repr.
    if mime == "text/plain" and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    return json.dumps(text)


def _tidy(text: str) -> str:
    if len(text) > _MAX_ERROR_TEXT:
        half = _MAX_ERROR_TEXT // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
    return _ANSI.sub("", text)
