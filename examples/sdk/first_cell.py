"""Runs two cells in a sandbox through the stock E2B SDK.

With `caisson serve` running:

    pip install e2b-code-interpreter
    eval "$(caisson env)"
    python first_cell.py
"""

from e2b_code_interpreter import Sandbox

with Sandbox.create(timeout=30) as sandbox:
    sandbox.run_code("import pandas as pd; squares = pd.Series(range(1, 11)) ** 2")

    # The second cell sees the first one's variables.
    execution = sandbox.run_code("print('adding', len(squares), 'squares'); int(squares.sum())")

    if execution.error:
        raise SystemExit(execution.error.traceback)
    print("".join(execution.logs.stdout), end="")
    for result in execution.results:
        print(result.text)
