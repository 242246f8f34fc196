"""Columns and coordinates as other programs and people write them."""

import datetime
import os
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scdemd import _inputs
from scdemd._inputs.coordinates import raw_coordinates

R_MISSING = np.iinfo(np.int32).min
AGES = np.array([71, 34, 58, 45, 62, 29, 80, 53, 39, 66, 47, 75])
DAYS = pd.Timestamp("2021-01-01") + pd.to_timedelta(AGES, "D")
MARKERS = [f"CD{at}" for at in range(8)]


def term(values, dtype=None):
    return _inputs.read_term(pd.Series(values, dtype=dtype, name="typed"))


def per_sample(adata, name):
    return _inputs.read_per_sample(adata, name, _inputs.as_labels(adata.obs["sample"]))


def panel(cohort, **channels):
    """The cohort as a cytometer's file, with these channels before the markers."""
    x = np.column_stack([*channels.values(), cohort.obsm["X_pca"]])
    return ad.AnnData(x, cohort.obs, pd.DataFrame(index=[*channels, *MARKERS]))


@pytest.mark.parametrize("dtype", ["int32", "int64", "Int32", "float32", "float64", object])
def test_missing_integer_from_r(cohort, dtype):
    ages = np.append(R_MISSING, AGES[1:])
    cohort.obs["years"] = pd.array(ages[cohort.obs["sample"].cat.codes], dtype)
    for column in (per_sample(cohort, "years"), pd.Series(ages, dtype=dtype)):
        np.testing.assert_array_equal(_inputs.read_term(column).values, [np.nan, *AGES[1:]])


@pytest.mark.parametrize("dtype", ["int32", "float32", "category", str])
def test_missing_integer_from_r_is_no_label(dtype):
    labels = _inputs.as_labels(pd.Series([2, R_MISSING, 1]).astype(dtype))
    assert (list(labels.names), list(labels.codes)) == (["1", "2"], [1, -1, 0])


@pytest.mark.parametrize("at", [0, 5, 11])
@pytest.mark.parametrize("odd", [">89", "90+", "45 y", "4,5", "see notes"])
@pytest.mark.parametrize("kind", [int, str])
def test_an_odd_value_among_numbers_is_named(at, odd, kind):
    values = [odd if place == at else kind(age) for place, age in enumerate(AGES)]
    with pytest.warns(UserWarning, match="numbers as text") as caught:
        term(values, object)
    assert repr(odd) in str(caught[0].message)


@pytest.mark.parametrize("form", ["{}-year-old stage", "{} mL/min/1.73m2", "{}%", "${}.50", "<{}"])
def test_numbers_with_a_unit_are_named(form):
    with pytest.warns(UserWarning, match="numbers as text, which count as 12 categories"):
        term([form.format(age) for age in np.tile(AGES, 3)], "category")


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        DAYS.tz_localize("UTC"),
        DAYS.to_period("D"),
        DAYS.date,
        pd.Categorical(DAYS.strftime("%Y-%m-%d")),
        [datetime.timedelta(days=int(age) - 29) for age in AGES],
        *(
            DAYS.strftime(form)
            for form in ["%Y/%m/%d 00:00", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%Y", "%B %d, %Y"]
        ),
    ],
)
def test_dates_are_quantities(values):
    found = term(values)
    assert found.levels is None
    np.testing.assert_allclose(found.values, AGES - 29)


def test_unclear_dates_are_named():
    with pytest.raises(ValueError, match=r"'01/02/2021'.*day or the month"):
        term(["01/02/2021", "03/02/2021", "05/04/2021"])
    with pytest.raises(ValueError, match="'2021-02-30' is none"):
        term(["2021-02-03", "2021-02-30", "2021-04-05"])
    with pytest.warns(UserWarning, match="dates as text.*'last spring'"):
        term(["last spring", *DAYS.strftime("%Y-%m-%d")])


@pytest.mark.parametrize(
    "levels",
    [
        ["17-Jan-2017", "25-Jan-2017", "20-Feb-2017"],
        ["<30", "30-60", ">60"],
        ["1A", "1B", "2A", "2B", "3A", "3B", "4"],
        [f"P{age}" for age in AGES],
        pd.Categorical(AGES),
        ["positive", "negative"],
        ["+", "-"],
    ],
)
def test_honest_categories_pass_in_silence(levels):
    assert len(term(pd.Series(levels).repeat(2)).levels) == len(levels)


@pytest.mark.parametrize("twin", ["nr", "NR ", "NR.", "\uff2e\uff32"])
def test_lookalike_levels_are_named(twin):
    with pytest.warns(UserWarning, match="differ only in"):
        assert len(term(["R", "NR"] * 4 + [twin]).levels) == 3


def test_nearly_one_category_per_sample_is_named():
    with pytest.warns(UserWarning, match="10 categories for 12 samples.*82%"):
        term(list("abcdefghijab"))


@pytest.mark.parametrize("codes", [[0, 1, 2], [2, 3, 4], [1, 2, 5], [101, 102, 103]])
def test_codes_are_named(codes):
    with pytest.warns(UserWarning, match="If they are codes"):
        term(codes * 4)
    np.testing.assert_array_equal(term(codes * 4, float).values, codes * 4)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2, 2], True),
        ([1.0, 2.0, np.nan, 3.0] * 2, True),
        ([0, 30, 60] * 4, False),
        ([0.5, 1.5] * 4, False),
        (AGES, False),
        (np.arange(300) % 60 + 20, False),
        (["1", "2"] * 4, False),
    ],
)
def test_which_numbers_look_like_codes(values, expected):
    assert _inputs.looks_like_codes(pd.Series(values)) is expected


@pytest.mark.parametrize(
    "word", ["Unknown", "N/A", "not reported", "[Not Available]", "not_applicable", "Doublet"]
)
def test_a_placeholder_is_no_group(word):
    with pytest.warns(UserWarning, match="counts as missing"):
        np.testing.assert_array_equal(term(["R", word, "NR", "R"]).values, [1, np.nan, 0, 1])
    with pytest.warns(UserWarning, match="counts as missing"):
        np.testing.assert_array_equal(term([word, 1.5, 3]).values, [np.nan, 1.5, 3])


@pytest.mark.parametrize("levels", [["None", "drug A", "drug B"], ["EU", "NA", "SA"], ["pooled", "single"]])
def test_a_word_that_can_be_a_level_is_kept_and_named(levels):
    with pytest.warns(UserWarning, match="counts as a label"):
        assert list(term(levels * 2).levels) == levels


@pytest.mark.parametrize("word", ["pooled", "Doublet", "unassigned", "Negative"])
def test_cells_of_no_single_donor_are_named_and_have_no_value(cohort, word):
    expected = per_sample(cohort, "condition")
    cohort.obs["sample"] = cohort.obs["sample"].astype(str).mask(np.arange(cohort.n_obs) % 20 == 0, word)
    with pytest.warns(UserWarning, match=f"'{word}' counts as a label"):
        _inputs.read_samples(cohort, "sample")
    assert per_sample(cohort, "condition").dropna().to_dict() == expected.to_dict()


@pytest.mark.parametrize(
    ("name", "dtype", "gap"),
    [
        ("age", float, np.nan),
        ("age", "int32", R_MISSING),
        ("condition", "category", None),
        *(("condition", object, gap) for gap in [None, "", "nan", "unknown"]),
    ],
)
def test_cells_without_a_value_take_their_samples(cohort, name, dtype, gap):
    expected = per_sample(cohort, name).tolist()
    cohort.obs[name] = cohort.obs[name].astype(dtype).mask(np.arange(cohort.n_obs) % 3 < 2, gap)
    assert per_sample(cohort, name).tolist() == expected
    samples = _inputs.as_labels(cohort.obs["sample"])
    assert _inputs.sample_table(cohort, samples, samples.names)[name].tolist() == expected


def test_several_columns_give_one_label():
    obs = pd.DataFrame({"a": ["x, y", "x", "x", None], "b": ["z", "y, z", "w", "w"]}, list("pqrs"))
    with pytest.warns(UserWarning, match="1 cells have no value"):
        labels = _inputs.read_labels(ad.AnnData(obs=obs), ["a", "b"])
    assert (list(labels.names), list(labels.codes)) == (["x, w", "x, 'y, z'", "'x, y', z"], [2, 1, 0, -1])


@pytest.mark.parametrize("name", ["Time", "Event_length", "Event #", "HDR-T"])
def test_a_channel_that_is_no_marker_is_refused_at_any_scale(cohort, name):
    with pytest.raises(ValueError, match=f"'{name}'.*mask_var"):
        _inputs.read_coordinates(panel(cohort, **{name: np.linspace(0, 1, cohort.n_obs)}), None)


def test_columns_that_hold_nearly_all_variance_are_named(cohort):
    raw = np.random.default_rng(0).uniform(0, 2**18, (2, cohort.n_obs))
    with pytest.raises(ValueError, match=r"'FSC' of adata.X holds nearly all.*mask_var"):
        _inputs.read_coordinates(panel(cohort, FSC=raw[0]), "X")
    with pytest.warns(UserWarning, match="'FSC', 'SSC' of adata.X hold nearly all"):
        _inputs.read_coordinates(panel(cohort, FSC=raw[0], SSC=raw[1] / 2), None)
    cohort.obsm["X_pca"][:, 3] = raw[0]
    with pytest.raises(ValueError, match=r"Column '3' of adata.obsm\['X_pca'\]"):
        _inputs.read_coordinates(cohort, None)


@pytest.mark.parametrize(("value", "n_cells"), [(1e5, 1), (-1e300, 1), (99999, 50), (R_MISSING, 900)])
def test_absurd_values_are_refused(cohort, value, n_cells):
    adata = panel(cohort)
    adata.X = adata.X.astype(float)
    adata.X[7 : 7 + n_cells, 2] = value
    with pytest.raises(ValueError, match=r"(absurd|R's missing).*'CD2'"):
        _inputs.read_coordinates(adata, None)


def test_honest_shapes_pass_in_silence(cohort):
    x, first = cohort.obsm["X_pca"], np.eye(8)[0]
    shapes = {
        "one marker": x[:, :1],
        "long first axis": x * (1 + 50 * first),
        "far halves": x + 1e5 * first * (np.arange(1800) % 2)[:, None],
        "far and rare": x + 1e4 * first * (np.arange(1800) < 18)[:, None],
        "mostly zero": x * (np.arange(1800) % 30 == 0)[:, None],
        "constant columns": x * first,
    }
    for name, shape in shapes.items():
        cohort.obsm[name] = shape
        assert np.abs(_inputs.read_coordinates(cohort, name).values).max() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif("SCDEMD_DATA" not in os.environ, reason="needs real cohorts")
def test_real_cohorts_pass_in_silence():
    folder = Path(os.environ["SCDEMD_DATA"])
    for path in [*folder.glob("*.h5ad"), *folder.glob("foreign/*.h5ad")] or pytest.skip("no files"):
        adata = ad.read_h5ad(path, backed="r")
        with warnings.catch_warnings(action="error", category=UserWarning):
            assert _inputs.read_coordinates(adata, None).key == ("X_pca" if "X_pca" in adata.obsm else "X")
        adata.file.close()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, "backed", "lazy"])
def test_mask_var_chooses_markers(cohort, tmp_path, form):
    adata = panel(cohort, Time=np.arange(1800) * 100.0, absent=np.full(1800, np.nan))
    adata.var["marker"] = adata.var_names.isin(MARKERS)
    adata.obsm["X_pca"] = np.zeros((1800, 2))
    if form == "backed":
        adata.write_h5ad(tmp_path / "cells.h5ad")
        adata = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    elif form == "lazy":
        adata.write_zarr(tmp_path / "cells.zarr")
        adata = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    else:
        adata.X = form(adata.X)
    expected = _inputs.read_coordinates(cohort, None)
    for mask_var in ("marker", MARKERS, np.arange(10) > 1):
        found = _inputs.read_coordinates(adata, None, mask_var=mask_var)
        assert (found.key, list(found.markers), found.digest) == ("X", MARKERS, expected.digest)
        np.testing.assert_array_equal(found.values, expected.values)
    reordered = raw_coordinates(adata, "X", None, MARKERS[::-1])[0]
    np.testing.assert_array_equal(reordered, cohort.obsm["X_pca"][:, ::-1])


@pytest.mark.parametrize(
    ("error", "message", "mask_var"),
    [
        (KeyError, "Did you mean 'CD1'", ["cd1"]),
        (KeyError, r"pass \['CD1'\]", "CD1"),
        (ValueError, "each of the 8 features", [True]),
        (ValueError, "each of the 8 features", [0, 1]),
        (ValueError, "leaves no feature", [False] * 8),
        (ValueError, "Reindex", pd.Series(True, MARKERS[::-1])),
    ],
)
def test_bad_mask_var(cohort, error, message, mask_var):
    with pytest.raises(error, match=message):
        _inputs.read_coordinates(panel(cohort), None, mask_var=mask_var)


def test_columns_that_some_samples_lack_are_named(cohort):
    adata = panel(cohort)
    joined = ad.concat([adata[:900, :-1], adata[900:, 1:]], join="outer")
    with pytest.raises(ValueError, match=r"1,800 cells, in the columns 'CD0', 'CD7'.*panels.*mask_var"):
        _inputs.read_coordinates(joined, None)


@pytest.mark.parametrize("key", ["pca", "PCA", "X_PCA", "pca_cell_embeddings"])
@pytest.mark.parametrize("n_vars", [5, 500])
def test_a_pca_is_found_in_any_spelling(cohort, key, n_vars):
    obsm = {"X_pca_harmony": np.zeros((1800, 2)), key: cohort.obsm["X_pca"]}
    assert _inputs.read_coordinates(ad.AnnData(np.zeros((1800, n_vars)), obsm=obsm), None).key == key


def test_an_integrated_embedding_is_named_unless_the_choice_was_made(cohort):
    cohort.obsm["X_scVI"] = cohort.obsm["X_pca"]
    cohort.uns["neighbors"] = {"params": {"use_rep": "X_scVI"}}
    with pytest.warns(UserWarning, match="use_rep='X_scVI'"):
        _inputs.read_coordinates(cohort, None)
    assert _inputs.read_coordinates(cohort, "X_pca").key == "X_pca"
