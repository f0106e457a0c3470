"""Makes pandas, Pillow, plotly and matplotlib behave in cells as they do in E2B's notebooks."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from . import charts, figures, imports

_undo: list[Callable[[], object]] = []


def adapt(display: Callable[..., object], cell_prefix: str) -> None:
    """Adapts each library when it is imported. `cell_prefix` starts the file name of every cell."""
    figures.show_with(display)
    adapters: dict[str, Callable[[Any], None]] = {
        "pandas": _pandas,
        "PIL.Image": lambda module: _pillow(module.Image, display, cell_prefix),
        "plotly.io._renderers": lambda module: _plotly(module, display),
        "matplotlib.axes": lambda module: _axes(module.Axes),
        "matplotlib.pyplot": _accept_boxplot_labels,
    }
    for name, adapter in adapters.items():
        _undo.append(functools.partial(imports.forget, name))
        imports.when_imported(name, adapter)


def restore() -> None:
    """Puts the libraries back as a plain script would find them."""
    while _undo:
        _undo.pop()()


def _replace(owner: object, name: str, function: Callable[..., object]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(function))
    _undo.append(lambda: setattr(owner, name, original))


def _pandas(pandas: Any) -> None:
    # pandas takes this shell for a terminal, and would cut tables to 80 characters.
    pandas.set_option("display.max_columns", 20)
    _undo.append(lambda: pandas.reset_option("display.max_columns"))


def _pillow(image_type: Any, display: Callable[..., object], cell_prefix: str) -> None:
    original = image_type.save

    def save(image: object, fp: object, *args: object, **kwargs: object) -> None:
        original(image, fp, *args, **kwargs)
        caller = sys._getframe(1).f_code.co_filename
        # Libraries save through Pillow too: matplotlib's savefig would show its figure twice.
        if isinstance(fp, (str, os.PathLike)) and caller.startswith(cell_prefix):
            display(image)

    def show(image: object, *_args: object, **_kwargs: object) -> None:
        display(image)

    _replace(image_type, "save", save)
    _replace(image_type, "show", show)


def _plotly(module: Any, display: Callable[..., object]) -> None:
    """Replaces the default renderer, which needs nbformat and sends all of plotly.js as a result."""

    def render(_self: object, figure: dict[str, Any]) -> None:
        import json

        plotly_io = sys.modules["plotly.io"]
        bundle = {
            "text/plain": f"<plotly Figure with {len(figure.get('data', ()))} trace(s)>",
            "text/html": plotly_io.to_html(figure, include_plotlyjs="cdn", full_html=False, validate=False),
            "application/vnd.plotly.v1+json": json.loads(plotly_io.to_json(figure, validate=False)),
        }
        display(bundle, raw=True)

    module.renderers["caisson"] = type("Renderer", (module.ExternalRenderer,), {"render": render})()
    if not os.environ.get("PLOTLY_RENDERER"):
        module.renderers.default = "caisson"


def _axes(axes_type: Any) -> None:
    original = axes_type.bxp

    def bxp(axes: object, bxpstats: Any, *args: object, **kwargs: object) -> object:
        artists = original(axes, bxpstats, *args, **kwargs)
        charts.note_boxes(axes, bxpstats, artists)
        return artists

    _replace(axes_type, "bxp", bxp)
    _accept_boxplot_labels(axes_type)


def _accept_boxplot_labels(owner: Any) -> None:
    """Keeps boxplot(labels=...) working: matplotlib 3.11 dropped it, and code written for E2B uses it."""
    original = owner.boxplot

    def boxplot(*args: object, **kwargs: object) -> object:
        if "labels" in kwargs and "tick_labels" not in kwargs:
            kwargs["tick_labels"] = kwargs.pop("labels")
        return original(*args, **kwargs)

    _replace(owner, "boxplot", boxplot)
