"""A batch as a few hundred landmarks, with the scales on which they are compared."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._graph import kmeans
from .graphs import kth_smallest, squared_distances
from .solvers import Points

#: A landmark is the mean of at least this many cells.
_AVERAGED = 12
#: A landmark's radius holds this share of the cells: about a small cell type.
_RADIUS_SHARE = 0.03
#: Cells kept beside the landmarks, for a mixture to be fitted to.
_KEPT = 4000
#: Noise on those, in standard deviations. Tied values, such as zeros, would make any gain seem better.
_JITTER = 0.03
#: Cells from which the radius is estimated, and those of them at which the dimension is.
_SUBSAMPLE, _PROBES = 1000, 150
#: With fewer cells, the growth of neighbourhoods says nothing of the dimension.
_FEWEST_FOR_DIMENSION = 50
#: Bounds of `2 / dimension`. From five dimensions on, neighbours are as far as a batch effect is long.
_GROWTH = 2 / 5, 4 / 3
#: In few dimensions, the reach is that of a neighbourhood with this many times the points.
_WIDER = 30


@dataclass(frozen=True)
class Sketch:
    """Landmarks around the batch's own origin, so that a large shift costs no precision."""

    origin: np.ndarray
    points: Points
    labels: np.ndarray
    #: Typical squared distance from a landmark to the nearest `_RADIUS_SHARE` of the cells.
    radius: float
    #: The factor on squared distances between neighbours that makes up for a low dimension.
    widening: float
    #: Some cells in random order, and their landmarks.
    cells: np.ndarray
    cell_labels: np.ndarray

    def scaled(self, gain: np.ndarray) -> Sketch:
        """Multiply each axis by a gain, around the origin. The radius and the widening stay."""
        return replace(
            self, points=Points(self.points.mass, self.points.coords * gain), cells=self.cells * gain
        )


def _widening(cells: np.ndarray) -> float:
    """Return 1 for five or more intrinsic dimensions, about 8 for two, and at most 24.

    In many dimensions, neighbours are nearly as far apart as a population is wide. In few, they are far
    closer, and a reach in their units would span no batch effect. The squared distance to the k-th
    neighbour grows as `k ** (2 / dimension)`.
    """
    squared = np.sort(squared_distances(cells[:_PROBES], cells), axis=1)
    near, far = squared[:, 2:7:4].T if len(cells) >= _FEWEST_FOR_DIMENSION else np.zeros((2, 0))
    if not (distinct := near > 1e-6 * squared.mean()).any():
        return 1.0
    growth = np.median(np.log(far[distinct] / near[distinct])) / np.log(3)
    return float(_WIDER ** (np.clip(growth, *_GROWTH) - _GROWTH[0]))


def sketch(x: np.ndarray, n_landmarks: int, rng: np.random.Generator) -> Sketch:
    """Pool the cells of one batch."""
    origin = np.median(x[:: len(x) // 512 + 1], axis=0)
    x = x - origin
    clusters = kmeans(x, n_landmarks, rng, n_iter=3)
    sizes = np.bincount(clusters.labels)
    k = min(_AVERAGED, 1 + len(x) // 10)
    centres, few = clusters.centres, sizes < k
    centres[few] = x[squared_distances(centres[few], x).argpartition(k - 1)[:, :k]].mean(axis=1)
    kept = rng.choice(len(x), min(len(x), _KEPT), replace=False)
    some = x[kept[:_SUBSAMPLE]]
    radius = np.median(kth_smallest(squared_distances(centres, some), max(k, int(_RADIUS_SHARE * len(some)))))
    cells = x[kept] + rng.standard_normal((len(kept), x.shape[1]), np.float32) * (_JITTER * some.std(axis=0))
    return Sketch(
        origin,
        Points(sizes / len(x), centres),
        clusters.labels,
        float(radius),
        _widening(some),
        cells,
        clusters.labels[kept],
    )
