"""Error rates and power of the tests: python inference.py [part ...], with the parts of the last line.

DRAWS sets the number of draws of each null, and ONLY keeps the rows whose name has that text.
"""

import os

import anndata as ad
import numpy as np
import pandas as pd
import planted
import psutil
from common import main, measured, real, thinned, timed
from scipy import sparse

from scdemd import get, tl
from scdemd.datasets import simulated_cohort

DRAWS = int(os.environ.get("DRAWS", 300))
ONLY = os.environ.get("ONLY", "").split("|")


def embedded(adata, rng=0):
    use_rep = "X_manifold_ot" if "X_manifold_ot" in adata.obsm else None
    if "diffusion_emd" not in adata.uns:
        tl.diffusion_emd(adata, "sample", use_rep=use_rep, rng=rng)
    return adata


def association(adata, variable="group", **options):
    tl.sample_association(adata, variable, **options)
    return get.association(adata).iloc[0]


def mean_over(cases, draw, n):
    """Yield, for each case, the mean of what `draw(case, rng)` returns."""
    for name, case in cases.items():
        if any(text in name for text in ONLY):
            rows = [draw(case, np.random.default_rng(seed)) for seed in range(n)]
            yield {"input": name, **pd.DataFrame(rows).astype(float).mean()}


def nulls():
    """The share of null draws with p <= 0.05, or with any cell or type called."""

    def draw(null, rng):
        adata = embedded(null(rng), rng)
        calls = dict(association(adata)[["pval", "broad_pval", "local_pval", "spread_pval"]] <= 0.05)
        options = {"groups": "0"} if adata.obs["group"].nunique() == 16 else {}
        types = "cell_type" if "cell_type" in adata.obs else None
        tl.driver_cells(adata, "group", **options)
        calls["cells"] = adata.obs["driver_cells_qval"].min() <= 0.1
        if types:
            tl.cell_type_association(adata, "group", types, **options)
            least = get.cell_type_association(adata).min()
            calls |= {name: least[f"{name}_pval_adj"] <= 0.05 for name in ("abundance", "state")}
        return calls

    yield from mean_over(planted.NULLS, draw, DRAWS)


def gene_nulls():
    """The share of null draws with any gene called. Genes need no distances, so those are kept cheap."""

    def draw(null, rng):
        adata = null(rng)
        if "diffusion_emd" not in adata.uns:
            use_rep = "X_manifold_ot" if "X_manifold_ot" in adata.obsm else None
            tl.diffusion_emd(adata, "sample", use_rep=use_rep, max_scale=1, pairwise=False)
        if hasattr(adata.X, "nnz"):
            planted.normalized(adata, pca=False)
        types = "cell_type" if "cell_type" in adata.obs else None
        groups = "0" if adata.obs["group"].nunique() == 16 else None
        tl.driver_genes(adata, "group", cell_type_key=types, groups=groups)
        return {"genes": get.driver_genes(adata)["qval"].min() <= 0.1}

    yield from mean_over(planted.NULLS, draw, DRAWS)


def designs():
    """False calls on the melanoma biopsies: an interaction beside real main effects, and random survival."""
    table = get.samples(embedded(real("sadefeldman_melanoma")))
    stimulated = get.samples(embedded(real("bodenmiller_bcrxl")))

    def beside_response(rng):
        table.obs["random"] = rng.permutation(48) < 20
        return association(table, "condition:random", donor_key=None)

    def beside_stimulation(rng):
        stimulated.obs["random"] = rng.permutation(8)[stimulated.obs["patient"].cat.codes] < 4
        return association(stimulated, "condition:random")

    def survival(rng):
        death, end = rng.exponential(size=(2, 32))[:, table.obs["patient"].cat.codes]
        table.obs["days"], table.obs["dead"] = np.minimum(death, end), death < end
        return association(table, "days", event_key="dead")

    cases = {"interaction": beside_response, "paired interaction": beside_stimulation, "survival": survival}
    yield from mean_over(cases, lambda case, rng: {"false calls": case(rng)["pval"] <= 0.05}, DRAWS)


def power():
    """The share of draws with p <= 0.05, on real labels and on a planted population of 1%."""

    def draw(make):
        return lambda name, rng: {"found": association(embedded(make(name, rng), rng))["pval"] <= 0.05}

    yield from mean_over({name: name for name in planted.REAL_LABELS}, draw(planted.real_labels), DRAWS // 3)
    rare = {f"rare in {name}": name for name in planted.BACKGROUNDS}
    yield from mean_over(rare, draw(planted.rare_population), DRAWS // 15)


def odd_sample():
    """The largest p-value of the melanoma response, with one biopsy cut to 12 cells and in its own group."""
    whole, pvals = real("sadefeldman_melanoma"), []
    for seed, name in enumerate(whole.obs["sample"].cat.categories[::5]):
        sizes = whole.obs["sample"].value_counts()
        adata = thinned(whole, sizes.mask(sizes.index == name, 12), np.random.default_rng(seed))
        adata.obs["group"] = adata.obs["condition"].astype(str).mask(adata.obs["sample"] == name, "other")
        pvals.append(association(embedded(adata, seed), rng=seed)["pval"])
    yield {"largest p": max(pvals)}


def with_cut(name, kind, rng):
    """Cut a type to a third, in dealt PBMCs or in half of a cohort's real samples."""
    if name == "kang_8donors":
        return planted.cut(planted.dealt_pbmcs(rng), kind, rng), kind
    adata = planted.real_patients(name, rng)
    kind = adata.obs["cell_type"].value_counts().index[kind]
    return planted.cut(adata, kind, rng), kind


CUTS = {
    **{kind: ("kang_8donors", kind) for kind in ("B cells", "CD14+ Monocytes", "CD4 T cells")},
    **{f"{name}, type {at + 1}": (name, at) for name in planted.BACKGROUNDS[:2] for at in range(3)},
}


def calls_of(called, is_kind):
    """Sum up the signs of called cells, where one type truly fell."""
    n = np.count_nonzero(called)
    return {"found": np.mean(called[is_kind] < 0), "calls": n, "wrong sign": np.sum(called > 0)}


def drivers():
    """One cell type cut to a third. Calls are counted over all draws."""

    def draw(case, rng):
        adata, kind = with_cut(*case, rng)
        tl.driver_cells(embedded(adata, rng), "group")
        obs, is_kind = adata.obs, adata.obs["cell_type"] == kind
        called = np.sign(obs["driver_cells_score"]) * (obs["driver_cells_qval"] <= 0.1)
        changes = obs["driver_cells_log2fc"].groupby(is_kind).median()
        return calls_of(called, is_kind) | {"log2fc": changes[True], "others' log2fc": changes[False]}

    for row in mean_over(CUTS, draw, DRAWS // 30):
        yield row | {"wrong sign": row["wrong sign"] / max(row["calls"], 1e-9)}


def types_and_genes():
    """B cells cut to a third, alone and with 40 genes tripled in monocytes."""
    changed = "CD14+ Monocytes"

    def draw(with_state, rng):
        adata = planted.cut(planted.dealt_pbmcs(rng), "B cells", rng)
        adata = embedded(
            planted.normalized(planted.tripled(adata, changed, rng) if with_state else adata), rng
        )
        tl.cell_type_association(adata, "group", "cell_type")
        tl.driver_genes(adata, "group", cell_type_key="cell_type")
        table, genes = get.cell_type_association(adata), get.driver_genes(adata).query("qval <= 0.1")
        abundance, state = (
            list(table.index[table[f"{name}_pval_adj"] <= 0.05]) for name in ("abundance", "state")
        )
        row = {"exactly right": (abundance, state) == (["B cells"], [changed] * with_state)}
        row["log2fc"] = table.loc["B cells", "log2fc"]
        if not with_state:
            return row | {"any state": bool(state), "any gene": len(genes) > 0}
        own = genes["cell_type"] == changed
        found = adata.var_names[adata.var["planted"]].isin(genes["gene"][own]).mean()
        return row | {"genes found": found, "in other types": 1 - own.mean()}

    yield from mean_over({"abundance and state": True, "abundance alone": False}, draw, DRAWS // 6)


def witness():
    """The relative error of the witness's difference of group means, against the exact distance."""
    for name in (
        "sadefeldman_melanoma",
        "aml_flow",
        "bodenmiller_bcrxl",
        "zhao_glioblastoma",
        "stephenson_covid",
        None,
    ):
        adata = real(name) if name else simulated_cohort(100_000, 30)
        obs, row = adata.obs, {"input": name or "simulated"}
        groups = list(obs["condition"].unique()[:2])
        weights = np.column_stack(
            [
                (obs["condition"] == group) / obs.groupby("sample")["sample"].transform("size")
                for group in groups
            ]
        )
        adata.obsm["groups"] = weights = weights / weights.sum(axis=0)
        truth = get.distances(tl.diffusion_emd(adata, weights_key="groups", exact=True, copy=True)).iloc[0, 1]
        for label, exact in (("exact", True), ("default", False)):
            tl.diffusion_emd(adata, "sample", exact=exact, debias=False)
            tl.driver_cells(adata, "condition", groups=groups)
            row[label] = adata.obs["driver_cells_witness"].to_numpy() @ weights @ [1, -1] / truth - 1
        yield row


def speed():
    """Seconds, and for the genes the GB that the call adds."""

    def loop(adata):
        for kind in adata.obs["cell_type"].cat.categories[:4]:
            tl.diffusion_emd(adata, "sample", mask_obs=adata.obs["cell_type"] == kind, key_added="one")
            tl.sample_association(adata, "condition", key="one")

    warm = embedded(simulated_cohort(20_000))
    warm.layers["sparse"] = sparse.csr_matrix(warm.X)
    tl.sample_association(warm, "condition")
    tl.cell_type_association(warm, "condition", "cell_type")
    tl.driver_genes(warm, "condition", layer="sparse")
    many = simulated_cohort(100_000, 1000, rng=7)
    sizes = many.obs.groupby("sample")["sample"].transform("size")
    many.obs["group"] = sizes + many.obs["age"] > 140
    yield {"1,000 samples, counts go with the variable": timed(association, embedded(many))[0]}

    adata = simulated_cohort(200_000, 100, rng=7)
    yield {"diffusion_emd": timed(embedded, adata)[0]}
    yield {"cell_type_association": timed(tl.cell_type_association, adata, "condition", "cell_type")[0]}
    yield {"a loop over mask_obs, from 4 of 20 types": 5 * timed(loop, adata)[0]}
    x = sparse.random_array((2000, 20_000), density=0.08, format="csr", dtype="float32", rng=0)
    x = x[np.random.default_rng(0).integers(0, 2000, adata.n_obs)]
    genes = ad.AnnData(x, adata.obs, uns=adata.uns)
    before = psutil.Process().memory_info().rss / 1e9
    seconds, peak = measured(tl.driver_genes, genes, "condition", cell_type_key="cell_type")
    yield {"driver_genes": seconds, "GB": peak - before}


if __name__ == "__main__":
    main(nulls, gene_nulls, designs, power, odd_sample, drivers, types_and_genes, witness, speed)
