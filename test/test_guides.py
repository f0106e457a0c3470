"""Runs the code of each guide, and with it the examples, as a reader would."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from harness import REPOSITORY
from harness.reader import run_client

GUIDES = sorted((REPOSITORY / "docs" / "guides").glob("*.md"))
END = "-- end of a block --"


def script_of(language, code):
    if language == "sh":
        return code
    if language == "python":
        return f"python -c {shlex.quote(code)}"
    if language == "yaml":
        return f"printf %s {shlex.quote(code)} >policy.yaml; caisson policy check policy.yaml"
    assert language == "json" and json.loads(code)
    return ":"


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guides_code_runs_and_prints_what_the_guide_shows(server, tmp_path, guide):
    """A block of text is the output of the block before it."""
    scripts, shown = [], {}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```$", guide.read_text(), re.MULTILINE | re.DOTALL):
        if language == "text":
            shown[len(scripts) - 1] = code
        else:
            scripts.append(script_of(language, code))
    assert shown

    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    (tmp_path / "gitconfig").write_text("[user]\nname = Reader\nemail = reader@example.com\n")
    with_sdk = shlex.quote(str(Path(sys.executable).parent))
    setup = f"export GIT_CONFIG_GLOBAL=$PWD/gitconfig PATH={with_sdk}:$PATH\n"
    before = server.sandbox_ids()
    script = setup + "".join(f"{script}\necho '{END}'\n" for script in scripts)
    printed = run_client(server, "bash", "-euo", "pipefail", "-c", script, cwd=tmp_path).split(END + "\n")

    assert {index: printed[index] for index in shown} == shown
    assert server.sandbox_ids() == before
