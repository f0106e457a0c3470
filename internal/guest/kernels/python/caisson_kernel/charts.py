"""Reads the data back out of a drawn matplotlib figure, in the shapes that the E2B SDKs parse.

Nothing here imports matplotlib at load time: a figure can only exist once a cell has.
"""

from __future__ import annotations

from typing import Any

from . import chart_axes

Chart = dict[str, Any]

_MAX_POINTS = 500_000


def describe(figure: Any) -> Chart | None:
    """Returns None for a figure without data."""
    panels = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    if not any(axes.has_data() for axes in panels):
        return None
    points = sum(len(line.get_xydata()) for axes in panels for line in axes.lines)
    points += sum(len(marks.get_offsets()) for axes in panels for marks in axes.collections)
    if points > _MAX_POINTS:
        raise ValueError(f"it has {points:,} points, and the limit is {_MAX_POINTS:,}")
    title = figure.get_suptitle() or None
    if len(panels) > 1:
        return {"type": "superchart", "title": title, "elements": [_panel(axes) for axes in panels]}
    chart = _panel(panels[0])
    chart["title"] = chart["title"] or title
    return chart


def note_boxes(axes: Any, statistics: Any, artists: dict[str, list[Any]]) -> None:
    """Keeps the numbers behind a box plot, which are drawn as nothing but loose lines."""
    fliers = artists["fliers"]
    for index, (numbers, median) in enumerate(zip(statistics, artists["medians"], strict=False)):
        whisker = artists["whiskers"][2 * index]
        outliers = numbers["fliers"] if index < len(fliers) else ()
        vars(axes).setdefault("caisson_boxes", []).append((numbers, outliers, median, whisker))


def _panel(axes: Any) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    if axes.name in ("rectilinear", "polar") and not axes.images:
        for read in (_boxes, _pie, _bars, _points):
            chart = read(axes)
            if chart is not None:
                return {"title": title, **chart}
    return {"type": "unknown", "title": title, "elements": []}


def _name(artist: Any, fallback: str) -> str:
    label = artist.get_label()
    # Matplotlib starts the labels that it makes up with an underscore.
    return str(label) if label and not label.startswith("_") else fallback


def _legend_name(axes: Any, colour: Any, fallback: str) -> str:
    """Finds a series in the legend by its colour, because seaborn labels only the legend's own artists."""
    from matplotlib.colors import to_rgb

    legend = axes.get_legend()
    if legend is None:
        return fallback
    for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=False):
        read = getattr(handle, "get_color", None) or getattr(handle, "get_facecolor", None)
        if read is not None and not hasattr(handle, "get_offsets") and to_rgb(read()) == to_rgb(colour):
            return str(text.get_text())
    return fallback


def _data_lines(axes: Any) -> list[Any]:
    """Leaves out reference lines such as axhline's, error bar caps and empty stand-ins for the legend."""
    caps = {id(cap) for group in axes.containers if hasattr(group, "has_yerr") for cap in group.lines[1]}
    return [
        line
        for line in axes.lines
        if len(line.get_xydata()) and line.get_transform() == axes.transData and id(line) not in caps
    ]


def _boxes(axes: Any) -> Chart | None:
    boxes = [box for box in getattr(axes, "caisson_boxes", ()) if box[2] in axes.lines]
    if not boxes:
        return None
    # The median line lies across the direction of the values.
    (_, y0), (_, y1) = boxes[0][2].get_xydata()
    horizontal = abs(y1 - y0) > 0
    categories = chart_axes.Categories(axes.yaxis if horizontal else axes.xaxis)
    elements = [
        {
            "label": categories.at(whisker.get_xydata()[0][1 if horizontal else 0]),
            "min": float(numbers["whislo"]),
            "first_quartile": float(numbers["q1"]),
            "median": float(numbers["med"]),
            "third_quartile": float(numbers["q3"]),
            "max": float(numbers["whishi"]),
            "outliers": [float(value) for value in outliers],
        }
        for numbers, outliers, _, whisker in boxes
    ]
    return {"type": "box_and_whisker", **chart_axes.labels(axes, swap=horizontal), "elements": elements}


def _pie(axes: Any) -> Chart | None:
    from matplotlib.patches import Wedge

    wedges = [patch for patch in axes.patches if isinstance(patch, Wedge)]
    if not wedges or axes.collections or _data_lines(axes):
        return None
    elements = [
        {
            "label": _name(wedge, "") or _legend_name(axes, wedge.get_facecolor(), ""),
            # Matplotlib works out the angles in single precision.
            "angle": round(abs(float(wedge.theta2) - float(wedge.theta1)), 4),
            "radius": float(wedge.r),
        }
        for wedge in wedges
    ]
    return {"type": "pie", "elements": elements}


def _bars(axes: Any) -> Chart | None:
    from matplotlib.container import BarContainer

    groups = [group for group in axes.containers if isinstance(group, BarContainer) and len(group)]
    if not groups:
        return None
    horizontal = groups[0].orientation == "horizontal"
    categories = chart_axes.Categories(axes.yaxis if horizontal else axes.xaxis)
    elements = []
    for number, group in enumerate(groups):
        name = _name(group, "") or _name(group[0], "")
        name = name or _legend_name(axes, group[0].get_facecolor(), f"Group {number}")
        for bar in group:
            x, y, width, height = bar.get_bbox().bounds
            # The bounds are differences, so only the bar's own size is exact.
            value = bar.get_width() if horizontal else bar.get_height()
            label = categories.at(y + height / 2 if horizontal else x + width / 2)
            elements.append({"label": label, "group": name, "value": float(value)})
    return {"type": "bar", **chart_axes.labels(axes, swap=horizontal), "elements": elements}


def _points(axes: Any) -> Chart | None:
    from matplotlib.collections import PathCollection

    lines = _data_lines(axes)
    marks: list[Any] = [item for item in axes.collections if isinstance(item, PathCollection)]
    if not lines and not marks:
        return None
    x, y = chart_axes.Scale(axes.xaxis), chart_axes.Scale(axes.yaxis)
    series = [(_name(item, f"Series {n}"), item.get_offsets()) for n, item in enumerate(marks)]
    for number, line in enumerate(lines):
        name = _name(line, "") or _legend_name(axes, line.get_color(), f"Line {number}")
        series.append((name, line.get_xydata()))
    elements = [
        {"label": name, "points": list(zip(x.values(pairs[:, 0]), y.values(pairs[:, 1]), strict=True))}
        for name, pairs in series
    ]
    return {
        "type": "scatter" if marks else "line",
        **chart_axes.labels(axes),
        **x.fields("x"),
        **y.fields("y"),
        "elements": elements,
    }
