"""How a reference's recipe is laid out in its result. Every name in the file is spelled out here."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._inputs.query_matrix import SHARED_SPACE
from .._inputs.recipe import (
    Examples,
    NoRecipeError,
    Normalization,
    Recipe,
    Representation,
    named_loadings,
    tell_recipe,
)
from .._inputs.recipe_counts import Form, Scaling
from .._inputs.recipe_matrix import Preparation
from .cohort import load_coordinates
from .results import Result

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData

    from .._inputs import Samples


def space_of(params: Mapping[str, Any]) -> Representation:
    """Return the coordinates that a result's `params` name."""
    return Representation(params["use_rep"], params.get("n_pcs"), params.get("mask_var"))


def find_adaptation(adata: AnnData, key: str) -> Result | None:
    """Return the result of `manifold_ot_adapt` whose adapted cells are `obsm[key]`."""
    stored = adata.uns.get(name := key.removeprefix("X_"))
    result = Result(stored, name) if hasattr(stored, "keys") else None
    return result if result and result.get("tool") == "manifold_ot_adapt" and key != name else None


def before_adaptation(adata: AnnData, space: Representation) -> Representation:
    """Return the coordinates that these were adapted from, or the same if they were not."""
    for _ in adata.obsm:  # an adaptation may start from another's result
        if (adaptation := find_adaptation(adata, space.key)) is None:
            break
        earlier = space_of(adaptation["params"])
        space = Representation(earlier.key, space.n_pcs or earlier.n_pcs, earlier.markers)
    return space


def _pack(recipe: Recipe) -> dict[str, Any]:
    form, scaling, normalization = recipe.preparation.form, recipe.preparation.scaling, recipe.normalization
    return {
        "features": recipe.features,
        "layer": recipe.layer,
        "counts": form
        and {"log_factor": form.log_factor, "whole": form.whole, "logged_twice": form.logged_twice},
        "normalization": normalization
        and {"total": normalization.total, "genes": normalization.genes, "shares": normalization.shares},
        "scaling": None
        if scaling.changes_nothing
        else {"shift": scaling.shift, "spread": scaling.spread, "low": scaling.low, "high": scaling.high},
        "scaled_cells": recipe.preparation.scaled_cells,
        "standardized": recipe.standardized,
        "centre": recipe.centre,
        "loadings": recipe.loadings,
        "origin": recipe.origin,
        "examples": {
            "values": sparse.csr_matrix(recipe.examples.values),
            "units": recipe.examples.units,
            "samples": recipe.examples.samples,
        },
    }


def _unpack(stored: Result) -> Recipe:
    counts, totals, scaling, cells = map(stored.get, ("counts", "normalization", "scaling", "examples"))
    assert cells is not None
    preparation = Preparation(
        Form(counts["log_factor"], bool(totals), counts["whole"], counts["logged_twice"]) if counts else None,
        Scaling(scaling["shift"], scaling["spread"], scaling["low"], scaling["high"])
        if scaling
        else Scaling.none(len(stored["centre"])),
        stored.get("scaled_cells"),
    )
    return Recipe(
        features=stored["features"],
        layer=stored.get("layer"),
        preparation=preparation,
        normalization=Normalization(totals.get("total"), totals["genes"], totals.get("shares"))
        if totals
        else None,
        standardized=stored["standardized"],
        centre=stored["centre"],
        loadings=stored.get("loadings"),
        origin=stored["origin"],
        examples=Examples(sparse.csr_array(cells["values"]), cells["units"], cells["samples"]),
    )


def _tell(adata: AnnData, samples: Samples, space: Representation, own_key: str, *, thorough: bool) -> Recipe:
    if own_key != space.key and (adaptation := find_adaptation(adata, own_key)) is not None:
        load_coordinates(adata, adaptation)  # refuses if what was adapted has changed since
    return tell_recipe(adata, samples, space, thorough=thorough)


def describe_recipe(adata: AnnData, samples: Samples, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entry `recipe` for a result with these `params`, or in it the `reason` why there is none."""
    if (key := params.get("use_rep")) is None:
        return {}
    # Distances do not need X, so nothing about it may stop or disturb them. Projection looks again, aloud.
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            space = before_adaptation(adata, space_of(params))
            recipe = _tell(adata, samples, space, key, thorough=False)
            return {"recipe": {"leads_to": space.key, **_pack(recipe)}}
    except Exception as error:
        return {"recipe": {"reason": str(error)}}


def load_loadings(adata: AnnData, result: Result, key: str) -> pd.DataFrame | None:
    """Return the loadings of a reference's `obsm[key]`, from the recipe if it has shed its genes."""
    stored, loadings = result.get("recipe", {}), named_loadings(adata, key)
    if loadings is None and stored.get("leads_to") == key:
        return pd.DataFrame(stored["loadings"], stored["features"])
    return loadings


def load_recipe(adata: AnnData, result: Result, samples: Samples, space: Representation) -> Recipe:
    """Return the recipe that leads to `space`. If the result has none, as in format 1, tell it from X."""
    stored = result.get("recipe", {})
    if stored.get("leads_to") == space.key:
        return _unpack(stored)
    try:
        return _tell(adata, samples, space, result["params"].get("use_rep", space.key), thorough=True)
    except NoRecipeError as error:
        reason = stored.get("reason", error) if adata.X is None else error
        raise ValueError(f"{reason} {SHARED_SPACE}") from None
