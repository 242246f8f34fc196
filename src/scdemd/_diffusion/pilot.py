"""The pilot batch, which runs before the samples.

Its differences of pairs of samples decide how long the diffusion must stay on the cells, and its random
mixtures of all samples show which columns of each band are worth keeping.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from .coarse import Coarse, coarse_operator
from .measures import canonical_order
from .shares import PROBE_DOUBLINGS
from .walkers import Walkers

if TYPE_CHECKING:
    from collections.abc import Sequence

    from scipy import sparse

    from .._graph import Hierarchy
    from .operator import Diffusion
    from .scales import Scales

#: The part of the batch that holds pairs.
_PAIRS = 3 / 8
#: Cells times samples that make a small cohort, whose doublings take hundredths of a second.
_SMALL_COHORT = 2**20
#: The noise of samples with fewer cells than this dwarfs the error of pooling.
_NOISY_SIZE = 256
#: Detail within groups is taken to fade at least this fast from band to band, so that its sum is finite.
_SLOWEST_FADING = 0.7
#: Two bands after the switch it fades at least this fast, as in real cohorts.
_LATE_FADING = 0.5
#: The last fine band stands for at most this many times its own size.
_MOST_DETAIL = 2


@dataclass(frozen=True)
class Pilot:
    """The scales, the operator between groups if any, and per band how much the samples differ per column."""

    scales: Scales
    coarse: Coarse | None
    spreads: list[np.ndarray]


def _mixing(measures: sparse.csr_array, n_pairs: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the weights of the samples in a few differences of pairs, and then in random mixtures."""
    drawn = rng.standard_normal((measures.shape[0], size))
    picks = drawn[:, :n_pairs]
    picks[:] = 1.0 * (picks == picks.max(axis=0)) - (picks == picks.min(axis=0))
    return (drawn - drawn.mean(axis=0))[np.argsort(canonical_order(measures))].T


def _allowance(measures: sparse.csr_array) -> tuple[int, float]:
    """Return the fewest doublings on the cells, and the part of the distance that groups may then hide.

    About a tenth of that part stays as error after the detail factor.
    """
    if np.prod(measures.shape, dtype=float) <= _SMALL_COHORT:
        return 6, 0.05
    if np.median(np.diff(measures.indptr)) < _NOISY_SIZE:
        return PROBE_DOUBLINGS, 0.15  # as far as the probes, so that the diffusion can start from the columns
    return 3, 0.1


def _from_last_on(losses: Sequence[float]) -> float:
    """Return the last loss plus all later ones: detail within groups fades about geometrically."""
    return losses[-1] / (1 - np.clip(losses[-1] / max(losses[-2], 1e-20), 0, _SLOWEST_FADING))


def _detail_factor(scales: Scales, on_cells: Sequence[float], on_groups: Sequence[float]) -> float:
    """Return the factor by which the last fine band makes up for what the groups lose, from both norms."""
    losses = [true - pooled for true, pooled in zip(on_cells[scales.fine :], on_groups, strict=False)]
    fading = np.clip(losses[-1] / max(losses[-2], 1e-20), 0, _LATE_FADING)
    lost = sum(losses) + losses[-1] * np.sum(fading ** np.arange(1, scales.top + 2 - len(on_cells)))
    return 1 + float(np.clip(lost / max(on_cells[scales.fine - 1], 1e-20), 0, _MOST_DETAIL))


def run_pilot(
    operator: Diffusion,
    measures: sparse.csr_array,
    hierarchy: Hierarchy,
    scales: Scales,
    rng: np.random.Generator,
) -> Pilot:
    """Lower `scales.fine` from the top to where pooling loses little. `measures` are over rows."""
    (least, allowed), n_pairs, weights = (
        _allowance(measures),
        int(_PAIRS * operator.batch_size),
        scales.weights,
    )
    mixing, walkers = _mixing(measures, n_pairs, operator.batch_size, rng), Walkers(operator.walk, hierarchy)
    bands, spreads, norms, losses = scales.of_doublings(operator.bands(measures, mixing=mixing)), [], [], []
    for fine, band in enumerate(bands):
        spreads.append(band.spread(n_pairs))
        norms.append(weights[fine] * band.norms()[:n_pairs].sum())
        if least - 1 <= fine < scales.top:
            mass, later = band.mass_before(hierarchy.groups), band.mass_after(hierarchy.groups)
            losses.append(norms[-1] - weights[fine] * np.abs(later - mass)[:n_pairs].sum())
            distance = sum(norms) + np.abs(later[:n_pairs]).sum()
            loses_little = len(losses) > 1 and _from_last_on(losses) <= allowed * distance
            if loses_little and walkers.leave_groups(2**fine, rng):
                break
    else:
        return Pilot(scales, None, spreads)

    scales, coarse = replace(scales, fine=fine), coarse_operator(walkers, 2**fine, rng)
    responses = [coarse.response(mass, gains) for gains in scales.coarse_gains(coarse)]
    # Two more bands on the cells show what the groups really lose.
    norms += [
        weights[at] * band.norms()[:n_pairs].sum() for at, band in enumerate(islice(bands, 2), fine + 1)
    ]
    pooled = weights[fine:] * [np.abs(response[:n_pairs]).sum() for response in responses]
    spreads = spreads[:fine] + [np.linalg.norm(response[n_pairs:], axis=0) for response in responses]
    return Pilot(replace(scales, detail_factor=_detail_factor(scales, norms, pooled)), coarse, spreads)
