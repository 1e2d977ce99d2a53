"""PyTorch's symbolic extents, as the sizes of a kernel."""

from dataclasses import dataclass, replace
from typing import Any, Self

from hone._torch import values

_LEAST_TOP = 16
_GREATEST_TOP = (1 << 31) - 1
# A bound that PyTorch knows for a size is its top, if it is at most this many times the size.
_FURTHEST_BOUND = 64


@dataclass(frozen=True)
class Dimension:
    """An extent that each call chooses. It is an axis of one of a piece's inputs, or a size."""

    name: str
    position: int
    axis: int | None
    bound: int
    """PyTorch's guards let no greater value through."""
    covered: range
    typical: int

    @classmethod
    def of(cls, extent: Any, name: str, position: int, axis: int | None) -> Self:
        bounds = extent.node.shape_env.bound_sympy(extent.node.expr)
        value = values.example(extent)
        low, bound = int(min(max(bounds.lower, 1), value)), int(min(bounds.upper, _GREATEST_TOP))
        return cls(name, position, axis, bound, range(low, low), value).covering(value)

    def covering(self, value: int) -> Self:
        """Widens the range to leave `value` room to grow. A kernel is checked at the very top."""
        if value in self.covered:
            return self
        is_near = self.bound <= _FURTHEST_BOUND * value
        top = self.bound if is_near else max(_LEAST_TOP, 2 << (value - 1).bit_length())
        covered = range(min(self.covered.start, value), max(self.covered.stop, top + 1))
        return replace(self, covered=covered, typical=value)

    @property
    def text(self) -> str:
        return f"{self.covered[0]}..{self.covered[-1]}@{self.typical}"
