"""Help, and the refusal of wrong flags, workloads and places."""

import re
import shutil
import socket
import subprocess

import pytest
from harness import BIN, ROOT, SMALL, Hone


def commands(hone):
    listing = hone("--help").stdout.split("Commands:")[1].split("Examples:")[0]
    return re.findall(r"^  (\w+)", listing, re.MULTILINE)


def test_version_is_the_one_in_records(tuned):
    assert tuned("--version").stdout == f"hone {tuned.json('records')[0]['hone_version']}\n"


def test_the_reference_covers_every_command_and_flag(hone):
    page = (ROOT / "docs" / "commands.md").read_text()
    assert len(commands(hone)) >= 15
    for command in commands(hone):
        assert f"hone {command}" in page
        for flag in re.findall(r"--[a-z-]+", hone(command, "--help").stdout):
            assert flag in page, f"{flag} of hone {command}"


def test_ops_lists_every_workload_file_with_its_parameters(hone):
    ops = {op["name"]: op for op in hone.json("ops")}
    assert set(ops) == {path.stem for path in (ROOT / "workloads").rglob("*.hone")}
    assert ops["matmul"]["params"] == {"B": "1", "M": "1024", "N": "1024", "K": "1024"}
    assert "B=1 M=1024 N=1024 K=1024" in hone("ops").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "Usage"),
        ("tnue matmul", "did you mean 'tune'"),
        ("--json jobs", "flags go after the command"),
        ("tune", "WORKLOAD is required"),
        ("tune matmul --trails 5", "did you mean '--trials'"),
        ("tune matmul --trials 0", "--trials: '0'"),
        ("tune matmul --trials 1.5", "--trials: '1.5'"),
        ("tune matmul --time 30", "with a unit"),
        ("tune matmul --time=-1s", "positive"),
        ("tune matmul --seed x", "--seed: 'x'"),
        ("tune matmul --cache hot", "hot"),
        ("tune matmul --search psychic", "psychic"),
        ("tune matmul --detach", "--detach needs --server"),
        ("tune matmul --target cuda", "cuda"),
        ("tune matmul --target abacus", "abacus"),
        ("tune matmul --threads 999", "999"),
        ("tune matmul --runner nobody", "nobody"),
        ("tune matmull", "did you mean 'matmul'"),
        ("tune matmul.hone", "the built-in workload is called 'matmul'"),
        ("tune missing.hone", "'missing.hone': No such file"),
        ("tune model.onnx", "cannot read 'model.onnx'"),
        ("tune /dev/zero", "limit of 1 MiB"),
        ("tune matmul M", "expected NAME=VALUE, not 'M'"),
        ("tune matmul M=2 M=3", "'M' is given twice"),
        ("tune matmul Rows=2", "Rows"),
        ("tune matmul M=many", "many"),
        ("tune matmul M=0", "at least 1"),
        ("measure matmul --schedule missing.txt", "'missing.txt': No such file"),
        ("measure matmul --schedule default --record 1", "excludes"),
        ("measure matmul --knob MR=big", "whole number"),
        ("best matmul --target cpu --target cuda", "--target"),
        ("build matmul M=2 N=2 K=2 --name not-c", "not-c"),
        ("show pictures matmul", "pictures"),
        ("jobs --db a.db --server 127.0.0.1:1", "excludes"),
        ("jobs --server nonsense", "nonsense"),
        ("watch 12345", "12345"),
        ("cancel 12345", "12345"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(hone, line, cause):
    assert cause in hone.refusal(*line.split())


def test_an_error_in_a_workload_shows_its_file_line_and_column(hone):
    hone.write("bad.hone", "input Data: f32[4]\noutput Y[i:4] = Dta[i]\n")
    lines = hone.refusal("tune", "bad.hone").splitlines()
    assert "bad.hone:2:17" in lines[0]
    assert "did you mean 'Data'" in lines[0]
    assert lines[2].index("^") == lines[1].index("Dta")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1"])
def test_a_workload_saved_on_windows_has_the_same_key(hone, encoding):
    source = (ROOT / "workloads" / "matmul.hone").read_text() + "# Größe"
    (hone.folder / "saved.hone").write_bytes(source.replace("\n", "\r\n").encode(encoding))
    (saved,) = hone.json("space", "saved.hone", *SMALL[1:])
    assert saved["workload_key"] == hone.json("space", *SMALL)[0]["workload_key"]


def test_utf16_is_named(hone):
    (hone.folder / "wide.hone").write_bytes("input X: f32[4]".encode("utf-16"))
    assert "UTF-16" in hone.refusal("space", "wide.hone")


def test_a_workload_too_large_for_memory_is_refused_with_both_numbers(hone):
    hone.write("huge.hone", "input X: f32[1000000, 1000000]\noutput Y[i:1000000] = X[i, i]\n")
    message = hone.refusal("tune", "huge.hone", "--trials", 1)
    assert "memory" in message
    assert len(re.findall(r"[\d.]+ [MGT]iB", message)) >= 2


def test_a_file_that_is_no_database_is_refused_and_left_alone(hone):
    hone.write("notes.txt", "not a database\n" * 100)
    assert "notes.txt" in hone.refusal("jobs", "--db", "notes.txt")
    assert (hone.folder / "notes.txt").read_text() == "not a database\n" * 100


def test_an_unreachable_server_is_named(hone):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        assert address in hone.refusal("jobs", "--server", address, status=1)


def test_a_flag_overrides_the_environment(tuned, hone):
    hone.env["HONE_DB"] = str(tuned.folder / "data" / "hone" / "hone.db")
    assert len(hone.json("jobs")) == 1
    hone.env["HONE_SERVER"] = "nonsense"
    hone("import", "-", "--db", "other.db")
    assert hone.json("jobs", "--db", "other.db") == []


def test_a_missing_program_is_named(hone):
    alone = shutil.copy(BIN / "hone", hone.folder)
    result = subprocess.run([alone, "jobs"], env=hone.env, capture_output=True, text=True)
    assert result.returncode == 1
    assert "install hone-coordinator beside hone" in result.stderr


def test_a_temporary_folder_may_be_longer_than_a_socket_address(tmp_path):
    hone = Hone(tmp_path / ("long" * 40))
    kinds = sorted(worker["info"]["kind"] for worker in hone.json("runners"))
    assert kinds == ["WORKER_KIND_BUILDER", "WORKER_KIND_RUNNER"]
    assert list(hone.temporary.iterdir()) == []
