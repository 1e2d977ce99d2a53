"""Each operation and cast of the language, on each type's awkward values, against NumPy."""

import math
import operator

import numpy as np
import pytest

# NumPy has no bf16: its values are held as f32, and its files as the upper 16 bits.
FLOATS = {"f16": np.float16, "bf16": np.float32, "f32": np.float32, "f64": np.float64}
INTEGERS = {
    "i8": np.int8,
    "u8": np.uint8,
    "i16": np.int16,
    "i32": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
}
TYPES = FLOATS | INTEGERS

# Ties of every rounding, the ends of the integer types, subnormal numbers and overflow.
MAGNITUDES = [0, 1e-310, 1e-40, 3e-8, 1e-5, 0.1, 0.5, 1, 1 + 2**-8, 1 + 2**-11, 1.5, 2, 2.5, 3, 7.7]
MAGNITUDES += [20, 88, 100, 127.5, 255.5, 32768, 65520, 2**31, 2**32, 2**63, 3e38, 1e300, math.inf]

COMMON = {
    "a + b": operator.add,
    "a - b": operator.sub,
    "a * b": operator.mul,
    "-a": lambda a, b: -a,
    "abs(a)": lambda a, b: abs(a),
    "min(a, b)": np.minimum,
    "max(a, b)": np.maximum,
    "a if a < b else b": lambda a, b: np.where(a < b, a, b),
    "a if a <= b or not b > 1 else b": lambda a, b: np.where((a <= b) | ~(b > 1), a, b),
    "a if 1 < a >= b else 7": lambda a, b: np.where((a > 1) & (a >= b), a, 7),
    "1 if (a == b) ^ (a != 0) else b": lambda a, b: np.where((a == b) ^ (a != 0), 1, b),
}
ON_INTEGERS = {
    "a // b": operator.floordiv,
    "a % b": operator.mod,
    "a // 7 + a % 8": lambda a, b: a // 7 + a % 8,
    "a & b": operator.and_,
    "a | b": operator.or_,
    "a ^ b": operator.xor,
    "a << b": lambda a, b: a << b % (8 * a.itemsize),
    "a >> b": lambda a, b: a >> b % (8 * a.itemsize),
}
ON_FLOATS = {
    "floor(a)": lambda a, b: np.floor(a),
    "ceil(a)": lambda a, b: np.ceil(a),
    "round(a)": lambda a, b: np.rint(a),
}
APPROXIMATED = {
    "a / b": operator.truediv,
    "pow(a, b)": np.power,
    "exp(a)": lambda a, b: np.exp(a),
    "log(a)": lambda a, b: np.log(a),
    "sqrt(a)": lambda a, b: np.sqrt(a),
    "tanh(a)": lambda a, b: np.tanh(a),
    "erf(a)": lambda a, b: np.vectorize(math.erf)(a),
    "sin(a)": lambda a, b: np.sin(a),
    "cos(a)": lambda a, b: np.cos(a),
}


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def cast(values, type_name):
    dtype = TYPES[type_name]
    if type_name == "bf16":
        last_place = np.exp2(np.maximum(np.frexp(values.astype(float))[1], -125) - 8.0)
        return (np.rint(values / last_place) * last_place).astype(dtype)
    if type_name in FLOATS or values.dtype.kind != "f":
        return values.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = [0 if math.isnan(x) else int(min(max(x, low), high)) for x in values.tolist()]
    return np.array(numbers, dtype)


def awkward_values(type_name):
    if type_name in FLOATS:
        return cast(np.array([*MAGNITUDES, *(-float(x) for x in MAGNITUDES), math.nan]), type_name)
    limits = np.iinfo(TYPES[type_name])
    numbers = [0, 1, 2, 3, 7, 8, 31, 33, 64, 100, 257, 2049, 65520, 2**24 + 1, 2**53 + 1]
    numbers += [-x for x in numbers] + [limits.min, limits.min + 1, limits.max - 1, limits.max]
    return np.unique(cast(np.array(numbers), type_name))


def run(hone, arguments, stages):
    """Runs `stages`, each a type and a text, on `arguments`, each a type and an array by name."""
    lines, flags = [], []
    for name, (type_name, array) in arguments.items():
        lines.append(f"input {name}: {type_name}{list(array.shape)}")
        stored = (array.view(np.uint32) >> 16).astype(np.uint16) if type_name == "bf16" else array
        np.save(hone.folder / f"{name}.npy", stored)
        flags += ["--input", f"{name}={name}.npy"]
    for number, (_, text) in enumerate(stages):
        lines.append(f"output Y{number}{text}")
        flags += ["--output", f"Y{number}=Y{number}.npy"]
    hone("run", hone.write("workload.hone", "\n".join(lines)), *flags)

    for number, (type_name, _) in enumerate(stages):
        array = np.load(hone.folder / f"Y{number}.npy")
        if type_name == "bf16":
            array = (array.astype(np.uint32) << 16).view(np.float32)
        assert array.dtype == TYPES[type_name]
        yield array


def agrees(actual, expected, type_name, approximated):
    same = (actual == expected) | ((actual != actual) & (expected != expected))
    if not approximated:
        return same
    limits = np.finfo(TYPES[type_name])
    relative = {"f16": 2**-10, "bf16": 2**-7}.get(type_name, 8 * limits.eps)
    return same | np.isclose(actual.astype(float), expected, relative, limits.smallest_normal)


@pytest.mark.parametrize("type_name", TYPES)
def test_operations_and_casts(hone, type_name):
    values = awkward_values(type_name)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    floats = type_name in FLOATS
    operations = COMMON | (ON_FLOATS | APPROXIMATED if floats else ON_INTEGERS)
    wide = (a.astype(float), b.astype(float)) if floats else (a, b)
    cases = [(type_name, text, function(*wide)) for text, function in operations.items()]
    cases += [(to, f"{to}(a)", wide[0]) for to in TYPES]
    cases.append((type_name, f"{type_name}(a < b)", (a < b).astype(int)))

    def stage(text):
        words = text.replace("(", "( ").replace(")", " )").replace(",", " ,").replace("-a", "- a")
        body = " ".join(f"{word}[i]" if word in ("a", "b") else word for word in words.split())
        return f"[i:{a.size}] = {body}"

    arguments = {"a": (type_name, a), "b": (type_name, b)}
    outputs = run(hone, arguments, [(to, stage(text)) for to, text, _ in cases])
    faults = []
    for (to, text, exact), actual in zip(cases, outputs, strict=True):
        expected = cast(exact, to)
        wrong = np.flatnonzero(~agrees(actual, expected, to, text in APPROXIMATED))
        faults += [f"{text} is {actual[i]}, not {expected[i]}: {a[i]}, {b[i]}" for i in wrong[:3]]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("type_name", ["f32", "f64"])
def test_a_power_with_a_literal_exponent_keeps_its_bound_and_special_values(hone, type_name):
    limits = np.finfo(TYPES[type_name])
    sizes = np.exp2(np.linspace(limits.minexp - limits.nmant, limits.maxexp - 0.01, 4001))
    x = cast(np.concatenate([sizes, -sizes[::10], awkward_values(type_name)]), type_name)
    x = np.append(x, TYPES[type_name](-0.0))
    exponents = [k / 2 for k in [*range(-18, 10), 31, 32, 33]] + [0.75]
    stages = [(type_name, f"[i:{x.size}] = pow(x[i], {y})") for y in exponents]
    for y, actual in zip(exponents, run(hone, {"x": (type_name, x)}, stages), strict=True):
        # NumPy itself takes a square root for a scalar exponent of 0.5, so it is given an array.
        exact = np.power(x.astype(np.longdouble), np.full(x.size, y, np.longdouble))
        rounded = exact.astype(x.dtype)
        roundings = 16 + 2 * np.abs(np.log(np.abs(exact)))
        bound = roundings * (np.abs(exact) * limits.eps / 2 + limits.smallest_subnormal)
        close = np.isfinite(rounded) & (exact != 0) & (np.abs(actual - exact) <= bound)
        right = (close | (actual == rounded)) & (np.signbit(actual) == np.signbit(exact))
        wrong = ~np.where(np.isnan(exact), np.isnan(actual), right)
        assert not wrong.any(), (y, x[wrong][:3], actual[wrong][:3])


def test_only_a_literal_exponent_is_spelled_out(hone):
    """A stage is a constant in some schedules and not in others, yet pow must not change."""

    def code(exponent):
        source = f"input X: f32[64]\nE[i:64] = -1.5\noutput Y[i:64] = pow(X[i], {exponent}) * E[i]"
        return hone("show", "llvm", hone.write("pow.hone", source)).stdout

    assert "llvm.sqrt" in code("-1.5")
    assert "llvm.sqrt" not in code("E[i]")


@pytest.mark.parametrize("type_name", TYPES)
def test_reductions_along_either_axis_keep_extreme_values(hone, type_name):
    values = awkward_values(type_name)
    size = values.size
    x = cast(np.random.default_rng(0).integers(1, 4, (size, size)), type_name)
    np.fill_diagonal(x, values)
    kinds = {"max": np.max, "min": np.min} | ({"sum": np.sum} if x.itemsize > 1 else {})
    cases = [(kind, axis) for kind in kinds for axis in (0, 1)]
    stages = [
        (type_name, f"[i:{size}] = {kind}[k:{size}](x[{'i, k' if axis else 'k, i'}])")
        for kind, axis in cases
    ]
    outputs = run(hone, {"x": (type_name, x)}, stages)
    floats = type_name in FLOATS
    for (kind, axis), actual in zip(cases, outputs, strict=True):
        expected = cast(kinds[kind](x.astype(float) if floats else x, axis), type_name)
        assert agrees(actual, expected, type_name, floats and kind == "sum").all(), (kind, axis)


def test_indices_from_data_are_clamped_and_guards_hold_reads_back(hone):
    table = np.arange(300, dtype=np.float32) - 100
    ids = np.array([-(2**31), -1, 0, 7, 299, 300, 2**31 - 1], np.int32)
    codes = np.array([-128, -1, 0, 1, 100, 126, 127], np.int8)
    i = np.arange(300)
    cases = {
        "[t:7] = T[Ids[t]]": table[ids.clip(0, 299)],
        "[t:7] = T[Ids[t] + t]": table[(ids + np.arange(7)).clip(0, 299)],
        "[t:7] = T[Codes[t] + 128]": table[codes.astype(int) + 128],
        "[i:300] = T[i * i % 300] - T[i ^ 1]": table[i * i % 300] - table[i ^ 1],
        "[i:300] = T[i32(i * 0.5)]": table[i // 2],
        "[i:300] = f32(i > 0 and T[i - 1] < 0)": (i > 0) & (i <= 100),
        "[i:300] = T[i * 1000000000] if i == 0 else 1": np.where(i == 0, -100, 1),
    }
    arguments = {"T": ("f32", table), "Ids": ("i32", ids), "Codes": ("i8", codes)}
    outputs = run(hone, arguments, [("f32", text) for text in cases])
    for (text, expected), actual in zip(cases.items(), outputs, strict=True):
        np.testing.assert_array_equal(actual, expected, text)
