"""Moving records with `hone records --json` and `hone import`."""

import contextlib
import json
import os
import signal
import sqlite3
import time
from pathlib import Path

import pytest
from harness import SMALL, json_lines, wait_until

SAVED_AGAIN = {
    "as it is": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").rstrip(),
    "pretty": lambda text: "\n".join(json.dumps(r, indent=2) for r in json_lines(text)),
    "as an array": lambda text: json.dumps(json_lines(text), indent="\t", sort_keys=True),
}


@pytest.fixture(scope="module")
def export(tuned):
    return tuned("records", "--json").stdout


@pytest.mark.parametrize("way", SAVED_AGAIN)
def test_an_export_comes_back_unchanged(hone, export, way):
    (counts,) = hone.json("import", hone.write("export.json", SAVED_AGAIN[way](export)))
    assert counts == {"imported": 6, "already_stored": 0}
    assert hone("records", "--json").stdout == export


def test_importing_twice_adds_nothing(hone, export):
    hone("import", "-", stdin=export)
    assert hone("import", "-", stdin=export).stdout == "imported 0 records; 6 already stored\n"


def test_an_imported_best_is_built_and_checked_again(tuned, hone, export):
    hone("import", "-", stdin=export)
    (origin,) = hone.json("build", *SMALL, "--strict")
    assert origin["record"]["id"] == tuned.json("best", *SMALL)[0]["id"]
    assert origin["checked"]
    assert origin["warnings"] == []


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda line: line[:-40], "cut short"),
        (lambda line: "id,seconds", "expected a JSON object"),
        (lambda line: line.replace('"seconds"', '"secs"'), "secs"),
        (lambda line: json.dumps(json.loads(line) | {"schedule": "Nowhere: inline"}), "Nowhere"),
        (lambda line: json.dumps(json.loads(line) | {"params": {"M": "25"}}), "key"),
    ],
)
def test_a_bad_record_is_named_by_line_and_nothing_is_imported(hone, export, damage, cause):
    lines = ["", *export.splitlines()]
    lines[3] = damage(lines[3])
    message = hone.refusal("import", hone.write("export.json", "\n".join(lines)))
    assert "export.json:4: " in message
    assert cause in message
    assert hone.json("records") == []


def test_an_array_that_was_cut_between_records_is_refused(hone, export):
    assert "cut short" in hone.refusal("import", "-", stdin="[" + export.splitlines()[0] + ",")


def test_more_records_than_fit_a_page_or_a_default_message(hone, export):
    record = json_lines(export)[0]
    record["source"] += "#" * 4096
    ids = [f"{n:0{len(record['id'])}x}" for n in range(1100)]
    hone("import", "-", stdin="\n".join(json.dumps(record | {"id": i}) for i in ids))
    assert [stored["id"] for stored in hone.json("records")] == ids


def test_another_machines_record_keeps_its_model_and_is_listed_by_it(hone, export):
    (record, *_) = json_lines(export)
    record["target"] = "cpu:x86-64-v2:threads=16:cache=warm:features=sse4.2"
    record["schedule"] = "version 1\n"
    hone("import", "-", stdin=json.dumps(record))
    assert [found["id"] for found in hone.json("records", "--target", "cpu:x86-64-v2")] == [
        record["id"]
    ]
    hone("build", *SMALL, "--record", record["id"], "--threads", 3, "-o", "out", "--name", "k")
    assert "cpu:x86-64-v2:threads=3" in (hone.folder / "out" / "k.h").read_text()


def test_an_export_of_a_later_release_opens_with_a_warning(hone, export):
    later = [record | {"joules": {"peak": [1]}} for record in json_lines(export)]
    warnings = hone("import", "-", stdin="\n".join(map(json.dumps, later))).stderr
    assert warnings.count("joules") == 1
    assert hone("records", "--json").stdout == export


def write_copies(hone, export, count, last=""):
    """Writes an export with `count` records of 4 KB each, and then `last`."""
    record = json_lines(export)[0] | {"message": "x" * 3000}
    lines = (json.dumps(record | {"id": f"r{n}"}) for n in range(count))
    return hone.write("many.json", "\n".join([*lines, last]))


def stored_rows(database, table):
    with contextlib.closing(sqlite3.connect(database)) as connection:
        return connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize("last", ['{"id": "a"}', '{"id": '])
def test_a_bad_last_record_of_a_large_import_leaves_nothing(hone, export, last):
    file = write_copies(hone, export, 1000, last)
    assert "many.json:1001: " in hone.refusal("import", file, "--db", "h.db")
    for table in ("records", "imports", "import_parts"):
        assert stored_rows(hone.folder / "h.db", table) == 0


def test_a_large_import_takes_little_memory_and_lets_others_write(empty_cluster, export):
    hone, count = empty_cluster.hone, 20_000

    def peak_megabytes(process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1000

    before = peak_megabytes(empty_cluster.coordinator)
    importing = hone.start("import", write_copies(hone, export, count), "--json")
    wait_until(lambda: stored_rows(empty_cluster.database, "records"), "records are stored")
    with contextlib.closing(sqlite3.connect(empty_cluster.database, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert stored_rows(empty_cluster.database, "records") < count
        assert peak_megabytes(importing) < 60
    assert json_lines(importing.communicate()[0])[0]["imported"] == count
    assert peak_megabytes(empty_cluster.coordinator) - before < 70


@pytest.mark.parametrize(("table", "kept"), [("import_parts", 0), ("records", 10_000)])
def test_an_import_whose_coordinator_is_killed_is_stored_whole_or_not_at_all(
    empty_cluster, export, table, kept
):
    hone, database = empty_cluster.hone, empty_cluster.database
    importing = hone.start("import", write_copies(hone, export, 10_000))
    wait_until(lambda: stored_rows(database, table), "the import is under way")
    empty_cluster.coordinator.send_signal(signal.SIGKILL)
    importing.communicate()
    assert sum(target["records"] for target in hone.json("targets", "--db", database)) == kept
    assert stored_rows(database, "import_parts") == 0


def test_an_import_outlasts_a_pipe_that_pauses_for_longer_than_a_keepalive(empty_cluster, export):
    hone = empty_cluster.hone
    os.mkfifo(hone.folder / "pipe")
    importing = hone.start("import", "pipe")
    with (hone.folder / "pipe").open("w") as pipe:
        print(export, file=pipe, flush=True)
        time.sleep(7)
    assert importing.communicate() == ("imported 6 records; 0 already stored\n", "")
