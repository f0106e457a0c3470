"""What several of these files do."""

import contextlib
import signal

V1 = "/caisson/v1"


def restart(cluster, policy):
    cluster.stop()
    cluster.policy_file.write_text(policy)
    cluster.start()


def ok(answer):
    assert answer.is_success, answer.text
    return answer.json() if answer.content else None


def key(secret):
    return {"X-API-Key": secret}


def of_profile(cluster, profile, **arguments):
    return cluster.create(template="base", metadata={"caisson.profile": profile}, **arguments)


def on_each_worker(cluster, profile="standard", **arguments):
    return cluster.on_each_worker(lambda: of_profile(cluster, profile, **arguments))


def move(cluster, sandbox):
    """Leaves a sandbox to the other worker, or if it is paused to none."""
    cluster.worker_of(sandbox.sandbox_id).stop()


@contextlib.contextmanager
def frozen(member):
    member.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        member.process.send_signal(signal.SIGCONT)
