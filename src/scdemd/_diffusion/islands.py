"""Clusters that the walk hardly leaves, and the earth mover's distance between them.

The diffusion finds all such *islands* equally far apart. That loses little while all samples hold some of
each, but hides which tumours are alike where each patient has their own. So private islands are joined
by a tree in the cells' coordinates. On a tree, the EMD is the L1 distance between the masses below each
edge, times the edges' lengths (Evans and Matsen, 2012).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .group_noise import N_DRAWS, GroupColumns

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._graph import Hierarchy

#: A walk stays on an island for at least this many steps, and this part of the time it takes to cross the
#: graph. The second keeps a long, thin manifold whole. An island counts in full from twice that time.
_LEAST_STAY, _PART_OF_CROSSING = 256, 1 / 8
#: The privacy at which an island starts to count, and counts in full. Ordinary cell types reach 0.1 to 0.4,
#: a stretch of a manifold that holds a third of the samples 0.67, and one sample's tumour 1.
_PRIVATE = 0.67, 0.8
#: Likewise for the part of all mass that lies on private islands. Less is the frayed edge of a manifold.
_MASS = 0.03, 0.06
#: Each island takes two columns of the embedding. Only the heaviest are kept.
_MOST_ISLANDS = 512
#: Gaps count up to this many times an island's size, so that a clump of wild cells cannot outweigh the rest.
_LONGEST_GAP = 1000
#: Columns are repeated up to this number, since each holds only one draw of the noise.
_LEAST_COLUMNS = 4 * N_DRAWS
#: The islands' size is measured on this many cells.
_CELLS_FOR_SIZE = 16_384


@dataclass(frozen=True)
class Islands:
    """The bounds of ranges of the walk's rows, each range's island, and each island's columns.

    The last island stands for all cells that lie on no private one.
    """

    bounds: np.ndarray
    labels: np.ndarray
    columns: np.ndarray

    @property
    def of_rows(self) -> np.ndarray:
        """The island of each of the walk's rows."""
        return np.repeat(self.labels, np.diff(self.bounds))

    @property
    def group_columns(self) -> GroupColumns:
        """The map from the mass per island to the columns."""
        none = np.zeros(self.columns.shape[1], np.int32)
        return GroupColumns(self.of_rows, np.arange(len(self.columns)), self.columns, none, none)


def _privacy(mass: sparse.csc_array, n_cells: np.ndarray) -> np.ndarray:
    """Return each column's total variation distance from equal parts: 0 if by chance, 1 if in one sample."""
    parts = mass.data / np.repeat(mass.sum(axis=0), np.diff(mass.indptr))
    excess = sparse.csc_array(((parts - 1 / mass.shape[0]).clip(0), mass.indices, mass.indptr), mass.shape)
    # Cells that are dealt at random miss this part of the samples.
    missed = np.exp(-n_cells.clip(1) / mass.shape[0])
    return (excess.sum(axis=0) - missed) / (1 - missed) / max(1 - 1 / mass.shape[0], 0.5)


def _tree_columns(centres: np.ndarray, size: float, alpha: float) -> np.ndarray:
    """Return rows that lie `2 (h / size)^(2 alpha)` apart in L1, where average linkage joins two at `h`."""
    from scipy.cluster.hierarchy import linkage

    merges, n = linkage(centres, "average"), len(centres)
    heights = np.append(np.zeros(n), np.minimum(merges[:, 2] / size, _LONGEST_GAP) ** (2 * alpha))
    paths = np.zeros((2 * n - 1, 2 * n - 2))
    for parent in reversed(range(n, 2 * n - 1)):
        for child in merges[parent - n, :2].astype(int):
            paths[child] = paths[parent]
            paths[child, child] = heights[parent] - heights[child]
    return paths[:n]


def private_islands(
    hierarchy: Hierarchy,
    measures: sparse.csr_array,
    coordinates: Callable[[], np.ndarray],
    crossing_time: int,
    alpha: float,
) -> Islands | None:
    """Return the islands that few of `measures` (over rows) hold, if any. `coordinates` gives the rows'."""
    least_stay = max(_LEAST_STAY, crossing_time * _PART_OF_CROSSING)
    labels, stay = hierarchy.islands(least_stay)
    if len(stay) == 1:
        return None
    of_rows, n_rows = np.repeat(labels, np.diff(hierarchy.groups)), measures.shape[1]
    mass = (measures @ sparse.csr_array((np.ones(n_rows), of_rows, np.arange(n_rows + 1)))).tocsc()
    total, weights = mass.sum(axis=0), measures.sum(axis=0)
    privacy = _privacy(mass, np.bincount(of_rows, weights > 0))
    counts = np.interp(stay / least_stay, (1, 2), (0, 1)) * np.interp(privacy, _PRIVATE, (0, 1))
    counts *= np.interp(counts @ total / total.sum(), _MASS, (0, 1))
    kept = np.argsort(-counts * total, kind="stable")[: min(np.count_nonzero(counts), _MOST_ISLANDS)]
    if not len(kept):
        return None

    x = coordinates()
    members = sparse.csc_array((weights / total.clip(1e-300)[of_rows], of_rows, np.arange(n_rows + 1)))
    centres = members.astype(np.float32) @ x
    some = np.flatnonzero(weights)[:: np.count_nonzero(weights) // _CELLS_FOR_SIZE + 1]
    radii = np.linalg.norm(x[some] - centres[of_rows[some]], axis=1)
    # The bands put two cells of one island about as far apart as the tree puts a gap of this size.
    size = np.sqrt(2) * np.average(radii, weights=weights[some]) + np.finfo(np.float32).eps
    rest = total.copy()
    rest[kept] *= 1 - counts[kept]
    mainland = np.average(centres, axis=0, weights=rest if rest.any() else total)
    columns = _tree_columns(np.vstack([centres[kept], mainland]), size, alpha)
    columns[:-1] += (1 - counts[kept, None]) * (columns[-1] - columns[:-1])
    repeats = -(-_LEAST_COLUMNS // columns.shape[1])
    renamed = np.full(len(total), len(kept), np.int32)
    renamed[kept] = np.arange(len(kept))
    return Islands(
        hierarchy.groups, renamed[labels], np.repeat(columns / repeats, repeats, 1).astype(np.float32)
    )
