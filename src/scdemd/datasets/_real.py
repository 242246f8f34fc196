"""Public data, downloaded on first use from pinned commits and checked against their hashes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, read_h5ad
from scipy import sparse

_HOST = "https://raw.githubusercontent.com"
_DASEQ = "KlugerLab/DAseq/b1f58e0028975dcbe3b38e76a01832d30401aaf6/data"
_PILOT = "CostaLab/PILOT/4eb26b135a2948bbd97436e8057bf387e36ab3a6/Tutorial/Datasets"
_SYMPHONY = "immunogenomics/symphony/bf7aaf9a2919f660d028f7ec3a775f040238a829/data"
_SHA256 = {
    "X.melanoma.rda": "b843a63e734b38b7eab6bd30c8cfe5c852c2e4e332e3cc1c3a25585824d8f555",
    "X.label.melanoma.rda": "a4b0183e21b2b4f5663db6186e942b840f53db43d8cfed7453644386931be36b",
    "X.label.info.rda": "2e2c89624044a8b4e1c1ed0f5ed1f6ad132fc6569d90c84932d5e10ec132df6e",
    "Kidney_IgAN_G.h5ad": "1501dc1ba58f5e0e3cc3850004a378a7e1a1cae114190111b0eaaed14d4398ba",
    "pbmcs_exprs_small.rda": "c64deb8a26e3d7c131196fc4829c62130070fdeff8a0a0a0806930014086c1de",
    "pbmcs_meta_small.rda": "5d0151004629ec2e7d05694109565b79b268b163d74e9bf378fc1ca238cf4dc3",
}


def _fetch(folder: str, name: str) -> str:
    """Return the path of a file in scanpy's folder of data sets, after downloading it if need be."""
    import pooch
    import scanpy as sc

    url, cache = f"{_HOST}/{folder}/{name}", Path(sc.settings.datasetdir).resolve()
    cure = f"Try again, put the file in {cache} yourself, or set `scanpy.settings.datasetdir`."
    try:
        return pooch.retrieve(url, _SHA256[name], fname=name, path=cache)
    except OSError as error:
        raise OSError(f"Could not download {url} ({error}). {cure}") from error
    except ValueError as error:
        raise OSError(f"The download of {url} was corrupt, and has been discarded. {cure}") from error


def _read_r(folder: str, name: str) -> Any:
    """Return the object in an R data file of the same name. A sparse matrix comes as its slots."""
    import rdata

    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, "dgCMatrix": lambda slots, _: slots}
    return rdata.read_rda(_fetch(folder, f"{name}.rda"), constructor_dict=classes)[name]


def _categories(values: Any) -> pd.Categorical:
    """Make categories of plain text, which every release of anndata can write."""
    return pd.Categorical([str(value) for value in values])


def _scaled_pca(x: np.ndarray, n_pcs: int, limit: float = np.inf) -> np.ndarray:
    """Return the principal components of standardised columns, clipped at `limit` deviations."""
    from sklearn.decomposition import PCA

    scaled = np.clip((x - x.mean(axis=0)) / x.std(axis=0), -limit, limit)
    return PCA(n_pcs, svd_solver="randomized", random_state=0).fit_transform(scaled)


def melanoma() -> AnnData:
    """Load 16,291 immune cells from 48 melanoma biopsies, taken before or after checkpoint therapy.

    The first call downloads 1.3 MB into `scanpy.settings.datasetdir`.

    The scRNA-seq data and labels are from Sade-Feldman et al., Cell 2018. The principal components
    are from the DAseq package (Zhao et al., PNAS 2021, doi:10.1073/pnas.2100293118), under the MIT licence.

    Returns
    -------
    An AnnData with 10 principal components in `X` and `obsm["X_pca"]`, and in `obs`: `sample`, `condition`
    (`"R"` for a response, else `"NR"`), `timepoint` (`"Pre"` or `"Post"`) and `patient`.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.melanoma()  # doctest: +SKIP
    >>> adata.shape, adata.obs["sample"].nunique()  # doctest: +SKIP
    ((16291, 10), 48)
    """
    x = np.asarray(_read_r(_DASEQ, "X.melanoma"), np.float32, order="C")
    sample = _read_r(_DASEQ, "X.label.melanoma")
    condition = _read_r(_DASEQ, "X.label.info").set_index("label")["condition"].loc[sample]
    timepoint, patient = np.transpose([name.split("_")[:2] for name in sample])
    columns = {"sample": sample, "condition": condition, "timepoint": timepoint, "patient": patient}
    obs = pd.DataFrame({name: _categories(values) for name, values in columns.items()}).rename(index=str)
    obs["timepoint"] = obs["timepoint"].cat.reorder_categories(["Pre", "Post"])
    var = pd.DataFrame(index=[f"PC{i + 1}" for i in range(x.shape[1])])
    return AnnData(x, obs=obs, var=var, obsm={"X_pca": x.copy()})


def kidney_igan() -> AnnData:
    """Load the shapes of 24,227 glomeruli from kidney biopsies of 634 patients with IgA nephropathy.

    Each row is a glomerulus, and a patient has from 2 to 415. The first call downloads 3 MB into
    `scanpy.settings.datasetdir`.

    The data and labels, of the VALIGA cohort, are from the PILOT package (Joodaki et al., Molecular Systems
    Biology 2024, doi:10.1038/s44320-023-00003-8). Its repository is under the MIT licence, and states no
    separate licence for the data.

    Returns
    -------
    An AnnData with 14 measurements in `X`, all principal components of their standard scores in
    `obsm["X_pca"]`, and in `obs`: `sample`, `condition` (the class of the filtration rate eGFR, from `"<30"`,
    low, to `">60"`, normal), `status` (PILOT's name for the same), `sex` (coded 1 or 2), `Age` and
    `cell_type` (PILOT's cluster of glomeruli).

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.kidney_igan()  # doctest: +SKIP
    >>> adata.shape, adata.obs["sample"].nunique()  # doctest: +SKIP
    ((24227, 14), 634)
    """
    adata = read_h5ad(_fetch(_PILOT, "Kidney_IgAN_G.h5ad"))
    obs = adata.obs.rename(columns={"Cell_type": "cell_type", "sampleID": "sample"})
    egfr = obs["status"].cat.reorder_categories(["<30", "30-60", ">60"])
    adata.obs = obs.assign(cell_type=_categories(obs["cell_type"]), status=egfr, condition=egfr)
    adata.obsm["X_pca"] = _scaled_pca(adata.X, adata.n_vars)
    return adata


def pbmc_chemistries() -> AnnData:
    """Load 1,200 blood cells that were sequenced with three 10x chemistries, a strong batch effect.

    The first call downloads 0.6 MB into `scanpy.settings.datasetdir`.

    The data are from 10x Genomics. This subset and its labels are from the Symphony package (Kang et al.,
    Nature Communications 2021, doi:10.1038/s41467-021-25957-x), under the GPL, version 3 or later.

    Returns
    -------
    An AnnData with log(1 + counts per 10,000) of 1,767 genes in `X`, 20 principal components of their
    standard scores (clipped at 10) in `obsm["X_pca"]`, and in `obs`: `batch` (`"3pv1"`, `"3pv2"` or `"5p"`),
    `sample` (the same), `cell_type`, `cell_type_broad`, `nUMI`, `nGene` and `percent_mito`.

    Examples
    --------
    >>> import scdemd
    >>> adata = scdemd.datasets.pbmc_chemistries()  # doctest: +SKIP
    >>> adata.shape, adata.obs["sample"].nunique()  # doctest: +SKIP
    ((1200, 1767), 3)
    """
    slots, cells = _read_r(_SYMPHONY, "pbmcs_exprs_small"), _read_r(_SYMPHONY, "pbmcs_meta_small")
    # R's genes by cells, stored by column, are cells by genes, stored by row.
    x = sparse.csr_matrix((slots.x, slots.i, slots.p), shape=slots.Dim[::-1], dtype=np.float32)
    genes, barcodes = (names.tolist() for names in slots.Dimnames)
    columns = {
        **{name: cells[name].to_numpy(np.int32) for name in ("nUMI", "nGene")},
        "percent_mito": cells["percent_mito"].to_numpy(),
        **{name: _categories(cells[name]) for name in ("cell_type", "cell_type_broad")},
        **{name: _categories(cells["donor"]) for name in ("batch", "sample")},
    }
    obs, var = pd.DataFrame(columns, index=barcodes), pd.DataFrame(index=genes)
    return AnnData(x, obs=obs, var=var, obsm={"X_pca": _scaled_pca(x.toarray(), 20, limit=10)})
