"""`--math`: which level a request means, which records may serve it, and what users are told."""

import json
import re

import numpy as np
import pytest
from harness import SMALL, Hone
from small_models import Graph, convolutional

# Rewrites suit this convolution.
SIZES = {"H": 24, "W": 24, "CI": 64, "CO": 64, "R": 3, "S": 1, "P": 1}
CONV = ("conv2d", *(f"{name}={size}" for name, size in SIZES.items()), "--threads", 1)


def level_of(message):
    fields = dict(field.split("=") for field in message["target"].split(":")[2:])
    return fields.get("math", "ieee")


def imported(hone, *records, status=0):
    return hone("import", "-", stdin="\n".join(map(json.dumps, records)), status=status)


def at_level(record, level, **changes):
    """A copy of an `ieee` record, as if it had been made under `level`."""
    target = record["target"].replace(":features=", f":math={level}:features=")
    return record | {"id": f"{level}-{record['id']}", "target": target} | changes


def hinted_gains(text):
    """The gain of each level that the one hint in `text` names."""
    (line,) = [line for line in text.splitlines() if line.startswith("Hint: ")]
    return {
        level: float(gain) for level, gain in re.findall(r"--math (\w+)\D* ([\d.]+) times", line)
    }


def rewritten(origin):
    return "winograd" in origin["schedule"]


def network(hone, wide=0):
    """A 3x3 convolution, and a 1x1 one with `wide` channels, each with an output of its own."""
    g = Graph()
    image = g.input("image", g.floats(1, 64, 24, 24))
    features = g.node("Conv", "features", image, g.floats(64, 64, 3, 3), pads=[1] * 4)
    other = (
        g.node("Conv", "other", image, g.floats(wide, 64, 1, 1))
        if wide
        else g.node("Relu", "other", image)
    )
    return g.save(hone, features, other)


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
        ("cuda:sm_75", "tf32", "fast"),
        ("cuda:sm_75", "bf16", "fast"),
        ("cuda:sm_80", "tf32", "tf32"),
        ("cuda:sm_90", "bf16", "bf16"),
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
    where = {"params": SIZES, "threads": 1, "db": fast.folder / "data/hone/hone.db"}
    record = package.best("conv2d", math="fast", **where)
    weights = {"F": np.zeros((3, 3, 64, 64), np.float32)}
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
    (job,) = cluster.hone.json("tune", *SMALL, "--math", "tf32", "--trials", 1)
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


def test_a_schedule_with_a_looser_rewrite_is_refused_under_ieee(hone, fast):
    record = next(filter(rewritten, fast.json("records")))
    schedule = hone.write("fast.schedule", record["schedule"])
    for command in ("build", "measure", "tune"):
        assert "needs --math fast" in hone.refusal(command, *CONV, "--schedule", schedule)
    forged = record | {"target": record["target"].replace(":math=fast", "")}
    assert "needs --math fast" in imported(hone, forged, status=2).stderr


def test_a_search_under_ieee_takes_no_rewrite_from_a_looser_best(hone, fast):
    imported(hone, next(filter(rewritten, fast.json("records"))) | {"confirmed": True})
    hone("tune", *CONV, "--trials", 3)
    tried = hone.json("records", *CONV)
    assert len(tried) == 3 and not any(map(rewritten, tried))


def test_a_looser_default_replaces_a_stricter_record_that_it_should_beat(hone):
    hone("tune", *CONV, "--trials", 1)
    (origin,) = hone.json("build", *CONV, "--math", "fast")
    assert origin["is_default"] and rewritten(origin) and level_of(origin) == "fast"
    assert "--strict takes that" in origin["warnings"][0]
    (origin,) = hone.json("build", *CONV, "--math", "fast", "--strict")
    assert not rewritten(origin) and level_of(origin["record"]) == "ieee"
    assert rewritten(hone.json("measure", *CONV, "--math", "fast")[0])


def test_tune_and_build_name_a_level_that_would_pay(hone, package, capsys):
    assert hinted_gains(hone("build", *CONV).stdout)["fast"] >= 1.2
    tuning = hone("tune", *CONV, "--trials", 1, "--json")
    job = json.loads(tuning.stdout)
    assert hinted_gains(tuning.stderr)["fast"] >= 1.2 and job["hints"][0] in tuning.stderr
    assert hinted_gains(hone("watch", job["id"]).stdout) == hinted_gains(tuning.stderr)
    package.tune("conv2d", params=SIZES, threads=1, trials=1)
    assert hinted_gains(capsys.readouterr().err) == hinted_gains(tuning.stderr)

    assert "Hint" not in hone("build", *CONV, "--math", "fast").stdout
    assert "Hint" not in hone("build", *SMALL, "--target", "cpu:znver3").stdout


def test_a_models_hint_weighs_all_its_tasks(hone):
    network(hone)
    assert hinted_gains(hone("build", "model.onnx", "--target", "cpu:znver3").stdout)["fast"] >= 1.2
    network(hone, wide=4096)
    assert "Hint" not in hone("build", "model.onnx", "--target", "cpu:znver3").stdout


def test_compare_gives_a_models_true_distance_from_ieee(hone):
    np.save(hone.folder / "image.npy", network(hone).inputs["image"])
    run = ("run", "model.onnx", "--threads", 1, "--input", "image=image.npy")
    hone(*run, "--output", "features=ieee.npy")
    run += ("--output", "features=fast.npy", "--math", "fast", "--compare")
    features, other = hone.json(*run)[-2:]
    ieee, loose = (np.load(hone.folder / f"{name}.npy").astype(float) for name in ("ieee", "fast"))
    distance = abs(loose - ieee).max() / abs(ieee).max()
    assert 0 < distance < 5e-5
    assert features["output"] == "features"
    assert features["relative_difference"] == pytest.approx(distance)
    assert (other["output"], other["relative_difference"]) == ("other", 0)
    assert re.search(rf"^features +{distance:.2g} ", hone(*run).stdout, re.MULTILINE)


def test_compare_counts_an_infinity_that_has_spread(hone, fast):
    image = np.ones((1, 24, 24, 64), np.float32)
    image[0, 5, 5, 0] = np.inf
    np.save(hone.folder / "x.npy", image)
    np.save(hone.folder / "f.npy", np.ones((3, 3, 64, 64), np.float32))
    record = next(filter(rewritten, fast.json("records")))
    run = ("run", *CONV, "--input", "X=x.npy", "--input", "F=f.npy")
    hone(*run, "--output", "Y=ieee.npy")
    run += ("--math", "fast", "--schedule", hone.write("fast.schedule", record["schedule"]))
    row = hone.json(*run, "--output", "Y=fast.npy", "--compare")[-1]
    ieee, loose = (np.load(hone.folder / f"{name}.npy") for name in ("ieee", "fast"))
    changed = ~(np.isfinite(ieee) & np.isfinite(loose)) & (ieee != loose)
    assert row["nonfinite_mismatches"] == changed.sum() > 0


def test_a_job_under_bf16_cuts_a_model_as_a_build_would(empty_cluster):
    hone = empty_cluster.hone
    convolutional(hone)
    where = ("model.onnx", "--math", "bf16")
    assert "name a model" in hone.refusal("tune", *where, "--detach")
    where += ("--target", "cpu:znver4")
    (job,) = hone.json("tune", *where, "--detach")
    keys = [task["workload_key"] for task in hone.json("tasks", *where)]
    assert [progress["workload_key"] for progress in job["progress"]] == keys
    assert keys != [task["workload_key"] for task in hone.json("tasks", "model.onnx")]
