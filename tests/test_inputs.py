"""AnnData objects as users really have them."""

import os
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import spearmanr

import scdemd

from .reference import cells, stored_demd, upper

ODD_IDS = ["a/b", "Zoë", "two words", "$5 or $6", "_x", "007", "7", "1e3", "True", "日本", "%s", "a\\b"]


def demd(adata, sample_key="sample", **options):
    scdemd.tl.diffusion_emd(adata, sample_key, **options)
    return scdemd.get.distances(adata)


@pytest.fixture
def clean(embedded):
    return scdemd.get.distances(embedded).to_numpy()


def refused(adata, error, message, *args, **options):
    with pytest.raises(error, match=message):
        scdemd.tl.diffusion_emd(adata, *args, **options)
    assert "diffusion_emd" not in adata.uns
    assert "diffusion_emd_connectivities" not in adata.obsp


@pytest.mark.parametrize("dtype", [int, float, "Int64", "string", object, "category"])
def test_types_of_ids(cohort, clean, dtype):
    cohort.obs["sample"] = (cohort.obs["sample"].cat.codes + 1).astype(dtype)
    if dtype == "category":
        cohort.obs["sample"] = cohort.obs["sample"].cat.add_categories([99])
    found = demd(cohort)
    assert list(found.index) == [str(number) for number in range(1, 13)]
    np.testing.assert_array_equal(found, clean)


def test_odd_ids_are_saved_and_drawn_as_typed(cohort, clean, tmp_path):
    cohort.obs["sample"] = cohort.obs["sample"].cat.rename_categories(ODD_IDS)
    demd(cohort)
    cohort.write_h5ad(tmp_path / "cells.h5ad")
    cohort.write_zarr(tmp_path / "cells.zarr")
    for adata in (ad.read_h5ad(tmp_path / "cells.h5ad"), ad.read_zarr(tmp_path / "cells.zarr")):
        pd.testing.assert_frame_equal(
            scdemd.get.distances(adata),
            pd.DataFrame(clean, pd.Index(ODD_IDS, name="sample"), ODD_IDS),
            check_index_type=False,
            check_column_type=False,
        )
    ax = scdemd.pl.samples(adata, color="sample", labels=True, show=False)
    for texts in (ax.texts, ax.get_legend().get_texts()):
        assert [text.get_text() for text in texts] == ODD_IDS
        assert not any(text.get_parse_math() for text in texts)


@pytest.mark.parametrize("missing", [None, np.nan, "", "nan"])
def test_cells_without_an_id_are_left_out(cohort, missing):
    expected = demd(cohort[40:].copy())
    cohort.obs["sample"] = np.where(np.arange(1800) < 40, np.array(missing, object), cohort.obs["sample"])
    cohort.obsm["X_pca"][:40] = np.nan
    with pytest.warns(UserWarning, match="40 cells have no value"):
        np.testing.assert_allclose(demd(cohort), expected, rtol=1e-5)


def test_an_id_that_looks_missing_is_named(cohort, clean):
    cohort.obs["sample"] = cohort.obs["sample"].cat.rename_categories({"S02": "N/A"})
    with pytest.warns(UserWarning, match="'N/A' counts as a label"):
        np.testing.assert_array_equal(demd(cohort), clean)


def test_lookalike_ids_are_kept_apart(cohort, clean):
    cohort.obs["sample"] = cohort.obs["sample"].cat.rename_categories({"S02": "s01", "S04": "S03 "})
    with pytest.warns(UserWarning, match="'S01', 's01', 'S03', 'S03 '"):
        np.testing.assert_array_equal(demd(cohort), clean)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(float),
        np.asfortranarray,
        lambda x: pd.DataFrame(x, np.arange(len(x)).astype(str)),
        sparse.csr_matrix,
        lambda x: x.astype(float) * 1e-12,
        lambda x: x.astype(float) + 1e4,
    ],
    ids=["float64", "Fortran", "DataFrame", "sparse", "tiny", "offset"],
)
def test_forms_of_coordinates(cohort, clean, form):
    cohort.obsm["X_pca"] = form(cohort.obsm["X_pca"])
    np.testing.assert_allclose(demd(cohort), clean, rtol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_matrix])
def test_integer_x_without_pca(cohort, form):
    x = (1000 * cohort.obsm["X_pca"]).astype(np.int16)
    np.testing.assert_array_equal(
        demd(ad.AnnData(form(x), cohort.obs)), demd(cells(x.astype(float), cohort.obs["sample"]))
    )


def test_identical_cells_and_duplicate_names(cohort):
    cohort.obsm["X_pca"][::4] = cohort.obsm["X_pca"][0]
    cohort.obs.index = ["cell"] * cohort.n_obs
    np.testing.assert_allclose(demd(cohort, debias=False, exact=True), stored_demd(cohort), rtol=1e-3)
    np.testing.assert_allclose(demd(cohort, debias=False), stored_demd(cohort), rtol=0.03)


@pytest.mark.parametrize("sizes", [[1, 300, 300], [2, 2, 40, 20_000], [5, 5], [1, 1], [1, 2, 3, 4]])
def test_tiny_samples_are_flagged_and_not_at_distance_zero(sizes):
    sample = np.repeat(np.arange(len(sizes)), sizes)
    adata = cells(np.random.default_rng(0).normal(size=(len(sample), 3)), sample)
    with pytest.warns(UserWarning, match="tiny"):
        found = upper(demd(adata))
    assert np.isfinite(found).all()
    assert found.min() > 0
    assert list(scdemd.get.samples(adata).obs["tiny"]) == [size < 10 for size in sizes]


def with_graph(adata, graph, n_neighbors=15):
    adata.obsp["connectivities"] = graph
    adata.uns["neighbors"] = {"connectivities_key": "connectivities", "params": {"n_neighbors": n_neighbors}}
    return adata


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array])
def test_users_graph_may_be_asymmetric_and_have_loops(cohort, kind):
    from sklearn.neighbors import kneighbors_graph

    graph = kneighbors_graph(cohort.obsm["X_pca"], 15, include_self=True)
    found = demd(with_graph(cohort, kind(graph)), neighbors_key="neighbors", exact=True, debias=False)
    expected = (graph + graph.T) / 2 - sparse.eye(1800)
    assert abs(cohort.obsp["diffusion_emd_connectivities"] - expected).max() == 0
    assert (cohort.obsp["connectivities"] != graph).nnz == 0
    np.testing.assert_allclose(found, stored_demd(cohort), rtol=1e-4)


def test_damaged_graphs_are_refused(cohort, embedded):
    with_graph(cohort, embedded.obsp["diffusion_emd_connectivities"])
    refused(cohort[::2].copy(), ValueError, "lost neighbours.*Rebuild", "sample", neighbors_key="neighbors")
    cohort.obsp["connectivities"].data[0] = np.nan
    refused(cohort, ValueError, "NaN.*Rebuild", "sample", neighbors_key="neighbors")


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (KeyError, "Did you mean 'sample'", {"sample_key": "Sample"}),
        (KeyError, "Did you mean 'X_pca'", {"use_rep": "X_PCA"}),
        (KeyError, "sc.pp.neighbors", {"neighbors_key": "neighbors"}),
        (ValueError, "1 sample,", {"sample_key": "batch"}),
        (ValueError, "cell barcode", {"sample_key": "barcode"}),
        (ValueError, "either `sample_key`", {"sample_key": None}),
        (TypeError, "one name in adata.obs", {"sample_key": ["sample", "batch"]}),
        (ValueError, "`debias` must be True or False", {"debias": "False"}),
        (ValueError, "`rng`", {"rng": -1}),
        (ValueError, "alpha", {"alpha": 0}),
        (ValueError, "anisotropy", {"anisotropy": 2}),
        (ValueError, "max_scale", {"max_scale": 2.5}),
        (ValueError, "n_pcs", {"n_pcs": 9}),
        (ValueError, "n_neighbors", {"n_neighbors": 1}),
        (ValueError, "kernel", {"kernel": "umap"}),
        (ValueError, "n_jobs", {"n_jobs": 0}),
        (ValueError, "mask_obs", {"mask_obs": "cell_type"}),
        (ValueError, "key_added", {"key_added": "a/b"}),
    ],
)
def test_bad_options(cohort, error, message, options):
    cohort.obs["barcode"] = cohort.obs_names
    refused(cohort, error, message, **{"sample_key": "sample"} | options)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_bad_coordinates(cohort, value):
    cohort.obsm["X_pca"][5, 2] = value
    refused(cohort, ValueError, "NaN or infinite values in 1 cell", "sample")


def test_many_genes_need_a_pca(cohort):
    refused(ad.AnnData(sparse.csr_matrix((1800, 3000)), cohort.obs), ValueError, r"sc\.pp\.pca", "sample")


def test_requests_that_cannot_fit(monkeypatch):
    adata = cells(np.zeros((300_000, 2)), np.arange(300_000) // 3)
    with pytest.warns(UserWarning, match="tiny"):
        refused(adata, ValueError, "80.0 GB.*pairwise=False", "sample")
    adata.obs["sample"] //= 100
    monkeypatch.setattr("scdemd._inputs.options._free_memory", lambda: 4e9)
    refused(adata, MemoryError, "GB.*exact=False", "sample", exact=True)


def test_a_view_never_writes_to_its_parent(embedded, clean):
    view = embedded[embedded.obs["condition"] == "case"]
    assert demd(view).shape == (6, 6)
    scdemd.tl.sample_association(view := embedded[:], "condition")
    scdemd.tl.driver_cells(view, "condition")
    assert set(embedded.uns) == {"diffusion_emd"}
    assert "driver_cells_score" not in embedded.obs
    np.testing.assert_array_equal(scdemd.get.distances(embedded), clean)


@pytest.mark.parametrize("how", ["backed", "lazy", "modality"])
@pytest.mark.parametrize("computed", [False, True])
def test_containers(cohort, embedded, clean, tmp_path, how, computed):
    adata = embedded.copy() if computed else cohort
    if how == "backed":
        adata.write_h5ad(tmp_path / "cells.h5ad")
        adata = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    elif how == "lazy":
        adata.write_zarr(tmp_path / "cells.zarr")
        adata = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    else:
        container = pytest.importorskip("mudata").MuData({"rna": adata})
        with pytest.raises(TypeError, match="one modality"):
            demd(container)
        adata = container["rna"]
    np.testing.assert_array_equal(scdemd.get.distances(adata) if computed else demd(adata), clean)
    assert "condition" in scdemd.get.samples(adata).obs
    for one in (adata, embedded):
        scdemd.tl.sample_association(one, "condition", covariates="age")
        scdemd.tl.driver_cells(one, "condition")
        scdemd.tl.project_samples(one, one, "sample", use_rep="X_pca")
        scdemd.pl.drivers(one, show=False)
        scdemd.pl.samples(one, "condition", key="projected_samples", show=False)
    pd.testing.assert_frame_equal(scdemd.get.association(adata), scdemd.get.association(embedded))
    np.testing.assert_array_equal(adata.obs["driver_cells_qval"], embedded.obs["driver_cells_qval"])
    if how == "backed":
        adata.file.close()


def test_a_second_run_on_a_lazy_anndata(embedded, tmp_path):
    embedded.write_zarr(tmp_path / "cells.zarr")
    adata = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    for variable in ("age", "condition"):
        for one in (adata, embedded):
            scdemd.tl.driver_cells(one, variable)
    assert set(adata.obs.columns) == set(embedded.obs.columns)
    np.testing.assert_array_equal(adata.obs["driver_cells_qval"], embedded.obs["driver_cells_qval"])


def test_later_steps_read_the_markers_that_were_chosen(cohort, clean, tmp_path):
    markers = [f"CD{at}" for at in range(8)]
    x = np.column_stack([np.arange(1800, dtype=np.float32), cohort.obsm["X_pca"]])
    adata = ad.AnnData(x, cohort.obs, pd.DataFrame(index=["Time", *markers]))
    refused(adata, ValueError, "'Time'.*mask_var", "sample")
    np.testing.assert_array_equal(demd(adata, mask_var=markers), clean)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    adata = ad.read_h5ad(tmp_path / "cells.h5ad")
    adata.X[:, 0] = np.nan
    query = adata[adata.obs["sample"] == "S03", ::-1].copy()
    scdemd.tl.project_samples(query, adata, "sample")
    assert scdemd.get.distances(query, key="projected_samples").loc["S03"].idxmin() == "S03"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif("SCDEMD_DATA" not in os.environ, reason="needs files that other programs wrote")
def test_foreign_files(tmp_path):
    import scanpy as sc

    for path in sorted(Path(os.environ["SCDEMD_DATA"]).glob("foreign/*.h5ad")) or pytest.skip("no files"):
        adata = ad.read_h5ad(path)
        if "X_pca" not in adata.obsm and adata.n_vars > 100:
            sc.pp.pca(adata, 10)
        adata.obs["sample"] = np.arange(adata.n_obs) * 5 // adata.n_obs
        assert spearmanr(upper(demd(adata, debias=False)), upper(stored_demd(adata)))[0] > 0.9
        adata.write_h5ad(tmp_path / path.name)
