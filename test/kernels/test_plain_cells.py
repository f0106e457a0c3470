"""Python cells on a template without IPython, and cells without their interpreter."""

import pytest
from e2b import SandboxException, TimeoutException
from harness import cell


def test_cells_without_ipython(base):
    first = cell(base, "import pickle\nclass Point: x = 1\nprint('made')\n{'a': [Point.x]}")
    assert (first.logs.stdout, first.text, first.results[0].json) == (["made\n"], "{'a': [1]}", {"a": [1]})
    assert cell(base, "pickle.loads(pickle.dumps(Point())).x").text == "1"
    assert cell(base, "Point.x;").results == []
    assert cell(base, "import asyncio\ny = await asyncio.sleep(0, 2)\nawait asyncio.sleep(0, y)").text == "2"
    shown = cell(base, "class Bold:\n    def _repr_html_(self): return '<b>'\ndisplay(Bold())")
    assert (shown.results[0].html, shown.results[0].is_main_result) == ("<b>", False)

    error = base.run_code("z = 3\n1 / 0").error
    assert error.name == "ZeroDivisionError" and "1 / 0" in error.traceback
    assert "caisson" not in error.traceback
    assert "code-interpreter-v1" in base.run_code("%time 1").error.value
    with pytest.raises(TimeoutException):
        base.run_code("while True: pass", timeout=0.3)
    assert cell(base, "z").text == "3"


def test_a_missing_interpreter_is_named(base):
    base.commands.run("rm /usr/bin/node /usr/bin/python3", user="root")
    for language, program in [("javascript", "node"), ("bash", "python3")]:
        with pytest.raises(SandboxException, match=f"{language} cells need {program}"):
            base.run_code("1", language=language)
    with pytest.raises(SandboxException, match="python cells need python3"):
        base.create_code_context()
