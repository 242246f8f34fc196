"""Columns that are linear in the mass per group of cells, and their sampling noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._parallel import kernel
from .measures import noise_sums

if TYPE_CHECKING:
    from scipy import sparse

#: Draws of the noise, which take turns over the columns. Coarse bands have few degrees of freedom, so
#: they need many.
N_DRAWS = 64


@kernel
def _add_in_turns(sums: np.ndarray, sources: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Add `sums[sample, sources, column % N_DRAWS] @ matrix[:, column]` to `out[sample, column]`."""
    for source, weights in zip(sources, matrix):  # noqa: B905  (numba has no `strict`)
        for sample in range(len(out)):
            draws = sums[sample, source]
            if draws[0] == 0 and not draws.any():
                continue
            for start in range(0, len(weights), N_DRAWS):
                target, part = out[sample, start : start + N_DRAWS], weights[start : start + N_DRAWS]
                for draw in range(len(part)):
                    target[draw] += draws[draw] * part[draw]


@dataclass(frozen=True)
class Readout:
    """The map `mass[:, sources] @ matrix + mass[:, own] * own_factor`, from groups to columns.

    The second term serves groups that exchange no mass, of which there can be too many for a matrix.
    """

    sources: np.ndarray
    matrix: np.ndarray
    own: np.ndarray
    own_factor: np.ndarray

    def __call__(self, mass: np.ndarray) -> np.ndarray:
        """Return the columns of rows of mass per group."""
        out = mass[:, self.sources] @ self.matrix
        isolated = np.flatnonzero(self.own_factor)
        out[:, isolated] += mass[:, self.own[isolated]] * self.own_factor[isolated]
        return out

    def noise(
        self, measures: sparse.csr_array, group_of: np.ndarray, n_groups: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the columns of a few samples' sampling noise. Neighbouring columns are different draws."""
        n = measures.shape[0]
        slots = np.repeat(np.arange(n) * n_groups, np.diff(measures.indptr)) + group_of[measures.indices]
        sums = noise_sums(measures, slots, (n * n_groups, N_DRAWS), rng).reshape(n, n_groups, N_DRAWS)
        out, isolated = np.zeros((n, len(self.own)), np.float32), np.flatnonzero(self.own_factor)
        out[:, isolated] = sums[:, self.own[isolated], isolated % N_DRAWS] * self.own_factor[isolated]
        _add_in_turns(sums, self.sources, self.matrix, out)
        return out
