"""What was done to an AnnData's expression matrix, from some of its cells and scanpy's notes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .coordinates import MAX_FEATURES_WITHOUT_PCA, in_memory
from .recipe_counts import (
    Form,
    Matrix,
    Scaling,
    find_limit,
    looks_logged,
    recover_scaling,
    tell_form,
    to_array,
)

if TYPE_CHECKING:
    from anndata import AnnData

    from .samples import Samples

#: So many cells stand for all. They come from at most so many samples, so that each shows its depth.
N_CELLS, _N_SAMPLES = 256, 16
#: A lazy matrix is computed a chunk at a time, so its cells come from this many chunks.
_N_CHUNKS = 2


@dataclass(frozen=True)
class Preparation:
    """The steps from counts to a matrix."""

    #: None for what does not come from counts, such as markers.
    form: Form | None
    scaling: Scaling
    #: With `sc.pp.scale(mask_obs=)`: the column of `obs`, or "" for an array. Other cells stayed unscaled.
    scaled_cells: str | None = None

    def is_scaled(self, x: Matrix) -> np.ndarray:
        """Tell for each row whether it was scaled: by its likelihood under Gaussians, before and after."""
        if self.scaled_cells is None:
            return np.ones(x.shape[0], bool)
        x, shift, spread = to_array(x), self.scaling.shift, self.scaling.spread
        return np.square(x).sum(axis=1) < (np.square((x - shift) / spread) + 2 * np.log(spread)).sum(axis=1)

    def unscaled(self, x: Matrix) -> Matrix:
        """Return rows as they were before the scaling."""
        if self.scaled_cells is None:
            return self.scaling.undo(x)
        return np.where(self.is_scaled(x)[:, None], self.scaling.undo(x), to_array(x))


def choose_cells(matrix: Any, samples: Samples, count: int = N_CELLS) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending rows of cells that stand for all, and the sample of each."""
    measures = (samples.unmasked or samples).measures
    cells, owners = measures.indices, np.repeat(np.arange(measures.shape[0]), np.diff(measures.indptr))
    if hasattr(matrix, "numblocks"):
        chunks = np.searchsorted(np.cumsum(matrix.chunks[0]), cells, side="right")
        filled = np.flatnonzero(np.bincount(chunks))
        cheap = np.isin(chunks, filled[_evenly(len(filled), _N_CHUNKS)])
        cells, owners = cells[cheap], owners[cheap]
    sizes = np.bincount(owners)
    # Evenly over the cells, so that larger samples are likelier to be taken.
    taken = np.unique(owners[_evenly(len(owners), _N_SAMPLES * count // N_CELLS)])
    if np.count_nonzero(sizes) <= _N_SAMPLES or sizes[taken].sum() < count:
        taken = np.flatnonzero(sizes)[:count]
    starts, each = np.cumsum(sizes) - sizes, count // len(taken)
    chosen = np.concatenate([starts[at] + _evenly(int(sizes[at]), each) for at in taken])
    rows, first = np.unique(cells[chosen], return_index=True)
    return rows, owners[chosen][first]


def _evenly(n: int, count: int) -> np.ndarray:
    return np.unique(((np.arange(count) + 0.5) * n / count).astype(int))


def read_rows(matrix: Any, rows: np.ndarray | slice, where: str) -> Matrix:
    """Return some rows in float32. What is not finite, as an outer join leaves it, counts as 0."""
    x = in_memory(matrix[rows], where).astype(np.float32, copy=False)
    if np.isfinite(x if isinstance(x, np.ndarray) else x.data).all():
        return x
    return np.nan_to_num(to_array(x), posinf=0, neginf=0)


def scale_columns(adata: AnnData) -> list[tuple[np.ndarray, np.ndarray, str | None]]:
    """Return each mean and standard deviation that `sc.pp.scale` left in `var`, with its mask's name."""
    found = []
    for name in map(str, adata.var.columns):
        suffix = name.removeprefix("mean")
        if suffix != name and f"std{suffix}" in adata.var.columns and suffix[:4] in ("", " of ", " wit"):
            mean, std = (np.asarray(adata.var[each + suffix], float) for each in ("mean", "std"))
            mask = suffix.removeprefix(" of ").removeprefix(" with mask") if suffix else None
            found.append((np.nan_to_num(mean), np.where(std > 0, std, 1), mask))
    return found


def _candidates(adata: AnnData, x: Matrix) -> list[Preparation]:
    """Return the scalings that `x` may have had, the likeliest first. The columns outlive a replaced X."""
    found, none = [], Preparation(None, Scaling.none(x.shape[1]))
    for mean, std, mask in scale_columns(adata):
        for shift in (mean, 0 * mean):
            scaled = Preparation(None, Scaling.of(shift, std), mask).is_scaled(x)
            if not scaled.any():
                continue
            misfit = np.abs(x[scaled].mean(axis=0) - (mean - shift) / std).mean()
            found.append((misfit, Preparation(None, Scaling.of(shift, std, find_limit(x[scaled])), mask)))
        found.append((np.abs(x.mean(axis=0) - mean).mean() if mask is None else np.inf, none))
    return [each for _, each in sorted(found, key=lambda pair: pair[0])] or [none]


def _scaled_again(inner: Scaling, outer: Scaling) -> Scaling:
    """Return `inner` followed by `outer`."""
    low, high = (inner.shift + inner.spread * bound for bound in (outer.low, outer.high))
    shift, spread = inner.shift + inner.spread * outer.shift, inner.spread * outer.spread
    return Scaling(shift, spread, np.fmax(low, inner.low), np.fmin(high, inner.high))


def tell_preparation(adata: AnnData, x: Matrix) -> Preparation:
    """Return the steps that led to `x`, which is some rows of one of the AnnData's matrices."""
    candidates = _candidates(adata, x)
    for each in candidates:
        if form := tell_form(x[each.is_scaled(x)], each.scaling):
            return Preparation(form, each.scaling, each.scaled_cells)
    likeliest = candidates[0]
    if x.shape[1] <= MAX_FEATURES_WITHOUT_PCA:
        return likeliest
    x = x[likeliest.is_scaled(x)]
    values = likeliest.scaling.undo(x)
    # Scaled by another program, or twice, so that the columns describe only the second time.
    if inner := recover_scaling(to_array(values), find_limit(values)):
        scaling = _scaled_again(inner, likeliest.scaling)
        if (form := tell_form(x, scaling)) and form.whole and form.normalized:
            return Preparation(form, scaling, likeliest.scaled_cells)
    if "log1p" in adata.uns and values.min() >= 0 and looks_logged(values):
        base = adata.uns["log1p"].get("base")
        form = Form(
            float(np.log(np.asarray(base))) if base is not None else 1.0, normalized=True, whole=False
        )
        return Preparation(form, likeliest.scaling, likeliest.scaled_cells)
    return likeliest
