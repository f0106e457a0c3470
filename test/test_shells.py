"""Commands on an image whose shell is not the one that the SDKs ask for."""

import pytest
from e2b import AuthenticationException, InvalidArgumentException

RESET = "PATH=/usr/bin:/bin; export PATH\n"
SCRIPTS = 'for script in /etc/profile.d/*.sh; do . "$script"; done\n'


def test_a_login_profile_does_not_lose_the_path(new_sandbox):
    path = "/opt/venv/bin:/usr/bin:/bin"
    sandbox = new_sandbox(template="base", envs={"PATH": path})
    show = "echo $PATH ${CAISSON_PATH-unset}"
    sandbox.files.write("/etc/profile", RESET, user="root")
    assert sandbox.commands.run(show).stdout == f"{path} unset\n"
    sandbox.files.write("/etc/profile", RESET + SCRIPTS, user="root")
    sandbox.files.write("/etc/profile.d/conda.sh", "PATH=/opt/conda/bin:$PATH\n", user="root")
    assert sandbox.commands.run(show).stdout == f"/opt/conda/bin:{path} unset\n"


def test_commands_fall_back_from_bash_to_sh_to_none(base):
    base.commands.run("mv /bin/bash /usr/local/bin", user="root")
    assert base.commands.run("echo $BASH").stdout == "/usr/local/bin/bash\n"
    base.files.remove("/usr/local/bin/bash")
    assert base.commands.run("echo ${BASH-plain} | cat").stdout == "plain\n"
    base.files.remove("/bin/sh")
    assert base.commands.run("""printf '<%s>' "a b" c\\ d '$e' ''""").stdout == "<a b><c d><$e><>"
    for command in ("echo $HOME", "true && true", "ls *", "A=b env"):
        with pytest.raises(InvalidArgumentException, match="no shell"):
            base.commands.run(command)
    with pytest.raises(InvalidArgumentException, match="missing: command not found"):
        base.commands.run("missing --help")


def test_a_user_may_be_a_number(base):
    show = "echo $(id -u):$(id -g) $HOME $PWD"
    assert base.commands.run(show, user="1000").stdout == "1000:1000 /home/user /home/user\n"
    assert base.commands.run(show, user="4321").stdout == "4321:0 / /\n"
    assert base.commands.run(show, user="nobody").stdout == "65534:65534 /nonexistent /\n"
    assert base.files.write("/tmp/theirs", "", user="4321:adm")
    assert base.commands.run("stat -c %u:%G /tmp/theirs").stdout == "4321:adm\n"
    for user in ("4294967295", "user:no-such-group"):
        with pytest.raises(AuthenticationException):
            base.files.write("/tmp/theirs", "", user=user)
