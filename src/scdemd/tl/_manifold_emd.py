"""Earth mover's distances between samples, on a learned manifold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .. import _inputs, _store, _transport
from .._docs import shared_docs
from .._log import step
from .._parallel import threads
from .._store.transport import distance_options, for_all_cells, pack_comparison
from ._manifold_options import check_method, check_not_overwritten
from ._pieces import warn_if_separate

if TYPE_CHECKING:
    from anndata import AnnData
    from distributed import Client
    from numpy.typing import ArrayLike


@shared_docs
def manifold_emd(
    adata: AnnData,
    sample_key: str | None = None,
    *,
    weights_key: str | None = None,
    manifold: _transport.ManifoldName = "diffusion",
    solver: Literal["exact", "sinkhorn", "gaussian"] = "exact",
    use_rep: str | None = None,
    n_pcs: int | None = None,
    mask_var: str | ArrayLike | None = None,
    n_neighbors: int = 15,
    n_comps: int | None = None,
    diffusion_time: float | None = None,
    epsilon: float | None = None,
    n_landmarks: int | None = None,
    debias: bool = True,
    mask_obs: str | ArrayLike | None = None,
    n_jobs: int | None = None,
    client: Client | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = "manifold_emd",
    copy: bool = False,
) -> AnnData | None:
    """Solve the optimal transport between all pairs of samples, in one learned embedding of their cells.

    This is the distance of Lahav and Talmon's "Optimal Transport on Manifolds for Domain Adaptation and
    Metric Learning". It takes up to 2,000 samples.

    Parameters
    ----------
    {adata}
    {sample_key}
    {weights_key}
    manifold
        Where the ground cost is taken: `"diffusion"` (diffusion maps), `"geodesic"` (shortest paths in the
        graph), `"ltsa"`, `"lle"`, `"laplacian"` (eigenmaps) or `"euclidean"` (the input as it is).
        Geodesic and Euclidean distances are W1; the others are W2.
    solver
        `"exact"`; `"sinkhorn"`, the cost of the entropic plan; or `"gaussian"`, the Bures-Wasserstein
        distance between the samples' means and covariances in the learned coordinates.
    {use_rep}
    {n_pcs}
    {mask_var}
    {n_neighbors}
    n_comps
        Number of learned coordinates. By default about 40 for diffusion and 20 for geodesic, else the
        dimension of a typical neighbourhood.
    diffusion_time
        Steps of the walk in the diffusion map. By default the squared distances of all times are summed,
        which sees gaps and fine structure alike.
    epsilon
        Sinkhorn's entropic width, as a share of the mean cost. By default 0.01.
    n_landmarks
        If any sample has more cells than this, each is pooled into at most this many weighted points. By
        default from 3,000 for a few samples down to 300 for about 50 or more.
    debias
        Take out the distance that sampling alone would give, so that small samples do not look far from
        everyone. With `False`, the distances are POT's, and a metric. Weights have no such noise.
    {mask_obs}
    {n_jobs}
    {client}
    {rng}
    {key_added}
    {copy}

    Returns
    -------
    With `copy=True` the copy, else nothing. These fields are written:

    `uns[key_added]`
        `samples` (the ids), `distances`, `params`, and what :func:`scdemd.get.transport_plan` needs. Read
        them with :mod:`scdemd.get` and :mod:`scdemd.pl`, passing `key=key_added`.
    `obsm["X_" + key_added + "_coords"]`
        The learned coordinates; NaN for cells without a sample.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(1200, 6, n_types=5, n_pcs=10)
    >>> scdemd.tl.manifold_emd(adata, "sample")
    >>> scdemd.get.distances(adata, key="manifold_emd").shape
    (6, 6)
    """
    _store.check_target(adata, key_added, "manifold_emd", copy=copy)
    _inputs.check_flags(debias=debias)
    params: dict[str, Any] = {
        **{"sample_key": sample_key, "weights_key": weights_key, "manifold": manifold, "solver": solver},
        **{"n_pcs": n_pcs, "n_neighbors": n_neighbors, "n_comps": n_comps, "diffusion_time": diffusion_time},
        **{"epsilon": epsilon, "n_landmarks": n_landmarks, "debias": debias and weights_key is None},
    }
    check_method(params, ("exact", "sinkhorn", "gaussian"))
    _inputs.check_n_jobs(n_jobs)
    samples = _inputs.read_samples(adata, sample_key, weights_key, mask_obs)
    n, cells = len(samples.ids), samples.cells
    if n > _transport.MAX_SAMPLES:
        raise ValueError(
            f"{n:,} samples make {n * (n - 1) // 2:,} transport problems; the limit is "
            f"{_transport.MAX_SAMPLES:,} samples. Use scdemd.tl.diffusion_emd."
        )
    measures, options, rng = samples.measures[:, cells], distance_options(params), _inputs.read_rng(rng)

    with threads(n_jobs):
        coordinates = _inputs.read_coordinates(adata, use_rep, n_pcs, cells, mask_var)
        check_not_overwritten(coordinates.key, coords_key := f"X_{key_added}_coords")
        with step(f"computing the transport between {n:,} samples"):
            comparison, distances = _transport.compare_samples(
                coordinates.values, measures, options, rng, client
            )
    if comparison.space.components is not None:
        warn_if_separate(samples.ids, measures, comparison.space.components)

    unit = coordinates.scale if options.manifold.keeps_lengths else 1.0
    params |= {"use_rep": coordinates.key, "mask_var": coordinates.markers}
    values = {
        **_store.describe_cohort(adata, samples),
        "batches": _store.describe_batches(adata, samples.ids, params),
        "digest": coordinates.digest,
        "distances": unit * distances,
        **pack_comparison(comparison, cells, unit),
    }
    obsm = {coords_key: for_all_cells(unit * comparison.space.coords, cells)}
    return _store.save(adata, key_added, "manifold_emd", params, values, obsm=obsm, copy=copy)
