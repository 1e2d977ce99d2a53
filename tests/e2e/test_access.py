"""Who may use a coordinator, and which coordinators a client trusts."""

import contextlib
import socket
import sqlite3
import subprocess
import sys

import pytest
from harness import SMALL, TIMEOUT_SECONDS, wait_until

LOCAL = ["127.0.0.1:0", "127.0.0.9:0", "localhost:0", "unix:{}/socket"]


@pytest.fixture
def listen():
    """Starts a coordinator as the user of a `Hone`, and gives the addresses that it prints."""
    with contextlib.ExitStack() as stack:

        def start(hone, address, *flags):
            command = ("--listen", address.format(hone.folder), *flags)
            process = stack.enter_context(hone.start(*command, program="hone-coordinator"))
            stack.callback(process.kill)
            return [process.stdout.readline().split()[-1] for _ in range(1 + ("--http" in flags))]

        yield start


def refusal_of(hone, program, *args):
    process = hone.start(*args, program=program)
    try:
        _, errors = process.communicate(timeout=TIMEOUT_SECONDS / 10)
    finally:
        process.kill()
    assert process.returncode > 0
    return errors


@pytest.mark.parametrize("address", LOCAL)
def test_a_coordinator_serves_only_its_own_user(hone, other_user, listen, address):
    (server,) = listen(hone, address.format(other_user.folder))
    assert hone.json("jobs", "--server", server) == []
    other_user.env["HONE_INSECURE"] = "1"
    message = other_user.refusal("jobs", "--server", server, status=1)
    if server.startswith("unix:"):
        assert "Permission denied" in message
    else:
        assert "only its own user" in message
        assert "only its own user" in refusal_of(other_user, "hone-builder", "--server", server)


@pytest.mark.parametrize("address", LOCAL)
def test_another_users_coordinator_is_trusted_only_with_insecure(
    hone, other_user, listen, package, address
):
    (server,) = listen(other_user, address, "--insecure")
    assert "belongs to user" in hone.refusal("build", *SMALL, "--server", server, status=1)
    for worker in ("hone-builder", "hone-runner"):
        assert "belongs to user" in refusal_of(hone, worker, "--server", server)
    with pytest.raises(package.AccessError, match="belongs to user"):
        package.records(server=server)

    assert hone.json("jobs", "--server", server, "--insecure") == []
    assert package.records(server=package.Cluster(server, insecure=True)) == []


def test_a_worker_does_not_follow_an_address_to_another_user(hone, other_user, listen, start):
    first = start("hone-coordinator", "--listen", "127.0.0.1:0")
    server = first.announcement()
    builder = start("hone-builder", "--server", server)
    wait_until(lambda: hone.json("runners", "--server", server), "the builder has joined")
    first.kill()
    listen(other_user, server, "--insecure")
    assert builder.process.wait(TIMEOUT_SECONDS / 10) == 1
    assert other_user.json("runners", "--server", server) == []


def test_the_dashboards_data_is_for_the_own_user_and_metrics_for_all(hone, other_user, listen):
    _, url = listen(other_user, "127.0.0.1:0", "--http", "127.0.0.1:0")
    program = f"import sys, urllib.request as r; r.urlopen('{url}' + sys.argv[1])"

    def error_of(path, user=None):
        command = ["/usr/bin/python3" if user else sys.executable, "-c", program, path]
        return subprocess.run(command, user=user, capture_output=True, text=True).stderr

    assert "403" in error_of("view/cluster")
    assert error_of("view/cluster", other_user.user) == error_of("metrics") == ""


def test_a_live_socket_is_not_taken_over_and_a_dead_one_is(hone, start):
    server = f"unix:{hone.folder}/socket"
    first = start("hone-coordinator", "--listen", server)
    first.announcement()
    job = hone("tune", *SMALL, "--detach", "--server", server).stdout.strip()
    assert "in use" in refusal_of(hone, "hone-coordinator", "--listen", server, "--db", "other.db")
    assert job in hone("jobs", "--server", server).stdout
    first.kill()
    first.start()
    assert job in hone("jobs", "--server", first.announcement()).stdout

    with socket.create_server(str(hone.folder / "foreign"), family=socket.AF_UNIX):
        assert "in use" in refusal_of(hone, "hone-coordinator", "--listen", "unix:foreign")


def test_a_unix_socket_takes_credentials_from_any_user(hone, other_user, listen, keys, package):
    (server,) = listen(hone, f"unix:{other_user.folder}/socket", "--credentials", keys)
    certificate = other_user.write("server.crt", (keys / "server.crt").read_text())
    token = (keys / "reader.token").read_text()
    other_user.env["HONE_TLS_CA"] = certificate
    assert "needs a token" in other_user.refusal("jobs", "--server", server, status=1)
    other_user.env["HONE_TOKEN"] = token
    assert other_user.json("jobs", "--server", server) == []
    assert package.records(server=package.Cluster(server, token, keys / "server.crt")) == []
    # Private services ignore a cluster's credentials.
    assert other_user.json("jobs") == []


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_credentials_may_have_any_line_ends(hone, listen, keys, line_end):
    tokens = (keys / "tokens").read_text().replace("\nauthor", " André\nauthor")
    (keys / "tokens").write_text(tokens)
    for file in keys.iterdir():
        file.write_text(file.read_text(), encoding="utf-8-sig", newline=line_end)
    (server,) = listen(hone, "127.0.0.1:0", "--credentials", keys)
    hone.env |= {"HONE_TLS_CA": "keys/server.crt", "HONE_TOKEN_FILE": "keys/submitter.token"}
    assert hone.json("tune", *SMALL, "--detach", "--server", server)[0]["owner"] == "André"


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("cp1252", "tokens:4: the name is not UTF-8"), ("utf-16", "UTF-16"), ("utf-16-le", "UTF-16")],
)
def test_tokens_in_another_encoding_are_refused(hone, keys, package, monkeypatch, encoding, cause):
    tokens = "\n" + (keys / "tokens").read_text().replace("\nauthor", " André\nauthor")
    (keys / "tokens").write_text(tokens, encoding=encoding)
    flags = ("--listen", "127.0.0.1:0", "--credentials", keys)
    assert cause in refusal_of(hone, "hone-coordinator", *flags)

    (keys / "reader.token").write_text("André's token\n", encoding=encoding)
    cause = "one line of ASCII" if encoding == "cp1252" else cause
    for name, file in (("HONE_TLS_CA", "server.crt"), ("HONE_TOKEN_FILE", "reader.token")):
        hone.env[name] = str(keys / file)
        monkeypatch.setenv(name, hone.env[name])
    server = f"unix:{hone.folder}/socket"
    assert cause in hone.refusal("jobs", "--server", server)
    with pytest.raises(package.BadInputError, match=cause):
        package.records(server=server)


def test_a_job_that_cannot_be_read_is_named_and_stops_nobody(hone, start):
    coordinator = start("hone-coordinator", "--listen", "127.0.0.1:0", "--db", hone.folder / "h.db")
    flags = ("--detach", "--server", coordinator.announcement())
    bad, good = (hone("tune", *SMALL, *flags).stdout.strip() for _ in range(2))
    coordinator.kill()
    with contextlib.closing(sqlite3.connect(hone.folder / "h.db")) as database, database:
        ((job,),) = database.execute("SELECT job FROM jobs WHERE id = ?", [bad])
        damaged = job.replace(b"matmul", b"matm\xfcl")
        database.execute("UPDATE jobs SET job = ? WHERE id = ?", [damaged, bad])
    coordinator.start()
    for where in (("--server", coordinator.announcement()), ("--db", "h.db")):
        listed = hone("jobs", *where)
        assert good in listed.stdout
        assert f"job {bad} is damaged" in listed.stderr
