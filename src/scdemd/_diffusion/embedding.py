"""Embed samples: the fine scales on the cells, the coarse ones on groups, and the shares from both."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._parallel import compiled, over_rows, ranges, thread_map
from . import transposed
from .fine import Fine, from_samples
from .measures import canonical_order, mass_per_group, noise_draw
from .shares import PROBE_DOUBLINGS, Probes, as_shares, pooled_measure

if TYPE_CHECKING:
    from distributed import Client

    from .coarse import Coarse
    from .model import Model
    from .operator import Diffusion
    from .pairs import TypicalPair

#: Samples whose coarse bands are computed at once.
_CHUNK = 512
#: Of the noise on the cells.
_MAX_DRAWS = 8
#: The origin is the median of this many samples.
_TYPICAL = 24
#: A band whose columns overstate its norm shrinks no further, so that it keeps its sign.
_LEAST_STRETCH = 0.2
#: From about this many cells, one draw ranks the distances as eight do, at a Spearman of 0.999.
_STEADY_SIZE = 128
#: Cells times samples times draws that cost next to nothing.
_NOISE_BUDGET = 8_000_000


@dataclass(frozen=True)
class Embedding:
    """Samples by columns. Neighbouring columns of `noise` are different draws of the sampling noise."""

    signal: np.ndarray
    noise: np.ndarray | None
    #: What was subtracted from every row of `signal`: a typical sample.
    origin: np.ndarray
    #: Samples by probes.
    shares: np.ndarray | None = None
    probes: Probes | None = None
    typical: TypicalPair | None = None

    def noise_floor(self) -> np.ndarray | None:
        """Return the distance by which noise displaces each sample; NaN where it is too small to tell."""
        if self.noise is None:
            return None
        norms = np.array([np.abs(row).sum() for row in self.noise], float)
        return np.where(norms > 1e-10, norms, np.nan)


def _add_coarse(operator: Diffusion, model: Model, coarse: Coarse, signal: Fine, noise: Fine) -> None:
    """Fill in the coarse bands and the widest probes, from the mass per group."""
    columns, lag, degree = model.columns, 2**model.scales.fine, operator.walk.degree
    tasks = []
    for band, gains in enumerate(model.scales.coarse_gains(coarse), model.scales.n_fine):
        own = slice(*columns.bands[band : band + 2])
        tasks += [
            (fine.groups, gains, columns.index[own], columns.factor[own], fine.columns[:, own])
            for fine in (signal, noise)
        ]
    for t in np.unique(model.probe_steps[model.probe_steps > max(lag, 2**PROBE_DOUBLINGS)]):
        own = slice(*np.searchsorted(model.probe_steps, [t, t + 1]))
        rows = operator.walk.position[model.probe_cells[own]]
        groups = coarse.group_of[rows]
        # Within its group, mass lies as in equilibrium.
        factor = degree[rows] / np.add.reduceat(degree, coarse.groups[:-1])[groups]
        tasks.append((signal.groups, coarse.power(t // lag - 1), groups, factor, signal.probes[:, own]))

    def fill(task: tuple[np.ndarray, ...]) -> None:
        mass, gains, groups, factor, out = task
        for part in ranges(len(mass), _CHUNK):
            out[part] = coarse.response(mass[part], gains).take(groups, axis=1) * factor.astype(np.float32)

    thread_map(fill, tasks)


@compiled
def _restore_norms(
    start: int, stop: int, rows: np.ndarray, origin: np.ndarray, norms: np.ndarray, bands: np.ndarray
) -> None:
    """Subtract `origin`, and stretch each fine band by what its columns lack of its true norm.

    How many of a sample's own cells are among the columns is chance, and the largest part of the error
    of sampling columns. Measured from a median, those cells are nearly all that a row holds.
    """
    for row in range(start, stop):
        for band in range(norms.shape[1]):
            values, typical = rows[row, bands[band] : bands[band + 1]], origin[bands[band] : bands[band + 1]]
            before = after = 0.0
            for at in range(len(values)):
                before += abs(values[at])
                values[at] -= typical[at]
                after += abs(values[at])
            values *= np.float32(max(1 + (norms[row, band] - before) / (after + 1e-20), _LEAST_STRETCH))
        rows[row, bands[norms.shape[1]] :] -= origin[bands[norms.shape[1]] :]


def noise_draws(sizes: np.ndarray) -> int:
    """Return how many noise draws run on the cells: more for small samples, and wherever they are cheap."""
    needed, free = (
        round(np.sqrt(_STEADY_SIZE / np.median(sizes))),
        _NOISE_BUDGET // (sizes.sum() * len(sizes)),
    )
    return int(np.clip(max(needed, free), 1, _MAX_DRAWS))


def embed(
    operator: Diffusion,
    model: Model,
    measures: sparse.csr_array,
    *,
    n_draws: int,
    rng: np.random.Generator,
    origin: np.ndarray | None = None,
    client: Client | None = None,
) -> Embedding:
    """Embed `measures` (samples by cells) and draws of their noise, around a given or a new origin."""
    order, n, coarse, bands = canonical_order(measures), measures.shape[0], model.coarse, model.columns.bands
    measures = operator.on_rows(measures[order])
    draws = thread_map(lambda generator: noise_draw(measures, generator), rng.spawn(n_draws))
    # Two more rows give the shares: the pooled cells, and no mass at all, which shows the centre's.
    extra = pooled_measure(model.centre > 0), sparse.csr_array((1, measures.shape[1]))
    rows, places = sparse.vstack([measures, *extra], format="csr"), np.append(order, [n, n + 1])
    diffuse = transposed.from_columns if transposed.pays(model, measures, n_draws) else from_samples
    signal, noise = diffuse(operator, model, rows, draws, places, client)
    if coarse is not None:
        if draws:
            # Of the draw on the cells, only what its sums per group do not explain is kept.
            noise.groups[order] -= coarse.after_first_lag(draws[0])
        _add_coarse(operator, model, coarse, signal, noise)
        if draws:
            out = noise.columns[:, bands[model.scales.n_fine] :]
            model.coarse_columns(coarse).add_noise(measures, out, order, rng)
    if islands := model.islands:
        mass = mass_per_group(measures, islands.of_rows, len(islands.columns))
        signal.columns[order, bands[-2] :] = mass @ islands.columns
        if draws:
            islands.group_columns.add_noise(measures, noise.columns[:, bands[-2] :], order, rng)

    if origin is None:
        typical, parts = order[:: n // _TYPICAL + 1], ranges(signal.columns.shape[1], 4096)
        origin = np.concatenate(
            thread_map(lambda part: np.median(signal.columns[typical, part], axis=0), parts)
        )
    for fine, offset in ((signal, origin), (noise, np.zeros_like(origin))):
        over_rows(_restore_norms, len(fine.norms), fine.columns, offset, fine.norms, bands, size=64)
    mass = signal.probes
    mass -= mass[-1].copy()
    probes = Probes(model.probe_cells, model.probe_steps, mass[n].copy())
    shares = as_shares(mass[:n], probes.pooled)
    return Embedding(signal.columns[:n], noise.columns if draws else None, origin, shares, probes)
