"""Runs a program as `python3 FILE` or `python3 -c CODE` would, and writes its charts to files."""

from __future__ import annotations

import builtins
import os
import sys

from . import figures, shutdown

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_USAGE_ERROR = 2


def run(argv: list[str]) -> NoReturn:
    """Runs `[FILE, args...]` or `["-c", CODE, args...]` as `__main__`, and ends the process."""
    if argv in ([], ["-c"]):
        print("expected FILE or -c CODE", file=sys.stderr)
        shutdown.leave(_USAGE_ERROR)
    stdout: Any = sys.stdout
    stdout.reconfigure(line_buffering=True)
    figures.show_with(_write_chart)
    pid = os.getpid()
    status = _execute(argv)
    shutdown.join_threads()
    if os.getpid() == pid and status >= 0:
        try:
            figures.flush(skip_saved=True, close=False)
        except Exception as error:
            print(f"A figure that was left open could not be written: {error}", file=sys.stderr)
    shutdown.leave(status)


def _execute(argv: list[str]) -> int:
    main = type(sys)("__main__")
    vars(main)["__builtins__"] = builtins
    sys.orig_argv = [sys.executable, *argv]
    source: str | bytes
    if argv[0] == "-c":
        filename, source, folder = "<string>", argv[1], ""
        sys.argv = ["-c", *argv[2:]]
    else:
        filename = os.path.abspath(argv[0])
        try:
            with open(filename, "rb") as file:
                source = file.read()
        except OSError as error:
            reason = f"[Errno {error.errno}] {error.strerror}"
            print(f"python3: can't open file {filename!r}: {reason}", file=sys.stderr)
            return _USAGE_ERROR
        folder = os.path.dirname(os.path.realpath(filename))
        vars(main).update(__file__=filename, __cached__=None)
        sys.argv = list(argv)
    sys.path.insert(0, folder)
    _unload_shadowed(folder or ".")
    sys.modules["__main__"] = main
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = main
    try:
        exec(compile(source, filename, "exec", dont_inherit=True), vars(main))
    except SystemExit as request:
        return _exit_status(request.code)
    except BaseException as error:
        _report(error, filename, source)
        return shutdown.INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _unload_shadowed(folder: str) -> None:
    """Lets a file beside the script win over a module that only a warm kernel has loaded."""
    try:
        entries = os.listdir(folder)
    except OSError:
        return
    for entry in entries:
        name = entry.removesuffix(".py")
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec is None or not spec.has_location or name in ("encodings", __package__):
            continue
        if name != entry or os.path.isfile(os.path.join(folder, entry, "__init__.py")):
            for loaded in [key for key in sys.modules if key.partition(".")[0] == name]:
                del sys.modules[loaded]


def _exit_status(code: object) -> int:
    if code is None:
        return 0
    if isinstance(code, int):
        return code & 0xFF
    print(code, file=sys.stderr)
    return 1


def _report(error: BaseException, filename: str, source: str | bytes) -> None:
    from . import tracebacks

    if isinstance(source, str):
        import linecache

        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    tracebacks.hide_frames(error)
    sys.excepthook(type(error), error, error.__traceback__)


def _write_chart(figure: Any) -> None:
    folder = os.environ.get("CAISSON_OUT")
    if not folder:
        return
    image = figures.png(figure)
    os.makedirs(folder, exist_ok=True)
    number = 1
    while True:
        # The folder is the counter, because the script and its forked workers write there too.
        try:
            with open(os.path.join(folder, f"chart-{number}.png"), "xb") as file:
                file.write(image)
            return
        except FileExistsError:
            number += 1
