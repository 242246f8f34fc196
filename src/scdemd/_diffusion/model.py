"""Everything that is fixed before the samples stream through: scales, groups and kept columns.

A pilot block runs first. Its differences of pairs of samples decide how long the diffusion must stay on
the cells, and its random mixtures of all samples show which columns of each band are worth keeping.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from .._graph import Hierarchy, build_hierarchy, diameter, subgraph
from .coarse import Coarse, coarse_operator, mixes_groups
from .islands import Islands, private_islands
from .measures import canonical_order
from .operator import Diffusion
from .scales import Scales, top_scale
from .shares import choose_probes

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from scipy import sparse

    from .readout import Readout

MAX_WIDTH = 32_768
#: The share of the distance that may lie within groups once the diffusion leaves the cells.
_POOLING_LOSS = 0.1
_PAIRS = 6
_UNIFORM = 0.2
_FINE_SHARE = 0.75


@dataclass(frozen=True)
class Options:
    """The options of :func:`scdemd.tl.diffusion_emd` that apply once there is a graph."""

    anisotropy: float = 1.0
    alpha: float = 0.25
    max_scale: int | None = None
    debias: bool = True
    exact: bool = False
    pairwise: bool = True


@dataclass(frozen=True)
class Columns:
    """The embedding's columns: a cell's row or a group, a factor, and the bounds of the bands.

    The islands' columns, if there are any, come last as one more band, and have no index or factor.
    """

    index: np.ndarray
    factor: np.ndarray
    bands: np.ndarray

    def of_band(self, band: int) -> np.ndarray:
        """Return the positions of a band's columns."""
        return np.arange(self.bands[band], self.bands[band + 1])


@dataclass(frozen=True)
class Model:
    """What, beside the graph, embeds a sample. Arrays over cells follow `order`."""

    anisotropy: float
    exact: bool
    order: np.ndarray
    #: The mean of the samples, which is subtracted from each.
    centre: np.ndarray
    scales: Scales
    columns: Columns
    coarse: Coarse | None
    probe_cells: np.ndarray
    probe_steps: np.ndarray
    islands: Islands | None

    def operator(self, graph: sparse.csr_array) -> Diffusion:
        """Rebuild the operator that the model was fitted on."""
        return Diffusion.on(graph, self.anisotropy, self.order, exact=self.exact)

    def coarse_readout(self, coarse: Coarse, *, from_start: bool = False) -> Readout:
        """Return the map to the coarse bands' columns from the mass per group after one lag, or before."""
        lag = np.append(1.0, coarse.values) if from_start else 1
        gains, bounds = self.scales.coarse_gains(coarse), self.columns.bands[self.scales.n_fine :]
        own = slice(bounds[0], bounds[len(gains)])
        index, factor = self.columns.index[own], self.columns.factor[own]
        return coarse.readout(
            [gain * lag for gain in gains], bounds[: len(gains) + 1] - bounds[0], index, factor
        )


def _pilot_mixing(measures: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Return the weights of the samples in a few differences of pairs, and then in random mixtures."""
    drawn = rng.standard_normal((measures.shape[0], Diffusion.batch_size))
    picks = drawn[:, :_PAIRS]
    picks[:] = 1.0 * (picks == picks.max(axis=0)) - (picks == picks.min(axis=0))
    return (drawn - drawn.mean(axis=0))[np.argsort(canonical_order(measures))].T


def _from_last_on(losses: Sequence[float]) -> float:
    """Return the last loss plus all later ones: detail within groups fades about geometrically."""
    return losses[-1] / (1 - np.clip(losses[-1] / max(losses[-2], 1e-20), 0, 0.7))


def _run_pilot(
    operator: Diffusion,
    measures: sparse.csr_array,
    mixing: np.ndarray,
    hierarchy: Hierarchy,
    scales: Scales,
    rng: np.random.Generator,
) -> tuple[Scales, Coarse | None, list[np.ndarray]]:
    """Raise `scales.fine` until pooling loses little; also return how much the samples differ per column."""
    on_cells, walk, weights = replace(scales, fine=scales.top), operator.walk, scales.weights
    bands = scales.of_doublings(operator.bands(measures, mixing=mixing))
    spreads, norms, losses = [], [], []
    for band, pair in enumerate(bands):
        spreads.append(pair.spread(_PAIRS))
        norms.append(weights[band] * pair.norms()[:_PAIRS].sum())
        if scales.fine - 1 <= band < scales.top:
            mass, later = pair.mass_before(hierarchy.groups), pair.mass_after(hierarchy.groups)
            losses.append(norms[-1] - weights[band] * np.abs(later - mass)[:_PAIRS].sum())
            allowed = _POOLING_LOSS * (sum(norms) + np.abs(later[:_PAIRS]).sum())
            if (
                len(losses) > 1
                and _from_last_on(losses) <= allowed
                and mixes_groups(walk, hierarchy, 2**band, rng)
            ):
                break
    else:
        return on_cells, None, spreads

    scales, coarse = replace(scales, fine=band), coarse_operator(walk, hierarchy.groups, 2**band, rng)
    responses = [coarse.response(mass, gains) for gains in scales.coarse_gains(coarse)]
    # Two more bands on the cells show what the groups really lose.
    for at, pair in enumerate(islice(bands, 2), band + 1):
        norms.append(weights[at] * pair.norms()[:_PAIRS].sum())
    losses = [
        norms[at] - weights[at] * np.abs(responses[at - band][:_PAIRS]).sum()
        for at in range(band, len(norms))
    ]
    lost = sum(losses) if len(norms) > scales.top else sum(losses[:-1]) + _from_last_on(losses)
    detail_factor = 1 + float(np.clip(lost / max(norms[band - 1], 1e-20), 0, 2))
    coarse_spreads = [np.linalg.norm(response[_PAIRS:], axis=0) for response in responses]
    return replace(scales, detail_factor=detail_factor), coarse, spreads[:band] + coarse_spreads


def _sample_columns(
    spread: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw at most `count` columns by their spread; return them and the inverse of their chances.

    The draw is systematic along the order of the hierarchy, so it covers the manifold evenly.
    """
    start = rng.random()
    if count >= len(spread):
        return np.arange(len(spread)), np.ones(len(spread))
    # Every column keeps some chance, for samples that are projected later.
    spread = spread + (_UNIFORM * spread.mean(dtype=np.float64) + 1e-30)
    chance = spread * (count / spread.sum())
    for _ in range(8):
        certain = chance >= 1
        if chance.max() <= 1.01:
            break
        chance = np.where(certain, 1, spread * ((count - certain.sum()) / spread[~certain].sum()))
    chance = np.minimum(chance, 1)
    index = np.flatnonzero(np.diff(np.floor(start + np.cumsum(chance)), prepend=0))[:count]
    return index, 1 / chance[index]


def _choose_columns(
    spreads: list[np.ndarray], scales: Scales, width: int, rng: np.random.Generator
) -> Columns:
    n_coarse = len(spreads) - scales.n_fine
    per_coarse = min(len(spreads[-1]), int(width * (1 - _FINE_SHARE)) // max(n_coarse, 1))
    per_fine = (width - per_coarse * n_coarse) // scales.n_fine
    counts = [per_fine] * scales.n_fine + [per_coarse] * n_coarse
    drawn = [_sample_columns(spread, count, rng) for spread, count in zip(spreads, counts, strict=True)]
    return Columns(
        np.concatenate([index for index, _ in drawn]).astype(np.int32),
        np.concatenate([factor * weight for (_, factor), weight in zip(drawn, scales.weights, strict=True)]),
        np.cumsum([0, *(len(index) for index, _ in drawn)]),
    )


def _n_groups(n_cells: int) -> int:
    return int(np.interp(n_cells, [1024, 4096, 8192, 16384], [128, 512, 512, 1024]))


def embedding_width(n_samples: int) -> int:
    """Return the most columns that the default embedding has: fewer for thousands of samples."""
    return int(np.clip(2**24 // n_samples, MAX_WIDTH // 4, MAX_WIDTH))


def _every_column(scales: Scales, n_cells: int) -> Columns:
    bands = np.arange(scales.top + 2) * n_cells
    return Columns(np.arange(bands[-1], dtype=np.int32) % n_cells, np.repeat(scales.weights, n_cells), bands)


def fit(
    graph: sparse.csr_array,
    measures: sparse.csr_array,
    options: Options,
    rng: np.random.Generator,
    coordinates: Callable[[np.ndarray], np.ndarray] | None,
) -> tuple[Model, Diffusion, np.ndarray]:
    """Prepare to embed `measures` (samples by cells); also return each cell's connected component."""
    n_samples = measures.shape[0]
    mean = np.bincount(measures.indices, measures.data, graph.shape[0]) / n_samples
    used = (np.diff(graph.indptr) > 0) | (mean > 0)
    cells = np.flatnonzero(used).astype(np.int32)
    hierarchy = build_hierarchy(subgraph(graph, used), _n_groups(len(cells)))
    order, sizes = cells[hierarchy.order], np.diff(hierarchy.components)
    operator = Diffusion.on(graph, options.anisotropy, order, exact=options.exact)
    crossing = top_scale(diameter(operator.walk, slice(*hierarchy.components[sizes.argmax() :][:2])))
    top, on_rows = options.max_scale or crossing, operator.on_rows(measures)
    islands = coordinates and private_islands(
        hierarchy, on_rows, lambda: coordinates(order), 2**crossing, options.alpha
    )
    n_extra = islands.columns.shape[1] if islands else 0
    if options.exact:
        scales, coarse = Scales(options.alpha, top, top), None
        columns = _every_column(scales, len(cells))
    else:
        # Small cohorts can afford to stay on the cells for longer than they must.
        least = int(np.clip(np.log2(2**23 / (len(cells) * max(n_samples, Diffusion.batch_size))), 4, 6))
        mixing, scales = _pilot_mixing(measures, rng), Scales(options.alpha, top, min(least, top))
        scales, coarse, spreads = _run_pilot(operator, on_rows, mixing, hierarchy, scales, rng)
        columns = _choose_columns(spreads, scales, embedding_width(n_samples) - n_extra, rng)
    if islands:
        columns = replace(columns, bands=np.append(columns.bands, columns.bands[-1] + n_extra))
    centre = mean[order].astype(operator.walk.degree.dtype)
    probes = choose_probes(order[centre > 0])
    model = Model(options.anisotropy, options.exact, order, centre, scales, columns, coarse, *probes, islands)
    return model, operator, operator.on_cells(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))
