"""Times hone.load of a model in new processes: first with empty caches, and then again."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

from bench import model_files
from bench.hone import empty_caches
from bench.report import Column, Report
from bench.rows import BIN, positive

COLUMNS = [Column("load", "row", -26), Column("seconds", "seconds", 7, ".2f")]
# The time includes importing hone, and so NumPy and gRPC.
PROGRAM = """
import json, sys, time
start = time.perf_counter()
import hone
hone.load(sys.argv[1], **json.loads(sys.argv[2]))
print(time.perf_counter() - start)
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", default="minilm", choices=model_files.MODELS)
    parser.add_argument("--rounds", type=positive, default=9, help="processes for each median")


def run(args: argparse.Namespace) -> bool:
    model = str(model_files.fetch(args.model))
    dimensions = model_files.MODELS[args.model]
    params = {"params": dict(dimension.split("=") for dimension in dimensions)}
    report = Report(args, COLUMNS)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | empty_caches(folder)

        def add(row: str, rounds: int, workload: str, keywords: object) -> None:
            command = [
                sys.executable,
                "-W",
                "ignore",
                "-c",
                PROGRAM,
                workload,
                json.dumps(keywords),
            ]
            times = [
                float(subprocess.check_output(command, env=environment)) for _ in range(rounds)
            ]
            report.add({"row": row, "seconds": statistics.median(times), "samples": times})

        add("the first", 1, model, params)
        add("again", args.rounds, model, params)
        build = [f"{BIN}/hone", "build", model, *dimensions, "-o", folder, "--name", "net"]
        subprocess.run(build, env=environment, check=True, capture_output=True)
        add("what `hone build` wrote", args.rounds, f"{folder}/libnet.so", {})
    return False
