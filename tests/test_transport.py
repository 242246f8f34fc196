"""What both tools of transport share: plans, their plot, solver failures, inputs and storage."""

from pathlib import Path

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import ot
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

import scdemd
from scdemd._store import StaleResultError
from scdemd._transport import solvers

KEYS = {"manifold_emd": "manifold_emd", "manifold_ot_adapt": "manifold_ot"}
both_tools = pytest.mark.parametrize("tool", KEYS)


@pytest.fixture
def adata():
    """Three samples of different sizes, with their cells interleaved."""
    cohort = scdemd.datasets.simulated_cohort(240, 3, n_types=3, n_pcs=5, size_spread=0.4)
    return cohort[np.random.default_rng(0).permutation(240)].copy()


def run(tool, adata, key="sample", **options):
    """Run a tool, and return its main numbers."""
    getattr(scdemd.tl, tool)(adata, key, **options)
    if tool == "manifold_emd":
        return scdemd.get.distances(adata, key=tool).to_numpy()
    return adata.obsm["X_manifold_ot"]


def plan_of(tool, adata, source="S1", target="S2"):
    return scdemd.get.transport_plan(adata, source, target, key=KEYS[tool]).toarray()


def fields(adata):
    return [list(slot) for slot in (adata.obs, adata.obsm, adata.uns)]


def assert_uniform_marginals(plan):
    assert plan.min() >= 0
    np.testing.assert_allclose(plan.sum(axis=1), 1 / plan.shape[0], rtol=2e-3)
    np.testing.assert_allclose(plan.sum(axis=0), 1 / plan.shape[1], rtol=2e-3)


@pytest.mark.parametrize("n_landmarks", [None, 15])
@pytest.mark.parametrize("solver", ["exact", "sinkhorn", "gaussian"])
@pytest.mark.parametrize(
    ("tool", "options"),
    [
        ("manifold_emd", {}),
        ("manifold_emd", {"manifold": "geodesic"}),
        ("manifold_ot_adapt", {"reference": "S2"}),
        ("manifold_ot_adapt", {"reference": "S2", "mapping": "barycentric"}),
    ],
)
def test_balanced_plans_have_uniform_marginals(adata, tool, options, solver, n_landmarks):
    run(tool, adata, solver=solver, n_landmarks=n_landmarks, **options)
    sizes = adata.obs["sample"].value_counts()
    for source, target in [("S1", "S2"), ("S2", "S3"), ("S3", "S1")]:
        plan = plan_of(tool, adata, source, target)
        assert plan.shape == (sizes[source], sizes[target])
        assert_uniform_marginals(plan)


@pytest.mark.parametrize("mapping", ["smooth", "barycentric"])
@pytest.mark.parametrize("n_landmarks", [None, 15])
def test_rows_of_an_unbalanced_plan_are_the_matched_shares(adata, mapping, n_landmarks):
    run("manifold_ot_adapt", adata, reference="S2", mapping=mapping, n_landmarks=n_landmarks)
    plan = plan_of("manifold_ot_adapt", adata)
    matched = adata.obs["manifold_ot_matched"][adata.obs["sample"] == "S1"]
    np.testing.assert_allclose(plan.sum(axis=1) * len(plan), matched, atol=1e-4)
    np.testing.assert_allclose(plan_of("manifold_ot_adapt", adata, "S2", "S1"), plan.T, atol=1e-7)


def test_plan_is_pots_and_costs_the_distance(adata):
    distances = run("manifold_emd", adata, manifold="euclidean", debias=False)
    cost = cdist(*(adata.obsm["X_pca"][adata.obs["sample"] == name] for name in ("S1", "S2")))
    plan = plan_of("manifold_emd", adata)
    np.testing.assert_allclose(plan, ot.emd([], [], cost), atol=1e-8)
    assert np.vdot(plan, cost) == pytest.approx(distances[0, 1], rel=1e-5)


@pytest.mark.parametrize("solver", ["exact", "sinkhorn"])
def test_plan_between_weights_has_them_as_marginals(solver):
    adata = scdemd.datasets.helix()
    scdemd.tl.manifold_emd(adata, weights_key="weights", n_neighbors=3, solver=solver)
    plan = plan_of("manifold_emd", adata, "S1", "S7")
    np.testing.assert_allclose(
        [plan.sum(axis=1), plan.sum(axis=0)], adata.obsm["weights"][["S1", "S7"]].T, atol=1e-5
    )


@pytest.mark.filterwarnings("ignore:numItermax", "ignore:Numerical errors")
@pytest.mark.parametrize(
    ("tool", "solver", "limit", "cure"),
    [
        ("manifold_emd", "exact", "_MAX_PIVOTS", "n_landmarks"),
        ("manifold_emd", "sinkhorn", "_MAX_SCALINGS", "epsilon"),
        ("manifold_ot_adapt", "unbalanced", "_MAX_SCALINGS", "epsilon"),
    ],
)
def test_a_solver_that_stops_early_gives_an_error(adata, monkeypatch, tool, solver, limit, cure):
    monkeypatch.setattr(solvers, limit, 1)
    before = fields(adata)
    with pytest.raises(RuntimeError, match=cure):
        run(tool, adata, solver=solver)
    assert fields(adata) == before


@pytest.mark.parametrize("name", ["exact", "sinkhorn", "unbalanced"])
def test_a_nan_cost_gives_an_error(name):
    side = solvers.Points(np.full(2, 0.5), np.eye(2))
    with pytest.raises(FloatingPointError, match="not finite"):
        solvers.Solver(name).plan(side, side, np.array([[0, 1], [np.nan, 0]]))


@pytest.mark.parametrize("epsilon", [0.7, 0.05, 0.002])
def test_unbalanced_plan_meets_the_optimality_conditions(epsilon):
    """At the optimum, `C + epsilon log(P / ab) + rho log(P1 / a) + rho log(P'1 / b)` is 0 where P > 0."""
    rng = np.random.default_rng(0)
    a, b = rng.dirichlet(np.ones(30)), rng.dirichlet(np.ones(40))
    cost = cdist(rng.normal(size=(30, 2)), rng.normal(0.5, 1, (40, 2)), "sqeuclidean")
    plan = solvers.unbalanced_sinkhorn(a, b, cost, epsilon, 0.5)
    prices = 0.5 * (np.log(plan.sum(axis=1) / a)[:, None] + np.log(plan.sum(axis=0) / b))
    expected = np.outer(a, b) * np.exp(-(cost + prices) / epsilon)
    # The conditions magnify an error in the marginals by rho / epsilon.
    np.testing.assert_allclose(plan, expected, rtol=2e-3 * (1 + 0.5 / epsilon), atol=1e-30)


@pytest.mark.parametrize("epsilon", [0.7, 0.01])
def test_unbalanced_plan_equals_pots_after_many_more_steps(epsilon):
    rng = np.random.default_rng(0)
    a, b, cost = rng.dirichlet(np.ones(30)), rng.dirichlet(np.ones(40)), rng.random((30, 40)) - 0.3
    expected = ot.unbalanced.sinkhorn_unbalanced(a, b, cost, epsilon, 0.5, numItermax=3000, stopThr=0)
    np.testing.assert_allclose(solvers.unbalanced_sinkhorn(a, b, cost, epsilon, 0.5), expected, rtol=2e-3)


@both_tools
def test_mask_var_chooses_the_markers(adata, tool):
    expected = run(tool, adata)
    clock = np.arange(adata.n_obs)[:, None] * 1e3
    names = pd.DataFrame(index=["Time", *"abcde"])
    panel = ad.AnnData(np.hstack([clock, adata.X], dtype="f4"), obs=adata.obs[["sample"]], var=names)
    np.testing.assert_allclose(run(tool, panel, mask_var=list("abcde")), expected, rtol=1e-5)


def test_a_plan_of_format_1_runs_along_its_stored_graph():
    adata = ad.read_h5ad(Path(__file__).parent / "golden" / "format_1.h5ad")
    stored = adata.uns["manifold_emd"]
    graph = sparse.csr_array((stored["roads"]["lengths"], tuple(stored["roads"]["edges"].T)))
    nodes = (stored["roads"]["nodes"][adata.obs["sample"] == name] for name in ("S1", "S2"))
    cost = dijkstra(graph, directed=False)[np.ix_(*nodes)]
    assert np.vdot(plan_of("manifold_emd", adata), cost) == pytest.approx(stored["distances"][0, 1], rel=1e-5)


def test_a_narrow_sinkhorn_does_not_underflow(adata):
    exact = run("manifold_emd", adata, manifold="euclidean", debias=False)
    narrow = run("manifold_emd", adata, manifold="euclidean", solver="sinkhorn", epsilon=1e-5, debias=False)
    np.testing.assert_allclose(narrow, exact, rtol=1e-3)


@pytest.mark.parametrize(
    ("tool", "options", "error", "message"),
    [
        ("manifold_emd", {"key": "Sample"}, KeyError, "Did you mean 'sample'"),
        ("manifold_emd", {"key": "batch"}, ValueError, "at least 2"),
        ("manifold_emd", {"key": "barcode"}, ValueError, "barcode"),
        ("manifold_emd", {"solver": "unbalanced"}, ValueError, "`solver` must be"),
        ("manifold_emd", {"manifold": "isomap"}, ValueError, "'geodesic'"),
        ("manifold_emd", {"epsilon": 0.1}, ValueError, "no meaning with solver='exact'"),
        ("manifold_emd", {"n_landmarks": 50_000}, ValueError, "3,000"),
        ("manifold_emd", {"use_rep": "holes"}, ValueError, "NaN"),
        ("manifold_ot_adapt", {"key": "batch"}, ValueError, "two or more batches"),
        ("manifold_ot_adapt", {"key": "barcode"}, ValueError, "two or more batches"),
        ("manifold_ot_adapt", {"reference": "s1"}, KeyError, "Did you mean 'S1'"),
        ("manifold_ot_adapt", {"reference": "S1", "labels_key": "label"}, ValueError, "has no labels"),
        ("manifold_ot_adapt", {"mapping": "linear"}, ValueError, "'barycentric'"),
        (
            "manifold_ot_adapt",
            {"use_rep": "X_pca", "key_added": "pca"},
            ValueError,
            "overwrite its own input",
        ),
        ("manifold_ot_adapt", {"key_added": "pca"}, ValueError, "overwrite its own input"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(adata, tool, options, error, message):
    adata.obs["barcode"] = adata.obs_names
    adata.obs["label"] = adata.obs["cell_type"].where(adata.obs["sample"] != "S1")
    adata.obsm["holes"] = np.where(adata.obsm["X_pca"] > 2, np.nan, 0)
    before = fields(adata)
    with pytest.raises(error, match=message):
        run(tool, adata, **options)
    assert fields(adata) == before


def test_too_many_samples_are_refused():
    adata = scdemd.datasets.simulated_cohort(2001 * 10, 2001, n_pcs=2, size_spread=0)
    with pytest.raises(ValueError, match=r"limit is 2,000 samples.*diffusion_emd"):
        scdemd.tl.manifold_emd(adata, "sample")


@both_tools
@pytest.mark.parametrize(
    ("convert", "scale", "offset"),
    [
        (np.asfortranarray, 1e-12, 0),
        (np.asarray, 1, 1e4),
        (lambda x: x.astype(int), 1, 0),
        (sparse.csr_matrix, 1, 0),
        (pd.DataFrame, 1, 0),
    ],
)
def test_type_scale_and_offset_of_the_coordinates_change_nothing(adata, tool, convert, scale, offset):
    x = adata.obsm["X_pca"] = np.round(1000 * adata.obsm["X_pca"].astype(float))
    expected = run(tool, adata, manifold="geodesic")
    other = convert(scale * x + offset)
    adata.obsm["X_pca"] = other.set_index(adata.obs_names) if convert is pd.DataFrame else other
    found = run(tool, adata, manifold="geodesic") - offset * (tool != "manifold_emd")
    np.testing.assert_allclose(found / scale, expected, atol=2)


@pytest.mark.parametrize("manifold", ["diffusion", "geodesic", "ltsa", "lle", "laplacian", "euclidean"])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 2, 7), (1, 2, 150)])
def test_tiny_samples_are_flagged_and_apart(adata, manifold, sizes):
    adata = adata[: sum(sizes)].copy()
    adata.obs["sample"] = np.repeat(np.arange(len(sizes)), sizes)
    with pytest.warns(UserWarning, match="tiny"):
        found = run("manifold_emd", adata, manifold=manifold)
    np.testing.assert_array_equal(found > 0, ~np.eye(len(sizes), dtype=bool))


@both_tools
@pytest.mark.parametrize("how", ["h5ad", "zarr", "backed", "lazy"])
def test_results_are_saved_reloaded_and_drawn_as_typed(adata, tmp_path, tool, how):
    names = ["a/b $x^$", "é 2", "3"]
    adata.obs["sample"] = adata.obs["sample"].cat.rename_categories(names).cat.add_categories("unused")
    adata.X = None
    expected = run(tool, adata, manifold="geodesic")
    path = tmp_path / "adata"
    if how in ("zarr", "lazy"):
        adata.write_zarr(path)
        back = ad.read_zarr(path) if how == "zarr" else ad.experimental.read_lazy(path)
    else:
        adata.write_h5ad(path)
        back = ad.read_h5ad(path, backed="r" if how == "backed" else None)
    np.testing.assert_array_equal(plan_of(tool, back, names[0], 3), plan_of(tool, adata, names[0], "3"))
    panel = np.ravel(scdemd.pl.transport(back, *names[:2], key=KEYS[tool], show=False))[0]
    panel.figure.canvas.draw()
    assert panel.get_title().startswith(names[0])
    np.testing.assert_array_equal(run(tool, back, manifold="geodesic"), expected)


@both_tools
def test_a_view_or_a_copy_leaves_the_parent_alone(adata, tool):
    before = fields(adata)
    run(tool, adata[:200])
    assert KEYS[tool] in getattr(scdemd.tl, tool)(adata, "sample", copy=True).uns
    assert fields(adata) == before


@both_tools
def test_plans_go_stale_with_the_cells_and_not_with_other_columns(adata, tool):
    run(tool, adata)
    expected = plan_of(tool, adata)
    adata.obs["new"] = 1
    np.testing.assert_array_equal(plan_of(tool, adata), expected)
    swapped = np.arange(adata.n_obs)
    cells = np.flatnonzero(adata.obs["sample"] == "S1")
    swapped[cells] = cells[::-1]
    for changed in (adata[::-1], adata[swapped], adata[adata.obs["sample"] != "S3"]):
        with pytest.raises(StaleResultError, match=f"{tool} again"):
            plan_of(tool, changed)


def test_plot_joins_the_cells_of_the_heaviest_edges(adata):
    run("manifold_ot_adapt", adata, reference="S2")
    before, after = scdemd.pl.transport(adata, "S1", n_edges=1, components=(2, 3), show=False)
    plan = plan_of("manifold_ot_adapt", adata)
    for panel, key in ((before, "X_pca"), (after, "X_manifold_ot")):
        [edge] = panel.collections[1].get_segments()
        row, column = (
            cdist([end], adata.obsm[key][adata.obs["sample"] == name, 1:3])[0]
            for end, name in zip(edge, ("S1", "S2"), strict=True)
        )
        assert row.min() == column.min() == 0
        assert plan[row.argmin(), column.argmin()] == pytest.approx(plan.max(), rel=1e-3)


def test_plot_draws_one_learned_coordinate_in_given_axes():
    adata = scdemd.datasets.helix(2)
    scdemd.tl.manifold_emd(adata, weights_key="weights", n_neighbors=3, n_comps=1)
    ax = plt.subplots()[1]
    assert scdemd.pl.transport(adata, key="manifold_emd", basis="manifold", ax=ax) is ax
    assert set(ax.collections[0].get_offsets()[:, 1]) == {0, 1}


@both_tools
def test_plot_refuses_coordinates_that_have_changed(adata, tool):
    run(tool, adata)
    adata.obsm["X_pca"] = -adata.obsm["X_pca"]
    with pytest.raises(StaleResultError, match="has changed"):
        scdemd.pl.transport(adata, "S1", "S2", key=KEYS[tool])


def test_plot_asks_for_the_pair_when_there_are_several(adata):
    run("manifold_emd", adata)
    with pytest.raises(ValueError, match="Name two of 'S1', 'S2', 'S3'"):
        scdemd.pl.transport(adata, key="manifold_emd")
