"""Pieces of vector code for the loops that the compiler does not vectorise well by itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_LINE = 64


def broadcast(builder: Any, scalar: Any, width: int) -> Any:
    """Emit a vector with `scalar` in every place."""
    first = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line, so that no vector straddles two."""
    n_bytes = np.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(n_bytes + _LINE, np.uint8)
    return memory[-memory.ctypes.data % _LINE :][:n_bytes].view(dtype).reshape(shape)
