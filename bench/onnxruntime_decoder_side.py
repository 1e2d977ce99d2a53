"""ONNX Runtime on an export by onnxruntime-genai's builder; see decoder_side.py.

As in onnxruntime-genai itself, one buffer is bound as both the past and the present of each cache,
so that GroupQueryAttention extends it in place.
"""

import numpy as np
import onnxruntime

from bench.decoder_side import Logits, Tokens, serve_decoder
from bench.onnxruntime_side import NAME, session_for
from bench.python_side import Problem


class OnnxRuntimeDecoder:
    name = NAME

    def __init__(self, problem: Problem):
        capacity, head_size = (int(problem.settings[name]) for name in ("capacity", "head_size"))
        self._session = session_for(problem.settings["model"], problem.threads, {"batch_size": 1})
        self._binding = self._session.io_binding()
        self._mask = np.ones((1, capacity), np.int64)
        self._length = 0
        self._binding.bind_output("logits")
        self._caches = []
        for past in self._session.get_inputs():
            if past.name.startswith("past_key_values."):
                room = np.zeros((1, past.shape[1], capacity, head_size), np.float32)
                cache = onnxruntime.OrtValue.ortvalue_from_numpy(room)
                self._binding.bind_ortvalue_input(past.name, cache)
                present = past.name.replace("past_key_values", "present")
                self._binding.bind_ortvalue_output(present, cache)
                self._caches.append(cache)

    def extend(self, tokens: Tokens) -> Logits:
        self._length += len(tokens)
        self._binding.bind_cpu_input("input_ids", tokens[np.newaxis])
        self._binding.bind_cpu_input("attention_mask", self._mask[:, : self._length])
        self._binding.bind_output("logits")  # Their shape may differ from the last call's.
        self._session.run_with_iobinding(self._binding)
        self._logits = self._binding.get_outputs_as_ortvaluevector()[0]
        return np.asarray(self._logits.numpy()[0, -1])

    def cut_back(self, length: int) -> None:
        self._length = length


if __name__ == "__main__":
    serve_decoder(OnnxRuntimeDecoder)
