"""Each sample's nearest samples in L1.

After a signed square root, squared Euclidean distance is close to L1 distance. Where all pairs are too many,
candidates come from a search among the leading principal components of that, and only they are measured.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from .._graph import Neighbors, nearest_in
from .._parallel import compiled, ranges, thread_iter, thread_map
from .embedding import Embedding
from .pairs import distances

#: All pairs of so many samples take less time than their embedding did, and 0.8 GB.
ALL_PAIRS_UP_TO = 10_000
#: Principal components, and the samples that they are fitted on: ten for each.
_COMPONENTS, _TRAINING = 64, 640
#: Candidates per sample, and more per neighbour asked for. They hold most of the true nearest.
_CANDIDATES, _PER_NEIGHBOR = 90, 5
#: Columns in one piece of work.
_SPAN = 128


@compiled
def _listed_l1(slab: np.ndarray, others: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return each row's distances to its `others`, four at a time so that its loads are shared."""
    out, last = np.empty((len(others), others.shape[1] + 3), np.float32), others.shape[1] - 1
    for row in order:
        own, listed = slab[row], others[row]
        for slot in range(0, last + 1, 4):
            b0, b1 = slab[listed[slot]], slab[listed[min(slot + 1, last)]]
            b2, b3 = slab[listed[min(slot + 2, last)]], slab[listed[min(slot + 3, last)]]
            s0 = s1 = s2 = s3 = np.float32(0)
            for at in range(len(own)):
                s0 += abs(own[at] - b0[at])
                s1 += abs(own[at] - b1[at])
                s2 += abs(own[at] - b2[at])
                s3 += abs(own[at] - b3[at])
            out[row, slot], out[row, slot + 1], out[row, slot + 2], out[row, slot + 3] = s0, s1, s2, s3
    return out[:, : last + 1]


def _roots(rows: np.ndarray) -> np.ndarray:
    return np.copysign(np.sqrt(np.abs(rows)), rows)


def _candidates(signal: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    training = _roots(signal[rng.choice(len(signal), min(len(signal), _TRAINING), replace=False)])
    training -= (centre := training.mean(axis=0))
    values, vectors = linalg.eigh(training @ training.T, driver="evd")
    axes = training.T @ (vectors / np.sqrt(values.clip(1e-6 * values[-1] + 1e-30)))[:, -_COMPONENTS:]

    def place(rows: slice) -> np.ndarray:
        centred = _roots(signal[rows]) - centre
        points = centred @ axes
        rest = np.einsum("ij,ij->i", centred, centred) - np.einsum("ij,ij->i", points, points)
        return np.column_stack([points, np.sqrt(rest.clip(0))])

    # What the components miss of a sample is its own, and lengthens its distance to every other.
    points = np.concatenate(thread_map(place, ranges(len(signal), 64)))
    return nearest_in(points, np.pad(points[:, :-1], ((0, 0), (0, 1))), count, rng).indices


def search_embedding(signal: np.ndarray, k: int) -> Neighbors:
    """Return each row's `k` nearest other rows, or as many as there are."""
    n, count = len(signal), _CANDIDATES + _PER_NEIGHBOR * k
    if n <= max(count, ALL_PAIRS_UP_TO):
        rows = Embedding(signal, None, np.zeros(0))
        others = np.array([np.argsort(row)[: k + 1].copy() for row in distances(rows, rows, np.zeros(0))])
    else:
        others = _candidates(signal, count, np.random.default_rng(0))
    # A slab of columns stays in the cache, and so do the candidates that consecutive rows share.
    slabs, order = ranges(signal.shape[1], _SPAN), np.argsort(others[:, :20].min(axis=1), kind="stable")
    total = np.where(others == np.arange(n)[:, None], np.inf, 0).astype(np.float32)
    for part in thread_iter(
        lambda part: _listed_l1(np.ascontiguousarray(signal[:, part]), others, order), slabs
    ):
        total += part
    ranks = np.argsort(total, axis=1, kind="stable")[:, : min(k, n - 1)]
    return Neighbors(np.take_along_axis(others, ranks, axis=1), np.take_along_axis(total, ranks, axis=1))
