"""How a Diffusion EMD model and its embeddings are laid out in a result, and how format 1 is read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._diffusion import (
    Coarse,
    Columns,
    Embedding,
    Islands,
    Model,
    Probes,
    Scales,
    TypicalPair,
    choose_probes,
    embed,
)
from .._graph import compact
from .._inputs.graph import read_pairs
from .._parallel import threads
from .cohort import original_samples

if TYPE_CHECKING:
    from collections.abc import Mapping

    from anndata import AnnData
    from scipy import sparse

    from .._diffusion import Run
    from .results import Result


def pack_embedding(embedding: Embedding) -> dict[str, Any]:
    """Return the entries that every embedded sample has, also a projected one."""
    probes = embedding.probes
    return {
        "embedding": embedding.signal,
        "noise_floor": embedding.noise_floor(),
        "shares": embedding.shares,
        "probes": probes and {"cells": probes.cells, "steps": probes.steps, "pooled": probes.pooled},
    }


def pack_run(run: Run) -> dict[str, Any]:
    """Return the entries of a run of Diffusion EMD."""
    typical = run.embedding.typical
    return {
        **pack_embedding(run.embedding),
        "noise_embedding": run.embedding.noise,
        "origin": run.embedding.origin,
        "typical_pair": typical and {"distance": typical.distance, "noise": typical.noise},
        "distances": run.distances,
        "model": _pack_model(run.model),
    }


def _pack_model(model: Model) -> dict[str, Any]:
    scales, columns, coarse, islands = model.scales, model.columns, model.coarse, model.islands
    return {
        "anisotropy": model.anisotropy,
        "exact": model.exact,
        "packed": model.packed,
        "order": model.order,
        "centre": model.centre,
        "scales": {
            "alpha": scales.alpha,
            "top": scales.top,
            "fine": scales.fine,
            "detail_factor": scales.detail_factor,
        },
        "columns": {"index": columns.index, "factor": columns.factor, "bands": columns.bands},
        "islands": islands
        and {"bounds": islands.bounds, "labels": islands.labels, "columns": islands.columns},
        "coarse": coarse
        and {
            "groups": coarse.groups,
            "connected": coarse.connected,
            "root_mass": coarse.root_mass,
            "values": coarse.values,
            "decay": coarse.decay,
            "vectors": coarse.vectors,
        },
    }


def _from_format_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model of format 1 under the names of format 2."""
    model = {
        **stored,
        "packed": False,
        "scales": {**stored["scales"], "detail_factor": stored["scales"]["boost"]},
    }
    if "coarse" in stored:
        model["coarse"] = {**stored["coarse"], "connected": stored["coarse"]["moving"]}
    return model


def load_model(result: Result) -> Model:
    """Return the model with which a result's samples were embedded."""
    stored = _from_format_1(result["model"]) if result["format_version"] == 1 else result["model"]
    scales, columns = stored["scales"], stored["columns"]
    coarse, islands = stored.get("coarse"), stored.get("islands")
    if "probes" in result:
        probe_cells, probe_steps = result["probes"]["cells"], result["probes"]["steps"]
    else:
        probe_cells, probe_steps = choose_probes(stored["order"][stored["centre"] > 0])
    return Model(
        probe_cells=probe_cells,
        probe_steps=probe_steps,
        anisotropy=stored["anisotropy"],
        exact=stored["exact"],
        packed=stored["packed"],
        order=stored["order"],
        centre=stored["centre"],
        scales=Scales(scales["alpha"], scales["top"], scales["fine"], scales["detail_factor"]),
        columns=Columns(columns["index"], columns["factor"], columns["bands"]),
        islands=islands and Islands(islands["bounds"], islands["labels"], islands["columns"]),
        coarse=coarse
        and Coarse(
            *(coarse[name] for name in ("groups", "connected", "root_mass", "values", "decay", "vectors"))
        ),
    )


def load_embedding(result: Result) -> Embedding:
    """Return a result's embedding, with its noise if the distances were corrected."""
    noise = np.ascontiguousarray(result["noise_embedding"]) if "noise_embedding" in result else None
    stored = result.get("typical_pair")
    typical = stored and TypicalPair(stored["distance"], stored["noise"])
    return Embedding(np.ascontiguousarray(result["embedding"]), noise, result["origin"], typical=typical)


def load_shares(adata: AnnData, result: Result) -> tuple[Probes, np.ndarray]:
    """Return the probes, and a row of shares for each of a result's samples, projected or not.

    A run of format 1 has none, and gets them from its cells and its graph.
    """
    if "shares" in result:
        probes = result["probes"]
        return Probes(probes["cells"], probes["steps"], probes["pooled"]), result["shares"]
    if "model" not in result:
        raise result.stale("it was written without shares, by scdemd 0.1")
    model, measures = load_model(result), original_samples(adata, result).measures
    with threads():
        operator = model.operator(load_graph(adata, result))
        found = embed(operator, model, measures, n_draws=0, rng=np.random.default_rng(0))
    return cast("Probes", found.probes), cast("np.ndarray", found.shares)


def load_graph(adata: AnnData, result: Result) -> sparse.csr_array:
    """Return the graph that was stored with a result."""
    [name] = result["fields"]["obsp"]
    return compact(read_pairs(adata, name))
