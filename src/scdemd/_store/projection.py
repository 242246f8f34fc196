"""The stored layout of `project_samples`. Every name in the file is spelled out here."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._diffusion.placement import Reference
from .._inputs import sample_table
from .._stats import classical_mds
from .diffusion import load_embedding, load_graph, load_model, pack_embedding
from .tables import pack_table

if TYPE_CHECKING:
    from anndata import AnnData

    from .._diffusion.placement import Placement
    from .._inputs import Samples
    from .distances import StoredDistances
    from .results import Result


def load_reference(adata: AnnData, result: Result, samples: Samples) -> Reference:
    """Return a result of `diffusion_emd` on these samples. With weights, each cell is its own owner."""
    owners = np.arange(adata.n_obs) if samples.labels is None else samples.labels.codes
    graph = load_graph(adata, result)
    return Reference(load_model(result), graph, load_embedding(result), samples.measures, owners)


def _pack_map(reference: AnnData, stored: StoredDistances, distances: np.ndarray) -> dict[str, Any]:
    layout = classical_mds(stored.square())
    return {
        "points": layout.place(distances),
        "variance_ratio": layout.shares,
        "reference_points": layout.points,
        "reference_obs": pack_table(sample_table(reference, stored.labels, stored.ids)),
    }


def pack_placement(
    reference: AnnData, stored: StoredDistances, placement: Placement, depths: np.ndarray | None
) -> dict[str, Any]:
    """Return the entries of new samples, with their places on the reference's map if it has all pairs."""
    return {
        **pack_embedding(placement.embedding),
        "reference_samples": stored.ids,
        "distances": placement.distances,
        "off_manifold": placement.off_manifold,
        "relative_depth": depths,
        "mds": _pack_map(reference, stored, placement.distances) if "distances" in stored.result else None,
    }
