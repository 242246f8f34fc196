"""The stored layout of `manifold_emd` and `manifold_ot_adapt`. Every name in the file is spelled out here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from .._inputs import dense
from .._transport import AdaptOptions, Comparison, DistanceOptions, GeodesicGraph, Manifold, Solver, Space

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData

    from .._transport import Adaptation
    from .results import Result


def for_all_cells(values: np.ndarray, cells: np.ndarray, fill: float = np.nan) -> np.ndarray:
    """Give the rows of the cells in a mask their places among all cells."""
    if cells.all():
        return values
    out = np.full((len(cells), *values.shape[1:]), fill, values.dtype)
    out[cells] = values
    return out


def _method(params: Mapping[str, Any]) -> tuple[Manifold, Solver, int | None]:
    others = params["n_neighbors"] - 1  # scanpy counts the cell itself
    manifold = Manifold(params["manifold"], others, params.get("n_comps"), params.get("diffusion_time"))
    return manifold, Solver(params["solver"], params.get("epsilon")), params.get("n_landmarks")


def distance_options(params: Mapping[str, Any]) -> DistanceOptions:
    """Return the options that the `params` of `manifold_emd` name."""
    return DistanceOptions(*_method(params), bool(params.get("debias", False)))  # format 1 had no correction


def adapt_options(params: Mapping[str, Any]) -> AdaptOptions:
    """Return the options that the `params` of `manifold_ot_adapt` name."""
    return AdaptOptions(*_method(params), params["mapping"])


def pack_comparison(comparison: Comparison, cells: np.ndarray, unit: float) -> dict[str, Any]:
    """Return what solving a pair again takes, besides the learned coordinates. Lengths are in `unit`."""
    graph = comparison.space.graph
    return {
        "bins": for_all_cells(comparison.bins, cells, -1),
        "graph": graph
        and {
            "edges": graph.edges,
            "lengths": unit * graph.lengths,
            "nodes": for_all_cells(graph.nodes, cells, -1),
        },
    }


def load_comparison(adata: AnnData, result: Result, measures: sparse.csr_array) -> Comparison:
    """Return the samples of a result of `manifold_emd` in their learned space."""
    stored = result.get("roads" if result["format_version"] == 1 else "graph")
    graph = None if stored is None else GeodesicGraph(stored["edges"], stored["lengths"], stored["nodes"])
    [name] = result["fields"]["obsm"]
    space = Space(
        dense(adata.obsm[name], name), graph=graph, is_input=result["params"]["manifold"] == "euclidean"
    )
    return Comparison(space, result["bins"], measures, distance_options(result["params"]))


def pack_adaptation(adaptation: Adaptation, cells: np.ndarray) -> dict[str, Any]:
    """Return an adaptation's plans as one matrix, the bounds of each batch's rows, and the cells' rows."""
    return {
        "landmarks": for_all_cells(adaptation.landmarks, cells, -1),
        "plans": sparse.csr_matrix(sparse.vstack(adaptation.plans)),
        "plan_rows": np.cumsum([0, *(plan.shape[0] for plan in adaptation.plans)]),
    }


def load_plan(result: Result, batch: int) -> sparse.csr_array:
    """Return the plan from a batch's landmarks to the reference's."""
    start, stop = result["plan_rows"][batch : batch + 2]
    return sparse.csr_array(result["plans"])[start:stop]
