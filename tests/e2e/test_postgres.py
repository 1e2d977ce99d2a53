"""PostgreSQL as it is deployed: far away, behind a pooler, replicated, or frozen."""

import contextlib
import os
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from harness import SMALL, TIMEOUT_SECONDS, wait_until

# A hang lasts for ever, and this is many times what hone should take to give up.
PATIENCE_SECONDS = TIMEOUT_SECONDS / 5


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def configure(postgres, line):
    """Adds a setting, and restarts the server on loopback."""
    with (postgres.folder / "data/postgresql.conf").open("a") as file:
        print(line, file=file)
    postgres._options = postgres._options.replace("-h ''", "-h 127.0.0.1")
    postgres.control("restart")


@contextlib.contextmanager
def frozen(postgres):
    server = postgres.pid()
    os.kill(server, signal.SIGSTOP)
    children = Path(f"/proc/{server}/task/{server}/children").read_text().split()
    try:
        for child in children:
            os.kill(int(child), signal.SIGSTOP)
        yield
    finally:
        for pid in [*children, server]:
            os.kill(int(pid), signal.SIGCONT)


@contextlib.contextmanager
def without_its_replica(postgres):
    def require(names):
        postgres.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        postgres.sql("SELECT pg_reload_conf()")

    require("absent")
    yield
    require("")


@pytest.mark.parametrize("stall", [frozen, without_its_replica])
def test_a_stalled_server_hangs_no_call_probe_or_sigterm(hone, start, postgres, stall):
    def start_leader(name):
        postgres.sql(f"CREATE DATABASE {name}")
        url = postgres.url.replace("/postgres?", f"/{name}?")
        addresses = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
        coordinator = start("hone-coordinator", *addresses, "--db", url)
        server, site = coordinator.announcement(), coordinator.announcement()
        hone("tune", *SMALL, "--detach", "--server", server)
        return coordinator.process, server, site

    def readiness():
        try:
            return urllib.request.urlopen(site + "readyz").status
        except urllib.error.HTTPError as error:
            return error.code

    (stopped, _, _), (_, server, site) = start_leader("stopped"), start_leader("kept")
    with stall(postgres):
        wait_until(
            lambda: (
                stall is frozen
                or postgres.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
            ),
            "commits wait",
        )
        calls = [hone.start("tune", *SMALL, "--detach", "--server", server) for _ in range(4)]
        stopped.terminate()
        assert stopped.wait(PATIENCE_SECONDS) == 0
        for call in calls:
            assert "PostgreSQL" in call.communicate(timeout=PATIENCE_SECONDS)[1]
            assert call.returncode == 1
        wait_until(lambda: readiness() == 503, "it is not ready")
    wait_until(lambda: readiness() == 200, "it is ready again")
    hone("tune", *SMALL, "--detach", "--server", server)


def test_pgbouncer_may_give_each_transaction_any_session(hone, postgres):
    settings = postgres.folder / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\npostgres = host={postgres.folder} user=hone\n"
        f"[pgbouncer]\nunix_socket_dir = {postgres.folder}\nlisten_port = 6432\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )
    user = "nobody" if os.geteuid() == 0 else None
    with subprocess.Popen(["/usr/sbin/pgbouncer", "--quiet", settings], user=user) as pooler:
        try:
            wait_until((postgres.folder / ".s.PGSQL.6432").exists, "PgBouncer listens")
            postgres.url += "&port=6432"
            for _ in range(2):
                hone("tune", *SMALL, "--trials", 2, "--db", postgres.url)
            assert len(hone.json("records", "--db", postgres.url)) == 4
            changed = "SELECT name FROM pg_settings WHERE source = 'session'"
            assert set(postgres.sql(changed)) <= {"application_name", "client_encoding"}
            assert postgres.sql("SELECT name FROM pg_prepared_statements") == []
        finally:
            pooler.kill()


def test_keyword_value_pairs_name_a_server_and_their_password_is_never_shown(hone, postgres):
    pairs = f"host={postgres.folder} user=hone dbname=postgres password=swordfish"
    assert "none of hone's tables" in hone.refusal("jobs", "--db", pairs)
    assert postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    results = [hone("tune", *SMALL, "--trials", 1, "--db", pairs)]
    assert postgres.sql("SELECT count(*) FROM records") == ["1"]
    for malformed in ("Server=db;Password=swordfish", "postgres:/me:swordfish@db/hone"):
        results.append(hone("import", "-", "--db", malformed, status=2))
    assert not any("swordfish" in result.stdout + result.stderr for result in results)
    assert not list(hone.folder.glob("**/*swordfish*"))


def test_a_remote_server_must_prove_its_name_unless_an_sslmode_is_stated(hone, postgres, keys):
    # A connection to 0.0.0.0 stays on this machine, but is not to a loopback address by its name.
    port = free_port()
    url = f"postgresql://hone@localhost:{port}/postgres?hostaddr=0.0.0.0"
    hone.env["HOME"] = str(hone.folder)
    hone.env["PGSSLROOTCERT"] = str(keys / "server.crt")
    configure(postgres, f"port = {port}")
    assert "sslmode" in hone.refusal("import", "-", "--db", url, status=1)
    hone("import", "-", "--db", url + "&sslmode=prefer")
    hone("jobs", "--db", url.partition("?")[0])

    hone.env["PGSERVICEFILE"] = hone.write("services", f"[far]\nhost=0.0.0.0\nport={port}\n")
    service = "service=far user=hone dbname=postgres"
    assert "sslmode" in hone.refusal("jobs", "--db", service, status=1)
    hone.write("services", f"[far]\nhost=0.0.0.0\nport={port}\nsslmode=disable\n")
    hone("jobs", "--db", service)

    data = postgres.folder / "data"
    for name in ("server.crt", "server.key"):
        (data / name).write_bytes((keys / name).read_bytes())
        (data / name).chmod(0o600)
        os.chown(data / name, data.stat().st_uid, -1)
    configure(postgres, "ssl = on")
    hone("jobs", "--db", url)
    assert "does not match" in hone.refusal(
        "jobs", "--db", url.replace("localhost", "other.invalid"), status=1
    )
