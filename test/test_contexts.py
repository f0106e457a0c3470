"""The interpreter's contexts, and kernels that end. test/kernels has what each language does."""

import pytest
from e2b import SandboxException, TimeoutException
from harness import cell, eventually


def test_contexts_have_their_own_variables_and_folder(sandbox):
    cell(sandbox, "where = 'default'")
    other = sandbox.create_code_context(cwd="/tmp")
    assert (other.language, other.cwd) == ("python", "/tmp")
    assert sandbox.run_code("where", context=other).error.name == "NameError"
    assert cell(sandbox, "import os; where = os.getcwd(); where", context=other).text == "/tmp"
    assert cell(sandbox, "where").text == "default"


def test_list_restart_and_remove(base):
    context = base.create_code_context(language="javascript")
    assert context.id in [listed.id for listed in base.list_code_contexts()]
    cell(base, "let kept = 1", context=context)
    base.restart_code_context(context)
    assert base.run_code("kept", context=context).error.name == "ReferenceError"

    base.remove_code_context(context)
    assert context.id not in [listed.id for listed in base.list_code_contexts()]
    with pytest.raises(SandboxException, match="not found"):
        base.run_code("1", context=context)
    with pytest.raises(SandboxException, match="cobol"):
        base.create_code_context(language="cobol")


def test_a_timeout_interrupts_the_cell_and_keeps_the_variables(sandbox):
    cell(sandbox, "import time; rounds = 0")
    with pytest.raises(TimeoutException):
        sandbox.run_code("while True: rounds += 1; time.sleep(0.01)", timeout=1)
    assert int(cell(sandbox, "rounds").text) > 0


def test_a_dead_kernel_is_reported_and_restarted(sandbox):
    cell(sandbox, "kept = 1; open('file', 'w').close()")
    died = sandbox.run_code("import os; print('last words', flush=True); os._exit(3)")
    assert died.error.name == "KernelDied"
    assert "exit status 3" in died.error.value and "variables are gone" in died.error.value
    assert "".join(died.logs.stdout) == "last words\n"
    assert cell(sandbox, "import os; 'kept' in dir(), os.path.exists('file')").text == "(False, True)"


def test_a_kernel_that_died_between_cells_is_reported(base):
    pid = cell(base, "process.pid", language="javascript").text
    base.commands.run(f"sudo kill -9 {pid}")
    eventually(lambda: not base.files.exists(f"/proc/{pid}"), "the kernel to end")
    after = cell(base, "1 + 1", language="javascript")
    assert after.text == "2" and "variables are gone" in "".join(after.logs.stderr)
