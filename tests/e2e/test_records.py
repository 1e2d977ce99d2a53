"""These tests are about how stored records are read and shown."""

import contextlib
import json
import sqlite3

import pytest
from harness import SMALL, Hone
from small_models import quantised


@pytest.mark.parametrize("column", ["schedule", "target"])
def test_a_record_that_does_not_parse_is_named_and_stops_nobody(hone, column):
    where = (*SMALL, "--db", "h.db")
    hone("tune", *where, "--trials", 3)
    best, second, third = (record["id"] for record in hone.json("best", *where, "--top", 3))
    schedule = hone.write("best.schedule", hone("show", "schedule", *where).stdout)

    def damage(record):
        with contextlib.closing(sqlite3.connect(hone.folder / "h.db")) as database, database:
            database.execute(f"UPDATE records SET {column} = 'no sense' WHERE id = ?", [record])

    damage(second)
    for words in (where, ("--db", "h.db")):
        listed = hone("records", *words)
        assert best in listed.stdout and third in listed.stdout and second not in listed.stdout
        assert f"record {second} is damaged" in listed.stderr
    assert [record["id"] for record in hone.json("best", *where, "--top", 3)] == [best, third]

    damage(best)
    assert f"record {best} is damaged" in hone.refusal("best", *where, status=3)
    assert f"record {best} is damaged" in hone("build", *where).stderr
    assert best not in hone("build", *where, "--schedule", schedule).stdout
    hone("tune", *where, "--trials", 1)
    assert hone.json("best", *where)[0]["id"] not in (best, second)


def test_a_models_record_shows_one_time_in_every_command(hone):
    quantised(hone)
    hone("tune", "model.onnx", "--trials", 3, "--db", "first.db")
    records = hone.json("records", "--db", "first.db")
    for record in records:
        record.update(seconds=0.777, ranked_seconds=0.333)
    hone("import", hone.write("records.jsonl", "\n".join(map(json.dumps, records))))
    for command in (("best",), ("best", "--top", 2), ("build",)):
        printed = hone(*command, "model.onnx").stdout
        assert printed.count("333 ms") == len(records) and "777 ms" not in printed


def test_bests_lists_each_workload_by_name_and_searches(hone, tuned, tmp_path_factory):
    quantised(hone)
    hone("import", hone.write("records.jsonl", tuned("records", "--json").stdout))
    hone("tune", "ij->j", "--shape", "5x7", "--trials", 1, "--threads", 1)
    hone("tune", "model.onnx", "--only", "fc1/*", "--trials", 1)
    owner = hone.json("jobs")[0]["owner"]
    listed = [(best["name"], best["owner"]) for best in hone.json("bests")]
    assert listed == [
        ("model.onnx: fc1/product", owner),
        ("ij->j [5,7]", owner),
        ("matmul K=16 M=24 N=40", ""),
    ]
    assert hone.json("bests")[2]["id"] == hone.json("best", *SMALL)[0]["id"]

    heading, row = hone("bests", "MatMul", "n=40").stdout.splitlines()
    assert heading.split() == ["WORKLOAD", "TARGET", "TIME", "OWNER", "FOUND", "SHAPES"]
    assert row.startswith("matmul K=16 M=24 N=40  cpu:")
    assert [best["name"] for best in hone.json("bests", "f32[5,7]")] == ["ij->j [5,7]"]
    assert "no best has all those words" in hone("bests", "matmul", "fc1").stderr

    elsewhere = Hone(tmp_path_factory.mktemp("elsewhere"))
    elsewhere("import", "-", stdin=hone("bests", "--json").stdout)
    assert {(best["name"], best["owner"]) for best in elsewhere.json("bests")} == set(listed)
