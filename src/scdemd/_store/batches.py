"""The batches of samples whose distances were computed on adapted coordinates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .. import _inputs
from .._inputs.samples import reread_samples
from .results import results_of

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData

    from .results import Result

#: Coordinates that were copied to another key are recognised by about this many of their rows.
_COMPARED_ROWS = 256


def _adaptation(adata: AnnData, params: Mapping[str, Any]) -> Result | None:
    """Return the adaptation that wrote the coordinates of a run with these options, if one did."""
    graph = adata.uns.get(params.get("neighbors_key"), {})
    key = str(params.get("use_rep") or graph.get("params", {}).get("use_rep", "X_pca" * bool(graph)))
    if key not in adata.obsm:
        return None

    def some(name: str) -> np.ndarray:
        return _inputs.dense(adata.obsm[name][:: adata.n_obs // _COMPARED_ROWS + 1], name)

    for result in results_of(adata, "manifold_ot_adapt").values():
        for name in result.get("fields", {}).get("obsm", ()):
            if name == key or (name in adata.obsm and np.array_equal(some(name), some(key))):
                return result
    return None


def describe_batches(adata: AnnData, ids: np.ndarray, params: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the entry `batches` of a run with these options: their columns, and a code per sample.

    A sample that spans several batches, or has one to itself, gets -1.
    """
    if params.get("sample_key") is None or (adaptation := _adaptation(adata, params)) is None:
        return None
    keys = np.atleast_1d(np.array(adaptation["params"]["batch_key"], object))
    if not set(keys) <= set(_inputs.column_names(adata)):
        return None
    batch = reread_samples(adata, dict(adaptation["params"])).labels
    samples = _inputs.as_labels(_inputs.read_column(adata, params["sample_key"]))
    assert batch is not None
    by_sample = pd.Series(batch.codes).groupby(samples.codes).agg(["min", "max"])
    low, high = by_sample.reindex(pd.Index(samples.names).get_indexer(ids), fill_value=-1).to_numpy().T
    shared = pd.Series(codes := np.where(low == high, low, -1)).duplicated(keep=False)
    codes = np.where(shared, codes, -1)
    return {"keys": keys, "codes": codes} if codes.max() >= 0 else None


def load_batches(adata: AnnData, result: Result) -> _inputs.Batches | None:
    """Return the batches of a result's samples. Format 1 did not store them."""
    stored = result.get("batches")
    if result["format_version"] == 1:
        stored = describe_batches(adata, result["samples"], result["params"])
    return stored and _inputs.Batches(list(stored["keys"]), stored["codes"])
