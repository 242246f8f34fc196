"""How the samples' moments, quantiles and cells per cluster are laid out in a result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from .._inputs import read_coordinates
from .._stats.summaries import cluster_centres, summarize
from .cohort import current_samples, load_coordinates

if TYPE_CHECKING:
    from anndata import AnnData

    from .._inputs import Coordinates, Samples
    from .results import Result


def describe_summaries(
    coordinates: Coordinates, samples: Samples, centres: np.ndarray | None = None
) -> dict[str, Any]:
    """Return the entries `summaries` and `summary_centres`, in the units of the input.

    `coordinates` are those of `samples.cells`. New samples are counted at their reference's `centres`.
    """
    x, centre, scale, own = coordinates.values, coordinates.centre, coordinates.scale, samples.measures
    if centres is None:
        centres = cluster_centres(x) * scale + centre
    rows = (np.cumsum(samples.cells) - 1)[own.indices]
    measures = sparse.csr_array((own.data, rows, own.indptr), (own.shape[0], len(x)))
    found = summarize(x, measures, (centres - centre) / scale)
    summaries = {
        "means": found.means.astype(float) * scale + centre,
        "spreads": found.spreads.astype(float) * scale,
        "correlations": found.correlations,
        "quantiles": (found.quantiles * scale + centre).reshape(len(samples.ids), -1),
        "counts": found.counts.astype(np.float32),
    }
    return {"summaries": summaries, "summary_centres": centres}


def load_summaries(adata: AnnData, result: Result) -> dict[str, Any]:
    """Return those entries, with a row for each of a result's samples; NaN for one that was removed.

    A result that lacks them gets them from the cells. Without the cells' coordinates, there are none.
    """
    if "summaries" in result:
        return {"summaries": dict(result["summaries"]), "summary_centres": result.get("summary_centres")}
    if result["tool"] == "project_samples":
        return {}
    params = result["params"]
    try:
        samples = current_samples(adata, result)
        if "use_rep" in params:
            load_coordinates(adata, result)  # refuses if they have changed
        coordinates = read_coordinates(adata, params.get("use_rep"), params.get("n_pcs"), samples.cells)
    except ValueError:
        return {}
    entries = describe_summaries(coordinates, samples)
    row_of = {name: row for row, name in enumerate(samples.ids)}
    rows = np.array([row_of.get(name, -1) for name in result["samples"]])
    entries["summaries"] = {
        name: np.where(rows[:, None] < 0, np.nan, values[rows])
        for name, values in entries["summaries"].items()
    }
    return entries
