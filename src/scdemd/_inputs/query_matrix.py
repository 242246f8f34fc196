"""A query's matrix, matched with a recipe by feature names, and what is refused about it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._parallel import ranges
from .coordinates import dense, in_memory
from .messages import quoted, warn
from .recipe import NoRecipeError, Representation, expression_matrix, named_loadings, tell_recipe
from .recipe_counts import Form, Matrix, looks_logged, to_array
from .recipe_matrix import Preparation, choose_cells, read_rows, tell_preparation

if TYPE_CHECKING:
    from collections.abc import Iterator

    from anndata import AnnData

    from .recipe import Recipe
    from .samples import Samples

SHARED_SPACE = "Or name coordinates that both objects share with `use_rep`."
#: The largest share of the loadings' weight that least squares on the other features makes up for.
_MAX_MISSING = 0.3
#: Copies of one PCA's loadings differ by no more, even if one was rounded for a file.
_SAME_LOADINGS = 0.01
#: A gene that a sample never shows is suspect if cells like its own would have shown it in so many.
_EXPECTED_CELLS = 20
#: Patients do lack a few genes, such as a sex's: up to 1% of the loadings. More were never measured.
_MAX_SILENT = 0.03
#: On the very cells that it was fitted to, a PCA's components have no larger cosines.
_ORTHOGONAL = 0.01
#: Values read at a time.
_CHUNK = 2**23


@dataclass(frozen=True)
class QueryMatrix:
    """The recipe's features at `present` are the matrix's `columns`."""

    matrix: Any
    preparation: Preparation
    #: Some of its rows.
    examples: Matrix
    present: np.ndarray
    columns: np.ndarray
    names: np.ndarray

    def chunks(self) -> Iterator[tuple[slice, Matrix]]:
        """Yield all rows. What is not finite is refused in the recipe's features, and 0 in others."""
        n_cells, n_features = self.matrix.shape
        for cells in ranges(n_cells, _CHUNK // n_features + 1):
            x = in_memory(self.matrix[cells], "query.X")
            if not np.isfinite(x if isinstance(x, np.ndarray) else x.data).all():
                bad = ~np.isfinite(to_array(x[:, self.columns])).all(axis=0)
                if bad.any():
                    raise ValueError(
                        f"query.X has NaN or infinite values in the features {quoted(self.names[bad], 3)}, "
                        "as an outer join leaves them. Drop the features that were not measured."
                    )
            yield cells, read_rows(x, slice(None), "query.X")

    def with_known_scaling(self, recipe: Recipe) -> QueryMatrix:
        """Leave out the few features whose scaling could not be told, on either side."""
        own, wanted = self.preparation.scaling[self.columns], recipe.preparation.scaling[self.present]
        known = np.isfinite(own.spread + wanted.spread)
        return replace(
            self, present=self.present[known], columns=self.columns[known], names=self.names[known]
        )


def _match(query: AnnData, names: pd.Index) -> np.ndarray:
    """Return the query's column for each of these features, or -1."""
    if query.var_names.equals(names):
        return np.arange(len(names))
    shared = np.flatnonzero(query.var_names.isin(names))
    own = query.var_names[shared]
    if twice := [*own[own.duplicated()], *names[names.duplicated()]]:
        raise ValueError(
            f"Several features are named {quoted(twice, 3)}. Run var_names_make_unique() on both objects."
        )
    return np.append(shared, -1)[own.get_indexer(names)]


def _feature_weights(recipe: Recipe) -> np.ndarray:
    """Return each feature's share of the loadings."""
    weights = (
        np.ones(len(recipe.features)) if recipe.loadings is None else np.square(recipe.loadings).sum(axis=1)
    )
    return weights / weights.sum()


def _check_coverage(recipe: Recipe, found: np.ndarray) -> None:
    if (lost := _feature_weights(recipe)[found < 0].sum()) > 0:
        cause = f"The query lacks the reference's features {quoted(recipe.features[found < 0], 3)}"
        cause += f", with {lost:.0%} of the loadings."
        if lost > _MAX_MISSING:
            raise ValueError(
                f"{cause} Give both the same kind of var_names, and keep all genes in the query. "
                f"{SHARED_SPACE}"
            )
        warn(f"{cause} Its cells are placed by the others.")


def check_zeros(
    recipe: Recipe, matrix: QueryMatrix, ids: np.ndarray, seen: np.ndarray, expected: np.ndarray
) -> None:
    """Refuse samples that are all zero in many features; `seen` and `expected` are samples by features."""
    telling = (expected >= _EXPECTED_CELLS) * _feature_weights(recipe)[matrix.present]
    silent = telling * (seen == 0)
    if (filled := silent.sum(axis=1) > _MAX_SILENT * telling.sum(axis=1)).any():
        first = silent[filled.argmax()]
        names = matrix.names[np.argsort(-first, kind="stable")[: np.count_nonzero(first)]]
        raise ValueError(
            f"The features {quoted(names, 3)} are zero in all cells of the samples {quoted(ids[filled], 3)}, "
            "but not in the reference's cells like them. An outer join (anndata.concat) fills in zeros for "
            "what was not measured. Drop those features from the query, or join with join='inner'."
        )


def _check_form(own: Form | None, wanted: Form | None) -> None:
    cure = "Pass its raw counts, which are then prepared as the reference's were."
    if own is None:
        return
    if wanted is None and not (own.normalized or own.log_factor):
        raise ValueError(
            "The query holds raw counts, and how the reference was made from counts cannot be told from its "
            "X. Prepare the query with the same steps."
        )
    if own.logged_twice and not (wanted and wanted.logged_twice):
        raise ValueError(f"The query's logarithm was taken twice, as by a second sc.pp.log1p. {cure}")
    if wanted and wanted.normalized and own.log_factor and not own.normalized:
        raise ValueError(
            f"The query holds logarithms of counts that were not normalised (sc.pp.normalize_total). {cure}"
        )
    if wanted and own.normalized and not (wanted.normalized or own.whole):
        raise ValueError(f"The query was normalised, and the reference was not. {cure}")


def match_query(query: AnnData, samples: Samples, recipe: Recipe) -> QueryMatrix:
    """Find the recipe's features in a query, and tell how they were prepared."""
    matrix = expression_matrix(query, recipe.layer)
    if matrix is None:
        raise ValueError(
            f"`query` has no X, which is needed to match its features. Keep X in it. {SHARED_SPACE}"
        )
    if getattr(matrix, "format", None) == "csc":  # each slice of rows would read all of it
        matrix = in_memory(matrix, "query.X")
    found = _match(query, pd.Index(recipe.features))
    _check_coverage(recipe, found)
    x = read_rows(matrix, choose_cells(matrix, samples)[0], "query.X")
    own, wanted = tell_preparation(query, x), recipe.preparation.form
    if own.form is None and wanted is not None and (unscaled := own.unscaled(x)).min() >= 0:
        # Counts that are not whole, as after the removal of ambient RNA.
        logged = wanted.log_factor if looks_logged(unscaled) else 0.0
        own = replace(own, form=Form(logged, normalized=bool(logged) and wanted.normalized, whole=False))
    _check_form(own.form, wanted)
    present = np.flatnonzero(found >= 0)
    return QueryMatrix(matrix, own, x, present, found[present], recipe.features[present])


def _same_loadings(new: pd.DataFrame, old: pd.DataFrame) -> bool:
    """Compare loadings on the genes that both have, or by position if they share no name."""
    width = min(new.shape[1], old.shape[1])
    if new.index.isin(old.index).any():
        new, old = (each[~each.index.duplicated()] for each in (new, old))
        new, old = new.align(old, join="inner", axis=0)
    a, b = new.to_numpy()[:, :width], old.to_numpy()[:, :width]
    return len(a) == len(b) and bool(np.linalg.norm(a - b) <= _SAME_LOADINGS * np.linalg.norm(b))


def _is_own_pca(query: AnnData, samples: Samples, key: str) -> bool:
    """Tell whether `obsm[key]` comes from the query's loadings. After `sc.tl.ingest` they are left over."""
    scores = dense(query.obsm[key], key)
    products = scores.T.astype(float) @ scores
    lengths = np.sqrt(np.diag(products))
    if query.X is None or (np.abs(np.triu(products, 1)) <= _ORTHOGONAL * np.outer(lengths, lengths)).all():
        return True
    try:
        tell_recipe(query, samples, Representation(key), thorough=False)
    except NoRecipeError:
        return False
    return True


def check_same_pca(query: AnnData, samples: Samples, key: str, loadings: pd.DataFrame | None) -> None:
    """Refuse coordinates at `obsm[key]` from a PCA of the query's own. `loadings` are the reference's."""
    own = named_loadings(query, key)
    if (
        own is None
        or loadings is None
        or _same_loadings(own, loadings)
        or not _is_own_pca(query, samples, key)
    ):
        return
    raise ValueError(
        f"obsm[{key!r}] comes from two PCAs with different loadings, one of the query and one of the "
        "reference, so it is not one space. Leave out `use_rep`: the query's genes then go through the "
        "reference's PCA."
    )
