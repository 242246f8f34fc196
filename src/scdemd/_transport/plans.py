"""Plans between landmarks, and the plans between cells that they stand for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class Adaptation:
    """What moving batches onto a reference gives, for every cell."""

    displacement: np.ndarray
    matched: np.ndarray
    coords: np.ndarray
    #: Each cell's landmark, numbered within its batch.
    landmarks: np.ndarray
    #: For each batch, the plan from its landmarks to the reference's.
    plans: list[sparse.csr_array]
    #: For each batch, whether it was left where it is because its shape does not support a large move.
    unsupported: np.ndarray

    def without_first(self, n: int) -> Adaptation:
        """Drop the first batch, whose `n` cells come first."""
        per_cell = self.displacement[n:], self.matched[n:], self.coords[n:], self.landmarks[n:]
        return Adaptation(*per_cell, self.plans[1:], self.unsupported[1:])


def thinned(plan: np.ndarray, least: float = 1e-8) -> sparse.csr_array:
    """Return a plan with the same row sums, without the entries below this share of their row's largest."""
    kept = np.where(plan >= least * plan.max(axis=1, keepdims=True), plan, 0)
    return sparse.csr_array(kept * (plan.sum(axis=1) / kept.sum(axis=1).clip(1e-300))[:, None])


def _north_west_corner(
    groups: np.ndarray, mass: np.ndarray, other_groups: np.ndarray, other_mass: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pair two lists whose groups have equal masses, each group in order (the north-west corner rule)."""
    totals = np.bincount(groups, mass, minlength=other_groups.max() + 1)

    def laid_out(group: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Group g fills [g, g + 1] whatever its mass, so rounding in heavy groups cannot swamp light ones.
        order = np.argsort(group, kind="stable")
        group, weight = group[order], weight[order]
        ends = np.cumsum(weight / np.bincount(group, weight)[group]) - np.cumsum(
            np.diff(group, prepend=-1) > 0
        )
        return order, group + np.round(ends + 1, 9)

    (order, ends), (other_order, other_ends) = laid_out(groups, mass), laid_out(other_groups, other_mass)
    cuts = np.union1d(ends, other_ends)
    at = np.searchsorted(ends, cuts).clip(max=len(ends) - 1)
    other_at = np.searchsorted(other_ends, cuts).clip(max=len(other_ends) - 1)
    first, second = order[at], other_order[other_at]
    shares = cuts - np.maximum(np.concatenate([[0], cuts[:-1]]), groups[first])
    kept = (shares > 2e-9) & (groups[first] == other_groups[second])
    return first[kept], second[kept], (shares * totals[groups[first]])[kept]


def between_cells(
    plan: sparse.csr_array, source: tuple[np.ndarray, np.ndarray], target: tuple[np.ndarray, np.ndarray]
) -> sparse.csr_array:
    """Spread a plan over the cells, given each side's landmark and relative mass for every cell.

    A landmark's cells are dealt out to its flows in order, so the result has about as many entries as
    there are cells and flows together.
    """
    flows = plan.tocoo()
    flows.eliminate_zeros()
    shape = len(source[0]), len(target[0])
    if not flows.nnz:
        return sparse.csr_array(shape)
    leaving, senders, sent = _north_west_corner(flows.row, flows.data, *source)
    arriving, receivers, received = _north_west_corner(flows.col, flows.data, *target)
    out, into, mass = _north_west_corner(leaving, sent, arriving, received)
    return sparse.csr_array((mass, (senders[out], receivers[into])), shape=shape)


def glued(first: sparse.csr_array, second: sparse.csr_array) -> sparse.csr_array:
    """Return the plan between two sets of landmarks, given the plans from each to a third."""
    met = np.maximum(first.sum(axis=0), second.sum(axis=0))
    return first @ sparse.diags_array(1 / met.clip(1e-300)) @ second.T
