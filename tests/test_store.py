"""Stored results: what they survive, when they are stale, and the files of released formats."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scdemd
from scdemd._store import FORMAT_VERSION

from .make_golden import analyse, newer_tables

GOLDEN = sorted((Path(__file__).parent / "golden").glob("format_*.h5ad"))


@pytest.fixture
def analysed(embedded):
    scdemd.tl.sample_association(embedded, "condition")
    scdemd.tl.driver_cells(embedded, "condition")
    return embedded


def read_everything(adata):
    """Read each result of `analyse` through every function that takes it."""
    for key in ("diffusion_emd", "manifold_emd", "projected_samples"):
        scdemd.pl.samples(adata, "condition", key=key, show=False)
        scdemd.pl.sample_qc(adata, key=key, show=False)
    scdemd.pl.association(adata, show=False)
    scdemd.pl.drivers(adata, show=False)
    return [
        *(
            scdemd.get.distances(adata, key=key)
            for key in ("diffusion_emd", "manifold_emd", "projected_samples")
        ),
        scdemd.get.association(adata).select_dtypes("number").dropna(axis=1),
        scdemd.get.embedding(adata),
        scdemd.get.transport_plan(adata, "batch 2", "batch 1").toarray(),
        scdemd.get.transport_plan(adata, "S1", "S2", key="manifold_emd").toarray(),
    ]


def test_there_is_a_file_of_every_format():
    assert [path.stem for path in GOLDEN] == [f"format_{at + 1}" for at in range(FORMAT_VERSION)]


@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_released_formats_open_whole(path):
    adata = ad.read_h5ad(path)
    for at, found in enumerate(read_everything(adata)[:4]):
        np.testing.assert_array_equal(found, adata.uns["expected"][str(at)])
    for at, found in enumerate(newer_tables(adata) if "4" in adata.uns["expected"] else [], 4):
        np.testing.assert_array_equal(found, adata.uns["expected"][str(at)])
    # The stored model still embeds a sample where it stored it.
    scdemd.tl.project_samples(adata, adata, "sample", use_rep="X_pca")
    new, old = (
        scdemd.get.embedding(adata, key=key).to_numpy() for key in ("projected_samples", "diffusion_emd")
    )
    assert np.abs(new - old).sum() <= 0.02 * np.abs(old).sum()
    scores = adata.obs["driver_cells_score"].copy()
    scdemd.tl.driver_cells(adata, "condition", n_steps=64, reference=np.ones(adata.n_obs, bool))
    assert np.corrcoef(adata.obs["driver_cells_score"], scores)[0, 1] > 0.95


@pytest.mark.filterwarnings("ignore:No majority")
@pytest.mark.parametrize("path", GOLDEN, ids=lambda path: path.stem)
def test_every_tool_works_on_released_formats(path):
    adata, table = ad.read_h5ad(path), ad.read_h5ad(path.with_stem(path.stem.replace("format", "samples")))
    adata = ad.AnnData(adata.obsm["X_pca"], adata.obs, uns=adata.uns, obsm=adata.obsm, obsp=adata.obsp)
    scdemd.tl.cell_type_association(adata, "condition", "cell_type")
    assert scdemd.get.cell_type_association(adata)["log2fc"].idxmax() == "type 1"
    scdemd.tl.driver_genes(adata, "condition")
    assert scdemd.get.driver_genes(adata)["qval"].notna().all()
    for samples in (adata, table):
        scdemd.tl.sample_association(samples, "condition")
        scdemd.tl.predict_samples(samples, "condition", cv=2)
        scdemd.tl.sample_clusters(samples, n_clusters=2)
        assert len(scdemd.get.predictions(samples)) == 8
        assert samples.obs["sample_clusters"].nunique() == 2
    assert scdemd.get.association(table)["r2"].item() == pytest.approx(
        scdemd.get.association(adata)["r2"].item()
    )
    assert scdemd.get.association(adata)["local_pval"].notna().all()


@pytest.mark.filterwarnings("ignore:More than 20 figures")
def test_every_result_survives_saving(tmp_path):
    adata = analyse()
    expected = [*read_everything(adata), *newer_tables(adata)]
    adata.write_h5ad(tmp_path / "cells.h5ad")
    ad.read_h5ad(tmp_path / "cells.h5ad").write_zarr(tmp_path / "cells.zarr")
    for reloaded in (
        ad.read_zarr(tmp_path / "cells.zarr"),
        ad.experimental.read_lazy(tmp_path / "cells.zarr"),
    ):
        for found, truth in zip([*read_everything(reloaded), *newer_tables(reloaded)], expected, strict=True):
            np.testing.assert_array_equal(found, truth)
    for key in ("diffusion_emd", "projected_samples"):
        scdemd.get.samples(adata, key=key).write_h5ad(tmp_path / "samples.h5ad")
        assert scdemd.pl.samples(ad.read_h5ad(tmp_path / "samples.h5ad"), "condition", show=False).collections


def test_a_later_format_asks_for_an_upgrade(embedded):
    embedded.uns["diffusion_emd"]["format_version"] += 1
    with pytest.raises(ValueError, match="Upgrade scdemd"):
        scdemd.get.distances(embedded)


def test_a_missing_result_names_the_call(cohort):
    with pytest.raises(KeyError, match=r"Run scdemd\.tl\.diffusion_emd"):
        scdemd.pl.samples(cohort)


def test_removed_samples(analysed):
    rest = analysed[~analysed.obs["sample"].isin(["S01", "S07"])]
    expected = scdemd.get.distances(analysed).drop(index=["S01", "S07"], columns=["S01", "S07"])
    pd.testing.assert_frame_equal(scdemd.get.distances(rest), expected)
    assert (
        list(scdemd.get.samples(rest).obs_names) == list(scdemd.get.embedding(rest).index) == list(expected)
    )
    assert len(scdemd.pl.samples(rest, show=False).collections[0].get_offsets()) == 10
    assert scdemd.pl.drivers(rest, show=False)
    with pytest.raises(ValueError, match=r"stale.*sample_association again"):
        scdemd.get.association(rest)
    with pytest.raises(ValueError, match=r"original cells.*diffusion_emd again"):
        scdemd.tl.driver_cells(rest, "condition")


@pytest.mark.parametrize("within_samples", [False, True])
def test_reordered_cells(analysed, within_samples):
    order = np.argsort(
        np.random.default_rng(0).random(1800) + within_samples * analysed.obs["sample"].cat.codes.to_numpy()
    )
    moved = analysed[order].copy()
    pd.testing.assert_frame_equal(scdemd.get.samples(moved).obs, scdemd.get.samples(analysed).obs)
    with pytest.raises(ValueError, match=r"stale.*reordered"):
        scdemd.tl.driver_cells(moved, "condition")
    with pytest.raises(ValueError, match=r"stale.*reordered"):
        scdemd.tl.project_samples(analysed, moved, "sample", use_rep="X_pca")


@pytest.mark.parametrize("merge", ["first", "same", "only"])
@pytest.mark.parametrize("same_ids", [False, True])
def test_concatenated_objects(embedded, merge, same_ids):
    other = scdemd.datasets.simulated_cohort(600, 12, n_pcs=8, size_spread=0, rng=1)
    other = ad.AnnData(obs=other.obs, obsm=other.obsm)
    other.obs["sample"] = other.obs["sample"].cat.rename_categories(
        lambda name: name if same_ids else f"new {name}"
    )
    scdemd.tl.diffusion_emd(other, "sample")
    with pytest.raises((KeyError, ValueError), match=r"scdemd\.tl\.diffusion_emd"):
        scdemd.get.distances(ad.concat([embedded, other], uns_merge=merge, index_unique="-"))


def test_samples_that_lost_cells_are_shown_but_not_tested(embedded):
    part = embedded[embedded.obs["cell_type"] == "type 1"].copy()
    with pytest.warns(UserWarning, match="have lost cells"):
        pd.testing.assert_frame_equal(scdemd.get.distances(part), scdemd.get.distances(embedded))
    with pytest.raises(ValueError, match=r"stale.*have lost cells"):
        scdemd.tl.sample_association(part, "condition")


def test_swapped_ids_are_stale(embedded):
    embedded.obs["sample"] = embedded.obs["sample"].cat.rename_categories({"S01": "S02", "S02": "S01"})
    with pytest.raises(ValueError, match=r"stale.*other cells"):
        scdemd.get.distances(embedded)


def test_other_edits_make_nothing_stale(analysed):
    expected = scdemd.get.association(analysed)
    analysed.obs["new"], analysed.obs["age"] = 1, 0
    analysed.obs["sample"] = analysed.obs["sample"].cat.reorder_categories(
        analysed.obs["sample"].cat.categories[::-1]
    )
    analysed.obs_names = "renamed " + analysed.obs_names
    scores = analysed.obs["driver_cells_score"].copy()
    scdemd.tl.driver_cells(analysed, "condition")
    pd.testing.assert_frame_equal(scdemd.get.association(analysed), expected)
    pd.testing.assert_series_equal(analysed.obs["driver_cells_score"], scores)


def test_a_second_run_leaves_nothing_of_the_first(analysed):
    first = scdemd.get.distances(analysed)
    scdemd.tl.diffusion_emd(analysed, "sample", alpha=0.5, key_added="other")
    pd.testing.assert_frame_equal(scdemd.get.distances(analysed), first)
    assert not scdemd.get.distances(analysed, key="other").equals(first)
    scdemd.tl.driver_cells(analysed, "severity")
    assert "driver_cells_witness" not in analysed.obs
    scdemd.tl.diffusion_emd(analysed, "sample", pairwise=False)
    assert not {"distances", "noise_floor"} & set(analysed.uns["diffusion_emd"])
    for read in (scdemd.get.association, scdemd.pl.drivers):
        with pytest.raises(ValueError, match=r"stale.*computed again"):
            read(analysed)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("where", ["_diffusion.fine._diffuse", "_store.results._checksum"])
def test_an_interrupt_writes_nothing(embedded, monkeypatch, error, where):
    def fail(*_):
        raise error

    result, graph = embedded.uns["diffusion_emd"], embedded.obsp["diffusion_emd_connectivities"]
    monkeypatch.setattr(f"scdemd.{where}", fail)
    with pytest.raises(error):
        scdemd.tl.diffusion_emd(embedded, "sample", n_neighbors=5)
    assert embedded.uns["diffusion_emd"] is result
    assert (embedded.obsp["diffusion_emd_connectivities"] != graph).nnz == 0


def test_changed_weights_and_middle_components_are_stale(analysed):
    graph, original = analysed.obsp["diffusion_emd_connectivities"], analysed.copy()
    graph.sort_indices()
    scdemd.tl.driver_cells(analysed, "condition")
    graph.data[100] *= 2
    with pytest.raises(scdemd.StaleResultError, match=r"connectivities'\] has changed"):
        scdemd.tl.driver_cells(analysed, "condition")
    original.obsm["X_pca"][:, 3] *= -1
    with pytest.raises(scdemd.StaleResultError, match=r"X_pca'\] has changed"):
        scdemd.tl.project_samples(analysed, original, "sample", use_rep="X_pca")


def test_new_coordinates_after_a_removed_sample_are_stale():
    adata = scdemd.datasets.simulated_cohort(900, 12, n_pcs=4)
    adata.obs["large"] = adata.obs.groupby("sample", observed=True)["age"].transform("size") > 70
    scdemd.tl.manifold_emd(adata, "sample")
    rest = adata[adata.obs["sample"] != "S01"].copy()
    rest.obsm["X_pca"] = rest.obsm["X_pca"][::-1]
    with pytest.raises(scdemd.StaleResultError, match=r"X_pca'\] has changed"):
        scdemd.tl.sample_association(rest, "large", key="manifold_emd")
