"""PyTorch modules with random weights, and their inputs, for the benchmarks of torch.compile."""

import functools
from collections.abc import Callable
from typing import Any

import timm
import torch
import transformers
from torch import nn
from torch.utils import _pytree

from bench.export_model import IMAGE_SHAPE, with_random_statistics

Case = tuple[Any, dict[str, Any]]  # A module, and the keywords to call it with.
TOKENS = 128


def from_timm(name: str) -> Case:
    module = timm.create_model(name)
    shape = (1, *module.default_cfg["input_size"])
    return with_random_statistics(module, shape), {"x": torch.randn(shape)}


def from_transformers(kind: str, inputs: Callable[[], dict[str, Any]], **settings: Any) -> Case:
    config = transformers.AutoConfig.for_model(kind, **settings)
    return transformers.AutoModel.from_config(config), inputs()


def text() -> dict[str, Any]:
    """The last tokens are padding."""
    mask = (torch.arange(TOKENS) < TOKENS - 9).long()[None]
    return {"input_ids": torch.randint(5, 1000, (1, TOKENS)), "attention_mask": mask}


def image() -> dict[str, Any]:
    return {"pixel_values": torch.randn(IMAGE_SHAPE)}


def decoded(inputs: dict[str, Any]) -> dict[str, Any]:
    return inputs | {"decoder_input_ids": torch.randint(5, 1000, (1, 16)), "use_cache": False}


class Ranker(nn.Module):  # type: ignore[misc]
    """A recommender: embeddings, their pairwise products, and two small perceptrons."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(100_000, 32)
        self.bottom = nn.Sequential(nn.Linear(13, 128), nn.ReLU(), nn.Linear(128, 32), nn.ReLU())
        self.top = nn.Sequential(
            nn.Linear(32 + 17 * 17, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, numbers: Any, ids: Any) -> Any:
        dense = self.bottom(numbers)
        features = torch.cat([dense[:, None], self.embed(ids)], dim=1)
        pairs = features @ features.transpose(1, 2)
        return self.top(torch.cat([dense, pairs.flatten(1)], dim=1)).sigmoid()


class Listener(nn.Module):  # type: ignore[misc]
    """A keyword spotter: gated, dilated convolutions along time."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv1d(40, 64, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(64, 128, 3, padding=d, dilation=d), nn.GLU(1), nn.GroupNorm(8, 64)
            )
            for d in (1, 2, 4, 8)
        )
        self.last = nn.Linear(64, 12)

    def forward(self, frames: Any) -> Any:
        x = self.first(frames)
        for block in self.blocks:
            x = x + block(x)
        return self.last(x.mean(-1)).log_softmax(-1)


_SMALL = {"hidden_size": 384, "num_attention_heads": 12, "intermediate_size": 1536}
_DECODER = _SMALL | {"num_hidden_layers": 4, "num_key_value_heads": 4, "vocab_size": 8000}

TIMED: dict[str, Callable[[], Case]] = {
    "resnet50": lambda: from_timm("resnet50"),
    "mobilenetv2": lambda: from_timm("mobilenetv2_100"),
    "vit": lambda: from_timm("vit_base_patch16_224"),
    "minilm": lambda: from_transformers("bert", text, num_hidden_layers=6, **_SMALL),
    "ranker": lambda: (
        Ranker(),
        {"numbers": torch.randn(64, 13), "ids": torch.randint(100_000, (64, 16))},
    ),
    "listener": lambda: (Listener(), {"frames": torch.randn(1, 40, 200)}),
}
WARM_UP = {
    "warm_up": lambda: (nn.Sequential(nn.Linear(7, 9), nn.Tanh()), {"input": torch.randn(5, 7)})
}

_FROM_TIMM = [
    "convnext_atto",
    "densenet121",
    "efficientnet_b0",
    "ghostnet_100",
    "levit_128s",
    "mixer_s32_224",
    "mobilevit_xxs",
    "poolformer_s12",
    "regnety_004",
    "swin_tiny_patch4_window7_224",
]
FURTHER: dict[str, Callable[[], Case]] = {
    name: functools.partial(from_timm, name) for name in _FROM_TIMM
} | {
    "albert": lambda: from_transformers("albert", text, num_hidden_layers=4, **_SMALL),
    "deberta-v2": lambda: from_transformers(
        "deberta-v2",
        text,
        num_hidden_layers=4,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        **_SMALL,
    ),
    "distilbert": lambda: from_transformers("distilbert", text),
    "gpt2": lambda: from_transformers("gpt2", text, n_layer=4),
    "llama": lambda: from_transformers("llama", text, **_DECODER),
    "mixtral": lambda: from_transformers("mixtral", text, num_local_experts=4, **_DECODER),
    "segformer": lambda: from_transformers("segformer", image),
    "t5": lambda: from_transformers("t5", lambda: decoded(text())),
    "wav2vec2": lambda: from_transformers(
        "wav2vec2", lambda: {"input_values": torch.randn(1, 16000)}, num_hidden_layers=4, **_SMALL
    ),
    "whisper": lambda: from_transformers(
        "whisper", lambda: decoded({"input_features": torch.randn(1, 80, 3000)})
    ),
}


def make(name: str) -> Case:
    """Biases, scales and weights of all zeros are shaken, since 0 or 1 could hide a fault."""
    torch.manual_seed(0)
    module, inputs = (TIMED | FURTHER | WARM_UP)[name]()
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.dim() == 1 or not parameter.any():
                parameter += 0.05 * torch.randn_like(parameter)
    return module.eval(), inputs


def largest_error(ours: Any, theirs: Any) -> float:
    """The largest difference in any output, as a share of that output's largest value."""
    pairs = zip(_pytree.tree_leaves(ours), _pytree.tree_leaves(theirs), strict=True)
    errors = [(a - b).abs().max() / b.abs().max() for a, b in pairs if torch.is_tensor(b)]
    return float(torch.stack(errors).max())
