"""Starts the sides that run a language model; decoder_side.py describes them."""

import argparse
import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench import hone, language_files, runtimes
from bench.language_model import LanguageModel
from bench.rows import Row, Tensor
from bench.runtimes import Runtime
from bench.sides import Arena, Side

CAPACITY = 4096
LONGEST_STEP = 512

HONE = Runtime("hone_decoder", "hone", Path(sys.executable))
ONNX_RUNTIME = Runtime("onnxruntime_decoder", "ONNX Runtime", Path(sys.executable))
LLAMA = Runtime("llama_decoder", "llama.cpp", Path(sys.executable))
# hone keeps its weights in huge pages. Under this prefix, all that malloc gives is in them too.
IN_HUGE_PAGES = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]


@dataclass(frozen=True)
class Feed:
    """The tokens of one call: after `past` in the cache, `steps` of `width` each."""

    past: int
    steps: int
    width: int = 1
    greedy: bool = False

    @property
    def tokens(self) -> int:
        return self.steps * self.width

    @property
    def end(self) -> int:
        return self.past + self.tokens


class Libraries:
    """hone's libraries of one model. Each is tuned and built when it is first needed."""

    def __init__(self, model: LanguageModel, args: argparse.Namespace, stack: contextlib.ExitStack):
        self._model, self._args, self._stack = model, args, stack
        self._built: dict[str, hone.Library] = {}

    def get(
        self, form: str, capacity: int = CAPACITY, longest_step: int = LONGEST_STEP
    ) -> hone.Library:
        name = f"{self._model.name}_{form}_{capacity}_{longest_step}"
        if name not in self._built:
            file = language_files.fetch(self._model.name, form)
            row = Row(name, file, self._settings(form, capacity, longest_step), {}, (), 0)
            self._built[name] = self._stack.enter_context(hone.library_for(row, self._args))
        return self._built[name]

    def _settings(self, form: str, capacity: int, longest_step: int) -> tuple[str, ...]:
        """Tuning favours two calls: the longest prompt, and one token after it."""
        fixed = () if form == "plain" else ("batch_size=1", f"kv_cache_dim={self._model.head_size}")
        return (
            *fixed,
            f"sequence_length=1..{longest_step}@1,{longest_step}",
            f"past_sequence_length=0..{capacity}@{longest_step // 2}",
            "--state=past_key_values.*=present.*",
            "--last=sequence_length",
        )


class Decoders:
    """The sides that one feed is given to."""

    def __init__(self, model: LanguageModel, feed: Feed, threads: int, stack: contextlib.ExitStack):
        self._model, self._feed = model, feed
        tokens = Tensor("input", "tokens", "int64", (feed.end,))
        logits = Tensor("output", "logits", "float32", (feed.steps, model.vocabulary))
        self._arena = Arena(Row(model.name, Path(), (), {}, (tokens, logits), 0), threads, stack)
        self._arena.fill(tokens, np.array(model.text[: feed.end]))

    def hone(self, library: hone.Library) -> Side:
        return self._start(HONE.command, model=library.path)

    def onnx_runtime(self, form: str) -> Side:
        file = language_files.fetch(self._model.name, form)
        command = [*IN_HUGE_PAGES, *ONNX_RUNTIME.command]
        return self._start(command, model=file, head_size=self._model.head_size)

    def llama(self, flash_attention: bool) -> Side:
        file = language_files.fetch(self._model.name, "q4_0")
        command = [*IN_HUGE_PAGES, *LLAMA.command]
        return self._start(command, model=file, flash_attention=int(flash_attention))

    def _start(self, command: list[str | Path], **settings: object) -> Side:
        # A peer's cache has no more room than the feed needs, in case room should cost it time.
        feed = {
            "past": self._feed.past,
            "greedy": int(self._feed.greedy),
            "capacity": self._feed.end,
        }
        return runtimes.start_with(command, self._arena, feed | settings)
