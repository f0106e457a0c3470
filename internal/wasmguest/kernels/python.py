"""Runs cells in a WASI build of CPython, which has no threads or signals. kernel.go has the protocol."""

import ast
import contextlib
import io
import json
import linecache
import os
import sys
import types
from typing import Any

CHANNEL = os.open("/dev/caisson", os.O_RDWR)
# It is held during a cell, so that one which runs out of memory can be reported.
BALLAST = 1 << 20
RICH_FORMATS = ("html", "markdown", "svg", "latex")


def emit(kind: str, body: dict[str, Any]) -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream and not stream.closed:
            stream.flush()
    os.write(CHANNEL, f"{kind} {json.dumps(body)}\n".encode())


def result_of(value: object) -> dict[str, Any]:
    result: dict[str, Any] = {"is_main_result": True, "text": repr(value)}
    for name in RICH_FORMATS:
        method = getattr(type(value), f"_repr_{name}_", None)
        if method and isinstance(shown := method(value), str):
            result[name] = shown
    if isinstance(value, dict | list):
        with contextlib.suppress(TypeError, ValueError):  # the text says what it is
            result["json"] = json.loads(json.dumps(value, allow_nan=False))
    return result


def run(code: str, name: str, variables: dict[str, Any]) -> None:
    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    tree = compile(code, name, "exec", ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, name, "exec"), variables)
    if isinstance(last, ast.Expr):
        value = eval(compile(ast.Expression(last.value), name, "eval"), variables)
        if value is not None:
            emit("result", result_of(value))


def report(error: BaseException) -> None:
    import traceback  # it takes longer than the rest of the start

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    emit("error", {"name": type(error).__name__, "value": str(error), "traceback": "".join(lines)})


def serve() -> None:
    os.chdir(os.environ["PWD"])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    main = types.ModuleType("__main__")
    sys.modules["caisson_kernel"], sys.modules["__main__"] = sys.modules["__main__"], main
    for line in os.fdopen(CHANNEL, "rb", closefd=False):
        request = json.loads(line)
        added = request["env"] or {}
        hidden = {name: os.environ[name] for name in added if name in os.environ}
        ballast = bytearray()
        try:
            ballast = bytearray(BALLAST)
            os.environ.update(added)
            run(request["code"], f"<cell-{request['count']}>", vars(main))
        except BaseException as error:
            ballast.clear()
            report(error)
        for name in added:
            os.environ.pop(name, None)
        os.environ.update(hidden)
        emit("done", {})


serve()
