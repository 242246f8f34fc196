"""The comparisons of Tong et al. (2021). Prints the tables of docs/comparison.md and draws its figures.

python tests/benchmarks/comparison.py roll    accuracy against time on the swiss roll
python tests/benchmarks/comparison.py seeds   the defaults' accuracy on five more rolls
python tests/benchmarks/comparison.py line    distance from one point along a line
"""

import sys
from functools import partial
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import ot
import pandas as pd
from anndata import AnnData
from common import authors_distances, authors_package, precision_at_10, scanpy_graph, spearman, timed
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph

import scdemd

FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def ours(adata, tool=scdemd.tl.diffusion_emd, sample_key="sample", **options):
    result = tool(adata, sample_key, key_added="result", copy=True, **options)
    return scdemd.get.distances(result, key="result").to_numpy()


def authors(adata, **options):
    adata = adata.copy()
    scanpy_graph(adata, "X")
    return authors_distances(adata, **options)


def tree(adata, **options):
    """Run a baseline of the authors' package. Its quadtree takes only points in the unit cube."""
    # The data span at most three dimensions, and each further one would double the quadtree's boxes.
    x = PCA(min(3, adata.n_vars)).fit_transform(adata.X.astype(float))
    x = (x - x.min(axis=0)) / np.ptp(x, axis=0).max()
    members = pd.get_dummies(adata.obs["sample"]).to_numpy(float)
    np.random.seed(0)  # noqa: NPY002 (the trees take no generator)
    masses, lengths = authors_package().MetricTree(**options).fit_transform(x, members / members.sum(axis=0))
    return squareform(pdist(masses.toarray() * lengths, "cityblock"))


def exact(cost):
    value, log = ot.emd2([], [], cost, log=True)
    assert log["result_code"] == 1, log["warning"]
    return value


def sinkhorn(cost, epsilon):
    return ot.sinkhorn2([], [], cost, epsilon * cost.mean(), stopThr=1e-4)


def transport(adata, solve=exact, *, geodesic=False, points=None, use_rep=None):
    """Solve each pair of samples, on the first `points` of each, with straight or shortest paths."""
    adata = adata[adata.obs.groupby("sample").head(points or adata.n_obs).index]
    x = np.asarray(adata.obsm[use_rep] if use_rep else adata.X, float)
    samples = adata.obs.groupby("sample").indices.values()
    paths = dijkstra(kneighbors_graph(x, 14, mode="distance"), directed=False) if geodesic else None
    costs = (paths[np.ix_(a, b)] if geodesic else cdist(x[a], x[b]) for a, b in combinations(samples, 2))
    return squareform([solve(cost) for cost in costs])


def entropic(adata, epsilon, **options):
    return transport(adata, partial(sinkhorn, epsilon=epsilon), **options)


quadtree = partial(tree, tree_type="quad")
cluster_tree = partial(tree, tree_type="cluster", n_clusters=4)

# Each method's function, its style in the figure, and its settings; `{}` is its default.
METHODS = {
    "scdemd diffusion_emd": (
        ours,
        "C3o",
        [{}, {"debias": False}, {"alpha": 0.5}, {"max_scale": 10}, {"max_scale": 8}, {"exact": True}],
    ),
    "scdemd manifold_emd": (partial(ours, tool=scdemd.tl.manifold_emd), "C1o", [{"manifold": "geodesic"}]),
    "DiffusionCheb": (
        authors,
        "C0s",
        [{}, {"cheb_order": 256}, {"max_scale": 12, "cheb_order": 256}, {"max_scale": 14, "cheb_order": 512}],
    ),
    "quadtree": (quadtree, "C2^", [{"n_levels": n} for n in (3, 5, 7)]),
    "cluster tree": (cluster_tree, "C8v", [{"n_levels": n} for n in (3, 5, 6)]),
    "Sinkhorn, Euclidean": (entropic, "C9P", [{"epsilon": e} for e in (0.3, 0.03)]),
    "Sinkhorn, geodesic": (partial(entropic, geodesic=True), "C4P", [{"epsilon": e} for e in (0.3, 0.03)]),
    "exact EMD, Euclidean": (transport, "C7D", [{"points": n} for n in (25, 100)]),
    "exact EMD, geodesic": (partial(transport, geodesic=True), "kD", [{"points": n} for n in (25, 50, 100)]),
}


def measure_roll(adata):
    truth = transport(adata, use_rep="X_unrolled")
    for method in (ours, authors):  # compile at full size, where other code runs than on small data
        method(adata)
    small, rows = scdemd.datasets.swiss_roll(20, 100, spread=8), []
    for name, (method, _, settings) in METHODS.items():
        for options in settings:
            method(small, **options)
            seconds, found = timed(method, adata, **options)
            setting = ", ".join(f"{key}={value!r}" for key, value in options.items()) or "default"
            rows.append((name, setting, seconds, spearman(found, truth), precision_at_10(found, truth)))
            print("| {} | {} | {:.2f} | {:.3f} | {:.3f} |".format(*rows[-1]), flush=True)
    print(f"scanpy's graph, within each time of DiffusionCheb: {timed(scanpy_graph, adata, 'X')[0]:.2f} s")
    return pd.DataFrame(rows, columns=["method", "setting", "seconds", "Spearman", "P@10"])


def draw_roll(table):
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for ax, score in zip(axes, ["Spearman", "P@10"], strict=True):
        for name, rows in table.groupby("method", sort=False):
            ax.plot(rows["seconds"], rows[score], METHODS[name][1], alpha=0.85, label=name)
        defaults = table[table["setting"] == "default"]
        ax.plot(
            defaults["seconds"], defaults[score], "ko", ms=13, mfc="none", mew=0.8, label="default options"
        )
        ax.set(xscale="log", xlabel="seconds", ylabel=f"{score} against geodesic EMD")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.grid(color="0.92")
        ax.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(FIGURES / "comparison_roll.png", dpi=110)


def print_seeds():
    scores = {"scdemd diffusion_emd": [], "DiffusionCheb": []}
    for seed in range(1, 6):
        adata = scdemd.datasets.swiss_roll(rng=seed)
        truth = transport(adata, use_rep="X_unrolled")
        for name, rows in scores.items():
            found = METHODS[name][0](adata)
            rows.append((spearman(found, truth), precision_at_10(found, truth)))
    for name, rows in scores.items():
        ranges = (f"{one.mean():.3f} ({one.min():.3f} to {one.max():.3f})" for one in np.transpose(rows))
        print("| {} | {} | {} |".format(name, *ranges))


def measure_line(n=500):
    """Return each method's distances from the middle point to all points, each a sample of its own."""
    x = np.linspace(0, 1, n)
    adata = AnnData(x[:, None], obs={"sample": pd.Categorical([f"{i:04d}" for i in range(n)])})
    adata.obsm["points"] = np.eye(n)
    weighted = partial(ours, sample_key=None, weights_key="points")
    methods = {
        "scdemd": weighted,
        "scdemd, alpha=0.5": partial(weighted, alpha=0.5),
        "DiffusionCheb": authors,
        "quadtree": partial(quadtree, n_levels=7),
        "cluster tree": partial(cluster_tree, n_levels=4),
    }
    table = pd.DataFrame({name: method(adata)[n // 2] for name, method in methods.items()}, x - x[n // 2])
    table /= table.max()
    for name, found in table.items():
        rank, step = spearmanr(found, abs(table.index))[0], found.diff().abs().max()
        print(f"| {name} | {rank:.3f} | {step:.2f} |")
    return table


def draw_line(table):
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), sharey=True, layout="constrained")
    table.iloc[:, :3].plot(ax=axes[0], color=["C3", "C1", "C0"], title="Soft densities")
    table.iloc[:, 3:].plot(ax=axes[1], color=["C2", "C8"], title="Hard bins")
    for ax in axes:
        ax.set(xlabel="position, from the middle point", ylabel="distance, as a share of the largest")
        ax.legend(loc="lower left", frameon=False)
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(FIGURES / "comparison_line.png", dpi=110)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["roll"]:
            draw_roll(measure_roll(scdemd.datasets.swiss_roll()))
        case ["seeds"]:
            print_seeds()
        case ["line"]:
            draw_line(measure_line())
        case _:
            sys.exit(__doc__)
