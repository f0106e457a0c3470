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
    found = {}
    for _ in range(12):
        sandbox = of_profile(cluster, profile, **arguments)
        found.setdefault(cluster.worker_of(sandbox.sandbox_id), sandbox)
        if len(found) == len(cluster.workers):
            return [found[worker] for worker in cluster.workers]
    raise AssertionError("every sandbox went to one worker")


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
