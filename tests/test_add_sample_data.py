"""Clinical tables as users really have them."""

import datetime
import io

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import scdemd
from scdemd._inputs import read_term
from scdemd.pp import add_sample_data


def cells_of(ids):
    """Two cells of each sample, interleaved."""
    obs = pd.DataFrame({"sample": [*ids, *ids]}, index=[f"c{at}" for at in range(2 * len(ids))])
    return ad.AnnData(np.zeros((len(obs), 1), np.float32), obs)


def csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def joined(adata, name):
    return [None if pd.isna(value) else value for value in adata.obs[name].iloc[: adata.n_obs // 2]]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["a", "b", "c"], ["c", " a", "b "]),
        (["007", "010", "120"], [120, 7, 10]),
        ([7, 10, 120], ["120", "007", "010"]),
        (["7", "10", "120"], [120.0, 7.0, 10.0]),
        (["7.0", "10.0", "120.0"], ["120", "7", "10"]),
        (["007", "7", "x"], ["x", "007", "7"]),
        (["1.10", "1e3", "2"], [2, 1.1, 1000]),
    ],
)
def test_ids_match_as_text(ours, theirs):
    adata = cells_of(ours)
    add_sample_data(adata, pd.DataFrame({"age": [30, 10, 20]}, theirs), "sample")
    assert adata.obs["age"].tolist() == [10, 20, 30] * 2


@pytest.mark.parametrize("options", [{}, {"index_col": 0}, {"index_col": 1}, {"index_col": [0, 1]}])
def test_ids_in_the_index_or_in_a_column(options):
    adata = cells_of([1, 2, 3])
    add_sample_data(adata, csv("sample,patient,age,\n3,q,30,\n1,p,10,\n2,p,20,\n,,,\n", **options), "sample")
    assert list(adata.obs) == ["sample", "patient", "age"]
    assert (joined(adata, "age"), joined(adata, "patient")) == ([10, 20, 30], ["p", "p", "q"])


def test_unmatched_ids_are_named_on_both_sides():
    adata = cells_of(["S-1", "S2", None])
    table = pd.DataFrame({"site": [1, 2, 3], "smokes": [True, False, True]}, ["s_1", "S2", "S9"])
    with pytest.warns(UserWarning, match="no row for 'S-1'.*rows 's_1', 'S9'.*If 'S-1' is 's_1'"):
        add_sample_data(adata, table, "sample")
    assert (joined(adata, "site"), joined(adata, "smokes")) == ([None, 2, None], [None, False, None])
    assert adata.obs["site"].dtype == "Int64"


def test_rows_that_repeat_and_agree_are_named():
    adata = cells_of(["a", "b"])
    with pytest.warns(UserWarning, match="repeats the rows of 'a'"):
        add_sample_data(adata, csv("id,age,bmi\na,1,\nb,2,3\na,1,\n", index_col=0), "sample")
    assert joined(adata, "age") == [1, 2]


@pytest.mark.parametrize(
    ("ids", "table", "message"),
    [
        ("ab", csv("id,age\na,1\nb,2\na,3\n", index_col=0), "several rows for 'a', which differ in 'age'"),
        ("ab", csv("id,age\nx,1\ny,2\n", index_col=0), r"No id of `table` \('x', 'y'\).*\('a', 'b'\)"),
        ("ab", csv("id,age\na,1\nb,2\n"), r"set_index\('id'\)"),
        ("123", csv("id,age\n3,70\n2,80\n1,90\n"), r"set_index\('id'\)"),
        ("123", csv("age\n70\n80\n90\n"), "only counts its rows"),
        (["007", "7"], csv("id,age\n007,1\n7,2\n", index_col=0), "cannot tell '007', '7'"),
        ("ab", csv("id,age\n", index_col=0), "no rows"),
        ("ab", csv("Patients,\nsample,age\na,1\nb,2\n", index_col=0), "skiprows"),
        ("ab", csv("id;age\na;1\nb;2\n", index_col=0), "separator"),
        ("ab", pd.DataFrame([[1, 2]] * 2, ["a", "b"], ["age", "age "]), "several columns named 'age'"),
    ],
)
def test_unclear_tables_are_refused(ids, table, message):
    adata = cells_of(list(ids))
    with pytest.raises(ValueError, match=message):
        add_sample_data(adata, table, "sample")
    assert list(adata.obs) == ["sample"]


def test_a_path_is_no_table():
    with pytest.raises(TypeError, match="read_csv"):
        add_sample_data(cells_of(["a"]), "clinical.csv", "sample")


def test_existing_columns_are_filled_and_never_silently_replaced():
    adata, table = cells_of(["a", "b"]), pd.DataFrame({"bmi": [20.1, 30.2], "arm": ["x", "y"]}, ["a", "b"])
    for part in (table[:1], table[1:]):
        with pytest.warns(UserWarning, match="no row for"):
            add_sample_data(adata, part, "sample")
    assert (joined(adata, "bmi"), joined(adata, "arm")) == ([20.1, 30.2], ["x", "y"])
    adata.obs["bmi"] = adata.obs["bmi"].astype(np.float32)
    before = adata.obs.copy()
    add_sample_data(adata, table, "sample")
    other = table.assign(arm=["x", "z"])
    with pytest.raises(ValueError, match=r"'arm'.*disagrees.*for 'b'.*overwrite=True"):
        add_sample_data(adata, other.assign(new=1)[["new", "arm"]], "sample")
    pd.testing.assert_frame_equal(adata.obs, before)
    add_sample_data(adata, other, "sample", overwrite=True)
    assert joined(adata, "arm") == ["x", "z"]


DAYS = [datetime.date(2021, 3, 4), None, datetime.date(2020, 12, 31)]
KINDS = {
    "date": (DAYS, ["2021-03-04", None, "2020-12-31"]),
    "datetime": (pd.to_datetime(DAYS), ["2021-03-04", None, "2020-12-31"]),
    "duration": (pd.to_timedelta([36, None, 48], "h"), [1.5, None, 2]),
    "mixed": ([57, ">89", None], ["57", ">89", None]),
    "Float64": (pd.array([1.5, None, 2], "Float64"), [1.5, None, 2]),
    "Int64": (pd.array([1, None, 2], "Int64"), [1, None, 2]),
    "from R": (np.array([1, -(2**31), 2], np.int32), [1, None, 2]),
    "flag": ([True, None, False], [True, None, False]),
    "string": (pd.array(["R ", None, "R"], "string"), ["R", None, "R"]),
    "blank": (["1", " ", "2"], [1, None, 2]),
    "typeset": (["1,200.5", "\u22124", "\uff12"], [1200.5, -4, 2]),
    "unclear": (["1,200", "4", "2"], ["1,200", "4", "2"]),
    "codes": (["1", "2", "3"], ["1", "2", "3"]),
    "accents": (["e\u0301", "\u00e9", "\u00e9\0"], ["\u00e9"] * 3),
    "zip": (["01", "", "02"], ["01", None, "02"]),
    "None": (["None", "drug", "None"], ["None", "drug", "None"]),
    "bins": (pd.cut([1, 5, 20], [0, 10, 30]), ["(0, 10]", "(0, 10]", "(10, 30]"]),
    "lists": ([[1], [2], [1]], ["[1]", "[2]", "[1]"]),
    "empty": ([None] * 3, [None] * 3),
    2021: ([1, 2, 3], [1, 2, 3]),
}


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_every_kind_of_column_survives_a_file(tmp_path, kind):
    adata = cells_of(["a", "b", "c"])
    table = pd.DataFrame({name: values for name, (values, _) in KINDS.items()} | {"CD4/CD8": [1, 2, 3]})
    with pytest.warns(UserWarning, match="'CD4/CD8'. They become 'CD4_CD8'"):
        add_sample_data(adata, table.set_axis(["a", "b", "c"]), "sample")
    getattr(adata, f"write_{kind}")(tmp_path / f"cells.{kind}")
    adata = getattr(ad, f"read_{kind}")(tmp_path / f"cells.{kind}")
    for name, (_, expected) in KINDS.items():
        assert joined(adata, str(name)) == expected, name
    assert adata.obs["bins"].cat.ordered
    np.testing.assert_array_equal(read_term(adata.obs["date"]).values, [63, np.nan, 0] * 2)


def test_words_for_no_value_leave_numbers_numbers():
    adata = cells_of(["a", "b", "c"])
    with pytest.warns(UserWarning, match="'unknown' counts as missing"):
        add_sample_data(adata, csv("id,age\na,57\nb,unknown\nc,61\n", index_col=0), "sample")
    assert joined(adata, "age") == [57, None, 61]


def test_a_row_of_units_leaves_numbers_numbers():
    adata = cells_of(["a", "b"])
    with pytest.warns(UserWarning, match="match nothing"):
        add_sample_data(adata, csv("id,age\n,years\na,57\nb,61\n", index_col=0), "sample")
    assert joined(adata, "age") == [57, 61]


@pytest.mark.parametrize("how", ["view", "copy", "backed", "lazy"])
def test_containers(tmp_path, how):
    parent = adata = cells_of(["a", "b"])
    table = pd.DataFrame({"arm": ["x", "y"], "age": pd.array([1, None])}, ["a", "b"])
    if how == "view":
        adata = parent[:]
    elif how == "backed":
        parent.write_h5ad(tmp_path / "cells.h5ad")
        adata = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    elif how == "lazy":
        parent.write_zarr(tmp_path / "cells.zarr")
        adata = ad.experimental.read_lazy(tmp_path / "cells.zarr")
    for _ in range(2):
        returned = add_sample_data(adata, table, "sample", copy=how == "copy")
    result = returned if how == "copy" else adata.to_memory()
    assert (joined(result, "arm"), joined(result, "age")) == (["x", "y"], [1, None])
    assert list(parent.obs) == ["sample"]


@pytest.mark.parametrize("key", ["sample", None])
def test_cells_and_their_table_of_samples_give_one_test(embedded, key):
    samples = scdemd.get.samples(embedded)
    table = samples.obs["age"].rename("score")[::-1]
    add_sample_data(embedded, table, "sample")
    add_sample_data(samples, table, key)
    for adata in (embedded, samples):
        scdemd.tl.sample_association(adata, ["score", "age"])
        r2 = scdemd.get.association(adata)["r2"]
        assert r2["score"] == pytest.approx(r2["age"])
