"""The rows that are ONNX models."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import onnx
import onnxruntime

from bench import model_files
from bench.onnxruntime_side import LOG_ERRORS_ONLY
from bench.rows import BenchError, Row, Tensor
from bench.sides import drawn

# The whole numbers that a text model's inputs are drawn from, ends included.
TEXT_INPUTS = {"attention_mask": (1, 1), "token_type_ids": (0, 1)}


def model_row(name: str, file: Path, settings: tuple[str, ...] = ()) -> Row:
    """It has no tensors until `with_arguments` finds them."""
    return Row(name, file, settings, {}, (), 0)


def named_rows(words: list[str]) -> list[Row]:
    """A word is one of the usual models, an .onnx file, or NAME=VALUE for the file before it."""
    rows: list[Row] = []
    for word in words or model_files.MODELS:
        if word in model_files.MODELS:
            rows.append(model_row(word, model_files.fetch(word), model_files.MODELS[word]))
        elif word.endswith(".onnx"):
            rows.append(model_row(Path(word).stem, Path(word).resolve()))
        elif "=" in word and rows:
            rows[-1] = dataclasses.replace(rows[-1], settings=(*rows[-1].settings, word))
        else:
            raise BenchError(f"{word} is no .onnx file, nor one of {', '.join(model_files.MODELS)}")
    return rows


def _numpy_type(text: str) -> str:
    kind = text.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(kind, kind)


def with_arguments(row: Row, ranges: Mapping[str, tuple[float, float]] = TEXT_INPUTS) -> Row:
    """The row with its tensors. A file need not state its outputs' shapes, and data may decide
    them, so they are those of a first run on the data that is timed. `ranges` gives what an input
    is drawn from, by its name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = LOG_ERRORS_ONLY
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    sizes = dict(setting.split("=", 1) for setting in row.settings)

    def extent(dimension: int | str | None) -> int:
        size = sizes.get(str(dimension), str(dimension))
        if not size.isdigit():
            raise BenchError(f"give the dimension '{dimension}' a size, as NAME=VALUE")
        return int(size)

    try:
        session = onnxruntime.InferenceSession(row.file, options, ["CPUExecutionProvider"])
        inputs = {
            given.name: Tensor(
                "input",
                f"input{number}",
                _numpy_type(given.type),
                tuple(map(extent, given.shape)),
                ranges.get(given.name),
            )
            for number, given in enumerate(session.get_inputs())
        }
        results = session.run(None, dict(zip(inputs, drawn([*inputs.values()]), strict=True)))
    except Exception as error:  # ONNX Runtime's errors have no narrower class in common.
        raise BenchError(f"cannot run {row.file}: {error}") from error
    outputs = (
        Tensor("output", f"output{number}", array.dtype.name, array.shape)
        for number, array in enumerate(results, len(inputs))
    )
    return dataclasses.replace(row, tensors=(*inputs.values(), *outputs))


def is_quantised(row: Row) -> bool:
    """Whether the model rounds its activations to integers."""
    nodes = onnx.load(row.file, load_external_data=False).graph.node
    return any(node.op_type.endswith("QuantizeLinear") for node in nodes)
