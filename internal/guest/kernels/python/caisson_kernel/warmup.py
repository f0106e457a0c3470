"""Throw-away cells that load what a first real cell is likely to need."""

import sys

# The only name that these cells bind.
NAME = "_caisson_warm"

_PLAIN = "[1, {'a': 2.5}]"

_SMALL = f"""\
import pandas as {NAME}
print({NAME}.DataFrame({{"a": [1, 2, 3]}}))
{NAME}.DataFrame({{"a": [1, 2, 3]}}).a.sum()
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
