"""Stream samples through the diffusion, a block at a time, and keep the model's columns."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from .._parallel import block_iter, kernel, over_rows, ranges, thread_map
from .coarse import Coarse, Masses
from .measures import canonical_order, noise_draw, noise_sums

if TYPE_CHECKING:
    from distributed import Client

    from .model import Model
    from .operator import Diffusion

#: Draws of the noise: at least so many on the groups, in all and per draw on the cells.
_COARSE_DRAWS, _PER_DRAW = 64, 16
_MAX_DRAWS = 8
_TYPICAL = 24
#: From about this many cells, one draw tells a sample's noise well enough.
_STEADY_SIZE = 2500
#: Cells times samples times draws that cost next to nothing.
_NOISE_BUDGET = 4_000_000


@dataclass(frozen=True)
class Embedding:
    """Samples by columns. Neighbouring columns of `noise` are different draws of the sampling noise."""

    signal: np.ndarray
    noise: np.ndarray | None
    #: What was subtracted from every row of `signal`: a typical sample.
    origin: np.ndarray

    def noise_floor(self) -> np.ndarray | None:
        """Return the distance by which noise displaces each sample; NaN where it is too small to tell."""
        if self.noise is None:
            return None
        norms = np.array([np.abs(row).sum() for row in self.noise], float)
        return np.where(norms > 1e-10, norms, np.nan)


@dataclass(frozen=True)
class _Block:
    """One pass of a batch of samples: their signal if `rng` is None, else one of `n_draws` noise draws."""

    samples: np.ndarray
    measures: sparse.csr_array
    rng: np.random.Generator | None = None
    draw: int = 0
    n_draws: int = 1


def _coarse_draws(coarse: Coarse, block: _Block, drawn: sparse.csr_array, mass: np.ndarray) -> Masses:
    """Return more noise draws at the start of the coarse scales, from one that ran on the cells.

    Each swaps the part of that draw which its sums per group explain for the sums of fresh signs.
    """
    assert block.rng is not None
    lanes = np.repeat(np.arange(drawn.shape[0]), np.diff(drawn.indptr))
    bins = lanes * mass.shape[1] + coarse.group_of[drawn.indices]
    count = max(_COARSE_DRAWS // block.n_draws, _PER_DRAW)
    sums = noise_sums(block.measures, bins, (mass.size, count), block.rng).T
    sums[0] = np.bincount(bins, drawn.data, mass.size)
    start, change = coarse.expand(mass), coarse.expand((sums - sums[0]).reshape(-1, *mass.shape))
    return Masses(
        start.isolated + change.isolated, start.spectrum + change.spectrum * coarse.values.astype(mass.dtype)
    )


def _embed_block(shared: tuple[Diffusion, Model], block: _Block) -> tuple[np.ndarray, np.ndarray]:
    """Return the block's rows at every `n_draws`-th column from `draw`, and the fine bands' deficits."""
    operator, model = shared
    columns, scales, coarse, size = model.columns, model.scales, model.coarse, len(block.samples)
    out = np.empty((size, columns.bands[-1]), np.float32)
    deficits = np.empty((size, scales.n_fine))

    def own_columns(band: int) -> np.ndarray:
        positions = columns.of_band(band)
        return positions[positions % block.n_draws == block.draw]

    measures = block.measures if block.rng is None else noise_draw(block.measures, block.rng)
    bands = operator.bands(measures, scales.top, centre=model.centre if block.rng is None else None)
    for band, pair in enumerate(islice(bands, scales.n_fine)):
        at = own_columns(band)
        values = pair.change(columns.index[at]) * columns.factor[at]
        true = pair.norms() * scales.weights[band] / block.n_draws
        out[:, at], deficits[:, band] = values, true - np.abs(values).sum(axis=1)

    if coarse is not None:
        mass = pair.mass_after(coarse.groups)
        draws = (
            coarse.expand(mass[None]) if block.rng is None else _coarse_draws(coarse, block, measures, mass)
        )
        n_turns = len(draws.spectrum)
        for band, gains in enumerate(scales.coarse_gains(coarse), scales.n_fine):
            # The draws take turns over the columns.
            at = own_columns(band)
            groups = np.resize(columns.index[at], (-(-len(at) // n_turns), n_turns)).T
            values = coarse.response(draws, gains, groups).transpose(1, 2, 0).reshape(size, -1)
            out[:, at] = values[:, : len(at)] * columns.factor[at]
    return out[:, block.draw :: block.n_draws], deficits


@kernel
def _restore_norms(
    start: int, stop: int, rows: np.ndarray, origin: np.ndarray, deficits: np.ndarray, bands: np.ndarray
) -> None:
    """Subtract `origin`, and stretch each fine band by its deficit.

    How many of a sample's own cells are among the columns is chance, and the largest part of the error
    of sampling columns. Measured from a median, those cells are nearly all that a row holds.
    """
    for row in range(start, stop):
        rows[row] -= origin
        for band in range(deficits.shape[1]):
            values = rows[row, bands[band] : bands[band + 1]]
            values *= np.float32(max(1 + deficits[row, band] / (np.abs(values).sum() + 1e-20), 0.2))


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
    order, blocks = canonical_order(measures), []
    for part in ranges(len(order), operator.batch_size):
        samples, own = order[part], operator.on_rows(measures[order[part]])
        blocks += [_Block(samples, own, child, at, n_draws) for at, child in enumerate(rng.spawn(n_draws))]
        blocks.append(_Block(samples, own))
    shape = (len(order), model.columns.bands[-1])
    rows_of = [np.empty(shape, np.float32) for _ in range(1 + bool(n_draws))]
    deficits_of = np.zeros((2, len(order), model.scales.n_fine))
    outputs = block_iter(
        _embed_block,
        (operator, model),
        blocks,
        client=client,
        progress="diffusion",
        max_threads=operator.max_threads,
    )
    for block, (values, deficits) in zip(blocks, outputs, strict=True):
        is_noise = int(block.rng is not None)
        rows_of[is_noise][block.samples, block.draw :: block.n_draws] = values
        deficits_of[is_noise, block.samples] += deficits
    if origin is None:
        typical = order[:: len(order) // _TYPICAL + 1]
        parts = ranges(shape[1], 4096)
        origin = np.concatenate(thread_map(lambda part: np.median(rows_of[0][typical, part], axis=0), parts))
    for rows, offset, deficits in zip(rows_of, (origin, np.zeros_like(origin)), deficits_of, strict=False):
        over_rows(_restore_norms, len(rows), rows, offset, deficits, model.columns.bands, size=64)
    return Embedding(rows_of[0], rows_of[1] if n_draws else None, origin)
