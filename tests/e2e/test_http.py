"""The coordinator's --http: metrics, probes and who may read them."""

import contextlib
import http.client
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest
from harness import BIN, SMALL, TIMEOUT_SECONDS, wait_until

GUARDED = ("/metrics", "/view/cluster", "/view/bests", "/view/job?id=none")


def ask(cluster, path, method="GET", keys=None, **headers):
    """The status, the text and the headers of an answer."""
    port = urlsplit(cluster.url).port
    connection = http.client.HTTPConnection("127.0.0.1", port, TIMEOUT_SECONDS)
    if keys:
        trust = ssl.create_default_context(cafile=keys / "server.crt")
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=trust)
    with contextlib.closing(connection):
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode(), answer.headers


def metrics(cluster):
    status, text, _ = ask(cluster, "/metrics")
    assert status == 200
    samples = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, value in samples}


def refusal(tmp_path, *flags):
    command = [BIN / "hone-coordinator", "--listen", "127.0.0.1:0", "--db", tmp_path / "x.db"]
    result = subprocess.run(
        [*command, *flags], capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    return result.returncode, result.stderr


def test_metrics_follow_workers_jobs_and_trials(serve):
    cluster = serve("--calibration-seconds", 0)
    runners = 'hone_workers{health="ok",kind="runner"}'
    job = cluster.hone("tune", *SMALL, "--trials", 3, "--detach").stdout.strip()
    wait_until(lambda: metrics(cluster)["hone_jobs_waiting"] == 1, "the job waits for workers")
    before = metrics(cluster)
    assert (before["hone_leader"], before[runners]) == (1, 0)
    assert before['hone_jobs{state="queued"}'] == 1
    assert before['hone_trials_total{outcome="ok"}'] == 0

    cluster.add_builder("--jobs", 2)
    cluster.add_runner()
    cluster.hone("watch", job)
    after = metrics(cluster)
    assert (after[runners], after['hone_worker_slots{kind="builder"}']) == (1, 2)
    assert (after['hone_jobs{state="queued"}'], after["hone_jobs_waiting"]) == (0, 0)
    assert after['hone_jobs_ended_total{state="done"}'] == 1
    assert after['hone_trials_total{outcome="ok"}'] == 3
    assert after['hone_trials_total{outcome="wrong_result"}'] == 0
    assert after["hone_leases_given_total"] > 3
    assert after["hone_store_commit_seconds_count"] > before["hone_store_commit_seconds_count"]
    assert after["process_resident_memory_bytes"] > 1e6
    assert 3 < after["process_open_fds"] < after["process_max_fds"]


def test_a_standby_lives_and_is_ready_only_once_it_leads(serve):
    leader, standby = serve(), serve()
    assert [ask(leader, path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    assert [ask(standby, path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert metrics(standby)["hone_leader"] == 0
    assert ask(standby, "/view/cluster")[:2] == (503, "this coordinator is standing by\n")

    leader.coordinator.terminate()
    wait_until(lambda: ask(standby, "/readyz")[0] == 200, "the standby leads")
    assert metrics(standby)["hone_leader"] == 1


def test_with_credentials_data_needs_tls_and_a_readers_token(serve, keys):
    cluster = serve("--credentials", keys)
    assert cluster.url.startswith("https://")
    tokens = {path.stem: path.read_text().strip() for path in keys.glob("*.token")}

    def status(path, token):
        return ask(cluster, path, keys=keys, Authorization=f"Bearer {token}")[0]

    for path in GUARDED:
        assert ask(cluster, path, keys=keys)[0] == 401
        assert (status(path, "x" * 48), status(path, tokens["worker"])) == (401, 403)
    assert [status(path, tokens["reader"]) for path in GUARDED] == [200, 200, 200, 404]
    assert status("/metrics", tokens["submitter"]) == 200
    assert [ask(cluster, path, keys=keys)[0] for path in ("/", "/healthz", "/readyz")] == [200] * 3
    with pytest.raises((http.client.HTTPException, ConnectionError)):
        ask(cluster, "/healthz")
    log = (cluster.folder / "hone-coordinator.log").read_text()
    assert not any(token in log for token in tokens.values())


def test_without_tokens_loopback_answers_to_no_other_name(serve):
    cluster = serve()
    for host in ("localhost", "LOCALHOST:9", "127.0.0.1:8080", "[::1]", "[::1]:80"):
        assert ask(cluster, "/metrics", Host=host)[0] == 200, host
    for host in ("site.test", "localhost.site.test:80", "127.0.0.1.site.test", "unix:80", ""):
        assert [ask(cluster, path, Host=host)[0] for path in ("/", *GUARDED)] == [403] * 5, host
    headers = ask(cluster, "/view/cluster", Origin="http://site.test")[2]
    assert "Access-Control-Allow-Origin" not in headers
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"


def test_a_wrong_request_gets_its_cause(serve):
    cluster = serve()
    assert ask(cluster, "/metrics", "POST")[:2] == (405, "this address is read-only\n")
    assert ask(cluster, "/other")[0] == 404
    assert ask(cluster, "/view/job?id=none")[:2] == (404, "there is no job 'none'\n")
    for path in ("/view/job", "/view/job?id=a&after=x", "/view/job?id=%00", "/view/cluster?page=x"):
        assert ask(cluster, path)[0] == 400, path
    with contextlib.suppress(ConnectionError):
        assert ask(cluster, "/healthz", Cookie="x" * 40_000)[0] == 431
    assert ask(cluster, "/healthz")[:2] == (200, "ok\n")


def test_a_wrong_address_is_refused(serve, tmp_path):
    status, message = refusal(tmp_path, "--http", "0.0.0.0:0")
    assert status == 2 and "needs TLS and tokens" in message
    for address in ("8080", ":8080", "localhost:x", "localhost:65536", "unix:8", "http://a:1"):
        status, message = refusal(tmp_path, "--insecure", "--http", address)
        assert status == 2 and "--http takes HOST:PORT" in message, address
    status, message = refusal(tmp_path, "--http", urlsplit(serve().url).netloc)
    assert status == 1 and "in use" in message


def test_stalled_clients_hold_up_neither_others_nor_the_exit(serve):
    cluster = serve()
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", urlsplit(cluster.url).port)
        slow = [stack.enter_context(socket.create_connection(address)) for _ in range(64)]
        for connection in slow:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Slow: ")

        def drip():
            for connection in slow:
                with contextlib.suppress(OSError):
                    connection.sendall(b"x")

        assert metrics(cluster)["hone_leader"] == 1
        # That answer did not wait for these to time out: the last of them can still finish.
        for connection in (slow[0], slow[-1]):
            connection.sendall(b"x\r\n\r\n")
            assert connection.recv(100).startswith(b"HTTP/1.1 200")

        cluster.coordinator.terminate()
        wait_until(lambda: drip() or cluster.coordinator.poll() is not None, "it has stopped")
        assert cluster.coordinator.returncode == 0
