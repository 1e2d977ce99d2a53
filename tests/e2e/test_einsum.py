"""An einsum as a workload, against NumPy's."""

import os
import random
import shlex

import numpy as np
import pytest
from manual import examples

CASES = int(os.environ.get("HONE_EINSUM_CASES", 10))


def random_einsum(draw):
    extents = {letter: draw.randint(1, 5) for letter in "ijkIZ"}
    dots = [draw.randint(2, 3) for _ in range(draw.randint(0, 2))]
    terms, shapes = [], []
    for _ in range(draw.randint(1, 4)):
        letters = draw.choices(list(extents), k=draw.randint(0, 3))
        broadcast = {letter for letter in letters if draw.random() < 0.15}
        shape = [1 if letter in broadcast else extents[letter] for letter in letters]
        if draw.random() < 0.3:
            place = draw.randint(0, len(letters))
            shape[place:place] = [draw.choice([1, n]) for n in dots[draw.randint(0, 1) :]]
            letters.insert(place, "...")
        terms.append("".join(letters))
        shapes.append(shape)
    used = sorted(set("".join(terms)) - {"."})
    output = [*draw.sample(used, draw.randint(0, len(used))), "..."]
    draw.shuffle(output)
    return " , ".join(terms) + draw.choice(["", "->" + "".join(output)]), shapes


def test_random_equations(package, cluster):
    for seed in range(CASES):
        draw = random.Random(seed)
        equation, shapes = random_einsum(draw)
        dtype = draw.choice([np.float16, np.float32, np.int8, np.int64])
        operands = [np.random.default_rng(seed).integers(-3, 4, shape) for shape in shapes]
        kernel = package.load(
            equation, shapes=shapes, dtype=dtype, schedule="default", server=cluster.address
        )
        result = kernel(*(np.array(operand, dtype) for operand in operands))
        expected = np.asarray(np.einsum(equation, *operands)).astype(result.dtype)
        assert np.array_equal(result, expected), (seed, equation, shapes)


def test_a_chain_of_products_takes_the_cheap_order(package):
    (task,) = package.tasks("ij,jk,k->i", shapes=[(100, 100), (100, 100), (100,)])
    assert task.operations == 2 * 2 * 100 * 100


def test_the_command_line(hone):
    line = shlex.split(examples("python.md", "sh")[0])
    hint = shlex.split(hone(*line[1:]).stdout.split("Next: ")[1])
    hone(*hint[1:], "--strict")
    assert "In1: f64[4, 24, 16]" in (hone.folder / "out/einsum.h").read_text()

    np.save(hone.folder / "a.npy", np.full((2, 300), 100, np.int8))
    np.save(hone.folder / "b.npy", np.int8(-2))
    files = ["--input", "In0=a.npy", "--input", "In1=b.npy", "--output", "Out=c.npy"]
    hone("run", "ij,->i", "--shape", "(2, 300)", "--shape", "[]", "--type", "i8", *files)
    assert np.load(hone.folder / "c.npy").tolist() == [-60000] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ij,jk->ik", "needs a --shape"),
        ("ij,jk->ik --shape 2x3", "each operand needs a shape"),
        ("ij,jk->ik --shape 2x3 --shape 4x5", "'j' is 4 in shape 2, [4, 5], but 3"),
        ("ii->i --shape 1x3", "'i' is 3"),
        ("ij->i --shape 2x3x4", "whose rank is 3"),
        ("ij->k --shape 2x3", "no operand has"),
        ("ij->ii --shape 2x3", "twice"),
        ("i1->i --shape 2x3", "letters"),
        ("i..->i --shape 2x3", "at most one '...'"),
        ("i->i --shape 0", "at least 1"),
        ("i->i --shape two", "like 70x30"),
        ("i->i --shape 2 --type float", "f16 bf16"),
        ("matmul --type f16", "for an einsum"),
    ],
)
def test_refusals(hone, line, cause):
    assert cause in hone.refusal("tune", *line.split())
