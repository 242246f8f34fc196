"""The shares against single steps in plain scipy."""

from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import scdemd
from scdemd import _diffusion, _store
from scdemd._store.diffusion import load_shares

from .reference import cells, diffused, sample_measures


def stored(adata):
    return load_shares(adata, _store.load(adata, "diffusion_emd", "diffusion_emd"))


def true_shares(adata, probes, measures):
    """The samples' shares and the pooled mass."""
    rows, time = np.vstack([measures, measures.any(axis=0) / measures.any(axis=0).sum()]), 0
    mass = np.empty((len(rows), len(probes.cells)))
    for t in np.unique(probes.steps):
        rows, time = diffused(adata.obsp["diffusion_emd_connectivities"], rows, t - time), t
        mass[:, probes.steps == t] = rows[:, probes.cells[probes.steps == t]]
    return mass[:-1] / mass[-1], mass[-1]


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({}, 0.05), ({"exact": True}, 1e-5), ({"max_scale": 2}, 0.01), ({"mask_obs": "chosen"}, 0.05)],
)
def test_shares_are_the_diffused_mass_over_the_pooled_mass(cohort, options, tolerance):
    cohort.obs["chosen"] = (cohort.obs["cell_type"] != "type 3") | ("mask_obs" not in options)
    scdemd.tl.diffusion_emd(cohort, "sample", **options)
    (probes, found), measures = stored(cohort), sample_measures(cohort) * cohort.obs["chosen"].to_numpy()
    measures /= measures.sum(axis=1, keepdims=True)
    truth, pooled = true_shares(cohort, probes, measures)
    assert found.dtype == np.float32
    assert found.min() >= 0
    assert cohort.obs["chosen"].to_numpy()[probes.cells].all()
    for t in (8, 32, 128):
        assert np.abs(found - truth)[:, probes.steps == t].mean() <= tolerance
    assert np.median(np.abs(probes.pooled / pooled - 1)) <= tolerance

    operator = _diffusion.Diffusion.on(sparse.csr_array(cohort.obsp["diffusion_emd_connectivities"]), 1)
    alone = _diffusion.shares(operator, sparse.csr_array(measures), probes.cells, probes.steps)
    assert np.abs(alone - truth).mean() <= 0.01


def test_shares_stay_right_where_the_distances_leave_the_cells_early():
    adata = scdemd.datasets.simulated_cohort(18_000, 60, n_pcs=20, size_spread=0)
    adata.obsp["fast"] = kneighbors_graph(adata.obsm["X_pca"], 15)
    scdemd.tl.diffusion_emd(adata, "sample", neighbors_key="fast")
    assert 2 ** _store.load_model(adata.uns["diffusion_emd"]).scales.fine < 32
    (probes, found), graph = stored(adata), adata.obsp["diffusion_emd_connectivities"]
    measures, early = sample_measures(adata), probes.steps == 32
    mass = diffused(graph, np.vstack([measures[:4], measures.mean(axis=0)]), 32)[:, probes.cells[early]]
    np.testing.assert_allclose(found[:4, early], mass[:4] / mass[4], atol=0.03)


def test_a_small_separate_population_has_probes_of_its_own_at_every_scale():
    rng = np.random.default_rng(0)
    x, sample = rng.normal(size=(10_000, 6)), np.repeat(np.arange(20), 500)
    rare = np.flatnonzero(sample < 10)[::100]
    x[rare] = 0.3 * x[rare] + 2.5
    scdemd.tl.diffusion_emd(adata := cells(x, sample), "sample")
    probes, found = stored(adata)
    for t in (8, 32, 128):
        own = found[:, np.isin(probes.cells, rare) & (probes.steps == t)].mean(axis=1)
        assert own[:10].min() > 4 * own[10:].max()


def test_format_1_gets_its_shares_from_the_graph():
    adata = ad.read_h5ad(Path(__file__).parent / "golden" / "format_1.h5ad")
    probes, found = stored(adata)
    assert np.abs(found - true_shares(adata, probes, sample_measures(adata))[0]).mean() <= 0.05
