"""The formats that E2B adds to IPython's: `json` for containers, `data` for tables, `chart` for figures."""

import contextlib
import sys
from typing import Any

from . import charts, figures, results, strict_json

# Beyond this many values a format is unlikely to fit in a result, and building it could exhaust memory.
_MAX_VALUES = 2_000_000


def extend(bundle: dict[str, Any], value: Any) -> None:
    """Adds to `bundle` the further formats that `value` has."""
    if isinstance(value, (list, dict)):
        if "application/json" not in bundle and _fits("json", len(value)):
            with contextlib.suppress(TypeError, RecursionError):
                bundle["application/json"] = strict_json.plain(value, lenient=False)
    elif _is_instance(value, "pandas", "DataFrame"):
        if _fits("data", value.size):
            bundle[results.DATA] = _columns(value)
    elif _is_instance(value, "matplotlib.figure", "Figure"):
        _add_figure(bundle, value)


def _is_instance(value: object, module: str, name: str) -> bool:
    """Tests the type without importing its library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _fits(field: str, count: int) -> bool:
    if count > _MAX_VALUES:
        results.note_dropped(field, f"it has {count:,} values, and the limit is {_MAX_VALUES:,}")
    return count <= _MAX_VALUES


def _columns(frame: Any) -> dict[str, list[object]]:
    columns: dict[str, list[object]] = {}
    for label, column in frame.items():
        name = base = strict_json.key_text(label)
        # Repeated names are numbered the way read_csv numbers them.
        repeat = 0
        while name in columns:
            repeat += 1
            name = f"{base}.{repeat}"
        columns[name] = column.tolist()
    return columns


def _add_figure(bundle: dict[str, Any], figure: Any) -> None:
    if "image/png" not in bundle:
        bundle["image/png"] = figures.png(figure)
    try:
        chart = charts.describe(figure)
    except Exception as error:
        # Figures can hold anything, and the picture is worth having without its data.
        results.note_dropped("chart", str(error))
    else:
        if chart is not None:
            bundle[results.CHART] = chart
    figures.mark_shown(figure)
