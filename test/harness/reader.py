"""Programs that find the server as the manual tells its reader to."""

import os
import subprocess

from harness.cli import CAISSON, REPOSITORY, environment

TOOLS = REPOSITORY / ".tools"


def run_client(server, *command, cwd=None):
    path = os.pathsep.join([str(CAISSON.parent), str(TOOLS / "node" / "bin"), os.environ["PATH"]])
    # Without the variables, a client would call E2B's own service.
    script = 'exports=$(caisson env) && eval "$exports" && test -n "$E2B_API_URL" && exec "$@"'
    remote = {"CAISSON_URL": server.url, "CAISSON_API_KEY": server.agent_key} if server.cli.env else {}
    done = subprocess.run(
        ["sh", "-c", script, "sh", *command],
        env=environment(PATH=path, CAISSON_DATA=str(server.data)) | remote,
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
