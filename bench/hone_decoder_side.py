"""A library with state, through hone's Python package; see decoder_side.py. `model` is its file."""

import importlib

import numpy as np

from bench.decoder_side import Logits, Tokens, serve_decoder
from bench.python_side import Problem

hone = importlib.import_module("hone")  # Only this command installs it.


class HoneDecoder:
    name = "hone"

    def __init__(self, problem: Problem):
        self._kernel = hone.load(problem.settings["model"])
        self._mask = np.ones((1, self._kernel.capacity), np.int64)

    def extend(self, tokens: Tokens) -> Logits:
        mask = self._mask[:, : self._kernel.length + len(tokens)]
        return np.asarray(self._kernel(tokens[np.newaxis], mask)[0, -1])

    def cut_back(self, length: int) -> None:
        self._kernel.truncate(length)


if __name__ == "__main__":
    serve_decoder(HoneDecoder)
