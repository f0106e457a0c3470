"""Each form of an image's USER, under profiles with and without root."""

import pytest
from harness.images import Image, entry, folder, shell_layer, tar

SHOW = "echo $(id -u):$(id -g) $HOME $PWD; echo > /tmp/file"


@pytest.fixture
def start(site, word):
    def start(profile, **config):
        files = [entry("etc/passwd", "app:x:1500:70::/srv:/bin/sh\n"), entry("etc/group", "ops:x:80:\n")]
        layer = tar(*files, folder("srv", uid=1500), folder("root", mode=0o700))
        reference = site.registry.push(f"open/{word}:1", Image(shell_layer(), layer, **config))
        return site.server.create(template=reference, metadata={"caisson.profile": profile})

    return start


@pytest.mark.parametrize(
    ("profile", "config", "shown", "home"),
    [
        ("standard", {"User": "app:ops", "WorkingDir": "/new/dir"}, "1500:80 /srv /new/dir", "/srv"),
        ("standard", {"User": "4321:9", "Env": ["HOME=/tmp"]}, "4321:9 /tmp /tmp", "/tmp"),
        ("strict", {"User": "1500"}, "1500:70 /home/user /home/user", "/home/user"),
        ("strict", {"User": "0:0", "WorkingDir": "/root"}, "1000:1000 /home/user /home/user", "/home/user"),
    ],
    ids=["name and group", "unlisted ID", "read-only root", "root without sudo"],
)
def test_commands_and_files_get_the_image_s_user(start, profile, config, shown, home):
    with start(profile, **config) as sandbox:
        assert sandbox.commands.run(SHOW).stdout == shown + "\n"
        assert sandbox.files.write("note", "x").path == f"{home}/note"
        assert sandbox.commands.run("stat -c %u:%g ~/note").stdout.split() == shown.split()[:1]
