"""Two fronts and two workers, driven by the official SDK through one fault after another.

After each, all that the release has acknowledged since it was installed is tried again.
"""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import SandboxException, SandboxQuery, SandboxState
from e2b_code_interpreter import Sandbox
from harness import CAISSON, eventually
from ledger import Ledger
from node import outage, run
from release import Release
from traffic import BEACON_POLICY, Beacon, Traffic, counting

INTERPRETER = "code-interpreter-v1"
LOST_WITHIN = 15


@pytest.fixture(scope="module")
def release():
    with Release({"policy": BEACON_POLICY}) as installed:
        yield installed


@pytest.fixture(scope="module")
def ledger(release):
    ledger = Ledger(release)
    interpreter = ledger.witness(INTERPRETER)
    ledger.snapshot(interpreter)
    ledger.pause(interpreter)
    ledger.check_audit_log()
    return ledger


@pytest.fixture(scope="module")
def beacon():
    with Beacon() as listening:
        yield listening
        listening.shutdown()


@pytest.fixture(autouse=True)
def _tidy(release):
    yield
    print(release.namespace.log_tails())
    release.settle()
    running = Sandbox.list(SandboxQuery(state=[SandboxState.RUNNING]), **release.options())
    for sandbox in running.next_items():
        Sandbox.kill(sandbox.sandbox_id, **release.options())


def witness_on(worker, ledger, template="base"):
    """Those that land elsewhere stay meanwhile, since a front prefers the emptier worker."""
    with contextlib.ExitStack() as others:
        for _ in range(20):
            witness = ledger.witness(template)
            if ledger.release.worker_of(witness.sandbox) == worker:
                return witness
            others.enter_context(witness.sandbox)
    raise AssertionError(f"no sandbox was placed on {worker}")


def short_lives(ledger):
    def create_run_kill():
        with ledger.create() as sandbox:
            assert ledger.command(sandbox, "echo lived") == "lived\n"

    return create_run_kill


def pausing(ledger):
    witness = ledger.pause(ledger.witness())

    def resume_write_pause():
        ledger.resume(witness)
        witness.write()
        ledger.pause(witness)

    return resume_write_pause


def assert_reported_lost(release, sandbox, since):
    def ended():
        time.sleep(0.2)
        answer = release.admin("GET", f"/caisson/v1/sandboxes/{sandbox.sandbox_id}")
        # Until then, nobody can say how it is.
        return answer.status_code != 503 and answer.raise_for_status().json()["state"] == "ended"

    eventually(ended, "the sandbox to be reported lost")
    took = time.monotonic() - since
    print(f"reported lost after {took:.1f} s")
    assert took < LOST_WITHIN
    assert release.describe(sandbox)["cause"] == "worker_lost"


def assert_unavailable(answer, cause):
    assert answer.status_code == 503, answer.text
    assert cause in answer.json()["message"]


def test_a_killed_front_takes_nothing_with_it(release, ledger):
    doomed, other = release.fronts()
    running, paused = (ledger.witness(**release.options(doomed)) for _ in range(2))
    through_other = Sandbox.connect(running.sandbox.sandbox_id, **release.options(other))
    with Traffic(counting(ledger, through_other)) as traffic:
        ledger.snapshot(running)
        ledger.pause(paused)
        ledger.command(running.sandbox, "true")
        doomed.signal(signal.SIGKILL)
        running.sandbox = through_other
        paused.sandbox = Sandbox.connect(paused.sandbox.sandbox_id, **release.options(other))
        paused.check()
        ledger.pause(paused)
        eventually(lambda: time.sleep(1) or doomed.now().restarts > doomed.restarts, "its restart", 120)
        release.settle()
    assert traffic.errors == []
    running.check(Sandbox.connect(running.sandbox.sandbox_id, **release.options(doomed)))
    # The ledger outlasts these fronts.
    paused.sandbox = Sandbox.connect(paused.sandbox.sandbox_id, **release.options())
    ledger.pause(paused)
    ledger.check()


def test_a_killed_worker_loses_only_what_was_running_on_it(release, ledger):
    doomed, other = release.workers()
    running, paused, elsewhere = (witness_on(worker, ledger) for worker in (doomed, doomed, other))
    with Traffic(counting(ledger, elsewhere.sandbox)) as traffic, contextlib.ExitStack() as fault:
        ledger.snapshot(running)
        ledger.pause(paused)
        ledger.command(running.sandbox, "true")
        # As when its node dies, neither a reset nor a restart tells the fronts.
        fault.enter_context(doomed.cut_off())
        doomed.signal(signal.SIGKILL)
        assert_reported_lost(release, running.sandbox, time.monotonic())
        with pytest.raises(SandboxException, match="worker"):
            running.sandbox.commands.run("true")
        ledger.check()
        assert release.worker_of(paused.sandbox) == other
    assert traffic.errors == []
    elsewhere.check()
    release.settle()
    witness_on(doomed, ledger).check()


def test_a_worker_that_crashes_in_the_midst_of_work_has_acknowledged_only_what_is_kept(release, ledger):
    doomed, _ = release.workers()
    running = witness_on(doomed, ledger)

    def snapshot():
        running.write()
        ledger.snapshot(running)
        time.sleep(1)

    def command():
        with contextlib.suppress(SandboxException):  # a snapshot may cut it
            ledger.command(running.sandbox, "true")

    with ThreadPoolExecutor() as pool:

        def until_it_fails(step):
            while release.describe(running.sandbox)["state"] != "ended":
                step()

        before = len(ledger.snapshots)
        work = [pool.submit(until_it_fails, step) for step in (snapshot, command)]
        eventually(lambda: len(ledger.snapshots) > before + 1 or work[0].done(), "snapshots", 120)
        assert not any(each.done() for each in work), [each.exception() for each in work if each.done()]
        doomed.signal(signal.SIGKILL)
        assert_reported_lost(release, running.sandbox, time.monotonic())
    release.settle()
    ledger.check()


def test_a_drain_moves_sandboxes_and_their_callers_see_no_error(release, ledger, beacon):
    leaving, other = release.workers()
    shell, interpreter = witness_on(leaving, ledger), witness_on(leaving, ledger, INTERPRETER)
    paused = ledger.pause(witness_on(leaving, ledger))
    beacon.follow(shell.sandbox)
    ends_at = shell.sandbox.get_info().end_at
    with Traffic(counting(ledger, shell.sandbox), interpreter.check, short_lives(ledger)) as traffic:
        open_call = shell.sandbox.commands.run("sleep 5; echo finished", background=True)
        assert leaving.evict().returncode == 0
        assert "disruption budget" in other.evict().stderr
        assert open_call.wait().stdout == "finished\n"
        leaving.await_gone()
    assert traffic.errors == []
    for witness in shell, interpreter:
        assert release.worker_of(witness.sandbox) != leaving
        witness.check()
    assert shell.sandbox.get_info().end_at == ends_at
    beacon.await_call(shell.sandbox)
    assert beacon.path_of(shell.sandbox) == [leaving.ip, release.worker_of(shell.sandbox).ip]
    assert paused.sandbox.get_info().state == SandboxState.PAUSED
    ledger.check()


def test_a_rolling_upgrade_under_traffic_loses_nothing(release, ledger, beacon):
    old = {*release.fronts(), *release.workers()}
    running = [witness_on(worker, ledger) for worker in release.workers()]
    beacon.follow(running[0].sandbox)
    run("cluster-image", "patch", "next", CAISSON)
    steps = [counting(ledger, witness.sandbox) for witness in running]
    with Traffic(*steps, short_lives(ledger), pausing(ledger), rest=0.3) as traffic:
        release.install({"image": {"tag": "next"}})
    assert traffic.errors == []
    new = {*release.fronts(), *release.workers()}
    assert not new & old and {pod.spec["containers"][0]["image"] for pod in new} == {"localhost/caisson:next"}
    for witness in running:
        witness.check()
    beacon.await_call(running[0].sandbox)
    path = beacon.path_of(running[0].sandbox)
    assert len(path) == len(set(path)) > 1
    ledger.check()


@pytest.mark.parametrize(("how", "seconds"), [("stop", 0), ("kill", 2 * LOST_WITHIN)])
def test_while_the_database_is_away_callers_are_told_so_and_sandboxes_go_on(
    release, ledger, beacon, how, seconds
):
    pods = {pod: pod.restarts for pod in release.fronts() + release.workers()}
    running, paused = ledger.witness(), ledger.witness()
    beacon.follow(running.sandbox)
    ledger.snapshot(running)
    ledger.pause(paused)
    ledger.command(running.sandbox, "true")
    with outage("database", how):
        # The longer one outlasts the probes, and the time after which a silent worker is given up.
        time.sleep(seconds)
        assert_unavailable(release.http("POST", "/sandboxes", json={"templateID": "base"}), "database")
        assert_unavailable(release.http("GET", "/v2/sandboxes"), "database")
        for witness, call in (running, "pause"), (running, "snapshots"), (paused, "connect"):
            path = f"/sandboxes/{witness.sandbox.sandbox_id}/{call}"
            assert_unavailable(
                release.http("POST", path, json={"timeout": 60} if call == "connect" else {}), "database"
            )
    # Calls may fail until the connections are back.
    with Traffic(running.check, short_lives(ledger)):
        beacon.await_call(running.sandbox)
    assert len(beacon.path_of(running.sandbox)) == 1
    assert {pod: pod.restarts for pod in release.fronts() + release.workers()} == pods
    ledger.check()


def test_while_the_storage_is_away_nothing_is_acknowledged_that_needs_it(release, ledger):
    running = ledger.witness()
    ledger.snapshot(running)
    running.write()
    ledger.pause(ledger.witness())
    snapshots = len(running.sandbox.list_snapshots().next_items())
    with outage("storage", "kill"):
        for call in "pause", "snapshots":
            assert_unavailable(
                release.http("POST", f"/sandboxes/{running.sandbox.sandbox_id}/{call}", json={}), "storage"
            )
            assert running.sandbox.get_info().state == SandboxState.RUNNING
            running.check()
        short_lives(ledger)()
    assert len(running.sandbox.list_snapshots().next_items()) == snapshots
    ledger.pause(running)
    # New workers have no copy of their own, and so show what the storage has.
    release.install({"worker": {"podAnnotations": {"restarted": "after the outage"}}})
    ledger.check()


def test_a_drain_waits_for_the_storage(release, ledger):
    running = ledger.witness()
    leaving = release.worker_of(running.sandbox)
    with outage("storage", "kill"):
        assert leaving.evict().returncode == 0
        eventually(
            lambda: (
                time.sleep(1) or "could not move" in release.namespace.kubectl("logs", leaving.name).stdout
            ),
            "a try",
            120,
        )
        running.check()
        running.write()
    leaving.await_gone()
    running.check()
    ledger.check()


@contextlib.contextmanager
def frozen(worker):
    worker.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        worker.signal(signal.SIGCONT)


@pytest.mark.parametrize("fault", [lambda worker: worker.cut_off(), frozen], ids=["cut_off", "frozen"])
def test_a_worker_that_comes_back_too_late_runs_nothing_that_has_gone_elsewhere(
    release, ledger, beacon, fault
):
    absent, other = release.workers()
    running, paused = witness_on(absent, ledger), witness_on(absent, ledger)
    for witness in running, paused:
        beacon.follow(witness.sandbox)
    ledger.pause(paused)
    with ThreadPoolExecutor() as pool, fault(absent):
        began = time.monotonic()
        # This may wait in the worker's socket, and be read when the sandbox has long been another's.
        late = pool.submit(
            release.http, "POST", f"/sandboxes/{paused.sandbox.sandbox_id}/connect", json={"timeout": 3600}
        )
        assert_reported_lost(release, running.sandbox, began)
        assert late.result().status_code in (200, 201, 503)
        ledger.resume(paused)
        paused.write()
        beacon.await_call(paused.sandbox)
    eventually(lambda: time.sleep(1) or absent.now().restarts > absent.restarts, "it to start afresh", 120)
    ended = time.monotonic()
    release.settle()
    beacon.await_call(paused.sandbox)
    assert beacon.path_of(paused.sandbox) == [absent.ip, other.ip]
    assert beacon.path_of(running.sandbox, since=ended) == []
    assert release.describe(running.sandbox)["cause"] == "worker_lost"
    paused.check()
    paused.sandbox.kill()
    ledger.check()


def test_a_worker_that_comes_back_in_time_keeps_its_sandboxes(release, ledger):
    running = ledger.witness()
    worker = release.worker_of(running.sandbox)
    with worker.cut_off():
        time.sleep(3)
    with Traffic(running.check):
        time.sleep(LOST_WITHIN)
    assert release.worker_of(running.sandbox).restarts == worker.restarts
    ledger.check()


def test_a_new_installation_finds_all_that_the_last_one_saved(release, ledger):
    keys = release.secret("caisson-keys")
    address = release.namespace.get("service", "caisson")["spec"]["clusterIP"]
    release.uninstall()
    release.install({"api": {"service": {"clusterIP": address}}})
    assert release.secret("caisson-keys") == keys
    ledger.check()
