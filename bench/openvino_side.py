"""OpenVINO as a side; see python_side.py. `precision` is f32 or bf16."""

import openvino

from bench.python_side import Implementation, Problem, serve


def prepare(problem: Problem) -> Implementation:
    core = openvino.Core()
    model = core.read_model(problem.settings["model"])
    if problem.settings["dynamic"] == "0":
        model.reshape({number: array.shape for number, array in enumerate(problem.inputs)})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": problem.threads,
        # Otherwise it would take no more threads than there are physical cores.
        "ENABLE_HYPER_THREADING": True,
        # Left to itself, it computes in bf16 wherever the processor has that.
        "INFERENCE_PRECISION_HINT": problem.settings["precision"],
    }
    compiled = core.compile_model(model, "CPU", options)

    request = compiled.create_infer_request()
    for number, array in enumerate(problem.inputs):
        request.set_input_tensor(number, openvino.Tensor(array, shared_memory=True))
    for number, array in enumerate(problem.outputs):
        request.set_output_tensor(number, openvino.Tensor(array, shared_memory=True))
    version = openvino.__version__.partition("-")[0]
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return Implementation(
        f"OpenVINO {version}, {precision}", lambda: request.infer(share_outputs=True)
    )


if __name__ == "__main__":
    serve(prepare)
