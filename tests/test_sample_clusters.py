"""Subtypes are found where they were planted, and nowhere else."""

from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

import scdemd


def clustered(points, n_clusters=None, **columns):
    obs = pd.DataFrame(columns, [f"s{at}" for at in range(len(points))])
    table = ad.AnnData(obs=obs, obsp={"mine": squareform(pdist(points))})
    scdemd.tl.sample_clusters(table, key="mine", n_clusters=n_clusters)
    return table


def n_found(points, **columns):
    return clustered(points, **columns).uns["sample_clusters"]["n_clusters"]


def mixtures(parts, sizes, rng):
    """Return samples that mix four cell types in these parts."""
    types = np.concatenate([rng.choice(4, size, p=own) for own, size in zip(parts, sizes, strict=True)])
    obs = pd.DataFrame(
        {"sample": np.repeat(np.arange(len(sizes)), sizes).astype(str)}, np.arange(len(types)).astype(str)
    )
    return ad.AnnData(obs=obs, obsm={"X_pca": 4 * np.eye(4)[types] + rng.normal(size=(len(types), 4))})


PARTS = np.array([[0.55, 0.15, 0.15, 0.15], [0.15, 0.55, 0.15, 0.15], [0.15, 0.15, 0.55, 0.15]])
SUBTYPE = np.repeat([0, 1, 2], [12, 9, 6])


@pytest.fixture(scope="module")
def _subtyped():
    adata = mixtures(PARTS[SUBTYPE], [120] * 27, np.random.default_rng(0))
    scdemd.tl.diffusion_emd(adata, "sample")
    scdemd.tl.sample_clusters(adata)
    return adata


@pytest.fixture
def subtyped(_subtyped):
    return _subtyped.copy()


def test_planted_subtypes_are_found_in_order_of_size_on_cells_and_on_the_table(subtyped):
    assert list(subtyped.obs["sample_clusters"].cat.codes) == list(np.repeat(SUBTYPE, 120))
    assert subtyped.obs["sample_clusters_stability"].min() > 0.9
    table = scdemd.get.samples(subtyped)
    columns = table.obs.filter(like="sample_clusters").copy()
    scdemd.tl.sample_clusters(table, n_jobs=2)
    pd.testing.assert_frame_equal(table.obs[columns.columns], columns)


def test_clusters_cannot_be_tested_or_predicted_on_their_own_distances(subtyped):
    for adata in (subtyped, scdemd.get.samples(subtyped)):
        for tool in (scdemd.tl.sample_association, scdemd.tl.predict_samples):
            with pytest.raises(ValueError, match="circular"):
                tool(adata, "sample_clusters")


def test_new_samples_join_the_clusters_of_a_saved_reference(subtyped, tmp_path):
    subtyped.write_h5ad(tmp_path / "reference.h5ad")
    parts = [*PARTS[[2, 0, 1]], *[PARTS[0]] * 6]
    query = mixtures(parts, [200] * 3 + [10] * 6, np.random.default_rng(1))
    scdemd.tl.project_samples(query, ad.read_h5ad(tmp_path / "reference.h5ad"), "sample", use_rep="X_pca")
    found = query.obs.groupby("sample").first()
    assert list(found["sample_clusters"][:3]) == ["2", "0", "1"]
    # Another ten cells could well put a sample elsewhere.
    assert found["sample_clusters_stability"][3:].mean() < 0.95 < found["sample_clusters_stability"][:3].min()


def test_unequal_cell_counts_make_no_subtypes():
    adata = mixtures([[0.25] * 4] * 30, [15, 200] * 15, np.random.default_rng(0))
    scdemd.tl.diffusion_emd(adata, "sample")
    scdemd.tl.sample_clusters(adata)
    assert list(adata.obs["sample_clusters"].cat.categories) == ["0"]


@pytest.mark.parametrize("shape", ["cloud", "gradient", "even gradient", "heavy tails"])
def test_samples_without_gaps_are_one_cluster(shape):
    rng, found = np.random.default_rng(0), []
    for _ in range(20):
        points = rng.standard_t(3, (40, 5)) if shape == "heavy tails" else rng.normal(size=(40, 5))
        points[:, 0] += {"gradient": rng.normal(0, 8, 40), "even gradient": rng.uniform(0, 30, 40)}.get(
            shape, 0
        )
        found.append(n_found(points))
    assert found.count(1) >= 17


def test_a_long_bent_gradient_is_one_cluster():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, np.pi, 500)
    assert n_found(np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.05, (500, 2))) == 1


@pytest.mark.parametrize("k", [2, 4, 7])
def test_the_number_of_clusters_is_found_despite_an_outlier(k):
    truth = np.arange(12 * k) % k
    points = 9 * np.eye(8)[truth] + np.random.default_rng(k).normal(size=(len(truth), 8))
    points[0, -1] += 40
    assert adjusted_rand_score(truth[1:], clustered(points).obs["sample_clusters"][1:]) == 1


def test_a_donors_replicates_are_no_subtype():
    rng, donor = np.random.default_rng(0), np.arange(30) // 6
    points = rng.normal(size=(5, 6))[donor] + rng.normal(0, 0.1, (30, 6))
    assert (n_found(points), n_found(points, patient=donor.astype(str))) == (5, 1)


def test_forced_clusters_are_least_stable_at_their_border():
    line = np.linspace(0, 1, 40)[:, None]
    stability = clustered(line, n_clusters=2).obs["sample_clusters_stability"].to_numpy()
    assert stability[[0, -1]].min() == 1 > 0.8 > stability[19:21].min()


def test_few_or_identical_samples():
    assert n_found(np.eye(2)) == n_found(np.zeros((8, 2))) == 1
    assert clustered(np.eye(3) * [1, 2, 3], n_clusters=3).obs["sample_clusters"].nunique() == 3
    with pytest.raises(ValueError, match="Fewer than 3 samples differ"):
        clustered(np.eye(2)[np.arange(8) % 2], n_clusters=3)
    with pytest.raises(ValueError, match="n_clusters"):
        clustered(np.eye(3), n_clusters=4)


@pytest.mark.parametrize("key", ["diffusion_emd", "manifold_emd"])
def test_results_of_format_1_serve(key):
    old = ad.read_h5ad(Path(__file__).parent / "golden" / "format_1.h5ad")
    scdemd.tl.sample_clusters(old, n_clusters=2, key=key)
    assert old.obs["sample_clusters"].nunique() == 2
