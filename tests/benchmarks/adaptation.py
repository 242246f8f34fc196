"""Adaptation against Harmony: `python adaptation.py {pairs,more-pairs,gains,matches,options,speed,...}`."""

import sys
from functools import cache, partial

import anndata as ad
import numpy as np
import pandas as pd
from common import coordinates, measured, real, timed
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import scdemd

PAIRS = [
    ("pbmc_3chem", "3pv2", "3pv1"),
    ("pbmc_3chem", "5p", "3pv1"),
    ("kang_ctrl_stim", "stim", "ctrl"),
    ("cell_lines", "jurkat", "half"),
    ("hipc_tcell", "Yale1A", "Stanford1A"),
    ("hipc_tcell", "Miami1A", "Stanford1A"),
]
MORE_PAIRS = [
    ("pbmc_3chem", "3pv1", "3pv2"),
    ("pbmc_3chem", "5p", "3pv2"),
    ("pbmc_3chem", "3pv2", "5p"),
    ("kang_ctrl_stim", "ctrl", "stim"),
    ("cell_lines", "t293", "half"),
    ("cell_lines", "half", "jurkat"),
    ("hipc_tcell", "NHLBI1A", "Stanford1A"),
    ("hipc_tcell", "UCLA1A", "Yale1A"),
    ("hipc_tcell", "Stanford1A", "Miami1A"),
    ("hipc_tcell", "Yale2A", "Stanford2A"),
]
CASES = ["as they are", "source lacks types", "reference lacks types", "source shifted"]


def two_batches(cohort, source, reference, case, seed, most=2000):
    """Return at most `most` cells a side. A side that lacks types loses a random third of the shared ones."""
    rng = np.random.default_rng(seed)
    column = "sample" if source in set(cohort.obs["sample"].unique()) else "batch"
    types = cohort.obs["cell_type"].to_numpy(str)
    sides = [
        rng.permutation(np.flatnonzero(cohort.obs[column] == name))[:most] for name in (source, reference)
    ]
    shared = np.intersect1d(*(types[side] for side in sides))
    if "lacks" in case:
        at = int(case.startswith("reference"))
        gone = rng.choice(shared, round(len(shared) / 3), replace=False)
        sides[at] = sides[at][~np.isin(types[sides[at]], gone)]
    rows = np.concatenate(sides)
    x, moved = coordinates(cohort)[rows].astype(float), np.arange(len(rows)) < len(sides[0])
    if case == "source shifted":
        x[moved] += 3 * x.std(axis=0) * rng.standard_normal(x.shape[1])
    if case == "channel gains":
        x[moved] = x[moved] * rng.lognormal(0, 0.4, x.shape[1]) + rng.normal(0, 0.5, x.shape[1])
    obs = {"batch": np.where(moved, "source", "reference"), "cell_type": types[rows]}
    return ad.AnnData(obs=pd.DataFrame(obs, index=rows.astype(str)), obsm={"X_pca": x})


def scores(x, types, is_reference, k=15):
    """Return the accuracy and the mixing of the source's cells whose type the reference has."""
    asked = ~is_reference & np.isin(types, types[is_reference])
    accuracy = KNeighborsClassifier(k).fit(x[is_reference], types[is_reference]).score(x[asked], types[asked])
    mixing, sizes = [], []
    for kind in np.unique(types[asked]):
        own = is_reference[types == kind]
        if len(own) > k:
            found = NearestNeighbors(n_neighbors=k).fit(x[types == kind]).kneighbors()[1][~own]
            mixing.append(min(1, own[found].mean() / own.mean()))
            sizes.append(len(found))
    return accuracy, np.average(mixing, weights=sizes)


def harmony(adata):
    import harmonypy

    return np.asarray(harmonypy.run_harmony(adata.obsm["X_pca"], adata.obs, "batch", verbose=False).Z_corr)


def ours(adata, reference="reference", **options):
    scdemd.tl.manifold_ot_adapt(adata, "batch", reference=reference, **options)
    return adata.obsm["X_manifold_ot"]


def compare(pairs, cases, methods, seeds):
    """Return accuracy and mixing for each case, pair and method, averaged over the seeds."""
    read, rows = cache(real), []
    for case in cases:
        for name, source, reference in pairs:
            for seed in seeds:
                adata = two_batches(read(name), source, reference, case, seed)
                truth = adata.obs["cell_type"].to_numpy(str), (adata.obs["batch"] == "reference").to_numpy()
                pair = f"{source} to {reference}"
                rows += [(case, pair, key, *scores(run(adata), *truth)) for key, run in methods.items()]
    table = pd.DataFrame(rows, columns=["case", "pair", "method", "accuracy", "mixing"])
    return table.groupby(["case", "pair", "method"], sort=False).mean()


def accuracy(pairs):
    methods = {"unadapted": coordinates, "Harmony": harmony, "scdemd": ours}
    table = compare(pairs, CASES, methods, range(10, 15)).unstack(sort=False)
    print(table.loc[CASES[0]].round(3).to_string())
    print(table.groupby("case", sort=False).mean().round(3).to_string())


def gains():
    pairs = [("hipc_tcell", f"{name}1A", "Stanford1A") for name in ("Yale", "NHLBI", "UCLA", "Miami")]
    methods = {"unadapted": coordinates, "Harmony": harmony, "scdemd": ours}
    print(compare(pairs, ["channel gains"], methods, range(10, 15)).unstack(sort=False).round(3).to_string())


def matches():
    """Adapt sorted populations: onto their own kind, and onto another."""
    lines, blood = real("cell_lines"), real("kang_8donors")
    types, half = blood.obs["cell_type"], blood.obs["sample"].cat.codes % 2 == 0
    cases = {
        "293T on Jurkat": (lines, lines.obs["batch"] == "t293", lines.obs["batch"] == "jurkat"),
        "monocytes on T cells": (
            blood,
            half & (types == "CD14+ Monocytes"),
            ~half & (types == "CD4 T cells"),
        ),
        "B cells on T cells": (blood, half & (types == "B cells"), ~half & (types == "CD4 T cells")),
        "B cells on PBMCs": (blood, half & (types == "B cells"), ~half),
    }
    for name, (cohort, source, reference) in cases.items():
        adata, moved = cohort[source | reference].copy(), source[source | reference].to_numpy()
        adata.obs["batch"] = np.where(moved, "source", "reference")
        runs = []
        for seed in range(5):
            is_moved = (ours(adata, labels_key="cell_type", rng=seed) != coordinates(adata)).any()
            runs.append(
                [is_moved, *adata.obs[["manifold_ot_matched", "manifold_ot_confidence"]][moved].mean()]
            )
        print("{}: moved {:.2f}, matched {:.2f}, confidence {:.2f}".format(name, *np.mean(runs, axis=0)))


def options():
    methods = {name: partial(ours, manifold=name) for name in ("geodesic", "euclidean", "diffusion")}
    methods["exact"] = partial(ours, solver="exact")
    methods["barycentric"] = partial(ours, manifold="diffusion", solver="exact", mapping="barycentric")
    print(compare(PAIRS, CASES[:1], methods, [10]).groupby("method", sort=False).mean().round(3))


def speed(adata, repeats=3):
    warm = scdemd.datasets.simulated_cohort(3000, 4, n_batches=2)
    ours(warm, None), harmony(warm)
    adata.obsm["X_pca"] = coordinates(adata)
    print(f"{adata.n_obs:,} cells in {adata.obs['batch'].nunique()} batches")
    print(f"scdemd's peak: {measured(ours, adata, None)[1]:.2f} GB")
    runs = {"scdemd": partial(ours, reference=None), "Harmony": harmony}
    runs["scdemd on one thread"] = partial(ours, reference=None, n_jobs=1)
    runs["scdemd with labels"] = partial(ours, reference=None, labels_key="cell_type")
    found = {"unadapted": coordinates(adata)}
    for name, run in runs.items():
        seconds, [found[name], *_] = zip(*(timed(run, adata) for _ in range(repeats)), strict=True)
        print(f"{name}: {np.median(seconds):.2f} s")
    params = adata.uns["manifold_ot"]["params"]
    source = next(name for name in adata.obs["batch"].unique() if name != params["reference"])
    for read in (scdemd.get.transport_plan, scdemd.pl.transport):
        print(f"{read.__name__}: {timed(read, adata, source, params['reference'])[0]:.2f} s")
    home = (adata.obs["batch"] == params["reference"]).to_numpy()
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.choice(np.flatnonzero(side), 5000, replace=False) for side in (home, ~home)])
    for name, x in found.items():
        print(name, np.round(scores(x[rows], adata.obs["cell_type"].to_numpy(str)[rows], home[rows]), 3))


if __name__ == "__main__":
    {
        "pairs": lambda: accuracy(PAIRS),
        "more-pairs": lambda: accuracy(MORE_PAIRS),
        "gains": gains,
        "matches": matches,
        "options": options,
        "speed": lambda: speed(scdemd.datasets.simulated_cohort(200_000, 100, n_batches=20)),
        "million": lambda: speed(scdemd.datasets.simulated_cohort(1_000_000, 200, n_batches=20), 1),
        "real": lambda: speed(real("hipc_tcell")),
    }[sys.argv[1]]()
