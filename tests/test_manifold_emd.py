"""Distances between samples: published experiments, agreement with POT, and the metric's properties."""

from itertools import combinations

import numpy as np
import ot
import pytest
from anndata import AnnData
from scipy.linalg import sqrtm
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.stats import spearmanr, zscore
from sklearn.neighbors import kneighbors_graph

import scdemd

MANIFOLDS = ["diffusion", "geodesic", "ltsa", "lle", "laplacian", "euclidean"]
KEY = "manifold_emd"


def distances(adata, sample_key="sample", **options):
    scdemd.tl.manifold_emd(adata, sample_key, **options)
    return scdemd.get.distances(adata, key=KEY).to_numpy()


def plain(adata, sample_key="sample", **options):
    return distances(adata, sample_key, debias=False, **options)


def members(adata):
    return [np.flatnonzero(adata.obs["sample"] == name) for name in adata.obs["sample"].cat.categories]


def by_pot(adata, x, power):
    x = x.astype(float)
    costs = (cdist(x[a], x[b]) ** power for a, b in combinations(members(adata), 2))
    return np.array([ot.emd2([], [], cost, numItermax=10**8) for cost in costs]) ** (1 / power)


@pytest.fixture
def small():
    return scdemd.datasets.swiss_roll(5, 50, spread=8, n_dims=3)


@pytest.fixture(scope="module")
def sets():
    adata = scdemd.datasets.swiss_roll_sets((5, 3), n_uniform=250, n_gaussian=50)
    return adata, by_pot(adata, adata.obsm["X_unrolled"], 1)


@pytest.mark.filterwarnings("ignore:The graph falls into pieces")
@pytest.mark.parametrize("seed", range(2))
def test_diffusion_cost_sees_the_gap_between_gaussians(seed):
    adata = scdemd.datasets.three_gaussians(300, rng=seed)
    flat, diffusion = distances(adata, manifold="euclidean"), distances(adata)
    np.testing.assert_allclose([flat[0, 1], flat[1, 2]], [4.7, 3.9], rtol=0.1)
    assert diffusion[0, 1] > 1.4 * flat[0, 1] / flat[1, 2] * diffusion[1, 2]


def test_helix_follows_the_cosine_formula():
    adata = scdemd.datasets.helix()
    found = squareform(distances(adata, None, weights_key="weights", n_neighbors=3, n_comps=1))
    formula = pdist(np.cos(adata.uns["centres"] / 4)[:, None])
    np.testing.assert_allclose(found / found.max(), formula / formula.max(), atol=0.04)
    flat = squareform(distances(adata, None, weights_key="weights", manifold="euclidean"))
    assert spearmanr(flat, formula)[0] < 0.9


@pytest.mark.parametrize(("manifold", "floor"), [("geodesic", 0.98), ("ltsa", 0.95), ("diffusion", 0.9)])
def test_swiss_roll_sets_are_ranked_as_in_the_unrolled_plane(sets, manifold, floor):
    adata, truth = sets
    assert spearmanr(squareform(distances(adata.copy(), manifold=manifold)), truth)[0] > floor


def test_map_of_swiss_roll_sets_is_the_grid_only_on_the_manifold(sets):
    misfit = {}
    for manifold in ("geodesic", "euclidean"):
        result = scdemd.tl.manifold_emd(sets[0], "sample", manifold=manifold, copy=True)
        samples = scdemd.get.samples(result, key=KEY)
        grid = zscore(samples.obs[["position", "height"]].to_numpy())
        misfit[manifold] = procrustes(grid, zscore(samples.obsm["X_mds"][:, :2]))[2]
    assert misfit["geodesic"] < 0.05
    assert misfit["euclidean"] > 0.3


def test_ltsa_keeps_lengths_beside_a_point_that_is_nobodys_neighbour():
    adata = scdemd.datasets.swiss_roll_sets((2, 1), n_uniform=500, n_gaussian=1, shared=False)
    adata.X[0, 1] = 20
    distances(adata, manifold="ltsa")
    learned, true = (pdist(adata.obsm[key][1:]) for key in ("X_manifold_emd_coords", "X_unrolled"))
    assert np.median(np.abs(learned / true - 1)) < 0.1


@pytest.mark.parametrize("manifold", sorted(set(MANIFOLDS) - {"geodesic"}))
def test_equals_pot_in_the_stored_coordinates(small, manifold):
    found = squareform(plain(small, manifold=manifold))
    x, power = (small.X, 1) if manifold == "euclidean" else (small.obsm["X_manifold_emd_coords"], 2)
    np.testing.assert_allclose(found, by_pot(small, x, power), rtol=1e-5)


def test_geodesic_equals_pot_on_scipys_shortest_paths(small):
    paths = dijkstra(kneighbors_graph(small.X, 14, mode="distance"), directed=False)
    expected = [ot.emd2([], [], paths[np.ix_(a, b)]) for a, b in combinations(members(small), 2)]
    np.testing.assert_allclose(squareform(plain(small, manifold="geodesic")), expected, rtol=1e-4)


@pytest.mark.parametrize("time", [3, None])
def test_diffusion_coordinates_give_the_diffusion_distance(time):
    x = np.random.default_rng(0).normal(size=(40, 2))
    adata = AnnData(x, obs={"sample": ["a", "b"] * 20})
    distances(adata, n_comps=39, diffusion_time=time)
    scdemd.tl.diffusion_emd(adata, "sample")  # the two tools share their graph
    kernel = adata.obsp["diffusion_emd_connectivities"].toarray() + np.eye(40)
    kernel /= np.outer(kernel.sum(axis=1), kernel.sum(axis=1))
    walk, root = kernel / kernel.sum(axis=1, keepdims=True), np.sqrt(kernel.sum(axis=1) / kernel.sum())
    steps = np.linalg.matrix_power(walk, time or 1)
    gram = (steps / root - root) @ (steps / root - root).T
    for _ in range(0 if time else 30):  # each pass doubles the number of times in the sum
        gram, steps = gram + steps @ gram @ steps.T, steps @ steps
    expected = np.sqrt(squareform(np.diag(gram)[:, None] + np.diag(gram) - 2 * gram, checks=False))
    np.testing.assert_allclose(pdist(adata.obsm["X_manifold_emd_coords"]), expected, rtol=1e-3)


def test_sinkhorn_equals_pots_log_domain_solver(small):
    a, b = members(small)[:2]
    cost = cdist(small.X[a], small.X[b])
    expected = ot.sinkhorn2([], [], cost, 0.05 * cost.mean(), method="sinkhorn_log")
    found = plain(small, manifold="euclidean", solver="sinkhorn", epsilon=0.05)
    assert found[0, 1] == pytest.approx(expected, rel=1e-4)


def test_gaussian_solver_is_the_bures_formula(small):
    a, b = (small.X[cells].astype(float) for cells in members(small)[:2])
    first, second = np.cov(a.T, bias=True), np.cov(b.T, bias=True)
    bures = np.trace(first + second - 2 * sqrtm(sqrtm(first) @ second @ sqrtm(first)))
    expected = np.sqrt(np.square(a.mean(axis=0) - b.mean(axis=0)).sum() + bures)
    assert plain(small, manifold="euclidean", solver="gaussian")[0, 1] == pytest.approx(expected, rel=1e-4)


def test_landmarks_agree_with_the_cells():
    adata = scdemd.datasets.simulated_cohort(3000, 6, n_types=5, n_pcs=10)
    found = squareform(plain(adata, n_landmarks=200))
    np.testing.assert_allclose(found, by_pot(adata, adata.obsm["X_manifold_emd_coords"], 2), rtol=0.06)


@pytest.mark.parametrize("manifold", MANIFOLDS)
def test_is_a_metric_that_ignores_rotation_and_names(small, manifold):
    found = plain(small, manifold=manifold)
    np.testing.assert_array_equal(found, found.T)
    np.testing.assert_array_equal(found > 0, ~np.eye(5, dtype=bool))
    assert (found[:, None] <= found[:, :, None] + found + 1e-6).all()
    small.X = small.X @ np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    small.obs["other"] = 9 - small.obs["sample"].cat.codes
    np.testing.assert_allclose(plain(small, "other", manifold=manifold)[::-1, ::-1], found, rtol=5e-3)


@pytest.mark.parametrize("n_landmarks", [None, 10])
@pytest.mark.parametrize("solver", ["exact", "gaussian"])
def test_a_copy_of_a_sample_is_at_distance_zero(small, solver, n_landmarks):
    small.X[50:100] = small.X[:50]
    found = distances(small, solver=solver, n_landmarks=n_landmarks)
    assert found[0, 1] < 1e-3 * found[0, 2]


def test_weights_and_masks_give_the_same_measures(small):
    keep = np.arange(small.n_obs) % 3 > 0
    small.obsm["weights"] = 7 * np.eye(5)[small.obs["sample"].cat.codes] * keep[:, None]
    masked = plain(small, mask_obs=keep)
    np.testing.assert_allclose(masked, distances(small, None, weights_key="weights"))
    expected = by_pot(small[keep], small.obsm["X_manifold_emd_coords"][keep], 2)
    np.testing.assert_allclose(squareform(masked), expected, rtol=1e-5)


@pytest.mark.parametrize("manifold", MANIFOLDS[:-1])
def test_samples_in_separate_pieces_are_far_and_warned_of(small, manifold):
    small.X[:50] += 500
    with pytest.warns(UserWarning, match="pieces"):
        found = distances(small, manifold=manifold)
    assert found[0, 1:].min() > found[1:, 1:].max()


def test_a_small_separate_population_does_not_drown_the_rest():
    adata = scdemd.datasets.swiss_roll(8, 150, spread=8, n_dims=3)
    clean, rng = distances(adata), np.random.default_rng(0)
    stray = rng.random(adata.n_obs) < np.repeat(rng.uniform(0, 0.06, 8), 150)
    adata.X[stray] = rng.normal(100, 1, (stray.sum(), 3))
    assert spearmanr(squareform(distances(adata)), squareform(clean))[0] > 0.6


def test_stored_params_run_it_again(small):
    found = distances(small, manifold="lle", solver="sinkhorn", n_comps=2)
    np.testing.assert_array_equal(distances(small, **small.uns[KEY]["params"]), found)


def test_threads_change_nothing(small):
    one, two = (distances(small, manifold="geodesic", n_jobs=n_jobs) for n_jobs in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("options", [{}, {"manifold": "euclidean"}, {"solver": "gaussian"}])
def test_samples_from_one_pool_lose_most_of_their_distance(options):
    adata = scdemd.datasets.simulated_cohort(360, 1, n_types=4, n_pcs=10)
    adata.obs["sample"] = np.random.default_rng(0).permutation(360) % 12
    assert distances(adata, **options).mean() < 0.45 * plain(adata, **options).mean()


def test_without_noise_a_shift_has_its_length_at_any_sample_size():
    sizes, rng = [40, 40, 400, 400], np.random.default_rng(0)
    sample = np.repeat(np.arange(4), sizes)
    x = rng.normal(size=(880, 10)) + 4 * np.eye(10)[0] * (sample % 2)[:, None]
    adata = AnnData(x, obs={"sample": sample})
    np.testing.assert_allclose(distances(adata, manifold="euclidean")[[0, 2], [1, 3]], 4, rtol=0.1)
    assert plain(adata, manifold="euclidean")[0, 1] > 4.8


@pytest.mark.parametrize("n_dims", [7, 30])
def test_euclidean_landmarks_keep_the_scatter_of_cells(n_dims):
    adata = scdemd.datasets.simulated_cohort(2000, 2, n_types=5, n_pcs=n_dims, size_spread=0)
    found = squareform(plain(adata, manifold="euclidean", n_landmarks=300))
    np.testing.assert_allclose(found, by_pot(adata, adata.X, 1), rtol=0.1)


def test_seeds_agree_where_cell_types_hang_together_by_a_few_edges():
    adata = scdemd.datasets.simulated_cohort(2400, 8, n_types=12, n_pcs=8, size_spread=0)
    first, second = (squareform(distances(adata, rng=seed)) for seed in range(2))
    assert spearmanr(first, second)[0] > 0.9
    assert first.mean() == pytest.approx(second.mean(), rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_stray_cell_beside_a_separate_population_changes_little(seed):
    rng, sample = np.random.default_rng(seed), np.repeat(np.arange(6), 200)
    x = rng.normal(size=(1200, 10))
    x[:, 0] += sample
    x[1:, 1] += 12 * (rng.random(1199) < 0.008 * sample[1:])
    adata = AnnData(x, obs={"sample": sample})
    before = distances(adata).mean()
    adata.X[0] = 2.5, 6.5, *np.zeros(8)
    assert distances(adata).mean() == pytest.approx(before, rel=0.1)
