"""hone.load on built libraries, on models in memory, and through its cache."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from harness import BIN, TIMEOUT_SECONDS
from manual import examples
from small_models import Graph, encoder

pytestmark = pytest.mark.filterwarnings("ignore:.*default schedule")

SCALE = "param N in 1..9\ninput X: f32[N]\nconst W: f32[]\noutput Y[i:N] = X[i] * W[]\n"
PRODUCT = {"workload": "matmul", "params": {"M": 24, "N": 40, "K": 16}}


def dense(hone, scale=1, **saving):
    g = Graph()
    x = g.input("x", g.floats(3, 400), ["rows", 400])
    g.save(hone, g.node("MatMul", "y", x, scale * g.floats(400, 400)))
    onnx.save(onnx.load(hone.folder / "model.onnx"), hone.folder / "model.onnx", **saving)
    return g


def assert_computes(kernel, g):
    np.testing.assert_allclose(kernel(g.inputs), g.expected()[0], atol=1e-4, rtol=1e-4)


def python(hone, program):
    command = [sys.executable, "-c", program]
    subprocess.run(command, cwd=hone.folder, env=hone.env, check=True, timeout=TIMEOUT_SECONDS)


def entries(hone):
    """Each entry of the cache, with a number that changes if it is written again."""
    return {path: path.stat().st_ino for path in (hone.folder / "cache").iterdir()}


def test_a_built_model_loads_with_no_programs_and_no_grpc(package, hone):
    g = encoder(hone)
    hone("build", "model.onnx", "-o", "out", "--name", "net")
    np.savez(hone.folder / "data.npz", expected=g.expected()[0], **g.inputs)
    (hone.folder / "out/libnet.so").rename(hone.folder / "out/renamed.so")
    hone.env["HONE_BIN"] = "/nowhere"
    python(
        hone,
        """if True:
        import hone, numpy, sys
        net, data = hone.load("out/renamed.so"), dict(numpy.load("data.npz"))
        expected = data.pop("expected")
        assert str(net.inputs[1]) == "mask: bool[1, 1, 1, 9]" and net.outputs[0].name == "norm"
        assert numpy.allclose(net(data), expected, atol=1e-5)
        assert not {"grpc", "google.protobuf"} & sys.modules.keys()
        """,
    )


def test_python_builds_what_the_command_does(package, hone):
    g = dense(hone)
    path = package.build("model.onnx", "ours", params={"rows": "1..8"})
    hone("build", "model.onnx", "rows=1..8", "-o", "theirs")
    ours, theirs = (
        {file.name: file.read_bytes() for file in (hone.folder / name).iterdir()}
        for name in ("ours", "theirs")
    )
    assert ours == theirs
    (hone.folder / "ours/model.weights").rename(hone.folder / "elsewhere")
    with pytest.raises(package.KernelError, match=r"model\.weights"):
        package.load(path)
    kernel = package.load(path, weights="elsewhere")
    assert kernel.sizes == {"rows": range(1, 9)}
    assert_computes(kernel, g)


def test_a_library_takes_constants_and_is_read_again_when_it_is_rebuilt(package):
    for source, expected in [(SCALE, 6), (SCALE.replace("* W", "+ W"), 5)]:
        kernel = package.load(package.build(source, name="scale"), constants={"W": np.float32(3)})
        assert kernel(np.full(4, 2, np.float32)).tolist() == [expected] * 4


def test_what_is_no_library_of_hones_is_refused(package, hone):
    built = package.build(SCALE, name="scale")
    (hone.folder / "cut.so").write_bytes(built.read_bytes()[:-900])
    for path, cause in [
        ("missing.so", "No such file"),
        (hone.write("text.so", "text" * 50), "not a shared library"),
        ("cut.so", "truncated"),
        (np._core._multiarray_umath.__file__, "does not describe itself"),
    ]:
        with pytest.raises(package.BadInputError, match=cause):
            package.load(path)
    with pytest.raises(package.BadInputError, match="takes no threads="):
        package.load(built, threads=1)


def test_a_model_may_be_a_proto_or_bytes(package, hone):
    g = dense(hone)
    rows = {"params": {"rows": 3}}
    job = package.tune(g.model, trials=1, progress=False, **rows)
    assert job.workload == f"{g.model.graph.name} rows=3"
    for model in (g.model, g.model.SerializeToString()):
        assert_computes(package.load(model, strict=True, **rows), g)
    with pytest.raises(package.BadInputError, match=r"^model: "):
        package.load(b"not a model")
    dense(hone, save_as_external_data=True)
    with pytest.raises(package.BadInputError, match="external weights"):
        package.load((hone.folder / "model.onnx").read_bytes(), **rows)


def test_other_types_are_told_what_is_accepted(package):
    for function in (package.load, package.tune, package.build, package.tasks):
        with pytest.raises(TypeError, match=r"onnx\.ModelProto or the bytes of one; not int"):
            function(7)
    kernel = package.load(SCALE, constants={"W": np.float32(3)})
    with pytest.raises(TypeError, match=r"not list: .* as one dictionary"):
        kernel([1.0, 2.0])
    with pytest.raises(TypeError, match=r"inputs are X: f32\[N\]; given: x"):
        kernel({"x": np.ones(2, np.float32)})


def test_a_second_load_starts_no_builder_and_reads_no_model(package, hone):
    dense(hone)
    load = "import hone; hone.load('model.onnx', params={'rows': 3})"
    python(hone, load)
    command = ["strace", "-f", "-e", "execve", "-o", "calls", sys.executable, "-c", load]
    said = subprocess.run(command, env=hone.env, check=True, capture_output=True, text=True).stderr
    assert "default schedule" in said
    calls = (hone.folder / "calls").read_text()
    assert "hone-coordinator" in calls
    assert "hone-builder" not in calls and '"resolve"' not in calls


def test_the_cache_notices_a_new_best_another_database_and_other_cores(package, hone, tuned):
    assert package.load(**PRODUCT).origins[0].is_default
    hone("import", hone.write("records.jsonl", tuned("records", "--json").stdout))
    assert package.load(**PRODUCT).origins[0].record.id == package.best(**PRODUCT).id
    hone("import", "-", "--db", "other.db")
    assert package.load(**PRODUCT, db="other.db").origins[0].is_default
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert ":threads=1" in package.load(**PRODUCT).origins[0].target
    finally:
        os.sched_setaffinity(0, cores)


def test_the_cache_notices_a_clusters_new_best(package, hone, cluster):
    product = PRODUCT | {"server": cluster.address}
    package.load(**product)
    kept = entries(hone)
    assert package.load(**product).origins[0].is_default
    assert entries(hone) == kept
    package.tune(**product, trials=1, progress=False)
    assert not package.load(**product).origins[0].is_default


@pytest.mark.parametrize("saving", [{}, {"save_as_external_data": True, "location": "w.bin"}])
def test_the_cache_notices_a_file_that_changed_and_kept_its_date(package, hone, saving):
    changed = hone.folder / saving.get("location", "model.onnx")
    for scale in (1, 2):
        changed.unlink(missing_ok=True)
        g = dense(hone, scale, **saving)
        os.utime(changed, (0, 0))
        for _ in range(2):
            assert_computes(package.load("model.onnx", params={"rows": 3}), g)


def test_damaged_entries_are_made_again(package, hone):
    g = dense(hone)
    package.load("model.onnx", params={"rows": 3})
    for path in entries(hone):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
        assert_computes(package.load("model.onnx", params={"rows": 3}), g)
        assert path.read_bytes() != data


def test_processes_share_a_cache_that_keeps_to_its_limit(package, hone):
    g = dense(hone)
    np.savez(hone.folder / "data.npz", x=g.inputs["x"], y=g.expected()[0])
    (hone.folder / "cache").mkdir()
    notes = hone.write("cache/notes.txt", "mine")
    hone.env["HONE_CACHE_MIB"] = "1"  # The weights take 0.6 MiB.
    program = """if True:
        import hone, numpy
        data = numpy.load("data.npz")
        for rows in [1, 2, 1, 2]:
            y = hone.load("model.onnx", params={"rows": rows}, schedule="default")(data["x"][:rows])
            assert numpy.allclose(y, data["y"][:rows], atol=1e-4)
    """
    with ThreadPoolExecutor() as pool:
        list(pool.map(python, [hone] * 3, [program] * 3))
    assert 1 << 19 < sum(path.stat().st_size for path in entries(hone)) <= 1 << 20
    assert (hone.folder / notes).exists()


def test_a_cache_that_others_can_write_or_that_is_off_is_not_used(package, hone, monkeypatch):
    (hone.folder / "cache").mkdir()
    (hone.folder / "cache").chmod(0o777)
    with pytest.warns(UserWarning, match="another user can write"):
        package.load(**PRODUCT)
    (hone.folder / "cache").chmod(0o700)
    monkeypatch.setenv("HONE_CACHE_MIB", "0")
    package.load(**PRODUCT)
    assert not entries(hone)
    monkeypatch.setenv("HONE_CACHE_MIB", "2G")
    with pytest.raises(package.BadInputError, match="HONE_CACHE_MIB"):
        package.load(**PRODUCT)


def test_the_recipes_for_serving_and_deploying(package, hone):
    g = Graph()
    ids = g.input("input_ids", np.zeros((1, 5), np.int64), [1, "length"])
    g.save(hone, g.dense("hidden", g.node("Gather", "embed", g.floats(2000, 16), ids), 16, 8))
    (serving,) = examples("recipes.md", "python", "Serving varying lengths")
    python(hone, serving.replace('time="5m"', "trials=2"))

    heading = "Deploying without hone"
    (hone.folder / "serve.c").write_text(examples("recipes.md", "c", heading)[0])
    path = {"PATH": f"{BIN}:{hone.env['PATH']}"}
    script = "".join(examples("recipes.md", "sh", heading))
    subprocess.run(["bash", "-ec", script], env=hone.env | path, check=True)
    hone.env["HONE_BIN"] = "/nowhere"
    python(hone, examples("recipes.md", "python", heading)[0])
