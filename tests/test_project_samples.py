import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from scipy.stats import spearmanr

import scdemd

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


def test_agrees_with_a_joint_run(tmp_path):
    embedded = scdemd.datasets.simulated_cohort(6400, 16, n_types=4, n_pcs=8, effect=2, size_spread=0.3)
    scdemd.tl.diffusion_emd(embedded, "sample")
    query, reference = split(embedded)
    scdemd.tl.diffusion_emd(reference, "sample")
    reference.write_h5ad(tmp_path / "reference.h5ad")
    found = projected(query, reference, use_rep="X_pca")
    joint = scdemd.get.distances(embedded).loc[found.index, found.columns]
    assert found.shape == (2, 14)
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
