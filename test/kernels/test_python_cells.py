"""Python cells: state, IPython's syntax, result formats and errors."""

import base64

import pytest
from e2b import TimeoutException


def run(sandbox, code, **options):
    execution = sandbox.run_code(code, **options)
    assert execution.error is None, execution.error.traceback
    return execution


def stdout(execution):
    return "".join(execution.logs.stdout)


def test_a_warm_kernel_starts_blank(sandbox):
    first = run(sandbox, "[name for name in dir() if not name.startswith('_')], len(In), Out")
    assert first.execution_count == 1
    assert first.text == "(['In', 'Out', 'exit', 'get_ipython', 'open', 'quit'], 2, {})"
    assert (
        run(sandbox, "import sys; {'numpy', 'pandas', 'matplotlib.pyplot'} - set(sys.modules)").text
        == "set()"
    )
    assert run(sandbox, "[name for name in dir() if 'caisson' in name]").text == "[]"
    assert run(sandbox, "").execution_count == 4
    assert run(sandbox, "1").execution_count == 5


def test_state_and_last_expression(sandbox):
    assert run(sandbox, "x = 20").results == []
    assert run(sandbox, "    x += 1\n    x * 2").text == "42"
    assert run(sandbox, "_ + 1").text == "43"
    assert run(sandbox, "x;").results == []
    assert run(sandbox, "'quoted'").text == "quoted"
    assert run(sandbox, "import asyncio\nawait asyncio.sleep(0.01, x)").text == "21"
    assert run(sandbox, "asyncio.run(asyncio.sleep(0, x))").text == "21"
    assert run(sandbox, "open('beside.py', 'w').write('y = 7')\nimport beside\nbeside.y").text == "7"


def test_magics_and_shell_escapes(sandbox):
    assert stdout(run(sandbox, "word = 'hi'\n!echo {word}; exit 3")) == "hi\n"
    assert run(sandbox, "_exit_code").text == "3"
    assert run(sandbox, "lines = !printf 'a\\nb'\nlines").results[0].json == ["a", "b"]
    assert stdout(run(sandbox, "%%bash\necho cell")) == "cell\n"
    assert run(sandbox, "%matplotlib inline\n%cd -q /tmp\n%pwd").text == "/tmp"
    assert stdout(run(sandbox, "%%capture caught\nprint('hidden')")) == ""
    assert "Return the number of items" in stdout(run(sandbox, "len?"))
    assert run(sandbox, "if True:\n    ,print a b\n/len 'abc'").text == "3"
    assert sandbox.run_code("%no_such_magic").error.name == "UsageError"


def test_output_of_every_origin(sandbox):
    code = """
import ctypes, os, sys
print("python é")
os.system("echo child")
print("warning", file=sys.stderr)
ctypes.CDLL(None).printf(b"c\\n")
if os.fork() == 0:
    display("a forked child has no voice")
else:
    os.wait()
"""
    execution = run(sandbox, code)
    assert stdout(execution).startswith("python é\nchild\nc\n")
    assert "warning\n" in "".join(execution.logs.stderr)
    assert execution.results == []
    assert stdout(run(sandbox, "print('unfinished', end='')")) == "unfinished"


def test_rich_results(sandbox):
    code = """
class Rich:
    def _repr_html_(self): return "<b>h</b>"
    def _repr_markdown_(self): return "*m*"
    def _repr_svg_(self): return "<svg/>"
    def _repr_latex_(self): return "$l$"
    def _repr_javascript_(self): return "j()"
    def _repr_json_(self): return {"k": 1}
    def _repr_pdf_(self): return b"%PDF"
    def _repr_mimebundle_(self, **_): return {"application/x-own": {"n": float("nan")}}
display("first")
Rich()
"""
    shown, main = run(sandbox, code).results
    assert (shown.text, shown.is_main_result, main.is_main_result) == ("first", False, True)
    assert (main.html, main.markdown, main.svg, main.latex) == ("<b>h</b>", "*m*", "<svg/>", "$l$")
    assert (main.javascript, main.json, base64.b64decode(main.pdf)) == ("j()", {"k": 1}, b"%PDF")
    assert main.extra == {"application/x-own": {"n": None}}


def test_json_and_table_data(sandbox):
    code = "import numpy as np, pandas as pd\n{'a': np.arange(2), 1: [np.float32(0.5), float('inf')]}"
    assert run(sandbox, code).results[0].json == {"a": [0, 1], "1": [0.5, None]}
    assert run(sandbox, "[object()]").results[0].json is None
    assert run(sandbox, "loop = []; loop.append(loop); loop").results[0].json is None
    code = "pd.DataFrame({'n': [1, None], 't': pd.to_datetime(['2024-01-02', None]), 's': ['x', None]})"
    (table,) = run(sandbox, code).results
    assert table.data == {"n": [1, None], "t": ["2024-01-02T00:00:00", None], "s": ["x", None]}
    assert "<table" in table.html
    assert run(sandbox, "pd.DataFrame([[1, 2]], columns=['a', 'a'])").results[0].data == {
        "a": [1],
        "a.1": [2],
    }


def test_images(sandbox):
    run(sandbox, "from PIL import Image\nimage = Image.new('RGB', (4, 4))")
    for code in ("image", "image.show()", "image.save('saved.png')"):
        (result,) = run(sandbox, code).results
        assert base64.b64decode(result.png).startswith(b"\x89PNG")


def test_an_oversized_format_is_dropped(sandbox):
    execution = run(sandbox, "from IPython.display import HTML\nHTML('x' * (17 << 20))")
    assert execution.results[0].formats() == ["text"]
    assert "html format was left out" in "".join(execution.logs.stderr)


def test_errors(sandbox):
    run(sandbox, "def divide():\n    return 1 / 0")
    error = sandbox.run_code("divide()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert 'File "<cell-1>", line 2, in divide\n    return 1 / 0' in error.traceback
    assert not any(noise in error.traceback for noise in ("\x1b", "IPython", "caisson"))
    for code, name in [("1 +", "SyntaxError"), ("input()", "EOFError"), ("exit(2)", "SystemExit")]:
        assert sandbox.run_code(code).error.name == name
    assert len(sandbox.run_code("raise ValueError('x' * (20 << 20))").error.value) < 1 << 20
    assert run(sandbox, "divide.__name__").text == "divide"


def test_variables_last_one_execution(new_sandbox):
    sandbox = new_sandbox(envs={"KEPT": "sandbox"})
    code = "import os; [os.getenv('KEPT'), os.getenv('ONCE')]"
    assert run(sandbox, code, envs={"KEPT": "cell", "ONCE": "1"}).results[0].json == ["cell", "1"]
    assert run(sandbox, code).results[0].json == ["sandbox", None]


def test_an_interrupt_keeps_the_variables(sandbox):
    run(sandbox, "import asyncio\nkept = 1")
    for code in ("while True: pass", "!sleep 60", "await asyncio.sleep(60)"):
        with pytest.raises(TimeoutException):
            sandbox.run_code(code + "\nkept = 2", timeout=0.5)
        assert run(sandbox, "await asyncio.sleep(0)\nkept", timeout=10).text == "1"
    assert run(sandbox, "len(asyncio.all_tasks()) + await asyncio.sleep(0, 0)").text == "1"


def test_sandboxes_do_not_share_random_numbers(new_sandbox):
    code = "import random, numpy; [random.random(), numpy.random.rand()]"
    one, other = (run(new_sandbox(), code).results[0].json for _ in range(2))
    assert one[0] != other[0] and one[1] != other[1]


def test_a_printer_that_a_cell_registers_applies_to_scalars(sandbox):
    assert sandbox.run_code("7").results[0].html is None
    sandbox.run_code(
        "get_ipython().display_formatter.formatters['text/html'].for_type(int, '<b>{}</b>'.format)"
    )
    assert sandbox.run_code("7").results[0].html == "<b>7</b>"


def test_an_interrupt_that_overtakes_its_cell_still_ends_it(sandbox):
    pid = run(sandbox, "import os\nkept = 1\nos.getpid()").text
    sandbox.commands.run(f"kill -STOP {pid}", user="root")
    with pytest.raises(TimeoutException):
        sandbox.run_code("while True: pass", timeout=0.5)
    sandbox.commands.run(f"sleep 0.2; kill -CONT {pid}", user="root")
    assert run(sandbox, "kept", timeout=30).text == "1"


def test_a_signal_between_cells_interrupts_none(sandbox):
    pid = run(sandbox, "import os\nos.getpid()").text
    sandbox.commands.run(f"kill -INT {pid}; sleep 0.2", user="root")
    assert run(sandbox, "'interrupt ' * 2").text == "interrupt interrupt "
