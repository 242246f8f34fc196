"""Everything that is fixed before the samples diffuse: scales, groups, kept columns and probes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from .._graph import build_hierarchy, diameter, subgraph
from .islands import Islands, private_islands
from .operator import Diffusion
from .pilot import run_pilot
from .scales import Scales, top_scale
from .shares import choose_probes

if TYPE_CHECKING:
    from collections.abc import Callable

    from scipy import sparse

    from .coarse import Coarse
    from .group_noise import GroupColumns

#: The most columns of an embedding. Many samples get fewer, to bound its entries, down to the least.
MAX_WIDTH, _LEAST_WIDTH, _MAX_ENTRIES = 32_768, 6144, 3 * 2**22
#: The part of the columns that the fine bands get. They have far more to choose from.
_FINE_SHARE = 0.75
#: Every column keeps this part of the mean chance, for samples that are projected later.
_UNIFORM = 0.2
#: Chances above one are passed on to the other columns in so many rounds, or until this little is left.
_CAPPING_ROUNDS, _CAPPED = 8, 1.01
#: The number of groups by the number of cells: about 8 to 16 cells each, until eigenvectors get slow.
_GROUPS = {1024: 128, 4096: 512, 8192: 512, 16_384: 1024}
#: From here on the fine bands keep the same cells, so that the diffusion can start from those.
_MANY_SAMPLES = 2048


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
    packed: bool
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
        return Diffusion.on(graph, self.anisotropy, self.order, exact=self.exact, packed=self.packed)

    def coarse_columns(self, coarse: Coarse) -> GroupColumns:
        """Return the map from the mass per group at the start to the coarse bands' columns."""
        lag = np.append(1.0, coarse.values)
        gains, bounds = self.scales.coarse_gains(coarse), self.columns.bands[self.scales.n_fine :]
        own = slice(bounds[0], bounds[len(gains)])
        index, factor = self.columns.index[own], self.columns.factor[own]
        return coarse.as_columns(
            [gain * lag for gain in gains], bounds[: len(gains) + 1] - bounds[0], index, factor
        )


def _sample_columns(
    spread: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw at most `count` columns by their spread; return them and the inverse of their chances.

    The draw is systematic along the order of the hierarchy, so it covers the manifold evenly.
    """
    start = rng.random()
    if count >= len(spread):
        return np.arange(len(spread)), np.ones(len(spread))
    spread = spread + (_UNIFORM * spread.mean(dtype=np.float64) + 1e-30)
    chance = spread * (count / spread.sum())
    for _ in range(_CAPPING_ROUNDS):
        certain = chance >= 1
        if chance.max() <= _CAPPED:
            break
        chance = np.where(certain, 1, spread * ((count - certain.sum()) / spread[~certain].sum()))
    chance = np.minimum(chance, 1)
    index = np.flatnonzero(np.diff(np.floor(start + np.cumsum(chance)), prepend=0))[:count]
    return index, 1 / chance[index]


def _choose_columns(
    spreads: list[np.ndarray], scales: Scales, width: int, rng: np.random.Generator, *, same_cells: bool
) -> Columns:
    n_coarse = len(spreads) - scales.n_fine
    per_coarse = min(len(spreads[-1]), int(width * (1 - _FINE_SHARE)) // max(n_coarse, 1))
    per_fine = (width - per_coarse * n_coarse) // scales.n_fine
    fine, coarse = spreads[: scales.n_fine], spreads[scales.n_fine :]
    if same_cells:
        drawn = [
            _sample_columns(np.sum([own / (own.mean() + 1e-30) for own in fine], axis=0), per_fine, rng)
        ] * len(fine)
    else:
        drawn = [_sample_columns(spread, per_fine, rng) for spread in fine]
    drawn += [_sample_columns(spread, per_coarse, rng) for spread in coarse]
    return Columns(
        np.concatenate([index for index, _ in drawn]).astype(np.int32),
        np.concatenate([factor * weight for (_, factor), weight in zip(drawn, scales.weights, strict=True)]),
        np.cumsum([0, *(len(index) for index, _ in drawn)]),
    )


def _n_groups(n_cells: int) -> int:
    return int(np.interp(n_cells, list(_GROUPS), list(_GROUPS.values())))


def embedding_width(n_samples: int) -> int:
    """Return the most columns that the default embedding has: fewer for thousands of samples."""
    return int(np.clip(_MAX_ENTRIES // n_samples, _LEAST_WIDTH, MAX_WIDTH))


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
    scales, coarse = Scales(options.alpha, top, top), None
    if options.exact:
        columns = _every_column(scales, len(cells))
    else:
        pilot = run_pilot(operator, on_rows, hierarchy, scales, rng)
        scales, coarse, width = pilot.scales, pilot.coarse, embedding_width(n_samples) - n_extra
        columns = _choose_columns(pilot.spreads, scales, width, rng, same_cells=n_samples >= _MANY_SAMPLES)
    if islands:
        columns = replace(columns, bands=np.append(columns.bands, columns.bands[-1] + n_extra))
    centre = mean[order].astype(operator.walk.degree.dtype)
    probes = choose_probes(order[centre > 0])
    model = Model(
        options.anisotropy,
        options.exact,
        operator.packed,
        order,
        centre,
        scales,
        columns,
        coarse,
        *probes,
        islands,
    )
    return model, operator, operator.on_cells(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))
