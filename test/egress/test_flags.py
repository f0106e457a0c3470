"""The network's flags of caisson run, and the caisson policy commands."""

import json

import pytest
from harness.clients import NO_ADDRESS, on_loopback, policy

POLICY = """\
version: 1
profiles:
  standard:
    egress:
      allow:
        - {host: api.test, methods: [GET, POST], paths: [/v1/*], ask: [POST], secret: token}
        - "*.cdn.test"
"""


@pytest.fixture
def fetch(caisson, web, tmp_path):
    """Fetches a page from a.test in a one-shot run, with some flags."""
    file = tmp_path / "policy.yaml"
    file.write_text(policy({}, hosts=on_loopback("a.test")))
    return lambda *flags: caisson("run", "--policy", file, *flags, "--", "curl", "-s", web.url("a.test"))


def test_n1_a_run_has_no_network_and_says_what_it_was_refused(fetch, web):
    done = fetch()
    assert done.returncode == NO_ADDRESS
    assert done.stderr.count("a.test is denied by profiles.strict.egress.allow") == 1
    assert "--allow" in done.stderr
    (denial,) = json.loads(fetch("--json").stdout)["denials"]
    assert (denial["target"], denial["rule"]) == ("a.test", "profiles.strict.egress.allow")
    assert web.connections == []


def test_n3_a_private_address_takes_its_own_flag(fetch, web):
    assert "it is a private or loopback address" in fetch("--allow", f"a.test:{web.port}").stderr
    assert web.connections == []
    assert fetch("--allow-private", f"a.test:{web.port}").stdout == "hello"


def test_a_url_is_not_a_host(fetch):
    done = fetch("--allow", "https://a.test/page")
    assert done.returncode == 125
    assert 'takes a host, such as "a.test"' in done.stderr


@pytest.fixture
def file(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return tmp_path / "policy.yaml"


def test_check_passes_a_good_file_and_gives_the_line_of_a_mistake(caisson, file):
    done = caisson("policy", "check", file)
    assert (done.returncode, done.stderr) == (0, "")
    file.write_text(POLICY.replace("methods", "method"))
    done = caisson("policy", "check", file)
    assert done.returncode != 0
    assert ":6" in done.stderr or "line 6" in done.stderr


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["https://api.test/v1/a"], "allow: by profiles.standard.egress.allow[0]"),
        (["https://API.test./v1/a"], "The broker adds the secret token"),
        (["-X", "POST", "https://api.test/v1/a"], "ask: profiles.standard.egress.allow[0]"),
        (["x.cdn.test"], "its TLS is not opened"),
        (["--allow", "other.test", "other.test"], "allow: by --allow other.test"),
        (["https://api.test/v2"], "deny: GET api.test:443/v2"),
        (["http://api.test/v1/a"], "deny: http://api.test/v1/a"),
        (["tcp://x.cdn.test:22"], "deny: x.cdn.test:22"),
    ],
)
def test_explain(caisson, file, args, says):
    done = caisson("policy", "explain", "--policy", file, *args)
    assert says in done.stdout
    assert done.returncode == says.startswith("deny")
