"""The `onnx` package's node tests, for the operators that docs/operators.md lists."""

import fnmatch
import importlib
import itertools
import pkgutil
import random
import re
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from harness import ROOT
from onnx import numpy_helper
from onnx.backend.test.case import node as node_tests
from onnx_graphs import run_together


def table_column(heading, column):
    """The code words in one column of the table under a heading of docs/operators.md."""
    page = (ROOT / "docs" / "operators.md").read_text()
    section = page.split(f"# {heading}\n")[1].split("\n#")[0]
    rows = [line.split("|")[1:] for line in section.splitlines() if line.startswith("|")]
    return [word for row in rows for word in " ".join(re.findall("`(.*?)`", row[column])).split()]


# Sequences have cases only as inputs and outputs, and MaxRoiPool and ONNX Runtime's operators
# have none.
WITHOUT_CASES = r"^Sequence|(From|To)Sequence|^Simplified|^MaxRoi|\."
OPERATORS = [o for o in table_column("Operators", 1) if not re.search(WITHOUT_CASES, o)]
TYPES = {getattr(onnx.TensorProto, name.upper()) for name in table_column("Types", 0)}
EXCLUDED = table_column("Node tests", 0)

# The tests give these operands as inputs, where models have constants.
KNOWN_ON_IMPORT = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Dropout": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "If": [0],
    "Loop": [0, 1],
    "MaxUnpool": [2],
    "MelWeightMatrix": [0, 1],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "Squeeze": [1],
    "STFT": [1, 3],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
} | {name: [1] for name in OPERATORS if name.startswith("Reduce")}


@dataclass
class Case:
    name: str
    operator: str
    model: onnx.ModelProto
    inputs: dict
    expected: list
    rtol: float
    atol: float

    @property
    def opset(self):
        return next(s.version for s in self.model.opset_import if not s.domain)

    @property
    def excluded(self):
        return any(fnmatch.fnmatch(self.name, pattern) for pattern in EXCLUDED)


def as_array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def make_case(test, node):
    """`node` is the one that the test is of, though its model may spell that out."""
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    given, expected = test.data_sets[0]
    inputs = {info.name: as_array(v) for info, v in zip(model.graph.input, given, strict=False)}
    for position in KNOWN_ON_IMPORT.get(node.op_type, []):
        if position < len(node.input) and (name := node.input[position]) in inputs:
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
    expected = [as_array(value) for value in expected]
    return Case(test.name, node.op_type, model, inputs, expected, test.rtol, test.atol)


def load_cases(operators):
    """Their cases, but for those with types or operators that hone lacks, or an empty output."""
    wanted = {name.lower() for name in operators}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_tests.__path__):
            if module.name.replace("_", "").replace("rangeop", "range") in wanted:
                importlib.import_module(f"{node_tests.__name__}.{module.name}")
    tests = {test.name: test for test in node_tests._NodeTestCases}
    cases = []
    for test in tests.values():
        graph = test.model.graph
        node = tests[test.name.split("_expanded")[0]].model.graph.node[0]
        types = {info.type.tensor_type.elem_type for info in [*graph.input, *graph.output]}
        claimed = node.op_type in operators and all(n.op_type in OPERATORS for n in graph.node)
        if claimed and types <= TYPES:
            cases.append(make_case(test, node))
    return [case for case in cases if all(array.size for array in case.expected)]


def compare(case, results):
    for actual, expected in zip(results, case.expected, strict=True):
        rtol = case.rtol
        if expected.dtype.name == "bfloat16":
            actual, rtol = actual.view(expected.dtype), 2**-6  # As the package's own runner has it.
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            np.testing.assert_allclose(
                actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol
            )


def find_failures(hone, cases):
    """Runs cases of one opset as one model, which is halved for as long as it is refused."""
    try:
        results = run_together(hone, [c.model for c in cases], [c.inputs for c in cases])
    except AssertionError as error:
        if len(cases) == 1:
            return [f"{cases[0].name}: {str(error)[-600:]}"]
        half = len(cases) // 2
        failures = find_failures(hone, cases[:half]) + find_failures(hone, cases[half:])
        return failures or [f"only together: {error}"]
    failures = []
    for case, own in zip(cases, results, strict=True):
        try:
            compare(case, own)
        except AssertionError as error:
            failures.append(f"{case.name}: {error}")
    return failures


def check(hone, cases):
    at_once = 60
    failures = []
    for _, group in itertools.groupby(sorted(cases, key=lambda c: c.opset), lambda c: c.opset):
        alike = list(group)
        for first in range(0, len(alike), at_once):
            failures += find_failures(hone, alike[first : first + at_once])
    assert not failures, "\n".join(failures)


def test_the_manual_lists_each_standard_operator_as_present_or_missing():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    assert standard - set(table_column("Operators", 1)) == set(table_column("Missing operators", 0))


def test_a_case_of_each_operator_passes(cluster):
    # The package takes seconds to work out these operators' cases.
    operators = [o for o in OPERATORS if o not in ("AveragePool", "LpPool", "MaxPool")]
    cases = [c for c in load_cases(operators) if not c.excluded and "_expanded" not in c.name]
    draw = random.Random(0)
    check(cluster.hone, [draw.choice([c for c in cases if c.operator == o]) for o in operators])


@pytest.mark.large
def test_every_case_passes_unless_the_manual_excludes_it(cluster):
    cases = load_cases(OPERATORS)
    assert {case.operator for case in cases} == set(OPERATORS)
    excluded = [case for case in cases if case.excluded]
    print(f"{len(cases)} cases of {len(OPERATORS)} operators, {len(excluded)} of them excluded")
    check(cluster.hone, [case for case in cases if not case.excluded])
    assert all(fnmatch.filter([case.name for case in excluded], pattern) for pattern in EXCLUDED)
    assert [case.name for case in excluded if not find_failures(cluster.hone, [case])] == []
