"""Bash cells."""

import pytest
from e2b import TimeoutException


def output(sandbox, code, **options):
    execution = sandbox.run_code(code, language="bash", **options)
    assert execution.error is None, execution.logs.stderr
    assert execution.logs.stderr == []
    return "".join(execution.logs.stdout)


def failure(sandbox, code):
    return sandbox.run_code(code, language="bash").error.value


def test_state_and_input(sandbox):
    assert output(sandbox, "x=1; declare -A map=([k]=2); f() { echo f$x; }; cd /tmp") == ""
    assert output(sandbox, 'f; echo "${map[k]} $PWD hi!there"') == "f1\n2 /tmp hi!there\n"
    assert output(sandbox, "cat; read -r line || echo empty") == "empty\n"
    assert output(sandbox, "sleep 60 & yes | head -1", timeout=10) == "y\n"


def test_failures_keep_the_state(sandbox):
    output(sandbox, "x=1; f() { echo f$x; }; cd /tmp")
    for code, status in [
        ("false", 1),
        ("missing", 127),
        ("echo 'open", 2),
        ("exit 3", 3),
        ("set -e; false; x=2", 1),
    ]:
        assert failure(sandbox, code) == f"exit status {status}"
        assert output(sandbox, "f; pwd") == "f1\n/tmp\n"


def test_variables_last_one_execution(new_sandbox):
    sandbox = new_sandbox(envs={"KEPT": "it's"})
    code = "printenv KEPT; echo ${ONCE-unset}"
    assert output(sandbox, code, envs={"KEPT": "a\nb", "ONCE": "$x"}) == "a\nb\n$x\n"
    assert output(sandbox, code) == "it's\nunset\n"
    output(sandbox, "exit", envs={"KEPT": "cell", "ONCE": "1"})
    assert output(sandbox, code) == "it's\nunset\n"


def test_an_interrupt_keeps_the_variables(sandbox):
    output(sandbox, "kept=1")
    for code in ("sleep 60", "spin() { while :; do :; done; }; spin"):
        with pytest.raises(TimeoutException):
            sandbox.run_code(code + "; kept=2", language="bash", timeout=0.5)
        assert output(sandbox, "echo $kept", timeout=10) == "1\n"
