"""Diffusion EMD between samples."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse

from .. import _diffusion, _graph, _inputs, _store
from .._docs import shared_docs
from .._log import step
from .._parallel import threads
from .._store.diffusion import pack_run
from .._store.recipe import describe_recipe
from .._store.summaries import describe_summaries
from ._pieces import warn_if_separate

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client
    from numpy.typing import ArrayLike

#: 2^24 steps cross a graph of thousands of hops.
_MAX_SCALE = 24
#: The top scale that the first check of memory assumes, before there is a graph.
_USUAL_SCALE = 8


@dataclass(frozen=True)
class _GraphOptions:
    use_rep: str | None = None
    n_pcs: int | None = None
    n_neighbors: int = 15
    neighbors_key: str | None = None
    kernel: str = "gauss"
    mask_var: Any = None


def _check_size(samples: _inputs.Samples, options: _diffusion.Options, n_bands: int) -> None:
    (n_samples, n_cells), exact, debias = samples.measures.shape, options.exact, options.debias
    if options.pairwise:
        _inputs.check_all_pairs(n_samples, "Use `pairwise=False` and scdemd.get.nearest_samples.")
    width = n_cells * n_bands if exact else min(n_cells * n_bands, _diffusion.embedding_width(n_samples))
    _inputs.require_memory(
        4 * (width * (n_samples * (1 + debias) + 40) + n_samples * sum(_diffusion.PROBES.values())),
        f"The {'exact ' * exact}embedding of {n_samples:,} samples on {n_cells:,} cells",
        "Use `exact=False`." if exact else "Compare fewer samples at a time.",
    )


def _check_options(graph: _GraphOptions, options: _diffusion.Options) -> None:
    _inputs.check_count("n_neighbors", graph.n_neighbors, 2, 1000)
    _inputs.check_choice("kernel", graph.kernel, ("gauss", "decay"))
    _inputs.check_range("anisotropy", options.anisotropy, 0, 1)
    _inputs.check_range("alpha", options.alpha, 0, 0.5, above=True)
    _inputs.check_flags(debias=options.debias, exact=options.exact, pairwise=options.pairwise)
    if options.max_scale is not None:
        _inputs.check_count("max_scale", options.max_scale, 1, _MAX_SCALE)
    builds = graph.mask_var is not None or replace(graph, neighbors_key=None) != _GraphOptions()
    if graph.neighbors_key is not None and builds:
        raise ValueError(
            "`neighbors_key` names a finished graph. "
            "Leave out `use_rep`, `n_pcs`, `n_neighbors`, `kernel` and `mask_var`."
        )


def _read_coordinates(
    adata: AnnData, samples: _inputs.Samples, options: _GraphOptions
) -> _inputs.Coordinates:
    return _inputs.read_coordinates(adata, options.use_rep, options.n_pcs, samples.cells, options.mask_var)


def _build_graph(
    adata: AnnData, samples: _inputs.Samples, options: _GraphOptions, rng: np.random.Generator
) -> tuple[sparse.csr_array, _GraphOptions, dict[str, Any]]:
    """Return the graph of all cells, the options as used, and what is stored about the coordinates."""
    if options.neighbors_key is not None:
        return _inputs.read_graph(adata, options.neighbors_key), options, {}
    coordinates = _read_coordinates(adata, samples, options)
    with step("building the graph of cells"):
        graph = _graph.cell_graph(coordinates.values, options.n_neighbors - 1, options.kernel, rng)
    described = {"digest": coordinates.digest, **describe_summaries(coordinates, samples)}
    used = replace(options, use_rep=coordinates.key, mask_var=coordinates.markers)
    return _graph.pad_graph(graph, samples.cells), used, described


@shared_docs
def diffusion_emd(
    adata: AnnData,
    sample_key: str | None = None,
    *,
    weights_key: str | None = None,
    use_rep: str | None = None,
    n_pcs: int | None = None,
    n_neighbors: int = 15,
    neighbors_key: str | None = None,
    kernel: Literal["gauss", "decay"] = "gauss",
    anisotropy: float = 1.0,
    alpha: float = 0.25,
    max_scale: int | None = None,
    debias: bool = True,
    exact: bool = False,
    pairwise: bool = True,
    mask_obs: str | ArrayLike | None = None,
    mask_var: str | ArrayLike | None = None,
    n_jobs: int | None = None,
    client: Client | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "diffusion_emd",
    copy: bool = False,
) -> AnnData | None:
    """Embed each sample so that L1 distance is an earth mover's distance along the manifold of cells.

    Each sample diffuses over one graph of all cells, and is described by how it changes between
    doubling times (Diffusion EMD; Tong, Huguet, Natik et al., ICML 2021).

    Parameters
    ----------
    {adata}
    {sample_key}
    {weights_key}
    {use_rep}
    {n_pcs}
    {n_neighbors}
    neighbors_key
        Use your own graph and build none: a key of `uns` (`"neighbors"` is scanpy's default) or of `obsp`.
    kernel
        An adaptive Gaussian kernel, or graphtools' alpha-decay kernel, which is slow on large data.
    anisotropy
        From 0 to 1: how far the density of cells is divided out of the diffusion.
    alpha
        Above 0 and at most 0.5. The ground distance is the geodesic one to the power `2 * alpha`.
    max_scale
        The diffusion runs for `2 ** max_scale` steps. By default long enough to cross the graph.
    debias
        Take the sampling noise out of `distances`, so that small samples do not look like outliers.
        Weights are exact and get no correction.
    exact
        Evaluate every band on every cell, and keep all of it.
    pairwise
        Compute all distances. Without them, :func:`scdemd.get.nearest_samples` searches the embedding.
    {mask_obs}
    {mask_var}
    {n_jobs}
    {client}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    With `copy=True` the copy, else nothing. These fields are written:

    `uns[key_added]`
        `samples` (the ids), `embedding`, `distances`, `shares`, `params` (with `max_scale` as used), and what
        later steps need. Read them with :mod:`scdemd.get`.
    `obsp[key_added + "_connectivities"]`
        The graph.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 10)
    >>> scdemd.tl.diffusion_emd(adata, "sample")
    >>> scdemd.get.distances(adata).shape
    (10, 10)
    """
    _store.check_target(adata, key_added, "diffusion_emd", copy=copy)
    graph_options = _GraphOptions(use_rep, n_pcs, n_neighbors, neighbors_key, kernel, mask_var)
    options = _diffusion.Options(anisotropy, alpha, max_scale, debias, exact, pairwise)
    _check_options(graph_options, options)
    _inputs.check_n_jobs(n_jobs)
    options = replace(options, debias=bool(debias and pairwise and weights_key is None))
    samples = _inputs.read_samples(adata, sample_key, weights_key, mask_obs)
    _check_size(samples, options, (max_scale or _USUAL_SCALE) + 1)

    def inspect(model: _diffusion.Model, components: np.ndarray) -> None:
        _check_size(samples, options, model.scales.top + 1)
        warn_if_separate(samples.ids, samples.measures, components)

    def locate(cells: np.ndarray) -> np.ndarray:
        # Read again, since few cohorts need them and they would be the largest array of the diffusion.
        return _read_coordinates(adata, samples, used).values[(np.cumsum(samples.cells) - 1)[cells]]

    rng, coordinates = _inputs.read_rng(rng), locate if neighbors_key is None else None
    with threads(n_jobs):
        graph, used, values = _build_graph(adata, samples, graph_options, *rng.spawn(1))
        run = _diffusion.diffusion_emd(
            graph, samples.measures, options, rng, coordinates=coordinates, client=client, inspect=inspect
        )
        mixing = samples.labels and _graph.mixing(graph, samples.measures, samples.labels.codes)

    options = replace(options, max_scale=run.model.scales.top)
    params = {"sample_key": sample_key, "weights_key": weights_key} | asdict(used) | asdict(options)
    values |= _store.describe_cohort(adata, samples) | pack_run(run) | {"mixing": mixing}
    values |= describe_recipe(adata, samples, params)
    values["batches"] = _store.describe_batches(adata, samples.ids, params)
    obsp = {f"{key_added}_connectivities": sparse.csr_matrix(graph)}
    return _store.save(adata, key_added, "diffusion_emd", params, values, obsp=obsp, copy=copy)
