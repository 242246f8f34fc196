import itertools

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy.spatial.distance import pdist, squareform
from scipy.stats import false_discovery_control

import scdemd
from scdemd import _stats
from scdemd._stats.broad import BroadStatistic

from .reference import cells, dense_permanova


def table(adata, variables, **options):
    scdemd.tl.sample_association(adata, variables, **options)
    return scdemd.get.association(adata)


def per_sample(adata, values):
    return np.asarray(values)[adata.obs["sample"].cat.codes]


def design(variable, donors=None, covariates=None):
    n, variable = len(variable), np.asarray(variable, float)
    covariates = np.empty((n, 0)) if covariates is None else covariates
    return _stats.Design(variable[:, None], covariates, np.arange(n) if donors is None else donors)


@pytest.mark.parametrize("covariates", [[], ["age"], ["age", "site"]])
def test_statistics_equal_the_dense_formula(embedded, covariates):
    embedded.obs["site"] = per_sample(embedded, list("aaaabbbbcccc"))
    embedded.obs["stage"] = per_sample(embedded, list("xyzxyzxyzzyx"))
    found = table(embedded, ["condition", "severity", "stage"], covariates=covariates)
    obs, distances = scdemd.get.samples(embedded).obs, scdemd.get.distances(embedded).to_numpy()
    adjusted = pd.get_dummies(obs[covariates]).to_numpy(float) if covariates else np.empty((12, 0))
    for name, row in found.iterrows():
        truth = dense_permanova(distances, pd.get_dummies(obs[[name]]).to_numpy(float), adjusted)
        np.testing.assert_allclose([row["r2"], row["statistic"]], truth, rtol=1e-8)
        small, full = (
            pd.get_dummies(obs[[*covariates, *more]], drop_first=True) for more in (["batch"], [name])
        )
        left = 1 - (dense_permanova(distances, adjusted, np.empty((12, 0)))[0] if covariates else 0)
        ezekiel = left - (left - truth[0]) * (11 - small.shape[1]) / (11 - full.shape[1])
        assert row["r2_adj"] == pytest.approx(ezekiel)
    np.testing.assert_allclose(found["pval_adj"], false_discovery_control(found["pval"]))
    assert found.loc["condition", "pval"] <= 0.01


def u_centred(matrix):
    """Szekely and Rizzo's definition."""
    n, hollow = len(matrix), matrix - np.diag(np.diag(matrix))
    sums = hollow.sum(axis=1) / (n - 2)
    return (hollow - sums - sums[:, None] + hollow.sum() / (n - 1) / (n - 2)) * (1 - np.eye(n))


def dense_broad(points, labels):
    indicators = pd.get_dummies(labels).to_numpy(float)
    alike = indicators @ np.linalg.pinv(indicators) - 1 / len(labels)
    terms = alike * u_centred(points @ points.T)
    return terms.sum() / np.sqrt(np.square(terms).sum())


def distance_test(points, made, n_permutations=199, seed=0):
    """Return the p-values of location and of spread."""
    inner, test = _stats.gower(squareform(pdist(points))), _stats.PermutationTest(made, n_permutations, seed)
    return _stats.distances_pvalues(inner, test).pval, _stats.spread_pval(inner, test, None)


@pytest.mark.parametrize("size", [3, 4])
def test_pvalue_equals_full_enumeration(size):
    points = np.random.default_rng(3).normal(size=(8, 3)) + np.arange(8)[:, None] // 4
    groups = [np.isin(np.arange(8), chosen) for chosen in itertools.combinations(range(8), size)]
    statistics = np.array([dense_broad(points, group) for group in groups])
    for seed in range(2):
        found = distance_test(points, design(groups[0]), 999, seed)[0]
        assert found == np.mean(statistics >= statistics[0] - 1e-9)


@pytest.mark.parametrize("n_groups", [2, 4, 10])
def test_broad_statistic_equals_its_definition(n_groups):
    points, labels = np.random.default_rng(0).normal(size=(30, 5)), np.arange(30) ** 2 // 7 % n_groups
    made = _stats.Design(np.eye(n_groups)[labels][:, 1:], np.empty((30, 0)), np.arange(30))
    statistic = BroadStatistic.of(_stats.Regression(made, np.ones(30)), [points @ points.T])
    assert statistic(made.basis.T[None]).item() == pytest.approx(dense_broad(points, labels), rel=1e-4)


def test_a_samples_own_noise_has_no_part_in_the_broad_test():
    rng = np.random.default_rng(0)
    points, made = rng.normal(size=(20, 4)), design(np.arange(20) % 2, None, rng.normal(size=(20, 3)))
    fit, inner = _stats.Regression(made, np.ones(20)), points @ points.T
    plain, noisy = (
        BroadStatistic.of(fit, [own])(made.basis.T[None])
        for own in (inner, inner + np.diag(9 * rng.random(20)))
    )
    np.testing.assert_allclose(noisy, plain, rtol=1e-4)


def test_martingale_residuals_sum_to_the_log_rank_numerator():
    rng = np.random.default_rng(0)
    times, events, group = rng.integers(1, 12, 40), rng.integers(0, 2, 40), np.arange(40) < 15
    expected = sum(group[times >= time].mean() for time in times[events == 1])
    assert _stats.martingale_residuals(times, events)[group].sum() == pytest.approx(
        events[group].sum() - expected
    )


@pytest.mark.parametrize(
    ("variable", "donors", "scheme", "n_distinct"),
    [
        ([0, 0, 1, 1, 1], [0, 1, 2, 3, 4], "samples", 10),
        ([0, 0, 0, 1, 1, 1, 1], [0, 0, 1, 2, 3, 3, 3], "between donors", 6),
        ([0, 1, 0, 1, 1, 0], [0, 1, 2, 0, 2, 1], "within donors", 8),
        ([0, 1, 1, 1, 0, 1], [0, 0, 1, 1, 2, 3], "within and between donors", 8),
    ],
)
def test_permutations_respect_donors(variable, donors, scheme, n_distinct):
    made, donors = design(variable, np.array(donors)), np.array(donors)
    bases = _stats.PermutationTest(made, 500, 0).run(lambda bases: bases[:, 0])
    drawn = bases @ made.averaging > 1e-9
    assert made.scheme == scheme
    assert len(drawn) == len(np.unique(drawn, axis=0)) == n_distinct

    def contents(values):
        own = [sorted(values[donors == donor]) for donor in np.unique(donors)]
        return sorted({*part} == {True} for part in own) if scheme == "between donors" else sorted(own)

    assert all(contents(values) == contents(np.array(variable) > 0) for values in drawn)


@pytest.mark.parametrize("case", ["donors", "site"])
def test_nuisance_structure_gives_no_false_calls(case):
    naive, aware, block = [], [], np.arange(36) // (3 if case == "donors" else 12)
    for seed in range(200):
        rng = np.random.default_rng(seed)
        points = rng.normal(size=(36, 8)) + rng.normal(size=(12, 8))[block]
        variable = block % 2 if case == "donors" else rng.random(36) < 0.15 + 0.35 * block
        right = design(variable, block) if case == "donors" else design(variable, None, np.eye(3)[block])
        naive.append(distance_test(points, design(variable), 199, seed)[0])
        aware.append(distance_test(points, right, 199, seed)[0])
    assert np.mean(np.less_equal(naive, 0.05)) > 0.4
    assert np.mean(np.less_equal(aware, 0.05)) <= 0.08


def test_spread_is_told_from_location():
    noise, group = np.random.default_rng(1).normal(size=(40, 5)), np.arange(40) % 2
    wide, shifted = (
        distance_test(x, design(group), 999, 0)
        for x in (noise * (1 + 2 * group[:, None]), noise + 2 * group[:, None])
    )
    assert wide[1] == shifted[0] == 0.001
    assert shifted[1] > 0.05


@pytest.mark.parametrize("tool", ["diffusion_emd", "manifold_emd"])
def test_cell_count_alone_is_not_significant(tool):
    pvals, sample = [], np.repeat(np.arange(16), [15] * 4 + [60] * 12)
    for seed in range(6):
        adata = cells(np.random.default_rng(seed).normal(size=(len(sample), 4)), sample, small=sample < 4)
        getattr(scdemd.tl, tool)(adata, "sample", **{"debias": False} if tool == "diffusion_emd" else {})
        row = table(adata, "small", key=tool).iloc[0]
        assert row["cells_used"] == (1 if tool == "diffusion_emd" else 15 * 16 / len(sample))
        pvals.append(row["pval"])
    assert np.median(pvals) > 0.1


@pytest.mark.parametrize("own_graph", [False, True])
def test_a_real_effect_is_found_under_unequal_counts_also_from_the_table(own_graph):
    adata = scdemd.datasets.simulated_cohort(6000, 16, n_types=4, n_pcs=8, effect=2, size_spread=0.1)
    adata = adata[(adata.obs["condition"] == "case") | (np.arange(6000) % 5 == 0)].copy()
    scdemd.tl.diffusion_emd(adata, "sample")
    if own_graph:
        adata.obsp["mine"] = adata.obsp["diffusion_emd_connectivities"]
        scdemd.tl.diffusion_emd(adata, "sample", neighbors_key="mine")
    row = table(adata, "condition").iloc[0]
    assert row["pval"] <= 0.02
    samples = scdemd.get.samples(adata)
    samples.obs, samples.X = samples.obs[["condition"]], 0 * samples.X
    pd.testing.assert_series_equal(table(samples, "condition").iloc[0], row)


def test_a_tiny_sample_does_not_set_the_matched_size():
    counts = np.array([2] + [100] * 19 + [500] * 20)
    matched = _stats.matched_counts(design(np.arange(40) < 20), counts, 0)
    np.testing.assert_array_equal(matched, np.tile(counts[:20], 2))


@pytest.mark.parametrize("noise", [0, 0.5, 2])
def test_matched_counts_do_not_go_with_a_quantity(noise):
    rng = np.random.default_rng(0)
    counts = rng.lognormal(6, 0.7, 100).astype(int)
    quantity = np.log(counts) + noise * rng.normal(size=100)
    matched = _stats.matched_counts(design(quantity), counts, 0)
    assert _stats.goes_with_counts(design(quantity), counts, 0)
    assert (matched <= counts).all()
    assert not np.ptp(matched) or abs(np.corrcoef(matched**-0.5, quantity)[0, 1]) < 0.12


def test_missing_values_are_left_out_and_counted(embedded):
    embedded.obs["partial"] = embedded.obs["severity"].where(~embedded.obs["sample"].isin(["S01", "S04"]))
    row = table(embedded, "partial").iloc[0]
    rest = embedded[embedded.obs["partial"].notna()].copy()
    assert (row["n_missing"], row["n_samples"]) == (2, 10)
    assert row["r2"] == pytest.approx(table(rest, "severity").iloc[0]["r2"])


def test_weights_are_tested_on_the_annotated_samples():
    adata = scdemd.datasets.helix()
    scdemd.tl.diffusion_emd(adata, weights_key="weights", n_neighbors=3)
    with pytest.raises(ValueError, match=r"get\.samples"):
        table(adata, "angle")
    samples = scdemd.get.samples(adata)
    samples.obs["centre"] = adata.uns["centres"]
    assert table(samples, "centre").loc["centre", "pval"] <= 0.02


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        ("cell_type", {}, "'cell_type'.* varies within"),
        ("batch", {}, "'batch'.* only one level"),
        ("sample", {}, "'sample'.* fits all 12 samples"),
        ("condition", {"covariates": "twin"}, "'condition'.* fully confounded with 'twin'"),
        ("condition", {"n_permutations": 0}, "n_permutations"),
        ([], {}, "empty"),
    ],
)
def test_untestable_variables_are_named(embedded, variable, options, message):
    embedded.obs["twin"] = embedded.obs["condition"] == "control"
    with pytest.raises(ValueError, match=message):
        table(embedded, variable, **options)
    assert "sample_association" not in embedded.uns


def test_too_few_permutations_are_reported(embedded):
    embedded.obs["donor"] = per_sample(embedded, list("abcdabcdabcd"))
    with pytest.warns(UserWarning, match="cannot reach p <= 0.05"):
        row = table(embedded, "condition", donor_key="donor").iloc[0]
    assert row["min_pval"] == pytest.approx(1 / 3, abs=0.05)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.arange(12) % 3 + 1, "count as a quantity"),
        ((np.arange(12) // 2 + 40).astype(str), "numbers as text"),
    ],
)
def test_ambiguous_columns_are_named(embedded, values, message):
    embedded.obs["typed"] = per_sample(embedded, values)
    with pytest.warns(UserWarning, match=f"'typed'.*{message}"):
        table(embedded, "typed")


def points_table(points, **columns):
    """A user's own table of samples."""
    obs = pd.DataFrame(columns).rename(index=str)
    return AnnData(obs=obs, obsp={"sample_distances": squareform(pdist(points))})


def false_calls(draw, variable, n=150, column="pval", **options):
    rows = [
        table(draw(np.random.default_rng(seed)), variable, n_permutations=99, **options) for seed in range(n)
    ]
    return np.mean(pd.concat(rows)[column] <= 0.05)


def test_a_small_variable_group_is_no_difference_in_shares():
    calls, wide = [], np.arange(25) < 5
    for seed in range(200):
        rng = np.random.default_rng(seed)
        types = np.array([rng.dirichlet(np.full(8, 1.2 if one else 40)) for one in wide])
        shares = rng.poisson(40 * np.repeat(types, 10, axis=1)).astype(np.float32)
        inner = _stats.gower(squareform(pdist(shares, "cityblock")))
        found = _stats.shares_pvalues(
            [shares], inner, np.ones(25), _stats.PermutationTest(design(wide), 199, seed)
        )
        calls.append(found.pval <= 0.05)
    assert np.mean(calls) <= 0.12


def test_spread_of_small_groups_gives_no_false_calls():
    def draw(rng):
        return points_table(
            rng.normal(size=(48, 30)), group=[f"group {'abcdefghijklmnop'[at // 3]}" for at in range(48)]
        )

    assert false_calls(draw, "group", 100, "spread_pval") <= 0.1


def test_a_rare_population_is_found_by_the_local_test():
    adata = scdemd.datasets.simulated_cohort(9000, 30, n_types=6, n_pcs=10, effect=0, size_spread=0)
    rare = (adata.obs["condition"] == "case").to_numpy() & (np.arange(9000) % 100 == 0)
    adata.obsm["X_pca"][rare] = 4 + 0.5 * np.random.default_rng(0).normal(size=(rare.sum(), 10))
    scdemd.tl.diffusion_emd(adata, "sample")
    row = table(adata, "condition").iloc[0]
    assert row["local_pval"] == 0.001
    assert row["pval"] <= 0.01


@pytest.mark.parametrize("name", ["patient", "Donor ID", "mouse_id", "SubjectID"])
def test_donors_are_found_by_their_name(embedded, name):
    embedded.obs[name] = per_sample(embedded, list("aabbccddeeff"))
    row = table(embedded, "condition").iloc[0]
    assert (row["donor_key"], row["permuted"], row["pval"]) == (name, "within donors", 2 / 64)
    assert table(embedded, "condition", donor_key=None).iloc[0]["permuted"] == "samples"
    with pytest.warns(UserWarning, match="donor_key"):
        pd.testing.assert_series_equal(table(embedded, "condition", covariates=name).iloc[0], row)
    with pytest.warns(UserWarning, match="donor_key"):
        assert table(embedded, name).iloc[0]["permuted"] == "samples"
    embedded.obs["arm"] = embedded.obs[name] < "d"
    with pytest.raises(ValueError, match=f"donor_key='{name}'"):
        table(embedded, "arm", covariates=name)
    embedded.obs["animal"] = per_sample(embedded, list("abcabcdefdef"))
    with pytest.raises(ValueError, match=r"group the samples differently.*donor_key"):
        table(embedded, "condition")


def test_five_pairs_never_get_below_one_in_sixteen(embedded):
    embedded.obs["patient"] = per_sample(embedded, list("aabbccddeeff"))
    five = embedded[embedded.obs["patient"] != "f"].copy()
    with pytest.warns(UserWarning, match="cannot reach"):
        assert {table(five, "condition", rng=seed)["pval"].item() for seed in range(3)} == {1 / 16}


@pytest.mark.parametrize("paired", [False, True])
def test_an_interaction_is_told_from_its_main_effects(paired):
    response, visit = np.arange(32) < 12, np.arange(32) % 2 == 1

    def draw(rng, interaction=0):
        patient = np.arange(32) // (1 + paired)
        points = rng.normal(size=(32, 6)) + 2 * paired * rng.normal(size=(32, 6))[patient]
        points += np.column_stack([response, visit, interaction * response * visit]) @ rng.normal(
            0, 2, (3, 6)
        )
        return points_table(points, response=response, visit=visit, patient=patient)

    assert false_calls(draw, "response:visit", 100) <= 0.1
    assert table(draw(np.random.default_rng(0), 1), "response:visit")["pval"].item() <= 0.01


def test_survival_uses_the_censoring():
    def draw(rng, effect=0):
        points = rng.normal(size=(60, 3))
        # Follow-up goes with the cells, and the risk only by `effect`.
        death, end = rng.exponential(np.exp([-effect * points[:, 0], 1.5 * points[:, 1]]))
        return points_table(points, days=np.minimum(death, end), dead=np.where(death < end, "Dead", "Alive"))

    assert false_calls(draw, "days", 30) > 0.4
    assert false_calls(draw, "days", 100, event_key="dead") <= 0.1
    samples = draw(np.random.default_rng(0), 2)
    assert table(samples, "days", event_key="dead")["pval"].item() <= 0.01
    samples.obs["status"] = 1 + (samples.obs["dead"] == "Dead")
    with pytest.raises(ValueError, match="'1', '2', which does not tell the events"):
        table(samples, "days", event_key="status")


def test_an_adapted_batch_is_a_covariate():
    adata = scdemd.datasets.simulated_cohort(2400, 16, n_types=3, n_pcs=6, n_batches=2, size_spread=0)
    scdemd.tl.manifold_ot_adapt(adata, "batch")
    scdemd.tl.diffusion_emd(adata, "sample", use_rep="X_manifold_ot")
    found = table(adata, ["condition", "batch"])
    assert list(found["covariates"]) == ["batch", ""]
    pd.testing.assert_frame_equal(
        table(adata, "condition", covariates="batch"), found[:1].assign(pval_adj=found["pval"])
    )
    samples = scdemd.get.samples(adata)
    del samples.obs["batch"]
    assert table(samples, "condition")["pval"].item() == found["pval"].iloc[0]
    scdemd.tl.diffusion_emd(adata, "sample")
    assert table(adata, "condition")["covariates"].item() == ""


def test_own_distances_are_adjusted_for_counts_that_go_with_the_variable():
    rng = np.random.default_rng(0)
    small = np.arange(30) < 12
    counts = np.ceil(rng.lognormal(5 - 1.5 * small, 0.5))
    samples = points_table(
        rng.normal(size=(30, 5)) + 60 * counts[:, None] ** -0.5, small=small, n_cells=counts
    )
    row = table(samples, "small").iloc[0]
    assert (row["covariates"], row["pval"] > 0.05) == ("the number of cells", True)
