"""A Python tool for a model that analyses a table. docs/guides/data-agent.md explains it.

python analyst.py ../sales/sales.csv CHARTS_FOLDER
"""

import base64
import sys
from pathlib import Path

from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

MAX_ANSWER = 4000

# What a model might send, one call after another. The second has a mistake, which the third mends.
CELLS = [
    "import pandas as pd; sales = pd.read_csv('sales.csv', parse_dates=['month']); list(sales.columns)",
    "sales['revenue'].sum()",
    "sales['revenue'] = sales.units * sales.unit_price; sales.groupby('region').revenue.sum().idxmax()",
    "sales.pivot(index='month', columns='region', values='revenue').plot(title='Revenue');",
]


def run_python(sandbox: Sandbox, code: str, charts: Path) -> str:
    """Runs a cell, saves its charts, and returns the text for the model."""
    try:
        execution = sandbox.run_code(code, timeout=60)
    except TimeoutException:
        return "The cell was stopped after 60 seconds. Its variables are kept."
    lines = ["".join(execution.logs.stdout + execution.logs.stderr).rstrip()]
    for result in execution.results:
        if result.png:
            chart = charts / f"chart-{len(list(charts.iterdir())) + 1}.png"
            chart.write_bytes(base64.b64decode(result.png))
            lines.append(f"Saved {chart.name}")
        else:
            lines.append(result.text or "")
    # The error comes first, so that cutting a long answer never hides it.
    if execution.error:
        lines.insert(0, f"{execution.error.name}: {execution.error.value}")
    return "\n".join(filter(None, lines))[:MAX_ANSWER]


def main(table: Path, charts: Path) -> None:
    charts.mkdir(parents=True, exist_ok=True)
    with Sandbox.create(timeout=600, metadata={"caisson.private": "true"}) as sandbox:
        sandbox.files.write("sales.csv", table.read_bytes())
        for code in CELLS:
            print(run_python(sandbox, code, charts))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
