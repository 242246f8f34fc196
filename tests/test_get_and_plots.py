import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from matplotlib.colors import to_rgba_array
from scipy.spatial.distance import pdist, squareform

import scdemd
from scdemd import _stats

from .reference import cells


def test_samples_have_their_annotations_and_quality(embedded):
    samples, groups = scdemd.get.samples(embedded), embedded.obs.groupby("sample", observed=True)
    assert "cell_type" not in samples.obs
    np.testing.assert_array_equal(samples.obs["severity"], groups["severity"].first())
    np.testing.assert_array_equal(samples.obs["n_cells"], groups.size())
    np.testing.assert_array_equal(samples.obsp["sample_distances"], scdemd.get.distances(embedded))


def test_a_shifted_sample_is_an_outlier_that_does_not_mix():
    sample = np.repeat(np.arange(12), 100)
    adata = cells(np.random.default_rng(0).normal(size=(1200, 4)) + 2 * (sample == 5)[:, None], sample)
    scdemd.tl.diffusion_emd(adata, "sample")
    obs = scdemd.get.samples(adata).obs
    assert obs["outlier_score"].idxmax() == obs["mixing"].idxmin() == "5"
    assert obs.loc["5", "mixing"] < 0.3
    np.testing.assert_allclose(obs["mixing"].drop("5"), 1, atol=0.05)


@pytest.mark.parametrize("n", [3, 40, 600])
def test_mds_recovers_points_in_a_plane(n):
    points = np.random.default_rng(0).normal(size=(n, 2))
    distances = squareform(pdist(points))
    layout = _stats.classical_mds(distances)
    np.testing.assert_allclose(pdist(layout.points), pdist(points), atol=1e-8)
    np.testing.assert_allclose(layout.place(distances), layout.points, atol=1e-8)


def test_nearest_samples_are_the_smallest_distances(embedded):
    distances, nearest = scdemd.get.distances(embedded), scdemd.get.nearest_samples(embedded, 3)
    for name, row in distances.iterrows():
        assert list(nearest.loc[name, "neighbor"]) == list(row.drop(name).nsmallest(3).index)
    assert len(scdemd.get.nearest_samples(embedded, 50)) == 12 * 11


@pytest.mark.filterwarnings("ignore::ImportWarning")
def test_scanpy_works_on_samples(embedded):
    samples = scdemd.get.samples(embedded)
    sc.tl.leiden(samples, flavor="igraph", n_iterations=2, resolution=0.3)
    assert pd.crosstab(samples.obs["leiden"], samples.obs["condition"]).max(axis=1).sum() >= 11
    sc.tl.diffmap(samples, 4)
    sc.tl.umap(samples)
    ax = scdemd.pl.samples(samples, "leiden", basis="umap", show=False)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), samples.obsm["X_umap"])
    ax = scdemd.pl.samples(embedded, basis="umap", show=False)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), samples.obsm["X_umap"])


def test_map_takes_scanpys_palette_and_writes_nothing(embedded):
    embedded.uns["condition_colors"] = ["red", "blue"]
    before = set(embedded.uns), list(embedded.obs)
    by_group, by_number = scdemd.pl.samples(embedded, ["condition", "age"], show=False)
    samples = scdemd.get.samples(embedded)
    np.testing.assert_array_equal(
        by_group.collections[0].get_facecolors(), to_rgba_array(["red", "blue"] * 6)
    )
    np.testing.assert_array_equal(by_number.collections[0].get_offsets(), samples.obsm["X_mds"])
    assert (set(embedded.uns), list(embedded.obs)) == before
    with pytest.raises(ValueError, match="varies within"):
        scdemd.pl.samples(embedded, "cell_type")


def test_projected_samples_are_drawn_among_the_references(embedded):
    query = cells(embedded.obsm["X_pca"][:100], ["new"] * 100)
    scdemd.tl.project_samples(query, embedded, "sample", use_rep="X_pca")
    ax = scdemd.pl.samples(query, "condition", key="projected_samples", show=False)
    old, new = ax.collections
    np.testing.assert_allclose(old.get_offsets(), scdemd.get.samples(embedded).obsm["X_mds"])
    assert len(new.get_offsets()) == 1
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["control", "case", "missing"]


def test_heat_map_shows_the_matrix_in_the_order_of_its_labels(embedded):
    ax = scdemd.pl.distances(embedded, ["condition", "age"], show=False)
    order = [label.get_text() for label in ax.get_yticklabels()]
    np.testing.assert_array_equal(ax.images[0].get_array(), scdemd.get.distances(embedded).loc[order, order])
