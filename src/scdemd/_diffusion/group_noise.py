"""The sampling noise of columns that are linear in the mass per group of cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._parallel import compiled, ranges, thread_map
from .measures import noise_sums

if TYPE_CHECKING:
    from scipy import sparse

#: Draws of the noise, which take turns over the columns. Coarse bands have few degrees of freedom, so
#: they need many.
N_DRAWS = 64
#: Samples in one piece of work, whose sums then stay in the cache.
_CHUNK = 16


@compiled
def _add_in_turns(sums: np.ndarray, sources: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    """Add `sums[sample, sources, column % N_DRAWS] @ matrix[:, column]` to `out[sample, column]`."""
    width = matrix.shape[1]
    span = 16 * N_DRAWS
    tiled = np.empty(span, np.float32)
    for at, source in enumerate(sources):
        for sample in range(len(out)):
            draws = sums[sample, source]
            if draws[0] == 0 and draws[1] == 0 and not draws.any():
                continue
            # A long run of the draws, one after the other, makes a loop that is worth vectorising.
            for start in range(0, span, N_DRAWS):
                for draw in range(N_DRAWS):
                    tiled[np.uint64(start + draw)] = draws[draw]
            for start in range(0, width, span):
                target, weights = out[sample, start : start + span], matrix[at, start : start + span]
                for column in range(len(weights)):
                    target[column] += tiled[column] * weights[column]


@dataclass(frozen=True)
class GroupColumns:
    """The map `mass[:, sources] @ matrix + mass[:, own] * own_factor`, from groups to columns.

    The second term serves groups that exchange no mass, of which there can be too many for a matrix.
    """

    #: The group of each of the walk's rows.
    group_of: np.ndarray
    sources: np.ndarray
    matrix: np.ndarray
    own: np.ndarray
    own_factor: np.ndarray

    def add_noise(
        self, measures: sparse.csr_array, out: np.ndarray, places: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Add the noise of `measures` to the first columns of `out[places]`, a draw for each in turn."""
        n_groups, isolated = (
            max(self.group_of.max(), self.sources.max(initial=0)) + 1,
            np.flatnonzero(self.own_factor),
        )

        def add(task: tuple[slice, np.random.Generator]) -> None:
            part, generator = task
            some, n = measures[part], part.stop - part.start
            slots = np.repeat(np.arange(n) * n_groups, np.diff(some.indptr)) + self.group_of[some.indices]
            sums = noise_sums(some, slots, (n * n_groups, N_DRAWS), generator).reshape(n, n_groups, N_DRAWS)
            noise = np.zeros((n, len(self.own)), np.float32)
            noise[:, isolated] = sums[:, self.own[isolated], isolated % N_DRAWS] * self.own_factor[isolated]
            _add_in_turns(sums, self.sources, self.matrix, noise)
            out[places[part], : len(self.own)] += noise

        parts = ranges(measures.shape[0], _CHUNK)
        thread_map(add, list(zip(parts, rng.spawn(len(parts)), strict=True)))
