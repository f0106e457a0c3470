"""Network clients inside a sandbox, and policies for them."""

import json
import shlex
import textwrap

from harness.guest import shell

NO_ADDRESS, REFUSED = 6, 7  # curl's exit statuses


def curl(sandbox, url, options=""):
    """Runs curl. The options pass through the guest's shell, so they can name its variables."""
    return shell(sandbox, f"curl -sS --max-time 20 {options} {shlex.quote(url)}")


def python(sandbox, code, **options):
    """Runs a script that must not fail."""
    return sandbox.commands.run(f"python3 -u -c {shlex.quote(textwrap.dedent(code))}", **options)


def policy(profiles, **network):
    """Returns a policy with each profile's egress section. It ignores the host's proxy, unless told."""
    network = {name: value for name, value in ({"proxy": "none"} | network).items() if value is not None}
    profiles = {name: {"egress": egress} for name, egress in profiles.items()}
    return json.dumps({"version": 1, "network": network, "profiles": profiles}, indent=1, default=str)


def on_loopback(*names):
    """Returns a policy's network.hosts."""
    return dict.fromkeys(names, "127.0.0.1")


def local_rule(host, *servers, **more):
    """Returns a rule for the ports of some servers on loopback."""
    return {"host": host, "ports": [server.port for server in servers], "private": True} | more


def open_guest(server, profile="standard", template="base", **arguments):
    return server.create(template=template, metadata={"caisson.profile": profile}, **arguments)


def egress_events(server, sandbox, action):
    """Returns the details of a sandbox's egress.<action> records."""
    events = server.events(sandbox.sandbox_id)
    return [event["details"] for event in events if event["action"] == f"egress.{action}"]
