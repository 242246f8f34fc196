"""The pipeline of adaptation, on arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .barycentric import adapt_barycentrically
from .smooth import adapt_smoothly

if TYPE_CHECKING:
    from .options import AdaptOptions
    from .plans import Adaptation


def adapt(
    x: np.ndarray, batches: sparse.csr_array, reference: int, options: AdaptOptions, rng: np.random.Generator
) -> Adaptation:
    """Move all batches onto one. `x` is float32 and roughly centred; each row of `batches` sums to 1."""
    mapping = adapt_smoothly if options.mapping == "smooth" else adapt_barycentrically
    return mapping(x, batches, reference, options, rng)


def adapt_onto(
    reference: np.ndarray, x: np.ndarray, codes: np.ndarray, options: AdaptOptions, rng: np.random.Generator
) -> Adaptation:
    """Move new cells, in the batches `codes` (0, 1, ..., none empty), onto cells that stay as they are.

    The result has the rows of `x` and the new batches alone.
    """
    n, labels = len(reference), np.concatenate([np.zeros(len(reference), np.int32), codes + 1])
    batches = sparse.csr_array((1 / np.bincount(labels)[labels], (labels, np.arange(len(labels)))))
    return adapt(np.vstack([reference, x], dtype=np.float32), batches, 0, options, rng).without_first(n)
