"""Drives one coordinator and PostgreSQL with simulated workers, over a large store."""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from bench.report import Result
from bench.rows import ROOT, BenchError
from bench.servers import Cluster, Daemon, usage_of, wait_until

SIMULATION = ROOT / "build" / "bench_bin" / "simulation"
TARGET = "cpu:x86-64-v3:threads=8:cache=warm:features=avx+avx2+bmi2+f16c+fma+sse4.2"
SEED_TRIALS = 200
WARM_UP_SECONDS = 8
LOOKUPS = 2000
BUSY_LOOKUPS = 100

# Every point is legal, so going through them in order is the least that a search can do.
TEMPLATE = """
knob MR = 4..6, NB = 1..64, KB = 1..256
Z: split i by MR; split j by NB*16, 16; split k by KB*4
   order b j.0 k.0 i.0 j.1 k.1 i.1 j.2; parallel j.0; registers i.1 j.2; vector j.2
   pack Y at k.0
"""

# Copies of one job's records, under other keys. A tenth of them have one key, and the rest have
# 900 keys.
FILL = """
INSERT INTO records (id, job_id, workload_key, target, source_id, compiler, schedule,
                     ranked_seconds, record)
SELECT substr(md5(id || copy), 1, 16), job_id,
       'copy' || md5(CAST(CASE WHEN copy % 10 = 0 THEN 0 ELSE copy % 1000 END AS TEXT)),
       target, source_id, compiler, schedule, ranked_seconds, record
FROM generate_series(1, {copies}) copy, (SELECT * FROM records WHERE job_id = '{job}') seed;
INSERT INTO bests
SELECT DISTINCT ON (workload_key) workload_key, target, id FROM records
WHERE workload_key LIKE 'copy%' ORDER BY workload_key, ranked_seconds
ON CONFLICT DO NOTHING;
ANALYZE
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, default=500, help="half builders, half runners")
    parser.add_argument("--jobs", type=int, default=8, help="jobs that run at once")
    parser.add_argument("--stored", type=int, default=1_000_000, help="trials to start with")
    parser.add_argument("--seconds", type=float, default=15, help="the length of a measurement")
    parser.add_argument(
        "--search",
        action="append",
        help="a strategy, or `none` to list a small template (default: none, then learned)",
    )
    parser.add_argument("--keep", type=Path, help="keep the database in this folder, and reuse it")


def _submit(cluster: Cluster, *flags: object) -> str:
    """Starts a job on a product that no earlier job had."""
    shape = [f"{name}={random.randrange(1024, 4096)}" for name in "MNK"]
    return str(cluster.hone("tune", "matmul", *shape, "--detach", *flags)[0]["id"])


def _healthy_workers(cluster: Cluster) -> int:
    with contextlib.suppress(BenchError):  # A busy machine may be slow to answer while all join.
        return sum(worker["health"] == "ok" for worker in cluster.hone("runners"))
    return 0


def _stored(cluster: Cluster, condition: str = "true") -> int:
    return int(cluster.postgres.sql(f"SELECT count(*) FROM records WHERE {condition}")[0])


def _fill(cluster: Cluster, trials: int) -> None:
    if (lacking := trials - _stored(cluster)) <= 0:
        return
    job = _submit(cluster, "--search", "random", "--trials", SEED_TRIALS)
    cluster.hone("watch", job)
    cluster.postgres.sql(FILL.format(job=job, copies=-(-lacking // SEED_TRIALS)))
    cluster.postgres.sql("CHECKPOINT")


def _time_lookups(cluster: Cluster, count: int) -> Result:
    keys = random.choices(cluster.postgres.sql("SELECT workload_key FROM bests"), k=count)
    command = [str(SIMULATION), "lookups", cluster.address, TARGET, *keys]
    seconds = [float(line) for line in subprocess.check_output(command, text=True).split()]
    return {
        "best_median_ms": 1e3 * statistics.median(seconds),
        "best_p99_ms": 1e3 * statistics.quantiles(seconds, n=100)[-1],
    }


def _time_trials(
    cluster: Cluster, workers: Daemon, search: str, args: argparse.Namespace
) -> Result:
    template = cluster.postgres.folder / "template"
    template.write_text(TEMPLATE)
    flags = ("--search=grid", "--schedule", template) if search == "none" else ("--search", search)
    jobs = [_submit(cluster, *flags, "--time", "1h") for _ in range(args.jobs)]
    of_jobs = "job_id IN ({})".format(", ".join(f"'{job}'" for job in jobs))
    pids = {
        "coordinator": cluster.coordinator.process.pid,
        "postgres": cluster.postgres.pid(),
        "workers": workers.process.pid,
    }

    def totals() -> dict[str, float]:
        cpu = {name: usage_of(pid).cpu_seconds for name, pid in pids.items()}
        return cpu | {"time": time.monotonic(), "trials": _stored(cluster, of_jobs)}

    wait_until(lambda: _stored(cluster, of_jobs) > 0, "trials are stored")
    time.sleep(WARM_UP_SECONDS)
    before = totals()
    time.sleep(args.seconds)
    spent = {name: total - before[name] for name, total in totals().items()}
    result: Result = {"search": search, "trials_per_second": spent["trials"] / spent["time"]}
    for name in pids:
        result[f"{name}_cpu_ms_per_trial"] = 1e3 * spent[name] / max(spent["trials"], 1)
    result |= _time_lookups(cluster, BUSY_LOOKUPS)
    result["coordinator_peak_mb"] = usage_of(pids["coordinator"]).peak_megabytes
    for job in jobs:
        cluster.hone("cancel", job)
    return result


def _print(args: argparse.Namespace, result: Result) -> None:
    if args.json:
        print(json.dumps(result), flush=True)
        return
    for name, value in result.items():
        print(f"{name:30}{value:12.2f}" if isinstance(value, float) else f"{name:30}{value:>12}")
    print(flush=True)


def run(args: argparse.Namespace) -> int:
    with contextlib.ExitStack() as stack:
        folder = args.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        cluster = Cluster(folder, stack)
        for job in cluster.hone("jobs"):
            if "end_time" not in job:  # Left by a run that was interrupted.
                cluster.hone("cancel", job["id"])
        workers = cluster.start(SIMULATION, "workers", cluster.address, TARGET, args.workers)
        wait_until(lambda: _healthy_workers(cluster) == args.workers, "all workers have joined")
        _fill(cluster, args.stored)
        setting = {"workers": args.workers, "stored_trials": _stored(cluster)}
        _print(args, setting | _time_lookups(cluster, LOOKUPS))
        for search in args.search or ["none", "learned"]:
            _print(args, _time_trials(cluster, workers, search, args))
    return 0
