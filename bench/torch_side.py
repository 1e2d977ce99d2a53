"""Compiles one module, says how that went in a line of JSON, and then takes turns as a side.

Its arguments are the module's name and "hone" or "inductor".
"""

import json
import sys
import time

import torch
import torch._inductor.config

from bench import torch_modules
from bench.python_side import measure


def main(name: str, backend: str) -> None:
    module, inputs = torch_modules.make(name)
    options = {"freezing": True, "max_autotune": True} if backend == "inductor" else None
    # Dynamo must know of freezing too, or it hands the weights over as inputs.
    with torch.no_grad(), torch._inductor.config.patch(options or {}):
        expected = module(**inputs)
        start = time.perf_counter()
        compiled = torch.compile(module, backend=backend, options=options)
        result = compiled(**inputs)
        first = time.perf_counter() - start
        error = torch_modules.largest_error(result, expected)
        print(json.dumps({"first_seconds": first, "error": error}), flush=True)
        for line in sys.stdin:
            print(measure(lambda: compiled(**inputs), float(line)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
