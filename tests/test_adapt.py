"""Adaptation: agreement with POT, and what must and must not move."""

import numpy as np
import ot
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from sklearn.neighbors import NearestNeighbors

import scdemd
from scdemd._transport.sketch import sketch
from scdemd._transport.target import Target

CENTRES = 9 * np.eye(10)[:5]
SHIFT = np.linspace(-2, 2, 10)


def blobs(*batches, seed=0, shift=SHIFT):
    """Simulate batches from their numbers of cells per type. `obsm["true"]` has no batch effect."""
    rng = np.random.default_rng(seed)
    types = np.concatenate([np.repeat(np.arange(len(sizes)), sizes) for sizes in batches])
    batch = np.repeat(np.arange(len(batches)), [sum(sizes) for sizes in batches])
    true = CENTRES[types] + rng.normal(size=(len(types), 10))
    effects = np.array([0, 1, -1, 0.5])[: len(batches), None, None] * (shift + rng.normal(0, 0.4, (5, 10)))
    obs = pd.DataFrame({"batch": np.array(list("ABCD"))[batch], "type": types}).rename(index=str)
    return AnnData(true + effects[batch, types], obs=obs, obsm={"true": true})


def adapt(adata, **options):
    scdemd.tl.manifold_ot_adapt(adata, "batch", **{"reference": "A"} | options)
    return adata.obsm["X_manifold_ot"]


def errors(adata):
    """Return how far each batch's types lie from where they would without a batch effect."""
    offsets = pd.DataFrame(adata.obsm["X_manifold_ot"] - adata.obsm["true"], adata.obs_names)
    return offsets.groupby([adata.obs["batch"], adata.obs["type"]]).mean().apply(np.linalg.norm, axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_lahav_and_talmons_algorithm_equals_pots_emd_transport(seed):
    adata = blobs([30, 40], [50, 11], seed=seed)
    found = adapt(adata, manifold="euclidean", solver="exact", mapping="barycentric")
    expected = ot.da.EMDTransport().fit_transform(Xs=adata.X[70:], Xt=adata.X[:70])
    np.testing.assert_allclose(found[70:], expected, atol=1e-5)


def test_gaussian_solver_equals_pots_linear_transport():
    adata = blobs([30, 40], [50, 11])
    found = adapt(adata, manifold="euclidean", solver="gaussian", mapping="barycentric")
    expected = ot.da.LinearTransport().fit_transform(Xs=adata.X[70:], Xt=adata.X[:70])
    np.testing.assert_allclose(found[70:], expected, atol=1e-3)


@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("seed", range(2))
def test_removes_batch_effects_whatever_the_compositions(seed, size):
    adata = blobs([400, 100, 200], [80, 400, 150], [150, 100, 300], seed=seed, shift=size * SHIFT)
    found = adapt(adata, reference=None)
    np.testing.assert_array_equal(found[:700], adata.X[:700])
    assert errors(adata).max() < 0.7
    assert adata.obs["manifold_ot_matched"][700:].mean() > 0.7
    assert adata.uns["manifold_ot"]["params"]["reference"] == "A"


@pytest.mark.parametrize("seed", range(3))
def test_a_population_of_one_side_neither_moves_onto_another_nor_pulls_one(seed):
    adata = blobs([200, 200, 300, 0], [200, 200, 0, 200], seed=seed)
    adapt(adata, labels_key="type")
    source = adata.obs[700:].groupby("type")
    assert errors(adata)["B"][[0, 1]].max() < 0.6
    assert errors(adata)["B"][3] < 2.5  # its own part of the batch effect cannot be known
    for column in ("manifold_ot_matched", "manifold_ot_confidence"):
        assert source[column].mean()[3] < 0.05
        assert source[column].mean()[[0, 1]].min() > 0.8


@pytest.mark.parametrize("n_dims", [2, 20])
def test_two_unrelated_populations_that_face_each_other_stay_apart(n_dims):
    rng, types = np.random.default_rng(0), np.repeat([0, 1, 2, 0, 1, 3], 300)
    true = rng.normal(size=(1800, n_dims))
    true[:, :2] += np.array([[0, 0], [8, 0], [0, 8], [8, 8]])[types]
    adata = AnnData(
        true.copy(), obs={"batch": np.repeat(["A", "B"], 900), "type": types}, obsm={"true": true}
    )
    adata.X[900:, :2] += [2, 1]
    adapt(adata)
    assert errors(adata).max() < 0.6


def test_batches_meet_in_a_population_that_the_reference_lacks():
    adata = blobs([200, 200], [200, 200, 200], [200, 200, 200])
    found, lone = adapt(adata), (adata.obs["type"] == 2).to_numpy()
    first, second = (found[lone & (adata.obs["batch"] == name)].mean(axis=0) for name in "BC")
    assert np.linalg.norm(first - second) < 0.7
    assert adata.obs["manifold_ot_matched"][lone].mean() < 0.05


@pytest.mark.parametrize("in_reference", [True, False])
def test_differences_between_patients_survive(in_reference):
    adata = blobs([400, 400], [400, 400])
    source = (adata.obs["batch"] == "B").to_numpy()
    is_case, affected = np.arange(1600) % 2 == 1, (adata.obs["type"] == 1).to_numpy()
    adata.X[is_case & affected & (source | in_reference), 7] += 2

    def effect(x):
        return x[source & affected & is_case, 7].mean() - x[source & affected & ~is_case, 7].mean()

    assert effect(adapt(adata)) / effect(adata.X) == pytest.approx(1, abs=0.1 if in_reference else 0.3)


def test_cells_hardly_move_without_a_batch_effect():
    adata = blobs([400, 100], [100, 400])
    adata.X = adata.obsm["true"]
    spacing = NearestNeighbors(n_neighbors=1).fit(adata.X).kneighbors()[0].mean()
    assert np.linalg.norm(adapt(adata) - adata.X, axis=1)[500:].mean() < 0.25 * spacing


def test_labels_come_from_the_reference_alone():
    adata = blobs([100, 100, 100], [50, 150, 100])
    truth = np.array(["T $1", "B/é", "NK"])[adata.obs["type"]]
    adata.obs["label"] = np.where(adata.obs["batch"] == "A", truth, "wrong")
    adata.obs.loc["0", "label"] = None
    adapt(adata, labels_key="label")
    np.testing.assert_array_equal(adata.obs["manifold_ot_label"].astype(str), truth)
    adapt(adata)
    assert not {"manifold_ot_label", "manifold_ot_confidence"} & set(adata.obs)


@pytest.mark.parametrize("mapping", ["smooth", "barycentric"])
@pytest.mark.parametrize("solver", ["exact", "sinkhorn", "gaussian", "unbalanced"])
@pytest.mark.parametrize("manifold", ["diffusion", "geodesic", "ltsa", "lle", "laplacian", "euclidean"])
def test_every_combination_of_options_undoes_a_small_shift(manifold, solver, mapping):
    t = np.tile(np.linspace(0, 3, 50), 2)
    noise = np.random.default_rng(0).normal(0, 0.03, (100, 3))
    x = np.column_stack([np.cos(t), np.sin(t), np.repeat([0, 0.2], 50)]) + noise
    found = adapt(
        AnnData(x, obs={"batch": list("A" * 50 + "B" * 50)}),
        manifold=manifold,
        solver=solver,
        mapping=mapping,
    )
    assert np.median(np.linalg.norm(found[50:] - x[:50], axis=1)) < 0.15


def test_threads_change_nothing():
    adata = blobs([90, 90], [90, 90, 90], [90, 90, 90], [50, 90])
    np.testing.assert_array_equal(adapt(adata, n_jobs=1), adapt(adata, n_jobs=3))


def test_cells_without_a_batch_stay():
    adata = blobs([60, 60], [60, 60])
    adata.obs.loc["130", "batch"] = None
    with pytest.warns(UserWarning, match="1 cells have no value"):
        found = adapt(adata, labels_key="type")
    np.testing.assert_array_equal(found[130], adata.X[130])
    assert adata.obs.loc["130"].filter(like="manifold_ot").isna().all()
    assert errors(adata).max() < 1


@pytest.mark.parametrize("mapping", ["smooth", "barycentric"])
@pytest.mark.parametrize("sizes", [([200], [1]), ([1], [200]), ([1], [1]), ([5], [5]), ([2], [3])])
def test_tiny_batches_are_flagged_and_come_closer(sizes, mapping):
    adata = blobs(*sizes, shift=3 * SHIFT)
    with pytest.warns(UserWarning, match="tiny"):
        adapt(
            adata, labels_key="type", mapping=mapping, solver="unbalanced" if mapping == "smooth" else "exact"
        )
    assert errors(adata).max() < 6


def test_hundreds_of_identical_cells_move_together():
    adata = blobs([300, 300, 300], [300, 300, 300])
    adata.X[:250], adata.X[900:1150] = adata.X[:300].mean(axis=0), adata.X[900:1200].mean(axis=0)
    found = adapt(adata)
    assert np.ptp(found[900:1150], axis=0).max() < 1e-4
    assert np.linalg.norm(found[900] - found[0]) < 0.7
    assert errors(adata).max() < 0.7


def test_two_batches_that_share_nothing_are_kept_apart_by_a_third_that_holds_both():
    adata = blobs([300, 0], [200, 200], [0, 300], shift=SHIFT / 2)
    adapt(adata)
    assert errors(adata).max() < 2.5


@pytest.mark.parametrize("seed", range(3))
def test_gains_per_channel_are_undone_whatever_the_compositions(seed):
    adata, rng = blobs([500, 150, 300, 100], [150, 400, 300, 0], seed=seed), np.random.default_rng(seed)
    source, true = (adata.obs["batch"] == "B").to_numpy(), adata.obsm["true"]
    adata.X = np.where(source[:, None], true * rng.lognormal(0, 0.5, 10) + rng.normal(0, 3, 10), true)
    # Each cell returns to its own place, to within a fraction of its population's radius of 3.2.
    assert np.linalg.norm(adapt(adata) - true, axis=1)[source].mean() < 0.6


def test_a_difference_in_composition_is_not_taken_for_a_gain():
    adata = blobs([600, 300, 100], [20, 30, 600], shift=SHIFT / 2)
    moved = (adapt(adata) - adata.obsm["true"])[-600:]
    assert moved.std(axis=0).max() < 0.15


def test_the_target_takes_on_a_batchs_composition():
    adata, rng = blobs([600, 300, 100], [100, 200, 700]), np.random.default_rng(0)
    x, types = adata.obsm["true"].astype(np.float32), adata.obs["type"].to_numpy()
    home = sketch(x[:1000], 100, rng)
    mass = Target.of(home, rng).masses_like(x[1000:] - home.origin, np.ones(1000))
    found = np.bincount(types[:1000], (mass / np.bincount(home.labels))[home.labels])
    # A tenth of the target's own composition is kept.
    np.testing.assert_allclose(1.1 * found, [0.16, 0.23, 0.71], atol=0.01)


def two_populations(same_shape):
    """Return two batches of one flattened population each, far apart."""
    x = np.random.default_rng(0).normal(size=(1000, 10))
    x[:500, :2] *= 2
    x[500:, [0, 1] if same_shape else [3, 4]] *= 2
    x[500:, 2] += 25
    return AnnData(x, obs={"batch": np.repeat(["A", "B"], 500), "type": np.repeat(["a", "b"], 500)})


def test_a_large_move_onto_another_shape_is_not_made():
    adata = two_populations(same_shape=False)
    with pytest.warns(UserWarning, match="'B' were not moved"):
        np.testing.assert_array_equal(adapt(adata, labels_key="type"), adata.X)
    assert not adata.obs[["manifold_ot_matched", "manifold_ot_confidence"]][500:].to_numpy().any()
    assert not scdemd.get.transport_plan(adata, "B", "A").sum()
    assert abs(adapt(adata, solver="exact")[500:, 2].mean()) < 0.5


def test_a_large_move_onto_the_same_shape_is_made():
    adata = two_populations(same_shape=True)
    assert abs(adapt(adata)[500:, 2].mean()) < 0.5
    assert adata.obs["manifold_ot_matched"][500:].mean() > 0.8


def test_a_sorted_population_is_matched_however_rare_it_is_in_the_reference():
    adata = blobs([900, 900, 120], [0, 0, 500], shift=SHIFT / 2)
    adapt(adata, labels_key="type")
    assert errors(adata).max() < 0.7
    assert adata.obs["manifold_ot_confidence"][1920:].mean() > 0.8


def test_several_columns_make_the_batches(tmp_path):
    adata = blobs([90, 90], [90, 90], [90, 90], [90, 90])
    expected = adapt(adata, reference="B")
    adata.obs["site"] = np.where(adata.obs["batch"].isin(["A", "B"]), "x", "y")
    adata.obs["day"] = 1 + adata.obs["batch"].isin(["B", "D"])
    scdemd.tl.manifold_ot_adapt(adata, ["site", "day"], reference=("x", 2))
    np.testing.assert_array_equal(adata.obsm["X_manifold_ot"], expected)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    plan = scdemd.get.transport_plan(read_h5ad(tmp_path / "cells.h5ad"), "y, 1", "x, 2")
    np.testing.assert_allclose(plan.sum(), adata.obs["manifold_ot_matched"][360:540].mean(), rtol=1e-4)


def test_the_default_reference_has_labels_and_unknown_is_none():
    adata = blobs([200, 200], [100, 100])
    truth = np.array(["T", "B"])[adata.obs["type"]]
    adata.obs["label"] = np.where((adata.obs["batch"] == "B") & (np.arange(600) % 3 > 0), truth, "Unknown")
    adapt(adata, reference=None, labels_key="label")
    assert adata.uns["manifold_ot"]["params"]["reference"] == "B"
    np.testing.assert_array_equal(adata.obs["manifold_ot_label"].astype(str), truth)
    assert adata.obs["manifold_ot_confidence"].mean() > 0.8
    with pytest.raises(ValueError, match=r"no labels.*'Unknown'"):
        adapt(adata, labels_key="label")


def test_cells_beside_an_unlabelled_population_get_no_confidence():
    adata = blobs([200, 200], [200, 200])
    adata.obs["label"] = np.array(["T", "unassigned"])[adata.obs["type"]]
    adapt(adata, labels_key="label")
    confidence = adata.obs.groupby("type")["manifold_ot_confidence"].mean()
    assert confidence[0] > 0.8
    assert confidence[1] < 0.05
