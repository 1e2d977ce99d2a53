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
import torchvision
import transformers

IMAGE_SHAPE = (1, 3, 224, 224)
UNET_IMAGE_SHAPE = (1, 3, 256, 256)


def export(model: Any, image_shape: tuple[int, ...], path: str) -> None:
    torch.onnx.export(
        model.eval(),
        (torch.zeros(image_shape),),
        path,
        input_names=["image"],
        output_names=["logits"],
        opset_version=17,
        dynamo=False,
    )


def with_random_statistics(model: Any, image_shape: tuple[int, ...]) -> Any:
    """Its normalisations take the statistics of random images, or the signal would die away."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.uniform_(layer.bias, 0.0, 1.0)
    with torch.no_grad():
        model.train()(torch.randn(4, *image_shape[1:]))
    return model


def vgg11() -> Any:
    """Its biases start as zeros, which a compiler could drop, and which no trained model has."""
    model = torchvision.models.vgg11()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.uniform_(parameter, -0.05, 0.05)
    return model


def double_convolution(inputs: int, outputs: int) -> Any:
    layers = []
    for channels in (inputs, outputs):
        layers += [
            torch.nn.Conv2d(channels, outputs, 3, padding=1, bias=False),
            torch.nn.BatchNorm2d(outputs),
            torch.nn.ReLU(),
        ]
    return torch.nn.Sequential(*layers)


class UNetLevel(torch.nn.Module):  # type: ignore[misc]
    """One resolution of a U-Net, round all the lower ones."""

    def __init__(self, inputs: int, channels: int, levels_below: int):
        super().__init__()
        below = 2 * channels
        self.encode = double_convolution(inputs, channels)
        self.below = torch.nn.Sequential(
            torch.nn.MaxPool2d(2),
            UNetLevel(channels, below, levels_below - 1)
            if levels_below > 1
            else double_convolution(channels, below),
            torch.nn.ConvTranspose2d(below, channels, 2, stride=2),
        )
        self.decode = double_convolution(2 * channels, channels)

    def forward(self, image: Any) -> Any:
        skip = self.encode(image)
        return self.decode(torch.cat([skip, self.below(skip)], dim=1))


def unet() -> Any:
    """Five resolutions, with 64 to 1,024 channels, and two classes."""
    return torch.nn.Sequential(UNetLevel(3, 64, levels_below=4), torch.nn.Conv2d(64, 2, 1))


def write(name: str, path: str) -> None:
    if name == "minilm":
        published = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        shutil.copyfile(published, path)
        return
    shape = UNET_IMAGE_SHAPE if name == "unet" else IMAGE_SHAPE
    makers: dict[str, Callable[[], Any]] = {
        "resnet18": lambda: timm.create_model("resnet18.a1_in1k", pretrained=True),
        "resnet50": lambda: timm.create_model("resnet50.a1_in1k", pretrained=True),
        "mobilenetv2": lambda: with_random_statistics(timm.create_model("mobilenetv2_100"), shape),
        "vgg11": vgg11,
        "unet": lambda: with_random_statistics(unet(), shape),
        "vit": lambda: transformers.ViTForImageClassification.from_pretrained(
            "google/vit-base-patch16-224"
        ),
    }
    torch.manual_seed(0)
    export(makers[name](), shape, path)


if __name__ == "__main__":
    write(*sys.argv[1:])
