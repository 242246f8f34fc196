"""Accuracy and speed: `python manifold_emd.py {roll,independent,stability,loop,euclidean,real,million}`."""

import sys
from itertools import combinations

import anndata as ad
import numpy as np
import ot
import pandas as pd
from common import measured, real, thinned, timed
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import scdemd

MANIFOLDS = ["geodesic", "ltsa", "diffusion", "lle", "laplacian", "euclidean"]


def some_pairs(n_samples, n_pairs):
    pairs = np.column_stack(np.triu_indices(n_samples, 1))
    return np.random.default_rng(0).permutation(pairs)[:n_pairs]


def exact_loop(adata, x, pairs, power):
    """Return POT's exact Wasserstein distances between the cells of these pairs of samples."""
    codes, x = adata.obs["sample"].cat.codes.to_numpy(), np.asarray(x, float)
    metric = "euclidean" if power == 1 else "sqeuclidean"
    costs = (cdist(x[codes == i], x[codes == j], metric) for i, j in pairs)
    return np.array(
        [ot.emd2([], [], cost / cost.max(), numItermax=10**9) * cost.max() for cost in costs]
    ) ** (1 / power)


def ours(adata, pairs, **options):
    scdemd.tl.manifold_emd(adata, "sample", **options)
    return scdemd.get.distances(adata, key="manifold_emd").to_numpy()[tuple(pairs.T)]


def roll(shared):
    adata, pairs = scdemd.datasets.swiss_roll_sets(shared=shared, rng=1), some_pairs(99, 300)
    truth = exact_loop(adata, adata.obsm["X_unrolled"], pairs, 1)
    for manifold in MANIFOLDS:
        print(f"{manifold}: Spearman {spearmanr(ours(adata, pairs, manifold=manifold), truth)[0]:.3f}")


def stability():
    """Change the seed, add a stray cell, and draw all samples from one pool."""
    rng, covid, every = np.random.default_rng(0), real("stephenson_covid"), some_pairs(20, 190)
    covid = thinned(covid, pd.Series(300, covid.obs["sample"].unique().astype(str)), rng)
    runs = list(combinations([ours(covid, every, rng=seed) for seed in range(5)], 2))
    agreement = [spearmanr(*two)[0] for two in runs]
    apart = [abs(np.log(first.mean() / second.mean())) for first, second in runs]
    print(f"seeds: Spearman {np.mean(agreement):.3f} (least {min(agreement):.3f})")
    print(f"seeds: means {np.expm1(np.mean(apart)):.1%} apart (most {np.expm1(max(apart)):.1%})")

    ratios, sample = [], np.repeat(np.arange(8), 200)
    for _ in range(8):
        x = rng.normal(size=(1600, 10))
        x[:, 0] += rng.normal(0, 1, 8)[sample]
        x[1:, 1] += 12 * (rng.random(1599) < rng.uniform(0, 0.04, 8)[sample[1:]])
        adata = ad.AnnData(x, obs={"sample": sample})
        before = ours(adata, some_pairs(8, 28)).mean()
        adata.X[0] = 6.5 * np.eye(10)[1]
        ratios.append(ours(adata, some_pairs(8, 28)).mean() / before)
    print(f"a stray cell: distances times {min(ratios):.2f} to {max(ratios):.2f}")

    pool = real("kang_8donors")
    pool = pool[rng.permutation(pool.n_obs)[:600]].copy()
    pool.obs["sample"] = np.arange(600) % 20
    print(
        f"one pool: {ours(pool, every).mean() / ours(pool, every, debias=False).mean():.2f} of the noise kept"
    )


def loop(adata, manifold="diffusion"):
    """Compare with POT on the cells, with the same ground cost. Its time is scaled up from 20 pairs."""
    n = adata.obs["sample"].nunique()
    pairs, power = some_pairs(n, 20), 1 if manifold == "euclidean" else 2
    ours(scdemd.datasets.simulated_cohort(3000, 3), some_pairs(3, 3), n_landmarks=50)
    seconds = timed(ours, adata, pairs, manifold=manifold)[0]
    alone, found = timed(ours, adata, pairs, manifold=manifold, debias=False)
    peer, truth = timed(exact_loop, adata, adata.obsm["X_manifold_emd_coords"], pairs, power)
    peer *= n * (n - 1) / 2 / len(pairs)
    print(f"{seconds:.1f} s ({alone:.1f} s with debias=False) against {peer:.0f} s: {peer / seconds:.0f}x")
    print(f"Spearman {spearmanr(found, truth)[0]:.4f}, median ratio {np.median(found / truth):.3f}")


def million():
    adata = scdemd.datasets.simulated_cohort(1_000_000, 200)
    print("{:.0f} s, {:.2f} GB".format(*measured(scdemd.tl.manifold_emd, adata, "sample")))
    for read in (scdemd.get.transport_plan, scdemd.pl.transport):
        print(f"{read.__name__}: {timed(read, adata, 'S001', 'S002', key='manifold_emd')[0]:.2f} s")


if __name__ == "__main__":
    {
        "roll": lambda: roll(shared=True),
        "independent": lambda: roll(shared=False),
        "stability": stability,
        "loop": lambda: loop(scdemd.datasets.simulated_cohort(100_000, 50, size_spread=0)),
        "euclidean": lambda: loop(scdemd.datasets.simulated_cohort(100_000, 50, size_spread=0), "euclidean"),
        "real": lambda: loop(real("bodenmiller_bcrxl")),
        "million": million,
    }[sys.argv[1]]()
