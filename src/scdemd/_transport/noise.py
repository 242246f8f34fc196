"""The distance that sampling alone puts between two samples, and its removal."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._diffusion.pairs import TypicalPair, shrunk, without_noise
from .._parallel import thread_iter

if TYPE_CHECKING:
    from collections.abc import Callable

#: The least and the most random splits of a sample. One split's squared distance is uncertain by a third.
_SPLITS = 2, 16
#: Between those, a sample's splits together have about this many entries in their cost matrices.
_ENTRIES = 400_000
#: Bounds on the factor by which the squared noise falls when the cells double. The least is that of a mean.
_DECAY = 0.5, 1.0


def sampling_noise(
    members: list[np.ndarray],
    distance: Callable[[np.ndarray, np.ndarray], float],
    n_points: int,
    rng: np.random.Generator,
    *,
    max_threads: int,
) -> np.ndarray:
    """Return for each sample the mean squared distance between two draws of its size from its population.

    Its random halves are such draws at half the size. How much less whole samples would have depends on the
    dimension, so it is read from the step from quarters to halves, in all samples together. `n_points` is the
    most points that stand for a sample.
    """

    def split(job: tuple[np.ndarray, np.random.Generator]) -> tuple[float, float]:
        cells, own_rng = job
        n_splits = int(np.clip(_ENTRIES / min(len(cells) / 2, n_points) ** 2, *_SPLITS))

        def mean_square(size: int, n_draws: int) -> float:
            draws = (own_rng.choice(cells, (2, size), replace=False) for _ in range(n_draws))
            return float(np.mean([distance(*parts) ** 2 for parts in draws])) if size else 0.0

        # The quarters count only through their mean over all samples, so fewer will do.
        return mean_square(len(cells) // 2, n_splits), mean_square(len(cells) // 4, n_splits // 2)

    jobs = list(zip(members, rng.spawn(len(members)), strict=True))
    halves, quarters = np.transpose(list(thread_iter(split, jobs, progress="noise", max_threads=max_threads)))
    known = (halves > 0) & (quarters > 0)
    decay = np.exp(np.log(halves[known] / quarters[known]).mean()) if known.any() else _DECAY[0]
    return halves * np.clip(decay, *_DECAY)


def corrected(plain: np.ndarray, noise: np.ndarray, pairs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the distances of all `pairs` without their noise, by the rule of Diffusion EMD."""
    floor = np.sqrt(noise[pairs].mean(axis=1))
    left, large = (
        without_noise(plain, floor),
        (sizes >= np.sort(sizes)[(len(sizes) - 1) // 2])[pairs].all(axis=1),
    )
    typical = TypicalPair(np.median(left[large], keepdims=True), np.median(floor[large], keepdims=True))
    return np.minimum(shrunk(left, floor, typical).ravel(), plain)
