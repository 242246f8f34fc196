import itertools
from dataclasses import replace

import numpy as np
import ot
import pandas as pd
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import ortho_group, spearmanr

import scdemd
from scdemd import _diffusion, _store

from .reference import cells, sample_measures, stored_demd, upper


def demd(adata, **options):
    scdemd.tl.diffusion_emd(adata, None if "weights_key" in options else "sample", **options)
    return scdemd.get.distances(adata)


def random_cohort(seed):
    rng = np.random.default_rng(seed)
    n_samples, dims = rng.integers(3, 20), rng.integers(2, 9)
    sample = np.repeat(np.arange(n_samples), rng.integers(10, 60, n_samples))
    return cells(rng.normal(0, 0.5, (n_samples, dims))[sample] + rng.normal(size=(len(sample), dims)), sample)


@pytest.mark.parametrize(
    "options", [{}, {"alpha": 0.5, "anisotropy": 0}, {"max_scale": 1}, {"max_scale": 12}, {"kernel": "decay"}]
)
def test_exact_is_the_dense_formula(options):
    adata = random_cohort(0)
    found = demd(adata, exact=True, debias=False, **options)
    np.testing.assert_allclose(found, stored_demd(adata), rtol=1e-4)
    np.testing.assert_allclose(pdist(scdemd.get.embedding(adata), "cityblock"), upper(found), rtol=1e-4)


@pytest.mark.parametrize(
    "adata",
    [scdemd.datasets.simulated_cohort(17_000, 20, rng=1), scdemd.datasets.swiss_roll(30, 200)],
    ids=["cohort", "roll"],
)
def test_default_is_close_to_exact(adata):
    exact, fast = upper(demd(adata, exact=True, debias=False)), upper(demd(adata, debias=False))
    embedding = scdemd.get.embedding(adata)
    assert "coarse" in adata.uns["diffusion_emd"]["model"]
    assert embedding.shape[1] <= 32_768
    assert np.median(np.abs(fast / exact - 1)) <= 0.03
    assert spearmanr(fast, exact)[0] >= 0.995
    np.testing.assert_allclose(pdist(embedding, "cityblock"), fast, rtol=1e-4)


def test_follows_the_geodesic_emd_on_a_swiss_roll():
    adata = scdemd.datasets.swiss_roll(60, 100)
    clouds = adata.obsm["X_unrolled"].reshape(60, 100, 2)[:24]
    truth = [ot.emd2([], [], cdist(a, b)) for a, b in itertools.combinations(clouds, 2)]
    assert spearmanr(upper(demd(adata).iloc[:24, :24]), truth)[0] >= 0.95


@pytest.mark.parametrize("exact", [True, False])
def test_weights_are_measures_and_get_no_correction(exact):
    adata = random_cohort(1)
    weights = np.random.default_rng(0).random((adata.n_obs, 4)) ** 8
    adata.obsm["weights"] = pd.DataFrame(weights, adata.obs_names, list("wxyz"))
    found = demd(adata, weights_key="weights", exact=exact)
    assert list(found.index) == list("wxyz")
    np.testing.assert_allclose(found, stored_demd(adata, (weights / weights.sum(axis=0)).T), rtol=0.02)
    adata.obsm["weights"] = sparse.csr_matrix(weights * 7)
    np.testing.assert_allclose(demd(adata, weights_key="weights", exact=exact), found, rtol=1e-4)


def test_mask_limits_the_mass_and_not_the_graph(embedded):
    graph, mask = embedded.obsp["diffusion_emd_connectivities"], embedded.obs["cell_type"] == "type 1"
    found = demd(embedded, mask_obs=mask, exact=True, debias=False)
    measures = sample_measures(embedded) * mask.to_numpy()
    assert (embedded.obsp["diffusion_emd_connectivities"] != graph).nnz == 0
    np.testing.assert_allclose(
        found, stored_demd(embedded, measures / measures.sum(axis=1)[:, None]), rtol=1e-4
    )


def three_blobs():
    blob = np.tile(np.random.default_rng(0).normal(size=(200, 2)), (3, 1))
    return cells(blob + np.repeat([0, 50, 500], 200)[:, None], np.repeat(list("abc"), 200))


@pytest.mark.filterwarnings("ignore:The graph falls")
@pytest.mark.parametrize("exact", [True, False])
def test_without_coordinates_components_are_equally_far_apart(exact):
    adata = three_blobs()
    with pytest.warns(UserWarning, match="pieces that divide the samples into 3 sets"):
        demd(adata)
    adata.obsp["own"] = adata.obsp["diffusion_emd_connectivities"]
    found = demd(adata, neighbors_key="own", exact=exact, debias=False)
    np.testing.assert_allclose(upper(found), upper(stored_demd(adata)).mean(), rtol=0.02)


@pytest.mark.filterwarnings("ignore:The graph falls")
@pytest.mark.parametrize("alpha", [0.25, 0.5])
def test_private_islands_add_the_emd_on_their_dendrogram(alpha):
    rng, n = np.random.default_rng(0), 8
    centres, own = rng.normal(0, 40, (n + 1, 3)), rng.integers(60, 140, n)
    island = np.concatenate([np.repeat([at, n], [size, 200 - size]) for at, size in enumerate(own)])
    adata = cells(x := centres[island] + rng.normal(size=(200 * n, 3)), np.repeat(np.arange(n), 200))
    added = demd(adata, alpha=alpha, exact=True, debias=False) - stored_demd(adata)

    centres = np.array([x[island == at].mean(axis=0) for at in range(n + 1)])
    size = np.sqrt(2) * np.linalg.norm(x - centres[island], axis=1).mean()
    cost = 2 * squareform(cophenet(linkage(centres, "average")) / size) ** (2 * alpha)
    mass = np.column_stack([np.diag(own), 200 - own]) / 200
    truth = [ot.emd2(a, b, cost) for a, b in itertools.combinations(mass, 2)]
    np.testing.assert_allclose(upper(added), truth, rtol=1e-3)


@pytest.mark.parametrize("n_strays", [0, 2])
def test_private_tumours_keep_their_subtypes(n_strays):
    rng, subtype = np.random.default_rng(0), np.arange(10) % 2
    centres = rng.normal(0, 4, (10, 6)) + rng.normal(0, 20, (2, 6))[subtype]
    part_of_way = np.concatenate(
        [np.zeros(80), np.linspace(0, 1, n_strays + 2)[1:-1], np.ones(120 - n_strays)]
    )
    x = np.vstack([part_of_way[:, None] * centre for centre in centres]) + rng.normal(size=(2000, 6))
    adata = cells(x, np.repeat(np.arange(10), 200), subtype=np.repeat(subtype, 200))
    found, same = upper(demd(adata)), upper(subtype[:, None] == subtype)
    assert found[~same].mean() >= 1.3 * found[same].mean()

    # The stored tree also serves the witness and new samples.
    plain, result = demd(adata, debias=False), _store.load(adata, "diffusion_emd", "diffusion_emd")
    model, difference = _store.load_model(result), np.subtract(*sample_measures(adata)[:2])
    witness = _diffusion.witness(model.operator(_store.load_graph(adata, result)), model, difference)
    assert witness @ difference == pytest.approx(plain.iloc[0, 1], rel=0.02)
    scdemd.tl.project_samples(query := adata[:200].copy(), adata, "sample", use_rep="X_pca")
    np.testing.assert_allclose(scdemd.get.distances(query, key="projected_samples"), plain[:1], atol=1e-3)


def test_a_stretch_of_a_roll_is_no_private_island():
    scdemd.tl.diffusion_emd(adata := scdemd.datasets.swiss_roll(), "sample", debias=False)
    assert _store.load_model(adata.uns["diffusion_emd"]).islands is None


def test_small_samples_are_not_everyones_neighbours():
    rng, sizes = np.random.default_rng(0), np.tile([12, 80, 80, 80, 80], 24)
    sample = np.repeat(np.arange(120), sizes)
    adata = cells(rng.normal(0, 0.6, (120, 14))[sample] + rng.normal(size=(len(sample), 14)), sample)
    found, result = demd(adata).to_numpy(), _store.load(adata, "diffusion_emd", "diffusion_emd")
    bare = replace(_store.load_embedding(result), typical=None)
    unshrunk = _diffusion.distances(bare, bare, _store.load_model(result).columns.bands)
    before, after = (np.mean(sizes[np.argsort(d[sizes > 12])[:, 1:4]] == 12) for d in (unshrunk, found))
    assert after <= 0.3 < before


def test_identical_cells_mix_under_both_kernels(cohort):
    cohort.obsm["X_pca"][::4] = cohort.obsm["X_pca"][0]
    exact = upper(demd(cohort, exact=True, debias=False))
    np.testing.assert_allclose(upper(demd(cohort, debias=False)), exact, rtol=0.03)
    assert spearmanr(upper(demd(cohort)), upper(demd(cohort, kernel="decay")))[0] >= 0.9


def test_correction_removes_the_noise_of_one_pool_and_keeps_a_real_difference():
    rng = np.random.default_rng(0)
    sizes = np.tile([30, 60, 120, 240], 4)
    sample = np.repeat(np.arange(16), sizes)
    adata = cells(rng.normal(size=(len(sample), 5)) + 1.5 * (sample >= 12)[:, None], sample)
    plain, corrected = demd(adata, debias=False).to_numpy(), demd(adata).to_numpy()
    assert corrected[:12, :12].sum() <= 0.4 * plain[:12, :12].sum()
    assert corrected[:12, 12:].sum() >= 0.7 * plain[:12, 12:].sum()
    floors = scdemd.get.samples(adata).obs["noise_floor"]
    assert spearmanr(floors, sizes)[0] < -0.9


def test_repeatable(embedded):
    first = scdemd.get.distances(embedded)
    pd.testing.assert_frame_equal(demd(embedded, n_jobs=1), first, check_exact=True)
    assert spearmanr(upper(demd(embedded, rng=1)), upper(first))[0] >= 0.98
    shuffled = embedded[np.random.default_rng(0).permutation(embedded.n_obs)].copy()
    assert spearmanr(upper(demd(shuffled)), upper(first))[0] >= 0.98


@pytest.mark.filterwarnings("ignore:The graph falls")
@pytest.mark.parametrize("seed", range(6))
def test_properties(seed):
    adata, rng = random_cohort(seed), np.random.default_rng(seed)
    corrected, plain = demd(adata).to_numpy(), demd(adata, debias=False).to_numpy()
    for matrix in (corrected, plain):
        np.testing.assert_array_equal(matrix, matrix.T)
        assert not np.diag(matrix).any()
        assert upper(matrix).min() > 0
    assert (corrected <= plain * (1 + 1e-6)).all()
    assert (plain[:, None] <= plain[:, :, None] + plain[None] + 1e-5).all()

    names = rng.permutation(len(plain))
    renamed = cells(adata.obsm["X_pca"], names[adata.obs["sample"]])
    np.testing.assert_allclose(demd(renamed).to_numpy()[np.ix_(names, names)], corrected, rtol=1e-5)

    exact = demd(adata, exact=True, debias=False)
    bands, embedding = adata.uns["diffusion_emd"]["model"]["columns"]["bands"], scdemd.get.embedding(adata)
    masses = np.add.reduceat(embedding.to_numpy(float), bands[:-1], axis=1)
    np.testing.assert_allclose(masses, masses[:1].repeat(len(masses), axis=0), atol=1e-5)
    adata.obsm["X_pca"] = adata.obsm["X_pca"] @ ortho_group.rvs(
        adata.obsm["X_pca"].shape[1], random_state=seed
    )
    np.testing.assert_allclose(demd(adata, exact=True, debias=False), exact, rtol=1e-3)


@pytest.mark.parametrize(("all_pairs_up_to", "recall"), [(0, 0.9), (600, 1)])
def test_nearest_samples_without_all_pairs(monkeypatch, all_pairs_up_to, recall):
    monkeypatch.setattr("scdemd._diffusion.nearest.ALL_PAIRS_UP_TO", all_pairs_up_to)
    adata = scdemd.datasets.simulated_cohort(12_000, 600, n_pcs=10, size_spread=0)
    scdemd.tl.diffusion_emd(adata, "sample", pairwise=False)
    found, embedding = scdemd.get.nearest_samples(adata), scdemd.get.embedding(adata)
    truth = cdist(embedding[:60], embedding, "cityblock")
    columns = embedding.index.get_indexer(found["neighbor"]).reshape(600, 10)[:60]
    assert (columns[:, :, None] == np.argsort(truth)[:, None, 1:11]).sum() / 600 >= recall
    np.testing.assert_allclose(
        found["distance"][:600], np.take_along_axis(truth, columns, 1).ravel(), rtol=1e-4
    )
    with pytest.raises(ValueError, match="pairwise=False"):
        scdemd.get.distances(adata)


def test_thousands_of_samples_diffuse_from_the_columns_to_the_same_result(monkeypatch):
    adata = scdemd.datasets.simulated_cohort(6000, 300, n_types=6, n_pcs=8, size_spread=0)
    monkeypatch.setattr("scdemd._diffusion.model._MANY_SAMPLES", 300)
    monkeypatch.setattr("scdemd._diffusion.model.MAX_WIDTH", 8192)
    results = []
    for answer in (False, True):
        monkeypatch.setattr("scdemd._diffusion.transposed.pays", lambda *_, answer=answer: answer)
        corrected, result = upper(demd(adata)), adata.uns["diffusion_emd"]
        results.append((corrected, pdist(result["embedding"][:60], "cityblock"), result["shares"]))
    (corrected, plain, shares), found = results
    assert np.median(np.abs(found[0] / corrected - 1)) <= 0.03
    assert np.median(np.abs(found[1] / plain - 1)) <= 0.01
    np.testing.assert_allclose(found[1], plain, rtol=0.05)
    assert 0 < np.abs(found[2] - shares).mean() <= 0.02


def test_one_marker_follows_the_emd_along_its_axis():
    rng, sample = np.random.default_rng(0), np.repeat(np.arange(12), 1500)
    x = rng.uniform(0, 3, 12)[sample] + rng.normal(size=len(sample))
    adata = cells(x[:, None], sample)
    truth = pdist(np.sort(x.reshape(12, -1)), "cityblock")
    assert spearmanr(upper(demd(adata)), truth)[0] >= 0.95
    assert adata.uns["diffusion_emd"]["model"]["scales"]["fine"] <= 8


def test_copy_leaves_the_input(cohort):
    result = scdemd.tl.diffusion_emd(cohort, "sample", copy=True)
    assert not cohort.uns
    assert not cohort.obsp
    assert scdemd.get.distances(result).shape == (12, 12)
