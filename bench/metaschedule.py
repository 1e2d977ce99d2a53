"""TVM's MetaSchedule, as a program of its own, since importing TVM takes seconds.

`tune` searches and leaves FOLDER/kernel.so and FOLDER/run.json. `serve` times that kernel, speaking
the protocol of harness/side.h.
"""

import importlib
import json
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule
from tvm.s_tir.meta_schedule.testing import te_workload

# For each operator, TVM's definition and the parameters that it takes, in order.
DEFINITIONS: dict[str, tuple[Callable[..., tuple[Any, ...]], str]] = {
    "attention_scores": (te_workload.transpose_batch_matmul, "B L H D"),
    "capsule": (te_workload.conv2d_capsule_nhwijc, "N H W CI CO R S P Q"),
    "conv1d": (te_workload.conv1d_nlc, "N L CI CO R S P"),
    "conv2d": (te_workload.conv2d_nhwc, "N H W CI CO R S P D G"),
    "conv2d_bn_relu": (te_workload.conv2d_nhwc_bn_relu, "N H W CI CO R S P"),
    "conv2d_transpose": (te_workload.conv2d_transpose_nhwc, "N H W CI CO R S P"),
    "conv3d": (te_workload.conv3d_ndhwc, "N T H W CI CO R S P"),
    "depthwise": (te_workload.depthwise_conv2d_nhwc, "N H W C R S P"),
    "matmul": (te_workload.batch_matmul_nkkm, "B M N K"),
    "norm": (te_workload.norm_bmn, "B M N"),
    "softmax": (te_workload.softmax_mn, "M N"),
}


def define(settings: dict[str, str]) -> list[Any]:
    """TVM's tensors, in the order of hone's arguments."""
    operator = settings["operator"]
    if operator not in DEFINITIONS:
        sys.exit(f"TVM's te_workload has no {operator}; it has {', '.join(DEFINITIONS)}")
    definition, names = DEFINITIONS[operator]
    tensors = list(definition(*(int(settings[name]) for name in names.split())))
    if operator == "conv2d_bn_relu":
        tensors[3], tensors[4] = tensors[4], tensors[3]  # TVM has the shift before the scale.
    return tensors


def build(module: Any, target: Any, _params: Any) -> Any:
    """TVM's default, without its import of every tensor intrinsic, which costs each builder 20 s
    for each batch of trials."""
    rewrite = tvm.s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)
    return tvm.driver.build(rewrite(module), target=target)


def tune(settings: dict[str, str], folder: Path) -> None:
    function = tvm.te.create_prim_func(define(settings))
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": int(settings["threads"])})
    trials: list[tuple[float, float | None]] = []  # When each was known, and its seconds a call.

    @derived_object
    class Log(meta_schedule.measure_callback.PyMeasureCallback):  # type: ignore[misc]
        def apply(self, *arguments: Any) -> None:
            for result in arguments[-1]:
                seconds = [float(value) for value in result.run_secs or []]
                mean = statistics.mean(seconds) if seconds and not result.error_msg else None
                trials.append((time.monotonic() - start, mean))

    importlib.import_module("tvm.s_tir.tensor_intrin")  # Slow, so before the clock starts.
    cores = len(os.sched_getaffinity(0))
    start = time.monotonic()
    database = meta_schedule.tune_tir(
        function,
        target,
        str(folder / "work"),
        int(settings["trials"]),
        builder=meta_schedule.builder.LocalBuilder(max_workers=cores, f_build=build),
        measure_callbacks=[*meta_schedule.MeasureCallback.create("default"), Log()],
        num_tuning_cores=cores,
        seed=int(settings["seed"]),
    )
    elapsed = time.monotonic() - start
    schedule = meta_schedule.tir_integration.compile_tir(database, function, target)
    if schedule is None:
        sys.exit(f"no trial of MetaSchedule succeeded; see {folder / 'work' / 'logs'}")
    tvm.compile(schedule.mod, target).export_library(str(folder / "kernel.so"))
    run = {"format": 1, "tvm": tvm.__version__, "cpu": cpu, "seconds": elapsed, "trials": trials}
    (folder / "run.json").write_text(json.dumps(run))


def serve(settings: dict[str, str], files: list[str], folder: Path) -> None:
    module = tvm.runtime.load_module(str(folder / "kernel.so"))
    tensors = [
        tvm.runtime.tensor(np.fromfile(file, str(tensor.dtype)).reshape([*map(int, tensor.shape)]))
        for tensor, file in zip(define(settings), files, strict=True)
    ]

    def sample(calls: int, repeat: int) -> float:
        # The loop is in C++, so Python's cost is not counted.
        timer = module.time_evaluator("main", tvm.cpu(), number=calls, repeat=repeat)
        return float(timer(*tensors).median)

    estimate = sample(1, 5)
    tensors[-1].numpy().tofile(files[-1])
    print(f"TVM {tvm.__version__}", flush=True)
    for line in sys.stdin:
        calls = math.ceil(1e-4 / estimate)
        repeat = math.ceil(float(line) / 4 / (calls * estimate))
        sample(calls, repeat)
        estimate = sample(calls, 3 * repeat)
        print(estimate, flush=True)


def main() -> None:
    command, folder, *words = sys.argv[1:]
    pairs = [word.partition("=")[::2] for word in words]
    settings = dict(pairs)
    os.environ["TVM_NUM_THREADS"] = settings["threads"]
    if command == "tune":
        tune(settings, Path(folder))
    else:
        files = [value for key, value in pairs if key in ("input", "const", "output")]
        serve(settings, files, Path(folder))


if __name__ == "__main__":
    main()
