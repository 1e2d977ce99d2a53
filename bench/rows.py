"""The rows of a suite file, with the parameters and tensors that their workloads declare."""

import argparse
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(os.environ.get("HONE_BIN", ROOT / "build" / "bin")).resolve()
WORKLOADS = ROOT / "workloads"
DTYPES = {
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "u32": "uint32",
    "i64": "int64",
}


class BenchError(Exception):
    """A failure whose message says all that the user needs."""


def positive(text: str) -> int:
    """The type of a flag that counts."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


@dataclass(frozen=True)
class Tensor:
    role: str  # "input", "const" or "output"
    name: str
    dtype: str
    shape: tuple[int, ...]
    # What an input is drawn from, ends included. By default, -1 to 1 or, for integers, any byte.
    values: tuple[float, float] | None = None


@dataclass(frozen=True)
class Row:
    name: str
    file: Path
    settings: tuple[str, ...]  # NAME=VALUE, as the row gives them.
    params: dict[str, float]  # All of them, with the settings applied.
    tensors: tuple[Tensor, ...]
    flops: float  # Two for each term of a sum of products.
    group: str = ""  # The heading that it stands under in its suite, if any.

    @property
    def operator(self) -> str:
        return self.file.stem

    @property
    def symbol(self) -> str:
        """The name of the row's library."""
        return re.sub(r"\W|^(?=\d)", "_", self.name)


def _lines(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise BenchError(f"cannot read {path}: {error}") from error
    return [line.partition("#")[0].strip() for line in text.splitlines()]


def read_workload(name: str, file: Path, settings: list[str]) -> Row:
    """Reads declarations only; their arithmetic is Python's. Outputs have the type of the widest
    argument, unless their expression is a cast."""
    given = dict(setting.split("=", 1) for setting in settings)
    params: dict[str, float] = {}
    tensors: list[Tensor] = []
    flops = 0.0

    def evaluate(text: str) -> Any:
        if not re.fullmatch(r"(\w|\.(?![A-Za-z_])|[-+*/%() \t])+", text):
            raise BenchError(f"{name}: '{text}' is not plain arithmetic")
        try:
            return eval(text, {"__builtins__": {}}, params)
        except (ArithmeticError, NameError, SyntaxError, TypeError) as error:
            raise BenchError(f"{name}: cannot evaluate '{text}': {error}") from error

    def extents(axes: str) -> tuple[int, ...]:
        return tuple(evaluate(axis.rpartition(":")[2]) for axis in axes.split(",") if axis.strip())

    for line in "\n".join(_lines(file)).replace("(\n", "(").splitlines():
        if match := re.match(r"param\s(.*)", line):
            for key, _, value in (item.partition("=") for item in match[1].split(",")):
                params[key.strip()] = evaluate(given.pop(key.strip(), value))
        elif match := re.match(r"(input|const)\s+(\w+)\s*:\s*(\w+)\[(.*?)\]", line):
            if match[3] not in DTYPES:
                raise BenchError(f"{name}: the benchmark has no data of type {match[3]}")
            tensors.append(Tensor(match[1], match[2], DTYPES[match[3]], extents(match[4])))
        elif match := re.match(r"(output\s+)?(\w+)\[(.*?)\]\s*=\s*(.*)", line):
            shape = extents(match[3])
            if product := re.match(r"sum\[(.*?)\]\(.*\]\)?\s*\*", match[4]):
                flops += 2 * math.prod(shape + extents(product[1]))
            if match[1]:
                widest = max((tensor.dtype for tensor in tensors), key=_bits)
                dtype = DTYPES.get(match[4].partition("(")[0], widest)
                tensors.append(Tensor("output", match[2], dtype, shape))
    if given:
        raise BenchError(f"{name}: {file.name} has no parameter {', '.join(given)}")
    if file.stem == "conv2d_transpose":
        flops /= params["S"] ** 2  # The other terms are products with inserted zeros.
    return Row(name, file, tuple(settings), params, tuple(tensors), flops)


def _bits(dtype: str) -> int:
    return int(re.sub(r"\D", "", dtype))


def read_rows(suite: Path, names: list[str], usual: Sequence[str] = ()) -> list[Row]:
    """The named rows; else the `usual` ones of the standard suite; else all. A workload file is
    sought beside the suite, then in workloads/. A line in square brackets is a heading."""
    if not names and suite.resolve() == WORKLOADS / "suite.txt":
        names = list(usual)
    table, group = {}, ""
    for number, line in enumerate(_lines(suite), 1):
        if heading := re.fullmatch(r"\[(.*)\]", line):
            group = heading[1]
            continue
        words = line.split()
        if len(words) == 1 or not all("=" in word for word in words[2:]):
            raise BenchError(f"{suite}:{number}: expected a name, a workload file and NAME=VALUE")
        if words:
            table[words[0]] = (group, *words[1:])
    rows = []
    for name in names or table:
        if name not in table:
            raise BenchError(f"{suite} has no row {name}; it has {', '.join(table)}")
        group, file, *settings = table[name]
        folder = suite.parent if (suite.parent / file).exists() else WORKLOADS
        rows.append(replace(read_workload(name, (folder / file).resolve(), settings), group=group))
    return rows
