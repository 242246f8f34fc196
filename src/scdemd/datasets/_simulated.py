"""Simulated cohorts, which need no download."""

from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData

_LATENT = 8


def _sample_names(n_samples: int) -> list[str]:
    return [f"S{i + 1:0{len(str(n_samples))}d}" for i in range(n_samples)]


def _cells(samples: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    """Repeat a table of samples for their cells, with text as categories."""
    text = [name for name in samples if not pd.api.types.is_numeric_dtype(samples[name])]
    obs = samples.astype(dict.fromkeys(text, "category")).iloc[codes]
    return obs.set_axis(np.arange(len(codes)).astype(str))


def simulated_cohort(
    n_cells: int = 20_000,
    n_samples: int = 40,
    *,
    n_types: int = 20,
    n_pcs: int = 50,
    effect: float = 1.0,
    n_batches: int = 1,
    size_spread: float = 0.5,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate the principal components of a case-control cohort.

    Cell types lie in a tree, each with 8 latent dimensions plus noise, in components with a decaying
    spectrum. Samples differ in size, in composition and in the state of each type. With rising
    severity, `"type 1"` expands and `"type 2"` shifts its state.

    Parameters
    ----------
    n_cells, n_samples, n_types, n_pcs
        Numbers of cells, samples, cell types and components.
    effect
        Strength of the disease; 0 makes cases and controls alike.
    n_batches
        Number of batches. With more than one, each shifts its cells, a little differently by type.
    size_spread
        Standard deviation of the samples' log sizes.
    rng
        Seed or generator.

    Returns
    -------
    An AnnData with the components in `obsm["X_pca"]` and, as the same array, in `X`. `obs` has `sample`,
    `condition` (control or case), `severity`, `age` (unrelated to the cells), `batch` and `cell_type`.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.simulated_cohort(2000, 10)
    >>> adata.obsm["X_pca"].shape, adata.obs["sample"].nunique()
    ((2000, 50), 10)
    """
    if not (n_cells >= n_samples >= 1 and n_types >= 2 and n_pcs >= 1 and n_batches >= 1):
        raise ValueError("Ask for at least one cell per sample, two cell types, one component and one batch.")
    rng = np.random.default_rng(rng)
    is_case = np.arange(n_samples) % 2
    severity = is_case * rng.uniform(0.5, 1.5, n_samples)
    batch = np.arange(n_samples) // 2 % n_batches
    share = rng.lognormal(0, size_spread, n_samples)
    sizes = 1 + np.diff(np.round(np.cumsum(share) / share.sum() * (n_cells - n_samples)), prepend=0)
    codes = np.repeat(np.arange(n_samples), sizes.astype(int))

    abundance = rng.normal(0, 0.6, n_types) + rng.normal(0, 0.3, (n_samples, n_types))
    abundance[:, :2] += 0.5
    abundance[:, 0] += effect * severity
    shares = np.exp(abundance) / np.exp(abundance).sum(axis=1, keepdims=True)
    counts = rng.multinomial(sizes.astype(int), shares)
    types = np.repeat(np.tile(np.arange(n_types), n_samples), counts.ravel())

    spectrum = (1 + np.arange(n_pcs)) ** -0.5
    centres = np.zeros((n_types, n_pcs))
    shifts = rng.normal(0, 1.5, (n_batches, n_pcs)) * spectrum * (n_batches > 1)
    x = np.empty((n_cells, n_pcs), np.float32)
    for kind in range(n_types):
        if kind:
            centres[kind] = centres[rng.integers(kind)] + rng.normal(0, 1.5, n_pcs) * spectrum
        cells = np.flatnonzero(types == kind)
        state = rng.normal(0, 0.2, (n_samples, _LATENT))
        state[:, 0] += effect * severity * (kind == 1)
        latent = state[codes[cells]] + rng.standard_normal((len(cells), _LATENT))
        axes = rng.normal(0, 0.7, (_LATENT, n_pcs)) * spectrum
        offsets = centres[kind] + shifts * rng.normal(1, 0.3, shifts.shape)
        noise = 0.3 * rng.standard_normal((len(cells), n_pcs), np.float32)
        x[cells] = offsets[batch[codes[cells]]] + latent @ axes + noise

    samples = pd.DataFrame(
        {
            "sample": _sample_names(n_samples),
            "condition": pd.Categorical.from_codes(is_case, ["control", "case"]),
            "severity": severity,
            "age": rng.integers(25, 80, n_samples),
            "batch": pd.Categorical.from_codes(batch, [f"batch {i + 1}" for i in range(n_batches)]),
        }
    )
    obs = _cells(samples, codes)
    obs["cell_type"] = pd.Categorical.from_codes(types, [f"type {i + 1}" for i in range(n_types)])
    # With so few features, scanpy's tools read `X` and ignore the PCA.
    return AnnData(x, obs=obs, obsm={"X_pca": x})


def swiss_roll(
    n_samples: int = 100,
    cells_per_sample: int = 100,
    *,
    spread: float = 2.5,
    n_dims: int = 10,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate Gaussian samples on a swiss roll, where the true geodesic distances are known.

    The roll has angles from 1.5 pi to 4.5 pi and a width of 21. Centres are uniform on it; the
    tails of samples near its edges reach beyond them.

    Parameters
    ----------
    n_samples, cells_per_sample
        Number of samples, and of points in each.
    spread
        Standard deviation of a sample in the unrolled plane.
    n_dims
        The roll is turned at random into this many dimensions, 3 or more.
    rng
        Seed or generator.

    Returns
    -------
    An AnnData with the points in `X`, their place in the plane in `obsm["X_unrolled"]`, and in `obs`:
    `sample`, and its centre's `position` along the roll and `height` across it.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.swiss_roll(20, 50)
    >>> adata.shape, adata.obsm["X_unrolled"].shape
    ((1000, 10), (1000, 2))
    """
    if not (n_samples >= 1 and cells_per_sample >= 1 and n_dims >= 3):
        raise ValueError("Ask for at least one sample, one point per sample and three dimensions.")
    rng = np.random.default_rng(rng)
    angles = np.linspace(0, 8 * np.pi, 8192)
    lengths = (angles * np.hypot(1, angles) + np.arcsinh(angles)) / 2
    start, end = np.interp([1.5 * np.pi, 4.5 * np.pi], angles, lengths)
    centres = rng.uniform(0, [end - start, 21], (n_samples, 2))
    codes = np.repeat(np.arange(n_samples), cells_per_sample)
    plane = centres[codes] + rng.normal(0, spread, (len(codes), 2))
    angle = np.interp(start + plane[:, 0], lengths, angles)
    rotation = np.linalg.qr(rng.standard_normal((n_dims, 3)))[0].T
    x = np.column_stack([angle * np.cos(angle), plane[:, 1], angle * np.sin(angle)]) @ rotation
    samples = pd.DataFrame(
        {"sample": _sample_names(n_samples), "position": centres[:, 0], "height": centres[:, 1]}
    )
    return AnnData(x.astype(np.float32), obs=_cells(samples, codes), obsm={"X_unrolled": plane})
