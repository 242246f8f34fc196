"""`driver_cells` beside Milo and CNA: python peers.py [cuts rare nulls times].

It needs `pip install "pertpy[de]" "pydeseq2<0.6" cna`. DRAWS sets the number of draws, ONLY keeps the inputs
whose name has that text, and TOOLS names the tools to run.
"""

import os

import anndata as ad
import numpy as np
import pandas as pd
import planted
import scanpy as sc
from common import main, timed
from inference import CUTS, ONLY, calls_of, embedded, with_cut

from scdemd import tl

DRAWS = int(os.environ.get("DRAWS", 3))
FDR = 0.1

# Each tool returns, for each way to read its result, the sign of each cell's call, or 0.


def ours(adata):
    tl.driver_cells(embedded(adata), "group")
    return {"scdemd": np.sign(adata.obs["driver_cells_score"]) * (adata.obs["driver_cells_qval"] <= FDR)}


def neighbors(adata, k):
    # The exact search takes under a second at these sizes; scanpy's default must first be compiled.
    sc.pp.neighbors(adata, n_neighbors=k, use_rep="X_pca", transformer="sklearn")


def milo(k):
    def run(adata):
        import pertpy

        tool = pertpy.tl.Milo()
        data = tool.load(adata)
        neighbors(data["rna"], k)
        tool.make_nhoods(data["rna"])
        data = tool.count_nhoods(data, sample_col="sample")
        tool.da_nhoods(data, design="~group")
        table, members = data["milo"].var, data["rna"].obsm["nhoods"]
        signs = (np.sign(table["logFC"]) * (table["SpatialFDR"] <= FDR)).fillna(0).to_numpy()
        votes, held_by = members @ signs, members @ np.ones(len(signs))
        return {
            f"Milo {k}, any": np.sign(votes),
            f"Milo {k}, most": np.sign(votes) * (abs(votes) > held_by / 2),
        }

    return run


def covarying(adata):
    import cna

    neighbors(adata, 15)
    labels = adata.obs.groupby("sample", observed=True)["group"].first().astype(float)
    pval = cna.tl.association(adata, labels, "sample", seed=0)
    called = np.sign(adata.obs["coef"]).fillna(0) * (adata.obs["coef_fdr"] <= FDR)
    return {"CNA": called, "CNA, global p <= 0.05": called * (pval <= 0.05)}


# Milo's docstrings build scanpy's default graph of 15 neighbours, and pertpy's guide one of 150.
ALL_TOOLS = {"scdemd": ours, "milo15": milo(15), "milo150": milo(150), "cna": covarying}
TOOLS = {name: ALL_TOOLS[name] for name in os.environ.get("TOOLS", " ".join(ALL_TOOLS)).split()}


def bare(adata):
    """Return what every tool starts from: the PCA, the samples and their group."""
    obs = adata.obs[["sample", "group"]].astype({"sample": str}).astype({"sample": "category"})
    return ad.AnnData(obs=obs, obsm={"X_pca": adata.obsm["X_pca"].copy()})


def compare(cases, draw):
    """Yield the mean scores of each tool's calls. `draw(case, rng)` returns the cells and how to score."""
    for name, case in cases.items():
        if not any(text in name for text in ONLY):
            continue
        rows = []
        for seed in range(DRAWS):
            adata, score = draw(case, np.random.default_rng(seed))
            for tool in TOOLS.values():
                rows += [
                    {"tool": way, **score(np.asarray(calls))} for way, calls in tool(bare(adata)).items()
                ]
        for way, means in pd.DataFrame(rows).groupby("tool", sort=False).mean().iterrows():
            yield {"input": name, "tool": way, "draws": DRAWS, **means}


def against(truth, sign):
    """Score calls where the cells of `truth` changed in the direction of `sign`."""
    truth = np.asarray(truth)
    return lambda called: calls_of(-sign * called, truth) | {"other cells": np.count_nonzero(called[~truth])}


def cuts():
    """One type cut to a third: the share of it found, and the mean numbers of cells called."""

    def draw(case, rng):
        adata, kind = with_cut(*case, rng)
        return adata, against(adata.obs["cell_type"] == kind, -1)

    yield from compare(CUTS, draw)


def rare():
    """A population of 1% in one group: the share of it found, and the mean numbers of cells called."""

    def draw(name, rng):
        adata = planted.rare_population(name, rng)
        return adata, against(adata.obs["rare"], 1)

    yield from compare({name: name for name in planted.BACKGROUNDS}, draw)


def nulls():
    """Unequal spread or counts, and no difference: the share of draws with a call, and of cells called."""

    def score(called):
        return {"any call": called.any(), "cells called": np.mean(called != 0)}

    cases = {name: null for name, null in planted.NULLS.items() if name.startswith(("40", "unequal"))}
    yield from compare(cases, lambda null, rng: (null(rng), score))


def times():
    """Seconds from the PCA to the calls, in PBMCs: the better of two runs after a warm-up."""
    adata, _ = with_cut(*CUTS["B cells"], np.random.default_rng(0))
    for name, tool in TOOLS.items():
        seconds = [timed(tool, bare(adata))[0] for _ in range(3)]
        yield {"tool": name, "cells": adata.n_obs, "first call": seconds[0], "seconds": min(seconds[1:])}


if __name__ == "__main__":
    main(cuts, rare, nulls, times)
