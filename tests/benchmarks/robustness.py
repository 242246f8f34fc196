"""Hard cohorts for `tl.diffusion_emd`: python robustness.py [hubs tumours copies]."""

import numpy as np
import pandas as pd
from anndata import AnnData
from common import coordinates, main, pairs, real, spearman, thinned

import scdemd


def demd(adata, **options):
    scdemd.tl.diffusion_emd(adata, "sample", **options)
    return scdemd.get.distances(adata).to_numpy()


def hubs():
    """A random fifth of the kidney patients is cut to 12 rows: its part of the others' 3 nearest."""
    whole = real("kidney_glomeruli")
    sizes = whole.obs["sample"].value_counts(sort=False)
    whole = whole[whole.obs["sample"].isin(sizes.index[sizes >= 50])].copy()
    truth, sizes = demd(whole), whole.obs["sample"].value_counts(sort=False)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        is_cut = rng.permutation(len(sizes)) < len(sizes) / 5
        found = demd(thinned(whole, sizes.mask(is_cut, 12), rng))
        nearest = np.argsort(found[~is_cut], axis=1)[:, 1:4]
        yield {
            "seed": seed,
            "hub share": is_cut[nearest].mean(),
            "Spearman with uncut": spearman(found, truth),
        }


def private_tumours(shared, n_strays, rng, size=300):
    """14 samples with 40% of `shared` cells, and 60% in a cluster of their own, of one of two subtypes.

    Strays lie evenly on the way from each cluster to the shared cells.
    """
    dims, spread, subtype = shared.shape[1], np.sqrt(shared.var(axis=0).sum()), np.arange(14) % 2
    directions = rng.normal(size=(16, dims)) / np.sqrt(dims)
    centres = shared.mean(axis=0) + spread * (7.5 * directions[14 + subtype] + 1.5 * directions[:14])
    clouds = []
    for centre in centres:
        normal = shared[rng.choice(len(shared), size * 2 // 5, replace=False)]
        tumour = centre + 0.3 * spread * rng.normal(size=(size - len(normal), dims)) / np.sqrt(dims)
        tumour[:n_strays] = np.linspace(centre, normal[0], n_strays + 2)[1:-1]
        clouds += [normal, tumour]
    obs = (
        pd.DataFrame({"sample": np.arange(14), "subtype": subtype})
        .astype(str)
        .loc[np.repeat(range(14), size)]
    )
    return AnnData(obs=obs.set_axis(np.arange(len(obs)).astype(str)), obsm={"X_pca": np.vstack(clouds)})


def tumours():
    """Mean distance between subtypes over that within, and the subtypes' p-value."""
    for name in ("sadefeldman_melanoma", "stephenson_covid"):
        for n_strays in (0, 1, 3, 10):
            adata = private_tumours(coordinates(real(name)), n_strays, np.random.default_rng(n_strays))
            found, subtype = pairs(demd(adata)), scdemd.get.samples(adata).obs["subtype"].to_numpy()
            same = pairs(subtype[:, None] == subtype)
            scdemd.tl.sample_association(adata, "subtype")
            yield {
                "shared cells": name,
                "strays": n_strays,
                "ratio": found[~same].mean() / found[same].mean(),
                "pval": scdemd.get.association(adata)["pval"].iloc[0],
            }


def copies():
    """Identical cells: the worst pair against `exact=True` with a quarter, and the kernels with a tenth."""
    inputs = {
        f"simulated, {n:,} cells, seed {seed}": scdemd.datasets.simulated_cohort(
            n, 12, n_types=4, n_pcs=8, effect=2, size_spread=0.3, rng=seed
        )
        for n, seed in ((1800, 0), (1800, 1), (1800, 2), (8000, 3))
    }
    for name, whole in (inputs | {name: real(name) for name in ("aml_flow", "debiasi_covid_cd8")}).items():
        tenth, quarter = (AnnData(obs=whole.obs, obsm={"X_pca": coordinates(whole).copy()}) for _ in range(2))
        tenth.obsm["X_pca"][::10] = quarter.obsm["X_pca"][::4] = coordinates(whole)[0]
        errors = pairs(demd(quarter, debias=False)) / pairs(demd(quarter, debias=False, exact=True)) - 1
        yield {
            "input": name,
            "worst pair": np.abs(errors).max(),
            "decay against gauss": spearman(demd(tenth, kernel="decay"), demd(tenth)),
        }


if __name__ == "__main__":
    main(hubs, tumours, copies)
