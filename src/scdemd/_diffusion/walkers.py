"""Random walks on the cells, seen as the groups that they visit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._parallel import compiled, over_rows, ranges, thread_map

if TYPE_CHECKING:
    from .._graph import Hierarchy, Walk

#: Walkers in one piece of work, and in the test of whether groups mix.
_WALKERS = 2048
#: With more walks than this still in their group after a lag, where in it they started matters.
_STAYING = 0.3


def group_of_rows(groups: np.ndarray) -> np.ndarray:
    """Return each row's group, from the groups' bounds."""
    return np.repeat(np.arange(len(groups) - 1, dtype=np.int32), np.diff(groups))


@compiled
def _sum_before(start: int, stop: int, data: np.ndarray, indptr: np.ndarray, before: np.ndarray) -> None:
    """Write, for each edge, the chance of those before it in its row."""
    for row in range(start, stop):
        total = np.float32(0)
        for edge in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            before[edge] = total
            total += data[edge]


@compiled
def _run_walks(
    before: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    cells: np.ndarray,
    chance: np.ndarray,
) -> None:
    """Move each walker in `cells` by one step per row of `chance`.

    Most steps stay where they are, on a row's first edge. The other walkers bisect their rows in step,
    without a branch, so that their waits for memory overlap.
    """
    n = len(cells)
    edge, span, movers = np.empty(n, np.uint32), np.empty(n, np.uint32), np.empty(n, np.uint32)
    drawn, stay = np.empty(n, np.float32), np.empty(n, np.float32)
    for walker in range(n):
        stay[walker] = data[indptr[cells[walker]]]
    for step in range(len(chance)):
        count, widest = 0, 0
        for walker in range(n):
            movers[count], drawn[count] = walker, chance[step, walker]
            count += chance[step, walker] >= stay[walker]
        for at in range(count):
            cell = cells[movers[at]]
            edge[at], span[at] = indptr[cell], indptr[cell + 1] - indptr[cell]
            widest = max(widest, span[at])
        while widest > 1:
            widest -= widest >> 1
            for at in range(count):
                half = span[at] >> 1
                edge[at] += half * (before[edge[at] + half] <= drawn[at])
                span[at] -= half
        for at in range(count):
            cells[movers[at]] = indices[edge[at]]
        for at in range(count):
            stay[movers[at]] = data[indptr[cells[movers[at]]]]


@dataclass(frozen=True)
class Walkers:
    """A walk, and the groups of its rows."""

    walk: Walk
    hierarchy: Hierarchy

    @cached_property
    def _before(self) -> np.ndarray:
        matrix, before = self.walk.matrix, np.empty_like(self.walk.matrix.data)
        over_rows(_sum_before, matrix.shape[0], matrix.data, matrix.indptr, before)
        return before

    def visits(self, lag: int, n_lags: int, n_walks: int, rng: np.random.Generator) -> np.ndarray:
        """Start walks in equilibrium, and return their groups at the start and after each lag."""
        matrix, mass = self.walk.matrix, np.cumsum(self.walk.degree, dtype=np.float64)
        group_of, before = group_of_rows(self.hierarchy.groups), self._before

        def run(task: tuple[slice, np.random.Generator]) -> np.ndarray:
            part, generator = task
            cells = np.searchsorted(mass, (np.arange(part.start, part.stop) + 0.5) * (mass[-1] / n_walks))
            visits = [group_of[cells]]
            for _ in range(n_lags):
                chance = generator.random((lag, len(cells)), np.float32)
                _run_walks(before, matrix.data, matrix.indices, matrix.indptr, cells, chance)
                visits.append(group_of[cells])
            return np.array(visits)

        parts = ranges(n_walks, _WALKERS)
        return np.concatenate(thread_map(run, list(zip(parts, rng.spawn(len(parts)), strict=True))), axis=1)

    def leave_groups(self, lag: int, rng: np.random.Generator) -> bool:
        """Tell whether most walks leave their group within `lag` steps, as the coarse operator needs."""
        start, end = self.visits(lag, 1, _WALKERS, rng)
        starts_component = np.isin(self.hierarchy.groups, self.hierarchy.components)
        is_component = starts_component[:-1] & starts_component[1:]
        return bool(np.mean((start == end) & ~is_component[start]) <= _STAYING)
