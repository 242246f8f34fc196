"""Time and memory: python speed.py [part ...], with the parts that the last line lists."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import authors_distances, coordinates, main, measured, pairs, real, scanpy_graph, spearman, timed

import scdemd
from scdemd import get, pl, tl
from scdemd.datasets import simulated_cohort

REPO = Path(__file__).parents[2]


def warm_up():
    tl.diffusion_emd(simulated_cohort(17_000), "sample")


def alone(function, *args):
    """Call a function in a fresh process, so that its memory is its own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def ours(n_cells, n_samples):
    warm_up()
    adata = simulated_cohort(n_cells, n_samples, rng=7)
    seconds, peak = measured(tl.diffusion_emd, adata, "sample")

    def size(value):
        return sum(map(size, value.values())) if isinstance(value, dict) else np.asarray(value).nbytes

    return {"seconds": seconds, "GB": peak, "stored MB": size(adata.uns["diffusion_emd"]) / 1e6}


def _input(name):
    """Return a cohort of `releases` and its options."""
    if name == "kidney":
        return real("kidney_glomeruli"), {}
    if name.startswith("marker"):
        adata = real("hipc_tcell")
        cells = np.random.default_rng(0).choice(adata.n_obs, int(name.split()[1]), replace=False)
        return adata[np.sort(cells), :1].copy(), {}
    n_cells, n_samples = map(int, name.split())
    if n_samples < 8000:
        return simulated_cohort(n_cells, n_samples, rng=7), {}
    return simulated_cohort(n_cells, n_samples, size_spread=0, rng=7), {"pairwise": False}


def one_input(name):
    warm_up()
    adata, options = _input(name)
    seconds, peak = measured(tl.diffusion_emd, adata, "sample", **options)
    return {"input": name, "seconds": seconds, "GB": peak}


def releases():
    """Inputs to compare releases on: run this with each on the path. INPUTS, split by commas, picks some."""
    names = "200000 100,1000000 200,100000 1000,400000 8000,kidney,marker 55000"
    for name in os.environ.get("INPUTS", names).split(","):
        yield alone(one_input, name)


def scanpys(n_cells, n_samples):
    scanpy_graph(simulated_cohort(10_000))
    seconds, peak = measured(scanpy_graph, simulated_cohort(n_cells, n_samples, rng=7))
    return {"scanpy seconds": seconds, "scanpy GB": peak}


def first_use():
    """The import after anndata's, and the quickstart with an empty and a filled compilation cache."""
    code = "import anndata, time; t = time.perf_counter(); import scdemd; print(time.perf_counter() - t)"
    yield {"import": float(subprocess.check_output([sys.executable, "-c", code]))}
    with tempfile.TemporaryDirectory() as folder:
        options = {
            "cwd": folder,
            "env": os.environ | {"NUMBA_CACHE_DIR": folder},
            "check": True,
            "capture_output": True,
        }
        for cache in ("empty", "filled"):
            seconds = timed(subprocess.run, [sys.executable, REPO / "tutorials/quickstart.py"], **options)[0]
            yield {"cache": cache, "quickstart": seconds}


def peers():
    """200,000 cells in 100 samples, against scanpy's neighbours and DiffusionEMD."""
    yield {"method": "scdemd from PCA", **alone(ours, 200_000, 100)}
    scanpy_graph(small := simulated_cohort(10_000))
    authors_distances(small)
    tl.diffusion_emd(small, "sample", neighbors_key="neighbors")
    adata = simulated_cohort(200_000, 100, rng=7)
    yield {"sc.pp.neighbors": timed(scanpy_graph, adata)[0]}
    for _ in range(3):
        yield {"scdemd, graph given": timed(tl.diffusion_emd, adata, "sample", neighbors_key="neighbors")[0]}
    seconds, peak = measured(authors_distances, adata)
    yield {"DiffusionEMD, graph given": seconds, "GB": peak}


def scaling():
    """From PCA to distances, against scanpy's neighbour search alone. Draws the figure of the docs."""
    rows = []
    for size in ((5000, 20), (30_000, 50), (200_000, 100), (1_000_000, 200)):
        rows.append({"cells": size[0], "samples": size[1], **alone(ours, *size), **alone(scanpys, *size)})
        yield rows[-1]
    table = pd.DataFrame(rows)
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
    for ax, name, label in zip(axes, ("seconds", "GB"), ("seconds", "peak memory (GB)"), strict=True):
        ax.plot(table["cells"], table[f"scanpy {name}"], "o-", color="0.6", label="scanpy's neighbours alone")
        ax.plot(table["cells"], table[name], "o-", label="scdemd, from PCA to distances")
        ax.set(xscale="log", yscale="log" if name == "seconds" else "linear", xlabel="cells", ylabel=label)
        ax.spines[["top", "right"]].set_visible(False)
    axes[1].set_ylim(bottom=0)
    axes[1].legend(frameon=False)
    figure.savefig(REPO / "docs/figures/scaling.png", dpi=100)


def threads():
    """One thread against two: the median of three turns each."""
    warm_up()
    for size in ((200_000, 100), (1_000_000, 200)):
        adata = simulated_cohort(*size, rng=7)
        turns = [[timed(tl.diffusion_emd, adata, "sample", n_jobs=n)[0] for n in (1, 2)] for _ in range(3)]
        one, two = np.median(turns, axis=0)
        yield {"cells": size[0], "one": one, "two": two, "ratio": one / two}


def nearest():
    """The 10 nearest among thousands of samples of 50 cells, against all pairs of the embedding."""
    from scdemd._diffusion import Embedding, distances
    from scdemd._parallel import threads
    from scdemd._stats import nearest_by_row

    get.nearest_samples(tl.diffusion_emd(simulated_cohort(12_000, 600), "sample", pairwise=False, copy=True))
    for n in (10_000, 15_000):
        adata = simulated_cohort(50 * n, n, size_spread=0, rng=7)
        embedding = timed(tl.diffusion_emd, adata, "sample", pairwise=False)[0]
        (search, found), result = timed(get.nearest_samples, adata), adata.uns["diffusion_emd"]
        rows = Embedding(result["embedding"], None, result["origin"])
        with threads():
            every_pair, truth = timed(
                lambda rows: nearest_by_row(distances(rows, rows, None), 10).indices, rows
            )
        hits = found["neighbor"].to_numpy().reshape(-1, 10, 1) == result["samples"][truth][:, None]
        yield {
            "samples": n,
            "embedding": embedding,
            "search": search,
            "all pairs": every_pair,
            "recall": hits.sum() / truth.size,
        }


def calls():
    """Every other public call, in seconds, and then on the table of samples. Plots are drawn too."""

    def drawn(plot, *args):
        np.ravel(plot(*args, show=False))[0].figure.canvas.draw()
        plt.close("all")

    def each(adata):
        new = adata.obs["sample"].cat.codes.to_numpy() % 8 == 0
        query, reference = adata[new].copy(), adata[~new].copy()
        tl.diffusion_emd(reference, "sample")
        options = {"groups": adata.obs["condition"].iloc[0]}
        if "cell_type" not in adata.obs:
            adata.obs["cell_type"] = coordinates(adata).argmax(axis=1)
        steps = {
            tl.diffusion_emd: (["sample"], {}),
            tl.sample_association: (["condition"], {}),
            tl.driver_cells: (["condition"], options),
            tl.cell_type_association: (["condition", "cell_type"], options),
            tl.driver_genes: (["condition"], {"cell_type_key": "cell_type", **options}),
            tl.predict_samples: (["condition"], {}),
            tl.sample_clusters: ([], {}),
        }
        row = {tool.__name__: timed(tool, adata, *args, **more)[0] for tool, (args, more) in steps.items()}
        row["project_samples"] = timed(tl.project_samples, query, reference, "sample", use_rep="X_pca")[0]
        readers = get.distances, get.embedding, get.nearest_samples, get.samples, get.driver_genes
        plots = pl.samples, pl.distances, pl.sample_qc, pl.association, pl.drivers, pl.cell_type_association
        row["slowest get"] = max(timed(read, adata)[0] for read in readers)
        row["slowest pl"] = max(
            timed(drawn, plot, adata)[0] for plot in (*plots, pl.driver_genes, pl.predictions)
        )
        table = get.samples(adata)
        for tool in (tl.sample_association, tl.predict_samples, tl.sample_clusters):
            row[f"{tool.__name__}, table"] = timed(tool, table, *steps[tool][0])[0]
        return row

    each(simulated_cohort(20_000))
    for name in ("sadefeldman_melanoma", "kidney_glomeruli"):
        yield {"input": name, **each(real(name))}
    for size in ((100_000, 1000), (1_000_000, 200)):
        yield {"input": size, **each(simulated_cohort(*size, rng=7))}


def at_scale():
    """The default's plain distances against `exact=True` on the same graph, for up to 16 samples."""
    for name, adata in (
        ("hipc_tcell", real("hipc_tcell")),
        ("simulated", simulated_cohort(1_000_000, 200, rng=7)),
    ):
        tl.diffusion_emd(adata, "sample", debias=False)
        fast = get.distances(adata).iloc[:16, :16]
        adata.obsm["few"] = pd.DataFrame({sample: adata.obs["sample"] == sample for sample in fast.index})
        tl.diffusion_emd(
            adata,
            weights_key="few",
            neighbors_key="diffusion_emd_connectivities",
            exact=True,
            key_added="exact",
        )
        exact = scdemd.get.distances(adata, key="exact")
        yield {
            "input": name,
            "median error": np.median(np.abs(pairs(fast) / pairs(exact) - 1)),
            "Spearman": spearman(fast, exact),
        }


if __name__ == "__main__":
    main(first_use, releases, peers, scaling, threads, nearest, calls, at_scale)
