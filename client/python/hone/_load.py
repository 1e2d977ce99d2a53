"""`hone.load`, which needs a coordinator for all but a library that is built already."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from hone._description import describe
from hone._kernel import Kernel
from hone._options import Choice, Text, Workload, check_keywords
from hone.errors import BadInputError


def load(
    workload: Workload,
    *,
    constants: Mapping[str, Any] | None = None,
    weights: Text | None = None,
    gpu: int = 0,
    **options: Unpack[Choice],
) -> Kernel:
    """The best record's kernel, a whole model or a built library, ready to call in this process.

    `constants` has a tensor for each `const`, by name; they are copied and packed now. With no
    record it warns and uses the default schedule, or with `strict` raises NoRecordError. A CUDA
    kernel is loaded on the device numbered `gpu`. `hone.Choice` lists the other keywords.

    A path that ends in .so is a library from `hone build`. A model's weights are then read from
    the file `weights`, which by default is the one beside the library.
    """
    check_keywords(options, Choice)
    path = os.fspath(workload) if isinstance(workload, str | os.PathLike) else None
    if isinstance(path, str) and path.endswith(".so") and "\n" not in path:
        if options:
            raise BadInputError(f"a library that is built already takes no {min(options)}=")
        return _load_built(Path(path), constants, weights, gpu)
    if weights is not None:
        raise BadInputError("weights= is for a model's library from `hone build`")
    from hone._service.libraries import load_kernel

    return load_kernel(workload, options, constants, gpu)


def _load_built(
    path: Path, constants: Mapping[str, Any] | None, weights: Text | None, gpu: int
) -> Kernel:
    try:
        library = describe(path.read_bytes(), f"'{path}'")
    except OSError as error:
        raise BadInputError(f"cannot read '{path}': {error.strerror}") from None
    if not library.has_weights_file:
        if weights is not None:
            raise BadInputError(f"'{path}' is no model's library, and takes no weights=")
        return Kernel(library, constants or {}, gpu)
    if constants:
        raise BadInputError("a model takes no constants=: its weights are in its file")
    return Kernel(library, Path(weights or path.with_name(f"{library.name}.weights")), gpu)
