"""llama.cpp, through its C interface; see decoder_side.py. `flash_attention` is 0 or 1."""

import ctypes
import sys

import llama_cpp
import numpy as np

from bench.decoder_side import Logits, Tokens, serve_decoder
from bench.python_side import Problem

GGML_LOG_LEVEL_ERROR = 4


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def log_errors_only(level: int, text: bytes, _: object) -> None:
    if level == GGML_LOG_LEVEL_ERROR:
        print(text.decode(errors="replace"), end="", file=sys.stderr)


class LlamaDecoder:
    def __init__(self, problem: Problem):
        flash = int(problem.settings["flash_attention"])
        self.name = f"llama.cpp {llama_cpp.__version__}" + ", flash attention" * flash
        llama_cpp.llama_log_set(log_errors_only, None)
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(
            problem.settings["model"].encode(), llama_cpp.llama_model_default_params()
        )
        options = llama_cpp.llama_context_default_params()
        options.n_ctx = int(problem.settings["capacity"])
        options.n_threads = options.n_threads_batch = problem.threads
        options.flash_attn_type = flash
        self._context = model and llama_cpp.llama_init_from_model(model, options)
        if not self._context:
            sys.exit(f"llama.cpp cannot load {problem.settings['model']}")
        self._vocabulary = problem.outputs[0].shape[1]

    def extend(self, tokens: Tokens) -> Logits:
        narrow = tokens.astype(np.int32)
        pointer = narrow.ctypes.data_as(ctypes.POINTER(llama_cpp.llama_token))
        batch = llama_cpp.llama_batch_get_one(pointer, len(narrow))
        if status := llama_cpp.llama_decode(self._context, batch):
            sys.exit(f"llama_decode returned {status}")
        logits = llama_cpp.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._vocabulary,))

    def cut_back(self, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, length, -1)


if __name__ == "__main__":
    serve_decoder(LlamaDecoder)
