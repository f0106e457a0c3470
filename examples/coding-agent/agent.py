"""A shell tool for a model that works in a workspace. docs/guides/coding-agent.md explains it.

python agent.py WORKSPACE_ID
"""

import sys

from e2b import CommandExitException, CommandResult, Sandbox

# What a model might send, one call after another.
COMMANDS = [
    "python3 -B -m unittest",
    """sed -i 's/return .*/return "-".join(title.lower().split())/' slug.py""",
    "python3 -B -m unittest",
    "git commit -qam 'Join runs of spaces'",
]


def run_shell(sandbox: Sandbox, command: str) -> CommandResult:
    """Runs a command in the copy. One that fails is an answer for the model, and no error."""
    try:
        return sandbox.commands.run(command, cwd="workspace", timeout=120)
    except CommandExitException as failed:
        return failed


def main(workspace: str) -> None:
    sandbox = Sandbox.connect(workspace)
    for command in COMMANDS:
        print(f"{command.split()[0]} exited with {run_shell(sandbox, command).exit_code}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
