"""What the sides that run a language model share; see python_side.py.

The one input holds tokens. The first `past` of them fill the cache before anything is timed. A call
cuts the cache back to those and feeds the rest in equal steps. The one output has a row for each
step, with the logits of that step's last position. With `greedy`, each step takes the token that
the last one found likeliest. The cache has room for `capacity` tokens.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bench.python_side import Implementation, Problem, serve

Tokens = NDArray[np.int64]
Logits = NDArray[np.float32]


class Decoder(Protocol):
    """A language model and its cache."""

    name: str

    def extend(self, tokens: Tokens) -> Logits:
        """Adds the tokens to the cache. The last one's logits are valid until the next call."""

    def cut_back(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""


def serve_decoder(make: Callable[[Problem], Decoder]) -> None:
    def prepare(problem: Problem) -> Implementation:
        decoder = make(problem)
        past, greedy = (int(problem.settings[name]) for name in ("past", "greedy"))
        (tokens,), (logits,) = problem.inputs, problem.outputs
        steps = tokens[past:].reshape(len(logits), -1)
        if past:
            decoder.extend(tokens[:past])

        def run() -> None:
            decoder.cut_back(past)
            for number, step in enumerate(steps):
                if greedy and number > 0:
                    step = logits[number - 1].argmax(keepdims=True)
                logits[number] = decoder.extend(step)

        return Implementation(decoder.name, run)

    serve(prepare)
