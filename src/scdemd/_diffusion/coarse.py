"""The walk between groups of cells, which stands in for the full graph at coarse scales."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from .._parallel import compiled, ranges, thread_map
from .group_noise import GroupColumns
from .measures import mass_per_group
from .walkers import Walkers, group_of_rows

if TYPE_CHECKING:
    from collections.abc import Sequence


#: The walks take at least so many steps per cell, and give so many pairs of visits per group.
_STEPS_PER_CELL, _PAIRS_PER_GROUP = 32, 512
#: No more groups than this have neighbours; the others are whole components.
_MOST_LINKED = 1024
#: Walks last for `2^_LEVELS` lags, which shows how the slow modes really decay.
_LEVELS = 3
#: A smaller eigenvalue is counting noise, and so is a mode's later correlation below `_MEASURABLE`.
_NEGLIGIBLE, _MEASURABLE = 0.01, 0.5
#: High powers need eigenvalues above this to more digits than float32 has.
_NEAR_ONE = 0.99
#: Pooling is taken to speed up a mode by at most this factor.
_MOST_SPEEDUP = 4
#: A mode with less than this part of the largest gain is left out.
_DEAD = 1e-4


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
        return group_of_rows(self.groups)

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


@compiled
def _count_pairs(visits: np.ndarray, lags: int, size: int) -> np.ndarray:
    """Return how many walks are in two groups, either way round, at times that lie `lags` apart."""
    counts, weight = np.zeros((size, size)), 1 / (len(visits) - lags)
    for walk in range(visits.shape[1]):
        for time in range(lags, len(visits)):
            counts[visits[time - lags, walk], visits[time, walk]] += weight
            counts[visits[time, walk], visits[time - lags, walk]] += weight
    return counts


def coarse_operator(walkers: Walkers, lag: int, rng: np.random.Generator) -> Coarse:
    """Estimate the operator for `lag` steps from random walks."""
    groups = walkers.hierarchy.groups
    n_pairs = max(_STEPS_PER_CELL * int(groups[-1]) // lag, _PAIRS_PER_GROUP * min(len(groups), _MOST_LINKED))
    visits = walkers.visits(lag, 2**_LEVELS, n_pairs // 2**_LEVELS, rng)
    is_connected = (
        np.bincount(visits[:, (visits != visits[0]).any(axis=0)].ravel(), minlength=len(groups) - 1) > 0
    )
    size = np.count_nonzero(is_connected) + 1
    visits = np.where(is_connected, np.cumsum(is_connected), 0).astype(np.int32)[visits]

    once = _count_pairs(visits, 1, size)[1:, 1:]
    root_mass = np.sqrt(once.sum(axis=1))
    symmetric = once.astype(np.float32)
    symmetric /= root_mass.astype(np.float32)
    symmetric /= root_mass.astype(np.float32)[:, None]
    values, vectors = linalg.eigh(symmetric.T, driver="evd", overwrite_a=True)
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
        later = correlations(_count_pairs(visits, 2 ** (level + 1), size)[1:, 1:], slow)
        decay[slow] = np.maximum(later / correlation[slow], 0) ** 0.5**level
        correlation[slow] = later
    decay = np.clip(decay, values, values ** (1 / _MOST_SPEEDUP))
    return Coarse(groups, np.flatnonzero(is_connected), root_mass.astype(np.float32), values, decay, vectors)
