"""Every listed workload tunes, and its best kernel agrees with NumPy."""

from pathlib import Path

import harness
import numpy as np
import pytest
from harness import ROOT
from references import REFERENCES

SLAB_ELEMENTS = 1 << 19

# Relative to an element's size plus the typical size, since sums may cancel.
TOLERANCES = {np.float32: 1e-4, np.float16: 1e-3}


def rows(listing):
    for line in (ROOT / "workloads" / listing).read_text().splitlines():
        if line and not line.startswith("#"):
            name, file, *settings = line.split()
            yield pytest.param(Path(file).stem, settings, id=name)


def draw(random, description):
    shape, dtype = description if isinstance(description[0], tuple) else (description, np.float32)
    if np.issubdtype(dtype, np.integer):
        return random.integers(
            np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True
        )
    return random.standard_normal(shape, np.float32).astype(dtype, copy=False)


def expect(reference, params, arguments, slab=()):
    parts = arguments | {"X": arguments["X"][slab]} if slab else arguments
    return reference.compute(params, **{k: v.astype(np.float64) for k, v in parts.items()})


def assert_agrees(actual, expected, dtype):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    if np.issubdtype(dtype, np.integer):
        np.testing.assert_array_equal(actual, expected.astype(dtype))
        return
    allowed = TOLERANCES[dtype] * (abs(expected) + np.sqrt(np.mean(expected**2)))
    wrong = ~(abs(actual - expected) <= allowed)
    assert not wrong.any(), f"{actual[wrong]} for {expected[wrong]} at {np.argwhere(wrong)}"


def tune_and_compare(hone, workload, settings, trials):
    reference = REFERENCES[workload]
    params = reference.params({k: int(v) for k, v in (s.split("=") for s in settings)})
    hone("tune", workload, *settings, "--trials", trials)
    failures = [record for record in hone.json("records") if record["outcome"] != "OUTCOME_OK"]
    assert not failures, "\n".join(map(str, failures))

    random = np.random.default_rng(0)
    arguments = {name: draw(random, what) for name, what in reference.arguments(params).items()}
    arguments |= reference.structure(params, **arguments)
    axis = reference.slab_axis
    leading = (slice(None),) * (axis or 0)
    first = expect(reference, params, arguments, () if axis is None else (*leading, slice(1)))
    for name, array in arguments.items():
        np.save(hone.folder / f"{name}.npy", array)
    flags = [word for name in arguments for word in ("--input", f"{name}={name}.npy")]
    flags += [word for name in first for word in ("--output", f"{name}={name}.npy")]
    hone("run", workload, *settings, *flags)

    for name, expected in first.items():
        actual = np.load(hone.folder / f"{name}.npy", mmap_mode="r")
        if axis is None:
            assert_agrees(actual, expected, reference.type_of(name))
            continue
        step = max(SLAB_ELEMENTS // expected.size, 1)
        for start in range(0, arguments["X"].shape[axis], step):
            slab = (*leading, slice(start, start + step))
            expected = expect(reference, params, arguments, slab)[name]
            assert_agrees(actual[slab], expected, reference.type_of(name))


@pytest.fixture(autouse=True)
def remove_arrays(hone):
    """pytest keeps the folders of its last runs, and these files come to gigabytes."""
    yield
    for file in hone.folder.glob("*.npy"):
        file.unlink()


def test_every_built_in_workload_has_a_reference():
    assert {file.stem for file in (ROOT / "workloads").rglob("*.hone")} == set(REFERENCES)


@pytest.mark.parametrize(
    ("workload", "settings"),
    [
        *rows("suite.txt"),
        *rows("hard.txt"),
        pytest.param("matmul_nt", [], id="matmul_nt"),
        pytest.param("attention_f16", ["H=4", "G=2", "L=70", "W=40"], id="attention_f16"),
        pytest.param("stencil3d", ["D=5", "H=131", "W=300"], id="stencil3d"),
        pytest.param("cholesky", ["B=37", "N=19"], id="cholesky"),
        pytest.param("csr_matmul", [], id="csr_vector"),
        pytest.param("csr_matmul", ["M=900", "K=70", "N=21", "Nonzeros=5000"], id="csr_matrix"),
        pytest.param("kmeans_step", ["N=700", "K=23", "D=5"], id="kmeans_step"),
    ],
)
def test_a_tuned_kernel_agrees_with_numpy(hone, workload, settings):
    tune_and_compare(hone, workload, settings, trials=3)


@pytest.mark.large
@pytest.mark.parametrize(("workload", "settings"), list(rows("large.txt")))
def test_a_tuned_large_kernel_agrees_with_numpy(hone, workload, settings, monkeypatch):
    monkeypatch.setattr(harness, "TIMEOUT_SECONDS", 3600)
    tune_and_compare(hone, workload, settings, trials=2)
