"""Cells for an image without IPython: plain Python, with the last expression as the result."""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import awaiting, formats, libraries, results, tracebacks

_CELL_PREFIX = "<cell-"
_RICH_FORMS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_json_": "application/json",
}
_NO_MAGICS = "magics and !commands need IPython: install it, or use the code-interpreter-v1 template"


class PlainShell:
    """Has the methods of shell.Shell that the kernel calls."""

    def __init__(self, publish: Callable[[Mapping[str, Any], bool], None]) -> None:
        self._publish = publish
        self._main = types.ModuleType("__main__")
        # Pickle finds a cell's classes and functions here.
        sys.modules["__main__"] = self._main
        vars(self._main).update(__builtins__=builtins, display=self._display, exit=sys.exit, quit=sys.exit)
        sys.path.append("")
        libraries.adapt(self._display, _CELL_PREFIX)

    def run_numbered(self, code: str, number: int) -> BaseException | None:
        name = f"{_CELL_PREFIX}{number}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        try:
            tree = _parse(code, name)
            last = tree.body[-1] if tree.body else None
            if isinstance(last, ast.Expr):
                tree.body.pop()
            self._evaluate(tree, name, "exec")
            if isinstance(last, ast.Expr):
                value = self._evaluate(ast.Expression(last.value), name, "eval")
                if value is not None and not code.rstrip().endswith(";"):
                    self._publish(_bundle(value), True)
        except BaseException as error:
            return error
        return None

    def rehearse(self, cells: Iterable[str], name: str) -> None:
        """Does nothing: there is little to load."""

    def describe(self, error: BaseException) -> str:
        tracebacks.hide_frames(error)
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        try:
            value = str(error)
        except Exception:
            value = "<exception str() failed>"
        return results.error(type(error).__name__, value, "".join(lines))

    def retire(self) -> None:
        libraries.restore()

    def _evaluate(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> object:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, vars(self._main))
        return awaiting.run(value) if code.co_flags & inspect.CO_COROUTINE else value

    def _display(self, *values: Any, raw: bool = False) -> None:
        for value in values:
            self._publish(value if raw else _bundle(value), False)


def _parse(code: str, name: str) -> ast.Module:
    try:
        tree: ast.Module = compile(code, name, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)  # type: ignore[assignment,unused-ignore]
    except SyntaxError as error:
        if (error.text or "").lstrip().startswith(("%", "!")):
            error.msg = _NO_MAGICS
        raise
    return tree


def _bundle(value: object) -> dict[str, Any]:
    bundle: dict[str, Any] = {"text/plain": repr(value)}
    for method, mime in _RICH_FORMS.items():
        if hasattr(type(value), method) and (form := getattr(value, method)()) is not None:
            # A form may come with metadata.
            bundle[mime] = form[0] if isinstance(form, tuple) else form
    formats.extend(bundle, value)
    return bundle
