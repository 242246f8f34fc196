"""The fine scales, which run on the cells: each sample diffuses, and the model's columns are kept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._parallel import block_iter, ranges
from .shares import PROBE_DOUBLINGS

if TYPE_CHECKING:
    from distributed import Client
    from scipy import sparse

    from .model import Model
    from .operator import Band, Diffusion


@dataclass(frozen=True)
class Fine:
    """What the diffusion on the cells leaves of each measure, as rows."""

    #: The embedding, of which only the fine bands are filled in.
    columns: np.ndarray
    #: Each fine band's weighted L1 norm over all cells.
    norms: np.ndarray
    #: The mass per group at the last fine scale.
    groups: np.ndarray
    #: The mass at the probes, of which only those are filled in that the fine scales reach.
    probes: np.ndarray

    @classmethod
    def zeros(cls, model: Model, n: int, *, probes: bool, n_columns: int | None = None) -> Fine:
        """Return room for `n` measures."""
        n_groups = 0 if model.coarse is None else len(model.coarse.groups) - 1
        widths = model.scales.n_fine, n_groups, len(model.probe_cells) * probes
        n_columns = model.columns.bands[-1] if n_columns is None else n_columns
        return cls(*(np.zeros((n, width), np.float32) for width in (n_columns, *widths)))


@dataclass(frozen=True)
class _Batch:
    """Measures that diffuse together: samples if `draw` is None, and else that draw of their noise."""

    measures: sparse.csr_array
    draw: int | None
    #: The columns of the fine bands that are this batch's to fill.
    columns: slice


def _diffuse(shared: tuple[Diffusion, Model], batch: _Batch) -> Fine:
    operator, model = shared
    columns, scales, is_signal = model.columns, model.scales, batch.draw is None
    index, factor = columns.index[batch.columns], columns.factor[batch.columns]
    bounds = np.searchsorted(np.arange(columns.bands[scales.n_fine])[batch.columns], columns.bands)
    out = Fine.zeros(model, batch.measures.shape[0], probes=is_signal, n_columns=len(index))
    probe_rows = operator.walk.position[model.probe_cells]
    for_probes = int(np.log2(model.probe_steps.max())) if model.coarse is None else PROBE_DOUBLINGS
    last = max(scales.fine, for_probes * is_signal)

    def keep(at: int, band: Band) -> None:
        own = slice(*bounds[at : at + 2])
        out.columns[:, own] = band.change(index[own], factor[own])
        out.norms[:, at] = band.norms() * scales.weights[at]

    bands = operator.bands(batch.measures, centre=model.centre if is_signal else None)
    for level, band in zip(range(1, last + 1), bands, strict=False):
        if is_signal:
            due = model.probe_steps == 2**level
            out.probes[:, due] = band.mass(probe_rows[due])
        if level <= scales.fine:
            keep(level - 1, band)
        if level == scales.fine and model.coarse is None:
            keep(level, band.remainder())
        elif level == scales.fine and model.coarse is not None and not batch.draw:
            out.groups[:] = band.mass_after(model.coarse.groups)
    return out


def from_samples(
    operator: Diffusion,
    model: Model,
    measures: sparse.csr_array,
    draws: list[sparse.csr_array],
    places: np.ndarray,
    client: Client | None,
) -> tuple[Fine, Fine]:
    """Return the fine scales of `measures` less the centre, and of their noise, in the rows `places`.

    The `draws` take turns over the columns, and the first gives the mass per group.
    """
    signal = Fine.zeros(model, measures.shape[0], probes=True)
    noise = Fine.zeros(model, draws[0].shape[0] if draws else 0, probes=False)
    parts, batches, width = [], [], model.columns.bands[model.scales.n_fine]
    for draw, rows in [(None, measures), *enumerate(draws)]:
        for part in ranges(rows.shape[0], operator.batch_size):
            parts.append(places[part])
            batches.append(_Batch(rows[part], draw, slice(draw, width, 1 if draw is None else len(draws))))
    outputs = block_iter(
        _diffuse,
        (operator, model),
        batches,
        client=client,
        progress="diffusion",
        max_threads=operator.max_threads,
    )
    for rows, batch, found in zip(parts, batches, outputs, strict=True):
        total = signal if batch.draw is None else noise
        for row, values in zip(rows, found.columns, strict=True):
            total.columns[row, batch.columns] = values
        total.norms[rows] += found.norms / batch.columns.step
        total.groups[rows] += found.groups
        total.probes[rows] = found.probes
    return signal, noise
