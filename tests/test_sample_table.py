"""The table of samples stands without the cells, and a user's own distances are read alike."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

import scdemd

from .reference import cells


def association(adata, variable="condition", **options):
    scdemd.tl.sample_association(adata, variable, **options)
    return scdemd.get.association(adata)


def test_the_table_has_the_shares_and_the_types(embedded):
    embedded.obs["cell_type"] = embedded.obs["cell_type"].cat.rename_categories({"type 2": "B/plasma"})
    table = scdemd.get.samples(embedded, cell_type_key="cell_type", n_comps=3)
    assert table.obsm["X_mds"].shape == (12, 3)
    assert set(table.var["steps"]) == {8, 32, 128}
    np.testing.assert_allclose(np.average(table.X, axis=0, weights=table.obs["n_cells"]), 1, atol=0.02)
    expected = pd.crosstab(embedded.obs["sample"], embedded.obs["cell_type"], normalize="index")
    np.testing.assert_allclose(table.obs[["type 1", "B|plasma", "type 3", "type 4"]], expected)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_a_saved_and_subset_table_tests_as_the_cells_do(embedded, tmp_path, suffix):
    getattr(scdemd.get.samples(embedded), f"write_{suffix}")(tmp_path / "table")
    table = getattr(ad, f"read_{suffix}")(tmp_path / "table")[1:, :5].copy()
    rest = embedded[embedded.obs["sample"] != "S01"].copy()
    pd.testing.assert_frame_equal(association(table, covariates="age"), association(rest, covariates="age"))
    for read in (scdemd.get.distances, scdemd.get.nearest_samples):
        pd.testing.assert_frame_equal(read(table), read(rest))
    pd.testing.assert_frame_equal(scdemd.get.association(table[::-1]), scdemd.get.association(rest))
    with pytest.raises(scdemd.StaleResultError):
        scdemd.get.association(table[1:])


def test_the_users_columns_survive_and_change_nothing(embedded):
    expected = association(embedded)
    embedded.obs["n_cells"], embedded.obs["mixing"] = 7, "well"
    table = scdemd.get.samples(embedded)
    assert (set(table.obs["n_cells"]), set(table.obs["mixing"])) == ({7}, {"well"})
    assert table.obs["scdemd_n_cells"].sum() == 1800
    pd.testing.assert_frame_equal(association(table), expected)


def test_a_wrong_key_and_a_need_for_cells_are_named(embedded):
    table = scdemd.get.samples(embedded)
    with pytest.raises(KeyError, match=r"'manifold_emd' is not in adata\.obsp"):
        association(table, key="manifold_emd")
    with pytest.raises(ValueError, match="lacks many pairs"):
        association(table, key="distances")
    with pytest.raises(ValueError, match="needs the AnnData of cells"):
        scdemd.tl.driver_cells(table, "condition")
    del table.obsm["shares"]
    with pytest.raises(scdemd.StaleResultError, match=r"get\.samples again"):
        association(table)


@pytest.fixture
def own():
    points = np.random.default_rng(0).normal(size=(20, 3)) + 2 * (np.arange(20) % 2)[:, None]
    obs = pd.DataFrame({"condition": ["a", "b"] * 10}).rename(index=str)
    return ad.AnnData(obs=obs, obsp={"mine": squareform(pdist(points))})


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, np.float32])
def test_a_users_own_distances(own, form):
    expected, own.obsp["mine"] = own.obsp["mine"], form(own.obsp["mine"])
    row = association(own, key="mine").iloc[0]
    assert row["pval"] == 0.001
    assert np.isnan(row["local_pval"])
    np.testing.assert_allclose(scdemd.get.distances(own, key="mine"), expected, rtol=1e-6)
    assert association(scdemd.get.samples(own, key="mine"))["r2"].item() == row["r2"]
    own.obsp["mine"] = expected**2
    with pytest.raises(scdemd.StaleResultError):
        scdemd.get.association(own)


def test_distances_in_obsm_are_sent_to_obsp(own):
    own.obsm["theirs"] = own.obsp["mine"]
    with pytest.raises(ValueError, match=r"adata\.obsp\['theirs'\] = "):
        association(own, key="theirs")


@pytest.mark.parametrize(
    ("change", "message"),
    [(np.triu, "not symmetric"), (lambda d: np.exp(-d), "similarity"), (lambda d: d * np.nan, "NaN")],
)
def test_what_is_no_distance_is_refused(own, change, message):
    own.obsp["mine"] = change(own.obsp["mine"])
    with pytest.raises(ValueError, match=message):
        association(own, key="mine")


@pytest.mark.parametrize("seed", range(3))
def test_a_second_draw_of_one_sample_is_flagged(seed):
    rng, sample = np.random.default_rng(seed), np.repeat(np.arange(10), 200)
    centres = rng.normal(0, 0.7, (9, 8))[[0, *range(9)]]
    adata = cells(centres[sample] + rng.normal(size=(2000, 8)), sample)
    scdemd.tl.diffusion_emd(adata, "sample")
    assert list(np.flatnonzero(scdemd.get.samples(adata).obs["near_duplicate"])) == [0, 1]
    adata.obs["sample"] = rng.permutation(sample)
    scdemd.tl.diffusion_emd(adata, "sample")
    assert not scdemd.get.samples(adata).obs["near_duplicate"].any()
