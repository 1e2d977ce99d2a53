"""What differs between NumPy, PyTorch and other kinds of tensor."""

import array
import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hone import _call
from hone.errors import ArgumentError

HOST = -1  # In place of a GPU's number.
_CACHE_LINE_BYTES = 64
_LEGACY_STREAM = 1  # DLPack's number for CUDA's stream 0.

_INT, _UNSIGNED, _FLOAT, _BFLOAT, _BOOL = 0, 1, 2, 4, 6  # DLPack's kinds.

# Each type's name in NumPy and PyTorch, its kind, another kind with the same bits, and its bytes.
TYPES = {
    "f16": ("float16", _FLOAT, _FLOAT, 2),
    "bf16": ("bfloat16", _BFLOAT, _UNSIGNED, 2),
    "f32": ("float32", _FLOAT, _FLOAT, 4),
    "f64": ("float64", _FLOAT, _FLOAT, 8),
    "i8": ("int8", _INT, _INT, 1),
    "u8": ("uint8", _UNSIGNED, _UNSIGNED, 1),
    "i16": ("int16", _INT, _INT, 2),
    "i32": ("int32", _INT, _INT, 4),
    "u32": ("uint32", _UNSIGNED, _UNSIGNED, 4),
    "i64": ("int64", _INT, _INT, 8),
    "bool": ("bool", _BOOL, _BOOL, 1),
}
OUR_TYPES = {theirs: ours for ours, (theirs, *_) in TYPES.items()}


@dataclass(frozen=True)
class Argument:
    """A tensor that a kernel takes or gives."""

    name: str
    type: str
    """As a workload spells it: "f32"."""
    shape: tuple[int, ...]
    """An extent that depends on sizes has its greatest value here."""
    extents: tuple[str, ...] = ()
    """If any extent depends on sizes, this spells each one: "L + 2"."""
    in_place: bool = False
    """Whether it is an `inout`: an output that the kernel also reads."""

    @property
    def dtype(self) -> str:
        """The type's name in NumPy and PyTorch: "float32"."""
        return TYPES[self.type][0]

    def __str__(self) -> str:
        return f"{self.name}: {self.type}[{', '.join(self.extents or map(str, self.shape))}]"


def layouts(given: Sequence[Argument], outputs: Sequence[Argument] = ()) -> bytes:
    """Packs the arguments' descriptions as the `Layout` structures of `_call`."""
    words = array.array("q")
    for position, argument in enumerate([*given, *outputs]):
        words.extend(TYPES[argument.type][1:])
        words.extend([position >= len(given), len(argument.shape), *argument.shape])
    return words.tobytes()


class Framework:
    """Handles any tensor with DLPack or the buffer protocol, and makes new outputs in NumPy."""

    def __init__(self, outputs: Sequence[Argument], gpu: int) -> None:
        self.gpu = gpu
        self.makers = [self.maker(output) for output in outputs]

    def maker(self, output: Argument) -> Callable[[], Any]:
        # NumPy knows bfloat16 once ml_dtypes has been imported.
        is_bits = output.type == "bf16" and "ml_dtypes" not in sys.modules
        dtype = np.dtype("uint16" if is_bits else output.dtype)
        size = math.prod(output.shape) * dtype.itemsize + _CACHE_LINE_BYTES
        byte = np.dtype("uint8")

        # NumPy aligns to 16 bytes, and a vector that straddles cache lines is slower to store.
        def make() -> Any:
            if self.gpu != HOST:
                raise ArgumentError("a CUDA kernel takes PyTorch tensors, or any others with out=")
            memory = np.empty(size, byte)
            offset = -_call.address(memory) % _CACHE_LINE_BYTES
            return np.ndarray(output.shape, dtype, memory, offset)

        return make

    def current_stream(self) -> int:
        return 0

    def export(self, tensor: Any, stream: int | None, is_output: bool) -> object:
        if isinstance(tensor, np.ndarray) and tensor.dtype.name == "bfloat16":
            return tensor.view(np.uint16)
        if not hasattr(tensor, "__dlpack__"):
            raise not_a_tensor(tensor)
        options = {} if stream is None else {"stream": stream or _LEGACY_STREAM}
        try:
            try:
                capsule = tensor.__dlpack__(max_version=(1, 0), **options)
            except TypeError:  # This is how DLPack tells a library from before version 1.0.
                capsule = tensor.__dlpack__(**options)
        except (BufferError, RuntimeError, AssertionError, TypeError) as error:
            raise ArgumentError(f"a tensor cannot be read in place: {error}") from None
        if is_output and not _call.is_versioned(capsule) and not self._is_writable(tensor):
            raise ArgumentError(
                f"an output must be writable, and a {type(tensor).__name__} does not say that it "
                "is; use a NumPy array, or a library with DLPack 1.0"
            )
        return capsule

    def _is_writable(self, tensor: Any) -> bool:
        """Decides for a tensor whose DLPack is too old to have a read-only flag."""
        if self.gpu == HOST:
            return is_torch(tensor)
        _, is_read_only = getattr(tensor, "__cuda_array_interface__", {}).get("data", (0, False))
        return not is_read_only


class Torch(Framework):
    def __init__(self, outputs: Sequence[Argument], gpu: int) -> None:
        self.torch = sys.modules["torch"]
        self.tensor_type = self.torch.Tensor
        # Tensor.__dlpack__ alone takes longer than a whole call may.
        self.to_dlpack = self.torch.utils.dlpack.to_dlpack
        super().__init__(outputs, gpu)

    def maker(self, output: Argument) -> Callable[[], Any]:
        device = self.torch.device("cpu" if self.gpu == HOST else f"cuda:{self.gpu}")
        dtype = getattr(self.torch, output.dtype)
        return functools.partial(self.torch.empty, output.shape, dtype=dtype, device=device)

    def current_stream(self) -> int:
        return int(self.torch.cuda.current_stream(self.gpu).cuda_stream)

    def export(self, tensor: Any, stream: int | None, is_output: bool) -> object:
        if not isinstance(tensor, self.tensor_type):
            return super().export(tensor, stream, is_output)
        if tensor.requires_grad and self.torch.is_grad_enabled():
            raise ArgumentError("a kernel has no gradient: detach the tensor, or use no_grad()")
        if tensor.is_neg():
            raise ArgumentError("a tensor is a negated view: call its resolve_neg()")
        try:
            return self.to_dlpack(tensor)
        except (BufferError, RuntimeError) as error:
            raise ArgumentError(f"a tensor cannot be read in place: {error}") from None


def not_a_tensor(given: object) -> ArgumentError:
    return ArgumentError(
        f"a kernel takes arrays or tensors, not {type(given).__name__}: give NumPy's, PyTorch's or "
        "any with DLPack or the buffer protocol, in order, by name or as one dictionary"
    )


def is_torch(tensor: object) -> bool:
    return "torch" in sys.modules and isinstance(tensor, sys.modules["torch"].Tensor)


def framework_of(tensor: object, outputs: Sequence[Argument], gpu: int) -> Framework:
    return Torch(outputs, gpu) if is_torch(tensor) else Framework(outputs, gpu)


def leading(room: Any, shape: tuple[int, ...], may_copy: bool) -> Any:
    """Returns the first elements of a dense tensor, in this shape. With `may_copy`, a small part is
    copied, so that it does not keep all the rest in memory."""
    flat: Any = (room if hasattr(room, "reshape") else np.asarray(room)).reshape(-1)
    part = flat[: math.prod(shape)].reshape(shape)
    if not may_copy or 2 * math.prod(shape) >= flat.shape[0]:
        return part
    return part.clone() if is_torch(part) else part.copy()


def on_host(constant: Any) -> Any:
    """Makes a constant contiguous and on the CPU. It is packed next, so a copy costs little."""
    if is_torch(constant):
        return constant.detach().cpu().resolve_neg().contiguous()
    return np.asarray(constant, order="C") if isinstance(constant, np.ndarray) else constant
