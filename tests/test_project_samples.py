import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from scipy.stats import spearmanr

import scdemd

from .counts import at_depth, normalized, simulated_counts

KEY = "projected_samples"


def projected(query, reference, **options):
    scdemd.tl.project_samples(query, reference, "sample", **options)
    return scdemd.get.distances(query, key=KEY)


def split(adata):
    is_new = adata.obs["sample"].isin(["S01", "S02"])
    return adata[is_new].copy(), adata[~is_new].copy()


@pytest.fixture
def genes(cohort):
    """The cohort as log counts of 150 genes."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(3 * np.exp(cohort.obsm["X_pca"] @ rng.normal(0, 0.12, (8, 150))))
    var = pd.DataFrame(index=[f"gene {at}" for at in range(150)])
    return ad.AnnData(sparse.csr_matrix(np.log1p(counts, dtype=np.float32)), cohort.obs, var)


def fitted(reference, scale=None, **pca):
    if scale is not None:
        reference.X = reference.X.toarray()
        sc.pp.scale(reference, **scale)
    sc.pp.pca(reference, 8, **pca)
    scdemd.tl.diffusion_emd(reference, "sample")
    return reference


def test_agrees_with_a_joint_run(embedded, tmp_path):
    query, reference = split(embedded)
    scdemd.tl.diffusion_emd(reference, "sample")
    reference.write_h5ad(tmp_path / "reference.h5ad")
    found = projected(query, reference, use_rep="X_pca")
    joint = scdemd.get.distances(embedded).loc[found.index, found.columns]
    assert found.shape == (2, 10)
    assert spearmanr(found, joint, axis=None)[0] >= 0.95
    assert np.median(found / joint) == pytest.approx(1, abs=0.15)
    pd.testing.assert_frame_equal(
        projected(query, ad.read_h5ad(tmp_path / "reference.h5ad"), use_rep="X_pca"), found
    )
    assert set(reference.uns) == {"diffusion_emd"}


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"mask_obs": "chosen"}, {"n_pcs": 4}])
def test_reference_samples_land_on_themselves(cohort, options):
    cohort.obs["chosen"] = cohort.obs["cell_type"] != "type 3"
    query = split(cohort)[0]
    scdemd.tl.diffusion_emd(cohort, "sample", debias=False, **options)
    np.testing.assert_allclose(
        projected(query, cohort, use_rep="X_pca"), scdemd.get.distances(cohort)[:2], atol=1e-4
    )
    new, old = scdemd.get.samples(query, key=KEY), scdemd.get.samples(cohort)
    np.testing.assert_allclose(new.obsm["X_mds"], old.obsm["X_mds"][:2], atol=1e-3)
    assert not new.obs["off_manifold"].any()


@pytest.mark.parametrize("scale", [None, {}, {"max_value": 2}, {"zero_center": False}])
@pytest.mark.parametrize("query_scaled", [False, True])
def test_genes_go_through_the_references_pca(genes, scale, query_scaled):
    query = split(genes)[0][:, ::-1].copy()
    reference = fitted(genes, scale, mask_var=np.arange(150) >= 20)
    expected = projected(split(reference)[0], reference, use_rep="X_pca")
    if query_scaled:
        query.X = query.X.toarray()
        sc.pp.scale(query)
    sc.pp.pca(query, 8)  # another space, which must be ignored
    np.testing.assert_allclose(projected(query, reference), expected, atol=1e-4)


def test_missing_genes(genes):
    query, reference = split(genes)
    whole = projected(query, fitted(reference))
    with pytest.warns(UserWarning, match="lacks the reference's features 'gene 0'"):
        assert spearmanr(projected(query[:, 10:].copy(), reference), whole, axis=None)[0] > 0.95
    query.var_names = "ENSG" + query.var_names
    with pytest.raises(ValueError, match="same kind of var_names"):
        projected(query, reference)


def test_markers_are_matched_by_name(cohort):
    query, reference = split(ad.AnnData(cohort.obsm["X_pca"], cohort.obs))
    scdemd.tl.diffusion_emd(reference, "sample")
    pd.testing.assert_frame_equal(projected(query[:, ::-1].copy(), reference), projected(query, reference))


def test_other_spaces_are_refused(genes, embedded):
    query, reference = split(genes)
    fitted(reference)
    with pytest.raises(ValueError, match="no loadings"):
        projected(query, embedded)
    reference.X = reference.X.expm1()
    scdemd.tl.diffusion_emd(reference, "sample")
    with pytest.raises(ValueError, match=r"have changed since sc.pp.pca"):
        projected(query, reference)
    assert KEY not in query.uns


def test_cells_off_the_manifold_are_counted(cohort):
    query, reference = split(cohort)
    scdemd.tl.diffusion_emd(reference, "sample")
    novel = np.flatnonzero(query.obs["sample"] == "S02")[::4]
    query.obsm["X_pca"][novel, -1] += 10
    projected(query, reference, use_rep="X_pca")
    np.testing.assert_allclose(scdemd.get.samples(query, key=KEY).obs["off_manifold"], [0, 0.25], atol=0.05)
    query.obsm["X_pca"] += 100
    with pytest.warns(UserWarning, match="off the reference's manifold"):
        projected(query, reference, use_rep="X_pca")


def test_two_pcas_are_not_one_space(genes):
    query, reference = split(genes)
    fitted(reference)
    sc.pp.pca(query, 8)
    changed, renamed = query.copy(), query[:, 1:].copy()
    changed.X, renamed.var_names = changed.X.expm1(), "ENSG" + renamed.var_names
    for new in (query, changed, renamed, query[::2].copy()):
        for old in (reference, reference[:, :0].copy()):
            with pytest.raises(ValueError, match="two PCAs with different loadings"):
                projected(new, old, use_rep="X_pca")
    # As after sc.tl.ingest: the coordinates are the reference's, and the query's own loadings are left over.
    query.obsm["X_pca"] = (query.X.toarray() - reference.X.toarray().mean(axis=0)) @ reference.varm["PCs"]
    np.testing.assert_allclose(projected(query, reference, use_rep="X_pca"), projected(query, reference))


def test_a_saved_reference_needs_no_genes(tmp_path):
    counts = simulated_counts()
    query, reference = split(counts)[0], fitted(normalized(counts, 1e4))
    expected = projected(query, reference)
    assert list(expected.idxmin(axis=1)) == ["S01", "S02"]
    small = ad.AnnData(obs=reference.obs, obsm=reference.obsm, obsp=reference.obsp, uns=reference.uns)
    small.write_h5ad(tmp_path / "small.h5ad")
    ad.read_h5ad(tmp_path / "small.h5ad").write_zarr(tmp_path / "small.zarr")
    pd.testing.assert_frame_equal(
        projected(query, ad.experimental.read_lazy(tmp_path / "small.zarr")), expected
    )

    del reference.uns["diffusion_emd"]["recipe"]  # as in format 1
    pd.testing.assert_frame_equal(projected(query, reference), expected)
    reference.X = None
    with pytest.raises(ValueError, match="give the reference its X back"):
        projected(query, reference)


def test_a_shallow_sample_lands_where_it_would_at_full_depth():
    query, reference = split(simulated_counts())
    reference = fitted(normalized(reference, 1e4))
    deep = projected(query, reference)
    mixed = ad.concat(
        [query[query.obs["sample"] == "S01"], at_depth(query[query.obs["sample"] == "S02"], 0.3)]
    )
    found = projected(mixed, reference)
    assert np.abs(found / deep - 1).median(axis=1).max() < 0.15
    np.testing.assert_allclose(mixed.uns[KEY]["relative_depth"], [1, 0.3], rtol=0.2)
    ax = scdemd.pl.samples(mixed, color="relative_depth", key=KEY, show=False)
    [bar] = ax.child_axes
    np.testing.assert_allclose(bar.get_ylim(), [0.3, 1], rtol=0.2)


def test_chosen_markers_are_matched_by_name(cohort):
    x = np.column_stack([np.arange(1800), cohort.obsm["X_pca"]])
    cells = ad.AnnData(x, cohort.obs, pd.DataFrame(index=["Time", *"abcdefgh"]))
    scdemd.tl.diffusion_emd(cells, "sample", mask_var=list("hgabc"), debias=False)
    query = split(cells)[0][:, list("abcgh")].copy()
    np.testing.assert_allclose(projected(query, cells), scdemd.get.distances(cells)[:2], atol=1e-4)


@pytest.fixture(scope="module")
def adapted():
    """Four new samples, a reference of two adapted batches, and the distances without a batch effect."""
    cells = scdemd.datasets.simulated_cohort(6400, 16, n_types=4, n_pcs=8, n_batches=2, size_spread=0.1)
    cells = ad.AnnData(cells.obsm["X_pca"], cells.obs)
    home = cells.obs.loc[cells.obs["batch"] == "batch 1", "sample"].unique()[:4]
    query, reference = (
        cells[cells.obs["sample"].isin(home)].copy(),
        cells[~cells.obs["sample"].isin(home)].copy(),
    )
    scdemd.tl.manifold_ot_adapt(reference, "batch", reference="batch 1")
    scdemd.tl.diffusion_emd(reference, "sample", use_rep="X_manifold_ot")
    query.obsm["X_manifold_ot"] = query.X.copy()
    return query, reference, projected(query, reference, use_rep="X_manifold_ot")


@pytest.mark.parametrize("batch_key", [None, "site", ["site", "batch"]])
def test_new_batches_are_adapted_to_an_adapted_reference(adapted, batch_key):
    query, reference, truth = adapted[0].copy(), *adapted[1:]
    query.obs["site"] = query.obs["sample"].isin(truth.index[:2]) & (batch_key is not None)
    query.X += np.random.default_rng(0).normal(0, query.X.std(), (2, 8))[query.obs["site"].astype(int)]
    query.obsm["X_manifold_ot"] = query.X.copy()
    before = reference.obsm["X_manifold_ot"].copy()
    found = projected(query, reference, batch_key=batch_key)
    assert np.median(np.abs(found / truth - 1)) < 0.15
    assert query.uns[KEY]["off_manifold"].max() < 0.05
    np.testing.assert_array_equal(reference.obsm["X_manifold_ot"], before)
    with pytest.warns(UserWarning, match="off the reference's manifold"):
        projected(query, reference, use_rep="X_manifold_ot")


def test_raw_counts_reach_an_adapted_pca_without_the_references_genes():
    counts = simulated_counts()
    counts.obs["batch"] = np.arange(counts.n_obs) % 2
    reference = normalized(counts, 1e4)
    sc.pp.pca(reference, 10)
    scdemd.tl.manifold_ot_adapt(reference, "batch", n_pcs=8)
    scdemd.tl.diffusion_emd(reference, "sample", use_rep="X_manifold_ot")
    found = projected(counts, reference[:, :0].copy())
    assert list(found.idxmin(axis=1)) == list(found.index)
    np.testing.assert_allclose(
        projected(reference.copy(), reference, use_rep="X_pca"), found, rtol=0.1, atol=0.05
    )


def test_batches_must_be_known_and_of_some_size(adapted):
    query = adapted[0].copy()
    query.obs["site"] = ["lone", *["a"] * (query.n_obs - 1)]
    with pytest.raises(ValueError, match="'lone' have fewer than 10 cells"):
        projected(query, adapted[1], batch_key="site")
    query.obs["site"] = query.obs["site"].mask(query.obs["site"] == "lone")
    with pytest.raises(ValueError, match="Fill in their batch"), pytest.warns(UserWarning, match="no value"):
        projected(query, adapted[1], batch_key="site")


def test_shares_summaries_and_predictions_are_the_references(embedded):
    scdemd.tl.predict_samples(embedded, "condition", cv=None)
    query = ad.AnnData(obs=embedded.obs[["sample"]], obsm={"X_pca": embedded.obsm["X_pca"]})
    query.obsm["other"] = embedded.obsm["other"] = -2 * embedded.obsm["X_pca"]
    old = embedded.uns["diffusion_emd"]
    for use_rep in ("X_pca", "other"):
        projected(query, embedded, use_rep=use_rep)
        np.testing.assert_allclose(query.uns[KEY]["shares"], old["shares"], atol=1e-3)
        np.testing.assert_allclose(query.uns[KEY]["summaries"]["means"], old["summaries"]["means"], atol=1e-4)
    truth = scdemd.get.samples(embedded).obs["condition"]
    assert (scdemd.get.predictions(query)["predicted"].astype(str) == truth.astype(str)).mean() > 0.9
    model = embedded.uns["predict_samples"]
    projected(embedded, embedded, use_rep="X_pca")
    assert embedded.uns["predict_samples"] is model
