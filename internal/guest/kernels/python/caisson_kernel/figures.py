"""Decides when a matplotlib figure is shown. Cells and scripts each supply what showing means.

The hooks sit on the base figure manager and not in a backend of their own, so they still
work after the `matplotlib.use("Agg")` that much generated code starts with.
"""

from __future__ import annotations

import io
import sys

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_show: Callable[[Any], object] | None = None


def show_with(show: Callable[[Any], object]) -> None:
    """Sends shown figures to `show` from now on."""
    global _show
    if _show is None:
        imports.when_imported("matplotlib", _default_to_agg)
        imports.when_imported("matplotlib.figure", _adapt)
    _show = show


def png(figure: Any) -> bytes:
    buffer = io.BytesIO()
    figure.canvas.print_figure(buffer, format="png", bbox_inches="tight", dpi=figure.dpi)
    return buffer.getvalue()


def mark_shown(figure: Any) -> None:
    """Keeps `flush` from showing the figure again, until it changes."""
    figure.caisson_shown = True
    figure.stale = False


def flush(*, skip_saved: bool = False, close: bool = True) -> None:
    """Shows the open figures that have something new in them."""
    try:
        for figure in _open_figures():
            unchanged = getattr(figure, "caisson_shown", False) and not figure.stale
            if not unchanged and not (skip_saved and getattr(figure, "caisson_saved", False)):
                _show_one(figure)
    finally:
        if close:
            close_all()


def close_all() -> None:
    if _open_figures():
        sys.modules["matplotlib.pyplot"].close("all")


def _open_figures() -> list[Any]:
    registry = getattr(sys.modules.get("matplotlib._pylab_helpers"), "Gcf", None)
    if registry is None:
        return []
    return [manager.canvas.figure for _, manager in sorted(registry.figs.items())]


def _show_one(figure: Any) -> None:
    # The background is a figure's first child, and the only one of an empty figure.
    if _show is not None and len(figure.get_children()) > 1:
        _show(figure)
        mark_shown(figure)


def _default_to_agg(matplotlib: Any) -> None:
    # Otherwise pyplot looks for every GUI toolkit first.
    # get_backend() would too, before matplotlib 3.10.
    if not isinstance(dict.get(matplotlib.rcParams, "backend"), str):
        matplotlib.rcParams["backend"] = "agg"


def _adapt(module: Any) -> None:
    import functools

    def pyplot_show(_cls: object, *_args: object, block: bool | None = None) -> None:
        flush(close=block is not False)

    manager = sys.modules["matplotlib.backend_bases"].FigureManagerBase
    manager.pyplot_show = classmethod(pyplot_show)
    manager.show = lambda self: _show_one(self.canvas.figure)
    save = module.Figure.savefig

    @functools.wraps(save)
    def savefig(figure: Any, *args: object, **kwargs: object) -> None:
        save(figure, *args, **kwargs)
        figure.caisson_saved = True

    module.Figure.savefig = savefig
