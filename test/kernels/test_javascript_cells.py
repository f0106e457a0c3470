"""JavaScript and TypeScript cells."""

import pytest
from e2b import TimeoutException


def run(sandbox, code, language="javascript", **options):
    execution = sandbox.run_code(code, language=language, **options)
    assert execution.error is None, execution.error.traceback
    return execution


def test_declarations_persist_and_can_be_repeated(sandbox):
    code = "const a = 1; let {b, c: [d = 4]} = {b: 2, c: []}; class K {}\nfunction f() { return g() }"
    assert run(sandbox, code + "\nfunction g() { return a }").results == []
    assert run(sandbox, "[a, b, d, f(), K.name]").results[0].json == [1, 2, 4, 1, "K"]
    assert run(sandbox, "const a = 5; class K {}; function g() { return -a }f()").text == "-5"
    assert run(sandbox, "let b\nb").results == []
    assert run(sandbox, "for (var i = 0; i < 3; i++) { const inner = i }").results == []
    assert run(sandbox, "`${i} ${typeof inner}`").text == "3 undefined"
    assert run(sandbox, "{key: 1}").results[0].json == {"key": 1}
    assert run(sandbox, "const crypto = 'mine', JSON = null; crypto").text == "mine"


def test_await_output_and_variables(sandbox):
    assert run(sandbox, "const v = await new Promise(r => setTimeout(r, 10, 'late')); v").text == "late"
    execution = run(sandbox, "for await (const n of [1]) console.log(n); console.error('e')")
    assert (execution.logs.stdout, execution.logs.stderr) == (["1\n"], ["e\n"])
    assert len("".join(run(sandbox, "console.log('x'.repeat(300000))").logs.stdout)) == 300001
    assert run(sandbox, "process.env.ONCE", envs={"ONCE": "1"}).text == "1"
    assert run(sandbox, "process.env.ONCE").results == []


def test_modules(sandbox):
    code = "import fs, {mkdirSync as make} from 'fs'\nimport * as path from 'node:path'\npath.sep"
    assert run(sandbox, code).text == "/"
    assert "Cannot find module" in sandbox.run_code("require('late')", language="javascript").error.value
    code = """
make("node_modules/late", {recursive: true})
fs.writeFileSync("node_modules/late/package.json", '{"main": "entry.js"}')
fs.writeFileSync("node_modules/late/entry.js", "module.exports = Object.assign({}, {n: 1})")
fs.writeFileSync("own.mjs", "export default 2")
"""
    run(sandbox, code)
    code = "import {n} from 'late'; [n, require('late').n, (await import('./own.mjs')).default]"
    assert run(sandbox, code).results[0].json == [1, 1, 2]


def test_errors(sandbox):
    error = sandbox.run_code(
        "function f() {\n  throw new TypeError('bad')\n}\nf()", language="javascript"
    ).error
    assert (error.name, error.value) == ("TypeError", "bad")
    assert "at f (<cell-1>:2:9)" in error.traceback and "caisson" not in error.traceback
    assert sandbox.run_code("1 +* 2", language="javascript").error.name == "SyntaxError"
    assert sandbox.run_code("throw 5", language="javascript").error.value == "5"
    code = "setTimeout(() => { throw Error('timer') }); Promise.reject(Error('promise'))\n"
    stderr = "".join(run(sandbox, code + "await new Promise(r => setTimeout(r, 50))").logs.stderr)
    assert "Error: timer" in stderr and "Error: promise" in stderr
    assert run(sandbox, "f.name").text == "f"


def test_an_interrupt_keeps_the_variables(sandbox):
    run(sandbox, "let kept = 1, ticks = 0; const sleep = ms => new Promise(r => setTimeout(r, ms))")
    for code in (
        "while (true);",
        "await sleep(1); while (true);",
        "await new Promise(() => setTimeout(() => { while (true); }))",
        "while (true) { await sleep(10); ticks++ }",
    ):
        with pytest.raises(TimeoutException):
            sandbox.run_code(code + "\nkept = 2", language="javascript", timeout=0.5)
        assert run(sandbox, "ticks = 0; await sleep(50); kept + ticks", timeout=10).text == "1"


def test_typescript(sandbox):
    code = (
        "import {sep, type ParsedPath} from 'path'\nenum E {A, B}\ninterface P {e: E}\nconst p: P = {e: E.B}"
    )
    run(sandbox, code, "typescript")
    assert run(sandbox, "(await Promise.resolve(p) as P).e + sep", "typescript").text == "1/"
    assert sandbox.run_code("let x: = 1", language="typescript").error.name == "SyntaxError"


def test_sandboxes_do_not_share_random_numbers(new_sandbox):
    one, other = (float(run(new_sandbox(), "Math.random()").text) for _ in range(2))
    assert one != other and 0 <= one < 1
