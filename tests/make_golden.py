"""Write a file of the current stored format: python -m tests.make_golden. Released files never change."""

from pathlib import Path

import numpy as np

import scdemd
from scdemd._store import FORMAT_VERSION


def analyse():
    """Return a small simulated cohort with a result of every tool."""
    adata = scdemd.datasets.simulated_cohort(240, 8, n_types=2, n_pcs=3, n_batches=2, effect=2, size_spread=0)
    scdemd.tl.manifold_ot_adapt(adata, "batch", labels_key="cell_type", n_landmarks=20)
    scdemd.tl.diffusion_emd(adata, "sample", max_scale=9)
    scdemd.tl.manifold_emd(adata, "sample", manifold="geodesic", n_comps=3)
    scdemd.tl.sample_association(adata, ["condition", "severity"], covariates="age")
    scdemd.tl.driver_cells(adata, "condition", reference=np.ones(adata.n_obs, bool))
    scdemd.tl.cell_type_association(adata, "condition", "cell_type", reference="type 2")
    scdemd.tl.driver_genes(adata, "severity", cell_type_key="cell_type")
    scdemd.tl.predict_samples(adata, "condition", cv=2)
    scdemd.tl.sample_clusters(adata, n_clusters=2)
    scdemd.tl.project_samples(adata, adata, "sample", use_rep="X_pca")
    return adata


def newer_tables(adata):
    """Return the numbers of the results that format 2 added."""
    get = scdemd.get
    tables = [get.driver_cells(adata, "cell_type"), get.predictions(adata), get.prediction_scores(adata)]
    for read in (get.cell_type_association, get.driver_genes):
        tables += [read(adata), read(adata, per_sample=True)]
    return [table.select_dtypes("number").to_numpy(float) for table in tables] + [get.samples(adata).X]


if __name__ == "__main__":
    adata, folder = analyse(), Path(__file__).parent / "golden"
    tables = [
        scdemd.get.distances(adata, key=key) for key in ("diffusion_emd", "manifold_emd", "projected_samples")
    ]
    tables += [scdemd.get.association(adata).select_dtypes("number"), *newer_tables(adata)]
    adata.uns["expected"] = {str(at): np.asarray(table, float) for at, table in enumerate(tables)}
    adata.write_h5ad(folder / f"format_{FORMAT_VERSION}.h5ad", compression="gzip")
    scdemd.get.samples(adata).write_h5ad(folder / f"samples_{FORMAT_VERSION}.h5ad", compression="gzip")
