"""Reads an axis of a chart: its label, unit, scale and ticks, and what its coordinates stand for."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

_UNIT = re.compile(r"\s\(([^)]+)\)|\[([^\]]+)\]")


def labels(axes: Any, *, swap: bool = False) -> dict[str, str | None]:
    """Returns the labels and units. `swap` is for sideways charts, as clients read categories from x."""
    fields: dict[str, str | None] = {}
    for name, text in zip("yx" if swap else "xy", (axes.get_xlabel(), axes.get_ylabel()), strict=True):
        unit = _UNIT.search(text)
        fields[f"{name}_label"] = text or None
        fields[f"{name}_unit"] = (unit[1] or unit[2]) if unit else None
    return fields


class Scale:
    """Turns the numbers that matplotlib plots back into dates, categories or plain numbers."""

    def __init__(self, axis: Any) -> None:
        from matplotlib import category, ticker

        self.ticks = [float(tick) for tick in axis.get_majorticklocs()]
        formatter = axis.get_major_formatter()
        # Asking the formatter also covers shared axes, whose own labels are hidden.
        self.tick_labels = [str(text) for text in formatter.format_ticks(self.ticks)]
        self._axis = axis
        self._names: dict[float, str] = {}
        converter = type(axis.get_converter()).__name__
        self._periods = converter == "PeriodConverter" and hasattr(axis, "freq")
        self.kind = str(axis.get_scale())
        if self._periods or "Date" in converter:
            self.kind = "datetime"
        elif isinstance(axis.units, category.UnitData):
            self.kind = "categorical"
            self._names = {float(position): name for name, position in axis.units._mapping.items()}
        elif isinstance(formatter, ticker.FixedFormatter | ticker.FuncFormatter) and self._ticks_are_words():
            self.kind = "categorical"
            pairs = zip(self.ticks, self.tick_labels, strict=True)
            self._names = {tick: label for tick, label in pairs if label}

    def fields(self, prefix: str) -> dict[str, object]:
        return {
            f"{prefix}_ticks": self.values(self.ticks) if self.kind == "datetime" else self.ticks,
            f"{prefix}_tick_labels": self.tick_labels,
            f"{prefix}_scale": self.kind,
        }

    def values(self, coordinates: Any) -> list[object]:
        """Missing values, which are NaN or masked, become None."""
        numbers = coordinates if isinstance(coordinates, list) else coordinates.tolist()
        convert = self._date if self.kind == "datetime" else lambda number: self._names.get(number, number)
        return [convert(n) if n is not None and math.isfinite(n) else None for n in numbers]

    def _date(self, number: float) -> str:
        if self._periods:
            # pandas plots a regular time series against period numbers, not against days.
            period = sys.modules["pandas"].Period(ordinal=int(number), freq=self._axis.freq)
            return str(period.to_timestamp().tz_localize("UTC").isoformat())
        return str(sys.modules["matplotlib.dates"].num2date(number).isoformat())

    def _ticks_are_words(self) -> bool:
        """Tells names at 0, 1, 2... from numbers that are merely formatted, such as $10 or 20%."""
        named = [(tick, text) for tick, text in zip(self.ticks, self.tick_labels, strict=True) if text]
        return (
            self.kind == "linear"
            and all(tick.is_integer() for tick, _ in named)
            and any(text[0].isalpha() for _, text in named)
        )


class Categories:
    """Names the positions of bars and boxes."""

    def __init__(self, axis: Any) -> None:
        from matplotlib import ticker

        self._scale = Scale(axis)
        # Ticks that were placed on purpose name what stands near them. Automatic ones, as on a
        # histogram, do not.
        placed = isinstance(axis.get_major_locator(), ticker.FixedLocator)
        self._named = bool(self._scale.ticks) and (placed or self._scale.kind == "categorical")

    def at(self, position: float) -> str:
        ticks = self._scale.ticks
        if self._named:
            nearest = min(range(len(ticks)), key=lambda index: abs(ticks[index] - position))
            if abs(ticks[nearest] - position) <= 0.5:
                return self._scale.tick_labels[nearest]
        (value,) = self._scale.values([round(float(position), 9)])
        return f"{value:.10g}" if isinstance(value, float) else str(value)
