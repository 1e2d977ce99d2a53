"""Times a language model in 4 bits beside llama.cpp and ONNX Runtime, and checks its logits."""

import argparse
import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench import hone, language_files
from bench.decoders import CAPACITY, HONE, IN_HUGE_PAGES, LONGEST_STEP, Decoders, Feed, Libraries
from bench.language_model import LanguageModel, read_model
from bench.report import Column, Report, Result
from bench.rows import BenchError, Row, Tensor
from bench.sides import HARNESS, Arena, Side, alternate, check_agreement, median_ratio

GENERATED = 8  # The tokens of one timed call.
TIMED_FEEDS = {
    "prompt": Feed(past=0, steps=1, width=LONGEST_STEP),
    "token_1": Feed(past=1, steps=GENERATED),
    "token_512": Feed(past=512, steps=GENERATED),
}
SMALL_CAPACITY = 128
BYTE_OPERATIONS = 10**9
# The memory that hone may take: this many times the weights and the live cache, and these bytes.
MEMORY_FACTOR = 1.2
MEMORY_MARGIN_BYTES = 50e6

ROW = Column("row", "row", -12)
SPEED_COLUMNS = [
    ROW,
    Column("hone tokens/s", "hone_rate", 13, ".1f"),
    Column("llama.cpp", "llama_rate", 9, ".1f"),
    Column("ONNX Runtime", "onnxruntime_rate", 12, ".1f"),
    Column("x llama.cpp", "llama_speed", 11, ".2f"),
    Column("x ONNX Runtime", "onnxruntime_speed", 14, ".2f"),
    Column("limit", "limit", 10),
    Column("limit tokens/s", "limit_rate", 14, ".1f"),
    Column("hone's share", "hone_share", 12, ".0%"),
    Column("llama.cpp's", "llama_share", 11, ".0%"),
    Column("resident MB", "resident_bytes", 11, ".0f", 1e-6),
    Column("peak MB", "peak_bytes", 7, ".0f", 1e-6),
    Column("bound MB", "bound_bytes", 8, ".0f", 1e-6),
]
CAPACITY_COLUMNS = [
    ROW,
    Column(f"ms at {SMALL_CAPACITY}", "small_seconds", 9, ".3f", 1e3),
    Column(f"ms at {CAPACITY}", "large_seconds", 10, ".3f", 1e3),
    Column("ratio", "ratio", 5, ".2f"),
]
ACCURACY_COLUMNS = [
    ROW,
    Column("hone's distance", "hone_distance", 15, ".4f"),
    Column("ONNX Runtime's", "onnxruntime_distance", 14, ".4f"),
    Column("llama.cpp's", "llama_distance", 11, ".4f"),
    Column("hone / ONNX Runtime", "ratio", 19, ".3f"),
]
GREEDY_COLUMNS = [ROW, Column("tokens", "tokens", 6), Column("equal", "equal", 5)]

TABLES = [
    ([*TIMED_FEEDS], SPEED_COLUMNS),
    (["capacity"], CAPACITY_COLUMNS),
    (["accuracy"], ACCURACY_COLUMNS),
    (["greedy_f32", "greedy_plain"], GREEDY_COLUMNS),
]
ROWS = [row for rows, _ in TABLES for row in rows]
SIDES = ["hone", "llama", "onnxruntime"]


def side_names(text: str) -> list[str]:
    """The type of --sides."""
    for name in (names := text.split(",")):
        if name not in SIDES:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(SIDES)}")
    return names


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(rounds=7, turn=0.25)
    parser.add_argument(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"any of {', '.join(ROWS)}; by default the first three",
    )
    parser.add_argument("--model", choices=language_files.MODELS, default="smollm2")
    parser.add_argument(
        "--sides", type=side_names, default=SIDES, help=f"time only some of {','.join(SIDES)}"
    )
    hone.add_arguments(parser)


class Limit:
    """A side that does only what bounds a feed: a prompt's products, or a token's reads."""

    def __init__(self, model: LanguageModel, feed: Feed, threads: int, stack: contextlib.ExitStack):
        command: list[str | Path] = [*IN_HUGE_PAGES, HARNESS / "limits_side", "repeat=1"]
        tensors: tuple[Tensor, ...] = ()
        if feed.width > 1:
            self._unit, self._amount = "GOP/s", BYTE_OPERATIONS
            self._calls = model.prompt_operations(feed.width) / BYTE_OPERATIONS
            command.append(f"byte_operations={BYTE_OPERATIONS}")
        else:
            self._unit, self._amount = "GB/s", model.bytes_read((feed.past + feed.end) // 2)
            self._calls = feed.steps
            tensors = (Tensor("input", "weights", "float32", (self._amount // 4,)),)
        arena = Arena(Row("limit", Path(), (), {}, tensors, 0), threads, stack)
        self.side = arena.require(command)

    def __str__(self) -> str:
        return f"{self._amount / self.side.seconds / 1e9:.0f} {self._unit}"

    @property
    def times(self) -> list[float]:
        """The least seconds that the feed could have taken in each round."""
        return [seconds * self._calls for seconds in self.side.times]


def distance(side: Side, reference: Side) -> float:
    """The root of the mean square difference between their logits."""
    return float(np.sqrt(np.mean(np.square(side.outputs[0] - reference.outputs[0], dtype=float))))


class Comparison:
    """The rows of one model."""

    def __init__(self, args: argparse.Namespace, stack: contextlib.ExitStack):
        self._args = args
        self._model = read_model(args.model)
        self._libraries = Libraries(self._model, args, stack)

    def compare(self, row: Row) -> Result:
        methods: dict[str, Callable[[contextlib.ExitStack], Result]] = {
            **{name: functools.partial(self._speed, feed) for name, feed in TIMED_FEEDS.items()},
            "capacity": self._capacity,
            "accuracy": self._accuracy,
            "greedy_f32": functools.partial(self._greedy, "f32"),
            "greedy_plain": functools.partial(self._greedy, "plain"),
        }
        with contextlib.ExitStack() as stack:
            result = methods[row.name](stack)
        return {"model": self._model.name, "threads": self._args.threads} | result

    def _decoders(self, feed: Feed, stack: contextlib.ExitStack) -> Decoders:
        return Decoders(self._model, feed, self._args.threads, stack)

    def _candidates(self, decoders: Decoders) -> dict[str, list[Side]]:
        """Starts each chosen side, once for each setting under which it may be fastest."""
        starts: dict[str, Callable[[], list[Side]]] = {
            "hone": lambda: [decoders.hone(self._libraries.get("int4"))],
            "llama": lambda: [decoders.llama(flash) for flash in (False, True)],
            "onnxruntime": lambda: [decoders.onnx_runtime("int4_last")],
        }
        return {key: start() for key, start in starts.items() if key in self._args.sides}

    def _alternate(self, sides: list[Side]) -> bool:
        return alternate(dict.fromkeys(sides, self._args.turn), self._args.rounds)

    def _speed(self, feed: Feed, stack: contextlib.ExitStack) -> Result:
        candidates = self._candidates(self._decoders(feed, stack))
        started = [side for group in candidates.values() for side in group]
        check_agreement(started, rounded=True)
        limit = Limit(self._model, feed, self._args.threads, stack)
        result: Result = {"disturbed": self._alternate([*started, limit.side])}
        result |= {"limit": str(limit), "limit_rate": feed.tokens / float(np.median(limit.times))}

        sides = {key: min(group, key=lambda s: s.seconds) for key, group in candidates.items()}
        for key, side in sides.items():
            result |= {
                key: side.name,
                f"{key}_rate": feed.tokens / side.seconds,
                f"{key}_samples": side.times,
                f"{key}_share": median_ratio(limit.times, side.times),
            }
        if ours := sides.pop("hone", None):
            result |= {f"{k}_speed": median_ratio(s.times, ours.times) for k, s in sides.items()}
            result |= self._memory(ours, feed)
        return result

    def _memory(self, ours: Side, feed: Feed) -> Result:
        needed = self._model.weight_bytes + self._model.cache_bytes(feed.end)
        return {
            "resident_bytes": ours.resident_bytes() - HONE.idle_bytes,
            "peak_bytes": ours.peak_bytes() - HONE.idle_bytes,
            "bound_bytes": MEMORY_FACTOR * needed + MEMORY_MARGIN_BYTES,
        }

    def _capacity(self, stack: contextlib.ExitStack) -> Result:
        feed = Feed(past=30, steps=1)
        decoders = self._decoders(feed, stack)
        libraries = [
            self._libraries.get("int4", capacity, longest_step=SMALL_CAPACITY // 2)
            for capacity in (SMALL_CAPACITY, CAPACITY)
        ]
        small, large = map(decoders.hone, libraries)
        check_agreement([small, large], rounded=True)
        return {
            "disturbed": self._alternate([small, large]),
            "small_seconds": small.seconds,
            "large_seconds": large.seconds,
            "ratio": median_ratio(large.times, small.times),
        }

    def _accuracy(self, stack: contextlib.ExitStack) -> Result:
        decoders = self._decoders(Feed(past=64, steps=64), stack)
        exact = decoders.onnx_runtime("f32")
        result = {
            f"{key}_distance": min(distance(side, exact) for side in group)
            for key, group in self._candidates(decoders).items()
        }
        if {"hone_distance", "onnxruntime_distance"} <= result.keys():
            result["ratio"] = result["hone_distance"] / result["onnxruntime_distance"]
        return result

    def _greedy(self, form: str, stack: contextlib.ExitStack) -> Result:
        feed = Feed(past=64, steps=64, greedy=True)
        decoders = self._decoders(feed, stack)
        sides = [decoders.hone(self._libraries.get(form)), decoders.onnx_runtime("f32")]
        ours, theirs = (side.outputs[0].reshape(feed.steps, -1).argmax(axis=1) for side in sides)
        return {"tokens": feed.steps, "equal": int(np.cumprod(ours == theirs).sum())}


def run(args: argparse.Namespace) -> int:
    chosen = args.rows or [*TIMED_FEEDS]
    for name in chosen:
        if name not in ROWS:
            raise BenchError(f"{name} is not one of the rows {', '.join(ROWS)}")
    tables = [
        (rows, columns)
        for names, columns in TABLES
        if (rows := [Row(name, Path(), (), {}, (), 0) for name in names if name in chosen])
    ]
    with contextlib.ExitStack() as stack:
        comparison = Comparison(args, stack)
        report = Report(args, tables[0][1])
        for number, (rows, columns) in enumerate(tables):
            if number > 0:
                report.start_table(columns)
            report.add_rows(rows, comparison.compare)
    return report.failures
