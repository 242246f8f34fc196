import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

import scdemd
from scdemd import _graph
from scdemd._diffusion.measures import noise_sums

from .reference import dense_walk


def points(n, dims=10):
    x = scdemd.datasets.simulated_cohort(n, 4, n_pcs=dims, n_types=5).obsm["X_pca"]
    return x - x.mean(axis=0)


def graph_of(x, k=8):
    return _graph.gaussian_kernel(_graph.nearest_neighbors(x, k, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("n", "dims", "recall"), [(9, 2, 1), (3000, 20, 0.9995), (25_000, 5, 0.96), (25_000, 50, 0.96)]
)
def test_neighbours_against_brute_force(n, dims, recall):
    x = points(n, dims)
    found = _graph.nearest_neighbors(x, 14, np.random.default_rng(0))
    k = min(14, n - 1)
    truth = NearestNeighbors().fit(x).kneighbors(x[::8], k + 1)[1][:, 1:]
    assert (found.indices[::8, :, None] == truth[:, None]).sum() / truth.size >= recall
    lengths = np.linalg.norm(x[::8, None] - x[found.indices[::8]], axis=2)
    np.testing.assert_allclose(found.distances[::8], lengths, rtol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_the_exact_search_misses_nothing_in_any_shape(seed):
    rng = np.random.default_rng(seed)
    dims, k, n_queries = rng.choice([1, 2, 5, 40]), rng.choice([1, 14, 50]), rng.choice([5, 2500])
    kinds, widths = rng.integers(4, size=6000), 10 ** rng.uniform(-1.5, 0.5, (4, dims))
    x = (rng.normal(0, 3, (4, dims))[kinds] + rng.normal(0, widths[kinds])).astype(np.float32)
    x, queries = x[n_queries:], x[:n_queries]
    truth = NearestNeighbors().fit(x.astype(float)).kneighbors(queries, k)[0]
    found = _graph.nearest_in(x, queries, k, rng).indices
    np.testing.assert_allclose(np.linalg.norm(queries[:, None] - x[found], axis=2), truth, 1e-3, 1e-3)


def test_gaussian_kernel_is_its_formula():
    found = _graph.nearest_neighbors(points(500), 9, np.random.default_rng(0))
    reach, truth = found.distances[:, -1:], np.zeros((500, 500))
    weights = np.clip(np.median(reach) / reach, 1 / 3, 3) * np.exp(-4 * (found.distances / reach) ** 2)
    np.put_along_axis(truth, found.indices, weights, axis=1)
    graph = _graph.gaussian_kernel(found)
    np.testing.assert_allclose(graph.toarray(), (truth + truth.T) / 2, rtol=1e-5)
    assert graph.has_canonical_format


def test_copies_do_not_cut_themselves_off():
    x = np.random.default_rng(0).standard_normal((600, 3), np.float32)
    x[:300] = x[0]
    graph = graph_of(x, 14)
    assert np.isfinite(graph.data).all()
    assert connected_components(graph)[0] == 1
    assert not graph.diagonal().any()
    assert np.diff(graph[:300, :300].indptr).max() <= 20


@pytest.mark.parametrize("kernel", ["gauss", "decay"])
def test_graph_is_symmetric_and_has_no_loops(cohort, kernel):
    scdemd.tl.diffusion_emd(cohort, "sample", kernel=kernel)
    graph = cohort.obsp["diffusion_emd_connectivities"]
    assert abs(graph - graph.T).max() == 0
    assert graph.data.min() > 0
    assert not graph.diagonal().any()


@pytest.mark.parametrize("anisotropy", [0, 0.5, 1])
@pytest.mark.parametrize("strength", [1, 100])
def test_walk_and_its_spectral_bound(anisotropy, strength):
    graph = graph_of(points(300)) * np.float32(strength)
    walk, truth = _graph.random_walk(graph, anisotropy, dtype=np.float64), dense_walk(graph, anisotropy)
    np.testing.assert_allclose(walk.matrix.toarray(), truth, atol=1e-6)
    assert walk.lowest <= np.linalg.eigvals(truth).real.min()


@pytest.mark.parametrize("size", [2, 3, 8, 101])
def test_noise_draws_are_balanced_fair_and_independent(size):
    measure = sparse.csr_array(np.full((1, size), 1 / size))
    signs = size * noise_sums(measure, np.arange(size), (size, 20_000), np.random.default_rng(size))
    # The covariance of a random split into two halves, less its mean.
    variance = 0 if size < 3 else 4 * (size // 2) * (size - size // 2) / size**2
    np.testing.assert_allclose(signs.sum(axis=0), 0, atol=1e-4)
    expected = variance * (size * np.eye(size) - 1) / (size - 1)
    np.testing.assert_allclose(signs @ signs.T / 20_000, expected, atol=0.035)


def test_hierarchy_keeps_pieces_whole():
    x = points(900)
    x[600:] += 1000
    graph = graph_of(x)
    hierarchy = _graph.build_hierarchy(graph, 40)
    n_pieces, piece = connected_components(graph)
    assert sorted(hierarchy.order) == list(range(900))
    assert len(hierarchy.components) == n_pieces + 1
    assert all(np.ptp(part) == 0 for part in np.split(piece[hierarchy.order], hierarchy.components[1:-1]))
    assert set(hierarchy.components) <= set(hierarchy.groups)
