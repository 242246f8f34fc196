"""Samples as measures on the cells, and draws of their sampling noise."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._parallel import compiled

#: Fewer cells than this say nothing of their own noise, which is then left in.
MIN_CELLS_FOR_NOISE = 3


def canonical_order(measures: sparse.csr_array) -> np.ndarray:
    """Order samples by their first cell, so that random draws do not depend on their names."""
    return np.argsort(measures.indices[measures.indptr[:-1]], kind="stable")


def mass_per_group(measures: sparse.csr_array, group_of: np.ndarray, n_groups: int) -> np.ndarray:
    """Return measures by groups."""
    shape = measures.shape[0], n_groups
    pooled = sparse.csr_array((measures.data, group_of[measures.indices], measures.indptr), shape)
    return pooled.toarray().astype(np.float32)


@compiled
def _add_signs(
    data: np.ndarray, indptr: np.ndarray, slots: np.ndarray, states: np.ndarray, out: np.ndarray
) -> None:
    """Add each entry, with one sign per draw, to its slot's row. Each draw has its own xorshift state."""
    for lane in range(len(indptr) - 1):
        first, size = indptr[lane], indptr[lane + 1] - indptr[lane]
        to_raise, mean = np.full(len(states), size // 2, np.int32), -(size % 2) / size
        for at in range(size if size >= MIN_CELLS_FOR_NOISE else 0):
            row, left = out[slots[first + at]], np.float32((size - at) / 2**23)
            high, low = np.float32(data[first + at] * (1 - mean)), np.float32(data[first + at] * (-1 - mean))
            for draw in range(len(states)):
                state = np.uint32(states[draw] ^ (states[draw] << 13))
                state = np.uint32(state ^ (state >> 17))
                states[draw] = state = np.uint32(state ^ (state << 5))
                up = np.int32(np.float32(np.int32(state >> 9)) * left) < to_raise[draw]
                to_raise[draw] -= up
                row[draw] += high if up else low


def noise_sums(
    measures: sparse.csr_array, slots: np.ndarray, shape: tuple[int, int], rng: np.random.Generator
) -> np.ndarray:
    """Put balanced random signs on each sample's cells, and sum them as slots by draws."""
    out = np.zeros(shape, np.float32)
    _add_signs(measures.data, measures.indptr, slots, rng.integers(1, 2**32, shape[1], np.uint32), out)
    return out


def noise_draw(measures: sparse.csr_array, rng: np.random.Generator) -> sparse.csr_array:
    """Return one draw of each sample's sampling noise."""
    signed = noise_sums(measures, np.arange(measures.nnz), (measures.nnz, 1), rng)[:, 0].astype(float)
    return sparse.csr_array((signed, measures.indices, measures.indptr), measures.shape)
