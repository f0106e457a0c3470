"""IPython, driven in-process: results go to a callback, and errors are returned instead of printed."""

# IPython is only partly annotated.
# mypy: allow-subclassing-any, allow-untyped-calls, disable-error-code="assignment,override"

from __future__ import annotations

import atexit
import builtins
import contextlib
import functools
import linecache
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import IPython
from IPython.core.async_helpers import get_asyncio_loop
from IPython.core.compilerop import CachingCompiler
from IPython.core.display_functions import display
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.profiledir import ProfileDir
from traitlets.config import Config

from . import awaiting, figures, formats, libraries, results, tracebacks

Publish = Callable[[Mapping[str, Any], bool], None]

_CELL_PREFIX = "<cell-"
_SCALARS = (int, float, bool, str)
# Each of IPython's additions to Python's syntax has one of these.
_IPYTHON_SYNTAX = re.compile(r"[!?%]|^[^\S\n]*[,;/]", re.MULTILINE)
_HIDDEN_FOLDERS = (tracebacks.KERNEL_FOLDER, os.path.dirname(IPython.__file__) + os.sep)


def start(publish: Publish) -> Shell:
    config = Config()
    config.HistoryManager.enabled = False
    config.HistoryManager.hist_file = ":memory:"
    config.PlainTextFormatter.max_seq_length = 100_000
    shell: Shell = Shell.instance(
        config=config,
        colors="nocolor",
        compiler_class=_Compiler,
        displayhook_class=_MainResult,
        display_pub_class=_Displays,
    )
    shell.publish = publish
    shell.loop_runner = functools.partial(awaiting.run, get_loop=get_asyncio_loop)
    _skip_plain_cells(shell.input_transformer_manager)
    shell.set_hook("show_in_pager", _print_page)
    atexit.unregister(shell.atexit_operations)
    warnings.filterwarnings("ignore", message="To exit: use")
    # An interrupt can land just before IPython starts its own coroutine.
    warnings.filterwarnings("ignore", message="coroutine 'InteractiveShell")
    libraries.adapt(display, _CELL_PREFIX)
    # As in a notebook, the working directory can shadow installed packages but not the standard library.
    packages = {*site.getsitepackages(), site.getusersitepackages()}
    sys.path.insert(next((i for i, entry in enumerate(sys.path) if entry in packages), len(sys.path)), "")
    return shell


def _skip_plain_cells(manager: Any) -> None:
    """Spares a cell with no magic in it the tokenizer, unless a cell has added syntax of its own."""
    transform, stock = manager.do_token_transforms, list(manager.token_transformers)

    def do_token_transforms(lines: list[str]) -> Any:
        plain = manager.token_transformers == stock and not _IPYTHON_SYNTAX.search("\n".join(lines))
        return lines if plain else transform(lines)

    manager.do_token_transforms = do_token_transforms


class _Compiler(CachingCompiler):
    cell_number = 0

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        name = f"{_CELL_PREFIX}{self.cell_number}>"
        # Magics such as %%capture compile further code within one cell.
        part = 1
        while name in linecache.cache:
            part += 1
            name = f"{_CELL_PREFIX}{self.cell_number}.{part}>"
        return name


class _Formatter(DisplayFormatter):
    def format(self, obj: object, include: Any = None, exclude: Any = None) -> tuple[Any, Any]:
        if type(obj) in _SCALARS and not include and not exclude and self._is_only_text(type(obj)):
            # Asking every formatter takes a third of a small cell's time.
            return {"text/plain": self.formatters["text/plain"](obj)}, {}
        bundle, metadata = super().format(obj, include, exclude)
        # An empty bundle means that the object has displayed itself.
        if bundle and not include and not exclude:
            formats.extend(bundle, obj)
        return bundle, metadata

    def _is_only_text(self, kind: type) -> bool:
        """A scalar has no rich form of its own, so only a printer that a cell registered can give it one."""
        formatters: Any = self.formatters
        others = [formatter for mime, formatter in formatters.items() if mime != "text/plain"]
        for formatter in (*others, self.ipython_display_formatter, self.mimebundle_formatter):
            if formatter.singleton_printers or not formatter.type_printers.keys().isdisjoint(kind.__mro__):
                return False
            if any(module == "builtins" for module, _ in formatter.deferred_printers):
                return False
        return bool(formatters["text/plain"].enabled)


class _MainResult(DisplayHook):
    shell: Any

    def __call__(self, result: object = None) -> None:
        if result is None or self.quiet():
            return
        bundle, _ = self.compute_format_data(result)
        if not self.shell.rehearsing:
            self.check_for_underscore()
            self.update_user_ns(result)
            self.fill_exec_result(result)
        if bundle:
            self.shell.publish(bundle, True)

    def quiet(self) -> bool:
        # The test in IPython tokenizes the whole cell.
        return ";" in self.shell.history_manager.input_hist_parsed[-1] and bool(super().quiet())


class _Displays(DisplayPublisher):
    shell: Any

    def publish(self, data: Mapping[str, Any], *_args: object, **_kwargs: object) -> None:
        self.shell.publish(data, False)

    def clear_output(self, wait: bool = False) -> None:
        """Does nothing: what has been sent cannot be taken back."""


class Shell(InteractiveShell):
    publish: Publish
    rehearsing = False
    _shown_error: BaseException | None = None

    def run_numbered(self, code: str, number: int) -> BaseException | None:
        """Runs cell `number` and returns what it raised."""
        self.execution_count = number
        return self._run(code, number)

    def rehearse(self, cells: Iterable[str], name: str) -> None:
        """Runs cells that bind only `name`, and leaves nothing of them in the shell."""
        self.rehearsing = True
        for cell in cells:
            error = self._run(cell, 0)
            if error is not None:
                self.describe(error)
            figures.close_all()
            linecache.cache.pop(f"{_CELL_PREFIX}0>", None)
        self.user_ns.pop(name, None)
        self.last_execution_result = None
        self.rehearsing = False

    def describe(self, error: BaseException) -> str:
        """Returns the body of the error event."""
        tracebacks.hide_frames(error, _HIDDEN_FOLDERS)
        if not self.rehearsing:
            vars(sys).update(
                last_exc=error, last_type=type(error), last_value=error, last_traceback=error.__traceback__
            )
        name = type(error).__name__
        try:
            return results.error(name, str(error), "".join(traceback.format_exception(error)))
        except Exception:
            return results.error(
                name, "<exception str() failed>", "".join(traceback.format_tb(error.__traceback__))
            )

    def retire(self) -> None:
        """Removes the signs by which libraries detect IPython."""
        libraries.restore()
        type(self).clear_instance()
        for name in ("__IPYTHON__", "display", "get_ipython"):
            vars(builtins).pop(name, None)
        for name in ("ps1", "ps2", "ps3"):
            vars(sys).pop(name, None)

    def _run(self, code: str, number: int) -> BaseException | None:
        compiler: Any = self.compile
        compiler.cell_number = number
        self._shown_error = None
        outcome = self.run_cell(code, store_history=not self.rehearsing)
        # Magics and failing reprs report an error without raising it.
        errors: list[BaseException | None] = [
            outcome.error_before_exec,
            outcome.error_in_exec,
            self._shown_error,
        ]
        self._shown_error = None
        return next((error for error in errors if error is not None), None)

    # The rest overrides IPython.

    def init_ipython_dir(self, ipython_dir: object) -> None:
        """Leaves it unset, because setting it creates a folder in the user's home."""

    def init_profile_dir(self, profile_dir: object) -> None:
        """Keeps in memory what magics such as %cd would store in the profile's folder."""
        self.db = dict[str, object]()
        if IPython.version_info[0] < 9:
            # It cannot start without one.
            self.profile_dir = ProfileDir(location=tempfile.mkdtemp(prefix="ipython-"))

    def init_virtualenv(self) -> None:
        """Does nothing: the interpreter's own path is the right one."""

    def init_user_ns(self) -> None:
        super().init_user_ns()
        self.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)

    def init_display_formatter(self) -> None:
        formatter: Any = _Formatter(parent=self)
        self.display_formatter = formatter
        self.configurables.append(formatter)

    def should_run_async(self, raw_cell: str, **kwargs: Any) -> bool:
        # The test in IPython compiles the whole cell.
        return ("await" in raw_cell or "async" in raw_cell) and super().should_run_async(raw_cell, **kwargs)

    def transform_ast(self, node: Any) -> Any:
        # IPython swallows an interrupt that lands in a callback before the cell, and would run the cell.
        if isinstance(self._shown_error, KeyboardInterrupt):
            raise KeyboardInterrupt
        return super().transform_ast(node)

    def showtraceback(self, exc_tuple: Any = None, *_args: object, **_kwargs: object) -> None:
        error = exc_tuple[1] if exc_tuple else sys.exc_info()[1]
        if error is None and hasattr(sys, "last_exc"):
            traceback.print_exception(sys.last_exc, file=sys.stdout)
        elif self._shown_error is None:
            self._shown_error = error

    def showsyntaxerror(self, *_args: object, **_kwargs: object) -> None:
        self.showtraceback()

    def system(self, cmd: str) -> None:
        """Runs `!cmd` on the kernel's own descriptors, so that its output streams."""
        command = self.var_expand(cmd, depth=1)
        sys.stdout.flush()
        sys.stderr.flush()
        self.user_ns["_exit_code"] = subprocess.call([shutil.which("bash") or "/bin/sh", "-c", command])

    def enable_gui(self, gui: object = None) -> None:
        """Does nothing: a sandbox has no screen."""

    def enable_matplotlib(self, gui: object = None) -> tuple[None, str]:
        """Accepts %matplotlib. Figures are always inline."""
        return None, "inline"

    def _tee(self, channel: str) -> contextlib.nullcontext[None]:
        """Stops IPython from keeping a copy of all output for the life of the kernel."""
        return contextlib.nullcontext()

    def _format_exception_for_storage(self, exception: BaseException) -> dict[str, Any]:
        """Skips rendering a second traceback, which takes far longer than most cells."""
        return {"ename": type(exception).__name__, "evalue": "", "traceback": []}


def _print_page(_shell: object, data: Any, *_args: object, **_kwargs: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)
