"""Faults that other sandboxes have shipped. test_recovery.py has those that need a dead server."""

import ast
import time

import pytest
from e2b import TimeoutException
from harness import cell, eventually, shell

AWKWARD_OUTPUT = r"""
import io, os, time
for fd in (1, 2):
    for byte in "€".encode():
        os.write(fd, bytes([byte]))
        time.sleep(0.02)
    with io.open(fd, "wb", closefd=False) as stream:
        stream.write(("\n\n\none\rtwo\r\n\x85\u2028" + "é€" * 1_200_000 + "\nno newline").encode())
"""
AS_WRITTEN = "€\n\n\none\rtwo\r\n\x85\u2028" + "é€" * 1_200_000 + "\nno newline"


def assert_as_written(*outputs):
    for output in outputs:
        # A failure would spend minutes comparing the whole.
        assert (output[:40], output[-40:], len(output)) == (
            AS_WRITTEN[:40],
            AS_WRITTEN[-40:],
            len(AS_WRITTEN),
        )
        assert hash(output) == hash(AS_WRITTEN)


def test_a_command_s_output_is_not_cut_at_chunk_borders(base):
    base.files.write("awkward.py", AWKWARD_OUTPUT)
    done = base.commands.run("python3 awkward.py")
    assert_as_written(done.stdout, done.stderr)


def test_a_cell_s_output_is_not_cut_at_chunk_borders(sandbox):
    logs = cell(sandbox, AWKWARD_OUTPUT).logs
    assert_as_written("".join(logs.stdout), "".join(logs.stderr))


def test_a_background_child_does_not_hold_the_command(base):
    assert base.commands.run("sleep 600 & echo ok", timeout=20).stdout == "ok\n"
    assert shell(base, "pgrep -x sleep").exit_code == 0
    # Nor does it get SIGPIPE, or block, when it writes to the pipe that none reads.
    base.commands.run("(until [ -e go ]; do sleep 0.02; done; head -c 1M /dev/zero && touch wrote) &")
    base.files.write("go", "")
    eventually(lambda: base.files.exists("wrote"), "the child to write")


def test_a_timeout_kills_every_descendant(base):
    def sleepers():
        return shell(base, "pgrep -a -x sleep").stdout

    base.commands.run("sleep 600 &")
    bystander = sleepers()
    family = "setsid sleep 601 & (setsid nohup sleep 602 &); trap '' TERM; sleep 603"
    running = base.commands.run(family, background=True, timeout=2)
    eventually(lambda: sleepers().count("\n") == 4, "the descendants to start")
    with pytest.raises(TimeoutException):
        running.wait()
    eventually(lambda: sleepers() == bystander, "the descendants to end")


def test_after_a_command_runs_out_of_memory_the_next_one_works(new_sandbox):
    sandbox = new_sandbox(template="base", metadata={"caisson.memory": "128MiB"})
    bystander = sandbox.commands.run("sleep 600", background=True)
    for user in ("user", "root"):
        failed = shell(sandbox, "python3 -c 'b\"x\" * (400 << 20)'", user=user)
        assert failed.exit_code != 0 and "out of memory at the limit of 128MiB" in failed.stderr
        assert sandbox.commands.run("echo next").stdout == "next\n"
    assert [process.pid for process in sandbox.commands.list()] == [bystander.pid]


def test_after_a_cell_runs_out_of_memory_the_next_one_works(new_sandbox):
    sandbox = new_sandbox(metadata={"caisson.memory": "300MiB"})
    error = sandbox.run_code("hoard = b'x' * (600 << 20)").error
    assert error.name == "MemoryError" and "limit of 300MiB" in error.value
    assert cell(sandbox, "1 + 1").text == "2"


def test_the_clock_is_right_after_a_restore(sandbox):
    for read_clock in (
        lambda: cell(sandbox, "import time; time.time()").text,
        lambda: sandbox.commands.run("date +%s.%N").stdout,
    ):
        before = time.time()
        assert before - 1 < float(read_clock()) < time.time() + 1


def test_clones_do_not_share_randomness_and_a_seed_is_kept(new_sandbox):
    draw = """
import os, random, uuid, numpy
[open("/dev/urandom", "rb").read(16), os.urandom(16), uuid.uuid4().hex, random.random(), numpy.random.rand()]
"""
    clones = [new_sandbox(), new_sandbox()]
    one, other = (ast.literal_eval(cell(clone, draw).text) for clone in clones)
    assert not set(one) & set(other)

    for clone in clones:
        cell(clone, "random.seed(7); numpy.random.seed(7)")
    one, other = (cell(clone, "random.random(), numpy.random.rand()").text for clone in clones)
    assert one == other
