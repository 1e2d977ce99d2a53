"""Prints results as they come, as a table or as JSON lines."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from bench.rows import BenchError, Row

Result = dict[str, Any]


@dataclass(frozen=True)
class Column:
    title: str
    field: str
    width: int  # Negative to align left.
    form: str = ""
    scale: float = 1

    def pad(self, text: str) -> str:
        return text.rjust(self.width) if self.width > 0 else text.ljust(-self.width)

    def cell(self, result: Result) -> str:
        value = result.get(self.field)
        if value is None:
            return self.pad("-")
        return self.pad(format(value * self.scale, self.form) if self.form else str(value))


def microseconds(title: str, field: str) -> Column:
    return Column(title, field, 11, ".2f", 1e6)


class Report:
    def __init__(self, args: argparse.Namespace, columns: list[Column]):
        self.results: list[Result] = []  # Those of the present table.
        self.failures = 0
        self._columns = columns
        self._json = args.json
        self._print_titles()

    def start_table(self, columns: list[Column]) -> None:
        self.results, self._columns = [], columns
        self._print("")
        self._print_titles()

    def add(self, result: Result) -> None:
        self.results.append(result)
        cells = [column.cell(result) for column in self._columns]
        self._print("  ".join(cells + ["DISTURBED"] * result.get("disturbed", 0)), result)

    def add_rows(self, rows: Iterable[Row], compare: Callable[[Row], Result]) -> list[Row]:
        """A row that fails is reported, and the next one runs. Returns those that did not fail."""
        passed = []
        for row in rows:
            try:
                self.add({"row": row.name, "params": row.params} | compare(row))
                passed.append(row)
            except BenchError as error:
                self.failures += 1
                print(f"{row.name}: FAILED: {error}", file=sys.stderr, flush=True)
        return passed

    def summarise(self, title: str, results: Iterable[Result], field: str = "speed") -> None:
        """Prints the geometric mean and the lowest of hone's speeds."""
        speeds = {result["row"]: result[field] for result in results if result.get(field)}
        if not speeds:
            return
        mean = statistics.geometric_mean(speeds.values())
        worst = min(speeds, key=speeds.__getitem__)
        self._print(
            f"{title} ({len(speeds)}): geometric mean {mean:.3f}, "
            f"lowest {speeds[worst]:.2f} on {worst}",
            {"group": title, "rows": [*speeds], "geometric_mean": mean, "lowest": speeds[worst]},
        )

    def _print_titles(self) -> None:
        self._print("  ".join(column.pad(column.title) for column in self._columns))

    def _print(self, text: str, result: Result | None = None) -> None:
        if self._json and result:
            print(json.dumps(result), flush=True)
        print(text.rstrip(), file=sys.stderr if self._json else sys.stdout, flush=True)
