"""Checks hone on this machine's first GPU, in two calls of under ten minutes each.

Call it with `speed` first, and then with `correctness`.

Exits with 0 unless something failed. A step that this machine lacks the tools for is skipped, and a
speed below its goal is reported, but neither is a failure.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from pathlib import Path

from support import (
    HERE,
    CheckError,
    Json,
    Launcher,
    Library,
    Row,
    UnavailableError,
    hold_driver_open,
    read_rows,
)

# Each item of a step is a name, and a function that checks it and returns a remark.
Items = Iterator[tuple[str, Callable[[], str]]]

LAYER_NORM = Row("layer_norm", ("layer_norm", "M=4096", "N=1024"))
CONVOLUTION = ("conv2d", "N=8", "H=56", "W=56", "CI=64", "CO=64", "R=3", "S=1", "P=1")
# Each row has its seconds of tuning, and the share of PyTorch's speed that is the goal.
COMPARISONS = [
    (Row("matmul", ("matmul", "M=4096", "N=4096", "K=4096")), 60, 0.9),
    (Row("matmul_f16", ("matmul_f16",)), 60, 0.55),
    (Row("softmax", ("softmax", "M=4096", "N=1024")), 20, 1.0),
    (LAYER_NORM, 20, 1.0),
    (Row("conv2d", CONVOLUTION), 20, None),
]
# Between them they have tails, shared memory, pipelines, tensor cores and shuffles.
SANITIZED = [
    Row("matmul", ("matmul", "M=129", "N=200", "K=77")),
    Row("matmul_f16", ("matmul_f16", "M=136", "N=200", "K=128")),
    Row("layer_norm", ("layer_norm", "M=33", "N=777")),
]


def script(name: str, *arguments: str, library: Library) -> list[str]:
    where = (str(library.folder), library.name, json.dumps(library.signature))
    return [sys.executable, str(HERE / name), *arguments, *where]


class Check:
    def __init__(self, launcher: Launcher, rows: list[Row], trials: int) -> None:
        self.launcher = launcher
        self.rows = rows
        self.trials = trials
        self.best: dict[Row, Json] = {}

    def output_of(self, *command: str | Path) -> str:
        result = self.launcher.run(*command)
        if result.returncode != 0:
            raise CheckError((result.stdout + result.stderr).strip()[-3000:])
        return result.stdout.strip()

    def time_flag(self, share: float, most_seconds: float) -> tuple[str, str]:
        """Limits a tuning to a share of the time left, so that later items get their turn."""
        return "--time", f"{max(min(share * self.launcher.seconds_left(), most_seconds), 1):.0f}s"

    def faults(self) -> Items:
        def catch() -> str:
            return f"{len(self.output_of(HERE / 'planted-faults').splitlines())} caught"

        yield "planted", catch

    def workloads(self) -> Items:
        def tune(row: Row) -> str:
            # A third of the time is kept for the steps after this one.
            rows_left = len(self.rows) - self.rows.index(row)
            limit = self.time_flag(1 / (rows_left + len(self.rows) / 2), 120)
            progress = self.launcher.tune(row, "--trials", str(self.trials), *limit)
            best = self.best[row] = progress["best"]
            return f"{progress['trials_done']} trials, the best {best['seconds'] * 1e6:.1f} us"

        for row in self.rows:
            yield row.name, partial(tune, row)

    def timing(self) -> Items:
        """Checks the longest kernels, since a plain loop of short ones times the host."""

        def compare(row: Row) -> str:
            record = self.launcher.hone("measure", row)
            reported = record["seconds"]
            direct = float(
                self.output_of(*script("direct.py", library=self.launcher.build(row)), "0.3")
            )
            remark = f"reported {reported * 1e6:.1f} us, measured directly {direct * 1e6:.1f} us"
            if "emulated=1" in record["target"]:
                raise UnavailableError(f"an emulated GPU has no speed ({remark})")
            if abs(direct - reported) > 0.1 * direct + 5e-6:
                raise CheckError(remark)
            return remark

        seconds = {row: self.best.get(row, {}).get("seconds", 0) for row in self.rows}
        for row in sorted(self.rows, key=lambda row: -seconds[row])[:3]:
            yield row.name, partial(compare, row)

    def sanitizer(self) -> Items:
        build = cache(self.launcher.build)

        def sanitize(row: Row, tool: str) -> str:
            program = shutil.which("compute-sanitizer")
            if program is None:
                raise UnavailableError("compute-sanitizer is not in PATH")
            call = script("direct.py", library=build(row))
            try:
                self.output_of(program, "--tool", tool, "--error-exitcode", "1", *call, "0")
            except CheckError as error:
                if "not supported" in str(error).lower():
                    raise UnavailableError("compute-sanitizer refuses this device") from None
                raise
            return "no errors"

        for row in SANITIZED:
            for tool in ("memcheck", "racecheck", "synccheck"):
                yield f"{row.name} {tool}", partial(sanitize, row, tool)

    @cached_property
    def has_torch(self) -> bool:
        probe = "import torch; assert torch.cuda.is_available()"
        return self.launcher.run(sys.executable, "-c", probe).returncode == 0

    def require_torch(self) -> None:
        if not self.has_torch:
            raise UnavailableError("this Python has no PyTorch that sees a GPU")

    def pytorch(self) -> Items:
        def interoperate(row: Row) -> str:
            self.require_torch()
            library = self.launcher.build(row)
            return self.output_of(
                *script("with_torch.py", "interoperate", row.name, library=library)
            )

        # The default schedule of "attention" has several launches, which become a graph.
        for row in (LAYER_NORM, *(Row(name, (name,)) for name in ("attention", "attention_f16"))):
            yield row.name, partial(interoperate, row)

    def speed(self) -> Items:
        def benchmark(row: Row, seconds: int, goal: float | None) -> str:
            self.require_torch()
            limit = self.time_flag(1 / 4, seconds)
            trials = self.launcher.tune(row, *limit)["trials_done"]
            call = script("with_torch.py", "benchmark", row.name, library=self.launcher.build(row))
            ours, theirs = json.loads(self.output_of(*call))
            remark = (
                f"{theirs / ours:.2f} of PyTorch's speed ({ours * 1e6:.1f} us against "
                f"{theirs * 1e6:.1f} us) after {trials} trials in {limit[1]}"
            )
            if goal is None:
                return remark
            return f"{remark}; {'meets' if theirs / ours >= goal else 'BELOW'} the goal of {goal}"

        for row, seconds, goal in COMPARISONS:
            yield row.name, partial(benchmark, row, seconds, goal)


PARTS = {"speed": ["speed", "pytorch"], "correctness": ["workloads", "timing", "sanitizer"]}
# A deliberate fault can leave a GPU unusable until it is reset, so nothing may come after those.
STEPS = [*PARTS["speed"], *PARTS["correctness"], "faults"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, default="speed", help="(default: speed)")
    parser.add_argument("--only", nargs="+", choices=STEPS, help="these steps in place of a part")
    parser.add_argument("--faults", action="store_true", help="end with kernels that crash or hang")
    parser.add_argument("--rows", type=Path, help="a list of workloads, like workloads/suite.txt")
    parser.add_argument("--trials", type=int, default=8, help="for each workload (default: 8)")
    parser.add_argument("--seconds", type=float, default=570, help="for all (default: 570)")
    parser.add_argument("--keep", type=Path, help="a folder to leave the records and libraries in")
    options = parser.parse_args()
    if options.rows:
        rows = read_rows(options.rows)
    else:
        rows = read_rows(HERE / "workloads/suite.txt") + read_rows(HERE / "workloads/hard.txt")
        rows.append(Row("matmul_f16", ("matmul_f16",)))

    chosen = (options.only or PARTS[options.part]) + ["faults"] * options.faults
    verdicts: Counter[str] = Counter()
    start = time.monotonic()
    try:
        hold_driver_open()
    except CheckError as reason:
        print(f"FAILED: {reason}")
        return 1
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        check = Check(Launcher(folder, start + options.seconds), rows, options.trials)
        for step in sorted(set(chosen), key=STEPS.index):
            for name, action in getattr(check, step)():
                try:
                    verdict, remark = "passed", action()
                except UnavailableError as reason:
                    verdict, remark = "skipped", str(reason)
                except CheckError as reason:
                    verdict, remark = "FAILED", str(reason)
                verdicts[verdict] += 1
                elapsed = time.monotonic() - start
                print(f"{elapsed:4.0f}s {verdict:7} {step} {name}: {remark}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    if options.part == "speed" and not options.only:
        print(f"Next: {sys.argv[0]} correctness")
    return 1 if verdicts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
