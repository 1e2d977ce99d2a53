"""Times random schedules of a built-in workload, and writes them to measured/ for estimate_test.

Usage: measure.py WORKLOAD [NAME=VALUE...], on a quiet machine, with `hone` on the PATH.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

TRIALS = 40


def hone(command, *words):
    printed = subprocess.check_output(["hone", command, *words, "--json"], text=True)
    return [json.loads(line) for line in printed.splitlines()]


def one_line(schedule):
    statements = [line.strip() for line in schedule.splitlines()]
    kept = [text for text in statements if not text.startswith(("version", "require"))]
    return "; ".join(kept).replace(":;", ":")


def main(workload, *params):
    with tempfile.TemporaryDirectory() as folder:
        words = [workload, *params, "--threads=1", f"--db={folder}/hone.db"]
        hone("tune", *words, "--search=random", f"--trials={TRIALS}")
        records = [record for record in hone("records", *words) if record["seconds"] > 0]
    records.sort(key=lambda record: record["ranked_seconds"])
    lines = [records[0]["target"], " ".join(params)]
    lines += [f"{1e6 * r['ranked_seconds']:.2f} | {one_line(r['schedule'])}" for r in records]
    (Path(__file__).parent / "measured" / f"{workload}.txt").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
