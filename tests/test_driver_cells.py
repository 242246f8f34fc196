import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import scdemd
from scdemd._stats import Regression

from .reference import cells, dense_walk, sample_measures, stored_demd


@pytest.fixture(scope="module")
def _depleted():
    """One pool dealt to 30 samples of equal size; in half of them, one of five types is cut to a third."""
    rng, sample = np.random.default_rng(0), np.repeat(np.arange(30), 150)
    cut = sample % 2 == 1
    kind = np.where(rng.random(4500) < np.where(cut, 0.25 / 3, 0.25), 0, rng.integers(1, 5, 4500))
    adata = cells(4 * np.eye(6)[kind] + rng.normal(size=(4500, 6)), sample, cut=cut, kind=kind)
    scdemd.tl.diffusion_emd(adata, "sample")
    return adata


@pytest.fixture
def depleted(_depleted):
    return _depleted.copy()


def test_finds_the_depleted_type(depleted):
    scdemd.tl.driver_cells(depleted, "cut")
    obs = depleted.obs
    assert roc_auc_score(obs["kind"] == 0, -obs["driver_cells_score"]) >= 0.95
    assert (obs["driver_cells_qval"][obs["kind"] == 0] <= 0.1).mean() >= 0.8
    assert obs.sort_values("driver_cells_score", key=abs)["driver_cells_qval"].is_monotonic_decreasing
    by_kind = scdemd.get.driver_cells(depleted, "kind")
    # A third of the share, while the others' rises from 3/4 to 11/12.
    assert by_kind.loc["0", "log2fc"] == pytest.approx(np.log2(1 / 3 * 9 / 11), abs=0.4)
    assert by_kind["log2fc"].drop("0").abs().max() <= 0.2
    assert by_kind["more"] @ by_kind["n_cells"] <= 0.1 * by_kind["less"] @ by_kind["n_cells"]
    assert by_kind.loc["0", "less"] == (obs["driver_cells_qval"][obs["kind"] == 0] <= 0.1).mean()


def test_a_reference_sets_what_counts_as_unchanged(depleted):
    scdemd.tl.driver_cells(depleted, "cut", reference=depleted.obs["kind"] == 0)
    by_kind = scdemd.get.driver_cells(depleted, "kind")
    assert abs(by_kind.loc["0", "log2fc"]) < 0.4
    assert by_kind["log2fc"].drop("0").min() > 1.4
    with pytest.raises(ValueError, match="`reference` must be True or False"):
        scdemd.tl.driver_cells(depleted, "cut", reference="kind")


def test_without_a_stable_majority_a_reference_is_asked_for():
    rng, sample = np.random.default_rng(0), np.repeat(np.arange(20), 150)
    kind = (rng.random(3000) < np.where(sample % 2, 0.8, 0.2)).astype(int)
    adata = cells(8 * kind[:, None] + rng.normal(size=(3000, 3)), sample, group=sample % 2, kind=kind)
    scdemd.tl.diffusion_emd(adata, "sample")
    with pytest.warns(UserWarning, match="No majority.*`reference`"):
        scdemd.tl.driver_cells(adata, "group")
    np.testing.assert_allclose(scdemd.get.driver_cells(adata, "kind")["log2fc"], [-2, 2], atol=0.3)


@pytest.mark.parametrize(
    ("cut", "whole"),
    [("Covid", "Healthy"), ("Post", "Pre"), ("day 14", "day 7"), ("anti-PD1", "untreated"), ("R", "NR")],
)
def test_the_reference_group_is_told_by_its_name(depleted, cut, whole):
    depleted.obs["arm"] = pd.Categorical(np.where(depleted.obs["cut"], cut, whole))
    scdemd.tl.driver_cells(depleted, "arm", n_permutations=19)
    assert list(depleted.uns["driver_cells"]["params"]["groups"]) == [cut, whole]


def test_trends_the_rest_survival_and_interactions_have_the_right_sign(depleted):
    obs, rng = depleted.obs, np.random.default_rng(0)
    stage = np.where(obs["cut"], 2, obs["sample"] // 2 % 2)
    obs["stage"] = pd.Categorical.from_codes(stage, ["mild", "moderate", "critical"], ordered=True)
    obs["days"], obs["died"] = rng.uniform(1, 2, 30)[obs["sample"]] + ~obs["cut"], obs["sample"] % 5 > 0
    obs["a"] = obs["sample"] // 2 % 2 == 0
    obs["b"] = obs["a"] == obs["cut"]
    for variable, options in [
        ("stage", {}),
        ("stage", {"groups": "critical"}),
        ("days", {"event_key": "died"}),
        ("a:b", {}),
    ]:
        scdemd.tl.driver_cells(depleted, variable, n_permutations=199, **options)
        by_kind = scdemd.get.driver_cells(depleted, "kind")
        assert by_kind["log2fc"].idxmin() == "0"
        assert by_kind.loc["0", "less"] > 0.7


def test_permuted_labels_rarely_call_a_cell(depleted):
    calls = 0
    for seed in range(20):
        depleted.obs["random"] = np.random.default_rng(seed).permutation(30)[depleted.obs["sample"]] < 15
        scdemd.tl.driver_cells(depleted, "random", n_permutations=199)
        calls += depleted.obs["driver_cells_qval"].min() <= 0.1
    assert calls <= 4


@pytest.mark.parametrize("paired", [False, True])
def test_score_is_the_weighted_partial_correlation_of_diffused_shares(paired, monkeypatch):
    rng, sample = np.random.default_rng(1), np.repeat(np.arange(20), 25)
    dose, age = rng.normal(size=(2, 20))
    adata = cells(rng.normal(size=(500, 3)), sample, dose=dose[sample], age=age[sample], donor=sample // 2)
    scdemd.tl.diffusion_emd(adata, "sample", exact=True)
    everything = np.ones(500, bool)
    options = {"donor_key": "donor" if paired else None, "n_steps": 20, "reference": everything}
    weights = rng.uniform(0.3, 3, 20)
    monkeypatch.setattr(Regression, "as_needed", lambda design, *_: Regression(design, weights))
    scdemd.tl.driver_cells(adata, "dose", covariates="age", **options)
    shares = sample_measures(adata) @ np.linalg.matrix_power(
        dense_walk(adata.obsp["diffusion_emd_connectivities"]), 20
    )
    root = np.sqrt(weights)[:, None]
    model = root * np.column_stack([age, np.eye(10).repeat(2, axis=0) if paired else np.ones(20)])
    residuals = (np.eye(20) - model @ np.linalg.pinv(model)) @ (root * np.column_stack([dose, shares]))
    residuals /= np.linalg.norm(residuals, axis=0)
    np.testing.assert_allclose(adata.obs["driver_cells_score"], residuals[:, 0] @ residuals[:, 1:], atol=1e-4)
    assert "driver_cells_witness" not in adata.obs


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-3), (False, 0.05)])
def test_witness_attains_the_distance_between_groups(cohort, exact, tolerance):
    scdemd.tl.diffusion_emd(cohort, "sample", exact=exact)
    scdemd.tl.driver_cells(cohort, "condition")
    control, case = sample_measures(cohort).reshape(6, 2, -1).mean(axis=0)
    gap = cohort.obs["driver_cells_witness"] @ (case - control)
    assert gap == pytest.approx(stored_demd(cohort, np.array([case, control]))[0, 1], rel=tolerance)
    assert cohort.uns["driver_cells"]["distance"] == pytest.approx(gap, rel=1e-5)


def test_groups_choose_the_sign_and_the_samples(depleted):
    depleted.obs["arm"] = np.where(
        depleted.obs["sample"] >= 24, "other", np.where(depleted.obs["cut"], "cut", "whole")
    )
    with pytest.raises(ValueError, match="groups="):
        scdemd.tl.driver_cells(depleted, "arm")
    with pytest.raises(KeyError, match="Did you mean 'whole'"):
        scdemd.tl.driver_cells(depleted, "arm", groups=("cut", "Whole"))
    scdemd.tl.driver_cells(depleted, "arm", groups=("cut", "whole"), key_added="a")
    scdemd.tl.driver_cells(depleted, "arm", groups=("whole", "cut"), key_added="b")
    np.testing.assert_allclose(depleted.obs["a_score"], -depleted.obs["b_score"], atol=1e-6)
    assert depleted.obs["a_score"][depleted.obs["kind"] == 0].mean() < -0.5
    assert (depleted.uns["a"]["n_samples"], depleted.uns["a"]["n_left_out"]) == (24, 6)


def test_a_sample_of_one_cell_leaves_the_scores_as_they_are(depleted):
    scdemd.tl.driver_cells(depleted, "cut", n_permutations=19)
    obs = depleted.obs
    before = obs["driver_cells_score"].copy()
    obs.loc[(obs["cut"] & (obs["kind"] == 0)).idxmax(), "sample"] = 30
    with pytest.warns(UserWarning, match="tiny"):
        scdemd.tl.diffusion_emd(depleted, "sample")
    scdemd.tl.driver_cells(depleted, "cut", n_permutations=19)
    change = (depleted.obs["driver_cells_score"] - before)[obs["kind"] == 0]
    assert change.abs().max() < 0.05


def test_masked_cells_get_no_score(depleted):
    scdemd.tl.diffusion_emd(depleted, "sample", mask_obs=depleted.obs["kind"] != 4)
    scdemd.tl.driver_cells(depleted, "cut")
    np.testing.assert_array_equal(depleted.obs["driver_cells_score"].isna(), depleted.obs["kind"] == 4)


def test_cell_count_alone_calls_no_cell():
    sample = np.repeat(np.arange(20), [30] * 4 + [150] * 16)
    adata = cells(np.random.default_rng(0).normal(size=(len(sample), 4)), sample, small=sample < 4)
    scdemd.tl.diffusion_emd(adata, "sample")
    scdemd.tl.driver_cells(adata, "small")
    assert adata.obs["driver_cells_qval"].min() > 0.1
