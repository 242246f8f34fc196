"""New samples on a reference: python projection.py [joint depth totals batches speed]."""

import numpy as np
import scanpy as sc
from anndata import AnnData
from common import main, real, timed
from scipy import sparse
from scipy.stats import spearmanr

import scdemd
from scdemd._inputs import read_samples
from scdemd._store.recipe import describe_recipe

KEY = "projected_samples"
RECIPES = {
    "median": {},
    "10,000": {"total": 1e4},
    "10,000, variable genes, scaled": {"total": 1e4, "variable": True, "scaled": True},
}


def projected(query, reference, **options):
    scdemd.tl.project_samples(query, reference, "sample", **options)
    return scdemd.get.distances(query, key=KEY)


def deviation(found, truth):
    return float(np.median(np.abs(found / truth.loc[found.index, found.columns] - 1)))


def own_nearest(distances):
    return int((distances.idxmin(axis=1) == distances.index).sum())


def counts(name):
    adata = real(name)
    return AnnData(sparse.csr_matrix(adata.X), adata.obs, adata.var)


def halves(adata, rng):
    first = rng.random(adata.n_obs) < 0.5
    return adata[first].copy(), adata[~first].copy()


def at_depth(adata, share, rng):
    adata = adata.copy()
    adata.X.data = rng.binomial(adata.X.data.astype(int), share).astype(np.float32)
    return adata


def normalized(adata, total=None):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=total)
    sc.pp.log1p(adata)
    return adata


def fitted(adata, total=None, variable=False, scaled=False):
    adata = normalized(adata, total)
    if variable:
        sc.pp.highly_variable_genes(adata, n_top_genes=adata.n_vars // 2, subset=True)
    if scaled:
        sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 50, svd_solver="covariance_eigh")
    scdemd.tl.diffusion_emd(adata, "sample")
    return adata


def at_scale_of(adata, reference):
    """Return a joint run's distances at the reference's `max_scale`, which sets their unit."""
    wanted, own = (each.uns["diffusion_emd"]["params"] for each in (reference, adata))
    if wanted["max_scale"] != own["max_scale"]:
        scdemd.tl.diffusion_emd(adata, "sample", use_rep=own["use_rep"], max_scale=wanted["max_scale"])
    return scdemd.get.distances(adata)


def joint():
    """One sample in eight, projected on the others, against a joint run."""
    for name in (
        "sadefeldman_melanoma",
        "stephenson_covid",
        "debiasi_covid_cd8",
        "aml_flow",
        "bodenmiller_bcrxl",
        "kidney_glomeruli",
        "hipc_tcell",
        None,
    ):
        adata = real(name) if name else scdemd.datasets.simulated_cohort(100_000, 64)
        is_new = adata.obs["sample"].astype("category").cat.codes.to_numpy() % 8 == 0
        query, reference = adata[is_new].copy(), adata[~is_new].copy()
        for cells in (adata, reference):
            scdemd.tl.diffusion_emd(cells, "sample")
        found = projected(query, reference, use_rep="X_pca" if "X_pca" in adata.obsm else None)
        together = scdemd.get.distances(adata).loc[found.index, found.columns]
        alike = at_scale_of(adata, reference).loc[found.index, found.columns]
        yield {
            "input": name or "simulated",
            "Spearman": spearmanr(found, together, axis=None)[0],
            "median ratio": np.median(found / together),
            "same max_scale": f"{spearmanr(found, alike, axis=None)[0]:.3f}, {np.median(found / alike):.3f}",
            "off the manifold": query.uns[KEY]["off_manifold"].mean(),
        }


def depth():
    """Half of kang_8donors on the other half, at other depths. Each object is normalised by itself."""
    for seed, (name, recipe) in enumerate(RECIPES.items()):
        rng = np.random.default_rng(seed)
        query, reference = halves(counts("kang_8donors"), rng)
        total, shallow = recipe.get("total"), fitted(at_depth(reference, 0.3, rng), **recipe)
        reference = fitted(reference, **recipe)
        cases = {f"{share:.0%}": (at_depth(query, share, rng), reference, query) for share in (0.6, 0.3, 0.1)}
        cases["333%"] = query, shallow, at_depth(query, 0.3, rng)
        for label, (new, old, alike) in cases.items():
            truth, found = (projected(normalized(cells, total), old) for cells in (alike, new))
            yield {
                "recipe": name,
                "depth": label,
                "own donor nearest": own_nearest(found),
                "at the reference's depth": own_nearest(truth),
                "deviation": deviation(found, truth),
            }


def totals():
    """The same halves, with the query normalised to another total: the largest change of a distance."""
    for seed, (name, recipe) in enumerate(RECIPES.items()):
        query, reference = halves(counts("kang_8donors"), np.random.default_rng(seed))
        total = recipe.get("total") or np.median(np.asarray(reference.X.sum(axis=1)))
        reference = fitted(reference, **recipe)
        x = normalized(query, total)[:, reference.var_names].X.toarray()
        if recipe.get("scaled"):
            x = ((x - reference.var["mean"].to_numpy()) / reference.var["std"].to_numpy()).clip(-10, 10)
        by_hand = (x - np.asarray(reference.X.mean(axis=0))) @ reference.varm["PCs"]
        truth = projected(AnnData(obs=query.obs, obsm={"X_pca": by_hand}), reference, use_rep="X_pca")
        others = {"raw": query, "100": normalized(query, 100), "1e6": normalized(query, 1e6)}
        others["1e6, the reference's genes"] = others["1e6"][:, reference.var_names].copy()
        yield {"recipe": name} | {
            label: float(np.abs(projected(each, reference) / truth - 1).max(axis=None))
            for label, each in others.items()
        }


def batches():
    """Each HIPC laboratory on the adapted others, against a joint run that adapts all to the same one."""
    cells = real("hipc_tcell")[::3].copy()
    for laboratory in cells.obs["batch"].cat.categories:
        is_new = (cells.obs["batch"] == laboratory).to_numpy()
        query, reference, everyone = cells[is_new].copy(), cells[~is_new].copy(), cells.copy()
        home = reference.obs["batch"].value_counts().idxmax()
        for each in (reference, everyone):
            scdemd.tl.manifold_ot_adapt(each, "batch", reference=home)
            scdemd.tl.diffusion_emd(each, "sample", use_rep="X_manifold_ot")
        together = scdemd.get.distances(everyone)
        found = projected(query, reference)
        query.obsm["X_manifold_ot"] = query.X
        yield {
            "laboratory": laboratory,
            "deviation": deviation(found, together),
            "unadapted": deviation(projected(query, reference, use_rep="X_manifold_ot"), together),
        }


def speed():
    """Seconds to place half of kang_8donors on the other half."""
    rng = np.random.default_rng(0)
    query, reference = halves(counts("kang_8donors"), rng)
    reference = fitted(reference, 1e4)
    cases = {"normalised": normalized(query, 1e4), "raw": query, "30% deep": at_depth(query, 0.3, rng)}
    calls = {name: lambda each=each: projected(each, reference) for name, each in cases.items()}
    calls["diffusion_emd"] = lambda: scdemd.tl.diffusion_emd(reference, "sample")
    samples = read_samples(reference, "sample")
    calls["its recipe"] = lambda: describe_recipe(reference, samples, {"use_rep": "X_pca"})
    yield {name: min(timed(call)[0] for _ in range(3)) for name, call in calls.items()}


if __name__ == "__main__":
    main(joint, depth, totals, batches, speed)
