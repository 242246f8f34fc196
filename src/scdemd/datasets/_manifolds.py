"""Simulations of the experiments in Lahav and Talmon's work on optimal transport on manifolds."""

from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData

from ._simulated import _cells, _sample_names


def three_gaussians(cells_per_sample: int = 500, *, rng: int | np.random.Generator | None = 0) -> AnnData:
    """Simulate three Gaussians in a plane, with a gap between the first two and none between the last two.

    The means are 4.7 apart from `"A"` to `"B"` and 3.9 from `"B"` to `"C"`, as Lahav and Talmon's are, and
    the standard deviation is 1.2. No point lies in a strip of width 1 halfway between `"A"` and `"B"`. The
    Euclidean cost finds the two steps much alike; the diffusion cost finds the first much longer.

    Parameters
    ----------
    cells_per_sample
        Number of points in each Gaussian.
    rng
        Seed or generator.

    Returns
    -------
    An AnnData with the points in `X` and `obs["sample"]`.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.three_gaussians(100)
    >>> adata.shape, list(adata.obs["sample"].unique())
    ((300, 2), ['A', 'B', 'C'])
    """
    if not cells_per_sample >= 1:
        raise ValueError("Ask for at least one point per sample.")
    codes = np.repeat(np.arange(3), cells_per_sample)
    means = np.array([[-4.7, 0], [0, 0], [3.9, 0]])
    x = means[codes] + np.random.default_rng(rng).normal(0, 1.2, (len(codes), 2))
    side = np.where(codes == 0, -1, 1)
    x[:, 0] = -2.35 + side * (0.5 + np.abs(side * (x[:, 0] + 2.35) - 0.5))  # reflected at the strip's edges
    return AnnData(x.astype(np.float32), obs=_cells(pd.DataFrame({"sample": list("ABC")}), codes))


def helix(n_samples: int = 9, n_points: int = 20, *, spread: float = 0.6) -> AnnData:
    """Simulate Gaussian weights on points that all samples share, along two turns of a helix.

    The points are `(0.3 cos t, 0.3 sin t, t / 10)`. Use `weights_key="weights"`, and `n_neighbors=3`
    for 20 points: the turns lie close together, and more neighbours would join them.

    Parameters
    ----------
    n_samples
        Number of samples, whose centres are evenly spaced along the helix.
    n_points
        Number of points.
    spread
        Standard deviation of a sample's weights, in radians.

    Returns
    -------
    An AnnData with the points in `X`, their `t` in `obs["angle"]`, a points-by-samples table in
    `obsm["weights"]`, and the samples' centres in `uns["centres"]`.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.helix()
    >>> scdemd.tl.manifold_emd(adata, weights_key="weights", n_neighbors=3)
    >>> scdemd.get.distances(adata, key="manifold_emd").shape
    (9, 9)
    """
    if not (n_samples >= 1 and n_points >= 2 and spread > 0):
        raise ValueError("Ask for at least one sample, two points and a positive spread.")
    angle = (np.arange(n_points) + 0.5) * 4 * np.pi / n_points
    centres = np.linspace(0.4 * np.pi, 3.6 * np.pi, n_samples)
    exponents = -0.5 * np.square((angle[:, None] - centres) / spread)
    weights = np.exp(exponents - exponents.max(axis=0))
    obs = pd.DataFrame({"angle": angle}, index=np.arange(n_points).astype(str))
    return AnnData(
        np.column_stack([0.3 * np.cos(angle), 0.3 * np.sin(angle), angle / 10]).astype(np.float32),
        obs=obs,
        obsm={"weights": pd.DataFrame(weights / weights.sum(axis=0), obs.index, _sample_names(n_samples))},
        uns={"centres": centres},
    )


def swiss_roll_sets(
    grid: tuple[int, int] = (11, 9),
    *,
    n_uniform: int = 600,
    n_gaussian: int = 100,
    shared: bool = True,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate sets that each cover a swiss roll, and differ only in the place of one Gaussian bump.

    A point is `(t cos t, h, t sin t)`, with `t` from 1.25 pi to 3.75 pi and `h` from 0 to 11. The bumps
    have standard deviations of 0.2 in `t` and 1 in `h`. The defaults give Lahav and Talmon's 99 sets of
    700 points.

    Parameters
    ----------
    grid
        Numbers of bump centres along the roll and across it. There is one set for each.
    n_uniform, n_gaussian
        Numbers of each set's points that are uniform in `t` and `h`, and that are in its bump.
    shared
        Give all sets the same uniform points. If each draws its own, their sampling noise hides the
        bumps' height.
    rng
        Seed or generator.

    Returns
    -------
    An AnnData with the points in `X`, their place in the unrolled plane in `obsm["X_unrolled"]`, and in
    `obs`: `sample`, and its bump's `position` along the roll and `height` across it.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.swiss_roll_sets((3, 2))
    >>> adata.shape, adata.obs["sample"].nunique()
    ((4200, 3), 6)
    """
    if not (min(grid) >= 1 and n_uniform >= 0 and n_gaussian >= 1):
        raise ValueError("Ask for at least one centre each way, and one point in each bump.")
    rng = np.random.default_rng(rng)

    def unrolled(t: np.ndarray) -> np.ndarray:
        return (t * np.hypot(1, t) + np.arcsinh(t)) / 2

    axes = np.linspace(1.4 * np.pi, 3.6 * np.pi, grid[0]), np.linspace(1, 10, grid[1])
    centres = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    n = len(centres)
    background = rng.uniform([1.25 * np.pi, 0], [3.75 * np.pi, 11], (1 if shared else n, n_uniform, 2))
    background = np.broadcast_to(background, (n, n_uniform, 2))
    bumps = rng.normal(centres[:, None], [0.2, 1], (n, n_gaussian, 2))
    t, h = np.concatenate([background, bumps], axis=1).reshape(-1, 2).T
    samples = pd.DataFrame(
        {"sample": _sample_names(n), "position": unrolled(centres[:, 0]), "height": centres[:, 1]}
    )
    return AnnData(
        np.column_stack([t * np.cos(t), h, t * np.sin(t)]).astype(np.float32),
        obs=_cells(samples, np.repeat(np.arange(n), n_uniform + n_gaussian)),
        obsm={"X_unrolled": np.column_stack([unrolled(t), h])},
    )
