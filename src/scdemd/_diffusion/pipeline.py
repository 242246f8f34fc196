"""Diffusion EMD on arrays: from a graph and measures to an embedding and its distances."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from .._log import step
from .embedding import Embedding, embed, noise_draws
from .model import Model, Options, fit
from .pairs import distances, typical_pair

if TYPE_CHECKING:
    from collections.abc import Callable

    from distributed import Client
    from scipy import sparse


@dataclass(frozen=True)
class Run:
    """A model, the samples' embedding in it, and their distances if all pairs were asked for."""

    model: Model
    embedding: Embedding
    distances: np.ndarray | None


def diffusion_emd(
    graph: sparse.csr_array,
    measures: sparse.csr_array,
    options: Options,
    rng: np.random.Generator,
    *,
    coordinates: Callable[[np.ndarray], np.ndarray] | None = None,
    client: Client | None = None,
    inspect: Callable[[Model, np.ndarray], None] | None = None,
) -> Run:
    """Embed and compare `measures` (samples by cells, rows summing to one) on a symmetric graph.

    `coordinates` returns those of the given cells, and is called only if the graph has private islands.
    `inspect` sees the model and each cell's connected component before the long part starts.
    """
    model_rng, noise_rng = rng.spawn(2)
    with step("choosing the scales"):
        model, operator, components = fit(graph, measures, options, model_rng, coordinates)
    if inspect is not None:
        inspect(model, components)
    with step("diffusing the samples"):
        n_draws = noise_draws(np.diff(measures.indptr)) if options.debias else 0
        embedding = embed(operator, model, measures, n_draws=n_draws, rng=noise_rng, client=client)
    if not options.pairwise:
        return Run(model, embedding, None)
    with step("comparing the samples"):
        embedding = replace(embedding, typical=typical_pair(embedding, measures, model.columns.bands))
        return Run(model, embedding, distances(embedding, embedding, model.columns.bands))


def project(
    model: Model,
    graph: sparse.csr_array,
    measures: sparse.csr_array,
    reference: Embedding,
    known: sparse.csr_array,
    rng: np.random.Generator,
) -> tuple[Embedding, np.ndarray]:
    """Embed new `measures` on a model's graph as the `known` ones were; also return the distances."""
    n_draws = 0 if reference.noise is None else noise_draws(np.diff(known.indptr))
    new = embed(model.operator(graph), model, measures, n_draws=n_draws, rng=rng, origin=reference.origin)
    return new, distances(new, reference, model.columns.bands, _noise_factors(measures, known))


def _noise_factors(new: sparse.csr_array, known: sparse.csr_array) -> np.ndarray:
    """Return each pair's noise over that of two samples of their sizes whose cells are all distinct.

    New cells add less where they stand on the other sample's cells. That counts half, since they also share
    anchors with one another, which adds some.
    """
    independent = np.add.outer(1 / np.diff(new.indptr), 1 / np.diff(known.indptr))
    return np.sqrt((1 - (new @ known.T).toarray() / independent).clip(0))
