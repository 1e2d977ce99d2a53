"""Writes one of the benchmark's models as an .onnx file: export_model NAME FILE.

It runs in an environment of its own, from requirements-exporters.txt.
"""

import shutil
import sys
from collections.abc import Callable
from typing import Any

import huggingface_hub
import timm
import torch
import transformers

IMAGE_SHAPE = (1, 3, 224, 224)


def export(model: Any, path: str) -> None:
    torch.onnx.export(
        model.eval(),
        (torch.zeros(IMAGE_SHAPE),),
        path,
        input_names=["image"],
        output_names=["logits"],
        opset_version=17,
        dynamo=False,
    )


def random_mobilenet() -> Any:
    """Its normalisations take the statistics of random images, or the signal would die away."""
    torch.manual_seed(0)
    model = timm.create_model("mobilenetv2_100")
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.uniform_(layer.bias, 0.0, 1.0)
    with torch.no_grad():
        model.train()(torch.randn(4, *IMAGE_SHAPE[1:]))
    return model


def write(name: str, path: str) -> None:
    if name == "minilm":
        published = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        shutil.copyfile(published, path)
        return
    makers: dict[str, Callable[[], Any]] = {
        "resnet18": lambda: timm.create_model("resnet18.a1_in1k", pretrained=True),
        "resnet50": lambda: timm.create_model("resnet50.a1_in1k", pretrained=True),
        "mobilenetv2": random_mobilenet,
        "vit": lambda: transformers.ViTForImageClassification.from_pretrained(
            "google/vit-base-patch16-224"
        ),
    }
    export(makers[name](), path)


if __name__ == "__main__":
    write(*sys.argv[1:])
