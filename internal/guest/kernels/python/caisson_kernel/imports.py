"""Runs a callback once a module has been imported, so that no library is loaded just to adapt it."""

from __future__ import annotations

import sys

# Standalone scripts load this module, and should not pay for importing typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

_waiting: dict[str, Callable[[Any], None]] = {}


def when_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Calls `callback` with the module: now if it is loaded, else right after its first import."""
    if name in sys.modules:
        callback(sys.modules[name])
        return
    _waiting[name] = callback
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def forget(name: str) -> None:
    _waiting.pop(name, None)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                _watch(spec.loader)
                return spec
        return None


def _watch(loader: Any) -> None:
    if not hasattr(loader, "exec_module"):
        return
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        vars(loader).pop("exec_module", None)
        execute(module)
        callback = _waiting.pop(module.__name__, None)
        # A user's own file of that name lacks what the callback adapts, and is left alone.
        if callback is not None:
            try:
                callback(module)
            except AttributeError:
                return

    loader.exec_module = exec_module


_finder = _Finder()
