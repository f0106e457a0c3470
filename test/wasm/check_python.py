"""Python on the wasm tier. It needs a WASI build of CPython, so it is run by hand:

WASM_PYTHON='{module: /opt/python.wasm}' .tools/venv/bin/pytest test/wasm/check_python.py
"""

import os

import pytest
from e2b import TimeoutException
from harness import cell, shell

POLICY = """
version: 1
tiers: {wasm: {interpreters: {python: %s}}}
profiles: {standard: {tier: wasm, limits: {memory: 512MiB}}}
"""


def test_cells_and_scripts(start_server):
    with start_server(POLICY % os.environ["WASM_PYTHON"]).create() as sandbox:
        cell(sandbox, "import os, time; kept = 6", timeout=280)
        execution = cell(
            sandbox, "time.sleep(0.01); print(os.getcwd(), os.environ['A']); kept * 7", envs={"A": "é"}
        )
        assert (execution.text, execution.logs.stdout) == ("42", ["/home/user é\n"])
        assert cell(sandbox, "{'a': os.getenv('A')}").results[0].json == {"a": None}
        error = sandbox.run_code("def f():\n    1 / 0\nf()").error
        assert error.name == "ZeroDivisionError" and 'File "<cell-4>", line 2, in f' in error.traceback
        hoard = "hoard = []\nwhile True: hoard.append(bytearray(9999))"
        assert sandbox.run_code(hoard).error.name == "MemoryError"
        assert cell(sandbox, "del hoard; kept").text == "6"

        with pytest.raises(TimeoutException):
            sandbox.run_code("while True: pass", timeout=0.1)
        after = sandbox.run_code("kept")
        assert after.error.name == "NameError" and "variables are gone" in after.logs.stderr[0]

        sandbox.files.write("work/data", "read")
        sandbox.files.write(
            "work/script.py", "print(open('data').read(), open('/home/user/work/data').read())"
        )
        assert shell(sandbox, "python3 script.py", cwd="work").stdout == "read read\n"
