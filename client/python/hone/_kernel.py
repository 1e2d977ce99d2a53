"""A built library, loaded into this process."""

import ctypes
import dataclasses
import functools
import operator
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hone import _call, _cuda
from hone._description import Library
from hone._tensors import (
    HOST,
    Argument,
    Framework,
    framework_of,
    layouts,
    leading,
    not_a_tensor,
    on_host,
)
from hone.errors import ArgumentError, KernelError

if TYPE_CHECKING:
    from hone.v1.tuning_pb2 import Origin

_MFD_CLOEXEC = 1
_MOST_POINTS = 4096

# A PyTorch graph can hold only text and numbers, so it names a kernel by its token.
KERNELS: "weakref.WeakValueDictionary[str, Kernel]" = weakref.WeakValueDictionary()


@functools.cache
def _open(shared_object: bytes) -> ctypes.CDLL:
    """Loads a library for good, from memory, since a temporary folder may be mounted noexec."""
    # conda's Python is built for a glibc that lacks the call, so its `os` does too.
    libc = ctypes.CDLL(None, use_errno=True)
    descriptor = libc.memfd_create(b"hone", _MFD_CLOEXEC)
    if descriptor < 0:
        raise KernelError(f"cannot load the built library: {os.strerror(ctypes.get_errno())}")
    with open(descriptor, "wb") as file, tempfile.TemporaryDirectory() as folder:
        file.write(shared_object)
        file.flush()
        # A path of its own: for one that it has seen before, dlopen returns the earlier library.
        path = Path(folder, "library.so")
        path.symlink_to(f"/proc/self/fd/{file.fileno()}")
        try:
            return ctypes.CDLL(str(path))
        except OSError as error:
            raise KernelError(f"cannot load the built library: {error}") from None


def _listed(arguments: Sequence[Argument]) -> str:
    return ", ".join(map(str, arguments)) or "none"


def _in_order(
    kind: str, arguments: Sequence[Argument], first: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Returns one tensor for each argument: those in `first`, and then the rest by name."""
    rest = [argument.name for argument in arguments[len(first) :]]
    if len(first) > len(arguments) or set(rest) != set(named):
        given = [f"{len(first)} in order"] * bool(first) + list(map(str, named))
        raise ArgumentError(
            f"the kernel's {kind} are {_listed(arguments)}; given: {', '.join(given) or 'none'}"
        )
    return first + tuple(named[name] for name in rest)


def _explain(
    mismatch: _call.MismatchError, arguments: Sequence[Argument], tensors: Sequence[Any], gpu: int
) -> ArgumentError:
    position, cause = mismatch.args
    argument, tensor = arguments[position], tensors[position]
    found = {name: getattr(tensor, name, "another") for name in ("dtype", "shape", "device")}
    need = {
        "type": f"have the type {argument.dtype}, not {found['dtype']}",
        "shape": f"have the shape {argument.shape}, not {found['shape']}",
        "device": f"be on {'the CPU' if gpu == HOST else f'cuda:{gpu}'}, not {found['device']}",
        "strides": "be contiguous in row-major order; see ascontiguousarray() or contiguous()",
        "alignment": f"be aligned to {'its element' if gpu == HOST else '16 bytes'}",
        "read-only": "be writable",
        "overlap": "share no memory with another argument",
    }[cause]
    return ArgumentError(f"{argument.name} must {need}")


def _shape_of(tensor: Any) -> tuple[int, ...]:
    try:
        return tuple(tensor.shape if hasattr(tensor, "shape") else memoryview(tensor).shape or ())
    except TypeError:
        raise not_a_tensor(tensor) from None


class _Point:
    """A kernel's arguments at one choice of its sizes, and one length of its state."""

    def __init__(
        self,
        inputs: tuple[Argument, ...],
        outputs: tuple[Argument, ...],
        sizes: bytes | None,
        length: int = 0,
    ) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.sizes = sizes
        self.length = length
        self.layouts = layouts(inputs, outputs)
        self.frameworks: dict[type, Framework] = {}


class Kernel:
    """A kernel or a model with its constants, from `hone.load`.

    Calls release the GIL. Those of one Kernel take turns, since they share its scratch memory.
    """

    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    sizes: dict[str, range]
    """The values that each size may have."""
    capacity: int
    """How many positions its state can hold. It is 0 for a kernel that has no state."""
    origins: "tuple[Origin, ...]"
    """The target, schedule and record of the kernel, or of each task of a model. It is empty for a
    library that was loaded from its file."""

    def __init__(
        self,
        library: Library,
        constants: Mapping[str, Any] | Path,
        gpu: int = 0,
        origins: "Sequence[Origin]" = (),
    ) -> None:
        """A path in `constants` is a model's weights file. `gpu` matters only for CUDA code."""
        self.inputs = library.inputs
        self.outputs = library.outputs
        self._inouts = tuple(output for output in self.outputs if output.in_place)
        self.origins = tuple(origins)
        self._name = library.name
        self._library = _open(library.shared_object)
        self._gpu = gpu if library.takes_device_pointers else HOST
        self.sizes = dict(library.sizes)
        self.capacity = library.capacity
        self._length = 0
        self._token = os.urandom(16).hex()
        KERNELS[self._token] = self
        self._fixed = (
            None if self.sizes or self.capacity else _Point(self.inputs, self.outputs, None)
        )
        self._points: dict[object, _Point] = {}
        self._lock = threading.Lock()
        self._run = self._address("run_with")
        self._last_shape = None
        if library.has_decided_sizes:
            number, pointer = ctypes.c_int, ctypes.c_void_p
            self._last_shape = self._function("last_shape", number, pointer, number, pointer)
        self._length_of = None
        if self.capacity:
            self._length_of = self._function("length", ctypes.c_int64, ctypes.c_void_p)
        with _cuda.current(gpu if library.uses_gpu else None):
            if isinstance(constants, Path):
                create = self._function("create", ctypes.c_void_p, ctypes.c_char_p)
                self._handle: int = create(bytes(constants))
            else:
                self._handle = self._create_from(library.constants, constants)
        if not self._handle:
            raise self._failure()
        # Not at exit, when a daemon thread may still be in a call.
        destroy = self._function("destroy", None, ctypes.c_void_p)
        weakref.finalize(self, destroy, self._handle).atexit = False

    def __call__(
        self,
        /,
        *inputs: Any,
        out: Any = None,
        stream: int | None = None,
        at: Mapping[str, int] | None = None,
        **named: Any,
    ) -> Any:
        """Runs on the inputs, and returns the output or a tuple of them.

        The inputs come in order, by name, or as one dictionary.

        `out` is the output to write, or a sequence of them. Without it, new outputs are PyTorch
        tensors if the first input is one, and otherwise NumPy arrays. An `inout` is given after
        the inputs, by name, or in `out`, and is changed in place.

        Sizes are read from the inputs' shapes. `at` gives those that no input shows. If data
        decides an output's shape, `out` must have room for its greatest, and a view is returned.

        A CUDA kernel is queued on `stream`, a CUstream as an integer, and is not waited for. The
        default is PyTorch's current stream for its tensors, and stream 0 for others.
        """
        if len(inputs) == 1 and isinstance(inputs[0], Mapping):
            named, inputs = {**inputs[0], **named}, inputs[1:]
        inouts: tuple[Any, ...] = ()
        if self._inouts and out is None:
            given = _in_order("inputs", self.inputs + self._inouts, inputs, named)
            inputs, inouts = given[: len(self.inputs)], given[len(self.inputs) :]
        elif named or len(inputs) != len(self.inputs):
            inputs = _in_order("inputs", self.inputs, inputs, named)
        compiler = getattr(sys.modules.get("torch"), "compiler", None)
        if compiler and getattr(compiler, "is_dynamo_compiling", bool)():  # Old ones lack it.
            if self.capacity:
                raise ArgumentError("a graph cannot hold a call of a kernel that has state")
            from hone._torch.operator import trace_call

            kinds = [output.in_place for output in self.outputs]
            return trace_call(self._token, kinds, inputs, inouts, out, stream, at or {})
        first = inputs[0] if inputs else next(iter(inouts), None)
        point = self._fixed or self._point_of(inputs, at or {})
        framework = point.frameworks.get(type(first))
        if framework is None:
            framework = point.frameworks[type(first)] = framework_of(
                first, point.outputs, self._gpu
            )

        is_single = len(self.outputs) == 1
        if inouts:
            rest = iter(inouts)
            pairs = zip(self.outputs, framework.makers, strict=True)
            outputs = tuple(next(rest) if output.in_place else make() for output, make in pairs)
        elif out is None:
            makers = framework.makers
            outputs = (makers[0](),) if is_single else tuple([make() for make in makers])
        else:
            outputs = tuple(out) if isinstance(out, (tuple, list)) else (out,)
            if len(outputs) != len(self.outputs):
                outputs = _in_order("outputs", self.outputs, outputs, {})
        if stream is None and self._gpu != HOST:
            stream = framework.current_stream()

        tensors = inputs + outputs
        export = framework.export
        try:
            with self._lock:
                if point.length != self._length:
                    raise KernelError("another thread changed the state during this call")
                if _call.run(
                    self._run,
                    self._handle,
                    self._gpu,
                    point.layouts,
                    tensors,
                    export,
                    stream,
                    point.sizes,
                ):
                    raise self._failure()
                if self._length_of:
                    self._length = self._length_of(self._handle)
                if self._last_shape:
                    outputs = self._trimmed(outputs, are_new=out is None)
        except _call.MismatchError as mismatch:
            raise _explain(mismatch, point.inputs + point.outputs, tensors, self._gpu) from None
        return outputs[0] if is_single else outputs

    @property
    def length(self) -> int:
        """How many positions its state holds."""
        return self._length

    def truncate(self, length: int) -> None:
        """Cuts the state back to its first `length` positions."""
        with self._lock:
            if not 0 <= operator.index(length) <= self._length:
                raise ArgumentError(
                    f"the state's length is {self._length}, so it cannot be cut back to {length}"
                )
            if self.capacity:
                cut = self._function("truncate", ctypes.c_int, ctypes.c_void_p, ctypes.c_int64)
                if cut(self._handle, int(length)):
                    raise self._failure()
            self._length = int(length)

    def reset(self) -> None:
        """Empties the state."""
        self.truncate(0)

    def __repr__(self) -> str:
        return f"<hone.Kernel ({_listed(self.inputs)}) -> ({_listed(self.outputs)})>"

    def _trimmed(self, outputs: tuple[Any, ...], are_new: bool) -> tuple[Any, ...]:
        """Cuts each output down to the shape that the data of the last run decided."""
        assert self._last_shape
        results = list(outputs)
        for position, (argument, room) in enumerate(zip(self.outputs, outputs, strict=True)):
            if not argument.extents:
                continue
            extents = (ctypes.c_int64 * len(argument.shape))()
            self._last_shape(self._handle, len(self.inputs) + position, extents)
            if (shape := tuple(extents)) != _shape_of(room):
                results[position] = leading(room, shape, may_copy=are_new and self._gpu == HOST)
        return tuple(results)

    def _point_of(self, inputs: tuple[Any, ...], given: Mapping[str, int]) -> _Point:
        shapes = tuple(map(_shape_of, inputs))
        length = self._length
        key = (shapes, length, *given.items())
        point = self._points.get(key)
        if point is None:
            if len(self._points) >= _MOST_POINTS:
                self._points.clear()
            point = self._points[key] = self._new_point(shapes, given, length)
        return point

    def _new_point(
        self, shapes: Sequence[tuple[int, ...]], given: Mapping[str, int], length: int
    ) -> _Point:
        for name, value in given.items():
            if value not in self.sizes.get(name, ()):
                ranges = " ".join(f"{n}={r[0]}..{r[-1]}" for n, r in self.sizes.items())
                raise ArgumentError(f"{name}={value} is not within the kernel's sizes, {ranges}")
        for argument, shape in zip(self.inputs, shapes, strict=True):
            if len(shape) != len(argument.shape):
                raise ArgumentError(f"{argument} cannot have the shape {shape}")
        word, pointer = ctypes.c_int64, ctypes.c_void_p
        values = [given.get(name, -1) for name in self.sizes] + [length] * bool(self.capacity)
        sizes = (word * len(values))(*values)
        arrays = [(word * len(shape))(*shape) for shape in shapes]
        addresses = (pointer * len(arrays))(*map(ctypes.addressof, arrays))
        if self._function("find_sizes", ctypes.c_int, pointer, pointer)(addresses, sizes):
            raise ArgumentError(str(self._failure()))
        shape_of = self._function("shape", ctypes.c_int, pointer, ctypes.c_int, pointer)
        arguments = []
        for position, argument in enumerate(self.inputs + self.outputs):
            extents = (word * len(argument.shape))()
            shape_of(sizes, position, extents)
            arguments.append(dataclasses.replace(argument, shape=tuple(extents), extents=()))
        inputs, outputs = tuple(arguments[: len(shapes)]), tuple(arguments[len(shapes) :])
        return _Point(inputs, outputs, bytes(sizes) if self.sizes else None, length)

    def _function(self, name: str, result: Any, *parameters: Any) -> Any:
        return ctypes.CFUNCTYPE(result, *parameters)((f"{self._name}_{name}", self._library))

    def _address(self, name: str) -> int:
        return ctypes.cast(self._function(name, None), ctypes.c_void_p).value or 0

    def _create_from(self, arguments: Sequence[Argument], constants: Mapping[str, Any]) -> int:
        tensors = tuple(map(on_host, _in_order("constants", arguments, (), constants)))

        def export(tensor: Any, stream: int | None, is_output: bool) -> object:
            return framework_of(tensor, (), HOST).export(tensor, stream, is_output)

        try:
            function = self._address("create_from")
            return _call.create(function, layouts(arguments), tensors, export, None)
        except _call.MismatchError as mismatch:
            raise _explain(mismatch, arguments, tensors, HOST) from None

    def _failure(self) -> KernelError:
        return KernelError(self._function("error", ctypes.c_char_p)().decode(errors="replace"))
