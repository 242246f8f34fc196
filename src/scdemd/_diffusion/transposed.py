"""The fine scales of thousands of samples, by diffusing from the columns and not from the samples.

The walk is reversible. So the mass that a sample brings to a set of cells is the mean, over the sample's
own cells, of the density that spreads from that set. One diffusion then serves all samples and their
noise, and only the part of the graph around the set takes part.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._parallel import block_iter, ranges
from .fine import Fine
from .pairs import l1
from .shares import PROBE_DOUBLINGS

if TYPE_CHECKING:
    from distributed import Client

    from .model import Model
    from .operator import Diffusion

#: A region's surroundings hold all but this part of the mass that spreads from it.
_LOST = 1e-3
#: Batches that regions leave part empty make the work about this much more than its count of sources.
_WASTE = 1.4


def pays(model: Model, measures: sparse.csr_array, n_draws: int) -> bool:
    """Tell whether this way is the faster, even if mass should spread over the whole graph."""
    if model.coarse is None or model.scales.fine < PROBE_DOUBLINGS or measures.nnz > 2 * measures.shape[1]:
        return False
    cells = np.unique(model.columns.index[: model.columns.bands[model.scales.n_fine]])
    n_sources = len(cells) + len(model.coarse.groups) + len(model.probe_cells) / 2
    return measures.shape[0] * (1 + n_draws) >= _WASTE * n_sources


@dataclass(frozen=True)
class _Region:
    """The bounds of consecutive groups, the rows around them, and the columns and probes within them."""

    groups: np.ndarray
    around: np.ndarray
    cells: np.ndarray
    probes: np.ndarray
    draw: int


@dataclass(frozen=True)
class _Found:
    """A region's part, for the measures, then the centre, and then one draw of the noise."""

    #: Bands by measures by the region's cells: the change of mass there.
    change: np.ndarray
    #: Measures by bands: the norm that these columns would show if no two cells' changes cancelled.
    uncancelled: np.ndarray
    #: Cells by bands: the norm of the change of a unit mass on the cell.
    own_norms: np.ndarray
    #: Measures by the region's groups and by its probes.
    groups: np.ndarray
    probes: np.ndarray


def _factors(model: Model, band: int, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a band's columns that lie on the sorted `cells`, their places among those, and their factors."""
    columns = model.columns.of_band(band)
    columns = columns[np.isin(model.columns.index[columns], cells)]
    return columns, np.searchsorted(cells, model.columns.index[columns]), model.columns.factor[columns]


def _spread(
    shared: tuple[Diffusion, Model, sparse.csc_array, list[sparse.csr_array]], region: _Region
) -> _Found:
    whole, model, measures, draws = shared
    operator, fine = whole.within(region.around), model.scales.fine
    degree, n_rows = operator.walk.degree, len(region.around)
    near = [
        measures[:, region.around].tocsr(),
        *(draw[:, region.around] for draw in draws[region.draw :][:1]),
    ]
    both, first = (
        sparse.vstack(near, format="csr"),
        [near[0], *(draw[:, region.around] for draw in draws[:1])],
    )

    def sets(rows: np.ndarray, bounds: np.ndarray) -> sparse.csr_array:
        """Return the equilibrium mass on consecutive sets of `rows`."""
        rows = np.searchsorted(region.around, rows)
        return sparse.csr_array(
            (degree[rows].astype(float), rows, bounds - bounds[0]), (len(bounds) - 1, n_rows)
        )

    sources = sets(region.cells, np.arange(len(region.cells) + 1))
    change = np.empty((fine, both.shape[0], len(region.cells)), np.float32)
    uncancelled, own_norms = np.zeros((both.shape[0], fine)), np.empty((len(region.cells), fine))
    for part in ranges(len(region.cells), operator.batch_size):
        for at, band in enumerate(islice(operator.bands(sources[part]), fine)):
            change[at, :, part], absolute = band.integrals(both)
            _, places, factors = _factors(model, at, region.cells[part])
            uncancelled[:, at] += absolute[:, places] @ factors
            own_norms[part, at] = band.norms() / sources.data[part]

    groups = sets(np.arange(region.groups[0], region.groups[-1]), region.groups)
    rows, steps = whole.walk.position[model.probe_cells[region.probes]], model.probe_steps[region.probes]
    probes = np.empty((measures.shape[0], len(rows)), np.float32)
    for t in np.unique(steps):
        due = steps == t
        probes[:, due] = operator.integrals(sets(rows[due], np.arange(due.sum() + 1)), int(t), near[0])
    return _Found(
        change,
        uncancelled,
        own_norms,
        operator.integrals(groups, 2**fine, sparse.vstack(first, format="csr")),
        probes,
    )


def _regions(
    operator: Diffusion, model: Model, groups: np.ndarray, cells: np.ndarray, n_draws: int
) -> list[_Region]:
    """Cut the groups into as many regions as one batch holds, which then shows how far each spreads."""
    degree, lag = operator.walk.degree, 2**model.scales.fine
    cuts = np.unique(np.searchsorted(groups, np.linspace(0, len(degree), operator.batch_size + 1)))
    masses = sparse.csr_array((degree.astype(float), np.arange(len(degree)), groups[cuts]))
    [band] = islice(operator.bands(masses), model.scales.fine - 1, model.scales.fine)
    probe_rows = operator.walk.position[model.probe_cells]
    regions: list[_Region] = []
    for (first, last), mass in zip(pairwise(cuts), np.abs(band.mass_after(groups)), strict=True):
        is_near, rising = np.empty(len(mass), bool), np.argsort(mass / np.diff(groups))
        is_near[rising] = np.cumsum(mass[rising]) > _LOST * mass.sum()
        is_near[first:last] = True
        start, stop = groups[first], groups[last]
        probes = np.flatnonzero((probe_rows >= start) & (probe_rows < stop) & (model.probe_steps <= lag))
        around, own = (
            np.flatnonzero(np.repeat(is_near, np.diff(groups))),
            cells[(cells >= start) & (cells < stop)],
        )
        regions.append(_Region(groups[first : last + 1], around, own, probes, len(regions) % max(n_draws, 1)))
    return regions


def _estimate_norms(fine: Fine, bands: np.ndarray, uncancelled: np.ndarray, expected: np.ndarray) -> None:
    """Fill in each band's norm over all cells, which this way of diffusing never sees.

    The columns' own norm is unbiased, but swings with how many of a sample's cells happen to lie near
    them. The norm without cancellation swings alike around a known mean, so it is a control variate.
    """
    for at, (start, stop) in enumerate(pairwise(bands[: fine.norms.shape[1] + 1])):
        seen = l1(fine.columns[: len(expected)], np.zeros((1, stop), np.float32), start, stop)[:, 0]
        luck = uncancelled[:, at] - expected[:, at] * (
            uncancelled[:, at].sum() / (expected[:, at].sum() + 1e-30)
        )
        slope = np.clip(luck @ seen / (luck @ luck + 1e-30), 0, 1)
        fine.norms[: len(expected), at] = seen - slope * luck


def from_columns(
    operator: Diffusion,
    model: Model,
    measures: sparse.csr_array,
    draws: list[sparse.csr_array],
    places: np.ndarray,
    client: Client | None,
) -> tuple[Fine, Fine]:
    """Return what `from_samples` does, but with norms that are right to a few percent."""
    assert model.coarse is not None
    n, n_drawn, n_fine = measures.shape[0], draws[0].shape[0] if draws else 0, model.scales.n_fine
    signal, noise = Fine.zeros(model, n, probes=True), Fine.zeros(model, n_drawn, probes=False)
    cells = np.unique(model.columns.index[: model.columns.bands[n_fine]])
    regions = _regions(operator, model, model.coarse.groups, cells, len(draws))
    shared = (
        operator,
        model,
        sparse.vstack([measures, sparse.csr_array(model.centre[None])], format="csr").tocsc(),
        draws,
    )
    outputs = block_iter(
        _spread, shared, regions, client=client, progress="diffusion", max_threads=operator.max_threads
    )

    def store(
        found: np.ndarray, columns: np.ndarray, of_signal: np.ndarray, of_noise: np.ndarray | None
    ) -> None:
        # Columns come in a few runs, and slices are far faster than a second index.
        for first, last in pairwise([*np.flatnonzero(np.diff(columns, prepend=-2) != 1), len(columns)]):
            own, values = slice(columns[first], columns[last - 1] + 1), found[:, first:last]
            of_signal[places, own] = values[:n] - values[n]
            if of_noise is not None:
                of_noise[places[:n_drawn], own] = values[n + 1 :]

    uncancelled, own_norms = np.zeros((n + 1 + n_drawn, n_fine)), []
    for region, found in zip(regions, outputs, strict=True):
        for band, change in enumerate(found.change):
            columns, at, factors = _factors(model, band, region.cells)
            store(change[:, at] * factors.astype(np.float32), columns, signal.columns, noise.columns)
        store(found.groups, model.coarse.group_of[region.groups[:-1]], signal.groups, noise.groups)
        store(found.probes, region.probes, signal.probes, None)
        uncancelled += found.uncancelled
        own_norms.append(found.own_norms)

    # How much a cell's mass moves in each band mostly follows its chance to stay where it is.
    powers = np.vander(operator.walk.matrix.diagonal(), 3)
    per_power = np.linalg.lstsq(powers[cells], np.vstack(own_norms))[0]
    for fine, rows, own in (
        (signal, measures, uncancelled[:n]),
        (noise, draws[0] if draws else measures[:0], uncancelled[n + 1 :]),
    ):
        if len(own):
            order = np.argsort(places[: len(own)])
            _estimate_norms(
                fine, model.columns.bands, own[order], (abs(rows.copy()) @ powers @ per_power)[order]
            )
    return signal, noise
