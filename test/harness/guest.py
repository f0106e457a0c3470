"""Shorthands for running things in a sandbox through the SDK."""

from e2b import CommandExitException


def shell(sandbox, command, **options):
    """Runs a command, and returns its result whether or not it failed."""
    try:
        return sandbox.commands.run(command, **options)
    except CommandExitException as failed:
        return failed


def linux(sandbox, command, **options):
    """Is shell, for any tier: one without a shell refuses the list, and a slow one has time."""
    return shell(sandbox, f": && {command}", timeout=300, **options)


def cell(sandbox, code, **options):
    """Runs a cell that must not fail."""
    execution = sandbox.run_code(code, **options)
    assert execution.error is None, execution.error
    return execution
