"""Real cells under labels whose truth is known: nulls, and planted effects. The label is `obs["group"]`."""

from functools import cache

import anndata as ad
import numpy as np
import pandas as pd
from common import coordinates, real

import scdemd

read = cache(real)

#: The cohorts with two real groups of five or more samples of 160 cells, and those groups.
REAL_LABELS = {
    "sadefeldman_melanoma": ("R", "NR"),
    "aml_flow": None,
    "bodenmiller_bcrxl": None,
    "good_bcpall_relapse": None,
    "krieg_antipd1": ("R", "NR"),
    "zhao_glioblastoma": None,
}
#: The cohorts with many samples of 300 cells or more.
BACKGROUNDS = (
    *("sadefeldman_melanoma", "stephenson_covid", "aml_flow"),
    *("good_bcpall_relapse", "krieg_antipd1", "leelatian_gbm_survival"),
)


@cache
def members(name):
    """Return the rows of each sample of a real cohort."""
    return read(name).obs.groupby("sample", observed=True).indices


def cohort(name, parts, **columns):
    """Make each of `parts`, which are rows of a real cohort, a sample. Columns have a value per sample."""
    whole, rows = read(name), np.concatenate(parts)
    obs = pd.DataFrame({"sample": np.arange(len(parts)), **columns})
    obs = obs.iloc[np.repeat(obs["sample"], list(map(len, parts)))].set_axis(np.arange(len(rows)).astype(str))
    if "cell_type" in whole.obs:
        obs["cell_type"] = whole.obs["cell_type"].to_numpy()[rows]
    return ad.AnnData(whole.X[rows], obs, whole.var[[]], obsm={"X_pca": coordinates(whole)[rows]})


def deal(rows, sizes, rng):
    return np.split(rng.permutation(rows), np.cumsum(sizes))[:-1]


def from_pool(sizes, rng, name="kang_8donors", **columns):
    """Deal a cohort's cells to samples at random."""
    return cohort(name, deal(read(name).n_obs, sizes, rng), **columns)


def from_patients(sizes, rng, name="sadefeldman_melanoma", **columns):
    """Thin random real samples to these sizes."""
    large = [rows for rows in members(name).values() if len(rows) >= max(sizes)]
    chosen = rng.permutation(len(large))[: len(sizes)]
    parts = [rng.permutation(large[at])[:size] for at, size in zip(chosen, sizes, strict=True)]
    return cohort(name, parts, **columns)


def unequal_counts(source, n_small, n_large, name):
    small = np.arange(n_small + n_large) < n_small
    return lambda rng: source(np.where(small, 40, 200), rng, name, group=small)


def overlapping_counts(rng):
    small = np.arange(20) < 5
    return from_pool(np.ceil(rng.lognormal(4.5 - 0.5 * small, 0.5)).astype(int), rng, group=small)


def falls_with_count(rng):
    counts = np.ceil(rng.lognormal(4, 0.6, 30)).astype(int)
    return from_pool(counts, rng, group=rng.lognormal(0, 0.6, 30) / counts)


def unequal_spread(rng):
    types, wide = read("kang_8donors").obs["cell_type"].cat.codes.to_numpy(), np.arange(25) < 5
    shares = np.bincount(types) / len(types)
    counts = np.array([rng.multinomial(120, rng.dirichlet(shares * (10 if one else 300))) for one in wide])
    by_type = [deal(np.flatnonzero(types == at), sizes, rng) for at, sizes in enumerate(counts.T)]
    return cohort("kang_8donors", [np.concatenate(parts) for parts in zip(*by_type, strict=True)], group=wide)


@cache
def dealt_whole(name, n_parts):
    """Deal each real sample to several, and embed them once: only the labels are drawn anew."""
    rng = np.random.default_rng(0)
    parts = [
        part for rows in members(name).values() for part in np.array_split(rng.permutation(rows), n_parts)
    ]
    adata = cohort(name, parts, donor=(np.arange(len(parts)) // n_parts).astype(str))
    return scdemd.tl.diffusion_emd(adata, "sample", copy=True)


def unnamed_donors(rng):
    adata = dealt_whole("stephenson_covid", 3)
    adata.obs["group"] = rng.permutation(20)[adata.obs["sample"] // 3] < 10
    return adata


def after_adaptation(rng):
    labs = read("hipc_tcell").obs["batch"]
    parts = [part for lab in ("NHLBI", "UCLA") for part in deal(np.flatnonzero(labs == lab), [200] * 10, rng)]
    follows = np.concatenate([rng.permutation(10) < 8, rng.permutation(10) < 2])
    adata = cohort("hipc_tcell", parts, group=follows, lab=np.repeat(["NHLBI", "UCLA"], 10))
    scdemd.tl.manifold_ot_adapt(adata, "lab", rng=rng)
    return adata


def groups_of_three(rng):
    adata = dealt_whole("sadefeldman_melanoma", 1)
    adata.obs["group"] = pd.Categorical(rng.permutation(48)[adata.obs["sample"]] // 3)
    return adata


def five_against_five(rng):
    parts = list(members("sadefeldman_melanoma").values())
    return cohort(
        "sadefeldman_melanoma", [parts[at] for at in rng.permutation(48)[:10]], group=np.arange(10) < 5
    )


NULLS = {
    "unequal spread": unequal_spread,
    "unnamed donors": unnamed_donors,
    "after adaptation": after_adaptation,
    "16 groups of 3": groups_of_three,
    "5 against 5": five_against_five,
    **{
        f"40 against 200 cells, {a} against {b} samples, {label}": unequal_counts(source, a, b, name)
        for label, source, name in (
            ("one pool", from_pool, "kang_8donors"),
            ("melanoma", from_patients, "sadefeldman_melanoma"),
        )
        for a, b in ((10, 10), (5, 15), (15, 5))
    },
    "overlapping counts": overlapping_counts,
    "a quantity that falls with the count": falls_with_count,
}


def real_labels(name, rng):
    """Draw 5 to 8 samples of 160 cells from each of two real groups."""
    condition = read(name).obs["condition"].to_numpy()
    large = [rows for rows in members(name).values() if len(rows) >= 160]
    sides = [
        [rows for rows in large if condition[rows[0]] == level]
        for level in REAL_LABELS.get(name) or pd.unique(condition)
    ]
    n = min(rng.integers(5, 9), *map(len, sides))
    parts = [rng.permutation(side[at])[:160] for side in sides for at in rng.permutation(len(side))[:n]]
    return cohort(name, parts, group=np.arange(2 * n) < n)


def rare_population(name, rng):
    """In half of up to 40 real samples, replace 1% of the cells with a population of their own."""
    large = [rows for rows in members(name).values() if len(rows) >= 300]
    parts = [rng.permutation(large[at])[:600] for at in rng.permutation(len(large))[:40]]
    adata = cohort(name, parts, group=np.arange(len(parts)) % 2 == 1)
    x = adata.obsm["X_pca"]
    region = np.argsort(np.square(x - rng.choice(x)).sum(axis=1))[: len(x) // 10]
    move = np.zeros(x.shape[1])
    move[rng.choice(len(move), 3, replace=False)] = 3
    rank = adata.obs.groupby("sample").cumcount() / adata.obs.groupby("sample")["sample"].transform("size")
    adata.obs["rare"] = rare = (adata.obs["group"] & (rank < 0.01)).to_numpy()
    x[rare] = x[rng.choice(region, rare.sum(), replace=False)] + move * x.std(axis=0)
    return adata


def dealt_pbmcs(rng):
    return from_pool([306] * 40, rng, group=np.arange(40) % 2 == 1)


def real_patients(name, rng):
    """A whole real cohort under random labels. Where it has no cell types, 8 k-means clusters stand in."""
    from sklearn.cluster import KMeans

    parts = list(members(name).values())
    adata = cohort(name, parts, group=rng.permutation(len(parts)) % 2 == 1)
    if "cell_type" not in adata.obs:
        adata.obs["cell_type"] = KMeans(8, random_state=0).fit_predict(adata.obsm["X_pca"]).astype(str)
    return adata


def cut(adata, kind, rng):
    """Cut one cell type to a third in the samples of the group."""
    hit = adata.obs["group"] & (adata.obs["cell_type"] == kind)
    return adata[~hit | (rng.random(adata.n_obs) < 1 / 3)].copy()


def tripled(adata, kind, rng):
    """Triple the counts of 40 well-expressed genes in one type of the group; `var["planted"]` marks them."""
    x, of_kind = adata.X.toarray(), (adata.obs["cell_type"] == kind).to_numpy()
    genes = rng.choice(np.argsort(-x[of_kind].mean(axis=0))[:200], 40, replace=False)
    x[np.ix_(of_kind & adata.obs["group"], genes)] *= 3
    adata.X, adata.var["planted"] = type(adata.X)(x), np.isin(np.arange(adata.n_vars), genes)
    return adata


def normalized(adata, pca=True):
    """Normalise counts and compute their PCA, as a user would."""
    import scanpy as sc

    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    if pca:
        sc.pp.pca(adata, 30, svd_solver="covariance_eigh")
    return adata
