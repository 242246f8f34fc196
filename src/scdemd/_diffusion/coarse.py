"""The walk between groups of cells, which stands in for the full graph at coarse scales."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from .._parallel import kernel, over_rows, ranges, thread_map
from .group_noise import GroupColumns
from .measures import mass_per_group

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .._graph import Hierarchy, Walk

#: The walks take at least so many steps per cell, and give so many pairs of visits per group.
_STEPS_PER_CELL, _PAIRS_PER_GROUP = 32, 512
#: No more groups than this have neighbours; the others are whole components.
_MOST_LINKED = 1024
#: Walks last for `2^_LEVELS` lags, which shows how the slow modes really decay.
_LEVELS = 3
#: Walkers in one piece of work, and in the test of whether groups mix.
_WALKERS = 2048
#: With more walks than this still in their group after a lag, where in it they started matters.
_STAYING = 0.3
#: A smaller eigenvalue is counting noise, and so is a mode's later correlation below `_MEASURABLE`.
_NEGLIGIBLE, _MEASURABLE = 0.01, 0.5
#: High powers need eigenvalues above this to more digits than float32 has.
_NEAR_ONE = 0.99
#: Pooling is taken to speed up a mode by at most this factor.
_MOST_SPEEDUP = 4
#: A mode with less than this part of the largest gain is left out.
_DEAD = 1e-4


def _group_of(groups: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(groups) - 1, dtype=np.int32), np.diff(groups))


@dataclass(frozen=True)
class Coarse:
    """The group-to-group operator for one lag, as a spectrum, so that any power costs the same.

    Groups that no walk left or entered keep their mass, and have no rows in `vectors`.
    """

    groups: np.ndarray
    connected: np.ndarray
    root_mass: np.ndarray
    #: The share of each mode that is left one lag after the start, and after each further lag.
    values: np.ndarray
    decay: np.ndarray
    vectors: np.ndarray

    @cached_property
    def group_of(self) -> np.ndarray:
        """The group of each of the walk's rows."""
        return _group_of(self.groups)

    def response(self, mass: np.ndarray, gains: np.ndarray) -> np.ndarray:
        """Apply a function of the operator to rows of mass. `gains` are its values at 1 and at `values`."""
        out, (vectors, scaled) = mass * np.float32(gains[0]), self._live_modes(gains)
        out[:, self.connected] = (mass.take(self.connected, axis=1) / self.root_mass) @ vectors @ scaled.T
        return out

    def as_columns(
        self, gains: Sequence[np.ndarray], bounds: np.ndarray, groups: np.ndarray, factor: np.ndarray
    ) -> GroupColumns:
        """Return the map to the responses in `groups`, times `factor`. `bounds` give each gain's columns."""
        slot = np.searchsorted(self.connected, groups)
        is_connected = np.append(self.connected, -1)[slot] == groups
        matrix = np.zeros((len(self.connected), len(groups)), np.float32)

        def fill(at: int) -> None:
            own, (vectors, scaled) = slice(*bounds[at : at + 2]), self._live_modes(gains[at])
            kept = scaled[slot[own] * is_connected[own]] * (factor * is_connected)[own, None].astype(
                np.float32
            )
            np.matmul(vectors / self.root_mass[:, None], kept.T, out=matrix[:, own])

        thread_map(fill, range(len(gains) if is_connected.any() else 0))
        own_factor = np.repeat([gain[0] for gain in gains], np.diff(bounds)) * factor * ~is_connected
        return GroupColumns(self.group_of, self.connected, matrix, groups, own_factor.astype(np.float32))

    def after_first_lag(self, measures: sparse.csr_array) -> np.ndarray:
        """Return the mass per group after one lag, as far as the measures' own mass per group tells it."""
        mass = mass_per_group(measures, self.group_of, len(self.groups) - 1)
        return self.response(mass, np.append(1.0, self.values))

    def _live_modes(self, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the eigenvectors that have a gain, and the mass that each then leaves in the groups."""
        # The eigenvalues rise, so the modes that have died out come first.
        first = np.argmax(np.append(np.abs(gains[1:]), np.inf) > _DEAD * np.abs(gains).max())
        vectors = self.vectors[:, first:]
        return vectors, vectors * gains[1:][first:].astype(np.float32) * self.root_mass[:, None]

    def power(self, lags: int) -> np.ndarray:
        """Return the gains of `lags` further lags."""
        return np.append(1.0, self.decay) ** float(lags)


@kernel
def _sum_before(start: int, stop: int, data: np.ndarray, indptr: np.ndarray, before: np.ndarray) -> None:
    """Write, for each edge, the chance of those before it in its row."""
    for row in range(start, stop):
        total = np.float32(0)
        for edge in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            before[edge] = total
            total += data[edge]


@kernel
def _run_walks(
    before: np.ndarray, indices: np.ndarray, indptr: np.ndarray, cells: np.ndarray, chance: np.ndarray
) -> None:
    """Move each walker in `cells` by one step per row of `chance`.

    All walkers bisect their rows in step, without a branch, so that their waits for memory overlap.
    """
    edge, span = np.empty(len(cells), np.uint32), np.empty(len(cells), np.uint32)
    for step in range(len(chance)):
        for walker, cell in enumerate(cells):
            edge[walker], span[walker] = indptr[cell], indptr[cell + 1] - indptr[cell]
        while span.max() > 1:
            for walker in range(len(cells)):
                half = span[walker] >> 1
                edge[walker] += half * (before[edge[walker] + half] <= chance[step, walker])
                span[walker] -= half
        for walker in range(len(cells)):
            cells[walker] = indices[edge[walker]]


def _visits(
    walk: Walk, groups: np.ndarray, lag: int, n_lags: int, n_walks: int, rng: np.random.Generator
) -> np.ndarray:
    """Start walks in equilibrium, and return their groups at the start and after each lag."""
    matrix, mass = walk.matrix, np.cumsum(walk.degree, dtype=np.float64)
    group_of, before = _group_of(groups), np.empty_like(matrix.data)
    over_rows(_sum_before, len(mass), matrix.data, matrix.indptr, before)

    def run(task: tuple[slice, np.random.Generator]) -> np.ndarray:
        part, generator = task
        cells = np.searchsorted(mass, (np.arange(part.start, part.stop) + 0.5) * (mass[-1] / n_walks))
        visits = [group_of[cells]]
        for _ in range(n_lags):
            chance = generator.random((lag, len(cells)), np.float32)
            _run_walks(before, matrix.indices, matrix.indptr, cells, chance)
            visits.append(group_of[cells])
        return np.array(visits)

    parts = ranges(n_walks, _WALKERS)
    return np.concatenate(thread_map(run, list(zip(parts, rng.spawn(len(parts)), strict=True))), axis=1)


def mixes_groups(walk: Walk, hierarchy: Hierarchy, lag: int, rng: np.random.Generator) -> bool:
    """Tell whether most walks leave their group within `lag` steps, as the operator needs."""
    start, end = _visits(walk, hierarchy.groups, lag, 1, _WALKERS, rng)
    is_component = np.isin(hierarchy.groups[:-1], hierarchy.components) & np.isin(
        hierarchy.groups[1:], hierarchy.components
    )
    return bool(np.mean((start == end) & ~is_component[start]) <= _STAYING)


def coarse_operator(walk: Walk, groups: np.ndarray, lag: int, rng: np.random.Generator) -> Coarse:
    """Estimate the operator for `lag` steps from random walks."""
    n_pairs = max(
        _STEPS_PER_CELL * len(walk.degree) // lag, _PAIRS_PER_GROUP * min(len(groups), _MOST_LINKED)
    )
    visits = _visits(walk, groups, lag, 2**_LEVELS, n_pairs // 2**_LEVELS, rng)
    is_connected = (
        np.bincount(visits[:, (visits != visits[0]).any(axis=0)].ravel(), minlength=len(groups) - 1) > 0
    )
    size = np.count_nonzero(is_connected) + 1
    visits = np.where(is_connected, np.cumsum(is_connected), 0)[visits]

    def count(lags: int) -> np.ndarray:
        pairs = np.bincount((visits[:-lags] * size + visits[lags:]).ravel(), minlength=size**2).reshape(
            size, size
        )[1:, 1:]
        return (pairs + pairs.T) / (len(visits) - lags)

    once = count(1)
    root_mass = np.sqrt(once.sum(axis=1))
    symmetric = (once / np.outer(root_mass, root_mass)).astype(np.float32)
    values, vectors = linalg.eigh(symmetric, driver="evd")
    # An even power of the walk has no negative eigenvalues: those are counting noise.
    values, vectors = values[values > _NEGLIGIBLE].astype(float), vectors[:, values > _NEGLIGIBLE]

    def correlations(counts: np.ndarray, some: np.ndarray) -> np.ndarray:
        modes = vectors[:, some] / root_mass[:, None]

        def change(rows: slice) -> np.ndarray:
            return np.einsum(
                "ij,ij->j",
                modes[rows],
                counts[rows].sum(axis=1)[:, None] * modes[rows] - counts[rows] @ modes,
            )

        return 1 - sum(thread_map(change, ranges(len(modes), 256)), np.zeros(modes.shape[1])).clip(0)

    values[values > _NEAR_ONE] = correlations(once, values > _NEAR_ONE)

    # Pooling forgets where in its group a walker is, so powers of the operator mix too fast. That loss
    # is the same at all long lags, so the ratio of a mode's correlations at two of them is its true decay.
    decay, correlation = values.copy(), values.copy()
    for level in range(_LEVELS):
        slow = np.flatnonzero(correlation > (_MEASURABLE if level else 0))
        later = correlations(count(2 ** (level + 1)), slow)
        decay[slow] = np.maximum(later / correlation[slow], 0) ** 0.5**level
        correlation[slow] = later
    decay = np.clip(decay, values, values ** (1 / _MOST_SPEEDUP))
    return Coarse(groups, np.flatnonzero(is_connected), root_mass.astype(np.float32), values, decay, vectors)
