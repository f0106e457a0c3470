"""The PostgreSQL broker, between a real client in a guest and a real server."""

import contextlib
import importlib.metadata
import io
import json
import os
import pwd
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import types
import zipfile
from pathlib import Path

import pg8000.native
import pytest
from e2b import CommandExitException
from harness import Server, eventually, shell
from harness.approvals import answer, held, waiting
from harness.backends import postgres_programs
from harness.upstream import Authority

PASSWORD = "password-" + secrets.token_hex(16)

POLICY = """
version: 1
network:
  hosts: {{db.test: 127.0.0.1, own.test: 127.0.0.1, impostor.test: 127.0.0.1, stale.test: 127.0.0.1}}
  ca_file: {ca}
profiles:
  standard:
    egress:
      allow:
        - {{host: db.test, ports: [{port}], protocol: postgres, private: true, secret: db, ask: true}}
        - {{host: own.test, ports: [{port}], protocol: postgres, private: true}}
        - {{host: impostor.test, ports: [{port}], protocol: postgres, private: true, secret: db}}
        - {{host: stale.test, ports: [{port}], protocol: postgres, private: true, secret: stale}}
"""

# It runs statements on one connection, and prints the rows or the error of each. One with
# parameters goes by the extended protocol, and one without by the simple.
CLIENT = """
import json, os, ssl
import pg8000.native

def attempt(action):
    try:
        return action()
    except pg8000.native.DatabaseError as error:
        return {"code": error.args[0]["C"], "message": error.args[0]["M"]}

def session(statements, tls, prepare=None, **login):
    connection = pg8000.native.Connection(ssl_context=tls and ssl.create_default_context(), **login)
    if prepare:
        prepared = connection.prepare(prepare)
        return [attempt(lambda: prepared.run(**values)) for values in statements]
    steps = ((step, {}) if isinstance(step, str) else step for step in statements)
    return [attempt(lambda: connection.run(sql, **values)) for sql, values in steps]

print(json.dumps(attempt(lambda: session(**json.loads(os.environ["JOB"])))))
"""


def driver():
    """Returns pg8000 and what it needs, which are all pure Python, as a zip archive."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for package in ("pg8000", "scramp", "asn1crypto", "python-dateutil", "six"):
            for file in importlib.metadata.files(package):
                if file.suffix == ".py" and file.parts[0] != ".." or file.name == "METADATA":
                    archive.write(file.locate(), str(file))
    return packed.getvalue()


def give_client(sandbox):
    sandbox.files.write("driver.zip", driver())
    sandbox.files.write("client.py", CLIENT)
    sandbox.commands.run("python3 -m zipfile -e driver.zip .")


@contextlib.contextmanager
def postgres(certificate, key):
    """Runs a server that takes only SCRAM inside TLS, and yields its port and its log."""
    # It refuses to run as root, and pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        folder, account = Path(name), {}
        (folder / "password").write_text(PASSWORD)
        (folder / "hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        shutil.copy(certificate, folder / "server.crt")
        Path(shutil.copy(key, folder / "server.key")).chmod(0o600)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, *folder.iterdir()):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        initdb = ["-Ddata", "-Uapp", "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "--no-locale", "-N"]
        subprocess.run([postgres_programs() / "initdb", *initdb], cwd=folder, check=True, **account)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": port,
            "unix_socket_directories": "",
            "hba_file": folder / "hba.conf",
            "ssl": "on",
            "ssl_cert_file": folder / "server.crt",
            "ssl_key_file": folder / "server.key",
            "fsync": "off",
            "log_connections": "on",
        }
        command = [
            postgres_programs() / "postgres",
            "-D",
            "data",
            *(f"--{k}={v}" for k, v in settings.items()),
        ]
        log = folder / "log"
        with log.open("w") as to, subprocess.Popen(command, cwd=folder, stderr=to, **account) as process:
            try:
                eventually(lambda: "ready to accept" in log.read_text() or process.poll(), "PostgreSQL")
                assert process.poll() is None, log.read_text()
                yield port, log
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("authority"))
    with (
        postgres(*authority.issue("db.test", "own.test", "stale.test")) as (port, log),
        pg8000.native.Connection("app", "127.0.0.1", "postgres", port, PASSWORD) as direct,
    ):
        direct.run("CREATE TABLE orders (item text)")
        yield types.SimpleNamespace(ca=authority.file, port=port, log=log, run=direct.run)


@pytest.fixture(scope="module")
def server(tmp_path_factory, database):
    policy = POLICY.format(ca=database.ca, port=database.port)
    with Server(tmp_path_factory.mktemp("server"), policy, ["--pool", "0"]) as own:
        own.cli("secret", "set", "db", "--postgres", "app", input=PASSWORD, check=True)
        own.cli("secret", "set", "stale", "--postgres", "app", input="an-older-password", check=True)
        yield own


@pytest.fixture(scope="module")
def guest(server):
    sandbox = server.create(template="base", timeout=600)
    give_client(sandbox)
    return sandbox


@pytest.fixture
def connect(guest, database):
    """Starts a client in the guest, with the table empty."""
    database.run("TRUNCATE orders")

    def start(*statements, **options):
        usual = {
            "host": "db.test",
            "port": database.port,
            "user": "guest",
            "database": "postgres",
            "tls": True,
        }
        job = json.dumps(usual | options | {"statements": statements})
        return guest.commands.run("exec python3 client.py", envs={"JOB": job}, background=True)

    return start


def results(client):
    return json.loads(client.wait().stdout)


def orders(database):
    return [item for (item,) in database.run("SELECT item FROM orders ORDER BY item")]


@pytest.mark.parametrize("tls", [True, False], ids=["verified TLS", "plain"])
def test_s2_the_broker_logs_in_for_a_guest_that_has_no_password(server, guest, connect, tls):
    who = (
        "SELECT usename, ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE pid = pg_backend_pid()"
    )
    assert results(connect(who, tls=tls)) == [[["app", True]]]
    assert PASSWORD not in guest.commands.run("env").stdout + server.audit_log() + server.log()
    assert "egress.login" in [event["action"] for event in server.events(guest.sandbox_id)]


def test_reads_pass_by_both_protocols_and_are_recorded(server, guest, connect):
    simple = "SELECT count(*), 'é' FROM orders"
    large = "SELECT repeat('x', 100) FROM generate_series(1, 2000)"
    client = connect(simple, ["SELECT upper(:word)", {"word": "private-value"}], large, "SELECT 1/0")
    *rows, failure = results(client)
    assert rows == [[[0, "é"]], [["PRIVATE-VALUE"]], [["x" * 100]] * 2000]
    assert failure == {"code": "22012", "message": "division by zero"}

    recorded = [e["details"] for e in server.events(guest.sandbox_id) if e["action"] == "egress.statement"]
    assert [(d["sql"], d["parameters"]) for d in recorded[-4:-2]] == [(simple, 0), ("SELECT upper($1)", 1)]
    assert {(d["user"], d["database"], d["read"]) for d in recorded[-4:]} == {("app", "postgres", True)}
    assert "private-value" not in server.audit_log()


@pytest.mark.parametrize(
    ("write", "shown"),
    [
        ("INSERT INTO orders VALUES ('tea')", "INSERT INTO orders VALUES ('tea')"),
        (
            ["INSERT INTO orders VALUES (:item)", {"item": "tea"}],
            'INSERT INTO orders VALUES ($1)\n-- $1 = "tea"',
        ),
    ],
    ids=["simple", "extended"],
)
def test_a1_a_write_is_held_and_a_refusal_leaves_the_session_usable(
    server, guest, database, connect, write, shown
):
    client = connect(write, "SELECT count(*) FROM orders", write, "SELECT item FROM orders")
    answer(server, held(server, guest), False, reason="no tea")
    approval = held(server, guest)
    assert (approval["kind"], approval["head"]) == ("postgres", shown)
    assert orders(database) == []
    answer(server, approval, True)

    refusal, count, _, after = results(client)
    assert refusal["code"] == "42501"
    assert "the answer was no: no tea" in refusal["message"]
    assert (count, after, orders(database)) == ([[0]], [["tea"]], ["tea"])


def test_a1_a_refusal_fails_its_transaction_as_any_error_does(server, guest, database, connect):
    insert = "INSERT INTO orders VALUES ('tea')"
    client = connect("BEGIN", insert, "DROP TABLE orders", "SELECT 1", "ROLLBACK", "SELECT 2")
    answer(server, held(server, guest), True)
    answer(server, held(server, guest), False)
    _, _, refusal, aborted, _, after = results(client)
    assert (refusal["code"], aborted["code"], after, orders(database)) == ("42501", "25P02", [[2]], [])


def test_a2_each_run_of_a_prepared_write_is_held(server, guest, database, connect):
    runs = [{"item": item} for item in ("tea", "coffee", "milk")]
    client = connect(*runs, prepare="INSERT INTO orders VALUES (:item)")
    for run in runs:
        approval = held(server, guest)
        assert approval["head"] == f'INSERT INTO orders VALUES ($1)\n-- $1 = "{run["item"]}"'
        answer(server, approval, run["item"] != "coffee")
    client.wait()
    assert orders(database) == ["milk", "tea"]


def test_a1_a_write_that_starts_like_a_read_is_held(server, guest, connect):
    writes = [
        "SELECT 1; DELETE FROM orders",
        "WITH gone AS (DELETE FROM orders RETURNING item) SELECT * FROM gone",
        "SELECT * INTO copied FROM orders",
        "SELECT lo_create(0)",
    ]
    client = connect(*writes)
    for write in writes:
        approval = held(server, guest)
        assert approval["head"] == write
        answer(server, approval, False)
    assert [result["code"] for result in results(client)] == ["42501"] * len(writes)


def test_a2_a_client_that_leaves_withdraws_its_statement(server, guest, database, connect):
    client = connect("INSERT INTO orders VALUES ('tea')")
    held(server, guest)
    client.kill()
    eventually(lambda: not waiting(server, guest), "the withdrawal")
    sessions = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'"
    eventually(lambda: database.run(sessions) == [[1]], "the broker's session to end")
    assert orders(database) == []


def test_a_rule_with_no_secret_or_ask_takes_the_guests_password_and_holds_nothing(database, connect):
    database.run("CREATE ROLE guest LOGIN PASSWORD 'its-own'; GRANT ALL ON orders TO guest")
    client = connect("INSERT INTO orders VALUES (current_user)", host="own.test", password="its-own")
    assert (results(client), orders(database)) == ([None], ["guest"])
    assert results(connect(host="own.test", password="another"))["code"] == "28P01"


def test_s2_no_login_goes_to_a_server_whose_certificate_is_for_another_name(database, connect):
    logins = database.log.read_text().count("connection authenticated")
    refusal = results(connect("SELECT 1", host="impostor.test"))
    assert "certificate" in refusal["message"]
    assert database.log.read_text().count("connection authenticated") == logins


def test_a_password_that_the_server_refuses_is_reported_without_it(connect):
    refusal = results(connect("SELECT 1", host="stale.test"))
    assert refusal == {"code": "28P01", "message": 'password authentication failed for user "app"'}


@pytest.fixture(scope="module")
def libpq(guest, database):
    """Copies this host's psql and pgbench in with their libraries, and returns what starts one."""
    clients = [postgres_programs() / "psql", postgres_programs() / "pgbench"]
    libraries = set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *clients], text=True)))
    files = [*clients, *map(Path, libraries)]
    guest.files.write_files([{"path": f"pg/{file.name}", "data": file.read_bytes()} for file in files])
    (loader,) = (file.name for file in files if file.name.startswith("ld-"))
    guest.commands.run(f"chmod +x pg/{loader}")
    login = f"PGHOST=db.test PGPORT={database.port} PGDATABASE=postgres PGSSLMODE=verify-full"
    return f"{login} PGSSLROOTCERT=$SSL_CERT_FILE pg/{loader} --library-path pg pg/"


def test_psql_describes_a_table_unheld_and_copies_after_approval(server, guest, database, libpq):
    database.run("TRUNCATE orders")
    described = shell(guest, rf"{libpq}psql -wX -c '\dt' -c '\d orders'", timeout=20)
    assert re.search(r"item +\| text", described.stdout), described.stderr
    copy = f"seq 20000 | {libpq}psql -wX -c 'COPY orders FROM STDIN'"
    client = guest.commands.run(copy, background=True)
    answer(server, held(server, guest), True)
    assert client.wait().stdout == "COPY 20000\n"


@pytest.mark.parametrize("mode", ["extended", "prepared"])
def test_a1_a_refusal_in_a_pipeline_undoes_its_batch(server, guest, database, libpq, mode):
    database.run("TRUNCATE orders")
    steps = ["SELECT 1;", "INSERT INTO orders VALUES ('tea');", "INSERT INTO orders VALUES ('milk');"]
    guest.files.write("batch.sql", "\n".join([r"\startpipeline", *steps, r"\endpipeline"]))
    for approve, kept in [(False, []), (True, ["milk", "tea"])]:
        client = guest.commands.run(f"{libpq}pgbench -nt1 -M{mode} -fbatch.sql || true", background=True)
        answer(server, held(server, guest), True)
        approval = held(server, guest)
        assert approval["head"] == steps[2]
        answer(server, approval, approve)
        assert ("the answer was no" in client.wait().stderr) != approve
        assert orders(database) == kept


def test_a_client_can_cancel_its_query(guest, database, libpq):
    with_lock = f"{libpq}psql -wX -c 'SELECT * FROM orders'"
    database.run("BEGIN; LOCK orders")
    try:
        client = guest.commands.run(f"exec env {with_lock} 2>&1", background=True)
        eventually(lambda: database.run("SELECT 1 FROM pg_locks WHERE NOT granted"), "the query to wait")
        guest.commands.run(f"kill -INT {client.pid}")
        with pytest.raises(CommandExitException) as ended:
            client.wait()
        assert "canceling statement due to user request" in ended.value.stdout
    finally:
        database.run("ROLLBACK")


def test_g4_a_login_with_no_statement_is_untrusted_content(server, database):
    login = {"host": "db.test", "port": database.port, "user": "guest", "database": "postgres", "tls": False}
    with server.create(template="base") as box:
        give_client(box)
        job = json.dumps(login | {"statements": []})
        assert box.commands.run("python3 client.py", envs={"JOB": job}).stdout == "[]\n"
        marks = [
            event["details"] for event in server.events(box.sandbox_id) if event["action"] == "sandbox.mark"
        ]
    assert [mark["untrusted"] for mark in marks] == ["db.test"]
