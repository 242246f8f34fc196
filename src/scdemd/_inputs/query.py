"""New cells in the coordinates of a reference, by its recipe."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from .columns import read_column
from .coordinates import MAX_FEATURES_WITHOUT_PCA
from .messages import warn
from .query_counts import read_counts, size_factors
from .query_depth import Clusters, Depth
from .query_matrix import SHARED_SPACE, check_zeros, match_query
from .recipe_counts import ZERO, Form, Matrix, Scaling, per_entry, to_array, with_data

if TYPE_CHECKING:
    from anndata import AnnData

    from .query_matrix import QueryMatrix
    from .recipe import Recipe
    from .samples import Samples

#: Least squares leaves out directions in which the features that are present keep less than this.
_WEAK_DIRECTION = 0.1
#: A feature that this share of the reference's cells have is expected in any sample.
_ALWAYS = 0.9
#: A query whose typical feature lies so many standard deviations from 0 was not z-scored.
_OFF_CENTRE = 1.0


@dataclass(frozen=True)
class NewCells:
    """A query's coordinates, and for counts each sample's depth over the reference's."""

    coordinates: np.ndarray
    depths: pd.Series | None = None


@dataclass(frozen=True)
class _Map:
    """The recipe from the scaling on, for the features that a query has."""

    scaling: Scaling
    loadings: np.ndarray | sparse.csr_array
    offset: np.ndarray

    @classmethod
    def of(cls, recipe: Recipe, present: np.ndarray) -> _Map:
        scaling, centre = recipe.preparation.scaling[present], recipe.centre[present]
        if recipe.loadings is None:
            # A marker that was not measured stands at the reference's mean.
            means = recipe.examples.values.mean(axis=0)
            means = recipe.preparation.scaling.apply(_form(recipe).with_log(means))
            means[present] = 0
            return cls(scaling, sparse.eye_array(len(means), format="csr")[present], np.nan_to_num(means))
        loadings = recipe.loadings[present]
        if len(present) < len(recipe.features):
            # Least squares on the features that are present undoes the shrinkage of a plain product.
            loadings = np.linalg.pinv(loadings, _WEAK_DIRECTION).T
        return cls(scaling, loadings, recipe.origin - centre @ loadings)

    def of_scaled(self, x: Matrix) -> np.ndarray:
        return to_array(x @ self.loadings) + self.offset

    def of_unscaled(self, values: Matrix) -> np.ndarray:
        scaling = self.scaling
        if scaling.changes_nothing:
            return self.of_scaled(values)
        if isinstance(values, np.ndarray):
            return self.of_scaled(scaling.apply(values))
        # Measured from what becomes of a zero, the matrix stays sparse.
        zero, features = scaling.apply(np.zeros(values.shape[1])), values.indices
        above = with_data(values, (scaling[features].apply(values.data) - zero[features]).astype(np.float32))
        return self.of_scaled(above) + zero @ self.loadings


def _form(recipe: Recipe) -> Form:
    return recipe.preparation.form or Form(0.0, normalized=False, whole=False)


def _members(samples: Samples) -> sparse.csr_array:
    """Return samples by cells, with ones."""
    return with_data(samples.measures, np.ones(samples.measures.nnz, np.float32))


def _unscaled_cells(query: AnnData, recipe: Recipe) -> np.ndarray:
    """Return the cells outside the mask of the reference's scaling, if the query has that column too."""
    name = recipe.preparation.scaled_cells
    if name is None or name not in query.obs.columns:
        return np.zeros(query.n_obs, bool)
    return read_column(query, name).isin([False]).to_numpy()


def _scaled_together(matrix: QueryMatrix, recipe: Recipe) -> bool:
    """Tell whether the query was cut from the same scaled matrix as the reference, as most features show."""
    own, wanted = matrix.preparation.scaling[matrix.columns], recipe.preparation.scaling[matrix.present]
    if wanted.changes_nothing:
        return False
    lowest = to_array(matrix.examples[:, matrix.columns].min(axis=0)).ravel()
    same_zeros = (lowest < 0) & (np.abs(lowest + wanted.shift / wanted.spread) < ZERO)
    same_columns = (own.shift == wanted.shift) & (own.spread == wanted.spread) & (not own.changes_nothing)
    return bool(np.mean(same_zeros | same_columns) > 0.5)


def _own_z_scores(matrix: QueryMatrix) -> Scaling:
    """Return the scaling that gives z-scores, like a reference's whose means and spreads are lost."""
    x = to_array(matrix.examples[:, matrix.columns])
    if x.min() < 0 and np.median(np.abs(x.mean(axis=0))) < _OFF_CENTRE:
        return Scaling.none(x.shape[1])
    warn(
        "The reference holds z-scores, without the means and spreads behind them, so the query is z-scored "
        "by its own. This removes what all new samples have in common. To keep it, scale the reference "
        "with sc.pp.scale, once."
    )
    sums, squares, n = np.zeros(x.shape[1]), np.zeros(x.shape[1]), matrix.matrix.shape[0]
    for _, rows in matrix.chunks():
        values = rows[:, matrix.columns].astype(float)
        sums, squares = sums + values.sum(axis=0), squares + (values**2).sum(axis=0)
    spread = np.sqrt((squares / n - (sums / n) ** 2).clip(0))
    return Scaling.of(sums / n, np.where(spread > ZERO, spread, 1))


def _from_values(
    query: AnnData, matrix: QueryMatrix, recipe: Recipe, samples: Samples, *, as_is: bool
) -> np.ndarray:
    """Place cells whose values are not led back to counts. At most they get the reference's scaling."""
    way, unscaled = _Map.of(recipe, matrix.present), _unscaled_cells(query, recipe)
    z_scores = _own_z_scores(matrix) if recipe.standardized else None
    members, parts, seen = _members(samples).tocsc(), [], np.zeros((len(samples.ids), len(matrix.columns)))
    for cells, x in matrix.chunks():
        values = matrix.preparation.unscaled(x)[:, matrix.columns]
        seen += to_array(members[:, cells] @ (values != 0))
        if z_scores is not None:
            parts.append(way.of_unscaled(z_scores.apply(to_array(x[:, matrix.columns]))))
        elif as_is:
            parts.append(way.of_scaled(x[:, matrix.columns]))
        else:
            parts.append(way.of_unscaled(values))
            parts[-1][unscaled[cells]] = way.of_scaled(values[unscaled[cells]])
    if not as_is:
        # Without cell types to go by, only a feature that the reference's cells always have is expected.
        always = (recipe.examples.values != 0).mean(axis=0)[matrix.present] > _ALWAYS
        check_zeros(recipe, matrix, samples.ids, seen, samples.sizes[:, None] * always)
    return np.vstack(parts)


def _from_counts(
    query: AnnData, matrix: QueryMatrix, recipe: Recipe, samples: Samples, rng: np.random.Generator
) -> NewCells:
    """Place cells by their counts: normalised, at the reference's depth, and then as its recipe says."""
    way, form, wanted = _Map.of(recipe, matrix.present), _form(recipe), recipe.normalization

    def logged(values: sparse.csr_array) -> sparse.csr_array:
        return with_data(values, form.with_log(values.data))

    def place(values: sparse.csr_array) -> np.ndarray:
        return way.of_unscaled(logged(values))

    examples = replace(recipe.examples, values=recipe.examples.values[:, matrix.present])
    clusters = Clusters.of(examples, place(examples.values))
    counts, members = read_counts(query, matrix, wanted), _members(samples)
    cells = clusters.assign(counts.values)
    expected = cells.expected_detections(counts.values, members)
    check_zeros(recipe, matrix, samples.ids, to_array(members @ counts.values), expected)

    factors = 1 / counts.units
    if wanted is not None:
        factors = size_factors(query, counts, wanted, samples.measures, cells.typical_sums())
    values = with_data(counts.values, counts.values.data * per_entry(counts.values, factors.astype("f4")))
    units, depths, gaps = counts.units * factors, None, np.ones(query.n_obs)
    # In a panel of markers that nobody normalised, the size of the counts is the signal.
    has_depth = form.normalized or len(recipe.features) > MAX_FEATURES_WITHOUT_PCA
    if has_depth and form.whole and counts.form.whole:
        depths, of_samples = cells.relative_depths(values.sum(axis=1) / units, samples.measures)
        gaps[members.indices] = per_entry(members, of_samples)
    coordinates = Depth(examples, place, form.normalized, rng).coordinates(values, units, gaps)
    unscaled = _unscaled_cells(query, recipe)
    coordinates[unscaled] = way.of_scaled(logged(values[unscaled]))
    return NewCells(coordinates, None if depths is None else pd.Series(depths, samples.ids))


def in_reference_space(
    query: AnnData, samples: Samples, recipe: Recipe, rng: np.random.Generator
) -> NewCells:
    """Return the query's cells in the coordinates that a recipe leads to. Features are matched by name."""
    matrix = match_query(query, samples, recipe)
    own, wanted = matrix.preparation.form, recipe.preparation.form
    if _scaled_together(matrix, recipe):
        return NewCells(_from_values(query, matrix, recipe, samples, as_is=True))
    if own is None and wanted is not None:
        if not recipe.preparation.scaling.shift.any():
            raise ValueError(
                "The query's X has negative values, as after a scaling that cannot be undone, and the "
                f"reference's has none. Pass its raw counts. {SHARED_SPACE}"
            )
        warn(
            "The query's X was scaled in a way that cannot be undone, and is taken as it is. If it was "
            "scaled by itself, what all new samples have in common is lost. To keep it, pass its raw counts."
        )
        return NewCells(_from_values(query, matrix, recipe, samples, as_is=True))
    if recipe.standardized:
        return NewCells(_from_values(query, matrix, recipe, samples, as_is=False))
    matrix = matrix.with_known_scaling(recipe)
    if wanted is None:
        return NewCells(_from_values(query, matrix, recipe, samples, as_is=False))
    return _from_counts(query, matrix, recipe, samples, rng)
