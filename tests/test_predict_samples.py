"""Prediction: its numerics against dense formulas and scikit-learn, and the tool as a user calls it."""

from itertools import permutations
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform
from scipy.special import logsumexp, softmax
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import scdemd
from scdemd._stats import prediction_model
from scdemd._stats.components import distance_components, principal_components
from scdemd._stats.prediction_outcomes import Categories, Quantity, Survival
from scdemd._store import StaleResultError

BASELINES = ["pseudobulk", "composition", "quantiles", "n_cells"]


def predict(adata, variable, **options):
    scdemd.tl.predict_samples(adata, variable, **{"n_permutations": 99} | options)
    return scdemd.get.predictions(adata)


def score(adata, variable, **options):
    predict(adata, variable, **options)
    return scdemd.get.prediction_scores(adata)


def own_table(points, **columns):
    obs = pd.DataFrame(columns, [f"s{at}" for at in range(len(points))])
    return ad.AnnData(obs=obs, obsp={"mine": squareform(pdist(points))})


@pytest.fixture(scope="module")
def _cells():
    adata = scdemd.datasets.simulated_cohort(3600, 36, n_types=4, n_pcs=8, effect=2, size_spread=0.3)
    rng, sample = np.random.default_rng(0), adata.obs["sample"].cat.codes.to_numpy()
    adata.obs["time"] = rng.lognormal(0, 0.3, 36)[sample] / np.exp(2 * adata.obs["severity"])
    adata.obs["event"] = (rng.random(36) < 0.8)[sample]
    adata.obs["stage"] = pd.cut(adata.obs["severity"], [-1, 0, 1, 2], labels=["$well", "a/b", "observed"])
    scdemd.tl.diffusion_emd(adata, "sample")
    return adata


@pytest.fixture
def cells(_cells):
    return _cells.copy()


@pytest.fixture
def table(_cells):
    return scdemd.get.samples(_cells)


def test_ridge_is_the_posterior_mean_of_the_dense_model():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 20)) / 4, rng.normal(size=12)
    y /= np.linalg.norm(y)
    covariances = [np.eye(12) + x @ x.T / penalty for penalty in prediction_model._PENALTIES]
    logs = [
        -(np.linalg.slogdet(own)[1] + 11 * np.log(y @ np.linalg.solve(own, y))) / 2 for own in covariances
    ]
    each = [np.linalg.solve(x.T @ x + own * np.eye(20), x.T @ y) for own in prediction_model._PENALTIES]
    weights, evidence = prediction_model._ridge(x, y[:, None], 11)
    np.testing.assert_allclose(weights[:, 0], softmax(logs) @ each, atol=1e-10)
    np.testing.assert_allclose(evidence, logsumexp(logs) - np.log(len(logs)))


def test_components_of_distances_are_those_of_the_points():
    points = np.random.default_rng(0).normal(size=(15, 3)) * [3, 2, 1]
    ours, direct = distance_components(squareform(pdist(points) ** 2), 5), principal_components(points, 1, 5)
    np.testing.assert_allclose(np.abs(ours.values), np.abs(direct.values), atol=1e-8)
    np.testing.assert_allclose(pdist(direct.values) * np.sqrt(points.var(axis=0).sum()), pdist(points))


@pytest.mark.parametrize("seed", range(5))
def test_metrics_agree_with_their_definitions_despite_ties(seed):
    rng, rows = np.random.default_rng(seed), np.arange(21)
    scores, values = rng.integers(6, size=(21, 3)).astype(float), rng.permutation(21)[:, None] % 3
    events = rng.random((21, 1)) < 0.7
    found = np.divide(*Categories(values, 3).agreement(rows, scores))
    np.testing.assert_allclose(found, roc_auc_score(values == np.arange(3), scores, average=None))
    found = np.divide(*Quantity(values).agreement(rows, scores[:, :1]))
    np.testing.assert_allclose(found, spearmanr(values, scores[:, 0])[0])
    pairs = [
        (np.sign(scores[i, 0] - scores[j, 0]) + 1) / 2
        for i, j in permutations(rows, 2)
        if events[i] and (values[i] < values[j] or (values[i] == values[j] and not events[j]))
    ]
    found = np.divide(*Survival(values.astype(float), events).agreement(rows, scores[:, :1]))
    np.testing.assert_allclose(found, np.mean(pairs))


@pytest.mark.parametrize(
    ("variable", "options", "metric", "least"),
    [
        ("condition", {}, "AUROC", 0.9),
        ("stage", {}, "AUROC", 0.8),
        ("severity", {}, "Spearman", 0.7),
        ("time", {"event_key": "event"}, "concordance", 0.7),
    ],
)
def test_each_kind_of_outcome_is_predicted_saved_and_drawn(cells, tmp_path, variable, options, metric, least):
    scores = score(cells, variable, **options)
    ours, found = scores.loc["scdemd"], scdemd.get.predictions(cells)
    assert (list(scores.index), scores.attrs["metric"]) == (["scdemd", *BASELINES], metric)
    assert ours["low"] < max(least, ours["score"] - 1e-9) < ours["score"] <= ours["high"] <= 1
    assert ours["pval"] == 0.01 < scores.loc["n_cells", "pval"]
    if metric == "AUROC":
        np.testing.assert_allclose(found.iloc[:, 1:-1].sum(axis=1), 1)
        assert (found["predicted"] == found["observed"]).mean() > 0.7
    elif metric == "Spearman":
        assert (found["predicted"] - found["observed"]).std() < 0.6 * found["observed"].std()
    else:
        assert spearmanr(found["predicted"], found["observed"])[0] < -0.6
    cells.write_h5ad(tmp_path / "cells.h5ad")
    again = ad.read_h5ad(tmp_path / "cells.h5ad")
    pd.testing.assert_frame_equal(scdemd.get.predictions(again), found)
    axes = scdemd.pl.predictions(again, basis="pca", show=False)
    axes[0].figure.canvas.draw()
    assert len(axes) == 3
    assert metric in axes[1].get_xlabel()


def test_the_table_of_samples_gives_the_same_on_any_number_of_threads(cells, table):
    pd.testing.assert_frame_equal(score(cells, "condition", n_jobs=1), score(table, "condition", n_jobs=2))
    pd.testing.assert_frame_equal(*(scdemd.get.predictions(own, model="quantiles") for own in (cells, table)))


def test_a_donors_own_outcome_does_not_reach_its_predictions(table):
    table.obs["patient"] = (np.arange(36) // 2).astype(str)
    before = predict(table, "severity")["predicted"]
    folds = table.uns["predict_samples"]["folds"]
    np.testing.assert_array_equal(folds[::2], folds[1::2])
    table.obs.loc[table.obs_names[:2], "severity"] = [100, -50]
    after = predict(table, "severity")["predicted"]
    np.testing.assert_allclose(after[:2], before[:2])
    assert (after[2:] != before[2:]).mean() > 0.8


def test_labels_drawn_per_donor_are_not_predicted():
    rng, donor = np.random.default_rng(0), np.arange(36) // 3
    points = rng.normal(size=(12, 10))[donor] + rng.normal(0, 0.2, (36, 10))
    found = []
    for _ in range(20):
        table = own_table(points, y=rng.permutation(12)[donor] < 6, Donor_ID=donor.astype(str))
        found.append(score(table, "y", key="mine").loc["scdemd"])
    found = pd.DataFrame(found)
    assert abs(found["score"].mean() - 0.5) < 0.15
    assert (found["pval"] <= 0.05).sum() <= 3
    assert score(table, "y", key="mine", donor_key=None).loc["scdemd", "score"] > 0.95


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(600, 3))
    truth = 1 / (1 + np.exp(1 - 2 * points[:, 0]))
    table = own_table(points, y=np.where(rng.random(600) < truth, "sick", "healthy"))
    assert np.abs(predict(table, "y", key="mine", cv=3, n_permutations=1)["sick"] - truth).mean() < 0.06


def test_a_rare_population_is_found_and_its_cells_are_marked():
    adata = scdemd.datasets.simulated_cohort(7200, 24, n_types=4, n_pcs=8, effect=0, size_spread=0)
    rare = ((adata.obs["condition"] == "case") & (np.arange(7200) % 100 == 0)).to_numpy()
    x = adata.obsm["X_pca"]
    x[rare] = x[rare] / 3 + 3 * x.std(axis=0) * (np.arange(8) > 4)
    scdemd.tl.diffusion_emd(adata, "sample")
    scores = score(adata, "condition")["score"]
    assert scores["scdemd"] > 0.9 > scores["pseudobulk"]
    assert roc_auc_score(rare, adata.obs["predict_samples_score"]) > 0.98


def test_cell_scores_are_correlations_with_the_diffused_samples(embedded):
    from scdemd import _inputs, _store
    from scdemd._stats.prediction_cells import _STEPS, cell_scores

    result, measures = (
        _store.load(embedded, "diffusion_emd", "diffusion_emd"),
        _inputs.read_samples(embedded, "sample").measures,
    )
    operator = _store.load_model(result).operator(_store.load_graph(embedded, result))
    densities = np.hstack([part for _, part in operator.stream(measures, _STEPS)])
    scores = np.random.default_rng(0).normal(size=(12, 2))
    expected = np.corrcoef(scores.T, densities[::50])[2:, :2]
    np.testing.assert_allclose(
        cell_scores(operator, measures, scores, np.ones((12, 1)), 0)[::50], expected, atol=1e-3
    )


def test_cells_that_only_repeat_a_covariate_add_nothing():
    rng = np.random.default_rng(0)
    site, found = np.arange(40) % 2, []
    for _ in range(10):
        points = rng.normal(size=(40, 4)) + 3 * site[:, None]
        table = own_table(points, y=site + rng.normal(0, 0.5, 40), site=site.astype(str))
        found.append(score(table, "y", key="mine", covariates="site"))
    mean = sum(found) / 10
    assert mean.loc["scdemd", "pval"] > 0.25
    assert mean.loc["covariates", "pval"] < 0.02
    table.obs["y"] += points[:, 0] - 3 * site
    scores = score(table, "y", key="mine", covariates="site")
    assert scores.loc["scdemd", "pval"] == 0.01
    assert scores.loc["scdemd", "score"] > scores.loc["covariates", "score"] + 0.2


def test_an_adapted_batch_does_not_predict():
    adata = scdemd.datasets.simulated_cohort(2400, 40, n_types=3, n_pcs=5, effect=0, n_batches=2)
    sample = adata.obs["sample"].cat.codes
    adata.obs["y"] = (adata.obs["batch"].cat.codes == 0) ^ (sample < 4)
    scdemd.tl.manifold_ot_adapt(adata, "batch")
    scdemd.tl.diffusion_emd(adata, "sample", use_rep="X_manifold_ot")
    scores = score(adata, "y")
    assert scores.loc["scdemd", "score"] < 0.7 < 0.8 < scores.loc["covariates", "score"]
    assert scores.loc["scdemd", "pval"] > 0.05


def test_samples_without_a_value_are_predicted_alike_with_and_without_folds(table):
    new = np.arange(36) < 10
    table.obs["known"] = table.obs["condition"].mask(new)
    folded, plain = predict(table, "known"), predict(table, "known", cv=None)
    pd.testing.assert_frame_equal(folded[new], plain[new])
    assert plain["observed"][new].isna().all()
    assert plain["predicted"][~new].isna().all()
    assert roc_auc_score(table.obs["condition"][new] == "case", plain["case"][new]) > 0.9
    assert len(scdemd.pl.predictions(table, show=False).get_yticklabels()) == 10
    with pytest.raises(ValueError, match="cv=None"):
        scdemd.get.prediction_scores(table)


def test_a_saved_reference_predicts_new_samples_as_a_joint_run_does(cells, tmp_path):
    new = (cells.obs["sample"].cat.codes >= 24).to_numpy()
    reference, query = cells[~new].copy(), cells[new].copy()
    cells.obs["severity"] = cells.obs["severity"].mask(new)
    joint = predict(cells, "severity", cv=None, covariates="age")["predicted"].dropna()
    scdemd.tl.diffusion_emd(reference, "sample")
    predict(reference, "severity", cv=None, covariates="age")
    reference.write_h5ad(tmp_path / "reference.h5ad")
    reference = ad.read_h5ad(tmp_path / "reference.h5ad")
    scdemd.tl.project_samples(query, reference, "sample", use_rep="X_pca")
    projected = scdemd.get.predictions(query)["predicted"]
    assert spearmanr(projected, joint)[0] > 0.9
    assert (projected - joint).abs().mean() < 0.1
    assert scdemd.pl.predictions(query, show=False).get_xlabel() == "predicted"
    del query.obs["age"]
    with pytest.warns(UserWarning, match="covariate 'age'"):
        scdemd.tl.project_samples(query, reference, "sample", use_rep="X_pca")


def test_results_of_format_1_and_of_other_runs_serve(cells):
    old = ad.read_h5ad(Path(__file__).parent / "golden" / "format_1.h5ad")
    for key in ("diffusion_emd", "manifold_emd"):
        assert list(score(old, "condition", key=key).index) == ["scdemd", *BASELINES]
    scdemd.tl.diffusion_emd(cells, "sample", pairwise=False)
    assert score(cells, "condition").loc["scdemd", "score"] > 0.9


def test_the_units_of_the_coordinates_and_a_constant_axis_change_little(cells):
    before = predict(cells, "severity")["predicted"]
    cells.obsm["X_pca"] = np.c_[cells.obsm["X_pca"].astype(float) * 1e-12, np.full(cells.n_obs, 3e-12)]
    scdemd.tl.diffusion_emd(cells, "sample")
    np.testing.assert_allclose(predict(cells, "severity")["predicted"], before, atol=0.1)


def test_new_distances_make_predictions_stale(cells):
    predict(cells, "condition", cv=None)
    scdemd.tl.diffusion_emd(cells, "sample", n_neighbors=8)
    with pytest.raises(StaleResultError, match="predict_samples again"):
        scdemd.get.predictions(cells)


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        ("few", {}, r"fewer than 3 samples with 'odd'"),
        ("halves", {"donor_key": "quarter"}, r"fewer than 3 donors \(by 'quarter'\)"),
        ("severity", {"donor_key": "quarter"}, "a value in 4 donors"),
        ("time", {"event_key": "once"}, "an event in 1 samples"),
        ("condition", {"covariates": "stage"}, "'condition'.*confounded with 'stage'"),
        ("condition:age", {}, "interaction"),
        ("condition", {"cv": 1}, "`cv`"),
    ],
)
def test_bad_questions_are_named_and_write_nothing(table, variable, options, message):
    at = np.arange(36)
    table.obs["few"], table.obs["once"] = np.where(at < 2, "odd", table.obs["condition"]), at == 0
    table.obs["quarter"], table.obs["halves"] = (at // 9).astype(str), at < 18
    with pytest.raises(ValueError, match=message):
        predict(table, variable, **options)
    assert "predict_samples" not in table.uns
