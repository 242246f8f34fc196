"""Diffusion EMD on arrays: from a graph and measures to an embedding and its distances."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._log import step
from .embedding import Embedding, embed, noise_draws
from .model import Model, Options, fit
from .pairs import distances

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
    client: Client | None = None,
    inspect: Callable[[Model, np.ndarray], None] | None = None,
) -> Run:
    """Embed and compare `measures` (samples by cells, rows summing to one) on a symmetric graph.

    `inspect` sees the model and each cell's connected component before the long part starts.
    """
    model_rng, noise_rng = rng.spawn(2)
    with step("choosing the scales"):
        model, operator, components = fit(graph, measures, options, model_rng)
    if inspect is not None:
        inspect(model, components)
    with step("diffusing the samples"):
        n_draws = noise_draws(np.diff(measures.indptr)) if options.debias else 0
        embedding = embed(operator, model, measures, n_draws=n_draws, rng=noise_rng, client=client)
    if not options.pairwise:
        return Run(model, embedding, None)
    with step("comparing the samples"):
        return Run(model, embedding, distances(embedding, embedding, model.columns.bands))


def project(
    model: Model,
    graph: sparse.csr_array,
    measures: sparse.csr_array,
    reference: Embedding,
    reference_sizes: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Embedding, np.ndarray]:
    """Embed new `measures` on a model's graph as its own samples were; also return the distances to those."""
    n_draws = 0 if reference.noise is None else noise_draws(reference_sizes)
    new = embed(model.operator(graph), model, measures, n_draws=n_draws, rng=rng, origin=reference.origin)
    return new, distances(new, reference, model.columns.bands)
