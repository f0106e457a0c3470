"""Turns Python, numpy and pandas values into JSON that every client can parse: NaN becomes null."""

import datetime
import json
import math
import sys
from typing import Any

_encoder = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def dumps(value: object) -> str:
    """Encodes anything. What has no JSON form is encoded as its str()."""
    try:
        # Most values are plain already, and the C encoder is many times faster than a walk.
        return _encoder.encode(value)
    except (TypeError, ValueError):
        return _encoder.encode(plain(value, lenient=True))


def plain(value: Any, *, lenient: bool) -> Any:
    """Copies `value` using JSON's types only. Unless lenient, raises TypeError where that fails."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [plain(item, lenient=lenient) for item in value]
    if isinstance(value, dict):
        return {key_text(key): plain(item, lenient=lenient) for key, item in value.items()}
    pandas = sys.modules.get("pandas")
    if pandas is not None and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, (numpy.generic, numpy.ndarray)):
        # tolist() gives bare integers for nanoseconds, and keeps long doubles as they are.
        narrow = {"M": "datetime64[us]", "f": "float64", "c": "complex128"}.get(value.dtype.kind)
        return plain((value.astype(narrow) if narrow else value).tolist(), lenient=lenient)
    if lenient:
        return str(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def key_text(key: object) -> str:
    if isinstance(key, str):
        return key
    if key is None or isinstance(key, bool):
        return json.dumps(key)
    return key.isoformat() if isinstance(key, (datetime.date, datetime.time)) else str(key)
