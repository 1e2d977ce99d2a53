"""`--math`: which level a request means, which records may serve it, and what users are told."""

import json

import numpy as np
import pytest
from harness import SMALL, Hone
from small_models import convolutional

# Rewrites suit this convolution.
CONV = ("conv2d", "H=16", "W=16", "CI=32", "CO=32", "R=3", "S=1", "P=1", "--threads", 1)


def level_of(message):
    fields = dict(field.split("=") for field in message["target"].split(":")[2:])
    return fields.get("math", "ieee")


def imported(hone, *records, status=0):
    return hone("import", "-", stdin="\n".join(map(json.dumps, records)), status=status)


def at_level(record, level, **changes):
    """A copy of an `ieee` record, as if it had been made under `level`."""
    target = record["target"].replace(":features=", f":math={level}:features=")
    return record | {"id": f"{level}-{record['id']}", "target": target} | changes


@pytest.fixture(scope="module")
def fast(tmp_path_factory):
    """The command on a database whose only records are of CONV under `fast`."""
    hone = Hone(tmp_path_factory.mktemp("fast"))
    hone("tune", *CONV, "--math", "fast", "--trials", 2)
    return hone


@pytest.mark.parametrize(
    ("target", "asked", "used"),
    [
        ("cpu:znver4", "ieee", "ieee"),
        ("cpu:znver4", "fast", "fast"),
        ("cpu:znver4", "tf32", "fast"),
        ("cpu:znver4", "bf16", "bf16"),
        ("cpu:znver3", "bf16", "fast"),
        ("cpu:znver3:math=bf16", None, "fast"),
        ("cpu:znver4:math=bf16", "ieee", "ieee"),
        ("cuda:sm_90", "tf32", "fast"),
        ("cuda:sm_90", "bf16", "fast"),
    ],
)
def test_a_level_without_instructions_means_fast(hone, target, asked, used):
    (task,) = hone.json("tasks", *SMALL, "--target", target, *(["--math", asked] if asked else []))
    assert level_of(task) == used


def test_the_level_holds_for_each_place_of_a_model(hone):
    convolutional(hone)
    places = ("--target", "cpu:znver4", "--place", "stem/*=cpu:znver3")
    tasks = hone.json("tasks", "model.onnx", *places, "--math", "bf16")
    assert {(task["target"].split(":")[1], level_of(task)) for task in tasks} == {
        ("znver4", "bf16"),
        ("znver3", "fast"),
    }


def test_an_unknown_level_is_refused(hone, package):
    assert "{ieee,fast,tf32,bf16}" in hone.refusal("tune", *SMALL, "--math", "quick")
    assert "math must be one of" in hone.refusal("build", *SMALL, "--target", "cpu:znver3:math=x")
    with pytest.raises(package.BadInputError, match="math= is 'ieee', 'fast', 'tf32' or 'bf16'"):
        package.tune("matmul", math="quick")


def test_tables_and_the_header_show_the_level(fast, tmp_path):
    for command in (("targets",), ("records",), ("best", *CONV, "--math", "fast")):
        assert ":math=fast" in fast(*command).stdout
    assert ":math=fast" in fast("build", *CONV, "--math", "fast", "-o", tmp_path).stdout
    assert ":math=fast" in (tmp_path / "conv2d.h").read_text()


def test_no_fast_record_is_ever_served_for_ieee(fast, tmp_path):
    (record,) = fast.json("best", *CONV, "--math", "fast")
    assert level_of(record) == "fast"
    assert "--math fast has one" in fast.refusal("best", *CONV, status=3)
    assert fast.json("records", *CONV) == []
    for flags in ((), ("--nearest",), ("--target", record["target"], "--math", "ieee")):
        fast.refusal("best", *CONV, *flags, status=3)
        fast.refusal("build", *CONV, *flags, "--strict", status=3)
        fast.refusal("show", "schedule", *CONV, *flags, "--strict", status=3)
    fast.refusal("measure", *CONV, "--nearest", status=3)
    (origin,) = fast.json("build", *CONV, "--nearest", "-o", tmp_path)
    assert origin["is_default"] and level_of(origin) == "ieee"
    assert "math=" not in (tmp_path / "conv2d.h").read_text()

    for command in (("build",), ("measure",), ("tune",), ("space",), ("show", "schedule")):
        for flags in ((), ("--math", "ieee", "--target", "cpu")):
            refusal = fast.refusal(*command, *CONV, "--record", record["id"], *flags)
            assert "was made under --math fast" in refusal
    flags = ("--record", record["id"], "--math", "fast", "-o", tmp_path)
    assert fast.json("build", *CONV, *flags)[0]["record"]["id"] == record["id"]


def test_python_keeps_levels_apart(package, fast):
    params = dict(pair.split("=") for pair in CONV[1:-2])
    where = {"params": params, "threads": 1, "db": fast.folder / "data/hone/hone.db"}
    record = package.best("conv2d", math="fast", **where)
    weights = {"F": np.zeros((3, 3, 32, 32), np.float32)}
    kernel = package.load("conv2d", math="fast", constants=weights, **where)
    assert kernel.origins[0].record.id == record.id
    for look_up in (package.best, lambda *a, **k: package.load(*a, strict=True, **k)):
        with pytest.raises(package.NoRecordError):
            look_up("conv2d", nearest=True, **where)
    with pytest.raises(package.BadInputError, match="was made under --math fast"):
        package.load("conv2d", record=record.id, **where)


def test_a_cluster_without_runners_takes_no_level_from_its_records(empty_cluster, fast):
    hone = empty_cluster.hone
    imported(hone, *fast.json("records"))
    hone.refusal("best", *CONV, status=3)
    assert level_of(hone.json("best", *CONV, "--math", "fast")[0]) == "fast"


def test_a_clusters_workers_take_work_of_any_level(cluster):
    (job,) = cluster.hone.json("tune", *CONV, "--math", "tf32", "--trials", 1)
    assert level_of(job["progress"][0]["best"]) == "fast"


def test_a_stricter_record_serves_a_looser_level(tuned, tmp_path):
    (record,) = tuned.json("best", *SMALL)
    assert tuned.json("best", *SMALL, "--math", "fast") == [record]
    for flags in ((), ("--strict",), ("--record", record["id"])):
        (origin,) = tuned.json("build", *SMALL, "--math", "fast", "-o", tmp_path, *flags)
        assert (origin["record"]["id"], origin["target"]) == (record["id"], record["target"])
        assert origin["warnings"] == []


def test_the_faster_of_two_levels_bests_serves(hone, tuned):
    best, other = tuned.json("best", *SMALL, "--top", 2)
    best |= {"seconds": 1, "ranked_seconds": 1}
    slower = at_level(other, "fast", confirmed=True, seconds=2, ranked_seconds=2)
    imported(hone, best, slower)
    assert hone.json("best", *SMALL, "--math", "fast")[0]["id"] == best["id"]
    # A trial under `fast` shows that the machine was only slower then.
    imported(hone, at_level(best, "fast", confirmed=False, seconds=3, ranked_seconds=3))
    assert hone.json("best", *SMALL, "--math", "fast")[0]["id"] == slower["id"]


def test_a_looser_search_soon_tries_the_stricter_best(hone):
    hone("tune", *SMALL, "--trials", 3, "--search", "random", "--db", "first.db")
    unusual = hone.json("records", "--db", "first.db")[-1] | {"confirmed": True}
    imported(hone, unusual)
    hone("tune", *SMALL, "--math", "fast", "--trials", 2)
    tried = hone.json("records", *SMALL, "--math", "fast")
    assert unusual["schedule"] in [record["schedule"] for record in tried]


def test_compare_tells_each_output_apart(hone):
    source = "input X: f32[4]\noutput Y[i:4] = 2 * X[i]\noutput Z[i:4] = i32(i)\n"
    np.save(hone.folder / "x.npy", np.array([1, -3, np.inf, np.nan], np.float32))
    flags = ("--input", "X=x.npy", "--output", "Y=y.npy", "--math", "fast", "--compare")
    same = {"relative_difference": 0, "largest_difference": 0, "nonfinite_mismatches": 0}
    assert hone.json("run", hone.write("w.hone", source), *flags)[1:] == [
        {"output": "Y", "largest_output": 6, **same},
        {"output": "Z", "largest_output": 3, **same},
    ]
