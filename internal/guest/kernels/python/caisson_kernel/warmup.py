"""Throw-away cells that load what a first real cell is likely to need."""

import gc
import sys

# The only name that these cells bind.
NAME = "_caisson_warm"

# The host maps 64 KiB around each page that is read.
_FAULT_BITS = 16

_PLAIN = "[1, {'a': 2.5}]"

_SMALL = f"""\
import pandas as {NAME}
{NAME} = {NAME}.DataFrame({{"count": [1, 2], "price": [0.5, 1.5]}})
print({NAME}[{NAME}.price > 1], {NAME}["price"].mean())
int({NAME}["count"].sum())
"""

_TABLE = f"""\
import pandas as {NAME}
{NAME} = {NAME}.read_csv(
    __import__("io").StringIO("day,kind,count,price\\n2024-01-01,a,1,0.5\\n2024-01-02,b,2,\\n"),
    parse_dates=["day"],
)
print({NAME}.describe(), {NAME}.groupby("kind")["price"].mean(), {NAME}.to_csv())
{NAME}.sort_values("count").head()
"""

_TABLE_PLOT = f'{NAME}.plot.bar(x="kind", y="count")'

_FIGURE = f"""\
import matplotlib.pyplot as {NAME}
{NAME}.plot([1, 2, 3], label="line")
{NAME}.title("title")
{NAME}.legend()
{NAME}.tight_layout()
{NAME}.show()
"""


def cells(*, first: bool) -> list[str]:
    """The first round imports. A cell whose library is missing fails, which does no harm."""
    if first:
        return [_PLAIN, "import numpy.random as " + NAME, _TABLE, _TABLE_PLOT, _FIGURE, "1 / 0", _SMALL]
    return [_SMALL if "pandas" in sys.modules else _PLAIN]


def landmarks() -> list[object]:
    """Returns an object from each stretch of the heap. Reading them maps it, which a restore does not."""
    containers = gc.get_objects()
    found = {id(item) >> _FAULT_BITS: item for item in containers}
    for container in containers:
        for item in gc.get_referents(container):
            found[id(item) >> _FAULT_BITS] = item
    return list(found.values())
