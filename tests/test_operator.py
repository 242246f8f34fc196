"""The diffusion operator against single steps in plain scipy."""

import numpy as np
import pytest
from scipy import sparse

from scdemd import _graph
from scdemd._diffusion import Diffusion, Scales

from .reference import dense_walk, diffused
from .test_graph import graph_of, points

#: The mass that a cell may gain or lose on average, at each tolerance. Packed densities keep three digits.
MASS_ERRORS = {3e-3: 1e-4, 6e-3: 6e-4, 1e-6: 1e-7}
PRECISIONS = pytest.mark.parametrize(
    ("precision", "tolerance"), [({}, 3e-3), ({"packed": True}, 6e-3), ({"exact": True}, 1e-6)]
)


def signed_measures(n_measures, n_cells):
    return sparse.csr_array(np.random.default_rng(0).standard_normal((n_measures, n_cells)))


def assert_close(found, truth, start, tolerance):
    assert np.linalg.norm(found - truth) <= tolerance * np.linalg.norm(start.data)
    np.testing.assert_allclose(
        found.sum(axis=1), truth.sum(axis=1), atol=MASS_ERRORS[tolerance] * start.shape[1] + 1e-4
    )


@PRECISIONS
@pytest.mark.parametrize("mixed", [False, True])
def test_stream_gives_densities_on_the_original_cells(precision, tolerance, mixed):
    rng, on_graph = np.random.default_rng(0), np.arange(310) % 31 > 0
    graph = _graph.pad_graph(graph_of(points(300, 3)), on_graph)
    operator = Diffusion.on(graph, 0.5, rng.permutation(np.flatnonzero(on_graph)), **precision)
    measures = sparse.csr_array(signed_measures(37, 310).toarray() * on_graph)
    mixing = rng.normal(0, 0.15, (21, 37)) if mixed else None
    truth = diffused(graph, mixing @ measures if mixed else measures, 37, 0.5)
    found = np.full_like(truth, np.nan)
    for part, densities in operator.stream(measures, 37, mixing=mixing):
        found[part] = densities.T * operator.stationary
    assert_close(found, truth, measures, tolerance)


@PRECISIONS
@pytest.mark.parametrize("strength", [0.1, 1, 100])
def test_bands_are_differences_of_powers_and_conserve_mass(precision, tolerance, strength):
    graph, measures = (
        graph_of(points(300, 3)) * np.float32(strength),
        signed_measures(16 + 9 * ("packed" in precision), 300),
    )
    operator, groups = Diffusion.on(graph, 1, **precision), np.array([0, 100, 300])
    times = [measures @ np.linalg.matrix_power(dense_walk(graph), 2**level) for level in range(11)]
    for band, truth in zip(
        Scales(0.25, 10, 10).of_doublings(operator.bands(measures)),
        [*np.diff(times, axis=0), times[-1]],
        strict=True,
    ):
        change = band.change(np.arange(300))
        assert_close(change, truth, measures, tolerance)
        np.testing.assert_allclose(band.norms(), np.abs(change).sum(axis=1), rtol=1e-4, atol=1e-5)
        pooled = band.mass_after(groups) - band.mass_before(groups)
        np.testing.assert_allclose(pooled, np.add.reduceat(change, groups[:-1], axis=1), atol=1e-4)


@pytest.mark.parametrize("n_pairs", [0, 1])
def test_doublings_hold_where_the_lowest_eigenvalue_is_estimated(n_pairs):
    # Equal weights make the certain bound loose; one tight pair of cells has an eigenvalue near -1.
    edges = graph_of(points(12_000, 6)).sign()
    graph = _graph.symmetric(sparse.block_diag([edges, *[[[0, 100], [100, 0]]] * n_pairs]))
    operator = Diffusion.on(graph, 1)
    walk, measures = operator.walk, signed_measures(4, graph.shape[0])
    assert walk.likely_lowest < -0.95 if n_pairs else walk.likely_lowest > walk.lowest + 0.3
    truth, each_row = diffused(graph, measures, 1), np.arange(graph.shape[0] + 1)
    for level, band in zip(range(9), operator.bands(measures), strict=False):
        truth = diffused(graph, truth, 2**level)
        assert np.abs(band.mass_after(each_row) - truth).max() <= 3e-3 * measures.max()
