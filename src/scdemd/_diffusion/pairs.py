"""L1 distances between embedded samples, with or without their sampling noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._parallel import compiled, ranges, thread_map
from .measures import canonical_order

if TYPE_CHECKING:
    from scipy import sparse

    from .embedding import Embedding

#: Samples and columns in one piece of work, which then stays in the cache.
_TILE, _SPAN = 64, 1024
#: The width over which the correction's corner is rounded, as a share of the squared distance.
_ROUNDING = 0.2
#: Rounding adds a little to pure noise, so a little more than the estimate is taken out.
_EXCESS = 1.05
#: The typical pair is the median among the largest quarter of the samples, or so many of them.
_TYPICAL_PART, _TYPICAL_COUNT = 0.25, (3, 64)
#: The variance of a corrected distance near zero, as a part of the squared noise.
_UNCERTAINTY = 0.5


@dataclass(frozen=True)
class TypicalPair:
    """The corrected distance and the noise of a typical pair of large samples, per band."""

    distance: np.ndarray
    noise: np.ndarray


@compiled
def _add_l1(a: np.ndarray, b: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Add the distances over a range of columns, two rows against four so that loads are shared."""
    n, m = len(a) - 1, len(b) - 1
    for first in range(start, stop, _SPAN):
        last = min(first + _SPAN, stop)
        for i in range(0, n + 1, 2):
            a0, a1 = a[i, first:last], a[min(i + 1, n), first:last]
            for j in range(0, m + 1, 4):
                b0, b1 = b[j, first:last], b[min(j + 1, m), first:last]
                b2, b3 = b[min(j + 2, m), first:last], b[min(j + 3, m), first:last]
                s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = np.float32(0)
                for at in range(len(a0)):
                    s0 += abs(a0[at] - b0[at])
                    s1 += abs(a0[at] - b1[at])
                    s2 += abs(a0[at] - b2[at])
                    s3 += abs(a0[at] - b3[at])
                    t0 += abs(a1[at] - b0[at])
                    t1 += abs(a1[at] - b1[at])
                    t2 += abs(a1[at] - b2[at])
                    t3 += abs(a1[at] - b3[at])
                for at, total in enumerate((s0, s1, s2, s3, t0, t1, t2, t3)):
                    out[i + at // 4, j + at % 4] += total


def l1(a: np.ndarray, b: np.ndarray, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Return the L1 distances between the rows of two C-ordered float32 arrays."""
    out = np.zeros((len(a) + 1, len(b) + 3))
    _add_l1(a, b, start, a.shape[1] if stop is None else stop, out)
    return out[: len(a), : len(b)]


def without_noise(plain: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return about `sqrt(max(plain^2 - noise^2, 0))`, without its infinite slope, which amplifies chance."""
    left = plain**2 - _EXCESS * noise**2
    return np.sqrt((left + np.hypot(left, _ROUNDING * plain**2)) / (1 + np.hypot(1, _ROUNDING)))


def _by_band(a: np.ndarray, b: np.ndarray, bands: np.ndarray) -> np.ndarray:
    return np.array([l1(a, b, *bands[at : at + 2]) for at in range(len(bands) - 1)])


def shrunk(corrected: np.ndarray, noise: np.ndarray, typical: TypicalPair) -> np.ndarray:
    """Pull distances toward the typical one, as far as they are noisier than it.

    What is left of a small sample after its noise is mostly chance, and often near zero, which would make
    it everyone's neighbour. A distance that stands well above its noise hardly moves.
    """
    target = typical.distance[:, None, None]
    variance = _UNCERTAINTY * np.maximum(noise**2 - typical.noise[:, None, None] ** 2, 0)
    return corrected + (target - corrected) * variance / (
        variance + np.maximum(corrected, target) ** 2 + 1e-30
    )


def typical_pair(embedding: Embedding, measures: sparse.csr_array, bands: np.ndarray) -> TypicalPair | None:
    """Return the typical pair of the embedded `measures`, if they carry noise."""
    if embedding.noise is None:
        return None
    order, (least, most) = canonical_order(measures), _TYPICAL_COUNT
    large = order[np.argsort(-np.diff(measures.indptr)[order], kind="stable")]
    large = large[: max(least, int(_TYPICAL_PART * len(large)))]
    large = large[:: -(-len(large) // most)]
    first, second = np.triu_indices(len(large), 1)
    plain, noise = thread_map(
        lambda rows: _by_band(rows, rows, bands)[:, first, second],
        [embedding.signal[large], embedding.noise[large]],
    )
    return TypicalPair(np.median(without_noise(plain, noise), axis=1), np.median(noise, axis=1))


def distances(a: Embedding, b: Embedding, bands: np.ndarray, factors: np.ndarray | None = None) -> np.ndarray:
    """Return all distances from `a` to `b`, corrected band by band if both carry noise.

    `factors` scale each pair's noise.
    """
    out = np.zeros((len(a.signal), len(b.signal)))
    size = min(_TILE, max(8, len(b.signal) // 16 * 4))
    tiles = [
        (i, j)
        for i in ranges(len(out), size)
        for j in ranges(out.shape[1], size)
        if a is not b or i.start <= j.start
    ]

    def fill(tile: tuple[slice, slice]) -> None:
        i, j = tile
        if a.noise is None or b.noise is None:
            out[i, j] = l1(a.signal[i], b.signal[j])
        else:
            plain, noise = _by_band(a.signal[i], b.signal[j], bands), _by_band(a.noise[i], b.noise[j], bands)
            noise *= 1 if factors is None else factors[i, j]
            corrected = without_noise(plain, noise)
            if b.typical is not None:
                corrected = np.minimum(shrunk(corrected, noise, b.typical), plain)
            out[i, j] = corrected.sum(axis=0)
        if a is b:
            out[j, i] = out[i, j].T

    thread_map(fill, tiles, progress="distances")
    return out
