"""The definitions, written out with dense matrices, as independent answers."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.spatial.distance import pdist, squareform


def dense_walk(graph, anisotropy=1.0):
    kernel = graph.toarray().astype(float) + np.eye(graph.shape[0])
    scale = kernel.sum(axis=1) ** -anisotropy
    kernel *= np.outer(scale, scale)
    return kernel / kernel.sum(axis=1, keepdims=True)


def diffused(graph, measures, t, anisotropy=1.0):
    """The rows of `measures` after `t` single steps, in plain scipy."""
    kernel = graph.astype(float) + sparse.eye_array(graph.shape[0])
    scale = sparse.diags_array(np.ravel(kernel.sum(axis=1)) ** -anisotropy)
    kernel = scale @ kernel @ scale
    walk = sparse.diags_array(1 / np.ravel(kernel.sum(axis=1))) @ kernel
    measures = measures.toarray() if sparse.issparse(measures) else measures
    for _ in range(t):
        measures = measures @ walk
    return measures


def dense_demd(graph, measures, max_scale, alpha=0.25, anisotropy=1.0):
    """Diffusion EMD between the rows of `measures`."""
    power, densities = dense_walk(graph, anisotropy), []
    for _ in range(max_scale + 1):
        densities.append(measures @ power)
        power = power @ power
    bands = [
        2 ** (-(max_scale - k - 1) * alpha) * (densities[k + 1] - densities[k]) for k in range(max_scale)
    ]
    return squareform(pdist(np.hstack([*bands, densities[-1]]), "cityblock"))


def sample_measures(adata):
    """Samples by cells, in the order of the stored result."""
    members = (
        adata.obs["sample"].to_numpy(str) == np.asarray(adata.uns["diffusion_emd"]["samples"], str)[:, None]
    )
    return members / members.sum(axis=1, keepdims=True)


def stored_demd(adata, measures=None):
    """The dense formula on the stored graph, with the stored options."""
    options = {
        name: adata.uns["diffusion_emd"]["params"][name] for name in ("max_scale", "alpha", "anisotropy")
    }
    measures = sample_measures(adata) if measures is None else measures
    return dense_demd(adata.obsp["diffusion_emd_connectivities"], measures, **options)


def dense_permanova(distances, variable, covariates):
    """R2 and pseudo-F from hat matrices (McArdle and Anderson)."""
    n = len(distances)
    centring = np.eye(n) - 1 / n
    inner = -0.5 * centring @ np.square(distances) @ centring
    reduced = np.column_stack([np.ones(n), covariates])
    small, full = (model @ np.linalg.pinv(model) for model in (reduced, np.column_stack([reduced, variable])))
    between, within = np.trace((full - small) @ inner), np.trace((np.eye(n) - full) @ inner)
    return between / np.trace(inner), between / np.trace(full - small) / within * (n - np.trace(full))


def cells(x, sample, **columns):
    """An AnnData of points without features."""
    obs = pd.DataFrame({"sample": sample, **columns}).set_axis(np.arange(len(x)).astype(str))
    return AnnData(obs=obs, obsm={"X_pca": np.asarray(x)})


def upper(matrix):
    return np.asarray(matrix)[np.triu_indices(len(matrix), 1)]
