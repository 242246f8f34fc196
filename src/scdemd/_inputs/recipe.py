"""A reference's recipe: all that it takes to bring new cells into its coordinates."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .coordinates import dense, is_pca
from .recipe_counts import (
    Matrix,
    Scaling,
    common_total,
    expression,
    find_limit,
    nonzeros,
    to_array,
    total_behind,
)
from .recipe_matrix import (
    N_CELLS,
    Preparation,
    choose_cells,
    read_rows,
    scale_columns,
    tell_preparation,
)

if TYPE_CHECKING:
    from collections.abc import Iterator

    from anndata import AnnData
    from scipy import sparse

    from .samples import Samples

#: How far X times the loadings may miss the PCA. A randomized solver misses by a few percent.
_MISFIT = 0.12
#: A thorough look takes so many cells, from which a gene's mean and spread can be estimated.
_THOROUGH_CELLS = 4096
#: The most values that a quick look may have to compute or load in order to get at a row.
_CHEAP_VALUES = 2**28
#: Seurat's `scale.max`, and the `max_value` of scanpy's tutorials.
_USUAL_LIMIT = 10
#: Of data that are not counts, so many cells are kept. They show only which features are never zero.
_FEW_CELLS = 32
#: In a few hundred cells, the typical z-scored feature has a mean and a spread this near 0 and 1.
_CENTRED, _UNIT_SPREAD = 0.25, 0.1


class NoRecipeError(ValueError):
    """The way from features to a reference's coordinates cannot be told."""


@dataclass(frozen=True)
class Representation:
    """Coordinates: the first `n_pcs` columns of `obsm[key]`, or of `X` or its `markers`."""

    key: str
    n_pcs: int | None = None
    markers: np.ndarray | None = None


@dataclass(frozen=True)
class Examples:
    """Some of the reference's cells, unscaled and without a logarithm, against which new ones are judged."""

    values: sparse.csr_array
    #: What one count is worth in each cell.
    units: np.ndarray
    samples: np.ndarray


@dataclass(frozen=True)
class Normalization:
    """Each cell's counts were brought to `total`, over the reference's `genes` or over more."""

    #: None if it cannot be told.
    total: float | None
    genes: np.ndarray
    #: Each gene's mean share of the total; None if genes were dropped after the normalisation.
    shares: np.ndarray | None


@dataclass(frozen=True)
class Recipe:
    """Coordinates are `origin + (x - centre) @ loadings`, where `x` is the `features`, prepared."""

    features: np.ndarray
    #: The layer that held them, if not X.
    layer: str | None
    preparation: Preparation
    normalization: Normalization | None
    #: Whether `x` has unit variance by a scaling that could not be undone.
    standardized: bool
    centre: np.ndarray
    #: None where the features themselves are the coordinates.
    loadings: np.ndarray | None
    origin: np.ndarray
    examples: Examples


@dataclass(frozen=True)
class _Pca:
    """The loadings of `obsm[key]`, and some cells' coordinates."""

    key: str
    loadings: np.ndarray
    scores: np.ndarray

    def misfit(self, x: Matrix) -> float:
        """Return how far these cells' features miss their coordinates, but for the centring."""
        errors = x @ self.loadings - self.scores
        return float(errors.std(axis=0).sum() / (self.scores.std(axis=0).sum() + 1e-30))


def _find_loadings(adata: AnnData, key: str) -> np.ndarray | None:
    """Return the loadings, features by components, that belong to `obsm[key]`."""
    names = [
        key,
        key.removeprefix("X_"),
        *(name for name in ("PCs", *adata.varm) if is_pca(key) and is_pca(name)),
    ]
    name = next((name for name in names if name in adata.varm), None)
    return None if name is None else np.nan_to_num(dense(adata.varm[name], f"varm[{name!r}]"))


def named_loadings(adata: AnnData, key: str) -> pd.DataFrame | None:
    """Return those loadings under their features' names."""
    loadings = _find_loadings(adata, key)
    return None if loadings is None else pd.DataFrame(loadings, adata.var_names)


def _pca_layer(adata: AnnData, key: str) -> str | None:
    """Return the layer that the PCA at `key` was computed from, if it was not X."""
    about = adata.uns.get("pca" if key == "X_pca" else key)
    layer = about.get("params", {}).get("layer") if isinstance(about, Mapping) else None
    return None if layer is None else str(np.asarray(layer))


def expression_matrix(adata: AnnData, layer: str | None) -> Any:
    """Return this layer if the AnnData has it, else X."""
    return adata.layers[layer] if layer is not None and layer in adata.layers else adata.X


def _is_slow_by_row(matrix: Any) -> bool:
    on_disk_by_column = hasattr(matrix, "to_memory") and matrix.format == "csc"
    return math.prod(matrix.shape if on_disk_by_column else getattr(matrix, "chunksize", ())) > _CHEAP_VALUES


def _later_scalings(adata: AnnData, x: np.ndarray, *, thorough: bool) -> Iterator[Scaling]:
    """Yield scalings that the PCA may have seen and X no longer has, as in a file from Seurat."""
    moments = [(mean, std) for mean, std, _ in scale_columns(adata)]
    if thorough:
        moments.append((x.mean(axis=0), np.where(x.any(axis=0), x.std(axis=0, ddof=1), 1)))
    for mean, std in moments:
        yield from (Scaling.of(mean, std, limit) for limit in (_USUAL_LIMIT, np.inf))


def _is_centred(x: np.ndarray) -> bool:
    """Tell whether most features have a mean near 0, against their spread."""
    return bool(x.min() < 0 and np.median(np.abs(x.mean(axis=0))) < _CENTRED * np.median(x.std(axis=0)))


def _was_standardized(x: np.ndarray, unscaled: np.ndarray) -> bool:
    """Tell whether `x` holds z-scores of values that are lost, so that undoing leaves it centred."""
    return _is_centred(x) and _is_centred(unscaled) and abs(np.median(x.std(axis=0)) - 1) < _UNIT_SPREAD


def _tell_normalization(genes: np.ndarray, values: sparse.csr_array, units: np.ndarray) -> Normalization:
    sums = values.sum(axis=1)
    if total := common_total(sums):
        return Normalization(total, genes, (values.sum(axis=0) / sums.sum()).astype(np.float32))
    return Normalization(total_behind(units, sums), genes, None)


def _find_matrix(adata: AnnData, key: str, *, thorough: bool) -> tuple[Any, np.ndarray | None]:
    """Return the matrix from which the coordinates at `key` were computed, and the loadings."""
    matrix = expression_matrix(adata, _pca_layer(adata, key))
    loadings = None if key == "X" else _find_loadings(adata, key)
    if key != "X" and (loadings is None or loadings.shape[1] < adata.obsm[key].shape[1]):
        raise NoRecipeError(
            f"The reference was compared in obsm[{key!r}], and has no loadings (varm['PCs']) that lead from "
            "genes to it. Compute the reference with sc.pp.pca."
        )
    if matrix is None or (not thorough and _is_slow_by_row(matrix)):
        raise NoRecipeError(
            "The reference has no X, and none was read when scdemd.tl.diffusion_emd ran. It tells how new "
            "cells must be prepared: give the reference its X back."
        )
    return matrix, loadings


def _fit_pca(
    adata: AnnData, x: Matrix, scaling: Scaling, pca: _Pca, *, thorough: bool
) -> tuple[Matrix, Scaling]:
    """Return these rows as the PCA saw them, and their scaling; refuse if they miss its coordinates."""
    if pca.misfit(x) <= _MISFIT:
        return x, scaling
    if scaling.changes_nothing:
        unscaled = to_array(x)
        later = _later_scalings(adata, unscaled, thorough=thorough)
        scaling = min(later, key=lambda each: pca.misfit(each.apply(unscaled)), default=scaling)
        x = scaling.apply(unscaled)
    if not pca.misfit(x) <= _MISFIT:
        raise NoRecipeError(
            f"The reference's X and loadings do not give its obsm[{pca.key!r}]: X or the genes have changed "
            "since sc.pp.pca. Restore them, or run sc.pp.pca and scdemd.tl.diffusion_emd again."
        )
    return x, scaling


def tell_recipe(adata: AnnData, samples: Samples, space: Representation, *, thorough: bool) -> Recipe:
    """Return the way from features to these coordinates, from a few hundred cells unless `thorough`."""
    matrix, loadings = _find_matrix(adata, space.key, thorough=thorough)
    rows, owners = choose_cells(matrix, samples, _THOROUGH_CELLS if thorough else N_CELLS)
    x, few = read_rows(matrix, rows, "reference.X"), slice(None, None, -(-len(rows) // N_CELLS))
    preparation = tell_preparation(adata, x[few])
    form, scaling, unscaled = preparation.form, preparation.scaling, preparation.unscaled(x[few])

    if loadings is None:
        used = (
            np.arange(adata.n_vars) if space.markers is None else adata.var_names.get_indexer(space.markers)
        )
        used = used[: space.n_pcs]
        centre = origin = np.zeros(len(used))
    else:
        scores = adata.obsm[space.key]
        scores = dense(getattr(scores, "iloc", scores)[rows], space.key)[:, : space.n_pcs]
        loadings = loadings[:, : scores.shape[1]].astype(np.float32)
        x, scaling = _fit_pca(adata, x, scaling, _Pca(space.key, loadings, scores), thorough=thorough)
        used = np.flatnonzero(loadings.any(axis=1))
        # scanpy does not store the centring. Any cells give it.
        centre, origin = x.mean(axis=0, dtype=float)[used], scores.mean(axis=0, dtype=float)

    genes, normalization, standardized = np.asarray(adata.var_names, object), None, False
    if form is None:
        few_cells = slice(None, None, -(-unscaled.shape[0] // _FEW_CELLS))
        values = nonzeros(unscaled[few_cells])
        examples = Examples(values[:, used], np.ones(values.shape[0]), owners[few][few_cells])
        standardized = x.min() < 0 and _was_standardized(to_array(x[few]), to_array(unscaled))
        if standardized:
            scaling = Scaling.of(np.zeros(adata.n_vars), np.ones(adata.n_vars), find_limit(x))
    else:
        values, units = expression(nonzeros(unscaled), form, preparation.scaling)
        examples = Examples(values[:, used], units, owners[few])
        if form.normalized:
            normalization = _tell_normalization(genes, values, units)
    return Recipe(
        features=genes[used],
        layer=_pca_layer(adata, space.key),
        preparation=Preparation(form, scaling[used], preparation.scaled_cells),
        normalization=normalization,
        standardized=bool(standardized),
        centre=centre,
        loadings=None if loadings is None else loadings[used],
        origin=origin,
        examples=examples,
    )
