"""The script runner behind `caisson run FILE`, started as a process of its own."""

from e2b import CommandExitException

RUNNER = "python3 /opt/caisson/kernels/python/main.py --script"


def script(sandbox, source, after="", **options):
    sandbox.files.write("job.py", source)
    try:
        return sandbox.commands.run(f"{RUNNER} job.py {after}", **options)
    except CommandExitException as failed:
        return failed


def test_it_behaves_like_python(sandbox):
    source = """
import atexit, gzip, multiprocessing, sys, threading, time

def double(n):
    return 2 * n

if __name__ == "__main__":
    print(sys.argv, "IPython" in sys.modules, "matplotlib" in sys.modules)
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.map(double, [1]))
    plain, packed = open("plain", "w"), gzip.open("packed.gz", "wt")
    plain.write("left "), packed.write("open")
    atexit.register(print, "atexit")
    threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
    sys.exit(3)
"""
    result = script(sandbox, source, "arg; echo $?; cat plain; zcat packed.gz")
    assert result.stdout == "['job.py', 'arg'] False False\n[2]\n[2]\nthread\natexit\n3\nleft open"
    assert result.stderr == ""


def test_failures(sandbox):
    result = script(sandbox, "1 / 0")
    assert result.exit_code == 1
    assert result.stderr.count("File ") == 1 and "ZeroDivisionError" in result.stderr
    assert "SyntaxError" in script(sandbox, "!ls").stderr
    assert script(sandbox, "raise KeyboardInterrupt", "; echo $?").stdout == "130\n"
    assert sandbox.commands.run(f"{RUNNER} missing.py; echo $?").stdout == "2\n"
    assert sandbox.commands.run(f"{RUNNER} -c 'import sys; print(sys.argv)' a").stdout == "['-c', 'a']\n"


def test_charts_are_written(sandbox):
    source = """
import matplotlib.pyplot as plt
plt.plot([1, 2]); plt.show()
plt.figure(); plt.plot([1, 2]); plt.savefig("own.png")
plt.figure(); plt.plot([2, 1])
"""
    result = script(sandbox, source, "&& ls out/new", envs={"CAISSON_OUT": "out/new"})
    assert result.stdout.split() == ["chart-1.png", "chart-2.png"]
